"""Control flow, functions, sequences, and shapes that data decides."""

import numpy as np
import onnx
import pytest
from harness import (
    Draw,
    assert_same,
    check,
    compare,
    i64,
    open_session,
    parse,
    run,
    runtime,
    seeded,
)

import quadrel


def compare_runs(model: onnx.ModelProto, *runs: dict) -> None:
    """One session serves every run."""
    session = open_session(model)
    for feeds in runs:
        assert_same(session.run(None, feeds), runtime(model, feeds))


X = Draw(0).floats(2, 3)
BOTH_SIGNS = [{"x": abs(X)}, {"x": -abs(X)}, {"x": abs(X) + 1}]


@pytest.mark.parametrize("other", ["Neg(x)", "Transpose(x)"], ids=["same shape", "another shape"])
def test_branch_on_data(other: str) -> None:
    model = parse(f"""g (float[2, 3] x) => (y) <float zero = {{0}}> {{
        s = ReduceSum<keepdims = 0>(x)  c = Greater(s, zero)
        t = If(c) <then_branch = a () => (p) {{ p = Mul(x, s) }},
                   else_branch = b () => (q) {{ q = {other} }}>
        y = Add(t, s) }}""")
    compare_runs(model, *BOTH_SIGNS)


def test_a_branch_not_taken_may_be_invalid_for_the_shapes() -> None:
    model = parse("""g (bool c, float[n] x) => (y) <int64[2] square = {2, 2}> {
        y = If(c) <then_branch = a () => (p) { p = Reshape(x, square) },
                   else_branch = b () => (q) { q = Neg(x) }> }""")
    session = open_session(model)
    assert_same(session.run(None, {"c": np.array(False), "x": X[0]}), [-X[0]])
    with pytest.raises(quadrel.InputError, match=r"Reshape.*f32\[3\]"):
        session.run(None, {"c": np.array(True), "x": X[0]})


def test_a_loop_that_data_ends_with_a_branch_inside() -> None:
    model = parse("""g (int64 n) => (last, path)
        <bool go = {1}, int64 one = {1}, int64 two = {2}, int64 three = {3}> {
        last, path = Loop("", go, n) <
            body = b (int64 i, bool c, int64 k) => (bool d, int64 m, int64 p) {
            r = Mod(k, two)  odd = Equal(r, one)
            m = If(odd) <then_branch = t () => (int64 u) { w = Mul(k, three)  u = Add(w, one) },
                         else_branch = e () => (int64 v) { v = Div(k, two) }>
            d = Greater(m, one)  p = Identity(m) }> }""")
    compare_runs(model, {"n": i64(6)}, {"n": i64(27)}, {"n": i64(2)})


def test_a_loop_whose_shapes_grow() -> None:
    model = parse("""g (float[1] x) => (y) <bool go = {1}, int64 most = {9}, float top = {20}> {
        y = Loop(most, go, x) <body = b (int64 i, bool c, float[?] a) => (bool d, float[?] v) {
            s = ReduceSum(a)  v = Concat<axis = 0>(a, s)
            t = ReduceSum<keepdims = 0>(v)  d = Less(t, top) }> }""")
    compare_runs(model, {"x": np.float32([3])}, {"x": np.float32([11])}, {"x": np.float32([4])})


def test_nested_loops_that_use_outer_values() -> None:
    model = parse("""g (float[2, 3] x) => (y, z) <int64 n = {5}> {
        y, z = Loop(n, "", x) <body = b (int64 i, bool c, float[2, 3] a) => (bool d, v, w) {
            d = Identity(c)
            v = Loop(i, "", a) <body = e (int64 j, bool p, float[2, 3] u) => (bool q, r) {
                q = Identity(p)  t = Tanh(u)  r = Add(t, x) }>
            w = ReduceSum(v) }> }""")
    compare(model, {"x": X})


def test_work_before_and_after_two_sizes_that_data_decides() -> None:
    model = parse("""g (float[2, 3] x) => (y, z) <float zero = {0}> {
        e = Exp(x)  c = Greater(x, zero)  n = NonZero(c)  t = Transpose(n)  p = GatherND(e, t)
        r = Round(p)  u = Unique(r)  s = ReduceSum(e)  y = Mul(u, s)  z = Shape(p) }""")
    compare_runs(model, {"x": X}, *BOTH_SIGNS)


def test_a_mask_that_is_used_twice_is_counted_once() -> None:
    model = parse("""g (float[2, 3] x) => (a, b, c) <float zero = {0}> {
        m = Greater(x, zero)  n = Not(m)  a = NonZero(m)  b = NonZero(m)  c = NonZero(n) }""")
    compare_runs(model, {"x": X}, *BOTH_SIGNS)
    assert sum("NonZero" in line for line in quadrel.check(model).to_dict()["assumptions"]) == 2


