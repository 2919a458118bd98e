from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from quadrel import _native
from quadrel._errors import InputError
from quadrel._model import Model, ModelSource
from quadrel._options import Options, native_options

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _is_target_file(target: object, path: str | os.PathLike[str]) -> bool:
    return (
        isinstance(target, str | os.PathLike)
        and os.path.exists(target)
        and os.path.exists(path)
        and os.path.samefile(target, path)
    )


def compile(
    model: ModelSource,
    path: str | os.PathLike[str],
    inputs: Mapping[str, Any] | None = None,
    *,
    arch: str | None = None,
    **options: Unpack[Options],
) -> None:
    """Saves a model, its weights and its compiled code as a .qdx file, which opens as a model does.

    `inputs` give their shapes, and their values where those decide a shape. `arch`, such as
    "sm_90", compiles for a GPU that need not be present.
    """
    loaded = Model(model)
    if _is_target_file(options.get("target"), path):
        raise InputError(f"{path} is the target file, which the .qdx file would replace")
    native = native_options(options, loaded.native.options())
    _native.compile(loaded.native, os.fsencode(path), native, loaded.feed(inputs), arch or "")
