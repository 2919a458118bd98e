"""Runs an imported graph on PyTorch's tensors, on the simulator or on a GPU."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from quadrel import _native
from quadrel._device import Device
from quadrel._report import Report
from quadrel._session import InferenceSession
from quadrel.torch._importer import Importer
from quadrel.torch._layout import Layout
from quadrel.torch._values import host_array


class Port:
    """A tensor that a run reads or writes, with its axes in the order in which they lie."""

    def __init__(self, name: str, layout: Layout) -> None:
        self.name, self.layout = name, layout
        dense = torch.empty_permuted(layout.shape, layout.order, device="meta")
        self._strides = dense.stride()
        self.is_dense = all(
            a == b or n == 1
            for n, a, b in zip(layout.shape, self._strides, layout.strides, strict=True)
        )

    def allocate(self, device: torch.device) -> torch.Tensor:
        strides = self.layout.strides if self.is_dense else self._strides
        return torch.empty_strided(
            self.layout.shape, strides, dtype=self.layout.dtype, device=device
        )

    def is_ready(self, tensor: torch.Tensor, device: torch.device) -> bool:
        """Whether a run can read the tensor where it is."""
        return (
            self.is_dense
            and tensor.stride() == self.layout.strides
            and tensor.device == device
            and not (tensor.is_conj() or tensor.is_neg())
        )

    def dense(self, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
        if self.is_ready(tensor, device):
            return tensor
        return self.allocate(device).copy_(tensor.detach())


class SimulatorRunner:
    """`inputs` have the place of each among the arguments."""

    def __init__(
        self,
        model: _native.Model,
        options: Mapping[str, Any],
        inputs: Sequence[tuple[int, Port]],
        outputs: Sequence[Port],
        is_random: bool,
    ) -> None:
        self._session = InferenceSession(model, **options)
        self._inputs, self._outputs, self._is_random = inputs, outputs, is_random

    def run(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        host = torch.device("cpu")
        feed = {
            port.name: host_array(port.dense(arguments[i], host), port.layout)
            for i, port in self._inputs
        }
        if self._is_random:
            feed[Importer.KEY] = torch.randint(2**62, (), device=host).numpy()
        found = self._session.run([port.name for port in self._outputs], feed)
        results = [port.allocate(host) for port in self._outputs]
        for port, tensor, array in zip(self._outputs, results, found, strict=True):
            host_array(tensor, port.layout)[...] = array
        return results

    def report(self) -> Report:
        return self._session.report()


class GpuRunner:
    """As for PyTorch's own kernels, the order of the stream keeps the memory valid.

    A model has hundreds of weights, and its kernels may take less time than Python would to look at
    each. Dynamo's guards fix their layouts, so a call reads only the addresses of those in `fixed`.
    """

    def __init__(
        self,
        model: _native.Model,
        options: Mapping[str, Any],
        inputs: Sequence[tuple[int, Port]],
        outputs: Sequence[Port],
        is_random: bool,
        fixed: set[int],
    ) -> None:
        self._gpu = torch.device(options["device"]).index or 0
        self._device = torch.device("cuda", self._gpu)
        self._executable = Device(**options).compile(model)
        self._enqueue = self._executable._native.enqueue_at
        self._places = [i for i, _ in inputs]
        self._checked = [(at, port) for at, (i, port) in enumerate(inputs) if i not in fixed]
        self._outputs, self._is_random = outputs, is_random

    def run(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        tensors = [*map(arguments.__getitem__, self._places)]
        for at, port in self._checked:
            tensors[at] = port.dense(tensors[at], self._device)
        if self._is_random:
            tensors.append(torch.randint(2**62, (), device=self._device))
        results = [port.allocate(self._device) for port in self._outputs]
        self._enqueue(
            [*map(torch.Tensor.data_ptr, tensors)],
            [*map(torch.Tensor.data_ptr, results)],
            torch._C._cuda_getCurrentRawStream(self._gpu),
        )
        return results

    def report(self) -> Report:
        return self._executable.report()
