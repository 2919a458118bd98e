"""Resizing with a filter that widens where an image shrinks, as Pillow's does."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import move_axis, widen


def _weights(distance: NDArray[Any], radius: int) -> NDArray[Any]:
    """A triangle, or for a radius of 2, Keys's cubic with a = -0.5."""
    if radius == 1:
        return np.maximum(1 - distance, 0)
    near, far = np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)
    return np.select([distance < 1, distance < 2], [near, far])


def _resized(
    radius: int, call: Call, x: Value, sizes: Sequence[int], aligns: bool, *scales: float | None
) -> Value:
    x = widen(x)
    for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2):
        old = x.shape[axis]
        if aligns:
            step = (old - 1) / (size - 1) if size > 1 else 0
        else:
            step = 1 / scale if scale else old / size
        width, centres = max(step, 1), (np.arange(size)[:, None] + 0.5) * step
        taps = np.floor(centres - radius * width + 0.5).astype(int) + np.arange(
            int(2 * radius * width) + 2
        )
        weights = _weights(abs(taps + 0.5 - centres) / width, radius) * ((taps >= 0) & (taps < old))
        weights /= np.maximum(weights.sum(1, keepdims=True), np.finfo(float).tiny)
        read = ops.take(
            move_axis(x, axis, -1), call.builder.constant(np.where(weights != 0, taps, -1)), -1
        )
        x = move_axis(ops.sum(read * call.builder.constant(weights, x.dtype), -1), -1, axis)
    return x


def _backward(
    radius: int, call: Call, gradient: Value, sizes: Sequence[int], shape: Sequence[int], *rest: Any
) -> Value:
    x = call.builder.full(widen(gradient).dtype, shape, 0)
    return ops.vjp([_resized(radius, call, x, sizes, *rest)], [widen(gradient)], [x])[0]


for _name, _radius in (("bilinear", 1), ("bicubic", 2)):
    rule(f"_upsample_{_name}2d_aa.default")(functools.partial(_resized, _radius))
    rule(f"_upsample_{_name}2d_aa_backward.default")(functools.partial(_backward, _radius))
