"""The backend of torch.compile(model, backend="quadrel").

Dynamo hands over a graph whose arguments are the weights, the inputs and the open sizes. Each new
set of weights and sizes is exported to ONNX with those fixed, and gets a session of its own.
"""

import os
import tempfile
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from quadrel import _export
from quadrel._errors import Unsupported
from quadrel._session import InferenceSession

_MAX_VARIANTS = 16


def _is_weight(example: Any) -> bool:
    """Dynamo marks a module's buffers as static."""
    return isinstance(example, torch.nn.Parameter) or hasattr(example, "_dynamo_static_input_type")


def _key_of(value: Any, is_weight: bool) -> Hashable:
    if not isinstance(value, torch.Tensor):
        return value
    kind = (value.dtype, value.shape, value.device)
    if not is_weight:
        return kind
    return (kind, value.data_ptr(), value.stride(), 0 if value.is_inference() else value._version)


def _refuse_side_effects(graph: Any, arguments: Sequence[Any]) -> None:
    """Runs the graph on tensors that have no data, to see whether it writes to any."""
    mode = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
    with torch.inference_mode(False), torch.no_grad(), mode:
        fakes = [
            torch.empty_strided(a.shape, a.stride(), dtype=a.dtype, device=a.device)
            if isinstance(a, torch.Tensor)
            else a
            for a in arguments
        ]
        graph(*fakes)
    for node, fake in zip(graph.graph.find_nodes(op="placeholder"), fakes, strict=True):
        if isinstance(fake, torch.Tensor) and fake._version > 0:
            raise Unsupported(
                f"the code writes to {node.name} in place; Quadrel is for inference, so call "
                "eval() on the model, and return what changes"
            )


def _to_torch(value: Any, device: torch.device) -> torch.Tensor:
    if not isinstance(value, np.ndarray):
        return torch.from_dlpack(value).to(device)
    if value.dtype.type.__module__ == "numpy":
        return torch.from_numpy(value).to(device)
    # PyTorch has the types of ml_dtypes under the same names, but takes only their bytes.
    raw = torch.from_numpy(value.reshape(-1).view(np.uint8))
    return raw.view(getattr(torch, value.dtype.name)).reshape(value.shape).to(device)


class _Variant:
    def __init__(
        self, graph: Any, arguments: Sequence[Any], weights: list[bool], options: Mapping[str, Any]
    ) -> None:
        _refuse_side_effects(graph, arguments)
        # While a weight's storage lives, no other can take its address and pass for it.
        self._weights = [a.detach() for a, w in zip(arguments, weights, strict=True) if w]
        self._fed = [
            i for i, a in enumerate(arguments) if isinstance(a, torch.Tensor) and not weights[i]
        ]
        self._results: list[Any] = []
        model = self._trace(graph, arguments, weights)
        self._session = None
        if not model.graph.outputs:
            return
        self._folder = tempfile.TemporaryDirectory(prefix="quadrel-")
        path = os.path.join(self._folder.name, "compiled.onnx")
        _export.save(model, path)
        gpus = [a.device for a in arguments if isinstance(a, torch.Tensor) and a.is_cuda]
        device = options.get("device") or (str(gpus[0]) if gpus else "sim")
        self._on_gpu = device != "sim"
        self._session = InferenceSession(path, **{**options, "device": device})
        self._names = [port.name for port in self._session.get_inputs()]

    def _trace(self, graph: Any, arguments: Sequence[Any], weights: list[bool]) -> Any:
        """Also notes each result: a tensor's device, or a number."""
        names = [node.name for node in graph.graph.find_nodes(op="placeholder")]

        def body(*inputs: torch.Tensor) -> list[torch.Tensor]:
            given = dict(zip(self._fed, inputs, strict=True))
            given |= {i: module.get_buffer(names[i]) for i in range(len(names)) if weights[i]}
            results = graph(*(given.get(i, argument) for i, argument in enumerate(arguments)))
            tensors = [result for result in results if isinstance(result, torch.Tensor)]
            if any(isinstance(r, torch.SymInt | torch.SymFloat | torch.SymBool) for r in results):
                raise Unsupported("a number that it returns depends on a tensor's values")
            self._results = [r.device if isinstance(r, torch.Tensor) else r for r in results]
            return tensors

        module = _export.Function(body)
        for name, argument, is_weight in zip(names, arguments, weights, strict=True):
            if is_weight:
                module.register_buffer(name, argument.detach())
        return _export.to_onnx(module, tuple(arguments[i].detach() for i in self._fed), {})

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        if self._session is None:
            return list(self._results)
        inputs = [arguments[i].detach().contiguous() for i in self._fed]
        feed = dict(zip(self._names, [x if self._on_gpu else x.cpu() for x in inputs], strict=True))
        outputs = iter(self._session.run(None, feed))
        return [
            _to_torch(next(outputs), result) if isinstance(result, torch.device) else result
            for result in self._results
        ]


def backend(
    graph: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Any:
    """`options` are the keywords of InferenceSession."""
    weights = [_is_weight(example) for example in example_inputs]
    variants: dict[Hashable, _Variant] = {}
    lock = threading.Lock()

    def run(*arguments: Any) -> list[Any]:
        key = tuple(map(_key_of, arguments, weights))
        with lock:
            variant = variants.pop(key, None) or _Variant(graph, arguments, weights, options or {})
            variants[key] = variant
            if len(variants) > _MAX_VARIANTS:
                del variants[next(iter(variants))]
        return variant(arguments)

    return run
