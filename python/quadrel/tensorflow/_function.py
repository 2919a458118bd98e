"""A Python function, traced by TensorFlow and run by Quadrel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import function_type_utils

from quadrel._device import Device, Executable
from quadrel._errors import Error, InputError
from quadrel._options import Options
from quadrel._report import Report
from quadrel.tensorflow._stablehlo import Program, program_of, value_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _key(program: Program, inputs: list[tf.Tensor]) -> list[Any]:
    """What a program was compiled for: each input's shape, and the values that it folded."""
    parameters = set(program.parameters)
    return [
        (value.shape, None if index in parameters else value.tobytes())
        for index, value in enumerate(map(value_of, inputs))
    ]


@dataclass(frozen=True)
class _Variant:
    program: Program
    key: list[Any]
    # None if the function has no results and updates nothing.
    executable: Executable | None


class Function:
    """As a `tf.function`, it traces once for each kind of arguments."""

    def __init__(self, python_function: Callable[..., Any], device: Device, **tracing: Any) -> None:
        self._traced = tf.function(python_function, jit_compile=True, **tracing)
        self._device = device
        self._variants: dict[Any, list[_Variant]] = {}
        self._latest: Executable | None = None
        # As a method, it is bound to each instance once.
        self._remake: Callable[[Any], Function] = lambda method: Function(method, device, **tracing)
        self.python_function = python_function
        functools.update_wrapper(self, python_function, updated=())

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        if instance is None:
            return self
        name = f"_quadrel_function_{id(self)}"
        if name not in vars(instance):
            vars(instance)[name] = self._remake(self.python_function.__get__(instance, owner))
        return vars(instance)[name]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            # It is part of another function, which is being traced.
            return self.python_function(*args, **kwargs)
        concrete = self._traced.get_concrete_function(*args, **kwargs)
        inputs = self._inputs(concrete, args, kwargs)
        variant = self._variant(concrete, inputs)
        results = []
        if variant.executable is not None:
            values = [value_of(inputs[index]) for index in variant.program.parameters]
            buffers = variant.executable.enqueue(list(map(self._device.upload, values)))
            results = [tf.constant(buffer.read()) for buffer in buffers]
            self._latest = variant.executable
        for output, parameter in variant.program.updates.items():
            handle = inputs[variant.program.parameters[parameter]]
            tf.raw_ops.AssignVariableOp(resource=handle, value=results[output])
        return concrete.function_type.pack_output(results[: len(concrete.outputs)])

    def report(self) -> Report:
        """Of the last call."""
        if self._latest is None:
            raise Error("the function has not run yet, so it has no report")
        return self._latest.report()

    @property
    def compile_count(self) -> int:
        """How many programs it has compiled, or loaded from the cache."""
        return sum(map(len, self._variants.values()))

    def _inputs(self, concrete: Any, args: Any, kwargs: Any) -> list[tf.Tensor]:
        """The tensors and the variables' handles among the arguments, and then those captured."""
        bind, declared = (
            function_type_utils.canonicalize_function_inputs,
            self._traced.function_spec,
        )
        bound = bind(args, kwargs, declared.function_type, declared.default_values)
        bound = bind(bound.args, bound.kwargs, concrete.function_type)
        return [*concrete.function_type.unpack_inputs(bound), *concrete.captured_inputs]

    def _variant(self, concrete: Any, inputs: list[tf.Tensor]) -> _Variant:
        for variant in self._variants.get(concrete, []):
            if variant.key == _key(variant.program, inputs):
                return variant
        program = program_of(concrete, inputs)
        variant = _Variant(program, _key(program, inputs), self._compile(program, concrete))
        self._variants.setdefault(concrete, []).append(variant)
        return variant

    def _compile(self, program: Program, concrete: Any) -> Executable | None:
        if not concrete.outputs and not program.updates:
            return None
        # A variable is updated in place, unless the function needs its old value beside the new.
        with contextlib.suppress(InputError):
            return self._device.compile_over_buffers(program.model, program.updates)
        return self._device.compile_over_buffers(program.model)


def function(
    func: Callable[..., Any] | None = None,
    *,
    input_signature: Any = None,
    autograph: bool = True,
    reduce_retracing: bool = False,
    **options: Unpack[Options],
) -> Any:
    """As `tf.function`, and a decorator too, but the function runs on a device of Quadrel's.

    The options are a session's. Variables are read at each call, and updated by it.
    """
    decorate = functools.partial(
        Function,
        device=Device(**options),
        input_signature=input_signature,
        autograph=autograph,
        reduce_retracing=reduce_retracing,
    )
    return decorate if func is None else decorate(func)
