"""What goes with the JAX device `jax.devices("quadrel")[0]`. See docs/frameworks.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

from quadrel import _ops
from quadrel._errors import InputError
from quadrel._options import Options, option_words
from quadrel._report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["configure", "report"]


def configure(**options: Unpack[Options]) -> None:
    """Gives the device a session's options, before its first array.

    They override QUADREL_DEVICE and QUADREL_TARGET.
    """
    for name in ("dims", "shapes", "state"):
        if options.get(name) is not None:
            raise InputError(f"the JAX device takes no {name!r} option")
    _ops._configure_jax(option_words(options))


def report() -> Report:
    """The report of the device's last execution."""
    return Report(_ops._last_jax_report())
