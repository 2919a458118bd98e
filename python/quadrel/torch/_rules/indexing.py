"""Operators that read or write where data says. An index out of range is an error, as in eager."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from quadrel import ops
from quadrel._errors import Unsupported
from quadrel.ops import Value
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import flat, inverse, is_float, lifted, move_axis, widen


def checked(call: Call, index: Value, size: int, wraps: bool = False) -> Value:
    index = ops.convert(index, "i64")
    call.require(
        (index >= (-size if wraps else 0)) & (index < size),
        f"an index is out of range for an axis of size {size}",
    )
    return ops.select(index < 0, index + size, index) if wraps else index


@rule("embedding")
def _embedding(call: Call, table: Value, index: Value, padding: int, *_: Any) -> Value:
    rows = ops.take(table, checked(call, index, table.shape[0]), 0)
    if padding < 0 or not call.importer.is_differentiated:
        return rows
    is_padding = ops.reshape(index == padding, [*index.shape, 1])
    return ops.select(is_padding, ops.stop_gradient(rows), rows)


@rule("index_select")
def _index_select(call: Call, x: Value, axis: int, index: Value) -> Value:
    return ops.take(lifted(x), checked(call, index, lifted(x).shape[axis]), axis)


def _cropped(x: Value, shape: Sequence[int], but: int | None = None) -> Value:
    for axis, size in enumerate(shape):
        x = x if axis == but else ops.slice(x, axis, 0, size)
    return x


@rule("gather")
def _gather(call: Call, x: Value, axis: int, index: Value, _: bool) -> Value:
    x, index = lifted(x), lifted(index)
    axis %= len(x.shape)
    return ops.gather(_cropped(x, index.shape, axis), checked(call, index, x.shape[axis]), axis)


def _combined(
    call: Call, x: Value, index: Value, updates: Value, axis: int, how: str, with_self: bool = True
) -> Value:
    names = {
        "add": "sum",
        "mean": "sum",
        "multiply": "product",
        "prod": "product",
        "amin": "min",
        "amax": "max",
    }
    combine: Any = names.get(how, how)
    if x.dtype == np.bool_:
        combine = {"sum": "max", "product": "min"}.get(combine, combine)
    if combine != "replace":
        x, updates = widen(x), widen(updates)
    if not with_self:
        neutral = {"sum": 0, "product": 1}.get(combine)
        x = ops.scatter(
            x,
            index,
            updates if neutral is None else call.builder.full(x.dtype, updates.shape, neutral),
            axis,
        )
    total = ops.scatter(x, index, updates, axis, combine)
    if how != "mean":
        return total
    ones = call.builder.full(x.dtype, updates.shape, 1)
    count = ops.maximum(
        ops.scatter(call.builder.full(x.dtype, x.shape, with_self), index, ones, axis, "sum"), 1
    )
    return (
        total / count
        if is_float(x.dtype)
        else total / count - ops.convert(ops.rem(total, count) < 0, x.dtype)
    )


@rule("scatter scatter_reduce")
def _scatter(
    call: Call,
    x: Value,
    axis: int,
    index: Value,
    source: Any,
    how: str = "replace",
    with_self: bool = True,
) -> Value:
    if 0 in index.shape:
        return x
    x, index = lifted(x), lifted(index)
    axis %= len(x.shape)
    updates = (
        _cropped(lifted(source), index.shape)
        if isinstance(source, Value)
        else ops.broadcast(call.cast(source, x.dtype), index.shape)
    )
    # Where the indices are narrower than the data, those that pad them are skipped.
    room = [0 if i == axis else n - index.shape[i] for i, n in enumerate(x.shape)]
    index = ops.pad(checked(call, index, x.shape[axis]), [0] * len(room), room, -1)
    return _combined(call, x, index, ops.pad(updates, [0] * len(room), room), axis, how, with_self)


rule("scatter_add")(
    lambda call, x, axis, index, source: _scatter(call, x, axis, index, source, "sum")
)


@rule("index_reduce")
def _index_reduce(call: Call, x: Value, axis: int, index: Value, source: Value, *how: Any) -> Value:
    x, source = move_axis(lifted(x), axis, -1), move_axis(lifted(source), axis, -1)
    return move_axis(
        _combined(call, x, checked(call, index, x.shape[-1]), source, -1, *how), -1, axis
    )


class _Indexing:
    """NumPy's advanced indexing, as one index along one axis of the rearranged tensor."""

    def __init__(self, call: Call, x: Value, indices: Sequence[Value | None], checks: bool) -> None:
        used = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in (np.bool_, np.uint8) for index in used.values()):
            raise Unsupported("a mask decides how many elements it moves")
        others = [axis for axis in range(len(x.shape)) if axis not in used]
        self.axis = min(used) if max(used) - min(used) < len(used) else 0
        self.order = [*others[: self.axis], *used, *others[self.axis :]]
        self.before, self.after = (
            [x.shape[axis] for axis in some] for some in (others[: self.axis], others[self.axis :])
        )
        self.moved = ops.transpose(x, self.order)
        self.table = ops.reshape(
            self.moved, [*self.before, math.prod(x.shape[axis] for axis in used), *self.after]
        )
        self.index = call.builder.full("i64", [], 0)
        for axis, index in used.items():
            size, index = x.shape[axis], ops.convert(index, "i64")
            own = (
                checked(call, index, size, wraps=True)
                if checks
                else ops.select(index < 0, index + size, index)
            )
            self.index = self.index * size + own


