"""Builds a function from a functional graph of ATen operators."""

import dataclasses
import math
import operator
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from quadrel import ops
from quadrel._errors import InputError, Unsupported
from quadrel.ops import Value
from quadrel.torch._decompositions import decompositions
from quadrel.torch._layout import SYMBOLIC, Layout, Sizes, low_bit_type, numpy_type
from quadrel.torch._rules import Call, rule_for
from quadrel.torch._values import Complex, Tensor, as_stored, from_stored, host_array, stored_form

# The compiler may look at a constant of up to this many elements while it plans.
SMALL = 1024


def _source_of(node: Any) -> str:
    """A name such as "/encoder/layer.0/addmm_3", from the module that the node came from."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = str([*stack.values()][-1][0]) if stack else ""
    words = re.findall(r"\w+", re.sub(r"^[LG]\[.*?\]|_modules", "", path))
    return (
        "".join(("." if word.isdigit() and i else "/") + word for i, word in enumerate(words))
        + f"/{node.name}"
    )


def _users_line(node: Any) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(tuple(torch.__path__))]
    return ", at {}:{}".format(*own[-1]) if own else ""


class Importer:
    KEY = "random key"

    def __init__(
        self, sizes: Sizes, name: str = "PyTorch graph", is_differentiated: bool = False
    ) -> None:
        # Whether the compiler will take the function's gradient.
        self.is_differentiated = is_differentiated
        self.sizes = sizes
        self.builder = ops.Builder(name)
        # By storage, the first tensor that lies in it.
        self.bases: dict[Hashable, tuple[Tensor, Layout]] = {}
        # By each log-softmax, its operand and its axis.
        self.logits: dict[Layout, tuple[Value, int]] = {}
        self._layouts: dict[Any, Any] = {}
        # By node, the names of the traced storages that it lies in.
        self._storages: dict[Any, dict[Hashable, Hashable]] = {}
        self._key: Value | None = None
        self._draws = 0
        # Within a branch, what it requires.
        self._requirements: list[Value] | None = None

    @property
    def is_random(self) -> bool:
        return self._key is not None

    def fresh_key(self) -> Value:
        if self._key is None:
            self._key = self.builder.input(self.KEY, "i64", [])
        self._draws += 1
        return ops.convert(self._key, "u64") + self._draws

    def require(self, condition: Value, message: str) -> None:
        if self._requirements is None:
            self.builder.require(condition, message)
        else:
            self._requirements.append(ops.reduce("min", condition))

    def parameter(self, name: str, layout: Layout, is_resident: bool) -> Tensor:
        declare = self.builder.resident if is_resident else self.builder.input
        return from_stored(declare(name, *stored_form(layout)), layout)

    def constant(self, name: str, tensor: torch.Tensor) -> Tensor:
        layout = self.sizes.of(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"))

        def load() -> Any:
            return host_array(
                tensor.detach().cpu().resolve_conj().resolve_neg().contiguous(), layout
            )

        if tensor.numel() <= SMALL and not (tensor.is_meta or is_fake(tensor)):
            return from_stored(self.builder.constant(load()), layout)
        return from_stored(self.builder.weight(name, *stored_form(layout), load), layout)

    def zeros(self, layout: Layout) -> Tensor:
        zeros = self.builder.full(numpy_type(layout.dtype), layout.shape, 0)
        return Complex(zeros, zeros) if layout.dtype.is_complex else zeros

    def result_layouts(self, module: Any) -> list[Any]:
        """Or the numbers themselves, for results that are no tensors."""
        return list(map_arg(module.graph.output_node().args[0], self.layout_of))

    def run(self, module: Any, arguments: Sequence[Any]) -> list[Any]:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op == "output":
                break
            try:
                layout = self.layout_of(node)
                if node not in values:
                    self.builder.set_source(_source_of(node))
                    values[node] = self._import(node, values)
            except (Unsupported, InputError) as error:
                raise Unsupported(f"{node.target}{_users_line(node)}: {error}") from None
            if isinstance(values[node], Tensor):
                self.bases.setdefault(layout.storage, (values[node], layout))
        return list(map_arg(module.graph.output_node().args[0], values.__getitem__))

    def trace(
        self, function: Callable[..., Any], values: Sequence[Value], layouts: Sequence[Layout]
    ) -> list[Value]:
        """Imports a function of tensors."""
        examples = [torch.empty(layout.shape, dtype=layout.dtype) for layout in layouts]
        with torch.inference_mode(False), torch.no_grad():
            module = make_fx(function, decompositions(), tracing_mode="fake")(*examples)
        bases, self.bases = self.bases, {}
        results = self.run(module, values)
        self.bases = bases
        return results

    def branch(
        self, condition: Value, modules: Sequence[Any], arguments: Sequence[Any]
    ) -> list[Value]:
        outer, bases = self._requirements, self.bases

        def body(module: Any) -> list[Value]:
            self._requirements, self.bases = [self.builder.full("bool", [], 1)], {}
            results = self.run(module, arguments)
            met = ops.concat([ops.reshape(one, [1]) for one in self._requirements], 0)
            return [*results, ops.reduce("min", met)]

        *results, is_met = ops.branch(condition, lambda: body(modules[0]), lambda: body(modules[1]))
        self._requirements, self.bases = outer, bases
        self.require(is_met, "an index or a divisor is out of range in torch.cond")
        return results

    def layout_of(self, node: Any) -> Any:
        """Arguments that shared a storage when they were traced need not in a later call. So a
        storage goes by the first node that lies in it, and each argument has its own.
        """
        if node not in self._layouts:
            is_held = node.op == "get_attr" and "val" not in node.meta
            traced = self.sizes.of(_attribute_of(node) if is_held else node.meta.get("val"))
            viewed = {
                storage: name
                for operand in reversed(node.all_input_nodes)
                for storage, name in self._storages[operand].items()
            }
            own = self._storages[node] = {}

            def renamed(one: Layout) -> Layout:
                own[one.storage] = viewed.get(one.storage, (node, one.storage))
                return dataclasses.replace(one, storage=own[one.storage])

            self._layouts[node] = pytree.tree_map_only(Layout, renamed, traced)
        return self._layouts[node]

    def _import(self, node: Any, values: dict[Any, Any]) -> Any:
        if node.op == "get_attr":
            held = _attribute_of(node)
            return self.constant(node.name, held) if isinstance(held, torch.Tensor) else held
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        if node.target is operator.getitem:
            return args[0][args[1]]
        result = self.layout_of(node)
        if isinstance(node.meta.get("val"), SYMBOLIC | int | float):
            return result
        if isinstance(result, Layout) and 0 in result.shape:
            return self.zeros(result)
        layouts = map_arg((node.args, node.kwargs), self.layout_of)
        call = Call(
            self, f"{node.target}{_users_line(node)}", result, _in_order(node.target, *layouts)
        )
        arguments = _in_order(node.target, args, kwargs)
        return self._fitted(rule_for(node.target, call)(call, *arguments), result)

    def _fitted(self, value: Any, layout: Any) -> Any:
        """A rule may leave its result wider, with axes of size 1, or not yet broadcast."""
        if isinstance(layout, list):
            return [self._fitted(*pair) for pair in zip(value, layout, strict=True)]
        if not isinstance(layout, Layout):
            return layout
        if value is None or 0 in layout.shape:
            return self.zeros(layout)

        def fit(part: Value) -> Value:
            shape = (
                ops.reshape if math.prod(part.shape) == math.prod(layout.shape) else ops.broadcast
            )
            return shape(ops.convert(part, numpy_type(layout.dtype)), layout.shape)

        if low_bit_type(layout.dtype) is not None:
            return from_stored(as_stored(fit(value), layout), layout)
        if not layout.dtype.is_complex:
            return fit(value)
        return (
            value
            if isinstance(value, Complex)
            else Complex(value, self.builder.full(value.dtype, [], 0))
        ).map(fit)


def _attribute_of(node: Any) -> Any:
    return operator.attrgetter(node.target)(node.graph.owning_module)


def _in_order(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Every argument of the operator's schema, with the defaults filled in."""
    if not isinstance(target, torch._ops.OpOverload):
        return list(args)
    rest = target._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(one.name, one.default_value) for one in rest)]
