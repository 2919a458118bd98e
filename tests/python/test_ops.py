"""The public builder, against NumPy and ONNX Runtime."""

import ast

import numpy as np
import pytest
import small_models as models
from small_models import ROOT, assert_close, normal, reference

import quadrel
from quadrel import ops


def build(function, *arrays):
    builder = ops.Builder()
    values = function(*(builder.input(f"x{i}", a.dtype, a.shape) for i, a in enumerate(arrays)))
    for i, value in enumerate(values):
        builder.output(f"y{i}", value)
    return builder.build(), {f"x{i}": array for i, array in enumerate(arrays)}


def onnx_op(text, *arrays, **constants):
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    ports = ", ".join(f"float{list(array.shape)} {name}" for name, array in inputs.items())
    return reference(
        models.parse(f"({ports}) => (float[] y) {{ y = {text} }}", **constants), inputs
    )[0]


def softmax(x):
    shares = np.exp(x - x.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


def pointwise():
    x, n = normal(3, 4), np.arange(-6, 6, dtype=np.int32).reshape(3, 4)
    return (
        lambda x, n: [
            2 - x / 3,
            np.float32(2) * ops.tanh(-x),
            ops.select(x > 0, x, 0.5),
            ops.maximum(0.25, abs(x)) ** 2,
            n / 4,
            ops.rem(n, 4),
            (n << 1) ^ 3,
            ~(n == 2) & (n >= -1),
            ops.convert(n, "f64"),
            ops.bitcast(x, np.uint32),
        ],
        [x, n],
        [
            2 - x / 3,
            2 * np.tanh(-x),
            np.where(x > 0, x, 0.5),
            np.maximum(0.25, abs(x)) ** 2,
            np.trunc(n / 4).astype(np.int32),
            np.fmod(n, 4),
            (n << 1) ^ 3,
            (n != 2) & (n >= -1),
            n.astype(np.float64),
            x.view(np.uint32),
        ],
    )


def movement():
    x, at = normal(4, 6), np.array([[3, 0, 3, 1, 2, 2]])
    added = x.copy()
    np.add.at(added, (at[0], np.arange(6)), x[0])
    updated = np.concatenate([x[:2], x[:1], x[3:]])
    return (
        lambda x, at, two: [
            ops.reshape(ops.transpose(x, [1, 0]), [-1, 3]),
            ops.slice(x, 1, 5, 3, -2),
            ops.pad(x, [1, -1], [0, 2], 7),
            ops.concat([x, x + 1], -1),
            ops.take(x, at, 0),
            ops.gather(x, at, 0),
            ops.scatter(x, at, ops.slice(x, 0, 0, 1), 0, "sum"),
            ops.dynamic_slice(x, two, 1, 3),
            ops.dynamic_update(x, ops.slice(x, 0, 0, 1), two, 0),
        ],
        [x, at, np.array(2)],
        [
            x.T.reshape(-1, 3),
            x[:, 5::-2],
            np.pad(x[:, 1:], [(1, 0), (0, 2)], constant_values=7),
            np.concatenate([x, x + 1], -1),
            x[at],
            np.take_along_axis(x, at, 0),
            added,
            x[:, 2:5],
            updated,
        ],
    )


def reductions():
    x = normal(3, 5, 4)
    centred = x - x.mean((1, 2), keepdims=True)
    return (
        lambda x: [
            ops.sum(x),
            ops.mean(x, -1, keep_axes=True),
            ops.reduce("max", x, [0, 2]),
            ops.arg_reduce("min", x, 1),
            ops.scan("sum", x, 1),
            ops.sort_indices(x, 1),
            ops.softmax(x),
            ops.norm(x, 1),
        ],
        [x],
        [
            x.sum(),
            x.mean(-1, keepdims=True),
            x.max((0, 2)),
            x.argmin(1),
            x.cumsum(1),
            x.argsort(1),
            softmax(x),
            centred / np.sqrt(centred.var((1, 2), keepdims=True) + 1e-5),
        ],
    )


def products():
    a, b, z = normal(2, 3, 4, 5), normal(2, 1, 5, 6, seed=1), normal(3, 12, 2)
    spectrum = np.fft.fft(z[..., 0] + 1j * z[..., 1], axis=1)
    return (
        lambda a, b, z: [
            a @ b,
            ops.einsum("bhik,bxkj->ji", [a, b]),
            ops.fourier(z, 1),
            ops.fourier(ops.fourier(z, 1), 1, inverse=True),
        ],
        [a, b, z],
        [
            a @ b,
            np.einsum("bhik,bxkj->ji", a, b),
            np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32),
            z,
        ],
    )


