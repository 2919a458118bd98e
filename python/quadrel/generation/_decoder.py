"""What a generator asks of a language model, whichever front end it comes through."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from quadrel._report import Report, check
from quadrel.generation._sampling import Sampling

# Takes what is going on, such as "compiling for 32 tokens".
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Room:
    """The sizes that a decoder is compiled for."""

    # How many sequences go side by side, and how many tokens the cache holds of each.
    rows: int
    context: int


@dataclass(frozen=True)
class Costs:
    """The reports of the programs that make a token, each as often as it runs."""

    first: Sequence[Report]
    # The model's step comes first.
    later: Sequence[Report]


class Decoder(abc.ABC):
    # The most tokens in a sequence, if the model says.
    positions: int | None
    # How many tokens there are.
    words: int
    stop_tokens: Sequence[int]
    compile_count = 0

    @abc.abstractmethod
    def load(self, room: Room, options: Mapping[str, Any], progress: Progress) -> None:
        """Compiles all that `run` will need."""

    @abc.abstractmethod
    def run(
        self, prompts: Sequence[Sequence[int]], count: int, sampling: Sampling | None
    ) -> Iterator[Sequence[int]]:
        """Takes prompts for the first rows, and gives `count` tokens of each, a step at a time."""

    @abc.abstractmethod
    def costs(self) -> Costs:
        """Of the last run."""

    @abc.abstractmethod
    def check(self, room: Room, prompt_tokens: int, options: Mapping[str, Any]) -> Costs:
        """Of a greedy run, with no weights and no device."""


def check_part(model: Any, inputs: Any, options: Mapping[str, Any], *, is_step: bool) -> Report:
    """A generation shows the report of its step, or of what does not fit. Only those get advice."""
    if not is_step:
        unadvised: dict[str, Any] = {**options, "advice": "off"}
        if (report := check(model, inputs, **unadvised)).fits:
            return report
    return check(model, inputs, **options)


def listed(tokens: int | Sequence[int] | None) -> list[int]:
    """Configurations give stop tokens in any of these ways."""
    return [] if tokens is None else [tokens] if isinstance(tokens, int) else list(tokens)
