"""`jax.checkpoint`, which JAX writes as the forward pass again, behind an optimization_barrier."""

import subprocess

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harnesses import compare
from jax import lax
from test_files import COMMAND
from test_programs import ATTENTIONS, normal, run, with_gradient

import quadrel

POLICIES = {
    "nothing is saved": jax.checkpoint,
    "products are saved": lambda f: jax.checkpoint(f, policy=jax.checkpoint_policies.dots_saveable),
    "nested": lambda f: jax.checkpoint(jax.checkpoint(f)),
}


def layer(weights, x, key):
    h = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    q, k, v = ((h @ w).reshape(*x.shape[:2], 4, -1) for w in weights[:3])
    x += nn.dot_product_attention(q, k, v).reshape(x.shape)
    return x + jax.nn.gelu(x @ weights[3]) * jax.random.bernoulli(key, 0.9, x.shape)


def gradient(wrap):
    def loss(layers, x):
        for index, weights in enumerate(layers):
            x = wrap(layer)(weights, x, jax.random.key(index))
        return (x * x).mean()

    return jax.grad(loss)


@pytest.mark.parametrize("policy", POLICIES)
def test_gradients_match_the_cpu(policy):
    layers = [[normal(16, 16, seed=4 * i + j) / 4 for j in range(4)] for i in range(2)]
    case = gradient(POLICIES[policy]), layers, normal(2, 8, 16)
    compare(run("quadrel", *case), run("cpu", *case))


def test_it_trades_cycles_for_memory():
    layers = [[jax.ShapeDtypeStruct((128, 128), jnp.float32)] * 4] * 8
    x = jax.ShapeDtypeStruct((16, 128, 128), jnp.float32)
    # For CUDA, JAX unrolls its random numbers, whose code would be much of a tile's memory.
    lowered = (
        jax.jit(gradient(wrap)).trace(layers, x).lower(lowering_platforms=("cpu",))
        for wrap in (lambda f: f, jax.checkpoint)
    )
    kept, recomputed = (quadrel.check(one, advice="off").to_dict() for one in lowered)
    peaks = [np.max(report["memory"]["tile_peak_bytes"]) for report in (kept, recomputed)]
    assert peaks[1] < peaks[0] / 2
    assert recomputed["cycles"]["total"] > kept["cycles"]["total"]


def test_a_barrier_passes_on_every_type_and_layout():
    def function(x):
        types = jnp.bfloat16, jnp.float8_e4m3fn, jnp.int4, jnp.uint8, bool
        given = x, x.T, x[:0], x[0, 0], jnp.arange(5), *(abs(x).astype(one) for one in types)
        passed = lax.optimization_barrier(given)
        looped = lax.fori_loop(0, 3, lambda _, y: lax.optimization_barrier(y.T), x)
        return passed, passed[1].reshape(-1), looped

    x = normal(6, 6)
    compare(run("quadrel", function, x), run("cpu", function, x))


@pytest.mark.parametrize("name", ATTENTIONS)
def test_a_gpu_still_gets_an_attentions_gradient_as_one_op(name, tmp_path):
    path, shapes = tmp_path / "model.mlirbc", [np.zeros((2, 24, 4, 16), jnp.bfloat16)] * 4
    function = jax.jit(with_gradient(jax.checkpoint(ATTENTIONS[name])))
    path.write_bytes(jax.export.export(function)(*shapes).mlir_module_serialized)
    command = [COMMAND, "compile", path, "--emit", "fused", "--arch", "sm_90"]
    graph = subprocess.check_output(command, text=True)
    assert "graph.attention_gradient" in graph
    assert "graph.contract" not in graph
    assert "barrier" not in graph.replace("optimization_barrier", "")
