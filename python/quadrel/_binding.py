"""ONNX Runtime's I/O binding."""

import copy
import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from quadrel import _arrays, _gpu, _native
from quadrel._errors import InputError, Unsupported
from quadrel._gpu import GpuArray


def _copy_into(array: NDArray[Any], value: NDArray[Any], what: str) -> None:
    if not isinstance(value, np.ndarray) or (array.dtype, array.shape) != (
        value.dtype,
        value.shape,
    ):
        found = f"{value.dtype}{list(value.shape)}" if hasattr(value, "dtype") else "not a tensor"
        raise InputError(f"{what} is {found}, but its buffer is {array.dtype}{list(array.shape)}")
    array[...] = value


def _is_gpu(device_type: str) -> bool:
    if device_type not in ("cpu", "cuda"):
        raise Unsupported(f"there is no {device_type!r} memory; the choices are 'cpu' and 'cuda'")
    return device_type == "cuda"


def _dtype(element_type: DTypeLike) -> np.dtype[Any]:
    if isinstance(element_type, int):
        from onnx.helper import tensor_dtype_to_np_dtype

        return tensor_dtype_to_np_dtype(element_type)
    return np.dtype(element_type)


def _at_address(
    device_type: str, device_id: int, element_type: DTypeLike, shape: Sequence[int], address: int
) -> NDArray[Any] | GpuArray:
    dtype = _dtype(element_type)
    if _is_gpu(device_type):
        return _gpu.at_address(shape, dtype, device_id, address)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise InputError("the buffer's address is null")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_byte * size).from_address(address)))


class OrtValue:
    """A value in the host's memory or in a GPU's."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """Shares the array's memory for "cpu", and copies it for "cuda"."""
        if not _is_gpu(device_type):
            return cls(numpy_obj)
        value = cls(_gpu.allocate(numpy_obj.shape, numpy_obj.dtype, device_id))
        value.update_inplace(numpy_obj)
        return value

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> "OrtValue":
        if _is_gpu(device_type):
            return cls(_gpu.allocate(shape, _dtype(element_type), device_id))
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of a tensor that has `__dlpack__`, or of a DLPack capsule."""
        try:
            if _gpu.is_on_gpu(data):
                return cls(_gpu.from_dlpack(data))
            if hasattr(data, "__dlpack__"):
                return cls(_arrays.to_numpy(data))
            if type(data).__name__ != "PyCapsule":
                raise TypeError(f"expected a DLPack tensor or capsule, found {type(data).__name__}")
            held = _native.from_capsule(data, 0)
        except (ValueError, BufferError) as error:
            raise InputError(f"the tensor cannot be shared: {error}") from None
        if isinstance(held, _native.GpuArray):
            return cls(GpuArray(held))
        return cls(_arrays.from_native(held))

    def _is_on_gpu(self) -> bool:
        return isinstance(self._value, GpuArray)

    def numpy(self) -> Any:
        return self._value.numpy() if self._is_on_gpu() else self._value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._value, dtype) if copy else np.asarray(self._value, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._value.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._value.__dlpack_device__()

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def data_type(self) -> str:
        name = self._value.dtype.name
        return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"

    def data_ptr(self) -> int:
        return _gpu.address_of(self._value) if self._is_on_gpu() else self._value.ctypes.data

    def device_name(self) -> str:
        return "cuda" if self._is_on_gpu() else "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | GpuArray)

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        if self._is_on_gpu():
            _gpu.write(self._value, np_arr)
        else:
            _copy_into(self._value, np_arr, "the new value")


class IOBinding:
    """Inputs and outputs for InferenceSession.run_with_iobinding."""

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        # None where each run allocates the output.
        self._buffers: dict[str, OrtValue | None] = {}
        self._is_on_gpu: dict[str, bool] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: ArrayLike) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue._value

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _at_address(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        self._is_on_gpu[name] = _is_gpu(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise InputError(f"output {name!r} has a buffer, so it needs element_type and shape")
        else:
            self._buffers[name] = OrtValue(
                _at_address(device_type, device_id, element_type, shape, buffer_ptr)
            )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue
        self._is_on_gpu[name] = ortvalue._is_on_gpu()

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order in which they were bound."""
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return copy.deepcopy([output.numpy() for output in self._outputs])

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._is_on_gpu.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """Waits for all work on the GPU that holds an input, so that every stream has written."""
        _gpu.synchronize(self._inputs.values())

    def synchronize_outputs(self) -> None:
        """Waits for all work on the GPU that holds an output, and raises the errors of its run."""
        outputs = [it._value for it in (*self._buffers.values(), *self._outputs) if it]
        _gpu.synchronize(outputs)
        for output in outputs:
            if isinstance(output, GpuArray):
                output._native.wait()

    def _wants_gpu(self) -> bool:
        return any(self._is_on_gpu.values())

    def _fill(self, run: Callable[[list[str], dict[str, Any], dict[str, Any]], list[Any]]) -> None:
        """`run` takes the outputs' names, the inputs, and the outputs' buffers on the GPU."""
        if not self._buffers:
            raise InputError("no output is bound")
        on_gpu = {name: it._value for name, it in self._buffers.items() if it and it._is_on_gpu()}
        outputs = []
        values = run(list(self._buffers), self._inputs, on_gpu)
        for (name, buffer), value in zip(self._buffers.items(), values, strict=True):
            comes_back = isinstance(value, GpuArray) and not self._is_on_gpu[name]
            output = OrtValue(value.numpy() if comes_back else value)
            if buffer is not None and name not in on_gpu:
                _copy_into(buffer.numpy(), output.numpy(), f"output {name!r}")
            outputs.append(buffer or output)
        self._outputs = outputs
