from __future__ import annotations

import functools
import numbers
import operator
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from quadrel import _native
from quadrel._errors import Error, InputError
from quadrel._options import Options, native_options
from quadrel.generation._decoder import Decoder, Progress, Room
from quadrel.generation._report import GenerationReport
from quadrel.generation._sampling import Sampling
from quadrel.generation._source import open_source
from quadrel.generation._text import TextStream, encode

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A chip's attention costs what the cache could hold, and a GPU's what it does hold.
_CONTEXT_ON_TILES, _CONTEXT_ON_GPUS = 1024, 8192
_CONTEXT_STEP = 256


def _count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return int(value)


def _is_on_gpu(options: Mapping[str, Any]) -> bool:
    """Checks the options too, before a model takes time to load."""
    for name in ("dims", "shapes", "state"):
        if options.get(name):
            raise InputError(f"generating takes no '{name}': give batch and context instead")
    return native_options(options, _native.Options()).device != "sim"


def _rows(batch: int | None, options: Mapping[str, Any]) -> int:
    """For throughput, enough sequences to keep a pipeline of all the chips mostly full."""
    if batch is not None:
        return _count("batch", batch)
    native = native_options(options, _native.Options())
    is_pipeline = native.is_for_throughput and native.device == "sim" and native.chips > 1
    return min(4 * native.chips, 64) if is_pipeline else 1


