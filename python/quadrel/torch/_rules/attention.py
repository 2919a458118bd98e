"""The fused attention operators, of which eager picks one by its device and its types.

Their tensors are [B, H, S, D]. With dropout, the key of the mask is passed on to the backward
operator in the place of the generator's state.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import move_axis, pad_axis, widen


@dataclass(frozen=True)
class _Attention:
    call: Call
    q: Value
    k: Value
    v: Value
    bias: Value | None
    dropout: float
    causal: bool
    scale: float | None

    def _visible(self) -> Value:
        """PyTorch's first query sees the first key alone, however many keys there are."""
        shape = [self.q.shape[2], self.k.shape[2]]
        return self.call.positions(shape, 1) <= self.call.positions(shape, 0)

    def _for_each_head(self, x: Value) -> Value:
        batch, groups, *rest = x.shape
        shared = ops.broadcast(
            ops.reshape(x, [batch, groups, 1, *rest]),
            [batch, groups, self.q.shape[1] // groups, *rest],
        )
        return widen(ops.reshape(shared, [batch, self.q.shape[1], *rest]))

    def _scores(self) -> tuple[Value, Value]:
        """With the logarithm of each row's sum of exponentials, which is 0 if it sees no key."""
        scale = self.q.shape[3] ** -0.5 if self.scale is None else self.scale
        scores = widen(self.q) @ move_axis(self._for_each_head(self.k), 3, 2) * scale
        scores = scores if self.bias is None else scores + ops.convert(self.bias, scores.dtype)
        scores = ops.select(self._visible(), scores, -math.inf) if self.causal else scores
        top = ops.stop_gradient(ops.reduce("max", scores, -1, keep_axes=True))
        is_empty = top == -math.inf
        top = ops.select(is_empty, 0, top)
        return scores, top + ops.log(
            ops.select(is_empty, 1, ops.sum(ops.exp(scores - top), -1, keep_axes=True))
        )

    def log_sums(self) -> Value:
        """One operator pads its rows."""
        sums = ops.reshape(self._scores()[1], self.q.shape[:3])
        wanted = math.prod(self.call.result[1].shape) // max(math.prod(self.q.shape[:2]), 1)
        return pad_axis(sums, 2, 0, wanted - sums.shape[2])

    def result(self, key: Value | None) -> Value:
        if self.dropout > 0 and key is not None:
            scores, sums = self._scores()
            kept = ops.random_uniform(key, scores.shape) >= self.dropout
            weights = ops.select(kept, ops.exp(scores - sums) / (1 - self.dropout), 0)
            return ops.convert(weights @ self._for_each_head(self.v), self.q.dtype)
        is_square = self.q.shape[2] == self.k.shape[2]
        mask = self._visible() if self.causal and not is_square else None
        q, k, v = (move_axis(one, 1, 2) for one in (self.q, self.k, self.v))
        attended = ops.attention(
            q, k, v, scale=self.scale, causal=self.causal and is_square, bias=self.bias, mask=mask
        )
        return move_axis(attended, 1, 2)


def _attention_of(call: Call, given: dict[str, Any]) -> _Attention:
    q, k, v = (given[name] for name in ("query", "key", "value"))
    return _Attention(
        call, q, k, v, given.get("bias"), given["dropout"], given["causal"], given["scale"]
    )


def _forward(names: str, key_result: int | None, call: Call, *arguments: Any) -> list[Value | None]:
    attention = _attention_of(call, dict(zip(names.split(), arguments, strict=True)))
    key = call.importer.fresh_key() if attention.dropout > 0 else None
    results: list[Value | None] = [attention.result(key), attention.log_sums()]
    return results + [key if i == key_result else None for i in range(2, len(call.result))]


def _backward(names: str, call: Call, gradient: Value, *arguments: Any) -> list[Value | None]:
    given = dict(zip(names.split(), arguments, strict=True))
    inputs = [name for name in ("query", "key", "value", "bias") if given.get(name) is not None]
    # One tensor may be several of them, and each has a gradient of its own.
    given |= {name: ops.stop_gradient(given[name]) for name in inputs}
    key = None
    if given["dropout"] > 0:
        key = ops.reshape(
            ops.slice(ops.reshape(ops.convert(given["seed"], "u64"), [-1]), 0, 0, 1), []
        )
    result = _attention_of(call, given).result(key)
    return [*ops.vjp([result], [gradient], [given[name] for name in inputs]), None][
        : len(call.result)
    ]


# The forward arguments after q, k and v; which result is the seed; and likewise the backward ones.
_OPERATORS = {
    "flash_attention_for_cpu": ("dropout causal bias scale", None, "_ _ dropout causal bias scale"),
    "flash_attention": ("dropout causal _ scale", 6, "_ _ _ _ _ _ dropout causal seed _ scale"),
    "efficient_attention": (
        "bias _ dropout causal scale",
        2,
        "bias _ _ seed _ dropout _ causal scale",
    ),
    "cudnn_attention": (
        "bias _ dropout causal _ scale",
        6,
        "_ _ seed _ bias _ _ _ _ dropout causal scale",
    ),
}
for _name, (_ahead, _seed, _back) in _OPERATORS.items():
    rule(f"_scaled_dot_product_{_name}")(
        functools.partial(_forward, f"query key value {_ahead}", _seed)
    )
    rule(f"_scaled_dot_product_{_name}_backward")(
        functools.partial(_backward, f"query key value {_back}")
    )
