"""How a tensor is held while a graph is imported. It has PyTorch's axes, and no strides."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._layout import Layout, low_bit_type, numpy_type


@dataclass(frozen=True)
class Complex:
    real: Value
    imaginary: Value

    @classmethod
    def of_pairs(cls, pairs: Value) -> "Complex":
        return cls(*(ops.reshape(ops.slice(pairs, -1, i, 1), pairs.shape[:-1]) for i in (0, 1)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape

    def pairs(self) -> Value:
        return ops.concat(
            [ops.reshape(part, [*self.shape, 1]) for part in (self.real, self.imaginary)], -1
        )

    def map(self, function: Callable[[Value], Value]) -> "Complex":
        return Complex(function(self.real), function(self.imaginary))


Tensor = Value | Complex


def stored_form(layout: Layout) -> tuple[np.dtype[Any], list[int]]:
    """The type and the shape of the dense array that holds a tensor, with its axes as they lie."""
    dtype = (
        np.dtype(np.uint8) if low_bit_type(layout.dtype) is not None else numpy_type(layout.dtype)
    )
    return dtype, [layout.shape[axis] for axis in layout.order] + [2] * layout.dtype.is_complex


def as_stored(tensor: Tensor, layout: Layout) -> Value:
    if isinstance(tensor, Complex):
        return tensor.map(lambda part: ops.transpose(part, layout.order)).pairs()
    if (low_bit := low_bit_type(layout.dtype)) is not None:
        # Eager saturates in some types and releases, and not in others.
        saturates = bool(torch.tensor(1e9, device="cpu").to(layout.dtype).float().isfinite())
        tensor = ops.encode(tensor, low_bit, saturates)
    return ops.transpose(tensor, layout.order)


def from_stored(stored: Value, layout: Layout) -> Tensor:
    back = inverse(layout.order)
    if layout.dtype.is_complex:
        return Complex.of_pairs(stored).map(lambda part: ops.transpose(part, back))
    low_bit = low_bit_type(layout.dtype)
    return ops.transpose(ops.decode(stored, low_bit) if low_bit is not None else stored, back)


def host_array(dense: torch.Tensor, layout: Layout) -> np.ndarray[Any, Any]:
    """A tensor on the host that is in its stored form, as an array on the same memory."""
    dtype, shape = stored_form(layout)
    flat = dense.detach().as_strided([dense.numel()], [1])
    return flat.view(torch.uint8).numpy().view(dtype).reshape(shape)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which eager computes for that one."""
    return np.dtype(np.float32) if is_float(dtype) and dtype.itemsize < 4 else dtype


def widen(x: Value) -> Value:
    return ops.convert(x, widened(x.dtype))


def flat(x: Value) -> Value:
    return ops.reshape(x, [math.prod(x.shape)])


def lifted(x: Value) -> Value:
    """PyTorch lets a scalar have an axis 0."""
    return x if x.shape else ops.reshape(x, [1])


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(len(x.shape)))
    order.insert(destination % len(order), order.pop(source))
    return ops.transpose(x, order)


def flip(x: Value, axis: int) -> Value:
    return ops.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def pad_axis(x: Value, axis: int, low: int, high: int, value: float = 0) -> Value:
    own = [int(i == axis % len(x.shape)) for i in range(len(x.shape))]
    return ops.pad(x, [low * one for one in own], [high * one for one in own], value)
