"""Records one call on meta tensors as a functional graph of ATen operators.

A generator traces its model several times before its first token, so it uses this and not
`_export.trace`. This has no gradients and no fake tensors, and works out a result's type once for
all the calls of an operator on like operands. So repeated layers cost only their Python.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from quadrel._errors import Unsupported
from quadrel.torch._decompositions import decompositions
from quadrel.torch._modules import following
from quadrel.torch._rules import has_rule

aten = torch.ops.aten


def _signature(argument: Any) -> tuple[Any, ...]:
    if isinstance(argument, torch.Tensor):
        return argument.dtype, argument.shape, argument.stride(), argument.is_meta
    if isinstance(argument, list | tuple):
        return tuple(map(_signature, argument))
    return type(argument), argument


def _like(result: Any) -> Any:
    if isinstance(result, torch.Tensor):
        return torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device="meta")
    return type(result)(map(_like, result)) if isinstance(result, list | tuple) else result


@functools.cache
def _decomposition_of(op: Any) -> Callable[..., Any] | None:
    is_composite = op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    return op.decompose if is_composite and not has_rule(op) else decompositions().get(op)


class _Recorder(TorchDispatchMode):
    def __init__(self, decide: Callable[[Any], Any]) -> None:
        super().__init__()
        self.root = torch.nn.Module()
        self.graph = torch.fx.Graph(self.root)
        self.module_stack: Any = None
        self._decide = decide
        # By a tensor's id. The node keeps the tensor alive.
        self._nodes: dict[int, Any] = {}
        self._results: dict[Hashable, Any] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the mode would import Dynamo, which takes seconds."""
        return False

    def note(self, node: Any, value: Any) -> Any:
        node.meta["val"] = value
        node.meta["nn_module_stack"] = self.module_stack
        if isinstance(value, torch.Tensor):
            self._nodes[id(value)] = node
        elif isinstance(value, list | tuple):
            for i, part in enumerate(value):
                self.note(self.graph.call_function(operator.getitem, (node, i)), part)
        return node

    def node_of(self, argument: Any) -> Any:
        if not isinstance(argument, torch.Tensor):
            return argument
        if id(argument) not in self._nodes:
            if argument.is_meta:
                raise Unsupported("its code makes a tensor whose values cannot be followed")
            name = f"constant{len(self._nodes)}"
            setattr(self.root, name, argument)
            self.note(self.graph.create_node("get_attr", name), argument)
        return self._nodes[id(argument)]

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is aten._local_scalar_dense.default:
            return self._decide(self.node_of(args[0])) if args[0].is_meta else op(*args)
        if op is aten.copy_.default and self.node_of(args[0]).op == "placeholder":
            return args[0]
        if decompose := _decomposition_of(op):
            with self:
                result = decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if op.is_view:
            result = op(*args, **kwargs)
        else:
            key = op, _signature(args), _signature([*kwargs.items()])
            result = _like(self._results[key]) if key in self._results else op(*args, **kwargs)
            if isinstance(result, torch.Tensor) and not result.is_meta:
                # Arithmetic on constants, which the caller may go on to read.
                return result
            self._results[key] = result
        operands = map_aggregate((args, kwargs), self.node_of)
        self.note(
            self.graph.create_node("call_function", op, *operands, op.overloadpacket.__name__),
            result,
        )
        return result


class _KeepsLiterals(TorchFunctionMode):
    """A tensor that is made from numbers on the meta device would lose them."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")) == "meta":
            given = args[0]
            if not (isinstance(given, torch.Tensor) and given.is_meta):
                return function(*args, **kwargs | {"device": "cpu"}).to("meta")
        return function(*args, **kwargs)


def record(
    function: Callable[..., torch.Tensor],
    arguments: Sequence[torch.Tensor],
    module: torch.nn.Module,
    decide: Callable[[Any], Any],
) -> Any:
    """Gives a module with a `graph`, whose nodes are named after the parts of `module`.

    Writes to the arguments last only for the call. Where the code asks for the number in a tensor,
    it gets what `decide` says of that node.
    """
    recorder = _Recorder(decide)
    for i, argument in enumerate(arguments):
        recorder.note(recorder.graph.placeholder(f"argument{i}"), argument)
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        following(module, functools.partial(setattr, recorder, "module_stack")),
        _KeepsLiterals(),
        recorder,
    ):
        result = torch.func.functionalize(function)(*arguments)
    recorder.graph.output([recorder.node_of(result)])
    recorder.root.graph = recorder.graph
    return recorder.root
