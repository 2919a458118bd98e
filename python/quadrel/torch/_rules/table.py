from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from torch.utils import _pytree as pytree

from quadrel import ops
from quadrel._errors import Unsupported
from quadrel.ops import Value
from quadrel.torch._layout import Layout, numpy_type
from quadrel.torch._values import is_float

if TYPE_CHECKING:
    from quadrel.torch._importer import Importer


@dataclass(frozen=True)
class Call:
    """One use of an operator."""

    importer: Importer
    # For messages: the operator, and the user's line.
    where: str
    # A Layout, or a list of them.
    result: Any
    # The arguments, with a Layout for each tensor.
    layouts: list[Any]

    @property
    def builder(self) -> ops.Builder:
        return self.importer.builder

    @property
    def _first(self) -> Layout:
        return self.result[0] if isinstance(self.result, list) else self.result

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_type(self._first.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._first.shape

    def cast(self, operand: Any, dtype: np.dtype[Any]) -> Value:
        """A tensor or a number in that type. A number wraps, as in eager."""
        if isinstance(operand, Value):
            return ops.convert(operand, dtype)
        is_real = is_float(dtype) or isinstance(operand, float)
        exact = "f64" if is_real else "u64" if operand >= 0 else "i64"
        return ops.convert(self.builder.full(exact, [], operand), dtype)

    def positions(self, shape: Sequence[int], axis: int) -> Value:
        """The index along one axis, shaped to broadcast."""
        return self.builder.iota(
            "i64", [n if i == axis % len(shape) else 1 for i, n in enumerate(shape)], axis
        )

    def require(self, condition: Value, problem: str) -> None:
        self.importer.require(condition, f"{self.where}: {problem}")


Rule = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)
# By "aten.add" for every overload, or by "aten.div.Tensor_mode" for one.
RULES: dict[str, Rule] = {}
# For a call that takes or gives a complex tensor.
COMPLEX_RULES: dict[str, Rule] = {}


def rule(names: str, table: dict[str, Rule] = RULES) -> Callable[[_R], _R]:
    """Names are apart by spaces. Those of ATen leave out their namespace."""

    def register(function: _R) -> _R:
        for name in names.split():
            table[name.replace("::", ".") if "::" in name else f"aten.{name}"] = function
        return function

    return register


def _find(target: Any, table: dict[str, Rule]) -> Rule | None:
    name = str(target)
    schema = getattr(target, "_schema", None)
    if schema is not None and schema.is_mutable:
        return None
    return (
        table.get(name) or table.get(name.rpartition(".")[0]) or table.get(f"higher_order.{name}")
    )


def has_rule(target: Any) -> bool:
    return bool(_find(target, RULES) or _find(target, COMPLEX_RULES))


def rule_for(target: Any, call: Call) -> Rule:
    leaves = pytree.tree_leaves([call.result, list(call.layouts)])
    is_complex = any(
        leaf.dtype.is_complex if isinstance(leaf, Layout) else isinstance(leaf, complex)
        for leaf in leaves
    )
    if found := _find(target, COMPLEX_RULES if is_complex else RULES):
        return found
    raise Unsupported("this operator is not supported" + " on complex numbers" * is_complex)