class _Sizing:
    """How long sequences may be, and the cache that they get."""

    def __init__(self, decoder: Decoder, context: int | None, is_on_gpu: bool) -> None:
        self._positions = decoder.positions
        self._fixed = None if context is None else _count("context", context, 2)
        if self._fixed and self._positions and self._fixed > self._positions:
            raise InputError(f"context is {context}, and the model has {self._positions} positions")
        self._usual = _CONTEXT_ON_GPUS if is_on_gpu else _CONTEXT_ON_TILES

    def tokens_after(self, prompt: int, wanted: int) -> int:
        """How many of them there are positions for. The last token takes none."""
        limit = self._fixed or self._positions
        if limit and prompt > limit:
            room = f"the context is {limit}" if self._fixed else f"the model has {limit} positions"
            raise InputError(f"the prompt has {prompt} tokens, and {room}")
        return min(wanted, limit - prompt + 1) if limit else wanted

    def context_for(self, length: int) -> int:
        enough = max(self._usual, -(-length // _CONTEXT_STEP) * _CONTEXT_STEP)
        return self._fixed or min(enough, self._positions or enough)


@dataclass
class _Run:
    prompt_tokens: int
    new_tokens: int = 0
    # By the host's clock: to the first token, and of all the later ones.
    first_seconds: float = 0
    later_seconds: float = 0


class Generator:
    """A language model that is loaded on a device, and continues prompts.

    The model is a name on the Hugging Face hub, a folder, a model of `transformers` or an ONNX
    decoder. `batch` and `context` are how many prompts it takes at once, and the most tokens in
    each sequence. A call that needs more than the defaults compiles again before its first token.
    `progress` is called with what is going on while it loads.
    """

    def __init__(
        self,
        model: Any,
        *,
        tokenizer: Any = None,
        batch: int | None = None,
        context: int | None = None,
        progress: Progress | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._options: dict[str, Any] = dict(options)
        self._is_on_gpu = _is_on_gpu(options)
        rows = _rows(batch, options)
        self._progress = progress or (lambda _: None)
        self._progress("loading the model")
        self._source = open_source(model, options, needs_weights=True)
        self._decoder, self._tokenizer = self._source.decoder, tokenizer
        self._sizing = _Sizing(self._decoder, context, self._is_on_gpu)
        self._run: _Run | None = None
        self._load(Room(rows, self._sizing.context_for(0)))

    def _load(self, room: Room) -> None:
        self._run = None
        self._decoder.load(room, self._options, self._progress)
        self._room = room

    @functools.cached_property
    def tokenizer(self) -> Any:
        """The model's own, unless one was given."""
        return self._source.tokenizer() if self._tokenizer is None else self._tokenizer

    @property
    def compile_count(self) -> int:
        """How many programs it has compiled, or loaded from the cache."""
        return self._decoder.compile_count

    def generate(
        self,
        prompt: Any,
        max_tokens: int = 256,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: Sequence[int] | None = None,
    ) -> Iterator[Any]:
        """Gives what follows a prompt, as it is made.

        A text, or the messages of a chat, give pieces of text. Token ids give ids, of which a stop
        token is the last. A list of prompts gives lists, with "" or None for a prompt that has
        nothing new. Tokens are the likeliest, unless `temperature`, `top_k` or `top_p` is given.

        It ends after `max_tokens`, at a stop token, or when the positions run out. A generator
        does one thing at a time: starting this ends what it was generating before.
        """
        wanted = _count("max_tokens", max_tokens, 0)
        if seed is None and (own := str(self._options.get("seed"))).isdigit():
            seed = int(own)
        sampling = Sampling.of(temperature, top_k, top_p, seed)
        prompts, is_batch = _prompts_in(prompt)
        is_text = _is_text(prompts[0])
        rows = [self._checked(encode(self.tokenizer, one) if is_text else one) for one in prompts]
        count = self._sizing.tokens_after(max(map(len, rows)), wanted)
        if stop_tokens is None:
            end_of_text = [self.tokenizer.eos_token_id] if is_text else []
            stop_tokens = [*self._decoder.stop_tokens, *end_of_text]
        steps = self._steps(rows, count, sampling, set(stop_tokens))
        if is_text:
            steps = self._pieces(steps, prompts, rows, set(stop_tokens))
        return steps if is_batch else (step[0] for step in steps)

    def _checked(self, tokens: list[int]) -> list[int]:
        if not tokens:
            raise InputError("a prompt needs at least one token")
        if bad := [token for token in tokens if not 0 <= token < self._decoder.words]:
            raise InputError(f"the model has {self._decoder.words} tokens, and no token {bad[0]}")
        return tokens

    def _steps(
        self, prompts: list[list[int]], count: int, sampling: Sampling | None, stops: set[int]
    ) -> Iterator[list[Any]]:
        if count == 0:
            return
        longest = max(map(len, prompts))
        context = max(self._room.context, self._sizing.context_for(longest + count - 1))
        if (room := Room(max(self._room.rows, len(prompts)), context)) != self._room:
            self._load(room)
        self._run = run = _Run(longest)
        going = [True] * len(prompts)
        start = time.perf_counter()
        for tokens in self._decoder.run(prompts, count, sampling):
            run.first_seconds = run.first_seconds or time.perf_counter() - start
            run.later_seconds = time.perf_counter() - start - run.first_seconds
            run.new_tokens += 1
            step = [
                token if is_going else None for token, is_going in zip(tokens, going, strict=False)
            ]
            going = [token is not None and token not in stops for token in step]
            yield step
            if not any(going):
                return
            if self._run is not run:
                raise Error("the generator has since started on another prompt")

    def _pieces(
        self, steps: Iterator[list[Any]], prompts: Any, rows: list[list[int]], stops: set[int]
    ) -> Iterator[list[Any]]:
        # The answer in a chat is a text of its own, and any other text goes on from its prompt.
        streams = [
            TextStream(self.tokenizer, row if isinstance(prompt, str) else [])
            for prompt, row in zip(prompts, rows, strict=True)
        ]
        for step in _then(steps, [None] * len(rows)):
            tokens = [None if token in stops else token for token in step]
            if any(pieces := list(map(TextStream.add, streams, tokens))):
                yield pieces

    def report(self) -> GenerationReport:
        """Of the last generation, as far as it has gone."""
        run = self._run
        if run is None or run.new_tokens == 0:
            raise Error("the generator has made no token yet, so it has no report; use check")
        step = run.later_seconds / (run.new_tokens - 1) if run.new_tokens > 1 else 0
        measured = (run.first_seconds, step) if self._is_on_gpu else None
        costs = self._decoder.costs()
        return GenerationReport(costs, self._room, run.prompt_tokens, run.new_tokens, measured)


def _then(steps: Iterator[list[Any]], last: list[Any]) -> Iterator[list[Any]]:
    yield from steps
    yield last


def _prompts_in(given: Any) -> tuple[list[Any], bool]:
    """Each prompt as a text, a list of messages or a list of ids, and whether they are a batch."""

    def single(one: Any) -> Any:
        one = one.tolist() if hasattr(one, "tolist") else one
        if isinstance(one, str):
            return one
        if not isinstance(one, list | tuple):
            return None
        if one and all(isinstance(message, Mapping) for message in one):
            return list(one)
        try:
            return list(map(operator.index, one))
        except TypeError:
            return None

    if (prompt := single(given)) is not None:
        return [prompt], False
    is_list = isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 2
    prompts = list(map(single, given)) if is_list else [None]
    if None in prompts or len(set(map(_is_text, prompts))) > 1:
        raise InputError(
            "a prompt is a text, a list of messages or a list of token ids, and a batch is a list "
            "of prompts that are all ids or all not"
        )
    return prompts, True


def _is_text(prompt: Any) -> bool:
    return isinstance(prompt, str) or (bool(prompt) and isinstance(prompt[0], Mapping))


def check(
    model: Any,
    prompt_tokens: int | None = None,
    new_tokens: int | None = None,
    *,
    batch: int | None = None,
    context: int | None = None,
    **options: Unpack[Options],
) -> GenerationReport:
    """What a Generator would report on tiles. A configuration will do for the model."""
    prompt = _count("prompt_tokens", 1 if prompt_tokens is None else prompt_tokens)
    wanted = _count("new_tokens", 1 if new_tokens is None else new_tokens)
    rows = _rows(batch, options)
    is_on_gpu = _is_on_gpu(options)
    decoder = open_source(model, options, needs_weights=False).decoder
    sizing = _Sizing(decoder, context, is_on_gpu)
    count = sizing.tokens_after(prompt, wanted)
    room = Room(rows, sizing.context_for(prompt + count - 1))
    return GenerationReport(decoder.check(room, prompt, options), room, prompt, count)
