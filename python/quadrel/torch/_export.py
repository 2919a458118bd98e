"""Traces a module to a functional graph of ATen operators. It runs once, on fake tensors.

This is PyTorch's own tracer, so it follows autograd and any module. `_record` is a quicker one.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx import traceback
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from quadrel._errors import Error, InputError, Unsupported
from quadrel.torch._decompositions import decompositions
from quadrel.torch._modules import following, weights_of


def arguments_of(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if inputs is None:
        raise InputError("a PyTorch module needs inputs: a tensor, a tuple or a dictionary")
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,), {}


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _safe_softmax(x: torch.Tensor, axis: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """PyTorch's own hides the NaN of a row with no keys from the result, but not its gradient."""
    is_empty = (x == -torch.inf).all(axis, keepdim=True)
    return x.masked_fill(is_empty, 0).softmax(axis, dtype).masked_fill(is_empty, 0)


@contextlib.contextmanager
def _borrowed(module: torch.nn.Module, modes: Mapping[torch.nn.Module, bool]) -> Iterator[None]:
    """Puts each part in its mode, and undoes what the trace does to its fields."""
    with contextlib.ExitStack() as undo:
        for part in module.modules():
            undo.callback(setattr, part, "__dict__", dict(part.__dict__))
            part.training = modes.get(part, False)
        yield


def _name_nodes(stack: Any) -> None:
    traceback.get_current_meta()["nn_module_stack"] = stack


def trace(
    module: torch.nn.Module,
    function: Callable[..., Sequence[Any]],
    examples: Sequence[torch.Tensor],
    modes: Mapping[torch.nn.Module, bool],
) -> Any:
    """The graph of a function that calls `module`. It takes dense tensors like the examples, which
    may be on any device. `modes` says which parts are in training.
    """
    gpus = [one.device for one in weights_of(module).values() if one.is_cuda]
    fake = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
    try:
        with (
            _borrowed(module, modes),
            following(module, _name_nodes),
            _compiling_state_context(),
            traceback.preserve_node_meta(),
            # With these libraries, a layer would be one operator that hides what it does.
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            torch.backends.cudnn.flags(enabled=False),
            torch.inference_mode(False),
            torch.no_grad(),
            enable_python_dispatcher(),
            fake,
        ):
            device = gpus[0] if gpus else "cpu"
            fakes = [torch.empty(one.shape, dtype=one.dtype, device=device) for one in examples]
            functional = dispatch_functionalize(function, FunctionalTensorMode())
            table = decompositions() | {torch.ops.aten._safe_softmax.default: _safe_softmax}
            graph = make_fx(functional, table, record_stack_traces=True)(*fakes)
    except Error:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Unsupported(f"PyTorch cannot trace this module: {cause}") from error
    graph.graph.eliminate_dead_code()
    return graph
