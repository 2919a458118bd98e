from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from quadrel import _arrays, _gpu, _native, optim
from quadrel._errors import InputError
from quadrel._model import Model, ModelSource
from quadrel._options import Options, native_options, words_of
from quadrel._report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from quadrel.torch._training import TrainedModule


class TrainingOptions(Options, total=False):
    trainable: str | Sequence[str]
    micro_batch: int
    replicas: int
    stages: int
    recompute: Literal["auto", "off", "all"]
    max_grad_norm: float


_OWN_KEYWORDS = TrainingOptions.__optional_keys__ - Options.__optional_keys__


class Loss:
    """The loss of a step that may still be running. `float(loss)` waits for it."""

    def __init__(self, native: _native.Loss) -> None:
        self._native = native

    def __float__(self) -> float:
        return self._native.value()

    def item(self) -> float:
        return float(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(float(self), dtype)

    def __format__(self, specification: str) -> str:
        return format(float(self), specification)

    def __repr__(self) -> str:
        return repr(float(self))


def _native_training(optimizer: Any, keywords: Mapping[str, Any]) -> _native.TrainingOptions:
    if not isinstance(optimizer, optim.Optimizer | str):
        raise InputError(
            f"an optimizer is one of quadrel.optim, such as AdamW(), not {optimizer!r}"
        )
    if keywords.get("trainable") is not None and not keywords["trainable"]:
        raise InputError("trainable is empty, so there is nothing to train")
    own = {"optimizer": optimizer} if isinstance(optimizer, str) else optimizer._settings()
    native = _native.TrainingOptions()
    for name, value in (own | dict(keywords)).items():
        for word in [] if value is None else words_of(value):
            native.set(name, word)
    return native


class _Job:
    """A model and its options, as the library takes them."""

    def __init__(
        self, model: Any, optimizer: Any, keywords: Mapping[str, Any], needs_values: bool
    ) -> None:
        own = {name: value for name, value in keywords.items() if name in _OWN_KEYWORDS}
        self.training = _native_training(optimizer, own)
        self.source: Model | TrainedModule
        if isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ())):
            from quadrel.torch._training import TrainedModule

            self.source = TrainedModule(model, needs_values)
            self.native, defaults = self.source.take_native(), _native.Options()
        else:
            self.source = Model(model)
            self.native, defaults = (
                _native.Trainable(self.source.native),
                self.source.native.options(),
            )
        rest = {name: value for name, value in keywords.items() if name not in own}
        self.options = native_options(rest, defaults)

    def examples(self, inputs: Any) -> dict[str, Any]:
        source = self.source
        return source.feed(inputs) if isinstance(source, Model) else source.placeholders(inputs)


def check_step(model: Any, inputs: Any, optimizer: Any, keywords: Mapping[str, Any]) -> Report:
    job = _Job(model, optimizer, keywords, needs_values=False)
    return Report(_native.check_step(job.native, job.training, job.options, job.examples(inputs)))


class TrainingSession:
    """Trains an ONNX model or a PyTorch module, whose first output is the loss.

    The weights are copied, and stay on the device with the optimiser's state. Each new set of input
    shapes compiles one program for the whole step. A step that fails changes nothing.
    """

    def __init__(
        self,
        model: ModelSource | Callable[..., Any],
        optimizer: optim.Optimizer | str = "adamw",
        **options: Unpack[TrainingOptions],
    ) -> None:
        job = _Job(model, optimizer, options, needs_values=True)
        if not isinstance(job.source, Model) and options.get("seed") is None:
            # So that torch.manual_seed makes a run repeat.
            seed = sys.modules["torch"].randint(2**62, (), device="cpu").item()
            job.options.change({"seed": words_of(seed)})
        self._is_on_gpu = job.options.device != "sim"
        self._source = job.source
        self._session = _native.TrainingSession(job.native, job.training, job.options)
        self._lock = threading.Lock()

    def step(self, inputs: Any, *, lr: float | None = None) -> Loss:
        """Takes one step on a whole batch: a dictionary, or for a module a tuple too.

        `lr` holds for this step. A GPU does not wait for the step, which follows the current
        stream of any inputs that are on it.
        """
        rate = None if lr is None else float(lr)
        with self._lock:
            named = inputs if isinstance(self._source, Model) else self._source.feed(inputs)
            if not isinstance(named, Mapping):
                raise InputError("inputs are a dictionary from each input's name to its value")
            on_gpu = {k: v for k, v in named.items() if self._is_on_gpu and _gpu.is_on_gpu(v)}
            on_host = self._host_arrays({k: v for k, v in named.items() if k not in on_gpu})
            stream = _gpu.current_stream([*on_gpu.values()])
            arrays = {name: _gpu.to_native(name, one, stream) for name, one in on_gpu.items()}
            return Loss(self._session.enqueue(arrays, stream, on_host, rate))

    def _host_arrays(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(self._source, Model):
            return {k: v for k, v in self._source.feed(inputs).items() if v is not None}
        return {name: _arrays.to_native(name, one.cpu(), None) for name, one in inputs.items()}

    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies, in the model's own names, types and layouts. For a module, its state_dict."""
        arrays = {name: _arrays.from_native(one) for name, one in self._session.weights().items()}
        if isinstance(self._source, Model):
            return arrays
        return {name: arrays[own] for name, own in self._source.names.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the weights, the optimiser's state, the step and the random state, atomically."""
        self._session.save(os.fsencode(path))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """A file that is damaged, or is of another model or optimiser, changes nothing."""
        self._session.restore(os.fsencode(path))

    @property
    def step_count(self) -> int:
        """How many steps it has taken, those of a restored checkpoint included."""
        return self._session.step_count()

    @property
    def loss_scale(self) -> float:
        """What the loss is multiplied by, if the step works in f16."""
        return self._session.loss_scale()

    @property
    def compile_count(self) -> int:
        """How many programs the session has compiled, or loaded from the cache."""
        return self._session.compile_count()

    def report(self) -> Report:
        """The report of the last step, or of the last DoesNotFit."""
        return Report(self._session.report())
