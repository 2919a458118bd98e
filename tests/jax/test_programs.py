"""What the harnesses leave out: control flow, odd regions, low-bit types and random bits."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harnesses import compare
from jax import lax
from jax._src.interpreters import mlir
from jax._src.lib.mlir.dialects import hlo
from jax.extend.core import Primitive


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def run(platform, function, *arguments):
    results = jax.jit(function)(*jax.device_put(arguments, jax.devices(platform)[0]))
    return list(map(np.asarray, jax.tree.leaves(results)))


def recurrence(weights, x):
    def layer(h, w):
        h = lax.cond(h.sum() > 0, lambda: jnp.tanh(h @ w), lambda: h - w[0])
        return h, h.max()

    h, peaks = lax.scan(jax.checkpoint(layer), x, weights)
    return (h * h).sum() + peaks.sum()


def collatz(n):
    step = lambda s: (jnp.where(s[0] % 2 == 0, s[0] // 2, 3 * s[0] + 1), s[1] + 1)  # noqa: E731
    return lax.while_loop(lambda s: s[0] != 1, step, (n, 0))[1]


def switches(x, indices):
    branches = [jnp.sin, lambda y: y * x, jnp.abs, lambda y: y[::-1], jnp.negative]
    return lax.map(lambda index: lax.switch(index, branches, x), indices)


def sort_by_last_digit(x):
    """No key can be read off its comparator, so it takes the sorting network."""

    def lower(context, operand):
        op = hlo.SortOp([operand.type], [operand], dimension=mlir.i64_attr(1), is_stable=True)
        scalar = mlir.ir.RankedTensorType.get([], operand.type.element_type)
        block = op.comparator.blocks.append(scalar, scalar)
        with mlir.ir.InsertionPoint(block):
            ten = mlir.ir_constant(np.int32(10))
            left, right = (hlo.remainder(side, ten) for side in block.arguments)
            difference, zero = hlo.subtract(left, right), mlir.ir_constant(np.int32(0))
            hlo.return_([mlir.compare_hlo(difference, zero, "LT", "SIGNED")])
        return op.results

    primitive = Primitive("sort_by_last_digit")
    primitive.def_abstract_eval(lambda one: one)
    mlir.register_lowering(primitive, lower)
    return primitive.bind(x)


def pool_gradients(x):
    def total(x):
        wide = lax.reduce_window(x, -np.inf, lax.max, (2, 2, 2, 2), (1, 2, 1, 2), "SAME")
        least = lax.reduce_window(x, np.inf, lax.min, (1, 1, 3, 2), (1, 1, 2, 1), "SAME")
        return (wide**2).sum() + (least**3).sum()

    return jax.grad(total)(x)


def convolution_gradients(x, w):
    def total(x, w):
        y = lax.conv_general_dilated(x, w, (2, 1), ((1, 2), (0, 1)), None, (1, 2), None, 2)
        return (y * y).sum()

    return jax.grad(total, (0, 1))(x, w)


def low_bits(x):
    small, tiny = x.astype(jnp.float8_e4m3fn), (3 * x).astype(jnp.int4)
    return small * small, small.astype(jnp.float32), tiny, lax.bitcast_convert_type(small, jnp.int8)


def random_bits(key):
    key, other = jax.random.split(jax.random.fold_in(key, 7))
    return (
        [jax.random.bits(key, (3, 5), kind) for kind in (jnp.uint8, jnp.uint32)],
        lax.bitcast_convert_type(jax.random.uniform(key, (33,)), jnp.int32),
        jax.random.randint(other, (9,), -5, 1000),
        jax.random.bernoulli(other, 0.3, (4, 4)),
        jax.random.permutation(other, 20),
        jax.random.normal(key, (40,)),
    )


def with_gradient(function):
    def both(q, k, v, cotangent):
        result, pull_back = jax.vjp(function, q, k, v)
        return result, pull_back(cotangent)

    return both


ATTENTIONS = {
    "Flax's": lambda q, k, v: nn.dot_product_attention(q, k, v, mask=jnp.tri(24, dtype=bool)),
    "JAX's": lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True),
    "across": lambda q, k, v: nn.dot_product_attention(
        q, k[:, :9], v[:, :9], jnp.eye(24, 9, dtype=q.dtype)
    ),
}
EDGES = np.array([0, -0.0, 1, -1, 0.5, -2.5, 8, np.inf, -np.inf, np.nan], np.float32)
WHOLE = np.array([0, 1, -1, 7, -7, 2**31 - 1, -(2**31)], np.int32)
INDICES = np.array([3, 0, 3, 9, -9, 3], np.int32)
CASES = {
    "the gradient of a scan": (jax.grad(recurrence, (0, 1)), normal(3, 4, 4), normal(4)),
    "a loop that data ends": (collatz, np.int32(27)),
    "a switch": (switches, normal(5), np.arange(-1, 7, dtype=np.int32)),
    "a comparator with no key": (
        sort_by_last_digit,
        np.arange(33, dtype=np.int32).reshape(3, 11) * 7,
    ),
    "repeated indices of any update": (lambda x, i: x.at[i].apply(jnp.sin), normal(5, 2), INDICES),
    "a large block": (
        lambda x, u, i: lax.dynamic_update_slice(x, u, (i[0], i[3])),
        normal(80, 90),
        normal(70, 85, seed=1),
        INDICES,
    ),
    "gradients of pools": (pool_gradients, normal(2, 3, 5, 4)),
    "gradients of a convolution": (convolution_gradients, normal(2, 4, 7, 6), normal(6, 2, 3, 2)),
    "edges of floats": (
        lambda x: (
            jnp.arctan2(x[:, None], x),
            jnp.cbrt(x),
            jnp.signbit(lax.sign(x[:-1])),
            jnp.argmin(x),
        ),
        EDGES,
    ),
    "signs of zeros": (
        lambda x: [jnp.signbit(op(x[:, None], x)) for op in (jnp.maximum, jnp.minimum)],
        EDGES[:4],
    ),
    "edges of integers": (
        lambda n: (lax.div(n[:, None], n[None]), lax.rem(n[:, None], n[None]), lax.clz(n)),
        WHOLE,
    ),
    "exact GELU": (lambda x: jax.nn.gelu(x, approximate=False), 3 * normal(50)),
    "low-bit types": (low_bits, 2 * normal(40)),
    "empty arrays": (lambda x: (x.sum(0), x @ x.T, x.T @ x), normal(0, 3)),
    "random bits": (random_bits, jax.random.key(5)),
    "random bits of XLA's": (
        lambda key: jax.random.bits(key, (7, 3)),
        jax.random.key(5, impl="rbg"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_program_matches_the_cpu(name):
    compare(run("quadrel", *CASES[name]), run("cpu", *CASES[name]))


@pytest.mark.parametrize("name", ATTENTIONS)
def test_an_attentions_gradient_matches_the_cpu(name):
    function = with_gradient(ATTENTIONS[name])
    halves = [normal(2, 24, 4, 16, seed=seed).astype(jnp.bfloat16) for seed in range(4)]
    exact = run("cpu", function, *(one.astype(np.float32) for one in halves))
    for found, expected in zip(run("quadrel", function, *halves), exact, strict=True):
        assert np.linalg.norm(found - expected) < 2e-2 * np.linalg.norm(expected)
