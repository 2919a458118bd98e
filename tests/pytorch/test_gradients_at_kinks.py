"""Where finite differences say nothing, as at ties and zeros, gradients are PyTorch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from quadrel import ops

X = np.float32([[0, 2, 2, -1, 0, 2], [1, 1, 0, 3, -1, -1]])
AT = np.array([[0, 0, 1, 1, 5, 5]] * 2)
POOLED = [1, 2, 6, 1]


def scattered(combine):
    return lambda b, x: ops.scatter(x, b.constant(AT), ops.slice(x, 1, 5, 6, -1), 1, combine)


def reduced_into(name):
    return lambda x: x.scatter_reduce(1, torch.from_numpy(AT), x.flip(1), name)


CASES = {
    "abs": (lambda b, x: abs(x), abs),
    "relu": (lambda b, x: ops.relu(x), torch.relu),
    "maximum": (
        lambda b, x: ops.maximum(x, ops.slice(x, 0, 1, 1) + 1),
        lambda x: x.maximum(x[1] + 1),
    ),
    "power": (lambda b, x: abs(x) ** ops.slice(abs(x), 0, 1, 1), lambda x: abs(x) ** abs(x)[1]),
    "remainder": (lambda b, x: ops.rem(x + 4, x + 2), lambda x: (x + 4).fmod(x + 2)),
    "amin": (lambda b, x: ops.reduce("min", x, 1), lambda x: x.amin(1)),
    "product": (lambda b, x: ops.reduce("product", x, 1), lambda x: x.prod(1)),
    "cumprod": (lambda b, x: ops.scan("product", x, 1), lambda x: x.cumprod(1)),
    "cummax": (lambda b, x: ops.scan("max", x, 1), lambda x: x.cummax(1).values),
    "pool": (
        lambda b, x: ops.reshape(ops.pool("max", ops.reshape(x, POOLED), [2, 3]), [1, 1, 4]),
        lambda x: functional.max_pool2d(x[None], (2, 3), 1),
    ),
    "scatter max": (scattered("max"), reduced_into("amax")),
    "scatter product": (scattered("product"), reduced_into("prod")),
}


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_is_pytorchs(name):
    ours, theirs = CASES[name]
    tensor = torch.tensor(X, requires_grad=True)
    result = theirs(tensor)
    cotangent = torch.arange(1.0, 1 + result.numel()).reshape(result.shape)
    result.backward(cotangent)

    builder = ops.Builder()
    x = builder.input("x", "f32", X.shape)
    builder.output("gradient", ops.vjp([ours(builder, x)], [builder.constant(cotangent)], [x])[0])
    (found,) = ops.Device().compile(builder.build()).run({"x": X})
    np.testing.assert_allclose(found, tensor.grad, rtol=1e-5)
