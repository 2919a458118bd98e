"""The optimisers of a TrainingSession. SGD, Adam and AdamW have PyTorch's keywords and defaults.

`no_decay` takes patterns of the names of weights that do not decay.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

from quadrel._errors import InputError


@dataclass(frozen=True)
class Optimizer:
    _: KW_ONLY
    maximize: bool = False
    no_decay: str | Sequence[str] = ()
    # They choose among PyTorch's own implementations, and change nothing here.
    foreach: bool | None = None
    fused: bool | None = None
    capturable: bool | None = None

    def _settings(self) -> dict[str, Any]:
        """By the names that the library takes."""
        kind = next(one for one in type(self).__mro__ if one.__module__ == __name__)
        settings: dict[str, Any] = {"optimizer": kind.__name__} | asdict(self)
        if "betas" in settings:
            try:
                settings["beta1"], settings["beta2"] = settings.pop("betas")
            except (TypeError, ValueError):
                raise InputError("betas are two numbers, as in betas=(0.9, 0.999)") from None
        return {k: v for k, v in settings.items() if k not in ("foreach", "fused", "capturable")}


@dataclass(frozen=True)
class SGD(Optimizer):
    lr: float = 1e-3
    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False


@dataclass(frozen=True)
class Adam(Optimizer):
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0
    amsgrad: bool = False


@dataclass(frozen=True)
class AdamW(Adam):
    weight_decay: float = 1e-2


@dataclass(frozen=True)
class Lamb(Adam):
    """AdamW's step, scaled for each weight to that weight's norm (You and others, 2020)."""

    eps: float = 1e-6
    weight_decay: float = 1e-2


@dataclass(frozen=True)
class Lars(SGD):
    """SGD whose gradient is scaled to `trust_coefficient` of each weight's norm (You, 2017)."""

    lr: float = 1.0
    momentum: float = 0.9
    trust_coefficient: float = 1e-3
    eps: float = 1e-8
