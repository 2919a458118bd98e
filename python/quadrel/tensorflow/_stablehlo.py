"""Gets a concrete function's StableHLO from TensorFlow, and works out what its ports are."""

import collections
import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.compiler.mlir.stablehlo import stablehlo
from tensorflow.python.eager import context
from tensorflow.python.ops import resource_variable_ops

from quadrel import _arrays, _native
from quadrel._errors import Unsupported
from quadrel._model import stablehlo_version

# TensorFlow leaves a few of XLA's own ops among StableHLO's. These are their portable spellings.
_PORTABLE = {
    r"mhlo\.copy (%\S+)(?: \{.*\})? :": r"stablehlo.convert \1 :",
    r"mhlo\.erf (%\S+)(?: \{.*\})? : (tensor<\S+>)": (
        r"stablehlo.custom_call @mhlo.erf(\1) : (\2) -> \2"
    ),
    r"mhlo\.topk\((%\S+), k = \d+(?:, largest = true)?\)(?: \{.*\})? : (tensor<\S+>) ->": (
        r"stablehlo.custom_call @mhlo.topk(\1) : (\2) ->"
    ),
}
_ALIAS = re.compile(r"parameter_number = (\d+) : i64\}, output_index = array<i64(?:: (\d+))?>")


@dataclass(frozen=True)
class Program:
    """Inputs are numbered as the concrete function's arguments, followed by what it captures."""

    model: _native.Model
    # The inputs that are the model's, in order. The values of the others are compiled into it.
    parameters: list[int]
    # From each output that is a variable's next value to the parameter that is its old one.
    updates: dict[int, int]


def value_of(tensor: tf.Tensor) -> NDArray[Any]:
    """Its value, or that of the variable whose handle it is."""
    if tensor.dtype == tf.resource:
        held = resource_variable_ops.get_eager_safe_handle_data(tensor).shape_and_type
        if len(held) != 1:
            raise Unsupported("the function uses a resource that is not a variable")
        tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=held[0].dtype)
    return np.asarray(tensor)


def _text_of(concrete: Any, inputs: list[tf.Tensor]) -> str:
    count = len(inputs) - len(concrete.captured_inputs)
    try:
        text = context.context().get_compiler_ir(
            device_name="/job:localhost/replica:0/task:0/device:CPU:0",
            platform_name=None,
            function_name=concrete.name,
            flat_args=inputs[:count],
            captured_inputs=inputs[count:],
            stage="stablehlo",
        )
    except ValueError as error:
        raise Unsupported(f"TensorFlow cannot turn the function into StableHLO: {error}") from None
    return text.decode()


def _parse(text: str) -> _native.Model:
    for pattern, spelling in _PORTABLE.items():
        text = re.sub(pattern, spelling, text)
    if others := sorted(set(re.findall(r'= "?(mhlo\.[\w.]+)', text))):
        raise Unsupported(f"Quadrel does not support the operator {', '.join(others)}")
    version = stablehlo_version(stablehlo.get_current_version())
    program = stablehlo.serialize_portable_artifact_str(text, version)
    return _native.Model.parse(_arrays.from_bytes(program))


def _decides_program(concrete: Any, inputs: list[tf.Tensor], index: int, text: str) -> bool:
    """Whether another value of one input gives another program."""
    value = value_of(inputs[index])
    other = tf.constant(~value if value.dtype == np.bool_ else value + np.ones_like(value))
    variable = tf.Variable(other) if inputs[index].dtype == tf.resource else None
    changed = [
        *inputs[:index],
        other if variable is None else variable.handle,
        *inputs[index + 1 :],
    ]
    try:
        return _text_of(concrete, changed) != text
    except Unsupported:
        return True


def _parameters(
    concrete: Any, inputs: list[tf.Tensor], text: str, ports: list[dict[str, Any]]
) -> list[int]:
    """TensorFlow folds the inputs that decide a shape, and does not say which those are."""
    if len(ports) == len(inputs):
        return list(range(len(inputs)))
    types: list[Any] = [(value.dtype, value.shape) for value in map(value_of, inputs)]
    wanted = [(_arrays.DTYPES.get(port["dtype"]), tuple(port["shape"] or ())) for port in ports]
    folded = collections.Counter(types) - collections.Counter(wanted)
    kept = [
        index
        for index, one in enumerate(types)
        if one in wanted and not (folded[one] and _decides_program(concrete, inputs, index, text))
    ]
    if [types[index] for index in kept] != wanted:
        raise Unsupported(
            "there is no telling which of the function's tensors TensorFlow has folded; pass "
            "those that decide a shape as Python numbers"
        )
    return kept


def program_of(concrete: Any, inputs: list[tf.Tensor]) -> Program:
    text = _text_of(concrete, inputs)
    model = _parse(text)
    declared = json.loads(model.to_json())
    updates = {int(output or 0): int(parameter) for parameter, output in _ALIAS.findall(text)}
    if len(declared["outputs"]) != len(concrete.outputs) + len(updates):
        raise Unsupported("the function changes the shape of a variable")
    return Program(model, _parameters(concrete, inputs, text, declared["inputs"]), updates)
