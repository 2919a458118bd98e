"""Complex tensors, as their two parts, and Fourier transforms."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx.node import map_aggregate

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._rules import indexing, pointwise, reductions, sources, views  # noqa: F401
from quadrel.torch._rules.table import COMPLEX_RULES, RULES, Call, Rule
from quadrel.torch._rules.table import rule as any_rule
from quadrel.torch._values import Complex, flip, pad_axis, widened

rule = functools.partial(any_rule, table=COMPLEX_RULES)


def _complex(call: Call, x: Any) -> Complex:
    dtype = widened(call.dtype)
    if isinstance(x, Complex):
        return x.map(lambda part: ops.convert(part, dtype))
    if isinstance(x, Value):
        return Complex(ops.convert(x, dtype), call.builder.full(dtype, x.shape, 0))
    return Complex(call.cast(complex(x).real, dtype), call.cast(complex(x).imag, dtype))


def _by_parts(real_rule: Rule, data: Sequence[int], call: Call, *arguments: Any) -> Any:
    """For an operator that is linear in the arguments at the places `data`."""

    def given(name: str) -> list[Any]:
        def part(x: Any) -> Any:
            is_number = isinstance(x, int | float | complex)
            return getattr(complex(x), name[:4]) if is_number else getattr(_complex(call, x), name)

        return [map_aggregate(one, part) if i in data else one for i, one in enumerate(arguments)]

    real, imaginary = (real_rule(call, *given(name)) for name in ("real", "imaginary"))
    if isinstance(real, list):
        return list(map(Complex, real, imaginary))
    return real if real is None else Complex(real, imaginary)


_LINEAR = {
    "permute slice select split_with_sizes cat flip repeat index.Tensor index_select gather": [0],
    "neg sum mean cumsum scalar_tensor prims::broadcast_in_dim prims::transpose prims::sum": [0],
    "slice_scatter select_scatter as_strided_scatter copy": [0, 1],
    "constant_pad_nd index_put": [0, 2],
    "where.self": [1, 2],
    "full full_like": [1],
    sources.ZEROS: [],
}
for _names, _data in _LINEAR.items():
    for _name in _names.split():
        _key = _name.replace("::", ".") if "::" in _name else f"aten.{_name}"
        COMPLEX_RULES[_key] = functools.partial(_by_parts, RULES[_key], _data)


@rule(views.RESHAPES.replace("view ", "view.default ", 1) + " resolve_conj")
def _reshape(call: Call, x: Any, *_: Any) -> Any:
    if call.result.dtype.is_complex:
        return x
    return (x.real != 0) | (x.imaginary != 0) if call.dtype.kind == "b" else x.real


def _multiply(
    a: Complex, b: Complex, times: Callable[[Value, Value], Value] = Value.__mul__
) -> Complex:
    return Complex(
        times(a.real, b.real) - times(a.imaginary, b.imaginary),
        times(a.real, b.imaginary) + times(a.imaginary, b.real),
    )


def _conjugate(x: Complex) -> Complex:
    return Complex(x.real, -x.imaginary)


def _polar(radius: Value, angle: Value) -> Complex:
    return Complex(radius * ops.cos(angle), radius * ops.sin(angle))


@rule("mul")
def _times(call: Call, a: Any, b: Any) -> Complex:
    for factor, other in ((a, b), (b, a)):
        if not isinstance(factor, Complex | complex):
            return _complex(call, other).map(call.cast(factor, widened(call.dtype)).__mul__)
    return _multiply(_complex(call, a), _complex(call, b))


@rule("add")
def _add(call: Call, a: Any, b: Any, alpha: complex) -> Complex:
    a, b = _complex(call, a), _times(call, _complex(call, b), alpha)
    return Complex(a.real + b.real, a.imaginary + b.imaginary)


@rule("div.Tensor div.Scalar")
def _divide(call: Call, a: Any, b: Any) -> Complex:
    b = _complex(call, b)
    size = pointwise.hypot(b.real, b.imaginary)
    return _multiply(_complex(call, a), _conjugate(b).map(lambda part: part / size)).map(
        lambda part: part / size
    )


@rule("sgn")
def _direction(call: Call, x: Complex) -> Complex:
    size = pointwise.hypot(x.real, x.imaginary)
    return x.map(lambda part: ops.select(size == 0, 0, part / size))


rule("sub")(lambda call, a, b, alpha: _add(call, a, b, -alpha))
rule("mm bmm")(lambda call, a, b: _multiply(a, b, ops.matmul))
rule("abs")(lambda call, x: pointwise.hypot(x.real, x.imaginary))
rule("angle")(lambda call, x: pointwise.atan2(x.imaginary, x.real))
rule("exp")(lambda call, x: _polar(ops.exp(x.real), x.imaginary))
rule("polar")(lambda call, radius, angle: _polar(radius, angle))
rule("complex")(lambda call, real, imaginary: Complex(real, imaginary))
rule("_conj _conj_physical conj_physical")(lambda call, x: _conjugate(x))
rule("view_as_real")(lambda call, x: x.pairs())
rule("view_as_complex")(lambda call, x: Complex.of_pairs(x))
rule("as_strided")(views.as_strided)


def _transform(x: Complex, axes: Sequence[int], inverse: bool, normalisation: int) -> Complex:
    """PyTorch's normalisation divides by nothing, by the root of the size, or by the size."""
    pairs = x.pairs()
    for axis in axes:
        pairs = ops.fourier(pairs, axis % len(x.shape), inverse)
    size = math.prod(x.shape[axis] for axis in axes)
    return Complex.of_pairs(pairs * size ** (inverse - normalisation / 2))


rule("_fft_c2c")(
    lambda call, x, axes, normalisation, forward: _transform(x, axes, not forward, normalisation)
)


@rule("_fft_r2c")
def _real_transform(
    call: Call, x: Value, axes: Sequence[int], normalisation: int, _: bool
) -> Complex:
    spectrum = _transform(_complex(call, x), axes, False, normalisation)
    return spectrum.map(lambda part: ops.slice(part, axes[-1], 0, call.shape[axes[-1]]))


@rule("_fft_c2r")
def _inverse_to_real(
    call: Call, x: Complex, axes: Sequence[int], normalisation: int, size: int
) -> Value:
    axis, half = axes[-1], size // 2 + 1
    x = _transform(x, axes[:-1], True, normalisation).map(
        lambda part: pad_axis(part, axis, 0, half - part.shape[axis])
    )
    if size > half:
        mirror = _conjugate(x).map(lambda part: flip(ops.slice(part, axis, 1, size - half), axis))
        x = Complex(
            ops.concat([x.real, mirror.real], axis),
            ops.concat([x.imaginary, mirror.imaginary], axis),
        )
    return _transform(x, [axis], True, normalisation).real
