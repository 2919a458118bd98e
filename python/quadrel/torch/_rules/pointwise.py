"""Arithmetic on elements, with eager's promotion of types. Halves are computed in f32."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._layout import Layout, numpy_type
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import is_float, widened


def promoted(call: Call, *operands: Any) -> list[Value]:
    """In the type that the result is computed in."""
    return [call.cast(operand, widened(call.dtype)) for operand in operands]


def _define(names: str, arity: int, function: Callable[..., Value]) -> None:
    rule(names)(lambda call, *arguments: function(*promoted(call, *arguments[:arity])))


def _if_float(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if is_float(x.dtype) else x


def _is_negative(x: Value) -> Value:
    """By its sign bit, so that -0.0 is."""
    return ops.bitcast(x, f"int{8 * x.dtype.itemsize}") < 0


def _trunc(x: Value) -> Value:
    return ops.select(x < 0, ops.ceil(x), ops.floor(x))


def _sign(x: Value) -> Value:
    return x if x.dtype == np.bool_ else ops.select(x == x, ops.sign(x), 0)


def atan2(y: Value, x: Value) -> Value:
    low, high = ops.minimum(abs(x), abs(y)), ops.maximum(abs(x), abs(y))
    angle = ops.select(high == 0, 0, ops.select(low == high, math.pi / 4, ops.atan(low / high)))
    angle = ops.select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = ops.select(_is_negative(x), math.pi - angle, angle)
    return ops.select(_is_negative(y), -angle, angle)


def hypot(a: Value, b: Value) -> Value:
    low, high = ops.minimum(abs(a), abs(b)), ops.maximum(abs(a), abs(b))
    ratio = ops.select(low == high, 1, low / high)
    is_infinite = (abs(a) == math.inf) | (abs(b) == math.inf)
    return ops.select(is_infinite, math.inf, high * ops.sqrt(1 + ratio * ratio))


def _multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype == np.bool_ else a * b


_SAME = """abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p relu rsqrt sigmoid
    sin sinh sqrt tan tanh"""
for _name in _SAME.split():
    _define(f"{_name} prims::{_name}", 1, getattr(ops, _name))

_OTHERS: dict[str, tuple[int, Callable[..., Value]]] = {
    "neg": (1, operator.neg),
    "_neg_view": (1, operator.neg),
    "sign": (1, _sign),
    "sgn": (1, _sign),
    "angle": (1, lambda x: ops.select(x < 0, math.pi, ops.select(x == x, 0, x))),
    "ceil": (1, _if_float(ops.ceil)),
    "floor": (1, _if_float(ops.floor)),
    "trunc": (1, _if_float(_trunc)),
    "round.default": (1, _if_float(ops.round)),
    "reciprocal": (1, lambda x: 1 / x),
    "exp2": (1, lambda x: 2**x),
    "log2": (1, lambda x: ops.log(x) / math.log(2)),
    "log10": (1, lambda x: ops.log(x) / math.log(10)),
    "bitwise_not": (1, operator.invert),
    "logical_not": (1, operator.invert),
    "mul": (2, _multiply),
    "maximum": (2, ops.maximum),
    "minimum": (2, ops.minimum),
    "fmax": (2, lambda a, b: ops.select((a > b) | (b != b), a, b)),
    "fmin": (2, lambda a, b: ops.select((a < b) | (b != b), a, b)),
    "atan2": (2, atan2),
    "hypot": (2, hypot),
    "bitwise_and": (2, operator.and_),
    "bitwise_or": (2, operator.or_),
    "bitwise_xor": (2, operator.xor),
    "logical_and": (2, operator.and_),
    "logical_or": (2, operator.or_),
    "logical_xor": (2, operator.xor),
    "bitwise_left_shift": (2, operator.lshift),
    "bitwise_right_shift": (2, operator.rshift),
    "__lshift__": (2, operator.lshift),
    "__rshift__": (2, operator.rshift),
}
for _name, (_arity, _function) in _OTHERS.items():
    _define(f"{_name} prims::{_name}", _arity, _function)


def _comparison(compare: Callable[[Value, Value], Value], call: Call, a: Any, b: Any) -> Value:
    examples = [
        torch.empty([1] * len(one.shape), dtype=one.dtype, device="meta")
        if isinstance(one, Layout)
        else one
        for one in call.layouts
    ]
    dtype = numpy_type(torch.result_type(*examples))
    return compare(call.cast(a, dtype), call.cast(b, dtype))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(f"{_name} prims::{_name}")(functools.partial(_comparison, getattr(operator, _name)))

rule("isnan")(lambda call, x: x != x)
rule("isinf")(lambda call, x: abs(x) == math.inf if is_float(x.dtype) else None)
rule("prims::isfinite")(lambda call, x: abs(x) < math.inf)
rule("signbit prims::signbit")(lambda call, x: _is_negative(x) if is_float(x.dtype) else x < 0)
rule("where.self prims::where")(
    lambda call, mask, *both: ops.select(mask, *(call.cast(one, call.dtype) for one in both))
)
rule("gelu")(
    lambda call, x, form: (ops.gelu_tanh if form == "tanh" else ops.gelu)(*promoted(call, x))
)


@rule("add prims::add")
def _add(call: Call, a: Any, b: Any, alpha: float = 1) -> Value:
    a, b, factor = promoted(call, a, b, alpha)
    b = b if alpha == 1 else _multiply(b, factor)
    return a | b if a.dtype == np.bool_ else a + b


@rule("sub prims::sub")
def _subtract(call: Call, a: Any, b: Any, alpha: float = 1) -> Value:
    a, b, factor = promoted(call, a, b, alpha)
    return a - (b if alpha == 1 else b * factor)


def _for_division(call: Call, a: Any, b: Any) -> list[Value]:
    is_constant = not isinstance(b, Value) and b != 0
    a, b = promoted(call, a, b)
    if not (is_constant or is_float(b.dtype)):
        call.require(b != 0, "an integer is divided by zero")
    return [a, b]


def _rounds_up(rest: Value, divisor: Value) -> Value:
    """Whether the truncated quotient with that remainder is above the true one."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@rule("div prims::div")
