"""Tensors in a GPU's memory, and the streams that they are ready on."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from quadrel import _arrays, _native
from quadrel._errors import InputError

_DLPACK_CUDA = 2
# DLPack's names for the default stream, which is 0 to CUDA, and for wanting no wait.
_DLPACK_DEFAULT_STREAM = 1
_DLPACK_NO_WAIT = -1


class GpuArray:
    """A tensor on a GPU. `torch.from_dlpack` and its like take it with no copy."""

    __slots__ = ("__weakref__", "_native")

    def __init__(self, native: _native.GpuArray) -> None:
        self._native = native

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _arrays.dtype_of(self._native.type)

    def numpy(self) -> NDArray[Any]:
        """Waits for the values, and copies them to the host.

        It raises an InputError if the run met an index that is out of range.
        """
        return _arrays.from_native(self._native.read())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor on a GPU cannot be a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._native.gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a GpuArray is only shared in place; numpy() copies it to the host")
        if stream == _DLPACK_NO_WAIT:
            self._native.share()
        else:
            self._native.share_with(stream or 0)
        return self._native.to_capsule()

    def __repr__(self) -> str:
        return f"GpuArray({self.dtype}{list(self.shape)}, cuda:{self._native.gpu})"


def allocate(shape: Sequence[int], dtype: DTypeLike, gpu: int) -> GpuArray:
    return GpuArray(_native.GpuArray.allocate(_arrays.code_of(dtype), list(shape), gpu))


def at_address(shape: Sequence[int], dtype: DTypeLike, gpu: int, address: int) -> GpuArray:
    return GpuArray(_native.GpuArray.at(_arrays.code_of(dtype), list(shape), gpu, address, 0))


def write(array: GpuArray, values: NDArray[Any]) -> None:
    array._native.write(_arrays.to_native("value", values, None))


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA


def address_of(array: GpuArray) -> int:
    """For code that may use the memory on any stream."""
    array._native.share()
    return array._native.address


def synchronize(values: Iterable[Any]) -> None:
    """Waits for every stream of the GPUs that hold any of the values."""
    for gpu in {value.__dlpack_device__()[1] for value in values if is_on_gpu(value)}:
        _native.synchronize_gpu(gpu)


def _library_of(value: Any) -> str | None:
    """The tensor's library, if it is one that has a current stream."""
    for library, kind in (("torch", "Tensor"), ("cupy", "ndarray")):
        if isinstance(value, getattr(sys.modules.get(library), kind, ())):
            return library
    return None


def _current_stream_of(library: str, gpu: int) -> int:
    cuda = sys.modules[library].cuda
    if library == "torch":
        return cuda.current_stream(gpu).cuda_stream if cuda.is_initialized() else 0
    return cuda.get_current_stream(gpu).ptr


def current_stream(values: Sequence[Any]) -> int:
    """The stream that the caller is working on: that of the tensors' library, or else of any."""
    for value in values:
        if library := _library_of(value):
            return _current_stream_of(library, _gpu_of(value))
    for library in ("torch", "cupy"):
        is_loaded = hasattr(sys.modules.get(library), "cuda")
        if values and is_loaded and (stream := _current_stream_of(library, _gpu_of(values[0]))):
            return stream
    return 0


def _gpu_of(value: Any) -> int:
    return value.get_device() if _library_of(value) == "torch" else value.__dlpack_device__()[1]


def _export(value: Any, stream: int) -> tuple[Any, int]:
    """A DLPack capsule of the tensor, and the stream that it is ready on: its library's current
    stream if there is one, and otherwise `stream`.
    """
    library = _library_of(value)
    if library == "torch":
        # Unlike this function, Tensor.__dlpack__ refuses a GPU that is not the current one.
        capsule = sys.modules[library].to_dlpack(value.detach())
    elif library == "cupy":
        with value.device:
            capsule = value.__dlpack__(stream=_DLPACK_NO_WAIT)
    else:
        return value.__dlpack__(stream=stream or _DLPACK_DEFAULT_STREAM), stream
    return capsule, _current_stream_of(library, _gpu_of(value))


def _adopt(capsule: Any, stream: int) -> _native.GpuArray:
    array = _native.from_capsule(capsule, stream)
    if not isinstance(array, _native.GpuArray):
        raise ValueError("its DLPack capsule is not on the GPU that it names")
    return array


def from_dlpack(value: Any) -> GpuArray:
    """Shares the tensor's memory, for any number of runs. It is ready on the default stream, since
    no other is sure to last as long.
    """
    if isinstance(value, GpuArray):
        return value
    capsule, stream = _export(value, 0)
    array = _adopt(capsule, 0)
    if stream:
        _native.GpuArray.at(array.type, [0], array.gpu, 0, stream).share_with(0)
    return GpuArray(array)


def to_native(name: str, value: Any, stream: int) -> _native.GpuArray:
    """For one run on `stream`. It shares the tensor's memory, unless its own library has to make
    it contiguous.
    """
    if isinstance(value, GpuArray):
        return value._native
    library = _library_of(value)
    if library == "torch":
        value = value.contiguous()
    elif library == "cupy" and not value.flags.c_contiguous:
        with value.device:
            value = value.copy("C")
    try:
        return _adopt(*_export(value, stream))
    except (ValueError, BufferError) as error:
        raise InputError(f"input {name!r}: {error}") from None
