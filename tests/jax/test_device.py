"""The JAX device, as a program meets it."""

import os
import subprocess
import sys

import flax_transformer
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental import serialize_executable

import quadrel
import quadrel.jax

CPU, DEVICE = jax.devices("cpu")[0], jax.devices("quadrel")[0]
ON_TILES = os.environ.get("QUADREL_DEVICE", "sim") == "sim"


def python(script, **environment):
    variables = {**os.environ, **environment}
    return subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, text=True
    )


def test_it_is_not_the_default_and_a_wrong_option_fails_only_its_use():
    script = """import sys, jax
assert jax.default_backend() != "quadrel" and jax.numpy.add(1, 2) == 3
assert "quadrel" not in sys.modules
print("fine", flush=True)
jax.device_put(1.0, jax.devices("quadrel")[0])"""
    result = python(script, QUADREL_TARGET="no-such-chip")
    assert result.stdout == "fine\n"
    assert "no-such-chip" in result.stderr
    assert "experimental" not in result.stderr


def test_a_target_of_several_chips_is_one_device():
    script = """import jax, numpy as np, quadrel.jax
quadrel.jax.configure(shard="tensor")
(device,) = jax.devices()
x = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
np.testing.assert_allclose(jax.jit(lambda x: x @ x)(x), x @ x, atol=1e-3)
print(device.platform, device.device_kind, quadrel.jax.report().to_dict()["devices"])
quadrel.jax.configure(precision="f16")"""
    result = python(script, JAX_PLATFORMS="quadrel", QUADREL_DEVICE="sim", QUADREL_TARGET="m2000")
    assert result.stdout == "quadrel m2000 4\n", result.stderr
    assert "in use already" in result.stderr


def test_arrays_come_and_go_in_any_order_of_axes():
    x = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    for given in (x, x.transpose(2, 0, 1), x[:, ::-2], x[:0], np.float32(3), x > 5):
        there = jax.device_put(given, DEVICE)
        copy = jax.device_put(there, DEVICE, may_alias=False)
        there.delete()
        assert copy.block_until_ready().is_ready()
        np.testing.assert_array_equal(jax.device_put(copy, CPU), given, strict=True)


def test_a_donated_array_is_given_up_even_if_it_cannot_be_updated_in_place():
    for function in (lambda x: x.at[1].set(7), lambda x: x.at[x[0].astype(int)].set(7)):
        x = jax.device_put(np.ones(4, np.float32), DEVICE)
        both = jax.jit(lambda x, f=function: (y := f(x), (y - x).sum()), donate_argnums=0)(x)
        assert x.is_deleted()
        assert [one.tolist() for one in both] == [[1, 7, 1, 1], 6]


def test_errors_are_exceptions():
    x = jax.device_put(np.ones(4, np.float32), DEVICE)
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"UNIMPLEMENTED.*the operator fft.*complex"
    ):
        jnp.fft.fft(x)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"UNIMPLEMENTED.*complex"):
        jax.device_put(np.ones(2, np.complex64), DEVICE)
    assert (x + 1).tolist() == [2] * 4


def test_the_rest_of_jax_works_or_says_that_it_does_not():
    x = jax.device_put(np.arange(4, dtype=np.float32), DEVICE)
    compiled = jax.jit(lambda x: 2 * x).lower(x).compile()
    parts = serialize_executable.serialize(compiled)
    again = serialize_executable.deserialize_and_load(*parts, "quadrel", [DEVICE])
    assert again(x).tolist() == [0, 2, 4, 6]
    assert compiled.cost_analysis() is None
    assert compiled.memory_analysis() is None
    assert DEVICE.memory_stats() is None
    assert jax.jit(lambda x: None)(x) is None
    mesh, axis = jax.sharding.Mesh([DEVICE], "i"), jax.P("i")
    total = jax.shard_map(lambda x: jax.lax.psum(x, "i"), mesh=mesh, in_specs=axis, out_specs=axis)
    assert total(jax.device_put(x, jax.NamedSharding(mesh, axis))).tolist() == x.tolist()


def test_a_flax_transformer_trains_as_on_the_cpu():
    model, optimizer = flax_transformer.Transformer(50, 32, 2, 1), optax.adamw(3e-3)
    batches = np.random.default_rng(0).integers(0, 50, (2, 4, 17), np.int32)
    first = jax.jit(model.init)(jax.device_put(jax.random.key(0), DEVICE), batches[0, :, 1:])
    start = jax.device_get((first, jax.jit(optimizer.init)(first)))
    step, losses = flax_transformer.training_step(model, optimizer), {}
    for device in (CPU, DEVICE):
        parameters, state = jax.device_put(jax.tree.map(np.copy, start), device)
        for index in range(20):
            parameters, state, loss = step(parameters, state, batches[index % 2])
            losses.setdefault(device, []).append(float(loss))
    np.testing.assert_allclose(losses[DEVICE], losses[CPU], rtol=1e-3)
    assert losses[DEVICE][-1] < 0.7 * losses[DEVICE][0]
    assert all(leaf.devices() == {DEVICE} for leaf in jax.tree.leaves(parameters))
    if ON_TILES:
        assert quadrel.jax.report().to_dict()["cycles"]["host"] == 0


@pytest.mark.skipif(not ON_TILES, reason="check predicts for tiles")
def test_check_gives_the_cycles_of_a_run():
    function = jax.jit(
        lambda w, x: jax.lax.fori_loop(0, 5, lambda _, y: jnp.tanh(y @ w), x), donate_argnums=1
    )
    shapes = jax.ShapeDtypeStruct((64, 64), jnp.float32), jax.ShapeDtypeStruct((8, 64), jnp.float32)
    function(*jax.device_put([np.ones(one.shape, one.dtype) for one in shapes], DEVICE))
    checked = quadrel.check(function.lower(*shapes)).to_dict()
    assert checked["cycles"] == quadrel.jax.report().to_dict()["cycles"]


def test_an_executable_has_the_formats_of_its_arrays():
    x = jax.device_put(np.ones((4, 3, 2), np.float32), DEVICE)
    compiled = jax.jit(lambda x: (2 * x, x.sum(0), x.sum())).lower(x).compile()
    assert compiled.input_formats[0] == (x.format,)
    assert compiled.output_formats == tuple(y.format for y in compiled(x))
    orders = [one.layout.major_to_minor for one in compiled.output_formats]
    assert orders == [(0, 1, 2), (0, 1), ()]
