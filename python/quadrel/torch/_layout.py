"""Types and layouts of traced tensors, once their symbolic sizes are known."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from quadrel import _arrays
from quadrel._errors import Unsupported

_DTYPES = {
    getattr(torch, dtype.name): dtype
    for name, dtype in _arrays.DTYPES.items()
    if name not in ("f8e8m0", "f4e2m1", "i4", "u4", "i2", "u2")
}
SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool


def low_bit_type(dtype: torch.dtype) -> np.dtype[Any] | None:
    """Set for an 8-bit float, which is stored as its bits and is otherwise held as an f32."""
    return _DTYPES.get(dtype) if dtype.is_floating_point and dtype.itemsize == 1 else None


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    """The type that holds its values, or for a complex type their parts."""
    if dtype.to_real() not in _DTYPES:
        raise Unsupported(f"the type {dtype} is not supported")
    return _DTYPES[torch.float32 if low_bit_type(dtype) is not None else dtype.to_real()]


@dataclass(frozen=True)
class Layout:
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    device: torch.device
    # Tensors that are views of one another have the same.
    storage: Hashable
    # A view may be the conjugate or the negative of what its storage holds.
    is_conj: bool = False
    is_neg: bool = False

    @property
    def order(self) -> list[int]:
        """The axes, from the one with the longest stride."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def positions(self) -> np.ndarray[Any, Any]:
        """Where each element is in the storage."""
        steps = np.indices(self.shape, sparse=True)
        return np.asarray(sum(map(np.multiply, steps, self.strides), self.offset))


class Sizes:
    """The values of a graph's symbols in one call."""

    def __init__(self, traced: Sequence[Any] = (), given: Sequence[Any] = ()) -> None:
        self._values: dict[Any, Any] = {}
        for symbolic, actual in zip(traced, given, strict=True):
            pairs = [(symbolic, actual)]
            if isinstance(actual, torch.Tensor):
                pairs = [*zip(_extents(symbolic), _extents(actual), strict=True)]
            for one, value in pairs:
                if isinstance(one, SYMBOLIC) and not one.node.expr.is_number:
                    self._values.setdefault(one.node.expr, value)

    def number(self, traced: Any) -> Any:
        if not isinstance(traced, SYMBOLIC):
            return traced
        value = traced.node.expr.xreplace(self._values)
        if getattr(value, "free_symbols", None):
            raise Unsupported("a size or a number depends on a tensor's values")
        return traced.node.pytype(value)

    def of(self, traced: Any) -> Any:
        """What a node gives, with a Layout for each tensor and a number for each symbol."""
        if isinstance(traced, list | tuple):
            return [self.of(part) for part in traced]
        if not isinstance(traced, torch.Tensor):
            return self.number(traced)
        if traced.layout != torch.strided:
            raise Unsupported(f"the layout {traced.layout} is not supported")
        shape, strides = (
            tuple(map(self.number, sizes)) for sizes in (traced.shape, traced.stride())
        )
        offset, storage = self.number(traced.storage_offset()), traced.untyped_storage()._cdata
        return Layout(
            traced.dtype,
            shape,
            strides,
            offset,
            traced.device,
            storage,
            traced.is_conj(),
            traced.is_neg(),
        )


def _extents(tensor: torch.Tensor) -> tuple[Any, ...]:
    return (*tensor.shape, *tensor.stride(), tensor.storage_offset())
