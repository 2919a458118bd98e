"""How the operators that have no rule become those that have."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import _decomp
from torch.nn import functional

from quadrel.torch._rules import has_rule

aten = torch.ops.aten


def _self_attention(
    query: Any, key: Any, value: Any, width: int, heads: int, *rest: Any, **named: Any
) -> Any:
    names = [
        "weight",
        "bias",
        "out_weight",
        "out_bias",
        "mask",
        "need_weights",
        "average_attn_weights",
        "mask_type",
    ]
    given = dict(zip(names, rest, strict=False)) | named
    parts = zip((query, key, value), given["weight"].chunk(3), given["bias"].chunk(3), strict=True)
    q, k, v = (
        functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts
    )
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    if (mask := given.get("mask")) is not None:
        is_padding = given.get("mask_type") == 1 and mask.dim() == 2
        scores = scores.masked_fill(
            (mask[:, None, None] if is_padding else mask).bool(), -torch.inf
        )
    shares = scores.softmax(-1)
    result = functional.linear(
        (shares @ v).transpose(1, 2).flatten(2), given["out_weight"], given["out_bias"]
    )
    if not given.get("need_weights", True):
        return result, None
    return result, shares.mean(1) if given.get("average_attn_weights", True) else shares


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any, **named: Any) -> Any:
    attention, (uses_gelu, norms_first, epsilon), norms, dense = (
        rest[:4],
        rest[4:7],
        rest[7:11],
        rest[11:15],
    )
    masking = dict(zip(["mask", "mask_type"], rest[15:], strict=False)) | named

    def attend(x: Any) -> Any:
        return _self_attention(x, x, x, width, heads, *attention, **masking, need_weights=False)[0]

    def expand(x: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *dense[:2])), *dense[2:])

    for block, (weight, bias) in ((attend, norms[:2]), (expand, norms[2:])):
        norm = functools.partial(
            functional.layer_norm, normalized_shape=[width], weight=weight, bias=bias, eps=epsilon
        )
        x = x + block(norm(x)) if norms_first else norm(x + block(x))
    return x


def _distances(a: Any, b: Any, power: float, _: Any) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), power, -1)


def _diagonal_scatter(x: Any, source: Any, *diagonal: int, **named: int) -> Any:
    """PyTorch's own decomposition writes in place."""
    places = torch.arange(x.numel(), device=x.device).view(x.shape).diagonal(*diagonal, **named)
    return x.flatten().index_put([places.flatten()], source.flatten().to(x.dtype)).view(x.shape)


def _renormalised_rows(table: Any, indices: Any, most: float, power: float) -> Any:
    rows = table[indices]
    sizes = torch.linalg.vector_norm(rows, power, -1, keepdim=True)
    return table.index_put(
        [indices], torch.where(sizes > most, rows * (most / (sizes + 1e-7)), rows)
    )


def _weight_norm_backward(gradient: Any, direction: Any, size: Any, norms: Any, axis: int) -> Any:
    others = [i for i in range(direction.dim()) if i != axis % direction.dim()]
    unit = direction / norms
    along = (gradient * unit).sum(others, keepdim=True) if others else gradient * unit
    return ((gradient - unit * along) * size / norms).to(direction.dtype), along.to(size.dtype)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {**_decomp.decomposition_table, **_decomp.core_aten_decompositions()}
    table[aten._native_multi_head_attention.default] = _self_attention
    table[aten._weight_norm_interface_backward.default] = _weight_norm_backward
    table[aten._cdist_forward.default] = _distances
    table[aten.diagonal_scatter.default] = _diagonal_scatter
    table[aten.embedding_renorm.default] = _renormalised_rows
    table[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    return {
        op: decompose
        for op, decompose in table.items()
        if isinstance(op, torch._ops.OpOverload)
        and op.namespace == "aten"
        and not op._schema.is_mutable
        and not has_rule(op)
    }
