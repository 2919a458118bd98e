"""Tensors that are made from nothing: constants, counts and random numbers."""

import math
from typing import Any

import numpy as np

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import is_float, widened

# What eager leaves uninitialised is zeros.
ZEROS = """zeros zeros_like new_zeros _efficientzerotensor empty empty_like empty_strided
    empty_permuted new_empty new_empty_strided prims::empty_strided prims::empty_permuted"""
rule(ZEROS)(lambda call, *_: None)
rule("full full_like fill")(lambda call, _, value, *__: call.cast(value, call.dtype))
rule("scalar_tensor prims::scalar_tensor")(lambda call, value, *_: call.cast(value, call.dtype))


@rule("arange.start_step")
def _arange(call: Call, start: float, _: Any, step: float, *__: Any) -> Value:
    is_whole = not is_float(call.dtype) or (isinstance(start, int) and isinstance(step, int))
    counts = call.builder.iota("i64" if is_whole else "f64", call.shape, 0)
    return counts * call.cast(step, counts.dtype) + call.cast(start, counts.dtype)


rule("prims::iota")(lambda call, _, start, step, *__: _arange(call, start, None, step))


def _uniform(call: Call) -> Value:
    return ops.random_uniform(call.importer.fresh_key(), call.shape)


def _bits(call: Call) -> Value:
    """Sixty-three random bits, from three draws of twenty-one."""
    first, second, third = (ops.convert(_uniform(call) * 2**21, "u64") for _ in range(3))
    return first << 42 | second << 21 | third


@rule("rand rand_like")
def _rand(call: Call, *_: Any) -> Value:
    if call.dtype == np.float64:
        return ops.convert(_bits(call) >> 10, "f64") * 2.0**-53
    # Rounding to a half must not give 1.
    steps = {"float16": 2**11, "bfloat16": 2**8}.get(call.dtype.name)
    return ops.floor(_uniform(call) * steps) / steps if steps else _uniform(call)


@rule("randn randn_like")
def _randn(call: Call, *_: Any) -> Value:
    return ops.convert(
        ops.random_normal(call.importer.fresh_key(), call.shape), widened(call.dtype)
    )


@rule("uniform")
def _uniform_between(call: Call, _: Any, low: float, high: float, *__: Any) -> Value:
    return ops.convert(_rand(call), widened(call.dtype)) * (high - low) + low


@rule("normal")
def _normal(call: Call, mean: Any, deviation: Any, *_: Any) -> Value:
    return _randn(call) * call.cast(deviation, widened(call.dtype)) + call.cast(
        mean, widened(call.dtype)
    )


def _integers(call: Call, low: int, high: int) -> Value:
    return ops.convert(ops.rem(_bits(call), high - low), "i64") + low


rule("normal_functional")(lambda call, _, mean, deviation, *__: _normal(call, mean, deviation))
rule("bernoulli.default")(lambda call, p, _: _uniform(call) < ops.convert(p, "f32"))
rule("bernoulli.p bernoulli.Tensor")(
    lambda call, _, p, __: _uniform(call) < call.cast(p, np.dtype(np.float32))
)
rule("randint.default")(lambda call, high, *_: _integers(call, 0, high))
rule("randint.low")(lambda call, low, high, *_: _integers(call, low, high))
rule("randint_like.default")(lambda call, _, high, *__: _integers(call, 0, high))
rule("randint_like.low_dtype")(lambda call, _, low, high, *__: _integers(call, low, high))
rule("randperm.default")(lambda call, *_: ops.sort_indices(_bits(call), 0))


@rule("multinomial")
def _multinomial(call: Call, weights: Value, count: int, replaces: bool, _: Any) -> Value:
    """Each category waits a time that is exponential at its rate, and the earliest are drawn."""
    weights = ops.convert(weights, "f32")
    is_valid = (weights >= 0) & (weights < math.inf) & (ops.sum(weights, -1, keep_axes=True) > 0)
    call.require(is_valid, "the weights must be finite, not negative, and not all zero")
    weights = ops.reshape(weights, [-1, 1, weights.shape[-1]])
    shape = [weights.shape[0], count if replaces else 1, weights.shape[2]]
    waits = -ops.log1p(-ops.random_uniform(call.importer.fresh_key(), shape)) / weights
    waits = ops.select(weights > 0, waits, math.inf)
    if replaces or count == 1:
        return ops.arg_reduce("min", waits, 2)
    return ops.slice(ops.sort_indices(waits, 2), 2, 0, count)