def test_a_range_as_long_as_a_sum_of_data() -> None:
    model = parse("""g (int64[3] lengths) => (y) <int64 zero = {0}, int64 one = {1}> {
        n = ReduceSum<keepdims = 0>(lengths)  y = Range(zero, n, one) }""")
    compare_runs(model, *({"lengths": i64(v)} for v in ([1, 2, 3], [3, 2, 1], [0, 0, 0])))


def test_a_sequence_built_in_a_loop() -> None:
    model = parse("""g (int64 n, float[2, 3] x) => (s, y) {
        e = SequenceEmpty()
        s = Loop(n, "", e) <body = b (int64 i, bool c, seq(float) a) => (bool d, seq(float) v) {
            d = Identity(c)  k = Cast<to = 1>(i)  t = Mul(x, k)  v = SequenceInsert(a, t) }>
        y = ConcatFromSequence<axis = -1, new_axis = 1>(s) }""")
    compare_runs(model, {"n": i64(3), "x": X}, {"n": i64(1), "x": X})


def test_a_sequence_built_in_nested_loops() -> None:
    model = parse("""g (float[2, 3] x) => (y) <int64 n = {5}> {
        e = SequenceEmpty()
        s = Loop(n, "", e) <body = b (int64 i, bool c, seq(float) a) => (bool d, seq(float) v) {
            d = Identity(c)
            v = Loop(i, "", a) <body = f (int64 j, bool p, seq(float) u) => (bool q, seq(float) w) {
                q = Identity(p)  k = Cast<to = 1>(j)  t = Mul(x, k)  w = SequenceInsert(u, t) }> }>
        y = ConcatFromSequence<axis = 0>(s) }""")
    compare(model, {"x": X})


@seeded(3)
def test_editing_a_sequence_leaves_the_earlier_ones_as_they_were(draw: Draw) -> None:
    lines, sizes = ["s0 = SequenceConstruct(x)"], [1]
    for i in range(1, 80):
        source = draw.int(max(i - 3, 0), i - 1)
        size = sizes[source]
        erases = size > 1 and draw.int(0, 3) == 0
        lines += [
            f"p{i} = Constant<value_int = {draw.int(-size, size - 1)}>()",
            f"v{i} = Constant<value_floats = [{i}.0]>()",
            f"s{i} = SequenceErase(s{source}, p{i})"
            if erases
            else f"s{i} = SequenceInsert(s{source}, v{i}, p{i})",
            f"a{i} = SequenceAt(s{source}, p{i})",
        ]
        sizes.append(size - 1 if erases else size + 1)
    lines += [f"c{i} = ConcatFromSequence<axis = 0>(s{i})" for i in range(1, 80)]
    lines.append(f"y = Concat<axis = 0>({', '.join(f'a{i}, c{i}' for i in range(1, 80))})")
    compare(parse(f"g (float[1] x) => (y) {{ {'  '.join(lines)} }}"), {"x": X[0, :1]})


@pytest.mark.parametrize("axis", [0, 1])
def test_a_concat_of_many_uneven_pieces(axis: int) -> None:
    draw = Draw(axis)
    pieces = [np.moveaxis(draw.floats(draw.int(0, 9), 40), 0, axis) for _ in range(300)]
    check("Concat", pieces, axis=axis)


def test_local_functions_pass_attributes_on() -> None:
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18, "my": 1]>
        g (float[2, 3] x) => (y, z) { y = my.Twice<slope = 0.5>(x)  z = my.Twice(x) }
        <domain: "my", opset_import: ["": 18]>
        Leak <a> (v) => (w) { w = LeakyRelu<alpha: float = @a>(v) }
        <domain: "my", opset_import: ["": 18, "my": 1]>
        Twice <slope: float = 0.25> (v) => (w) {
            u = my.Leak<a: float = @slope>(v)  w = my.Leak<a: float = @slope>(u) }""")
    assert_same(run(model, {"x": X}), [np.where(X < 0, X / n, X) for n in (4, 16)])


def test_opsets_before_7_are_converted() -> None:
    model = parse(
        """g (float[2, 3] x, float[2] b) => (float[2, 3] y) {
            y = Add<broadcast = 1, axis = 0>(x, b) }""",
        6,
    )
    assert_same(run(model, {"x": X, "b": X[:, 0]}), [X + X[:, :1]])


def test_slopes_before_opset_7_go_along_the_channels() -> None:
    model = parse("g (float[1, 2, 2] x, float[2] a) => (float[1, 2, 2] y) { y = PRelu(x, a) }", 6)
    feeds = {"x": -np.ones((1, 2, 2), np.float32), "a": np.float32([2, 3])}
    assert_same(run(model, feeds), [np.float32([[[-2, -2], [-3, -3]]])])
