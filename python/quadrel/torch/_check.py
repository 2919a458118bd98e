"""A module as a model that `check` can size. Its weights are never read."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from quadrel import _native
from quadrel._errors import InputError, Unsupported
from quadrel.torch._decompositions import decompositions
from quadrel.torch._importer import Importer
from quadrel.torch._layout import Sizes
from quadrel.torch._rules import has_rule
from quadrel.torch._values import as_stored


def _tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _held_tensors(tree: Any, seen: set[int]) -> list[torch.Tensor]:
    """Those in the attributes of objects, such as a cache of keys and values."""
    held = []
    for leaf in pytree.tree_leaves(tree):
        if id(leaf) not in seen:
            seen.add(id(leaf))
            is_tensor = isinstance(leaf, torch.Tensor)
            held += (
                [leaf]
                if is_tensor
                else []
                if callable(leaf)
                else _held_tensors(dict(getattr(leaf, "__dict__", {})), seen)
            )
    return held


class _Flat(torch.nn.Module):
    """Takes and gives tensors alone, as torch.export wants."""

    def __init__(self, module: torch.nn.Module, inputs: Any, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        self.wrapped = module
        self._with: Callable[[Any], Any] = lambda given: copy.deepcopy(
            inputs, dict(zip(map(id, tensors), given, strict=True))
        )

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        args, kwargs = self._with(tensors)
        return _tensors_in(self.wrapped(*args, **kwargs))


def _export(module: torch.nn.Module, inputs: Any, tensors: list[torch.Tensor]) -> Any:
    modes = {part: part.training for part in module.modules()}
    table = {
        op: how for op, how in torch.export.default_decompositions().items() if not has_rule(op)
    }
    try:
        with torch.no_grad():
            program = torch.export.export(
                _Flat(module.eval(), inputs, tensors), tuple(tensors), strict=False
            )
            return program.run_decompositions(table | decompositions())
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Unsupported(f"PyTorch cannot trace this module: {cause}") from error
    finally:
        for part, mode in modes.items():
            part.training = mode


def model_of(module: torch.nn.Module, inputs: Any) -> _native.Model:
    if inputs is None:
        raise InputError("a PyTorch module needs example inputs: a tensor, a tuple or a dictionary")
    kwargs = dict(inputs) if isinstance(inputs, Mapping) else {}
    args = () if kwargs else tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
    tensors = _held_tensors((args, kwargs), set())
    program = _export(module, (args, kwargs), tensors)

    importer = Importer(Sizes(), type(module).__name__)
    names = {id(one): f"input{i}" for i, one in enumerate(_tensors_in((args, kwargs)))}
    names |= {id(one): name for name, one in kwargs.items()}
    given, weights, values = iter(tensors), program.state_dict | program.constants, []
    for spec in program.graph_signature.input_specs:
        if spec.kind != InputKind.USER_INPUT:
            values.append(
                importer.constant(spec.target.removeprefix("wrapped."), weights[spec.target])
            )
            continue
        tensor = next(given)
        # What an object holds stays on the device from one call to the next.
        is_held = id(tensor) not in names and tensor.numel() > 0
        values.append(
            importer.parameter(
                names.get(id(tensor), spec.arg.name), importer.sizes.of(tensor), is_held
            )
        )
    results = importer.run(program.graph_module, values)
    layouts = importer.result_layouts(program.graph_module)
    for i, spec in enumerate(program.graph_signature.output_specs):
        if spec.kind == OutputKind.USER_OUTPUT:
            importer.builder.output(f"output{i}", as_stored(results[i], layouts[i]))
    return importer.builder.build()
