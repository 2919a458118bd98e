"""Compiles tensor graphs for chips of many small cores, simulates them, and runs them on CUDA.

`import quadrel as ort` works for ordinary ONNX Runtime code.
"""

import importlib
from types import ModuleType

from quadrel import _native, _preload, optim
from quadrel._binding import IOBinding, OrtValue
from quadrel._compile import compile
from quadrel._errors import DeviceError, DoesNotFit, Error, InputError, Unsupported
from quadrel._gpu import GpuArray
from quadrel._model import ModelMetadata, NodeArg
from quadrel._ort_options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from quadrel._preload import preload_dlls
from quadrel._providers import get_available_providers, get_device
from quadrel._ranks import Ranks
from quadrel._report import Report, check
from quadrel._session import Departure, InferenceSession
from quadrel._training import Loss, TrainingSession
from quadrel.generation import Generator

_preload.find_cuda_packages()

__version__ = _native.version()

__all__ = [
    "Departure",
    "DeviceError",
    "DoesNotFit",
    "Error",
    "ExecutionMode",
    "Generator",
    "GpuArray",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "Loss",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "Ranks",
    "Report",
    "RunOptions",
    "SessionOptions",
    "TrainingSession",
    "Unsupported",
    "check",
    "compile",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "optim",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def __getattr__(name: str) -> ModuleType:
    # These need packages that nothing else does, or few programs use them.
    if name in ("backend", "graph", "jax", "ops", "tensorflow", "torch"):
        return importlib.import_module(f"quadrel.{name}")
    raise AttributeError(f"module 'quadrel' has no attribute {name!r}")
