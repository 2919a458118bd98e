"""A function that JAX has lowered, as a model."""

from typing import Any

import jax
from jax._src.lib import _jax
from jaxlib.mlir.dialects import stablehlo

from quadrel import _arrays, _native, _ops
from quadrel._model import stablehlo_version


def model_of(stage: Any) -> _native.Model:
    """Takes what `jax.jit(f).lower(...)` or `.trace(...)` gives."""
    if isinstance(stage, jax.stages.Traced):
        stage = stage.lower()
    version = stablehlo_version(stablehlo.get_current_version())
    program = _jax.mlir.serialize_portable_artifact(stage.compiler_ir("stablehlo"), version, True)
    return _native.Model.parse(_arrays.from_bytes(program))


def as_on_device(model: _native.Model) -> _native.Model:
    """With its arguments and results in buffers, as the JAX device runs it."""
    return _ops._over_buffers(model, _ops._donations_of(model))
