"""A loaded model, and what it declares."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from quadrel import _arrays, _native
from quadrel._errors import InputError

_NEWEST_STABLEHLO = (1, 27, 4)


class Serializable(Protocol):
    """An onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


ModelSource: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable | _native.Model
)


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Each dimension is a size, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def stablehlo_version(current: str) -> str:
    """The newest version that a framework at `current` can write, and the importer can read."""
    return ".".join(map(str, min(tuple(map(int, current.split("."))), _NEWEST_STABLEHLO)))


def is_jax_stage(source: object) -> bool:
    """Whether it is a function that JAX has traced or lowered."""
    stages = sys.modules.get("jax.stages")
    return stages is not None and isinstance(source, stages.Lowered | stages.Traced)


def _load(source: ModelSource) -> _native.Model:
    if isinstance(source, _native.Model):
        return source
    if isinstance(source, str | os.PathLike):
        return _native.Model.load(os.fsencode(source))
    if isinstance(source, bytes | bytearray | memoryview):
        # Weights stay in these bytes, so they must not change.
        return _native.Model.parse(_arrays.from_bytes(bytes(source)))
    if is_jax_stage(source):
        from quadrel.jax._lowered import model_of

        return model_of(source)
    if hasattr(source, "SerializeToString"):
        return _native.Model.parse(_arrays.from_bytes(source.SerializeToString()))
    raise InputError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")


def _node_arg(port: dict[str, Any]) -> NodeArg:
    return NodeArg(port["name"], port["type"], list(port["shape"] or []))


class Model:
    def __init__(self, source: ModelSource) -> None:
        self.native = _load(source)
        self._declared = json.loads(self.native.to_json())

    def inputs(self, *, with_defaults: bool) -> list[NodeArg]:
        ports = self._declared["inputs"]
        return [_node_arg(port) for port in ports if port["has_default"] == with_defaults]

    def outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._declared["outputs"]]

    def metadata(self) -> ModelMetadata:
        keys = ["producer", "graph_name", "domain", "description", "model_version", "metadata"]
        return ModelMetadata(*(self._declared[key] for key in keys))

    def feed(self, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
        """The caller's inputs, as the library takes them."""
        if inputs is None:
            return {}
        if not isinstance(inputs, Mapping) or not all(isinstance(name, str) for name in inputs):
            raise InputError("inputs are a dictionary from each input's name to its value")
        return {name: self._convert(name, value) for name, value in inputs.items()}

    def _convert(self, name: str, value: Any) -> _native.Array | list[_native.Array] | None:
        port = self._declared["inputs"][self.native.input_index(name)]
        dtype = _arrays.DTYPES.get(port["dtype"])
        if value is None:
            return None
        if "seq(" in port["type"] and isinstance(value, list | tuple):
            return [_arrays.to_native(name, element, dtype) for element in value]
        return _arrays.to_native(name, value, dtype)
