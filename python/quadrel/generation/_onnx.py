"""Runs an ONNX decoder, as Optimum and ONNX Runtime GenAI write them.

Its keys and values are a session's state, and stay on the device. Each step's logits pass through
the host. The rows of a batch keep one position and need no padding: a row whose prompt is short
goes on to its own tokens while the others still read theirs.
"""

import collections
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from quadrel import ops
from quadrel._errors import InputError, Unsupported
from quadrel._model import Model, ModelSource, NodeArg
from quadrel._report import Report
from quadrel._session import InferenceSession
from quadrel.generation._decoder import Costs, Decoder, Progress, Room, check_part, listed
from quadrel.generation._sampling import Sampler, Sampling

# How many tokens are read at once, after the first.
_CHUNKS = (128, 16, 1)
_FILES = ("model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx")
_OTHER_INPUTS = {"attention_mask", "position_ids", "use_cache_branch", "num_logits_to_keep"}


def _settings(folder: Path | None, name: str) -> dict[str, Any]:
    if folder is None or not (folder / name).is_file():
        return {}
    try:
        return dict(json.loads((folder / name).read_text()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {folder / name}: {error}") from None


def model_in(folder: Path) -> Path | None:
    named = _settings(folder, "genai_config.json").get("model", {}).get("decoder", {})
    names = [named["filename"]] if "filename" in named else _FILES
    files = (place / name for place in (folder, folder / "onnx") for name in names)
    return next((file for file in files if file.is_file()), None)


def _layer_of(name: str) -> tuple[str, ...]:
    """("3", "key") for past_key_values.3.key, for present.3.key and for past_key_3."""
    return tuple(sorted(re.findall(r"\d+|key|value", name.replace("key_values", ""))))


def _type_of(port: NodeArg) -> str:
    name = port.type.removeprefix("tensor(").rstrip(")")
    return "float32" if name == "float" else name


def _chunks(tokens: int) -> list[int]:
    """The first token has no past, and so a variant of its own. The last is a step."""
    sizes, left = [], max(tokens - 2, 0)
    for size in _CHUNKS:
        sizes += [size] * (left // size)
        left %= size
    return [1, *sizes, 1][:tokens]


class OnnxDecoder(Decoder):
    def __init__(self, source: ModelSource) -> None:
        self._model = Model(source)
        self.folder = source.parent if isinstance(source, Path) else None
        if self.folder is not None and self.folder.name == "onnx":
            self.folder = self.folder.parent
        genai = _settings(self.folder, "genai_config.json").get("model", {})
        config = _settings(self.folder, "config.json")
        described = (genai, _settings(self.folder, "generation_config.json"), config)
        self.stop_tokens = next(
            filter(None, (listed(c.get("eos_token_id")) for c in described)), []
        )
        lengths = (config.get(key) for key in ("max_position_embeddings", "n_positions"))
        self.positions = next(filter(None, (genai.get("context_length"), *lengths)), None)

        self._inputs = {port.name: port for port in self._model.inputs(with_defaults=False)}
        outputs = {port.name: port for port in self._model.outputs()}
        presents = {_layer_of(name): name for name in outputs if name.startswith("present")}
        pasts = [name for name in self._inputs if name.startswith("past")]
        self._state = {presents.get(_layer_of(name), ""): name for name in pasts}
        if not ("input_ids" in self._inputs and "logits" in outputs and pasts) or (
            "" in self._state or len(self._state) < len(pasts)
        ):
            raise InputError(
                "a decoder takes input_ids and past keys and values, and gives logits and the "
                "present ones; export it with its cache, as the task text-generation-with-past "
                "does (for another model, the batch is a dimension: --dim batch=8)"
            )
        if unknown := sorted(self._inputs.keys() - {"input_ids", *pasts} - _OTHER_INPUTS):
            raise Unsupported(f"a generator has nothing to give the decoder's input {unknown[0]!r}")
        words = [*outputs["logits"].shape[-1:], genai.get("vocab_size"), config.get("vocab_size")]
        if not any(isinstance(size, int) for size in words):
            raise Unsupported(
                "neither the decoder nor its configuration gives the number of logits"
            )
        self.words = next(size for size in words if isinstance(size, int))
        self._depth = genai.get("decoder", {}).get("head_size")

    def _feed(self, tokens: np.ndarray[Any, Any], past: int) -> dict[str, Any]:
        rows, count = tokens.shape
        feed = {
            "input_ids": tokens,
            "attention_mask": np.ones((rows, past + count)),
            "position_ids": np.broadcast_to(np.arange(past, past + count), tokens.shape),
            "use_cache_branch": np.array([past > 0]),
            "num_logits_to_keep": np.array(1),
        }
        return {
            name: feed[name].astype(_type_of(port))
            for name, port in self._inputs.items()
            if name in feed
        }

    def _options(self, room: Room, options: Mapping[str, Any], past: int) -> dict[str, Any]:
        """Pasts are [rows, heads, tokens, depth]."""
        shape = self._inputs[next(iter(self._state.values()))].shape
        if len(shape) != 4 or not isinstance(shape[2], str):
            raise Unsupported(
                f"expected a past of [batch, heads, a named length, depth], not {shape}"
            )
        sizes = {shape[3]: self._depth, shape[2]: past}
        dims = {name: size for name, size in sizes.items() if isinstance(name, str)}
        return {**options, "state": self._state, "dims": dims}

    def load(self, room: Room, options: Mapping[str, Any], progress: Progress) -> None:
        session = InferenceSession(
            self._model.native, **self._options(room, options, room.context - 1)
        )
        self._reports: dict[int, Report] = {}
        for size in (0, *(size for size in reversed(_CHUNKS) if size < room.context)):
            progress(f"compiling for {size} token{'s' * (size > 1)}" if size else "compiling")
            session.reset_state()
            session.run(None, self._feed(np.zeros((room.rows, 1)), 0))
            if size:
                feed = self._feed(np.zeros((room.rows, size)), 1)
                session.run(None, feed)
            self._reports[size] = session.report()
        progress("compiling the sampler")
        for_sampler: dict[str, Any] = {name: options.get(name) for name in ("device", "target")}
        self._sampler = Sampler(ops.Device(**for_sampler), "f32", [room.rows, self.words])
        self._session = session
        self._earlier_compiles = self.compile_count + len(self._sampler.stages)
        self.compile_count = self._earlier_compiles + session.compile_count

    def _logits(self, tokens: np.ndarray[Any, Any], past: int) -> np.ndarray[Any, Any]:
        (logits,) = self._session.run(["logits"], self._feed(tokens, past))
        self.compile_count = self._earlier_compiles + self._session.compile_count
        return logits.reshape(len(tokens), -1, self.words)[:, -1].astype(np.float32)

    def run(
        self, prompts: Sequence[Sequence[int]], count: int, sampling: Sampling | None
    ) -> Iterator[Sequence[int]]:
        self._samples = sampling is not None
        if sampling is not None:
            self._sampler.start(sampling)
        self._session.reset_state()
        prompts = [*prompts, *[prompts[0]] * (self._sampler.token.shape[0] - len(prompts))]
        rows = [list(prompt) for prompt in prompts]
        shortest, longest = min(map(len, rows)), max(map(len, rows))
        self._sizes = [*_chunks(shortest), *[1] * (longest - shortest)]
        sizes, past = collections.deque(self._sizes), 0
        while past < longest + count - 1:
            size = sizes.popleft() if sizes else 1
            logits = self._logits(np.array([row[past : past + size] for row in rows]), past)
            past += size
            if past < shortest:
                continue
            if self._samples:
                self._sampler.logits.write(logits)
            chosen = self._sampler.draw().read() if self._samples else logits.argmax(1)
            for row, token in zip(rows, chosen.tolist(), strict=True):
                row += [token] * (len(row) == past)
            if past >= longest:
                made = past - longest
                yield [row[len(prompt) + made] for row, prompt in zip(rows, prompts, strict=True)]

    def costs(self) -> Costs:
        draws = [one.report() for one in self._sampler.used()] if self._samples else []
        reads = [self._reports[size] for size in (0, *self._sizes[1:])]
        return Costs([*reads, *draws], [self._reports[1], *draws])

    def check(self, room: Room, prompt_tokens: int, options: Mapping[str, Any]) -> Costs:
        def checked(size: int) -> Report:
            past = room.context - size if size else 0
            feed = self._feed(np.zeros((room.rows, size or 1)), past)
            settings = self._options(room, options, past or room.context - 1)
            if not past:
                # An empty past, in a cache with the run's capacity.
                for name in self._state.values():
                    _, heads, _, depth = self._inputs[name].shape
                    shape: Any = (room.rows, heads, 0, settings["dims"].get(depth, depth))
                    feed[name] = np.zeros(shape, _type_of(self._inputs[name]))
            return check_part(self._model.native, feed, settings, is_step=size == 1)

        sizes = [0, *_chunks(prompt_tokens)[1:]]
        reports = {size: checked(size) for size in {*sizes, 1}}
        return Costs([reports[size] for size in sizes], [reports[1]])
