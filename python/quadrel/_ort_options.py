"""ONNX Runtime's option objects. Their tuning and logging fields change nothing in Quadrel."""

import enum
from dataclasses import dataclass, field

from quadrel._errors import InputError, Unsupported


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    _dims: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The same as the session's `dims` keyword."""
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._config[key]

    def register_custom_ops_library(self, path: str) -> None:
        raise Unsupported(f"libraries of custom operators are not supported: {path}")


def dims_of(options: SessionOptions | None) -> dict[str, int]:
    """The dimensions that the options bind. Refuses those that ask for a file to be written.

    ONNX Runtime's own SessionOptions may stand in for ours.
    """
    if options is None:
        return {}
    if not hasattr(options, "enable_profiling"):
        raise InputError(
            f"the second argument is a SessionOptions, not {options!r}; name the others, as in "
            "providers=[...] or device='cuda'"
        )
    if options.enable_profiling:
        raise Unsupported("enable_profiling is not supported; use session.report()")
    if options.optimized_model_filepath:
        raise Unsupported("optimized_model_filepath is not supported; use quadrel compile --emit")
    return getattr(options, "_dims", {})


@dataclass
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    terminate: bool = False
    """A run that starts while this is set raises an Error."""
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """The entries tune ONNX Runtime's memory and its providers, and change nothing here."""
        self._config[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._config:
            raise InputError(f"the run's options have no entry {key!r}")
        return self._config[key]


def set_default_logger_severity(severity: int) -> None:
    """Quadrel logs nothing at any severity."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Quadrel logs nothing at any verbosity."""


def disable_telemetry_events() -> None:
    """Quadrel has no telemetry."""