def _divide(call: Call, a: Any, b: Any, rounding: str | None = None) -> Value:
    a, b = _for_division(call, a, b)
    if rounding != "floor":
        return _if_float(_trunc)(a / b) if rounding else a / b
    rest = ops.rem(a, b)
    floor = _if_float(ops.round)((a - rest) / b) - ops.convert(_rounds_up(rest, b), a.dtype)
    return ops.select(b == 0, a / b, floor)


rule("floor_divide")(lambda call, a, b: _divide(call, a, b, "floor"))
rule("fmod prims::fmod")(lambda call, a, b: ops.rem(*_for_division(call, a, b)))


@rule("remainder prims::remainder")
def _remainder(call: Call, a: Any, b: Any) -> Value:
    a, b = _for_division(call, a, b)
    rest = ops.rem(a, b)
    return ops.select(_rounds_up(rest, b), rest + b, rest)


@rule("pow prims::pow")
def _power(call: Call, a: Any, b: Any) -> Value:
    base, exponent = promoted(call, a, b)
    if is_float(base.dtype):
        roots = {} if isinstance(b, Value) else {0.5: ops.sqrt, -0.5: ops.rsqrt}
        return roots[b](base) if roots and b in roots else base**exponent
    power, square = call.cast(1, base.dtype), base
    for bit in range(8 * base.dtype.itemsize if isinstance(b, Value) else int(b).bit_length()):
        power, square = ops.select(exponent >> bit & 1 == 1, power * square, power), square * square
    return ops.select((exponent < 0) & (abs(base) != 1), 0, power)


@rule("clamp")
def _clamp(call: Call, x: Value, low: Any, high: Any) -> Value:
    (x,) = promoted(call, x)
    for bound, limit in ((low, ops.maximum), (high, ops.minimum)):
        x = x if bound is None else limit(x, *promoted(call, bound))
    return x
