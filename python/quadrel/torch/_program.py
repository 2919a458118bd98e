"""Runs one ATen graph, compiled for each set of sizes."""

import operator
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch

from quadrel._errors import Error
from quadrel._report import Report
from quadrel.torch._importer import Importer
from quadrel.torch._layout import Layout, Sizes
from quadrel.torch._runners import GpuRunner, Port, SimulatorRunner
from quadrel.torch._values import as_stored

_MOST_VARIANTS = 64
# The sizes of the arguments, and which tensors the frozen weights are.
_Key = tuple[tuple[Any, ...], tuple[int, ...]]
_latest: list[SimulatorRunner | GpuRunner] = []


def report() -> Report:
    """The report of the last compiled graph that ran, which may be a backward one."""
    if not _latest:
        raise Error("no compiled PyTorch code has run yet")
    return _latest[0].report()


class _Variant:
    """The graph at one set of sizes.

    A run gives one tensor for each storage that the results lie in. The results are views of
    those and of the arguments, so they have eager's strides, and alias as they do there.
    """

    def __init__(self, program: "Program", arguments: Sequence[Any]) -> None:
        placeholders = program.placeholders
        importer = Importer(Sizes([node.meta.get("val") for node in placeholders], arguments))
        traced = [node.meta.get("val") for node in program.module.graph.nodes]
        gpus = [one.device for one in traced if isinstance(one, torch.Tensor) and one.is_cuda]
        name = program.options.get("device") or (str(gpus[0]) if gpus else "sim")
        self._device = torch.device("cpu" if name == "sim" else name)
        self.is_on_gpu = name != "sim"
        if self.is_on_gpu and self._device.index is None:
            self._device = torch.device("cuda", 0)

        self._inputs: list[tuple[int, Port]] = []
        self._fixed: set[int] = set()
        # While a frozen weight lives, no other tensor can take its address and pass for it.
        self._frozen: list[torch.Tensor] = []
        self._arguments: dict[Hashable, tuple[int, Layout]] = {}
        values = [self._argument(importer, program, i, one) for i, one in enumerate(arguments)]
        importer.run(program.module, values)
        self._results = importer.result_layouts(program.module)

        self._outputs: dict[Hashable, Port] = {}
        for result in self._results:
            if (
                isinstance(result, Layout)
                and result.storage not in self._arguments
                and result.storage not in self._outputs
            ):
                value, layout = importer.bases[result.storage]
                port = self._outputs[result.storage] = Port(f"result{len(self._outputs)}", layout)
                importer.builder.output(port.name, as_stored(value, layout))
        self._runner: SimulatorRunner | GpuRunner | None = None
        if self._outputs:
            model, options = importer.builder.build(), {**program.options, "device": name}
            ports = self._inputs, [*self._outputs.values()], importer.is_random
            self._runner = (
                GpuRunner(model, options, *ports, self._fixed)
                if self.is_on_gpu
                else SimulatorRunner(model, options, *ports)
            )

    def _argument(self, importer: Importer, program: "Program", index: int, given: Any) -> Any:
        if not isinstance(given, torch.Tensor):
            return given
        node = program.placeholders[index]
        layout = importer.layout_of(node)
        self._arguments[layout.storage] = index, layout
        if node.name in program.frozen:
            self._frozen.append(given.detach())
            return importer.constant(node.name, given)
        if not node.users or given.numel() == 0:
            return importer.zeros(layout)
        port = Port(node.name, layout)
        self._inputs.append((index, port))
        is_weight = node.name in program.weights
        if is_weight and port.is_ready(given, self._device):
            self._fixed.add(index)
        return importer.parameter(node.name, layout, is_weight)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        bases, made = {}, []
        if self._runner is not None:
            made = self._runner.run(arguments)
            _latest[:] = [self._runner]
        for (storage, port), tensor in zip(self._outputs.items(), made, strict=True):
            bases[storage] = (_laid_out(tensor, port.layout), port.layout)
        results = []
        for result in self._results:
            if not isinstance(result, Layout):
                results.append(result)
            elif result.storage in bases:
                results.append(_view(*bases[result.storage], result))
            else:
                index, layout = self._arguments[result.storage]
                results.append(_view(_laid_out(arguments[index], layout), layout, result))
        return results


