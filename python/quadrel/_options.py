"""The keywords that sessions and `check` share."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from quadrel import _native
from quadrel._errors import InputError


class Options(TypedDict, total=False):
    device: str
    target: str | os.PathLike[str]
    devices: int
    shard: Literal["auto", "pipeline", "tensor", "data"]
    objective: Literal["latency", "throughput"]
    streaming: Literal["auto", "off", "all"]
    pin: Mapping[str, int] | Sequence[str] | str
    weight_budget: int | str
    precision: Literal["model", "tf32", "f16", "bf16"]
    weights: Literal["model", "int8", "int4"]
    keep_f32: str | Sequence[str]
    partials: Literal["f32", "f16"]
    dims: Mapping[str, int]
    shapes: Mapping[str, Sequence[int]]
    state: Mapping[str, str] | Sequence[str] | str
    partition: str
    max_variants: int
    seed: int | Literal["system"]


def native_sizes(
    dims: Mapping[str, int] | None, shapes: Mapping[str, Sequence[int]] | None
) -> _native.Sizes:
    try:
        return _native.Sizes(
            {name: operator.index(size) for name, size in (dims or {}).items()},
            {name: list(map(operator.index, shape)) for name, shape in (shapes or {}).items()},
        )
    except (TypeError, AttributeError):
        raise InputError(
            "dims and shapes take whole numbers, as in dims={'batch': 8} and shapes={'x': [8, 3]}"
        ) from None


def words_of(value: Any) -> list[bytes]:
    """An option's values, as the command line would give them."""
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    items = value if isinstance(value, list | tuple | set) else [value]
    return [os.fsencode(item if isinstance(item, os.PathLike) else str(item)) for item in items]


def type_name(value: Any) -> str:
    """Gives "float16" for that string, for numpy.float16 and for torch.float16."""
    return value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")


def option_words(options: Mapping[str, Any]) -> dict[str, list[bytes]]:
    """Those that are given and are not sizes, as the library's `change` takes them."""
    return {
        name: words_of(type_name(value) if name in ("precision", "partials") else value)
        for name, value in options.items()
        if value is not None and name not in ("dims", "shapes")
    }


def native_options(options: Mapping[str, Any], native: _native.Options) -> _native.Options:
    """Sets the options in `native`. A value of None leaves one as it is."""
    native.sizes = native_sizes(options.get("dims"), options.get("shapes"))
    native.change(option_words(options))
    return native
