"""Devices, their buffers, and the executables that run over those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from quadrel import _arrays, _native, _ops
from quadrel._errors import InputError
from quadrel._model import Model, ModelSource
from quadrel._options import Options, native_options
from quadrel._report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Buffer:
    """A tensor on a device. It outlives runs, and any executable of its device can use it."""

    def __init__(self, native: _ops._Buffer) -> None:
        self._native = native

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._native.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._native.shape

    def read(self) -> NDArray[Any]:
        """A copy on the host."""
        return _arrays.from_native(self._native.read())

    def write(self, values: Any) -> None:
        """Replaces the contents, which keep their type and shape. It costs no compile."""
        self._native.write(_arrays.to_native("values", values, self.dtype))

    def clone(self) -> Buffer:
        """Another buffer with the same contents."""
        return Buffer(self._native.clone())

    def __repr__(self) -> str:
        return repr(self._native)


class Executable:
    """A model that is compiled for a device."""

    def __init__(self, model: Model, native: _ops._Executable) -> None:
        self._model = model
        self._native = native

    def run(self, arguments: Mapping[str, Any]) -> list[NDArray[Any]]:
        """Takes an array for each input and a Buffer for each resident parameter, by name.

        Gives the outputs in order, without the updates.
        """
        if not isinstance(arguments, Mapping):
            raise InputError("arguments are a dictionary from each parameter's name to its value")
        buffers = {name: one._native for name, one in arguments.items() if isinstance(one, Buffer)}
        given = {name: one for name, one in arguments.items() if name not in buffers}
        inputs = {name: one for name, one in self._model.feed(given).items() if one is not None}
        return [_arrays.from_native(output) for output in self._native.run(inputs, buffers)]

    def enqueue(self, arguments: Sequence[Buffer]) -> list[Buffer]:
        """Takes a Buffer for each input and gives one for each output, in order, without waiting.

        An output that updates an input refers to that input's tensor.
        """
        try:
            buffers = [argument._native for argument in arguments]
        except (AttributeError, TypeError):
            raise InputError("enqueue takes a list with a Buffer for each input") from None
        return list(map(Buffer, self._native.enqueue(buffers)))

    @property
    def compile_count(self) -> int:
        """How many programs it has compiled, or loaded from the cache."""
        return self._native.compile_count()

    def report(self) -> Report:
        """Of the last run."""
        return Report(self._native.report())


class Device:
    """The simulated chips or the GPU that the options name. They are those of a session."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self._native = _ops._Device(native_options(options, _native.Options()))

    def allocate(self, dtype: DTypeLike, shape: Sequence[int]) -> Buffer:
        """A buffer of zeros."""
        return Buffer(self._native.allocate(dtype, shape))

    def upload(self, array: Any) -> Buffer:
        return Buffer(self._native.upload(_arrays.to_native("array", array, None)))

    def compile(self, model: ModelSource) -> Executable:
        """Compiles what a Builder made, or a file, at once."""
        loaded = Model(model)
        return Executable(loaded, self._native.compile(loaded.native))

    def compile_over_buffers(
        self, model: ModelSource, donations: Mapping[int, int] | None = None
    ) -> Executable:
        """As `compile`, for `enqueue`, with no argument or result passing through the host.

        `donations` go from an output's number to that of the input whose buffer it takes over.
        """
        loaded = Model(model)
        native = self._native.compile_over_buffers(loaded.native, dict(donations or {}))
        return Executable(loaded, native)

    def synchronize(self) -> None:
        """Waits for all that has been enqueued."""
        self._native.synchronize()
