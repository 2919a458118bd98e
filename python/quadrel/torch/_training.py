"""A module as a model that a TrainingSession can train.

Mostly only the forward pass is traced, and the compiler takes its gradient. That would be wrong for
a module that detaches a tensor, has a hook or a Function of its own, or uses an operator whose
gradient PyTorch defines apart from its formula. For such a module PyTorch's backward pass is traced
too.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from quadrel import _arrays, _native, ops
from quadrel._errors import InputError, Unsupported
from quadrel.torch._export import arguments_of, tensors_in, trace
from quadrel.torch._importer import SMALL, Importer
from quadrel.torch._layout import Sizes, numpy_type
from quadrel.torch._modules import weights_of

# The nodes of autograd whose gradient equals that of what the operator is imported as, at every
# finite input.
_PLAIN_NODES = re.compile(
    """torch::autograd::AccumulateGrad | ( Abs|Add|Cos|Div|Erf|Exp|Log|Mul|Neg|Pow|Rsqrt|Rsub|Sin
    |Sqrt|Sub|Gelu|LeakyRelu|Relu|Sigmoid|Silu|Tanh|MaskedFill|Where|Mean|Sum|Addmm|Baddbmm|Bmm|Dot
    |Mm|Mv|Convolution|Alias|Cat|Clone|ConstantPadNd|Expand|Flip|Permute|Repeat|ReshapeAlias|Roll
    |Select|Slice|Split|SplitWithSizes|Squeeze|Stack|T|ToCopy|Transpose|Unbind|UnsafeView|Unsqueeze
    |View|Embedding|Gather|Index|IndexSelect|AdaptiveAvgPool2D|AvgPool2D|MaxPool2DWithIndices
    |NativeBatchNorm\\w*|NativeGroupNorm|NativeLayerNorm|FusedRmsNorm|NativeDropout|LogSoftmax
    |SafeSoftmax|Softmax|MseLoss|NllLoss|NllLoss2D|ScaledDotProduct\\w+ ) Backward\\d""",
    re.VERBOSE,
)


def _has_plain_gradient(loss: torch.Tensor) -> bool:
    seen: set[Any] = {None}
    pending: list[Any] = [loss.grad_fn]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            is_own = isinstance(node, torch.autograd.function.BackwardCFunction)
            is_scaled = getattr(node, "_saved_scale_grad_by_freq", False)
            if is_own or is_scaled or not _PLAIN_NODES.fullmatch(node.name()):
                return False
            pending += [earlier for earlier, _ in node.next_functions]
    return True


class _Interference(TorchDispatchMode):
    """Notices a tensor that has a gradient, and has a hook or is read under no_grad."""

    supports_higher_order_operators = True
    is_found = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for one in tensors_in(args):
            if one.requires_grad and (one._backward_hooks or not torch.is_grad_enabled()):
                self.is_found = True
        return func(*args, **(kwargs or {}))


def _placeholder(tensor: torch.Tensor) -> _native.Array:
    return _native.Array.placeholder(_arrays.code_of(numpy_type(tensor.dtype)), tensor.shape)


def _copy_of(name: str, weight: torch.Tensor, is_needed: bool) -> _native.Array:
    if weight.is_complex() or weight.dtype.itemsize != numpy_type(weight.dtype).itemsize:
        raise Unsupported(f"the weight {name!r} is of {weight.dtype}, which cannot be in training")
    if weight.is_meta and is_needed:
        raise InputError(f"the weight {name!r} is on the meta device, and has no values to train")
    if weight.is_meta or (weight.numel() > SMALL and not is_needed):
        return _placeholder(weight)
    copy = weight.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    return _arrays.to_native(name, copy, None)


class _Tracer:
    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._modes = {part: part.training for part in module.modules()}
        weights = weights_of(module)
        self._weights = {name: one.detach().to("meta") for name, one in weights.items()}
        # By each weight that is trained.
        self._hooks = {
            name: list((one._backward_hooks or {}).values())
            for name, one in weights.items()
            if one.requires_grad
        }
        # Of the step being taken: its arguments' tree and leaves, and its tensors by name.
        self.call: tuple[Any, list[Any], dict[str, torch.Tensor]]

    def _run(self, weights: dict[str, Any], tensors: list[torch.Tensor]) -> torch.Tensor:
        tree, leaves, _ = self.call
        given = iter(tensors)
        arguments = [next(given) if leaf is torch.Tensor else leaf for leaf in leaves]
        for name, hooks in self._hooks.items():
            weights[name].requires_grad_()
            for hook in hooks:
                weights[name].register_hook(hook)
        outputs = torch.func.functional_call(
            self._module, weights, *pytree.tree_unflatten(arguments, tree)
        )
        if not tensors_in(outputs):
            raise InputError("the module's first output is the loss, and it gives no tensor")
        return tensors_in(outputs)[0]

    def _trace(self, examples: list[torch.Tensor], with_backward: bool) -> tuple[Any, bool]:
        """A graph from (the loss scale, weights, inputs) to (loss, weights, perhaps gradients), and
        whether the compiler can take its gradient.
        """
        is_plain = True

        @torch.enable_grad()
        def step(scale: torch.Tensor, *given: torch.Tensor) -> list[Any]:
            nonlocal is_plain
            weights = dict(zip(self._weights, given, strict=False))
            trained = [weights[name] for name in self._hooks]
            with _Interference() as interference:
                loss = self._run(weights, list(given[len(weights) :]))
            is_plain = not interference.is_found and _has_plain_gradient(loss)
            gradients: Any = []
            if with_backward and loss.requires_grad and loss.numel() == 1:
                with torch.autograd.set_multithreading_enabled(False):
                    gradients = torch.autograd.grad(loss * scale, trained, allow_unused=True)
            return [loss, *weights.values(), *gradients]

        scale = torch.empty((), dtype=torch.float32)
        graph = trace(self._module, step, [scale, *self._weights.values(), *examples], self._modes)
        detach = torch.ops.aten.detach.default
        return graph, is_plain and not graph.graph.find_nodes(op="call_function", target=detach)

    def __call__(self, shapes: Mapping[str, list[int]]) -> _native.Model:
        inputs = {
            name: torch.empty(shapes[name], dtype=one.dtype, device="meta")
            for name, one in self.call[2].items()
        }
        graph, is_plain = self._trace([*inputs.values()], with_backward=False)
        if not is_plain:
            graph, _ = self._trace([*inputs.values()], with_backward=True)
        importer = Importer(Sizes(), type(self._module).__name__, is_differentiated=is_plain)
        builder = importer.builder
        values = [builder.input("loss scale", "f32", [])]
        for name, one in self._weights.items():
            # The session has the values, by name.
            weight = builder.weight(name, numpy_type(one.dtype), one.shape, lambda: np.empty(0))
            values.append(weight if name in self._hooks else ops.stop_gradient(weight))
        values += [
            builder.input(name, numpy_type(one.dtype), one.shape) for name, one in inputs.items()
        ]
        loss, *results = importer.run(graph, values)
        gradients = results[len(self._weights) :]
        builder.output("loss", loss if is_plain else ops.stop_gradient(loss))
        before = graph.graph.find_nodes(op="placeholder")[1:]
        after = graph.graph.output_node().args[0][1:]
        for name, old, new, value in zip(self._weights, before, after, results, strict=False):
            if old is not new and name in self._hooks:
                raise Unsupported(f"the forward pass writes to {name!r}, which is also trained")
            if old is not new:
                builder.output(name, value)
        for name, gradient in zip(self._hooks, gradients, strict=False):
            if gradient is not None:
                builder.output(f"{name}.grad", gradient)
        return builder.build()


class TrainedModule:
    """Copies the module's weights, and leaves the module as it is."""

    def __init__(self, module: torch.nn.Module, needs_values: bool) -> None:
        weights = weights_of(module)
        self._tracer = _Tracer(module)
        self._first: dict[str, _native.Array] = {
            name: _copy_of(name, one, needs_values) for name, one in weights.items()
        }
        names = {id(one): name for name, one in weights.items()}
        # From each name in the module's state_dict to the weight that it is.
        self.names = {
            name: names[id(one)]
            for name, one in module.state_dict(keep_vars=True).items()
            if id(one) in names
        }
        self._forms: list[Any] = []

    def take_native(self) -> _native.Trainable:
        first, self._first = self._first, {}
        return _native.Trainable(first, self._tracer)

    def feed(self, inputs: Any) -> dict[str, torch.Tensor]:
        """The tensors of a step, by name. A trace that follows is of these arguments."""
        arguments = pytree.tree_map_only(np.ndarray, torch.as_tensor, arguments_of(inputs))
        paths, tree = pytree.tree_flatten_with_path(arguments)
        leaves = [torch.Tensor if isinstance(one, torch.Tensor) else one for _, one in paths]
        if (tree, leaves) not in self._forms:
            self._forms.append((tree, leaves))
        # The session knows a step by its inputs, so their names tell the other arguments apart.
        form = self._forms.index((tree, leaves))
        suffix = f"#{form}" if form else ""
        tensors = {
            f"{path[1].key if path[0].idx and len(path) == 2 else f'input{i}'}{suffix}": one
            for i, (path, one) in enumerate(paths)
            if isinstance(one, torch.Tensor)
        }
        self._tracer.call = tree, leaves, tensors
        return tensors

    def placeholders(self, inputs: Any) -> dict[str, _native.Array]:
        return {name: _placeholder(one) for name, one in self.feed(inputs).items()}
