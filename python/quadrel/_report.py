from __future__ import annotations

import html
import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, cast

from quadrel import _native
from quadrel._errors import InputError, Unsupported
from quadrel._model import Model, ModelSource, is_jax_stage
from quadrel._options import native_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from quadrel._training import TrainingOptions
    from quadrel.optim import Optimizer

    class CheckOptions(TrainingOptions, total=False):
        advice: Literal["auto", "off", "all"]
        prompt_tokens: int
        new_tokens: int
        batch: int
        context: int


class Report:
    """Whether a model fits a target, and what a run costs there. Print it for a summary."""

    def __init__(self, native: _native.Report) -> None:
        self._native = native

    @property
    def fits(self) -> bool:
        return self._native.fits()

    @property
    def advice(self) -> list[dict[str, Any]]:
        """What `check` planned and found better: each has its `options`, `dims` and `gain`."""
        return self.to_dict()["advice"]

    def to_dict(self) -> dict[str, Any]:
        """What `quadrel check --json` writes."""
        return json.loads(self._native.to_json())

    def to_html(self) -> str:
        """What `--report` writes: a page that needs no other file and no network."""
        return self._native.to_html()

    def to_trace(self) -> str:
        """What `--trace` writes: JSON that Perfetto opens."""
        return self._native.to_trace()

    def _repr_html_(self) -> str | None:
        """For Jupyter. The frame keeps the page and the notebook out of each other's way."""
        try:
            page = html.escape(self.to_html())
        except Unsupported:
            return None
        style = "width: 100%; height: 44rem; border: 0"
        frame = f'title="Quadrel" sandbox="allow-scripts" style="{style}"'
        return f'<iframe {frame} srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return self._native.summary().rstrip()


def check(
    model: ModelSource | Callable[..., Any],
    inputs: Any = None,
    *,
    optimizer: Optimizer | str | None = None,
    **options: Unpack[CheckOptions],
) -> Report:
    """Says whether a model fits, and what it costs, with no weights and no device.

    `inputs` give their shapes, and their values where those decide a shape. A model that does not
    fit raises nothing: its report says why. `advice` says when other settings are planned too.

    A PyTorch module, which may be on the meta device, needs example inputs: a tensor, a tuple of
    arguments or a dictionary of keywords. With an `optimizer`, the run is a training step.
    A function that JAX has lowered needs no inputs.
    With `prompt_tokens` or `new_tokens`, the model is one that a `Generator` takes, or its
    configuration, and the report is of generating text.
    """
    options["device"] = options.get("device") or "sim"
    if optimizer is not None:
        from quadrel._training import check_step

        return check_step(model, inputs, optimizer, options)
    if is_jax_stage(model):
        from quadrel.jax import _lowered

        model = _lowered.as_on_device(_lowered.model_of(model))
    if options.keys() & {"prompt_tokens", "new_tokens"}:
        from quadrel import generation

        return generation.check(model, **cast("dict[str, Any]", options))
    if callable(model):
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(model, torch.nn.Module):
            raise InputError(f"a model cannot be a {type(model).__name__}")
        from quadrel.torch._check import model_of

        model, inputs = model_of(model, inputs), None
    loaded = Model(model)
    native = native_options(options, loaded.native.options())
    return Report(_native.check(loaded.native, native, loaded.feed(inputs)))
