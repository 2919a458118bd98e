"""A lower precision keeps in f32 what it cannot hold."""

import numpy as np
import pytest
from harness import DEVICE, Draw, graph_of, i64, runtime

import quadrel

pytestmark = pytest.mark.parametrize("precision", ["f16", "bf16"])
EYE = np.eye(8, dtype=np.float32)


def check(precision, nodes, feeds, **weights):
    """Each element is within a few roundings of its own size."""
    model = graph_of(nodes, feeds, **weights)
    (found,) = quadrel.InferenceSession(model, device=DEVICE, precision=precision).run(None, feeds)
    (expected,) = runtime(model, feeds)
    tolerance = 0 if expected.dtype.kind != "f" else 3e-3 if precision == "f16" else 2e-2
    np.testing.assert_allclose(found, expected, rtol=tolerance, strict=True)


@pytest.mark.parametrize(
    "floored",
    [
        "least = ReduceMin<keepdims = 0>(floor)  f = Clip(m, least)",
        "f = Max(m, floor)",
        "f = Add(m, floor)",
        "above = Greater(m, floor)  f = Where(above, m, floor)",
    ],
    ids=["clip", "max", "add", "where"],
)
@pytest.mark.parametrize("floor", [1e-10, np.float32([1e-10, 1e-3] * 4)], ids=["one", "each"])
def test_a_floor_under_a_logarithm(precision, floored, floor):
    power = np.float32([[0] * 8, [0.25] * 8, [3e-9] * 8, [2e5] * 8])
    check(precision, f"m = MatMul(x, w)  {floored}  y = Log(f)", {"x": power}, w=EYE, floor=floor)


@pytest.mark.parametrize(
    "clipped", ["a = Max(p, low)  b = Min(a, high)", "a = Min(p, high)  b = Max(a, low)"]
)
def test_a_probability_that_is_clipped_short_of_one(precision, clipped):
    nodes = f"m = MatMul(x, w)  p = Sigmoid(m)  {clipped}  c = Sub(one, b)  y = Log(c)"
    feeds = {"x": np.float32([[40, 1] * 4])}
    check(precision, nodes, feeds, w=EYE, low=1e-7, high=1 - 1e-7, one=1.0)


def test_a_floor_under_a_divisor(precision):
    nodes = "m = MatMul(x, w)  f = Max(m, floor)  y = Div(one, f)"
    check(precision, nodes, {"x": np.float32([[0, 2] * 4])}, w=EYE, floor=1e-12, one=1.0)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Where(keep, m, big)  y = Add(a, m)",
        "a = Mul(m, big)  b = Relu(a)  y = Add(b, m)",
        "a = Mul(m, big)  b = MatMul(a, w)  y = Div(b, big)",
        "a = Div(m, big)  b = MatMul(a, w)  y = Mul(b, big)",
        "a = Mul(m, mixed)  y = Abs(a)",
        "a = Pad(m, pads, big)  y = Neg(a)",
        "a = Exp(m)  b = Min(a, big)  y = Neg(b)",
    ],
)
def test_a_constant_beyond_the_range(precision, nodes):
    feeds = {"x": np.float32([[1, 2, 3, 4] * 2]), "keep": np.arange(8) < 3}
    mixed = np.float32([1, 1e6] * 4)
    weights = {"w": EYE, "big": 1e9, "mixed": mixed, "pads": i64([0, 1, 0, 1])}
    check(precision, f"m = MatMul(x, w)  {nodes}", feeds, **weights)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize(
    "span",
    ["span = Identity(fixed)", "top = ReduceMax(boxes)  span = Add(top, one)"],
    ids=["fixed", "found"],
)
def test_boxes_that_their_class_moves_apart(precision, span, dtype):
    boxes = np.zeros((6, 8), np.float32)
    boxes[:, :4] = [[10, 10, 14, 14], [10, 13, 14, 17], [10, 10, 14, 200]] * 2
    feeds = {
        "x": boxes,
        "scores": np.float32([[[0.9, 0.8, 0.7, 0.6, 0.5, 0.4]]]),
        "classes": np.array([[0]] * 3 + [[79]] * 3, dtype),
    }
    feeds["x"][[2, 5], 1] = 12
    feeds["x"][[1, 4], :4] = [10, 10, 14, 15]
    nodes = f"""boxes = MatMul(x, w)  {span}  c = Cast<to = 1>(classes)  offset = Mul(c, span)
        moved = Add(boxes, offset)  batch = Unsqueeze(moved, first)
        y = NonMaxSuppression(batch, scores, most, overlap)"""
    options = {"first": i64([0]), "most": i64([10]), "overlap": np.float32([0.5])}
    check(precision, nodes, feeds, w=EYE[:, :4], fixed=7680.0, one=1.0, **options)


def test_a_threshold_sees_an_input_unrounded(precision):
    feeds = {"x": np.float32(1 + Draw(0).uniform(-1e-4, 1e-4, 50))}
    check(precision, "a = Mul(x, two)  y = Less(a, two)", feeds, two=2.0)


def test_a_mask_before_a_softmax(precision):
    mask = np.float32([[-1e5] * 8, [-1e5, -2e5] * 4])
    feeds = {"x": np.float32([[0, 1, 2, 1] * 2] * 2), "mask": mask}
    check(precision, "m = MatMul(x, w)  s = Add(m, mask)  y = Softmax(s)", feeds, w=EYE)


def test_a_dynamic_scale_times_a_small_scale_of_weights(precision):
    nodes = """q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero)
        wide = Cast<to = 1>(sums)  both = Mul(scale, scales)  y = Mul(wide, both)"""
    feeds = {"x": np.float32([[1 / 64, 1 / 256] * 4])}
    check(precision, nodes, feeds, w=np.full((8, 8), 100, np.int8), scales=np.float32([3e-4] * 8))