def _laid_out(tensor: torch.Tensor, layout: Layout) -> torch.Tensor:
    """The tensor itself if it has those strides, and otherwise a copy that has."""
    strides = zip(layout.shape, tensor.stride(), layout.strides, strict=True)
    if tensor.device == layout.device and all(a == b or n <= 1 for n, a, b in strides):
        return tensor
    copy = torch.empty_strided(
        layout.shape, layout.strides, dtype=layout.dtype, device=layout.device
    )
    distinct = tuple(slice(1 if stride == 0 else None) for stride in layout.strides)
    copy[distinct].copy_(tensor[distinct])
    return copy


def _view(base: torch.Tensor, traced: Layout, wanted: Layout) -> torch.Tensor:
    if wanted == traced:
        return base
    shift = (base.storage_offset() - traced.offset) * traced.dtype.itemsize // wanted.dtype.itemsize
    offset = max(wanted.offset + shift, 0)
    if wanted.dtype == traced.dtype:
        view = base.as_strided(wanted.shape, wanted.strides, offset)
        conjugates, negates = wanted.is_conj != traced.is_conj, wanted.is_neg != traced.is_neg
    else:
        view = base.new_empty(0, dtype=wanted.dtype)
        view.set_(base.untyped_storage(), offset, wanted.shape, wanted.strides)
        conjugates, negates = wanted.is_conj, wanted.is_neg
    view = view.conj() if conjugates else view
    return torch._neg_view(view) if negates else view


class Program:
    """What AOTAutograd calls. It takes its arguments as one list."""

    def __init__(
        self, module: Any, options: Mapping[str, Any], weights: set[str], frozen: set[str]
    ) -> None:
        self.module, self.options, self.weights, self.frozen = module, options, weights, frozen
        self._boxed_call = True
        self.placeholders = module.graph.find_nodes(op="placeholder")
        traced = [node.meta.get("val") for node in self.placeholders]
        # Dynamo's guards fix everything else about the arguments.
        self._open = [
            i
            for i, one in enumerate(traced)
            if not isinstance(one, torch.Tensor) or one._has_symbolic_sizes_strides
        ]
        self._folded = [i for i, node in enumerate(self.placeholders) if node.name in frozen]
        self._variants: dict[_Key, _Variant] = {}
        self._lock = threading.Lock()
        # Set if the last two calls had one key, and ran on a GPU.
        self._likely: tuple[_Key, _Variant] | None = None

    def __call__(self, arguments: list[Any]) -> list[Any]:
        sizes = tuple(_sizes_of(arguments[i]) for i in self._open) if self._open else ()
        # To look at hundreds of frozen weights takes a good part of a run, so it is done while the
        # GPU runs. A variant changes none of its arguments, so a wrong guess only wastes that run.
        likely = self._likely
        guess = likely[1](arguments) if likely is not None and likely[0][0] == sizes else None
        key = sizes, _identity_of([*map(arguments.__getitem__, self._folded)])
        if guess is not None and likely is not None and likely[0] == key:
            return guess
        with self._lock:
            is_repeat = key == next(reversed(self._variants), None)
            variant = self._variants.pop(key, None) or _Variant(self, arguments)
            self._variants[key] = variant
            if len(self._variants) > (self.options.get("max_variants") or _MOST_VARIANTS):
                del self._variants[next(iter(self._variants))]
            self._likely = (key, variant) if is_repeat and variant.is_on_gpu else None
        return variant(arguments)


def _sizes_of(argument: Any) -> Any:
    is_tensor = isinstance(argument, torch.Tensor)
    return (argument.shape, argument.stride(), argument.storage_offset()) if is_tensor else argument


def _identity_of(weights: list[torch.Tensor]) -> tuple[int, ...]:
    """It changes if another graph writes to a buffer that this one has frozen."""
    try:
        versions = [*map(operator.attrgetter("_version"), weights)]
    except RuntimeError:
        # A tensor that was made in inference mode counts no writes.
        versions = [one._version for one in weights if not one.is_inference()]
    return (*map(torch.Tensor.data_ptr, weights), *versions)
