"""Chooses a device from ONNX Runtime's execution providers."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from quadrel import _native
from quadrel._errors import InputError, Unsupported

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_GPU_PROVIDERS = (CUDA, "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")
# A provider's switches that lower the precision. Where several are on, the last one here counts.
_PRECISIONS = {"use_tf32": "tf32", "trt_bf16_enable": "bf16", "trt_fp16_enable": "f16"}

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]]


def get_available_providers() -> list[str]:
    """The CPU provider is the simulator. The CUDA provider is listed where there is a GPU."""
    return [CUDA, CPU] if _native.gpu_names() else [CPU]


def get_device() -> str:
    return "GPU" if _native.gpu_names() else "CPU"


def _pairs(
    providers: Providers, options: ProviderOptions | None
) -> list[tuple[str, Mapping[str, Any]]]:
    if isinstance(providers, str):
        providers = [providers]
    if options and (isinstance(options, Mapping) or len(options) != len(providers)):
        raise InputError("provider_options is a list with a dictionary for each provider")
    return [
        (provider, options[i] if options else {}) if isinstance(provider, str) else provider
        for i, provider in enumerate(providers)
    ]


def _gpu_keywords(settings: Mapping[str, Any]) -> dict[str, str]:
    keywords = {"device": f"cuda:{settings.get('device_id', 0)}"}
    for switch, precision in _PRECISIONS.items():
        if str(settings.get(switch)).lower() in ("1", "true"):
            keywords["precision"] = precision
    if "user_compute_stream" in settings:
        raise Unsupported("user_compute_stream is not supported; give `stream` to run")
    return keywords


def keywords_for(providers: Providers | None, options: ProviderOptions | None) -> dict[str, str]:
    """The device and the precision of the first provider that Quadrel has."""
    pairs = _pairs(providers or [], options)
    for i, (name, settings) in enumerate(pairs):
        if name == CPU or name in _GPU_PROVIDERS:
            if i > 0:
                warnings.warn(f"Quadrel has no {pairs[0][0]}; using {name}", stacklevel=4)
            return {"device": "sim"} if name == CPU else _gpu_keywords(settings)
    if pairs:
        raise Unsupported(f"there is no provider {pairs[0][0]!r}; the choices are {CPU} and {CUDA}")
    return {}
