"""Runs a model of the transformers library. The whole loop stays on the device."""

import collections
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from quadrel import _native, _report, ops
from quadrel._options import native_options, type_name
from quadrel.generation._decoder import Costs, Decoder, Progress, Room, check_part, listed
from quadrel.generation._sampling import Sampler, Sampling
from quadrel.generation._trace import Tracer

# How many tokens of a prompt are read at once. Chips that stream their weights do so for each run.
_CHUNKS_ON_GPUS, _CHUNKS_ON_TILES = (32, 512), (32, 256, 2048)
# In the order of quadrel::Precision.
_PRECISIONS = ("model", "tf32", "f16", "bf16")
_HALVES = {"f16": torch.float16, "bf16": torch.bfloat16}
# Tracing borrows the model's parameters and its configuration.
_tracing = threading.Lock()


def _chunks(tokens: int, sizes: Sequence[int]) -> list[int]:
    """The sizes, of these ascending ones, in which a prompt is read. Only the first has padding."""
    *smaller, size = sizes
    whole, rest = divmod(tokens, size)
    if smaller and rest <= 3 * smaller[-1]:
        return _chunks(rest, smaller) + [size] * whole
    return [size] * (whole + (rest > 0))


def _positions_of(config: Any) -> int | None:
    rotation = getattr(config, "rope_parameters", None) or {}
    # Beyond those, every key is rotated differently, so the cache would have to be made again.
    if rotation.get("rope_type") == "longrope":
        return (
            rotation.get("original_max_position_embeddings")
            or config.original_max_position_embeddings
        )
    return getattr(config, "max_position_embeddings", None)


class TorchDecoder(Decoder):
    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        config = model.config.get_text_config()
        self.positions = _positions_of(config)
        self.words = model.get_input_embeddings().weight.shape[0]
        stops = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
        self.stop_tokens = listed(stops) or listed(getattr(config, "eos_token_id", None))

        # The model is traced in the precision that is asked for, and its own code keeps what needs
        # f32. Only `keep_f32` needs the compiler's choice of precision.
        asked = type_name(options.get("precision") or "model").lower()
        native = native_options(options, _native.Options())
        precision, self._is_on_gpu = _PRECISIONS[native.precision], native.device != "sim"
        # Any other word for the model's own precision is a spelling of f32.
        dtype = None if asked == "model" else _HALVES.get(precision, torch.float32)
        is_lowered = options.get("keep_f32") and precision in _HALVES
        self._tracer = Tracer(model, torch.float32 if is_lowered else dtype)
        self._precision = precision if is_lowered or precision == "tf32" else None
        self._device: ops.Device | None = None
        self._runs: list[ops.Executable] = []

    def _chunk_sizes(self, room: Room) -> list[int]:
        least, *others = _CHUNKS_ON_GPUS if self._is_on_gpu else _CHUNKS_ON_TILES
        return [min(least, room.context), *(size for size in others if size <= room.context)]

    def _function(self, room: Room, tokens: int) -> tuple[_native.Model, list[ops.Value]]:
        with _tracing:
            return self._tracer.function(room, tokens)

    def load(self, room: Room, options: Mapping[str, Any], progress: Progress) -> None:
        sizes = [1, *self._chunk_sizes(room)]
        # Each function is traced while the one before it compiles.
        tracing = ThreadPoolExecutor(1)
        try:
            functions = [tracing.submit(self._function, room, size) for size in sizes]
            self._device = device = self._device or ops.Device(**self._options(options))
            programs = {}
            for size, function in zip(sizes, functions, strict=True):
                progress(f"compiling for {size} token{'s' * (size > 1)}")
                model, state = function.result()
                programs[size] = device.compile(model)
        finally:
            tracing.shutdown(cancel_futures=True)
        progress("compiling the sampler")
        sampler = Sampler(device, state[0].dtype, state[0].shape)
        self._state = [sampler.logits, sampler.token]
        self._state += [device.allocate(one.dtype, one.shape) for one in state[2:]]
        self._in_use = device.allocate("i32", [room.rows])
        self._room, self._programs, self._sampler = room, programs, sampler
        self.compile_count += len(programs) + len(sampler.stages)

    def _options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {**options, "precision": self._precision}

    def _read(self, prompts: Sequence[Sequence[int]]) -> ops.Buffer:
        """Enqueues the reading of prompts, which are padded to end together."""
        assert self._device is not None
        chunks = _chunks(max(map(len, prompts)), self._chunk_sizes(self._room))
        tokens = np.zeros((self._room.rows, sum(chunks)), np.int32)
        positions = np.full_like(tokens, -1)
        for row, prompt in enumerate(prompts):
            tokens[row, -len(prompt) :] = prompt
            positions[row, -len(prompt) :] = range(len(prompt))
        self._runs = [self._programs[size] for size in chunks]
        for program, size, end in zip(self._runs, chunks, np.cumsum(chunks), strict=True):
            inputs = [self._device.upload(one[:, end - size : end]) for one in (tokens, positions)]
            chosen = program.enqueue([*inputs, *self._state])[0]
        return chosen

    def run(
        self, prompts: Sequence[Sequence[int]], count: int, sampling: Sampling | None
    ) -> Iterator[Sequence[int]]:
        assert self._device is not None
        self._samples = sampling is not None
        if sampling is not None:
            self._sampler.start(sampling)
        arguments = self._state
        if self._room.rows > 1:
            self._in_use.write((np.arange(self._room.rows) < len(prompts)).astype(np.int32))
            arguments = [self._in_use, *arguments]
        queue: collections.deque[ops.Buffer] = collections.deque()
        for i in range(count):
            likeliest = self._programs[1].enqueue(arguments)[0] if i else self._read(prompts)
            queue.append(self._sampler.draw() if self._samples else likeliest)
            # A GPU goes on to later steps while the host reads this token.
            if len(queue) > (2 if self._is_on_gpu else 0):
                yield queue.popleft().read().tolist()
        for token in queue:
            yield token.read().tolist()

    def costs(self) -> Costs:
        draws = self._sampler.used() if self._samples else []
        reports = {
            program: program.report() for program in {*self._runs, *draws, self._programs[1]}
        }
        first, later = ([*runs, *draws] for runs in (self._runs, [self._programs[1]]))
        return Costs([reports[one] for one in first], [reports[one] for one in later])

    def check(self, room: Room, prompt_tokens: int, options: Mapping[str, Any]) -> Costs:
        chunks = _chunks(prompt_tokens, self._chunk_sizes(room))

        def checked(size: int, function: _native.Model) -> _report.Report:
            return check_part(function, None, self._options(options), is_step=size == 1)

        # Planning is mostly serial, so the functions are planned side by side.
        with ThreadPoolExecutor() as planning:
            reports = {
                size: planning.submit(checked, size, self._function(room, size)[0])
                for size in sorted({1, *chunks}, reverse=True)
            }
        return Costs([reports[size].result() for size in chunks], [reports[1].result()])
