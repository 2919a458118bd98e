"""Builds small models, and compares Quadrel's results for them with a peer's.

QUADREL_TEST_DEVICE chooses the device ("sim" by default), and QUADREL_TEST_SEEDS multiplies the
number of seeds of each property test.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import quadrel

DEVICE = os.environ.get("QUADREL_TEST_DEVICE", "sim")
SEED_FACTOR = int(os.environ.get("QUADREL_TEST_SEEDS", "1"))
T = TypeVar("T")
Feeds = dict[str, Any]


class Draw:
    """Seeded random choices."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.rng = np.random.default_rng(seed)

    def int(self, low: int, high: int) -> int:
        """From low to high, both included."""
        return int(self.rng.integers(low, high + 1))

    def ints(self, count: int, low: int, high: int) -> list[int]:
        return [self.int(low, high) for _ in range(count)]

    def flag(self) -> int:
        return self.int(0, 1)

    def pick(self, *choices: T) -> T:
        return choices[self.int(0, len(choices) - 1)]

    def cycle(self, *choices: T) -> T:
        """Consecutive seeds take each choice in turn."""
        return choices[self.seed % len(choices)]

    def maybe(self, value: T) -> T | None:
        return value if self.flag() else None

    def axis(self, rank: int) -> int:
        return self.int(-rank, rank - 1)

    def axes(self, rank: int, count: int) -> list[int]:
        """Distinct, in any order, and some counted from the end."""
        return [int(axis) - rank * self.flag() for axis in self.rng.permutation(rank)[:count]]

    def floats(self, *shape: int) -> np.ndarray:
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def integers(self, low: int, high: int, *shape: int, dtype: Any = np.int64) -> np.ndarray:
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def any_of(self, dtype: Any, *shape: int) -> np.ndarray:
        return self.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)


def seeded(count: int) -> pytest.MarkDecorator:
    """Runs a test once for each seed, with `draw` as its argument."""
    seeds = range(count * SEED_FACTOR)
    return pytest.mark.parametrize("draw", [Draw(seed) for seed in seeds], ids=map(str, seeds))


@dataclass
class Fixed:
    """A node's input that is an initializer."""

    value: Any


def i64(values: Any) -> np.ndarray:
    return np.asarray(values, np.int64)


def declare(name: str, value: np.ndarray) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element, value.shape)


def model_of(graph: onnx.GraphProto, opset: int = 21) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    if any(node.domain == "ai.onnx.ml" for node in graph.node):
        # Version 5 replaces the two older tree operators with TreeEnsemble.
        is_newest = any(node.op_type == "TreeEnsemble" for node in graph.node)
        opsets.append(helper.make_opsetid("ai.onnx.ml", 5 if is_newest else 4))
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def parse(text: str, opset: int = 21) -> onnx.ModelProto:
    return model_of(onnx.parser.parse_graph(text), opset)


def graph_of(nodes: str, feeds: Feeds, **weights: Any) -> onnx.ModelProto:
    """A model of these nodes, whose output is y. A weight that is a Python float is an f32."""
    graph = onnx.parser.parse_graph(f"g () => (y) {{ {nodes} }}")
    graph.input.extend(declare(name, value) for name, value in feeds.items())
    for name, value in weights.items():
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        graph.initializer.append(numpy_helper.from_array(array, name))
    return model_of(graph, 20)


def one_node(
    op: str, inputs: Sequence[Any], outputs: int | Sequence[str] = 1, opset: int = 21, **attributes
) -> tuple[onnx.ModelProto, Feeds]:
    """An input is an array, Fixed, or None to leave it out. `opset_` sets the attribute "opset"."""
    attributes = {name.rstrip("_"): value for name, value in attributes.items()}
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    feeds, fixed = {}, []
    for name, value in zip(names, inputs, strict=True):
        if isinstance(value, Fixed):
            fixed.append(numpy_helper.from_array(np.asarray(value.value), name))
        elif value is not None:
            feeds[name] = np.asarray(value)
    while names and not names[-1]:
        names.pop()
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    domain, _, op_type = op.rpartition(".")
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, name="it", domain=domain, **attributes)],
        op_type,
        [declare(name, value) for name, value in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        fixed,
    )
    return model_of(graph, opset), feeds


def open_session(model: Any) -> Any:
    return quadrel.InferenceSession(model, device=DEVICE)


def run(model: Any, feeds: Feeds) -> list[Any]:
    return open_session(model).run(None, feeds)


def runtime_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Without VNNI, its quicker 8-bit kernels saturate their sums.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return options


def runtime(model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), runtime_options(), providers=["CPUExecutionProvider"]
    )
    return session.run(None, feeds)


def reference(model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    return ReferenceEvaluator(model).run(None, feeds)


def assert_same(found: Any, expected: Any, tolerance: float = 2e-5) -> None:
    """Integers must be equal, and floats within `tolerance` of the largest finite magnitude."""
    if isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, tolerance)
        return
    expected = np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
        return
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * peak)


def compare(model: onnx.ModelProto, feeds: Feeds, peer: Any = runtime) -> None:
    assert_same(run(model, feeds), peer(model, feeds))


def check(op: str, inputs: Sequence[Any], peer: Any = runtime, **keywords: Any) -> None:
    """Compares one node's results with a peer's."""
    compare(*one_node(op, inputs, **keywords), peer)


def expect(op: str, inputs: Sequence[Any], expected: np.ndarray, **keywords: Any) -> None:
    """Compares one node's result with a value worked out by other means."""
    assert_same(run(*one_node(op, inputs, **keywords))[0], expected)
