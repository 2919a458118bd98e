"""Special functions, from their series. They are computed in f64, whatever their type."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._rules.table import Call, rule

_F64 = np.dtype(np.float64)
# B(2), B(4) and so on. From this argument on, asymptotic series in them are exact to f64.
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510]
_LARGE = 12


def _series(x: Value, coefficient: Callable[[int], float]) -> Value:
    """The sum of B(2k) * coefficient(2k) / x^(2k - 2)."""
    total = 0 / (x + 1)
    for k, number in reversed([*enumerate(_BERNOULLI, 1)]):
        total = total / (x * x) + number * coefficient(2 * k)
    return total


def _shifted(x: Value, term: Callable[[Value], Value]) -> tuple[Value, Value]:
    """Counts a positive x up until it is large, and sums a term of each value that it leaves."""
    total = ops.select(x == x, 0, x)
    for _ in range(_LARGE):
        total, x = ops.select(x < _LARGE, total + term(x), total), ops.select(x < _LARGE, x + 1, x)
    return x, total


def _log_gamma(x: Value) -> Value:
    z, passed = _shifted(ops.select(x < 0, 1 - x, x), ops.log)
    stirling = (z - 0.5) * ops.log(z) - z + math.log(2 * math.pi) / 2
    plain = stirling + _series(z, lambda n: 1 / (n * (n - 1))) / z - passed
    reflected = ops.log(math.pi / abs(ops.sin((x - ops.round(x)) * math.pi))) - plain
    result = ops.select((x == 1) | (x == 2), 0, ops.select(x < 0, reflected, plain))
    return ops.select(abs(x) == math.inf, math.inf, result)


def _digamma(x: Value) -> Value:
    z, passed = _shifted(ops.select(x < 0, 1 - x, x), lambda one: 1 / one)
    plain = ops.log(z) - 0.5 / z - _series(z, lambda n: 1 / n) / (z * z) - passed
    part = x - ops.round(x)
    reflected = ops.select(part == 0, math.nan, plain - math.pi / ops.tan(part * math.pi))
    return ops.select(x < 0, reflected, plain)


def _hurwitz(s: Value, q: Value) -> Value:
    """Euler and Maclaurin's sum for zeta(s, q), for a positive q."""
    total, factor = q**-s, s / 2
    for k in range(1, _LARGE):
        total = total + (q + k) ** -s
    z = q + _LARGE
    tail = z / (s - 1) + 0.5
    for k, number in enumerate(_BERNOULLI, 1):
        tail = tail + number * factor / z ** (2 * k - 1)
        factor = factor * (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2))
    return ops.select(q == math.inf, 0, total + ops.select(z**-s == 0, 0, tail * z**-s))


def _zeta(s: Value, q: Value) -> Value:
    """The negative terms of a whole power are a difference of two more sums."""
    part = q - ops.floor(q)
    below = (-1) ** s * (_hurwitz(s, 1 - part) - _hurwitz(s, 1 - q))
    result = ops.select(
        q > 0, _hurwitz(s, q), ops.select(part == 0, math.inf, _hurwitz(s, part) + below)
    )
    return ops.select(s == 1, math.inf, ops.select(s < 1, math.nan, result))


def _scaled_erfc(x: Value) -> Value:
    """exp(x^2) erfc(x), which for a large x is Laplace's continued fraction."""
    fraction = x
    for k in range(50, 0, -1):
        fraction = x + (k / 2) / fraction
    return ops.select(x < 2, ops.exp(x * x) * (1 - ops.erf(x)), math.pi**-0.5 / fraction)


def _erfc(x: Value) -> Value:
    return ops.select(x < 2, 1 - ops.erf(x), ops.exp(-x * x) * _scaled_erfc(x))


def _inverse_erf(y: Value, rest: Value) -> Value:
    """Newton's method, from Winitzki's guess. `rest` is 1 - |y|, with no cancellation."""
    size, root = abs(y), math.pi**0.5 / 2
    logarithm = ops.log(rest * (2 - rest))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    z = ops.sqrt(abs(ops.sqrt(middle * middle - logarithm / 0.147) - middle))
    for _ in range(3):
        scaled = _scaled_erfc(z)
        near, far = (size - ops.erf(z)) * ops.exp(z * z), (ops.log(scaled / rest) - z * z) * scaled
        z = z + root * ops.select(size < 0.5, near, far)
    return ops.select(rest == 0, math.inf, z) * ops.sign(y)


def _in_f64(function: Callable[..., Value], call: Call, *operands: Any) -> Value:
    return function(*(call.cast(operand, _F64) for operand in operands))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "lgamma prims::lgamma": _log_gamma,
    "digamma prims::digamma": _digamma,
    "special_zeta prims::zeta": _zeta,
    "erfc prims::erfc": _erfc,
    "special_erfcx prims::erfcx": _scaled_erfc,
    "erfinv prims::erf_inv": lambda y: _inverse_erf(y, 1 - abs(y)),
    "special_ndtri prims::ndtri": lambda p: (
        2**0.5 * _inverse_erf(2 * p - 1, 2 * ops.minimum(p, 1 - p))
    ),
}
for _names, _function in _FUNCTIONS.items():
    rule(_names)(functools.partial(_in_f64, _function))


@rule("polygamma")
def _polygamma(call: Call, order: int, x: Value) -> Value:
    x = ops.convert(x, _F64)
    if order == 0:
        return _digamma(x)
    return _zeta(call.cast(order + 1, _F64), x) * ((-1) ** (order + 1) * math.factorial(order))