def images():
    x, w, back = normal(1, 7, 6, 4), normal(6, 3, 2, 2, seed=1), normal(4, 3, 2, 3, seed=2)
    first = [np.moveaxis(array, -1, 1) for array in (x, w, back)]
    sliding = ops.Sliding(strides=[2, 1], pad_low=[1, 0], pad_high=[0, 1])
    slides = "strides = [2, 1], pads = [1, 0, 0, 1]"
    size, asymmetric = np.array([1, 4, 10, 4]), 'coordinate_transformation_mode = "asymmetric"'
    expected = [
        onnx_op(f"Conv<{slides}, group = 2>(x0, x1)", *first[:2]),
        onnx_op(f"ConvTranspose<{slides}, group = 2>(x0, x1)", first[0], first[2]),
        onnx_op(f"MaxPool<{slides}, kernel_shape = [3, 2]>(x0)", first[0]),
        onnx_op('Resize<mode = "linear">(x0, , , size)', first[0], size=size),
        onnx_op(
            f'Resize<nearest_mode = "floor", {asymmetric}>(x0, , , size)',
            first[0],
            size=size,
        ),
    ]
    return (
        lambda x, w, back: [
            ops.convolve(x, w, sliding, groups=2),
            ops.convolve_transposed(x, back, sliding, groups=2),
            ops.pool("max", x, [3, 2], sliding),
            ops.resize(x, [1, 10, 4, 4], "linear"),
            ops.resize(x, [1, 10, 4, 4], "nearest"),
        ],
        [x, w, back],
        [np.moveaxis(array, 1, -1) for array in expected],
    )


def attention():
    q, k, v = (normal(2, 5, 2, 8, seed=seed) for seed in range(3))
    bias, lengths = normal(5, 5), np.int32([5, 2])
    seen = np.tri(5, dtype=bool)

    def attend(scores, visible):
        return np.einsum("bhst,bthe->bshe", softmax(np.where(visible, scores, -np.inf)), v)

    scores = np.einsum("bshd,bthd->bhst", q, k)
    return (
        lambda q, k, v, bias, seen, lengths: [
            ops.attention(q, k, v, causal=True),
            ops.attention(q, k, v, scale=0.5, bias=bias, mask=seen),
            ops.attention(q, k, v, scale=1, bias=bias, lengths=lengths),
        ],
        [q, k, v, bias, seen, lengths],
        [
            attend(scores / 8**0.5, seen),
            attend(scores / 2 + bias, seen),
            attend(scores + bias, np.arange(5) < lengths[:, None, None, None]),
        ],
    )


def control():
    x, limit = normal(4, 3), np.array(100, np.int32)

    def function(x, limit):
        def row(i, total):
            line = ops.dynamic_slice(x, i, 0, 1)
            (signed,) = ops.branch(ops.rem(i, 2) == 0, lambda: line * ops.sum(x), lambda: -line)
            return ops.dynamic_update(total, signed, i, 0)

        return [
            *ops.repeat(3, x * 0, row),
            *ops.while_loop([limit / 50, x], lambda n, _: n < limit, lambda n, y: (n * 2, y + x)),
        ]

    return (
        function,
        [x, limit],
        [x * np.float32([[x.sum()], [-1], [x.sum()], [0]]), np.int32(128), 7 * x],
    )


@pytest.mark.parametrize(
    "case", [pointwise, movement, reductions, products, images, attention, control]
)
def test_ops_when_built_and_when_saved(case, device, tmp_path):
    function, arrays, expected = case()
    model, inputs = build(function, *arrays)
    quadrel.compile(model, tmp_path / "saved.qdx")
    for source in (model, tmp_path / "saved.qdx"):
        found = ops.Device(device=device).compile(source).run(inputs)
        assert_close(found, [np.asarray(one) for one in expected])


def test_random_numbers_follow_their_key(device):
    model, _ = build(
        lambda key: [ops.random_uniform(key, [4000]), ops.random_normal(key, [4000])], np.uint64(0)
    )
    draw = ops.Device(device=device).compile(model)
    (uniform, gaussian), again, other = (draw.run({"x0": key}) for key in (1, 1, 2))
    assert_close(again, [uniform, gaussian])
    assert abs(np.corrcoef(uniform, other[0])[0, 1]) < 0.1
    assert abs(uniform.mean() - 0.5) < 0.03
    assert abs(gaussian.std() - 1) < 0.05