@rule("index.Tensor")
def _index(call: Call, x: Value, indices: Sequence[Value | None], checks: bool = True) -> Value:
    indexing = _Indexing(call, x, indices, checks)
    return ops.take(indexing.table, indexing.index, indexing.axis)


rule("_unsafe_index")(lambda call, x, indices: _index(call, x, indices, checks=False))


@rule("index_put _unsafe_index_put")
def _index_put(
    call: Call, x: Value, indices: Sequence[Value | None], values: Value, adds: bool
) -> Value:
    values, how = ops.convert(values, x.dtype), "sum" if adds else "replace"
    mask = indices[-1]
    if (
        mask is not None
        and mask.dtype == np.bool_
        and not any(one is not None for one in indices[:-1])
    ):
        trailing = len(x.shape) - len(indices) + 1 - len(mask.shape)
        if math.prod(values.shape[: max(len(values.shape) - trailing, 0)]) == 1:
            values = ops.reshape(values, values.shape[max(len(values.shape) - trailing, 0) :])
            return ops.select(
                ops.reshape(mask, [*mask.shape, *[1] * trailing]), x + values if adds else values, x
            )
    at = _Indexing(call, x, indices, checks=True)
    shape, count = [*at.before, *at.index.shape, *at.after], math.prod(at.index.shape)
    values = ops.broadcast(
        ops.reshape(values, values.shape[max(len(values.shape) - len(shape), 0) :]), shape
    )
    updates = ops.reshape(values, [*at.before, count, *at.after])
    table = _combined(
        call, at.table, ops.reshape(at.index, [count, *[1] * len(at.after)]), updates, at.axis, how
    )
    return ops.transpose(ops.reshape(table, at.moved.shape), inverse(at.order))


@rule("masked_scatter")
def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    mask = flat(ops.broadcast(mask, call.shape))
    counts = ops.scan("sum", ops.convert(mask, "i64"), 0)
    call.require(
        counts <= math.prod(source.shape), "the source has fewer elements than the mask picks"
    )
    return ops.select(
        mask, ops.take(flat(source), counts - 1, 0), flat(ops.broadcast(x, call.shape))
    )


@rule("masked_scatter_backward")
def _masked_scatter_backward(
    call: Call, gradient: Value, mask: Value, shape: Sequence[int]
) -> Value:
    mask = flat(ops.broadcast(mask, gradient.shape))
    places = ops.select(mask, ops.scan("sum", ops.convert(mask, "i64"), 0) - 1, -1)
    return ops.scatter(
        call.builder.full(call.dtype, [math.prod(shape)], 0), places, flat(gradient), 0
    )


@rule("searchsorted")
def _search_sorted(
    call: Call, edges: Value, x: Any, _: bool, right: bool, side: str | None, sorter: Value | None
) -> Value:
    """By bisection, from the highest bit of the answer."""
    edges = edges if sorter is None else ops.gather(edges, sorter, -1)
    dtype = edges.dtype if isinstance(x, Value) and x.dtype == edges.dtype else np.dtype(np.float64)
    edges, x, size = (
        ops.convert(edges, dtype),
        ops.reshape(call.cast(x, dtype), [*edges.shape[:-1], -1]),
        edges.shape[-1],
    )
    count = call.builder.full("i64", x.shape, 0)
    for bit in reversed(range(size.bit_length())):
        more = count + (1 << bit)
        edge = ops.gather(edges, more - 1, -1)
        count = ops.select(
            (more <= size) & ~(edge > x if right or side == "right" else edge >= x), more, count
        )
    return count


rule("bucketize")(
    lambda call, x, edges, narrow, right: _search_sorted(call, edges, x, narrow, right, None, None)
)


@rule("take")
def _take(call: Call, x: Value, index: Value) -> Value:
    return ops.take(flat(x), checked(call, index, math.prod(x.shape), wraps=True), 0)


@rule("put")
def _put(call: Call, x: Value, index: Value, source: Value, adds: bool) -> Value:
    index = checked(call, flat(index), math.prod(x.shape), wraps=True)
    return _combined(call, flat(x), index, flat(source), 0, "sum" if adds else "replace")


@rule("repeat_interleave.Tensor")
def _owners(call: Call, counts: Value, size: int) -> Value:
    """Each index as often as its count says."""
    ends = ops.scan("sum", ops.convert(counts, "i64"), 0)
    call.require((counts >= 0) & (ops.sum(counts) == size), "the counts do not add up to the size")
    marks = ops.scatter(
        call.builder.full("i64", [size], 0), ends, call.builder.full("i64", ends.shape, 1), 0, "sum"
    )
    return ops.scan("sum", marks, 0)


@rule("histc")
def _histogram(call: Call, x: Value, bins: int, low: Any, high: Any) -> Value:
    x = flat(widen(x) if is_float(x.dtype) else ops.convert(x, "f64"))
    if low == high:
        low, high = ops.reduce("min", x), ops.reduce("max", x)
        low, high = ops.select(low == high, low - 1, low), ops.select(low == high, high + 1, high)
    place = ops.minimum(ops.convert((x - low) * bins / (high - low), "i64"), bins - 1)
    inside = ops.convert((x >= low) & (x <= high), "i64")
    return ops.scatter(call.builder.full("i64", [bins], 0), place, inside, 0, "sum")
