"""A module as a model that `check` can size. Its weights are never read."""

import copy
from typing import Any

import torch
from torch.utils import _pytree as pytree

from quadrel import _native
from quadrel.torch._export import arguments_of, tensors_in, trace
from quadrel.torch._importer import Importer
from quadrel.torch._layout import Sizes
from quadrel.torch._modules import weights_of
from quadrel.torch._values import as_stored


def _held_tensors(tree: Any, seen: set[int]) -> list[torch.Tensor]:
    """Those in the attributes of objects, such as a cache of keys and values."""
    held = []
    for leaf in pytree.tree_leaves(tree):
        if id(leaf) not in seen:
            seen.add(id(leaf))
            if isinstance(leaf, torch.Tensor):
                held.append(leaf)
            elif not callable(leaf):
                held += _held_tensors(dict(getattr(leaf, "__dict__", {})), seen)
    return held


def model_of(module: torch.nn.Module, inputs: Any) -> _native.Model:
    args, kwargs = arguments_of(inputs)
    weights, tensors = weights_of(module), _held_tensors((args, kwargs), set())

    def forward(*given: torch.Tensor) -> list[torch.Tensor]:
        stand_ins = dict(zip(map(id, tensors), given[len(weights) :], strict=True))
        arguments = copy.deepcopy((args, kwargs), stand_ins)
        own = dict(zip(weights, given, strict=False))
        return tensors_in(torch.func.functional_call(module, own, *arguments))

    graph = trace(module, forward, [*weights.values(), *tensors], {})
    importer = Importer(Sizes(), type(module).__name__)
    names = {id(one): f"input{i}" for i, one in enumerate(tensors_in((args, kwargs)))}
    names |= {id(one): name for name, one in kwargs.items()}
    values = [importer.constant(name, one) for name, one in weights.items()]
    placeholders = graph.graph.find_nodes(op="placeholder")[len(weights) :]
    for i, (tensor, node) in enumerate(zip(tensors, placeholders, strict=True)):
        # What an object holds stays on the device from one call to the next.
        is_held = id(tensor) not in names and tensor.numel() > 0
        name = names.get(id(tensor), f"held{i}")
        values.append(importer.parameter(name, importer.layout_of(node), is_held))
    results = zip(importer.run(graph, values), importer.result_layouts(graph), strict=True)
    for i, result in enumerate(results):
        importer.builder.output(f"output{i}", as_stored(*result))
    return importer.builder.build()
