"""Chooses tokens from logits, on the device."""

import math
import numbers
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from quadrel import _native, ops
from quadrel._errors import InputError
from quadrel.ops import Value


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_k: int | None
    top_p: float | None
    seed: int

    @classmethod
    def of(cls, temperature: Any, top_k: Any, top_p: Any, seed: Any) -> "Sampling | None":
        """None for greedy."""

        def require(value: Any, kind: type, holds: Any, rule: str) -> None:
            if value is not None and not (isinstance(value, kind) and holds(value)):
                raise InputError(f"{rule}, not {value!r}")

        whole, real = numbers.Integral, numbers.Real
        require(temperature, real, lambda t: 0 <= t < math.inf, "temperature must be 0 or more")
        require(top_k, whole, lambda k: k > 0, "top_k must be a whole number above 0")
        require(top_p, real, lambda p: 0 < p <= 1, "top_p must be above 0 and at most 1")
        require(seed, whole, lambda s: 0 <= s < 2**64, "seed must be from 0 to 2^64 - 1")
        if temperature == 0 or (temperature, top_k, top_p) == (None, None, None):
            return None
        seed = secrets.randbits(64) if seed is None else int(seed)
        # Beyond these, an f32 would overflow, and the choice is greedy or even anyway.
        temperature = min(max(float(temperature or 1), 1e-20), 1e20)
        return cls(temperature, top_k, None if top_p == 1 else top_p, seed)


def _ordered(x: Value) -> Value:
    """Unsigned integers that are in the order of these f32s."""
    bits = ops.bitcast(x, "u32")
    return ops.select(bits >= 1 << 31, ~bits, bits | 1 << 31)


def _keep_likeliest(builder: ops.Builder, logits: Value, weights: Value, needed: Value) -> Value:
    """Hides all but the fewest likeliest tokens whose weights add up to `needed`, and their ties.

    It finds the least logit to keep a hexadecimal digit at a time, which is quicker than a sort.
    """
    rows, words = logits.shape
    keys, weights = (ops.reshape(x, [rows, 1, words]) for x in (_ordered(logits), weights))
    digits = builder.iota("u32", [1, 15, 1], 1) + 1
    least = builder.full("u32", [rows, 1, 1], 0)
    for shift in range(28, -1, -4):
        trials = least | digits << shift
        kept = ops.sum(ops.select(keys >= trials, weights, 0), 2, keep_axes=True)
        enough = kept >= ops.reshape(needed, [-1, 1, 1])
        least = ops.reduce("max", ops.select(enough, trials, least), 1, keep_axes=True)
    return ops.select(ops.reshape(keys >= least, logits.shape), logits, -math.inf)


def _model_of(stage: str, dtype: DTypeLike, shape: Sequence[int]) -> _native.Model:
    builder = ops.Builder(stage)
    builder.set_source(stage)
    stored = builder.resident("logits", dtype, shape)
    logits = ops.convert(stored, "f32")
    settings = builder.resident("settings", "f32", [3])
    temperature, top_k, top_p = (ops.slice(settings, 0, i, 1) for i in range(3))
    scaled = (logits - ops.reduce("max", logits, 1, keep_axes=True)) / temperature
    if stage == "top_k":
        ones = builder.full("f32", logits.shape, 1)
        builder.update(stored, ops.convert(_keep_likeliest(builder, logits, ones, top_k), dtype))
    elif stage == "top_p":
        weights = ops.exp(scaled)
        needed = top_p * ops.sum(weights, 1)
        builder.update(
            stored, ops.convert(_keep_likeliest(builder, logits, weights, needed), dtype)
        )
    else:
        # The greatest of the logits plus Gumbel noise is a draw from their softmax.
        key = builder.resident("key", "u64", [])
        uniform = ops.maximum(ops.random_uniform(key, logits.shape), 2**-25)
        token = ops.convert(ops.arg_reduce("max", scaled - ops.log(-ops.log(uniform)), 1), "i32")
        builder.output("chosen", token)
        builder.update(builder.resident("token", "i32", shape[:1]), token)
        builder.update(key, key + 1)
    return builder.build()


class Sampler:
    """Its settings are data, so that none of them costs a compile."""

    def __init__(self, device: ops.Device, dtype: DTypeLike, shape: Sequence[int]) -> None:
        """For logits of that type, and of [rows, tokens]."""
        self.logits = device.allocate(dtype, shape)
        self.token = device.allocate("i32", shape[:1])
        self._settings = device.allocate("f32", [3])
        self._key = device.allocate("u64", [])
        self.stages = {
            stage: device.compile(_model_of(stage, dtype, shape))
            for stage in ("top_k", "top_p", "draw")
        }
        self._filters: list[ops.Executable] = []

    def start(self, sampling: Sampling) -> None:
        top_k = min(sampling.top_k or 1, self.logits.shape[1])
        self._settings.write([sampling.temperature, top_k, sampling.top_p or 1])
        # Keys count up from here, so those of neighbouring seeds must lie far apart.
        self._key.write(np.uint64(sampling.seed * 0x9E3779B97F4A7C15 % 2**64))
        wanted = {"top_k": sampling.top_k, "top_p": sampling.top_p}
        self._filters = [self.stages[name] for name, one in wanted.items() if one is not None]

    def draw(self) -> ops.Buffer:
        """Enqueues a draw from `logits` into `token`, and gives a copy that nothing overwrites."""
        for stage in self._filters:
            stage.enqueue([self.logits, self._settings])
        return self.stages["draw"].enqueue([self.logits, self._settings, self._key, self.token])[0]

    def used(self) -> list[ops.Executable]:
        """What each draw since the last start has run."""
        return [*self._filters, self.stages["draw"]]
