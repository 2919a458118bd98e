"""Operators that rearrange elements in a way that the shapes decide."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from quadrel import ops
from quadrel._errors import Unsupported
from quadrel.ops import Value
from quadrel.torch._layout import Layout, low_bit_type
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import Tensor, flat, flip, lifted

# The importer gives a result its type and its shape, which is all that these change.
RESHAPES = """view _unsafe_view reshape _reshape_alias squeeze unsqueeze expand alias detach clone
    lift_fresh lift_fresh_copy _to_copy prims::convert_element_type prims::device_put prims::clone
    prims::view_of prims::split_dim prims::collapse_view prims::squeeze prims::reshape"""
rule(RESHAPES)(lambda call, x, *_: x)
rule("copy")(lambda call, target, source, *_: call.cast(source, call.dtype))
rule("permute prims::transpose")(lambda call, x, order: ops.transpose(x, order))


@rule("view.dtype")
def _reinterpret(call: Call, x: Value, _: Any) -> Value:
    if any(low_bit_type(one.dtype) is not None for one in (call.layouts[0], call.result)):
        raise Unsupported("the bits of an 8-bit float cannot be viewed")
    old, new = (8 * dtype.itemsize for dtype in (x.dtype, call.dtype))
    bits = ops.convert(ops.bitcast(x, f"uint{old}"), f"uint{max(old, new)}")
    count = max(old, new) // min(old, new)
    shifts = call.builder.iota(bits.dtype, [count], 0) * min(old, new)
    bits = (
        ops.sum(ops.reshape(bits, [-1, count]) << shifts, 1)
        if new > old
        else ops.reshape(bits, [-1, 1]) >> shifts
    )
    bits = ops.convert(bits, f"uint{new}")
    return bits if call.dtype == np.bool_ else ops.bitcast(bits, call.dtype)


@rule("prims::broadcast_in_dim")
def _broadcast(call: Call, x: Value, shape: Sequence[int], axes: list[int]) -> Value:
    return ops.reshape(x, [x.shape[axes.index(i)] if i in axes else 1 for i in range(len(shape))])


@rule("slice")
def _slice(call: Call, x: Value, axis: int, start: int | None, end: int | None, step: int) -> Value:
    taken = range(x.shape[axis])[start:end:step]
    return ops.slice(x, axis, taken.start, len(taken), step)


rule("select")(lambda call, x, axis, index: ops.slice(x, axis, index % x.shape[axis], 1))


@rule("split_with_sizes")
def _split(call: Call, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    starts = itertools.accumulate(sizes, initial=0)
    return [ops.slice(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@rule("cat prims::cat")
def _concatenate(call: Call, pieces: Sequence[Value], axis: int) -> Value:
    return ops.concat([ops.convert(one, call.dtype) for one in pieces if 0 not in one.shape], axis)


@rule("flip prims::rev")
def _flip(call: Call, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = flip(lifted(x), axis)
    return x


@rule("repeat")
def _repeat(call: Call, x: Value, counts: Sequence[int]) -> Value:
    shape = [1] * (len(counts) - len(x.shape)) + list(x.shape)
    opened = ops.reshape(x, [n for size in shape for n in (1, size)])
    return ops.broadcast(opened, [n for pair in zip(counts, shape, strict=True) for n in pair])


@rule("constant_pad_nd")
def _pad(call: Call, x: Value, amounts: Sequence[int], value: float) -> Value:
    low, high = (
        [0] * (len(x.shape) - len(amounts) // 2) + list(amounts[i::2])[::-1] for i in (0, 1)
    )
    return ops.pad(
        x,
        low,
        high,
        bool(value) if x.dtype == np.bool_ else int(value) if x.dtype.kind in "iu" else value,
    )


@rule("slice_scatter")
def _slice_scatter(
    call: Call, x: Value, source: Value, axis: int, start: int | None, end: int | None, step: int
) -> Value:
    taken = range(x.shape[axis])[start:end:step]
    shape = list(x.shape)
    shape[axis] = len(taken)
    source = ops.broadcast(ops.convert(source, x.dtype), shape)
    if step != 1 or not taken:
        return ops.scatter(x, call.positions(shape, axis) * step + taken.start, source, axis)
    after = ops.slice(x, axis, taken.stop, x.shape[axis] - taken.stop)
    return ops.concat([ops.slice(x, axis, 0, taken.start), source, after], axis)


@rule("select_scatter")
def _select_scatter(call: Call, x: Value, source: Value, axis: int, index: int) -> Value:
    axis, index = axis % len(x.shape), index % x.shape[axis]
    source = ops.reshape(source, [*source.shape[:axis], 1, *source.shape[axis:]])
    return _slice_scatter(call, x, source, axis, index, index + 1, 1)


def _elements_at(
    call: Call, base: Layout, shape: Sequence[int], strides: Sequence[int], offset: int | None
) -> Value:
    """Which element of `base`, in row-major order, lies at each place of a view of its storage."""
    start = call.layouts[0].offset if offset is None else offset
    wanted = Layout(
        base.dtype, tuple(shape), tuple(strides), start, base.device, base.storage
    ).positions()
    held = base.positions().reshape(-1)
    elements = np.full(max(held.max(initial=0), wanted.max(initial=0)) + 1, -1)
    elements[held] = np.arange(held.size)
    kinds = {(one.dtype, one.is_conj, one.is_neg) for one in (base, call.layouts[0])}
    if (elements[wanted] < 0).any() or len(kinds) > 1:
        raise Unsupported("it reaches memory that is no part of its tensor")
    return call.builder.constant(np.asarray(elements[wanted]))


@rule("as_strided prims::as_strided")
def as_strided(call: Call, _: Any, *view: Any) -> Tensor:
    value, base = call.importer.bases[call.layouts[0].storage]
    elements = _elements_at(call, base, *view)

    def pick(part: Value) -> Value:
        return ops.take(flat(part), elements, 0)

    return pick(value) if isinstance(value, Value) else value.map(pick)


@rule("as_strided_scatter prims::as_strided_scatter")
def _as_strided_scatter(call: Call, x: Value, source: Value, *view: Any) -> Value:
    elements = _elements_at(call, call.layouts[0], *view)
    updates = ops.broadcast(ops.convert(source, x.dtype), elements.shape)
    return ops.scatter(flat(x), flat(elements), flat(updates), 0)


rule("higher_order::cond")(
    lambda call, test, first, second, operands: call.importer.branch(
        ops.reshape(call.cast(test, np.dtype(bool)), []), [first, second], operands
    )
)
# Dynamo's guards have checked these.
rule("_assert_tensor_metadata _assert_scalar sym_constrain_range_for_size")(lambda call, *_: None)
rule("_assert_async.msg")(
    lambda call, test, message: call.require(ops.convert(test, "bool"), message)
)
