"""Reductions, scans, sorts, softmax and norms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import lifted, pad_axis, widen, widened


def _axes(x: Value, axes: Any) -> list[int]:
    """No axes stand for all. A first argument that is a type is no list of axes."""
    if isinstance(axes, int):
        return [axes] if x.shape else []
    return (
        list(axes)
        if isinstance(axes, list | tuple) and axes and x.shape
        else list(range(len(x.shape)))
    )


def _reduce(combine: Any, call: Call, x: Value, axes: Any = None, *_: Any) -> Value:
    x = ops.convert(ops.convert(x, call.dtype), widened(call.dtype))
    if x.dtype == np.bool_:
        combine = {"sum": "max", "product": "min"}.get(combine, combine)
    return ops.reduce(combine, x, _axes(x, axes))


_COMBINES = {
    "sum prims::sum": "sum",
    "mean": "mean",
    "prod prims::prod": "product",
    "amax max.default prims::amax": "max",
    "amin min.default prims::amin": "min",
}
for _names, _combine in _COMBINES.items():
    rule(_names)(functools.partial(_reduce, _combine))


@rule("any")
def _any(call: Call, x: Value, axes: Any = None, *_: Any) -> Value:
    return ops.reduce("max", ops.convert(x, "bool"), [] if axes == [] else _axes(x, axes))


def _variance_and_mean(
    call: Call, x: Value, axes: Any, correction: float | None = None, *_: Any
) -> list[Value]:
    x, axes = widen(x), _axes(x, axes)
    mean = ops.mean(x, axes, keep_axes=True)
    freedom = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return [ops.sum((x - mean) * (x - mean), axes) / max(freedom, 0), mean]


rule("var_mean.correction")(_variance_and_mean)
rule("var.correction prims::var")(lambda *arguments: _variance_and_mean(*arguments)[0])


def _place_of(combine: Any, call: Call, x: Value, axis: int | None, _: bool) -> Value:
    return ops.arg_reduce(combine, ops.reshape(x, [-1]) if axis is None else lifted(x), axis or 0)


def _extreme(combine: Any, call: Call, x: Value, axis: int, _: bool) -> list[Value]:
    return [ops.reduce(combine, lifted(x), axis), ops.arg_reduce(combine, lifted(x), axis)]


def _running_extreme(combine: Any, call: Call, x: Value, axis: int) -> list[Value]:
    x = lifted(x)
    best = ops.scan(combine, x, axis)
    return [
        best,
        ops.scan("max", ops.select((x == best) | (x != x), call.positions(x.shape, axis), 0), axis),
    ]


for _combine in ("max", "min"):
    rule(f"arg{_combine}")(functools.partial(_place_of, _combine))
    rule(f"{_combine}.dim")(functools.partial(_extreme, _combine))
    rule(f"cum{_combine}")(functools.partial(_running_extreme, _combine))

rule("cumsum")(
    lambda call, x, axis, _: ops.scan("sum", widen(ops.convert(lifted(x), call.dtype)), axis)
)
rule("cumprod")(
    lambda call, x, axis, _: ops.scan("product", widen(ops.convert(lifted(x), call.dtype)), axis)
)


def _sorted(
    x: Value, axis: int, descending: bool, start: int = 0, count: int | None = None
) -> list[Value]:
    x = lifted(x)
    order = ops.slice(
        ops.sort_indices(x, axis, descending),
        axis,
        start,
        x.shape[axis] if count is None else count,
    )
    return [ops.gather(x, order, axis), order]


rule("sort.default")(lambda call, x, axis, descending: _sorted(x, axis, descending))
rule("sort.stable")(lambda call, x, _, axis, descending: _sorted(x, axis, descending))
rule("topk")(lambda call, x, count, axis, largest, _: _sorted(x, axis, largest, 0, count))
rule("kthvalue.default")(lambda call, x, k, axis, _: _sorted(x, axis, False, k - 1, 1))


@rule("nanmedian.dim")
def _median_of_numbers(call: Call, x: Value, axis: int, _: bool = False) -> list[Value]:
    x = lifted(x)
    count = ops.sum(ops.convert(x == x, "i64"), axis, keep_axes=True)
    place = ops.gather(ops.sort_indices(x, axis), (count - 1) / 2, axis)
    return [ops.gather(x, place, axis), place]


@rule("median.dim")
def _median(call: Call, x: Value, axis: int, _: bool = False) -> list[Value]:
    x = lifted(x)
    middle = _median_of_numbers(call, x, axis)[1]
    first_nan = ops.reshape(ops.arg_reduce("max", x != x, axis), middle.shape)
    place = ops.select(ops.reduce("max", x != x, axis, keep_axes=True), first_nan, middle)
    return [ops.gather(x, place, axis), place]


@rule("logcumsumexp")
def _running_log_sum(call: Call, x: Value, axis: int) -> Value:
    """Each step doubles how many elements have been added."""
    x = ops.convert(lifted(x), "f64")
    for bit in range((x.shape[axis] - 1).bit_length()):
        earlier = pad_axis(x, axis, 1 << bit, -(1 << bit), -math.inf)
        gap = ops.select(x == earlier, 0, -abs(x - earlier))
        x = ops.maximum(x, earlier) + ops.log1p(ops.exp(gap))
    return x


rule("median.default")(lambda call, x: _median(call, ops.reshape(x, [-1]), 0)[0])
rule("nanmedian.default")(lambda call, x: _median_of_numbers(call, ops.reshape(x, [-1]), 0)[0])
rule("_softmax")(lambda call, x, axis, _: ops.softmax(ops.convert(lifted(x), call.dtype), axis))


def _normalised(x: Value, first_axis: int, epsilon: float) -> list[Value]:
    """With the mean and the reciprocal deviation, which only a backward graph reads."""
    axes = list(range(first_axis, len(x.shape)))
    mean = ops.mean(widen(x), axes, keep_axes=True)
    centred = widen(x) - mean
    return [
        ops.norm(x, first_axis, epsilon),
        mean,
        ops.rsqrt(ops.mean(centred * centred, axes) + epsilon),
    ]


def _affine(y: Value, weight: Value | None, bias: Value | None, shape: Sequence[int]) -> Value:
    y = widen(y)
    y = y if weight is None else y * ops.reshape(ops.convert(weight, y.dtype), shape)
    return y if bias is None else y + ops.reshape(ops.convert(bias, y.dtype), shape)


@rule("native_layer_norm")
def _layer_norm(
    call: Call, x: Value, shape: Sequence[int], weight: Any, bias: Any, epsilon: float
) -> list[Value]:
    y, *statistics = _normalised(x, len(x.shape) - len(shape), epsilon)
    return [_affine(y, weight, bias, shape), *statistics]


@rule("native_group_norm")
def _group_norm(call: Call, x: Value, weight: Any, bias: Any, *sizes: Any) -> list[Value]:
    batch, channels, area, groups, epsilon = sizes
    y, *statistics = _normalised(
        ops.reshape(x, [batch, groups, channels // groups * area]), 2, epsilon
    )
    return [
        _affine(ops.reshape(y, [batch, channels, area]), weight, bias, [channels, 1]),
        *statistics,
    ]


@rule("_native_batch_norm_legit_no_training _batch_norm_no_update")
def _fixed_batch_norm(
    call: Call,
    x: Value,
    weight: Any,
    bias: Any,
    mean: Value,
    variance: Value,
    _: float,
    epsilon: float,
) -> list[Value | None]:
    dtype = widened(x.dtype)
    inverse = ops.rsqrt(ops.convert(variance, dtype) + epsilon)
    scale = _affine(inverse, weight, None, [-1])
    shift = _affine(-ops.convert(mean, dtype), scale, bias, [-1])
    y = _affine(x, scale, shift, [-1] + [1] * (len(x.shape) - 2))
    return [y, mean, inverse, None][: len(call.result)]


@rule("_native_batch_norm_legit_functional")
def _batch_norm(call: Call, x: Value, weight: Any, bias: Any, *rest: Any) -> list[Value | None]:
    *running, is_training, momentum, epsilon = rest
    if not is_training:
        fixed = _fixed_batch_norm(call, x, weight, bias, running[0], running[1], momentum, epsilon)
        return [*fixed[:3], *running]
    x, axes = widen(x), [0, *range(2, len(x.shape))]
    mean = ops.mean(x, axes, keep_axes=True)
    variance = ops.reduce("variance", x, axes, keep_axes=True)
    inverse = ops.rsqrt(variance + epsilon)
    y = _affine(x - mean, _affine(inverse, weight, None, mean.shape), bias, mean.shape)
    count = math.prod(x.shape[axis] for axis in axes)
    sampled = mean, variance * (count / (count - 1) if count > 1 else math.nan)
    following = [
        ops.convert(old, x.dtype) * (1 - momentum) + ops.reshape(now, [-1]) * momentum
        for old, now in zip(running, sampled, strict=True)
    ]
    return [y, mean, inverse, *following]
