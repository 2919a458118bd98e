from __future__ import annotations

from typing import Any

from quadrel._report import Report
from quadrel.generation._decoder import Costs, Room


def _duration(seconds: float) -> str:
    unit, name = next((one for one in ((1, "s"), (1e-3, "ms")) if seconds >= one[0]), (1e-6, "us"))
    return f"{seconds / unit:.3g} {name}"


class GenerationReport(Report):
    """The report of a step, or of whatever does not fit, with the figures of a whole generation.

    On tiles they come from the programs' cycles. On a GPU they are by the host's clock.
    """

    def __init__(
        self,
        costs: Costs,
        room: Room,
        prompt_tokens: int,
        new_tokens: int,
        measured: tuple[float, float] | None = None,
    ) -> None:
        """`measured` is the seconds to the first token, and those of each later step."""
        every = [*costs.later, *costs.first]
        super().__init__(next((one for one in every if not one.fits), every[0])._native)
        self.prompt_tokens, self.new_tokens, self._room = prompt_tokens, new_tokens, room
        self._is_measured = measured is not None
        if measured is None:
            latencies = {id(one): one.to_dict()["latency_s"] for one in {*every}}
            first, later = (
                sum(latencies[id(one)] for one in runs) for runs in (costs.first, costs.later)
            )
        else:
            first, later = measured
        self.first_token_s: float = first
        # Chips that one copy of the model leaves over hold more copies, each with its own batch.
        self._sequences = room.rows * super().to_dict()["sharding"].get("replicas", 1)
        # Of all the sequences together.
        self.tokens_per_s: float = self._sequences / later if later > 0 else 0.0

    def to_dict(self) -> dict[str, Any]:
        report = super().to_dict()
        if not self._is_measured:
            report["assumptions"].append(
                "the prompt and the steps are programs of their own, and the time to change from "
                "one to the other is left out, as that to load weights is"
            )
        return report | {
            "first_token_s": self.first_token_s,
            "tokens_per_s": self.tokens_per_s,
            "prompt_tokens": self.prompt_tokens,
            "new_tokens": self.new_tokens,
            "sequences": self._sequences,
            "context": self._room.context,
        }

    def figures(self) -> str:
        """Those of the generation, in one line."""
        rows = f" over {self._sequences} sequences" * (self._sequences > 1)
        return (
            f"The first token takes {_duration(self.first_token_s)} after a prompt of "
            f"{self.prompt_tokens}; then {self.tokens_per_s:,.1f} tokens a second{rows}, "
            f"with a context of {self._room.context}"
        )

    def __repr__(self) -> str:
        if not self.fits or self._is_measured:
            return self.figures() if self.fits else super().__repr__()
        return f"{self.figures()}\n\nEach step:\n{super().__repr__()}"
