"""Pools. Their backward operators come from the builder's gradients."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._rules.products import each
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import move_axis, widen


class _Windows:
    """Over the last `count` axes. The result's shape says where the windows end."""

    def __init__(
        self, count: int, before: Sequence[int], after: Sequence[int], *lists: Sequence[int]
    ) -> None:
        self.sizes, self.strides, self.low, self.dilations = (
            each(one or lists[0], count) for one in lists
        )
        self.count, self.before, self.after = count, before[-count:], after[-count:]
        reaches = zip(self.after, self.strides, self.sizes, self.dilations, strict=True)
        ends = [
            (n - 1) * stride + (size - 1) * dilation + 1 for n, stride, size, dilation in reaches
        ]
        self.high = [
            max(end - n - low, 0) for end, n, low in zip(ends, self.before, self.low, strict=True)
        ]

    def pool(self, combine: Any, x: Value) -> Value:
        image = move_axis(ops.reshape(x, [-1, *x.shape[-self.count - 1 :]]), 1, -1)
        pooled = ops.pool(
            combine,
            image,
            self.sizes,
            ops.Sliding(self.strides, self.dilations, self.low, self.high),
        )
        return ops.reshape(move_axis(pooled, -1, 1), [*x.shape[: -self.count], *self.after])

    def taps(self, axis: int) -> np.ndarray[Any, Any]:
        """The place that each window reads with each tap."""
        starts = np.arange(self.after[axis]) * self.strides[axis] - self.low[axis]
        return starts[:, None] + np.arange(self.sizes[axis]) * self.dilations[axis]


def _largest(call: Call, x: Value, taps: Sequence[np.ndarray[Any, Any]]) -> list[Value]:
    """With its place in the image. `taps` has the places of each window along each spatial axis."""
    count, places = len(taps), call.builder.full("i64", [], 0)
    for axis, own in enumerate(taps):
        shape = [1] * (2 * count)
        shape[axis], shape[count + axis] = own.shape
        places = places * x.shape[axis - count] + call.builder.constant(own.reshape(shape))
    places = ops.reshape(places, [math.prod(places.shape[:count]), -1])
    patches = ops.take(ops.reshape(x, [-1, math.prod(x.shape[-count:])]), places, 1)
    chosen = ops.reshape(ops.arg_reduce("max", patches, 2), [*patches.shape[:2], 1])
    return [
        ops.reduce("max", patches, 2),
        ops.gather(ops.reshape(places, [1, *places.shape]), chosen, 2),
    ]


def _max_pool(count: int, call: Call, x: Value, *settings: Any) -> list[Value]:
    windows, taps = _Windows(count, x.shape, call.shape, *settings[:4]), []
    # A tap in the padding reads the nearest one that is not, which changes nothing.
    for axis, size in enumerate(windows.before):
        inside = np.ma.masked_outside(windows.taps(axis), 0, size - 1)
        bounds = (bound(axis=1, keepdims=True).filled(0) for bound in (inside.min, inside.max))
        taps.append(np.clip(inside.data, *bounds))
    return [windows.pool("max", x), _largest(call, x, taps)[1]]


def _adaptive_taps(size: int, parts: int) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """The places of each window, as many as the longest has, and the place where each ends."""
    starts, ends = np.arange(parts) * size // parts, -(-np.arange(1, parts + 1) * size // parts)
    return starts[:, None] + np.arange((ends - starts).max()), ends[:, None]


def _adaptive_max_pool(count: int, call: Call, x: Value, _: Any) -> list[Value]:
    windows = map(_adaptive_taps, x.shape[-count:], call.shape[-count:])
    return _largest(call, x, [np.minimum(taps, ends - 1) for taps, ends in windows])


def _max_pool_backward(count: int, call: Call, gradient: Value, x: Value, *settings: Any) -> Value:
    rows = math.prod(x.shape[:-count])
    places, updates = (ops.reshape(one, [rows, -1]) for one in (settings[-1], widen(gradient)))
    return ops.scatter(
        call.builder.full(updates.dtype, [rows, math.prod(x.shape[-count:])], 0),
        places,
        updates,
        1,
        "sum",
    )


def _average_pool(count: int, call: Call, after: Sequence[int], x: Value, *settings: Any) -> Value:
    *lists, _, counts_padding, divisor = settings
    windows = _Windows(count, x.shape, after, *lists, [1])
    counts = np.ones(())
    for axis, size in enumerate(windows.before):
        taps, margin = windows.taps(axis), windows.low[axis] * counts_padding
        counts = np.multiply.outer(counts, ((taps >= -margin) & (taps < size + margin)).sum(1))
    total = widen(windows.pool("sum", widen(x)))
    return total / call.builder.constant(np.asarray(divisor or counts), total.dtype)


def _adaptive_average_pool(
    count: int, call: Call, after: Sequence[int], x: Value, *_: Any
) -> Value:
    x = widen(x)
    for axis in range(len(x.shape) - count, len(x.shape)):
        taps, ends = _adaptive_taps(x.shape[axis], after[axis])
        if x.shape[axis] % after[axis] == 0:
            patches = ops.reshape(x, [*x.shape[:axis], *taps.shape, *x.shape[axis + 1 :]])
        else:
            patches = ops.take(x, call.builder.constant(np.where(taps < ends, taps, -1)), axis)
        lengths = (taps < ends).sum(1).reshape(-1, *[1] * (len(x.shape) - axis - 1))
        x = ops.sum(patches, axis + 1) / call.builder.constant(lengths, x.dtype)
    return x


def _forward(pool: Callable[..., Value], call: Call, *arguments: Any) -> Value:
    return pool(call, call.shape, *arguments)


def _backward(
    pool: Callable[..., Value], call: Call, gradient: Value, x: Value, *settings: Any
) -> Value:
    return ops.vjp([pool(call, gradient.shape, x, *settings)], [widen(gradient)], [x])[0]


for _count in (2, 3):
    rule(f"max_pool{_count}d_with_indices")(functools.partial(_max_pool, _count))
    rule(f"max_pool{_count}d_with_indices_backward")(functools.partial(_max_pool_backward, _count))
    rule(f"adaptive_max_pool{_count}d")(functools.partial(_adaptive_max_pool, _count))
    rule(f"adaptive_max_pool{_count}d_backward")(functools.partial(_max_pool_backward, _count))
    for _name, _pool in (
        ("avg_pool", _average_pool),
        ("_adaptive_avg_pool", _adaptive_average_pool),
    ):
        rule(f"{_name}{_count}d")(functools.partial(_forward, functools.partial(_pool, _count)))
        rule(f"{_name}{_count}d_backward")(
            functools.partial(_backward, functools.partial(_pool, _count))
        )
