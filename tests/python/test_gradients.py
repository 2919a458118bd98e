"""Gradients on the devices. tests/unit/graph/GradientTest.cpp checks each rule by itself."""

import numpy as np
import pytest
from small_models import assert_close, normal

import quadrel
from quadrel import ops


def convolutional(image, first, second, dense):
    same = ops.Sliding(pad_low=[1, 1], pad_high=[1, 1])
    x = ops.pool("max", ops.relu(ops.convolve(image, first, same)), [2, 2], ops.Sliding([2, 2]))
    x = ops.convolve(x, second, ops.Sliding([2, 1], pad_high=[1, 0]), groups=2)
    return ops.softmax(ops.mean(ops.gelu(x), [1, 2]) @ dense)


def transformer(table, qkv, up):
    tokens = ops.reshape(ops.arg_reduce("max", ops.slice(table, 1, 0, 6), 1), [2, 3])
    x = ops.take(table, tokens, 0)
    q, k, v = (
        ops.reshape(ops.slice(ops.norm(x) @ qkv, 2, 8 * i, 8), [2, 3, 2, 4]) for i in range(3)
    )
    x = x + ops.reshape(ops.attention(q, k, v, causal=True), x.shape)
    return ops.gelu_tanh(ops.norm(x, centred=False) @ up)


def recurrent(inputs, weights):
    def step(t, state, stacked):
        mixed = state @ weights + ops.dynamic_slice(inputs, t, 0, 1)
        (state,) = ops.branch(ops.rem(t, 2) == 0, lambda: ops.tanh(mixed), lambda: ops.sin(mixed))
        return state, ops.dynamic_update(stacked, state, t, 0)

    return ops.repeat(inputs.shape[0], [ops.slice(inputs, 0, 0, 1), inputs * 0], step)[1]


NETWORKS = {
    convolutional: [(2, 8, 8, 3), (4, 3, 3, 3), (6, 3, 2, 2), (6, 5)],
    transformer: [(6, 8), (8, 24), (8, 16)],
    recurrent: [(5, 2, 4), (4, 4)],
}


def loss_and_gradients(network, shapes, dtype):
    builder = ops.Builder()
    inputs = [builder.input(f"x{i}", dtype, shape) for i, shape in enumerate(shapes)]
    y = network(*inputs)
    loss = ops.sum(y * builder.constant(normal(*y.shape), dtype))
    for i, value in enumerate([loss, *ops.grad(loss, inputs)]):
        builder.output(f"y{i}", value)
    return builder.build()


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.__name__)
def test_a_network_against_finite_differences(network, device):
    shapes, on = NETWORKS[network], ops.Device(device=device)
    arrays = [normal(*shape, seed=i + 1) / 2 for i, shape in enumerate(shapes)]

    def run(executable, dtype, arrays):
        return executable.run({f"x{i}": array.astype(dtype) for i, array in enumerate(arrays)})

    exact = on.compile(loss_and_gradients(network, shapes, "f64"))
    _, *gradients = run(exact, np.float64, arrays)
    for i, gradient in enumerate(gradients):
        step = 1e-6 * normal(*shapes[i], seed=9).astype(np.float64)
        high, low = (
            run(exact, np.float64, [*arrays[:i], arrays[i] + d, *arrays[i + 1 :]])[0]
            for d in (step, -step)
        )
        assert (gradient * step).sum() == pytest.approx((high - low) / 2, rel=1e-5)

    for dtype, tolerance in [(np.float32, 1e-5), (np.float16, 2e-2)]:
        _, *found = run(on.compile(loss_and_gradients(network, shapes, dtype)), dtype, arrays)
        for got, wanted in zip(found, gradients, strict=True):
            assert got.dtype == dtype
            assert np.linalg.norm(got - wanted) <= tolerance * np.linalg.norm(wanted)


def test_a_perceptron_learns_with_its_steps_in_a_loop(device):
    x = normal(64, 2)
    builder = ops.Builder()
    samples, labels = builder.constant(x), builder.constant(np.sign(x[:, :1] * x[:, 1:]))
    weights = [
        builder.resident("first", "f32", [2, 16]),
        builder.resident("bias", "f32", [16]),
        builder.resident("second", "f32", [16, 1]),
    ]

    def loss_of(first, bias, second):
        return ops.mean(ops.log1p(ops.exp(-labels * (ops.tanh(samples @ first + bias) @ second))))

    def descend(_, *weights):
        return [w - g for w, g in zip(weights, ops.grad(loss_of(*weights), weights), strict=True)]

    builder.output("loss", loss_of(*weights))
    for old, new in zip(weights, ops.repeat(100, weights, descend), strict=True):
        builder.update(old, new)
    on = ops.Device(device=device)
    step = on.compile(builder.build())
    buffers = {
        "first": on.upload(normal(2, 16)),
        "bias": on.upload(normal(16, seed=1)),
        "second": on.allocate("f32", [16, 1]),
    }
    losses = [step.run(buffers)[0] for _ in range(4)]
    assert losses[0] == pytest.approx(np.log(2))
    assert losses[3] < 0.2


def test_the_gradient_of_a_loop_is_linear_in_its_trips():
    def cycles(trips):
        model = loss_and_gradients(recurrent, [(trips, 64, 64), (64, 64)], "f32")
        return quadrel.check(model).to_dict()["cycles"]["total"]

    assert cycles(1000) < 11 * cycles(100)


def test_a_second_derivative_and_a_product_with_a_vector():
    builder, values = ops.Builder(), normal(5)
    x = builder.input("x", "f32", [5])
    builder.output("second", ops.grad(ops.sum(ops.grad(ops.sum(ops.sin(x)), x)), x))
    builder.output("product", ops.vjp([x * x, ops.stop_gradient(x)], [x, x], [x])[0])
    found = ops.Device().compile(builder.build()).run({"x": values})
    assert_close(found, [-np.sin(values), 2 * values**2])


def test_what_has_no_gradient_is_refused():
    builder = ops.Builder()
    x = builder.input("x", "f32", [3])
    with pytest.raises(quadrel.InputError, match="a loss of one element"):
        ops.grad(x, x)
    with pytest.raises(quadrel.InputError, match="expected floats"):
        ops.grad(ops.sum(x), builder.input("n", "i32", []))
    builder.set_source("doubling")
    (large,) = ops.while_loop(x, lambda y: ops.sum(y) < 9, lambda y: y * 2)
    with pytest.raises(quadrel.Unsupported, match="how often the loop 'doubling' runs"):
        ops.grad(ops.sum(large), x)
    square = x * x
    with pytest.raises(quadrel.Unsupported, match="compute that value inside"):
        ops.repeat(2, x, lambda _, y: y + ops.grad(ops.sum(square * x), x))
