"""Varies the one-node cases of ONNX's backend suite, and compares the results with two peers'.

    python tests/onnx/variations.py [--match REGEX] [--kinds empty large] [--each 3]

The suite has mostly small f32 inputs in the newest opset. This gives its nodes constants, other
types, empty and scalar tensors, axes of one element, sizes that span many tiles, extreme values,
halves near their limits, and each older opset. A result must equal ONNX Runtime's or the reference
evaluator's. What both refuse is skipped.
"""

import argparse
import multiprocessing
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import expected_failures
import harness
import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import quadrel

RANDOM = re.compile("Bernoulli|Random.*|Multinomial|Dropout")
# The standard does not say how far an infinity or a NaN spreads in these.
FINITE_ONLY = re.compile("DFT|STFT|.*QuantizeLinear|.*MaxPool|RoiAlign|Unique")
TOLERANCES = {"float16": 4e-3, "bfloat16": 4e-2}
INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)
PEER_SECONDS = 5


@dataclass(frozen=True)
class Trial:
    name: str
    node: onnx.NodeProto
    opset: int
    inputs: dict[str, np.ndarray]
    constants: frozenset[str] = frozenset()

    def feeds(self) -> harness.Feeds:
        return {name: x for name, x in self.inputs.items() if name not in self.constants}

    def model(self) -> onnx.ModelProto:
        graph = helper.make_graph(
            [self.node],
            "varied",
            [harness.declare(name, x) for name, x in self.feeds().items()],
            [helper.make_empty_tensor_value_info(name) for name in self.node.output if name],
            [numpy_helper.from_array(self.inputs[name], name) for name in sorted(self.constants)],
        )
        return harness.model_of(graph, self.opset)

    def is_valid(self) -> bool:
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": self.opset}
        try:
            onnx.checker.check_node(self.node, context)
            onnx.shape_inference.infer_shapes(self.model(), check_type=True, strict_mode=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return False
        return True

    def changed(self, label: str, change: Callable[[np.ndarray], Any]) -> "Trial":
        inputs = {name: np.asarray(change(x)) for name, x in self.inputs.items()}
        return replace(self, name=f"{self.name} ({label})", inputs=inputs)

    @property
    def first(self) -> np.ndarray:
        return next(iter(self.inputs.values()))


def constant(trial: Trial) -> Iterator[Trial]:
    names = list(trial.inputs)
    for start in range(min(len(names), 2)):
        label = f"{trial.name} (constant from input {start})"
        yield replace(trial, name=label, constants=frozenset(names[start:]))


def types(trial: Trial) -> Iterator[Trial]:
    if trial.first.dtype != np.float32:
        return
    for dtype in (np.float64, np.float16, ml_dtypes.bfloat16, np.bool_, *INTEGERS):

        def convert(x: np.ndarray, dtype: Any = dtype) -> np.ndarray:
            if x.dtype != np.float32:
                return x
            if dtype in INTEGERS:
                x = np.clip(np.nan_to_num(x) * 3, -9, 9)
                return (abs(x) if np.iinfo(dtype).min == 0 else x).astype(dtype)
            return x > 0 if dtype is np.bool_ else x.astype(dtype)

        yield trial.changed(np.dtype(dtype).name, convert)


def resized(trial: Trial, axis: int, size: int) -> Trial:
    """Gives an axis of the first input another size, and those of other inputs that match it."""
    first, rng = trial.first, np.random.default_rng(0)

    def resize(x: np.ndarray) -> np.ndarray:
        if x.ndim != first.ndim or x.shape[axis] != first.shape[axis] or x.size == 0:
            return x
        shape = list(x.shape)
        shape[axis] = size
        return rng.choice(x.ravel(), shape)

    return trial.changed(f"axis {axis} of size {size}", resize)


def empty(trial: Trial) -> Iterator[Trial]:
    for axis in sorted({0, trial.first.ndim - 1} if trial.first.ndim else ()):
        yield resized(trial, axis, 0)


def scalar(trial: Trial) -> Iterator[Trial]:
    first = trial.first
    if first.ndim and first.size:
        yield trial.changed("scalar", lambda x: x.flat[0] if x.shape == first.shape else x)


def single(trial: Trial) -> Iterator[Trial]:
    """Cuts every axis of one size down to 1, in all the inputs."""
    for size in sorted(set(trial.first.shape) - {0, 1}):
        yield trial.changed(
            f"1 for {size}",
            lambda x, size=size: x[tuple(slice(1 if n == size else n) for n in x.shape)],
        )


def large(trial: Trial) -> Iterator[Trial]:
    first = trial.first
    for axis in sorted({0, first.ndim - 1} if first.ndim and first.size else ()):
        yield resized(trial, axis, (30000 * first.shape[axis] // first.size) | 1)


def extreme(trial: Trial) -> Iterator[Trial]:
    first = trial.first
    if first.dtype != np.float32:
        return
    chosen = np.random.default_rng(0).random(first.shape) < 0.3
    unbounded = () if FINITE_ONLY.fullmatch(trial.node.op_type) else (np.inf, -np.inf, np.nan)
    for value in (0, 200, -200, *unbounded):
        spoilt = np.where(chosen, np.float32(value), first)
        yield trial.changed(f"some {value}", lambda x, spoilt=spoilt: spoilt if x is first else x)


def halves(trial: Trial) -> Iterator[Trial]:
    """In f16, a sum overflows or stalls if its terms are many or large."""
    if trial.first.dtype != np.float32:
        return
    first = trial.first
    peak = np.abs(first[np.isfinite(first)]).max(initial=1e-9)
    huge = trial.changed("up to 60000", lambda x: x * (60000 / peak) if x is first else x)
    for wide in (huge, *large(trial)):
        yield wide.changed("f16", lambda x: x.astype(np.float16) if x.dtype == np.float32 else x)


def older(trial: Trial) -> Iterator[Trial]:
    opset = trial.opset
    while (opset := onnx.defs.get_schema(trial.node.op_type, opset).since_version - 1) >= 7:
        if not onnx.defs.has(trial.node.op_type, opset):
            return
        yield replace(trial, name=f"{trial.name} (opset {opset})", opset=opset)


KINDS = {
    kind.__name__: kind
    for kind in (constant, types, empty, scalar, single, large, extreme, halves, older)
}


def originals(pattern: str, each: int, seed: int) -> Iterator[Trial]:
    """Up to `each` cases of each operator."""
    groups = defaultdict(list)
    for case in load_model_tests(kind="node"):
        graph, (values, _) = case.model.graph, case.data_sets[0]
        node = graph.node[0]
        values = [
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values
        ]
        plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype != object for x in values)
        if len(graph.node) > 1 or node.domain or RANDOM.fullmatch(node.op_type) or not plain:
            continue
        if values and re.search(pattern, case.name):
            inputs = {port.name: np.asarray(x) for port, x in zip(graph.input, values, strict=True)}
            opset = case.model.opset_import[0].version
            groups[node.op_type].append(Trial(case.name, node, opset, inputs))
    rng = np.random.default_rng(seed)
    for group in groups.values():
        yield from (group[i] for i in rng.permutation(len(group))[:each])


def widened(trial: Trial) -> Trial:
    """A peer may lack 16-bit floats, or round to them at every step."""
    return trial.changed("f32", lambda x: x.astype("f") if x.dtype.name in TOLERANCES else x)


def ask(peer: Any, trial: Trial) -> list[Any] | None:
    """In a process of its own, since odd shapes crash the peers."""

    def answer() -> None:
        try:
            results = peer(trial.model(), trial.feeds())
        except Exception:
            results = None
        sender.send(results)

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=answer)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(PEER_SECONDS) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def difference(found: list[Any], expected: list[Any]) -> str | None:
    try:
        assert len(found) == len(expected)
        for one, other in zip(found, expected, strict=True):
            if isinstance(one, list):
                assert difference(one, other) is None
                continue
            # The peer was given f32, and NumPy widens its sums of integers.
            widens = one.dtype.name in TOLERANCES or one.dtype in (np.int32, np.uint32)
            wanted = np.asarray(other).astype(one.dtype) if widens else other
            harness.assert_same(one, wanted, TOLERANCES.get(one.dtype.name, 1e-4))
    except AssertionError as error:
        return " ".join(str(error).split())[:240] or "the shape or the type differs"
    return None


def verdict(trial: Trial) -> str:
    """The word "same" or "skipped", or else what is wrong."""
    if not trial.is_valid():
        return "skipped"
    try:
        found = harness.run(trial.model(), trial.feeds())
    except quadrel.Error as error:
        found = error
    if isinstance(found, quadrel.Unsupported) and expected_failures.reason_for_refusal(str(found)):
        return "skipped"
    problem = None
    # The reference evaluator checks few of its inputs, so it cannot say that an error is wrong.
    for peer in [harness.runtime] + [harness.reference] * (
        not isinstance(found, quadrel.InputError)
    ):
        if (expected := ask(peer, widened(trial))) is None:
            continue
        wrong = repr(found) if isinstance(found, Exception) else difference(found, expected)
        if wrong is None:
            return "same"
        problem = problem or f"unlike {peer.__name__}: {wrong}"
    return problem or "skipped"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--match", default="", help="vary only the cases that match")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--each", type=int, default=1, help="how many cases of each operator")
    parser.add_argument("--seed", type=int, default=0, help="chooses those cases")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    for original in originals(options.match, options.each, options.seed):
        for trial in (trial for kind in options.kinds for trial in KINDS[kind](original)):
            result = verdict(trial)
            if result.startswith("unlike"):
                print(f"{trial.name}: {result}", flush=True)
            counts["different" if result.startswith("unlike") else result] += 1
    print(", ".join(f"{count} {result}" for result, count in counts.most_common()))
    return 1 if counts["different"] else 0


if __name__ == "__main__":
    sys.exit(main())