def descent(batch=64, width=8):
    """A step of gradient descent with momentum, on the mean squared error of a linear model."""
    builder = ops.Builder("linear")
    x, y = builder.input("x", "f32", [batch, width]), builder.input("y", "f32", [batch, 1])
    w, velocity = (builder.resident(name, "f32", [width, 1]) for name in ("w", "velocity"))
    bias, rate = builder.resident("bias", "f32", []), builder.resident("rate", "f32", [])
    error = x @ w + bias - y
    builder.output("loss", ops.mean(error * error))
    faster = 0.5 * velocity + ops.transpose(x, [1, 0]) @ error * (2 / batch)
    builder.update(velocity, faster)
    builder.update(w, w - rate * faster)
    builder.update(bias, bias - rate * 2 * ops.mean(error))
    return builder.build()


def start(on):
    shapes = {"w": [8, 1], "velocity": [8, 1], "bias": []}
    return {name: on.allocate("f32", shape) for name, shape in shapes.items()} | {
        "rate": on.upload(np.float32(0.1))
    }


def batch(seed):
    x = normal(64, 8, seed=seed)
    return {"x": x, "y": x @ normal(8, 1) + 3}


def train(on):
    """Compares each step's loss with NumPy's, and gives the executable and its buffers."""
    step, buffers = on.compile(descent()), start(on)
    w, velocity, bias, rate = np.zeros((8, 1)), 0, 0, 0.1
    for seed in range(80):
        if seed == 40:
            buffers["rate"].write(rate := 0.05)
        x, y = batch(seed).values()
        error = x @ w + bias - y
        (loss,) = step.run(batch(seed) | buffers)
        assert loss == pytest.approx((error**2).mean(), rel=1e-3, abs=1e-8)
        velocity = 0.5 * velocity + x.T @ error / 32
        w, bias = w - rate * velocity, bias - rate * 2 * error.mean()
    assert step.compile_count == 1
    np.testing.assert_allclose(buffers["w"].read(), normal(8, 1), atol=1e-3)
    assert buffers["bias"].read() == pytest.approx(3, abs=1e-3)
    return step, buffers


def test_a_linear_model_trains_with_one_compile(device):
    on = ops.Device(device=device)
    _, buffers = train(on)
    builder = ops.Builder()
    builder.output("y", builder.input("x", "f32", [5, 8]) @ builder.resident("w", "f32", [8, 1]))
    predict, x = on.compile(builder.build()), normal(5, 8)
    assert_close(predict.run({"x": x, "w": buffers["w"]}), [x @ buffers["w"].read()])
    buffers["w"].write(normal(8, 1, seed=5))
    assert_close(predict.run({"x": x, "w": buffers["w"]}), [x @ normal(8, 1, seed=5)])
    assert predict.compile_count == 1


@pytest.mark.parametrize(
    "options",
    [{"devices": 2, "shard": "data"}, {"devices": 2, "shard": "tensor"}, {"streaming": "all"}],
    ids=str,
)
def test_training_on_chips_that_shard_or_stream(options):
    train(ops.Device(**options))


def test_no_weight_passes_through_the_host():
    on = ops.Device()
    step = on.compile(descent())
    step.run(batch(0) | start(on))
    report = step.report().to_dict()
    assert report == quadrel.check(descent()).to_dict()
    alone, _ = build(lambda x, y: [ops.mean(x * y)], *batch(0).values())
    assert report["cycles"]["host"] == quadrel.check(alone).to_dict()["cycles"]["host"]


