"""Matrix products and convolutions."""

from collections.abc import Sequence
from typing import Any

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import move_axis, widen


@rule("mm bmm mv dot")
def _product(call: Call, a: Value, b: Value, *_: Any) -> Value:
    return ops.convert(a, call.dtype) @ ops.convert(b, call.dtype)


@rule("addmm.default baddbmm.default addmv.default")
def _add_product(call: Call, addend: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    def scaled(x: Value, factor: float) -> Value:
        return widen(x) if factor == 1 else widen(x) * call.cast(factor, widen(x).dtype)

    if alpha == beta == 1:
        # The form in which the passes find a bias. Its kernel rounds only the sum.
        return a @ b + ops.convert(addend, a.dtype)
    return scaled(a @ b, alpha) + scaled(addend, beta) if beta != 0 else scaled(a @ b, alpha)


@rule("_grouped_mm transformers::grouped_mm_fallback")
def _grouped_product(
    call: Call, a: Value, b: Value, ends: Value | None, bias: Value | None = None, *_: Any
) -> Value:
    """`ends` cut one axis into groups."""
    if ends is None:
        product = a @ b
    elif len(a.shape) < len(b.shape):
        # A row beyond the last group chooses no matrix. It may hold anything, and gives zeros.
        passed = ops.convert(ends, "i64") <= call.positions([a.shape[0], 1], 0)
        groups = ops.sum(ops.convert(passed, "i32"), 1)
        rows = ops.select(ops.reshape(groups, [-1, 1]) < b.shape[0], a, 0)
        product = ops.gather_matmul(ops.reshape(rows, [a.shape[0], 1, a.shape[1]]), b, groups)
        product = ops.reshape(product, [a.shape[0], b.shape[2]])
    else:
        # Every group is multiplied in full, with the rest hidden.
        last = ops.reshape(ops.convert(ends, "i64"), [-1, 1, 1])
        first = ops.pad(last, [1, 0, 0], [-1, 0, 0])

        def own(x: Value, axis: int) -> Value:
            at = call.positions(x.shape, axis)
            return ops.select((at >= first) & (at < last), x, 0)

        if len(a.shape) == len(b.shape):
            product = own(a, -1) @ own(b, -2)
        else:
            product = ops.sum(own(a @ b, -1), 0)
    return product if bias is None else product + bias


@rule("transformers::grouped_mm_fallback_backward")
def _grouped_product_backward(
    call: Call, a: Value, b: Value, ends: Value, gradient: Value
) -> list[Value]:
    return ops.vjp([_grouped_product(call, a, b, ends)], [gradient], [a, b])


def each(values: Sequence[int], count: int) -> list[int]:
    """One value may stand for every spatial axis."""
    return list(values) * count if len(values) == 1 else list(values)


def _convolved(x: Value, weights: Value, *settings: Any) -> Value:
    *lists, transposed, extra, groups = settings
    strides, padding, dilations, extra = (each(one, len(x.shape) - 2) for one in (*lists, extra))
    high = [pad - more for pad, more in zip(padding, extra, strict=True)] if transposed else padding
    convolve = ops.convolve_transposed if transposed else ops.convolve
    sliding = ops.Sliding(strides, dilations, padding, high)
    return move_axis(
        convolve(move_axis(x, 1, -1), move_axis(weights, 1, -1), sliding, groups), -1, 1
    )


@rule("convolution")
def _convolution(call: Call, x: Value, weights: Value, bias: Value | None, *settings: Any) -> Value:
    y = _convolved(x, weights, *settings)
    return (
        y if bias is None else widen(y) + ops.reshape(widen(bias), [-1] + [1] * (len(x.shape) - 2))
    )


@rule("convolution_backward")
def _convolution_backward(
    call: Call, gradient: Value, x: Value, weights: Value, _: Any, *settings: Any
) -> list[Value]:
    x, weights = ops.stop_gradient(x), ops.stop_gradient(weights)
    gradients = ops.vjp([_convolved(x, weights, *settings[:-1])], [gradient], [x, weights])
    return [*gradients, ops.sum(gradient, [0, *range(2, len(x.shape))])]


@rule("addbmm")
def _add_products(call: Call, addend: Value, a: Value, b: Value, *factors: float) -> Value:
    rows = ops.reshape(move_axis(a, 0, 1), [a.shape[1], a.shape[0] * a.shape[2]])
    return _add_product(call, addend, rows, ops.reshape(b, [rows.shape[1], b.shape[2]]), *factors)
