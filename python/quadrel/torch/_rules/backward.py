"""Backward operators that PyTorch does not decompose, as gradients of their forward operators."""

import functools
from typing import Any

import torch

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._rules.table import Call, rule


def _through(
    name: str, inputs: int, settings: int, call: Call, gradient: Value, *arguments: Any
) -> Any:
    """After its cotangent, a backward operator takes what its forward operator takes."""
    tensors = [ops.stop_gradient(one) for one in arguments[:inputs]]

    def forward(*examples: torch.Tensor) -> list[torch.Tensor]:
        return [getattr(torch.ops.aten, name)(*examples, *arguments[inputs : inputs + settings])]

    results = call.importer.trace(forward, tensors, call.layouts[1 : 1 + inputs])
    gradients = ops.vjp(results, [gradient], tensors)
    return gradients if isinstance(call.result, list) else gradients[0]


# How many tensors, and then how many other arguments, the forward operator takes.
_OPERATORS = {f"replication_pad{rank}d": (1, 1) for rank in (1, 2, 3)} | {"grid_sampler_2d": (2, 3)}
for _name, _counts in _OPERATORS.items():
    rule(f"{_name}_backward")(functools.partial(_through, _name, *_counts))