def test_enqueue_keeps_arguments_and_results_on_the_device(device):
    builder = ops.Builder()
    x, total = builder.input("x", "f32", [4, 8]), builder.resident("total", "f32", [4, 8])
    builder.output("twice", 2 * x)
    builder.output("nothing", builder.full("i32", [0, 3], 0))
    builder.update(total, total + x)
    builder.require(x < 1000, "x is too large")
    on = ops.Device(device=device)
    step = on.compile(builder.build())
    x, _, total = step.enqueue([on.upload(normal(4, 8))])
    first = total.clone()
    for _ in range(3):
        x, nothing, _ = step.enqueue([x, total])
    on.synchronize()
    assert_close([one.read() for one in (first, x, total)], [n * normal(4, 8) for n in (1, 16, 15)])
    assert nothing.read().shape == (0, 3)
    for arguments, words in [
        ([], "missing input: 'x'"),
        ([x, x], "cannot serve another parameter"),
        ([x, nothing], "input 'total': expected f32.4x8., found i32.0x3."),
        ([normal(4, 8)], "takes a list with a Buffer"),
        ([on.upload(np.full((4, 8), 1e4, np.float32))], "x is too large"),
    ]:
        with pytest.raises(quadrel.InputError, match=words):
            step.enqueue(arguments)[0].read()


def test_any_model_runs_over_buffers_and_takes_donations(device):
    model, _ = build(lambda x, w: [ops.tanh(x @ w), w * 0.5, x], normal(64, 64), normal(64, 64))
    on = ops.Device(device=device)
    step = on.compile_over_buffers(model, {1: 1})
    expected, w = normal(64, 64), on.upload(normal(64, 64))
    # Arguments at new addresses, and then at one.
    given = [on.upload(normal(64, 64, seed=seed) / 8) for seed in range(4)]
    for x in given + given[-1:] * 10:
        y, _, same = step.enqueue([x, w])
        assert_close([y.read(), same.read()], [np.tanh(x.read() @ expected), x.read()])
        expected = expected / 2
    assert_close([w.read()], [expected])
    assert step.compile_count == 1
    if device == "sim":
        assert step.report().to_dict()["cycles"]["host"] == 0
    with pytest.raises(quadrel.InputError, match="output 0 cannot take over the buffer of input 2"):
        on.compile_over_buffers(model, {0: 2})


def test_a_change_of_weights_is_seen_though_a_gpu_keeps_them_arranged(device):
    def layer(x, q, k, v, out, *biases):
        q, k, v = (x @ w + bias for w, bias in zip((q, k, v), biases, strict=True))
        return [(q * k - v) @ out]

    arrays = [normal(3, 32), *(normal(32, 32, seed=i) for i in range(4)), *normal(3, 32, seed=9)]
    on = ops.Device(device=device)
    step, buffers = on.compile_over_buffers(build(layer, *arrays)[0]), list(map(on.upload, arrays))
    halve = on.compile_over_buffers(build(lambda w: [w / 2], arrays[1])[0], {0: 0})
    changes = [
        lambda: None,
        lambda: buffers[2].write(normal(32, 32, seed=5)),
        lambda: halve.enqueue([buffers[3]]),
        lambda: halve.run({"x0": buffers[4]}),
        lambda: buffers.insert(6, buffers.pop()),
    ]
    for change in changes:
        change()
        (expected,) = layer(*(buffer.read() for buffer in buffers))
        for _ in range(2):
            np.testing.assert_allclose(step.enqueue(buffers)[0].read(), expected, 1e-4, 1e-2)


def test_a_session_keeps_resident_parameters_as_state(device, tmp_path):
    quadrel.compile(descent(), tmp_path / "step.qdx")
    session = quadrel.InferenceSession(tmp_path / "step.qdx", device=device)
    session.run(None, batch(0) | {"rate": 0.1})
    for seed in range(1, 60):
        session.run(["loss"], batch(seed))
    np.testing.assert_allclose(session.run(["w"], batch(0))[0], normal(8, 1), atol=1e-3)


def test_updates_see_the_old_values(device):
    builder = ops.Builder()
    a, b = (builder.resident(name, "i64", [3, 3]) for name in "ab")
    builder.update(a, ops.transpose(b, [1, 0]))
    builder.update(b, ops.transpose(a, [1, 0]) + b)
    builder.output("old", a)
    on = ops.Device(device=device)
    step, first, second = (
        on.compile(builder.build()),
        np.arange(9).reshape(3, 3),
        np.eye(3, k=1, dtype=np.int64),
    )
    buffers = {"a": on.upload(first), "b": on.upload(second)}
    for _ in range(3):
        assert_close(step.run(buffers), [first])
        first, second = second.T, first.T + second
    assert_close([buffer.read() for buffer in buffers.values()], [first, second])


