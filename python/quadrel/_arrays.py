"""Moves tensors between Python's array types and the library's."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from quadrel import _native
from quadrel._errors import InputError, Unsupported

# By Quadrel's name, in the order of quadrel::DType.
DTYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(np.bool_),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "i16": np.dtype(np.int16),
    "u16": np.dtype(np.uint16),
    "i32": np.dtype(np.int32),
    "u32": np.dtype(np.uint32),
    "i64": np.dtype(np.int64),
    "u64": np.dtype(np.uint64),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "f8e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f8e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "f8e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "f4e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "i4": np.dtype(ml_dtypes.int4),
    "u4": np.dtype(ml_dtypes.uint4),
    "i2": np.dtype(ml_dtypes.int2),
    "u2": np.dtype(ml_dtypes.uint2),
}
_BY_CODE = list(DTYPES.values())
_CODES = {dtype: code for code, dtype in enumerate(_BY_CODE)}
# kDLCPU, and kDLCUDAHost for pinned memory.
_DLPACK_HOST_DEVICES = (1, 3)


def dtype_of(code: int) -> np.dtype[Any]:
    return _BY_CODE[code]


def code_of(dtype: DTypeLike) -> int:
    if np.dtype(dtype) not in _CODES:
        raise InputError(f"{np.dtype(dtype)} is not a type of number")
    return _CODES[np.dtype(dtype)]


def code_named(dtype: DTypeLike) -> int:
    """Also takes Quadrel's names. In those, "i8" and "f16" count bits, where NumPy counts bytes."""
    try:
        return code_of(DTYPES.get(dtype, dtype) if isinstance(dtype, str) else dtype)
    except TypeError:
        raise InputError(f"{dtype!r} is not a type of number") from None


def _from_dlpack(value: Any) -> NDArray[Any]:
    if value.__dlpack_device__()[0] not in _DLPACK_HOST_DEVICES:
        raise Unsupported("a tensor in device memory cannot be used here; copy it to the host")
    if getattr(value, "requires_grad", False):
        value = value.detach()
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        # NumPy's DLPack lacks the types of ml_dtypes. PyTorch names them alike, and can give their
        # bytes; other libraries give them through __array__.
        library, _, name = str(value.dtype).partition(".")
        if library != "torch":
            return np.asarray(value)
        import torch

        raw = value.contiguous().reshape(-1).view(torch.uint8)
        return np.from_dlpack(raw).view(name).reshape(value.shape)


def _from_python(value: Any, declared: np.dtype[Any] | None) -> NDArray[Any]:
    """Lists and numbers take the declared type, unless that would change a whole number."""
    array = np.asarray(value)
    if declared is None or array.dtype.kind not in "biuf":
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        converted = np.array(value, declared)
    if "float" not in declared.name and not np.array_equal(converted, array):
        raise ValueError(f"its values do not all fit {declared.name}")
    return converted


def to_numpy(value: Any, declared: np.dtype[Any] | None = None) -> NDArray[Any]:
    """Copies no array that it need not. An array keeps its own type."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value)
    if hasattr(value, "__array__"):
        return np.asarray(value)
    return _from_python(value, declared)


def to_native(name: str, value: Any, declared: np.dtype[Any] | None) -> _native.Array:
    try:
        array = to_numpy(value, declared)
    except Unsupported as error:
        raise Unsupported(f"input {name!r}: {error}") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"input {name!r} is not a tensor of its type: {error}") from None
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    code = _CODES.get(array.dtype)
    if code is None:
        raise InputError(f"input {name!r} holds {array.dtype}, which is not a type of number")
    return _native.Array(array.reshape(-1).view(np.uint8), code, array.shape)


def from_bytes(data: bytes) -> _native.Array:
    return _native.Array(data, _CODES[DTYPES["u8"]], (len(data),))


def from_native(held: _native.Array | list[_native.Array] | None) -> Any:
    """An array, a list of arrays or None."""
    if isinstance(held, _native.Array):
        return np.ndarray(held.shape, _BY_CODE[held.type], memoryview(held))
    return None if held is None else [from_native(array) for array in held]
