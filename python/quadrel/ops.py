"""Builds a function by hand, and runs it over buffers that stay on a device.

See docs/functions.md.
"""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from quadrel import _arrays, _ops
from quadrel._device import Buffer as Buffer
from quadrel._device import Device as Device
from quadrel._device import Executable as Executable
from quadrel._errors import InputError
from quadrel._ops import *  # noqa: F403
from quadrel._ops import Value

Values = Value | Sequence[Value]


class Weight(_ops._Weight):
    """A constant that is not copied, and that a GPU holds once for all the functions that use it.

    A compile calls `load` for it, and `check` never does.
    """

    def __init__(
        self, name: str, dtype: DTypeLike, shape: Sequence[int], load: Callable[[], Any]
    ) -> None:
        super().__init__(name, dtype, shape, lambda: _arrays.to_native(name, load(), None))


class Builder(_ops._Builder):
    """Makes a model from the functions of this module."""

    def constant(self, values: Any, dtype: DTypeLike | None = None) -> Value:
        """A Weight, or a copy of an array. Lists and numbers take `dtype`, or NumPy's choice."""
        if isinstance(values, Weight):
            return self._constant(values)
        declared = None if dtype is None else _arrays.dtype_of(_arrays.code_named(dtype))
        constant = self._constant(_arrays.to_native("constant", values, declared))
        return constant if declared is None else _ops.convert(constant, declared)

    def weight(
        self, name: str, dtype: DTypeLike, shape: Sequence[int], load: Callable[[], Any]
    ) -> Value:
        """A new Weight."""
        return self._constant(Weight(name, dtype, shape, load))


def _listed(values: Values) -> list[Value]:
    listed = list(values) if isinstance(values, Sequence) else [values]
    for value in listed:
        if not isinstance(value, Value):
            raise InputError(f"loops and branches take and give Values, not {type(value).__name__}")
    return listed


def while_loop(
    initial: Values, condition: Callable[..., Value], step: Callable[..., Values]
) -> list[Value]:
    """Replaces the values by `step(*values)` for as long as `condition(*values)` is true."""
    return _ops._while_loop(
        _listed(initial),
        lambda carried: _listed([condition(*carried)])[0],
        lambda carried: _listed(step(*carried)),
    )


def repeat(count: int, initial: Values, step: Callable[..., Values]) -> list[Value]:
    """Replaces the values by `step(index, *values)` that many times."""
    return _ops._repeat(
        count, _listed(initial), lambda index, carried: _listed(step(index, *carried))
    )


def branch(
    condition: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]
) -> list[Value]:
    """The values of one of the two. The other does not run."""
    return _ops._branch(condition, lambda: _listed(if_true()), lambda: _listed(if_false()))
