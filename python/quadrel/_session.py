from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from quadrel import _arrays, _gpu, _native, _providers
from quadrel._background import BackgroundRuns, Callback
from quadrel._binding import IOBinding, OrtValue
from quadrel._errors import Error, InputError
from quadrel._model import Model, ModelMetadata, ModelSource, NodeArg
from quadrel._options import Options, native_options, native_sizes
from quadrel._ort_options import RunOptions, SessionOptions, dims_of
from quadrel._providers import ProviderOptions, Providers
from quadrel._report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Departure:
    """The node at which a run first goes wrong, and what is wrong with its value."""

    node: str
    how: str


class InferenceSession:
    """A model on the simulator or on a GPU, with ONNX Runtime's interface.

    Each new set of input shapes compiles a variant, which is kept for later runs. A session is safe
    from many threads, and releases the GIL while it compiles or runs.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **options: Unpack[Options],
    ) -> None:
        """`device` and `precision`, where given, win over what the providers imply."""
        self._keywords = {name: value for name, value in options.items() if value is not None}
        if dims := dims_of(sess_options):
            self._keywords["dims"] = {**dims, **(options.get("dims") or {})}
        self._sess_options = sess_options or SessionOptions()
        self._model = Model(path_or_bytes)
        self._background = BackgroundRuns()
        self._session, self._device = self._open(providers, provider_options, self._keywords)
        self._states = {*filter(self._session.is_state, range(len(self._model.outputs())))}

    def _open(
        self,
        providers: Providers | None,
        provider_options: ProviderOptions | None,
        keywords: Mapping[str, Any],
    ) -> tuple[_native.Session, str]:
        options = native_options(
            _providers.keywords_for(providers, provider_options) | {**keywords},
            self._model.native.options(),
        )
        return _native.Session(self._model.native, options), options.device

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        stream: int | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. No later run overwrites them.

        A tensor is a NumPy array, a DLPack tensor or nested lists; a sequence is a list of tensors,
        and an empty optional is None. An output that is state is None too, unless it is named.

        If an input is on the GPU, or `stream` is given, the run is added to a CUDA stream and the
        outputs are GpuArrays. By default that is PyTorch's or CuPy's current stream.
        """
        chosen = self._chosen(output_names, run_options)
        # PyTorch's tensors need none of the work below, which takes as long as a small model.
        may_exchange = stream is None and self._device != "sim"
        if may_exchange and (arrays := self._session.enqueue_exchanged(input_feed)):
            return self._gpu_results(arrays, chosen)
        if stream is None and not self._reads_gpu(input_feed):
            outputs = self._session.run(self._model.feed(input_feed))
            for i in chosen:
                if outputs[i] is None:
                    outputs[i] = self._session.read_state(i)
            return [_arrays.from_native(outputs[i]) for i in chosen or range(len(outputs))]
        return self._gpu_results(self._enqueue(input_feed, stream, {}), chosen)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread runs, and calls `callback(outputs, user_data, error)`.

        `error` is empty, or else the message of a run that failed and has no outputs. Runs keep the
        order of these calls. Leave the inputs' elements as they are until the callback.
        """
        if not isinstance(input_feed, Mapping) or not callable(callback):
            raise InputError("run_async takes output names or None, the inputs, and a callback")
        self._chosen(output_names, None)
        # The current stream is that of the calling thread.
        stream = (
            _gpu.current_stream([*input_feed.values()]) if self._reads_gpu(input_feed) else None
        )
        names, inputs = list(output_names or []), dict(input_feed)
        run = functools.partial(self.run, names, inputs, run_options, stream=stream)
        self._background.add(run, callback, user_data)

    def _chosen(self, names: Sequence[str] | None, run_options: RunOptions | None) -> list[int]:
        if run_options is not None and run_options.terminate:
            raise Error("the run's options have terminate set")
        if names is None:
            return []
        if isinstance(names, str | Mapping):
            raise InputError("run takes a list of output names or None, and then the inputs")
        return [self._model.native.output_index(name) for name in names]

    def _reads_gpu(self, inputs: Mapping[str, Any]) -> bool:
        if self._device == "sim" or not isinstance(inputs, Mapping):
            return False
        return any(map(_gpu.is_on_gpu, inputs.values()))

    def _enqueue(
        self, inputs: Mapping[str, Any], stream: int | None, outputs: Mapping[str, _gpu.GpuArray]
    ) -> list[_native.GpuArray]:
        on_gpu = {name: value for name, value in inputs.items() if _gpu.is_on_gpu(value)}
        on_host = {name: value for name, value in inputs.items() if name not in on_gpu}
        if stream is None:
            stream = _gpu.current_stream([*on_gpu.values(), *outputs.values()])
        elif not isinstance(stream, int) or stream < 0:
            raise InputError("a stream is a cudaStream_t as a number, such as stream.cuda_stream")
        return self._session.enqueue(
            {name: _gpu.to_native(name, value, stream) for name, value in on_gpu.items()},
            stream,
            self._model.feed(on_host),
            {name: _gpu.to_native(name, value, stream) for name, value in outputs.items()},
        )

    def _gpu_results(self, arrays: list[_native.GpuArray], chosen: list[int]) -> list[Any]:
        """The chosen outputs, or all of them. A state is copied only if it is chosen."""
        if not chosen and not self._states:
            return [*map(_gpu.GpuArray, arrays)]

        def result(output: int) -> _gpu.GpuArray | None:
            if output not in self._states:
                return _gpu.GpuArray(arrays[output])
            if not chosen:
                return None
            values = _arrays.from_native(self._session.read_state(output))
            copy = _gpu.allocate(values.shape, values.dtype, arrays[output].gpu)
            _gpu.write(copy, values)
            return copy

        return [result(output) for output in chosen or range(len(arrays))]

    def reset_state(self) -> None:
        """Starts again from zeros, and from nothing where the state grows."""
        self._session.reset_state()

    def prepare(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        """Compiles a variant ahead. Inputs are needed only where their values decide a shape."""
        self._session.prepare(native_sizes(dims, shapes), self._model.feed(inputs))

    def verify(
        self, inputs: Mapping[str, Any], *, tolerance: float | None = None
    ) -> Departure | None:
        """Runs the model. If its outputs hold a NaN, or depart from the reference evaluator's,
        finds the node at which that starts.
        """
        found = self._session.verify(self._model.feed(inputs), tolerance)
        return None if found is None else Departure(found.node, found.how)

    @property
    def compile_count(self) -> int:
        """How many variants the session has compiled, or loaded from the cache."""
        return self._session.compile_count()

    def report(self) -> Report:
        """The report of the last run, or of the last DoesNotFit."""
        return Report(self._session.report())

    def bench(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        iterations: int | None = None,
        warmup: int | None = None,
        transfers: bool = False,
    ) -> dict[str, Any]:
        """Times runs, and gives what `quadrel bench --json` writes. Missing inputs are seeded."""
        feed = self._model.feed(inputs)
        return json.loads(self._session.bench(feed, iterations, warmup, transfers))

    def get_inputs(self) -> list[NodeArg]:
        return self._model.inputs(with_defaults=False)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._model.inputs(with_defaults=True)

    def get_outputs(self) -> list[NodeArg]:
        return self._model.outputs()

    def get_modelmeta(self) -> ModelMetadata:
        return self._model.metadata()

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The one provider that runs the whole model."""
        return [_providers.CPU if self._device == "sim" else _providers.CUDA]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        if self._device == "sim":
            return {_providers.CPU: {}}
        return {_providers.CUDA: {"device_id": self._device.partition(":")[2] or "0"}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Moves the session, with its state, to another device."""
        keywords = {name: value for name, value in self._keywords.items() if name != "device"}
        session, device = self._open(providers, provider_options, keywords)
        session.copy_state_from(self._session)
        self._session, self._device = session, device

    def disable_fallback(self) -> None:
        """A session never falls back to another device."""

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        def run(names: list[str], inputs: dict[str, Any], buffers: dict[str, Any]) -> list[Any]:
            if not (iobinding._wants_gpu() or self._reads_gpu(inputs)):
                return self.run(names, inputs, run_options)
            chosen = self._chosen(names, run_options)
            arrays = self._enqueue(inputs, None, buffers)
            arrays[0].wait()
            return self._gpu_results(arrays, chosen)

        iobinding._fill(run)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        inputs = {name: value._value for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in self.run(output_names, inputs, run_options)]
