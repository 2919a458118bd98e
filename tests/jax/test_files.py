"""Programs that JAX has exported, as models."""

import subprocess
from pathlib import Path

import flax.linen as nn
import flax_transformer
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.lib import _jax
from test_programs import ATTENTIONS, with_gradient

import quadrel

COMMAND = Path(quadrel.__file__).parents[2] / "bin/quadrel"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def graph_and_error(function, arguments, folder):
    """The function after the first phase, and how far a session is from the CPU."""
    path = folder / "model.mlirbc"
    path.write_bytes(jax.export.export(jax.jit(function))(*arguments).mlir_module_serialized)
    graph = subprocess.check_output([COMMAND, "compile", path, "--emit", "graph"], text=True)
    session = quadrel.InferenceSession(path)
    names = [port.name for port in session.get_inputs()]
    (found,) = session.run(None, dict(zip(names, jax.tree.leaves(arguments), strict=True)))
    with jax.default_device(jax.devices("cpu")[0]):
        expected = np.asarray(jax.jit(function)(*arguments), np.float32)
    return graph, np.linalg.norm(found.astype(np.float32) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("dtype", "bound"), [(jnp.float32, 1e-5), (jnp.bfloat16, 2e-2)])
def test_a_flax_transformer_is_recognised(dtype, bound, tmp_path):
    model, tokens = flax_transformer.Transformer(50, 32, 2, 1, dtype), np.int32([range(16)] * 2)
    shapes = jax.eval_shape(model.init, jax.random.key(0), tokens)
    parameters = jax.tree.map(lambda one: normal(*one.shape) / 4, shapes)
    graph, error = graph_and_error(model.apply, (parameters, tokens), tmp_path)
    counts = [
        graph.count(op) for op in ("graph.attention", "graph.norm", "map gelu_tanh", "graph.reduce")
    ]
    assert counts == [1, 3, 1, 0]
    assert "causal" in graph
    assert error < bound


@pytest.mark.parametrize(("dtype", "bound"), [(jnp.float32, 1e-5), (jnp.bfloat16, 1e-2)])
@pytest.mark.parametrize("groups", [4, 2])
def test_dot_product_attention_is_recognised(groups, dtype, bound, tmp_path):
    def function(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    shapes = [(2, 8, 4, 16), (2, 8, groups, 16), (2, 8, groups, 16)]
    arguments = [normal(*shape, seed=seed).astype(dtype) for seed, shape in enumerate(shapes)]
    graph, error = graph_and_error(function, arguments, tmp_path)
    assert "graph.attention" in graph
    assert "graph.contract" not in graph
    assert error < bound


@pytest.mark.parametrize("name", ATTENTIONS)
def test_a_gpu_gets_an_attentions_gradient_as_one_op(name, tmp_path):
    path, shapes = tmp_path / "model.mlirbc", [np.zeros((2, 24, 4, 16), jnp.bfloat16)] * 4
    exported = jax.export.export(jax.jit(with_gradient(ATTENTIONS[name])))(*shapes)
    path.write_bytes(exported.mlir_module_serialized)
    command = [COMMAND, "compile", path, "--emit", "graph", "--arch", "sm_90"]
    graph = subprocess.check_output(command, text=True)
    assert "graph.attention_gradient" in graph
    assert "graph.contract" not in graph


def test_rms_norm_and_exact_gelu_are_recognised_and_a_look_alike_is_not(tmp_path):
    def function(x, scale):
        y = jax.nn.gelu(nn.RMSNorm().apply({"params": {"scale": scale}}, x), approximate=False)
        return y + 0.5 * x * jnp.minimum(jax.lax.erfc(-x * np.float32(0.5**0.5)), 1.9)

    graph, error = graph_and_error(function, (2 * normal(4, 32), normal(32)), tmp_path)
    assert (graph.count("graph.norm"), graph.count("map gelu")) == (1, 1)
    assert error < 1e-5


@pytest.mark.parametrize("version", ["0.9.0", "0.12.0", "0.14.0", "0.15.0", "1.0.0", "1.10.0"])
def test_older_versions_open(version):
    x, rows = normal(5, 3), np.int32([4, 0])
    lowered = jax.jit(lambda x, rows: jnp.exp(x[rows] @ x.T).at[rows].add(1)).lower(x, rows)
    program = _jax.mlir.serialize_portable_artifact(lowered.compiler_ir(), version)
    (found,) = quadrel.InferenceSession(program).run(None, {"x": x, "rows": rows})
    np.testing.assert_allclose(found, np.exp(x[rows] @ x.T) + np.c_[[1, 0]], rtol=1e-5)


def test_symbolic_sizes_are_refused_by_name():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), jnp.float32)
    with pytest.raises(quadrel.Unsupported, match="tensors of dynamic size"):
        quadrel.check(jax.export.export(jax.jit(jnp.sin))(shape).mlir_module_serialized)
