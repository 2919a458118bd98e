"""What Quadrel predicts for each published run of training: as set up, and left to choose."""

import csv
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from accuracy import training_graphs
from accuracy.graphs import Graph
from accuracy.predict import HERE, output_of

BUILDERS: dict[str, Callable[[Graph, int], Any]] = {
    "bert-base": partial(training_graphs.bert, layers=12, width=768),
    "bert-large": partial(training_graphs.bert, layers=24, width=1024),
    "resnet-50": lambda graph, _: training_graphs.resnet_50(graph),
}


@dataclass(frozen=True)
class Run:
    id: str
    target: str
    chips: str
    model: str
    tokens: str
    micro_batch: str
    replicas: str
    stages: str
    optimizer: str
    batch: str
    samples_per_s: str
    source: str

    def error(self, report: dict[str, Any]) -> float:
        """Predicted samples a second over published, less one."""
        return report["samples_per_s"] / float(self.samples_per_s) - 1


def read_runs() -> list[Run]:
    with (HERE / "training.csv").open() as file:
        return [Run(**fields) for fields in csv.DictReader(file)]


def check(run: Run, as_set_up: bool) -> dict[str, Any]:
    """Either way the micro-batch is the published one, since batch norm depends on it."""
    flags = ["--target", run.target, "--devices", run.chips, "--dim", f"batch={run.batch}"]
    flags += ["--precision", "f16", "--partials", "f16"]
    flags += ["--train", run.optimizer, "--trainable", "weight", "--micro-batch", run.micro_batch]
    if as_set_up:
        flags += ["--replicas", run.replicas, "--stages", run.stages, "--recompute", "all"]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        model.write_bytes(BUILDERS[run.model](Graph("f32"), int(run.tokens)).SerializeToString())
        return output_of("quadrel", "check", model, *flags, "--json", "-")