def test_a_constant_is_copied_and_saved(tmp_path):
    table, builder = normal(300, 8), ops.Builder()
    rows = ops.take(builder.constant(table), builder.iota("i32", [2]), 0)
    builder.output(
        "y", rows * builder.constant([1, 2, 3, 4] * 2, "f32") + builder.full("f32", [], -np.inf)
    )
    builder.output("rows", rows)
    table[:] = 0
    quadrel.compile(builder.build(), tmp_path / "m.qdx")
    for source in (tmp_path / "m.qdx", (tmp_path / "m.qdx").read_bytes()):
        found = quadrel.InferenceSession(source).run(None, {})
        assert_close(found, [np.full((2, 8), -np.inf, np.float32), normal(300, 8)[:2]])


def escape(builder, x):
    made = []
    ops.repeat(2, x, lambda _, y: made.append(y + 1) or y)
    return made[0] + x


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda b, x: x + b.input("n", "i32", [3]), "add: expected one element type"),
        (lambda b, x: x @ b.input("m", "f32", [4, 2]), "matmul: cannot multiply 3 by 4x2"),
        (lambda b, x: ops.convert(x, "u8") + 300, "u8 cannot hold the number 300"),
        (lambda b, x: ops.convert(x, "i32") * 0.5, "i32 cannot hold the number 0.5"),
        (lambda b, x: ops.convert(x, "u64") - (-1), "u64 cannot hold the number -1"),
        (lambda b, x: ops.select(x > 0, 1, 0), "needs a tensor beside it"),
        (lambda b, x: ops.reduce("total", x), "expected one of"),
        (lambda b, x: ops.reshape(x, [2, -1]), "3 has 3 elements"),
        (lambda b, x: b.input("x", "f32", []), "named 'x' already"),
        (lambda b, x: b.input("y", "floaty", []), "not a type of number"),
        (lambda b, x: b.resident("r", "f32", [0]), "cannot be empty"),
        (lambda b, x: b.update(x, x), "resident"),
        (lambda b, x: b.update(b.resident("r", "f32", [1]), x), "its next value is f32"),
        (lambda b, x: b.build(), "no output"),
        (lambda b, x: [b.output("y", x), b.output("y", x), b.build()], "two outputs are named 'y'"),
        (lambda b, x: x + ops.Builder().input("x", "f32", [3]), "two builders"),
        (lambda b, x: 1 if x > 0 else 0, "cannot branch"),
        (lambda b, x: ops.repeat(2, x, lambda i, y: ops.sum(y)), "carried value"),
        (lambda b, x: ops.repeat(2, x, lambda i, y: (y, y)), "carries 1 values"),
        (lambda b, x: ops.repeat(2, x, lambda i, y: None), "not NoneType"),
        (lambda b, x: ops.repeat(2, x, lambda i, y: b.output("y", y)), "inside a loop"),
        (lambda b, x: ops.branch(x > 0, lambda: x, lambda: x), "expected a condition"),
        (escape, "used outside it"),
    ],
)
def test_misuse_is_named_and_leaves_the_builder_whole(misuse, words):
    builder = ops.Builder()
    x = builder.input("x", "f32", [3])
    with pytest.raises(quadrel.InputError, match=words):
        misuse(builder, x)
    builder.output("still", x + 1)


def test_a_refused_run_changes_no_buffer():
    on = ops.Device()
    step, buffers = on.compile(descent()), start(on)
    for change, words in [
        ({"w": buffers["velocity"]}, "cannot serve another parameter"),
        ({"w": normal(8, 1)}, "'w' needs a buffer"),
        ({"w": on.allocate("f32", [8])}, "expected f32\\[8x1\\], found f32\\[8\\]"),
        ({"w": ops.Device().allocate("f32", [8, 1])}, "another Device"),
        ({"x": on.allocate("f32", [64, 8])}, "not resident"),
        ({"x": normal(63, 8)}, "input 'x'"),
        ({"rat": buffers["rate"]}, "did you mean 'rate'"),
    ]:
        with pytest.raises(quadrel.InputError, match=words):
            step.run(batch(0) | buffers | change)
    with pytest.raises(quadrel.InputError, match="cannot take"):
        buffers["w"].write(normal(8))
    assert not buffers["w"].read().any()
    step.run(batch(0) | buffers)
    assert buffers["w"].read().all()


def test_the_stub_names_what_the_module_has():
    stub = ast.parse((ROOT / "python/quadrel/_ops.pyi").read_text()).body
    declared = {node.name for node in stub if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    assert declared == {name for name in vars(ops._ops) if not name.startswith("__")}
