"""A model of the transformers library as functions that read tokens into a cache.

The model's own code is traced with no cache of its own. The library lets its attention and its
masks be replaced, and those here append to buffers and attend over them. So no architecture is
written out, and any model that mixes tokens only through that attention will do.

Tokens are read a fixed number at a time. Where there are fewer, the first places are padding, with
a position of -1: nothing is stored for them, and the last place still has the last token.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch.nn.utils import stateless
from transformers import masking_utils

from quadrel import _native, ops
from quadrel._errors import Error, Unsupported
from quadrel.generation._decoder import Room
from quadrel.ops import Value
from quadrel.torch._importer import Importer
from quadrel.torch._layout import Sizes, numpy_type
from quadrel.torch._modules import weights_of
from quadrel.torch._record import record
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import move_axis, widen

_NAME = "quadrel"
_ATTENDING_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}

_library = torch.library.Library(_NAME, "FRAGMENT")
_library.define(
    "attend(Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? sinks, float scale, float? cap)"
    " -> Tensor"
)
_library.impl(
    "attend", lambda q, k, v, *_: q.new_empty(len(q), q.shape[2], q.shape[1], v.shape[3]), "Meta"
)


@dataclass(frozen=True)
class _Reading:
    """What the replaced functions need to know of the call that is being traced."""

    positions: torch.Tensor
    context: int


def _mask(
    mask_function: Any, config: Any = None, local_size: int | None = None, **_: Any
) -> torch.Tensor | None:
    """Which keys each query sees, or None for all those up to its own."""
    reading = config.quadrel_reading
    if mask_function is masking_utils.causal_mask_function or (local_size or 0) >= reading.context:
        return None
    rows, keys = (torch.arange(n, device="meta") for n in (len(reading.positions), reading.context))
    queries = reading.positions[:, None, :, None]
    return mask_function(rows[:, None, None, None], rows[:1, None, None, None], queries, keys)


def _attention(
    module: Any, q: Any, k: Any, v: Any, attention_mask: Any, scaling: Any = None, **extra: Any
) -> tuple[torch.Tensor, None]:
    for name in ("position_bias", "alibi", "head_mask"):
        if extra.get(name) is not None:
            raise Unsupported(f"its attention takes a {name}")
    if attention_mask is not None and attention_mask.dtype != torch.bool:
        raise Unsupported("it makes an attention mask of its own")
    if not getattr(module, "is_causal", True):
        raise Unsupported("its attention is not causal")
    scale = q.shape[3] ** -0.5 if scaling is None else float(scaling)
    sinks, cap = extra.get("s_aux"), extra.get("softcap")
    return torch.ops.quadrel.attend(q, k, v, attention_mask, sinks, scale, cap), None


transformers.AttentionInterface.register(_NAME, _attention)
transformers.AttentionMaskInterface.register(_NAME, _mask)


class _CacheImporter(Importer):
    def __init__(self, name: str, context: int) -> None:
        super().__init__(Sizes(), name)
        self.context = context
        self.positions: Value
        self.caches: list[Value] = []

    def require(self, condition: Value, message: str) -> None:
        """The generator checks tokens and positions before they reach the device."""

    def append(self, new: Value) -> Value:
        """Adds [B, G, S, D] to the next cache, and gives all of that as [B, T, G, D]."""
        rows, groups, _, depth = new.shape
        name = f"{('keys', 'values')[len(self.caches) % 2]}.{len(self.caches) // 2}"
        cache = self.builder.resident(name, new.dtype, [rows, groups, self.context, depth])
        self.caches.append(cache)
        grown = ops.scatter(cache, ops.reshape(self.positions, [rows, 1, -1, 1]), new, 2)
        self.builder.update(cache, grown)
        return move_axis(grown, 1, 2)

    @functools.cached_property
    def lengths(self) -> Value:
        rows, tokens = self.positions.shape
        return ops.reshape(ops.slice(self.positions, 1, tokens - 1, 1), [rows]) + 1


@rule("quadrel::attend")
def _attend(
    call: Call, q: Value, k: Value, v: Value, mask: Any, sinks: Any, scale: float, cap: Any
) -> Value:
    importer: Any = call.importer
    k, v = (importer.append(ops.convert(new, q.dtype)) for new in (k, v))
    if sinks is None and cap is None:
        options = {"causal": q.shape[2] > 1, "mask": mask, "lengths": importer.lengths}
        return ops.attention(move_axis(q, 1, 2), k, v, scale=scale, **options)

    # The attention op has neither a cap on its scores nor sinks, so these are spelled out.
    rows, heads, tokens, depth = q.shape
    context, groups = k.shape[1:3]
    products = ops.reshape(q, [rows, groups, -1, depth]) @ ops.transpose(k, [0, 2, 3, 1])
    scores = ops.reshape(widen(products), [rows, heads, tokens, context]) * scale
    scores = scores if cap is None else ops.tanh(scores / cap) * cap
    own = ops.reshape(ops.maximum(importer.positions, 0), [rows, 1, tokens, 1])
    seen = call.builder.iota("i32", [context]) <= own
    scores = ops.select(seen if mask is None else seen & mask, scores, -math.inf)
    if sinks is not None:
        sinks = ops.broadcast(ops.reshape(widen(sinks), [heads, 1, 1]), [rows, heads, tokens, 1])
        scores = ops.concat([scores, sinks], 3)
    weights = ops.convert(ops.slice(ops.softmax(scores), 3, 0, context), q.dtype)
    mixed = ops.reshape(weights, [rows, groups, -1, context]) @ move_axis(v, 1, 2)
    return move_axis(ops.reshape(mixed, [rows, heads, tokens, -1]), 1, 2)


def _require_plain_decoder(model: Any) -> None:
    config = model.config.get_text_config()
    others = set(getattr(config, "layer_types", None) or ()) - _ATTENDING_LAYERS
    if config.is_encoder_decoder or getattr(config, "add_cross_attention", False):
        raise Unsupported("it needs an encoder")
    if others or getattr(model, "_is_stateful", False):
        kinds = f" ({', '.join(sorted(others))})" if others else ""
        raise Unsupported(f"its layers keep other state than keys and values{kinds}")


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu()


class Tracer:
    """Its functions share their weights. It leaves the model as it was."""

    def __init__(self, model: Any, dtype: torch.dtype | None) -> None:
        """`dtype` replaces the type of the model's parameters."""
        self._model = model
        self._stored = weights_of(model)
        self._examples = [
            torch.empty(
                one.shape,
                dtype=dtype or one.dtype if self._is_cast(one) else one.dtype,
                device="meta",
            )
            for one in self._stored.values()
        ]
        with self._refusals():
            _require_plain_decoder(model)
            self._weights = [
                ops.Weight(name, numpy_type(one.dtype), one.shape, functools.partial(_on_host, one))
                for name, one in self._stored.items()
            ]

    @staticmethod
    def _is_cast(tensor: torch.Tensor) -> bool:
        """Buffers, such as the frequencies of a rotation, keep their precision."""
        return isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point()

    @contextlib.contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, Error) else str(error).partition("\n")[0]
            name = type(self._model).__name__
            raise Unsupported(f"{name} cannot generate here: {cause}") from error

    @contextlib.contextmanager
    def _replaced(self, tensors: Any, reading: _Reading) -> Iterator[None]:
        parts = list(self._model.modules())
        configs = [part.config for part in parts if hasattr(part, "config")]
        # A model's code may keep what it has computed, which would here be a meta tensor.
        tables: list[Any] = [*map(vars, (*parts, *configs)), *(part._buffers for part in parts)]
        saved = [table.copy() for table in tables]
        named = dict(zip(self._stored, tensors, strict=True))
        try:
            for part in parts:
                vars(part)["training"] = False
            for config in configs:
                vars(config).update(_attn_implementation_internal=_NAME, quadrel_reading=reading)
            with stateless._reparametrize_module(self._model, named, tie_weights=True):
                yield
        finally:
            for table, before in zip(tables, saved, strict=True):
                table.clear()
                table.update(before)

    def _graph(self, room: Room, tokens: int) -> Any:
        def last_logits(ids: Any, positions: Any, *tensors: Any) -> Any:
            # With no mask at all, the library would look for sequences that are packed together.
            given = {"position_ids": positions, "attention_mask": torch.ones_like(ids)}
            with self._replaced(tensors, _Reading(positions, room.context)):
                outputs = self._model(ids, **given, use_cache=False, logits_to_keep=1)
            return outputs.logits[:, -1]

        def decide(node: Any) -> Any:
            return _decided(node, [room.rows, tokens], room.context)

        shape = (room.rows, tokens)
        places = [torch.empty(shape, dtype=torch.int64, device="meta") for _ in range(2)]
        return record(last_logits, [*places, *self._examples], self._model, decide)

    def function(self, room: Room, tokens: int) -> tuple[_native.Model, list[Value]]:
        """A function that reads that many tokens of each row, and its resident parameters.

        Those are the `logits` of the last token, the likeliest next `token`, that token's
        `position`, and the caches. It also gives that token as its first output. A step, of one
        token, reads `token` at `position`. A longer function has two inputs before the others:
        `tokens` and their `positions`. The step of a batch has one, `advance`, which is 0 for a
        row that is not in use and else 1.
        """
        importer = _CacheImporter(type(self._model).__name__, room.context)
        builder, rows = importer.builder, room.rows
        with self._refusals():
            graph = self._graph(room, tokens)
            last = graph.graph.output_node().args[0][0].meta["val"]
            if tokens > 1:
                ids, places = (
                    builder.input(n, "i32", [rows, tokens]) for n in ("tokens", "positions")
                )
            elif rows > 1:
                advance = builder.input("advance", "i32", [rows])
            logits = builder.resident("logits", numpy_type(last.dtype), last.shape)
            token, position = (builder.resident(n, "i32", [rows]) for n in ("token", "position"))
            if tokens == 1:
                ids, places = (ops.reshape(one, [rows, 1]) for one in (token, position))
            importer.positions = places
            arguments = [ops.convert(one, "i64") for one in (ids, ops.maximum(places, 0))]
            for name, weight, example in zip(
                self._stored, self._weights, self._examples, strict=True
            ):
                builder.set_source(name)
                arguments.append(ops.convert(builder.constant(weight), numpy_type(example.dtype)))
            (scores,) = importer.run(graph, arguments)
            if not importer.caches:
                raise Unsupported("its attention does not go through the library's interface")
        builder.set_source("argmax")
        likeliest = ops.convert(ops.arg_reduce("max", scores, 1), "i32")
        builder.output("chosen", likeliest)
        builder.update(logits, scores)
        builder.update(token, likeliest)
        builder.update(position, position + advance if tokens == 1 < rows else importer.lengths)
        return builder.build(), [logits, token, position, *importer.caches]


def _decided(node: Any, shape: list[int], context: int) -> Any:
    """The number in a tensor that follows from the positions alone, if it is the same at both ends
    of the context. Rotations that are rescaled for long sequences ask for one.
    """

    def value_of(each: Any, position: int) -> Any:
        if each.op == "get_attr":
            return each.meta["val"]
        if each.op == "placeholder":
            if each.name != "argument1":
                raise Unsupported("its code branches on a tensor's values")
            return torch.full(shape, position)
        args, kwargs = torch.fx.node.map_arg(
            (each.args, each.kwargs), lambda x: value_of(x, position)
        )
        return each.target(*args, **({**kwargs, "device": "cpu"} if "device" in kwargs else kwargs))

    first, last = (value_of(node, position).item() for position in (0, context - 1))
    if first != last:
        raise Unsupported(f"its code changes within {context} tokens; give a shorter context")
    return first
