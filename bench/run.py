"""Measures Quadrel beside its peers in one run, and prints the ratios.

Errors are |out - ref| / |ref| for the worst output, against ONNX Runtime in f32 on the CPU.
The exit status is 1 if anything fails, or if an error is over its bound.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import models
import tables
from measure import Case, Figures, Repeats
from models import Model
from peers import DTYPES, MODES, PEERS, Peer
from workers import Worker, outcome, processes

DEFAULTS = {
    "sim": {
        "models": models.DEFAULT_MODELS,
        "precisions": ["f32", "f16"],
        "iterations": 5,
        "warmup": 1,
    },
    "cuda": {
        "models": ["resnet-50", "bert-base-unmasked", "vit-b16", "gpt2"],
        "precisions": ["f16"],
        "iterations": 300,
        "warmup": 50,
    },
}
UNTIMED = Repeats(0, 0)


@dataclass
class Trial:
    model: Model
    batch: int
    precision: str
    case: Case
    row: Figures

    def record(self, who: str, figures: Figures) -> None:
        self.row[who] = self.row.get(who, {}) | figures
        print(f"{tables.title(self.row)}: {who} {json.dumps(figures)}", file=sys.stderr, flush=True)

    def measure(self, job: str, repeats: Repeats, **options: str) -> None:
        precision = "model" if self.precision == "f32" else self.precision
        self.record(job, self.case.measure(job, repeats, precision=precision, **options))


def prepare(options: argparse.Namespace, scratch: Path) -> list[Trial]:
    """Exports the models, and computes the reference outputs."""
    chosen = models.chosen_models(options)
    jobs = max(1, len(os.sched_getaffinity(0)) // 2)
    with processes(jobs) as pool:
        paths = list(pool.map(Model.write, chosen, itertools.repeat(options.folder)))
    trials = []
    for (model, path), batch in itertools.product(zip(chosen, paths, strict=True), options.batches):
        case = Case(path, model.write_inputs(scratch, batch), scratch / f"{path.stem}-{batch}.npz")
        for precision in options.precisions:
            row = {"model": path.stem, "batch": batch, "precision": precision}
            trials.append(Trial(model, batch, precision, case, row))
    cases = list(dict.fromkeys(trial.case for trial in trials))
    with ThreadPoolExecutor(jobs) as threads:
        for figures in threads.map(lambda case: case.measure("onnxruntime", UNTIMED), cases):
            if "failure" in figures:
                sys.exit(figures["failure"])
    return trials


def on_simulator(options: argparse.Namespace, repeats: Repeats, scratch: Path) -> list[Trial]:
    trials = prepare(options, scratch)
    for trial in trials:
        trial.measure("check", UNTIMED, target=options.target)
        if repeats.iterations:
            trial.record("onnxruntime", trial.case.measure("onnxruntime", repeats))
        trial.measure("quadrel", repeats, target=options.target)
        if trial.precision != "f32" and "eager" in options.peers:
            peer = Peer(trial.model, trial.batch, trial.precision, "cpu")
            trial.record("eager", {"error": peer.eager_error(trial.case.reference)})
    return trials


def compile_peer(name: str, pairs: list[tuple[Trial, Worker]], limit: float | None) -> None:
    futures = [worker.start("compile", name) for _, worker in pairs]
    late = wait(futures, limit).not_done
    for (trial, worker), future in zip(pairs, futures, strict=True):
        if future in late:
            worker.stop()
            trial.record(name, {"failure": f"it did not compile in {limit} s"})
        else:
            trial.record(name, outcome(future))


def on_gpu(options: argparse.Namespace, repeats: Repeats, scratch: Path) -> list[Trial]:
    """Prepares in parallel. Whatever times or tunes has the GPU to itself."""
    # The workers build their modules while the models are exported.
    keys = itertools.product(models.chosen_models(options), options.batches, options.precisions)
    workers = {key: Worker(scratch / "gpu.lock", *key) for key in keys if options.peers}
    trials = prepare(options, scratch)
    pairs = []
    for trial in trials if workers else []:
        worker = workers[trial.model, trial.batch, trial.precision]
        if failure := outcome(worker.created):
            trial.record("eager", failure)
        else:
            pairs.append((trial, worker))
    for trial in trials:
        trial.measure("quadrel", repeats, device="cuda")
    # Eager goes first, so that cuDNN chooses its algorithms while the GPU is quiet.
    for name in (name for name in PEERS if name in options.peers):
        if name in MODES:
            compile_peer(name, pairs, options.compile_limit)
        for trial, worker in pairs:
            if "failure" not in trial.row.get(name, {}):
                trial.record(
                    name, outcome(worker.start("measure", name, repeats, trial.case.reference))
                )
    return trials


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    models.add_arguments(parser)
    add = parser.add_argument
    add("--device", choices=DEFAULTS, default="sim")
    add("--target", default="gc200", help="the simulated chip: a name or a JSON file")
    add("--precisions", nargs="+", choices=DTYPES)
    add("--peers", nargs="*", choices=PEERS, default=PEERS[:2], help="PyTorch's; may be empty")
    add("--compile-limit", type=float, metavar="S", help="give up on a peer after this long")
    add("--iterations", type=int, metavar="N", help="on the simulator, 0 checks errors alone")
    add("--warmup", type=int, metavar="N")
    add("--json", type=Path, metavar="FILE", help="also write every figure here")
    options = parser.parse_args()
    for name, default in DEFAULTS[options.device].items():
        if getattr(options, name) is None:
            setattr(options, name, default)
    if (
        min(options.batches) < 1
        or options.warmup < 0
        or options.iterations < (options.device == "cuda")
    ):
        parser.error("--batches, --iterations or --warmup is too small")
    return options


def main() -> None:
    options = parse_arguments()
    run = on_gpu if options.device == "cuda" else on_simulator
    with tempfile.TemporaryDirectory() as scratch:
        trials = run(options, Repeats(options.iterations, options.warmup), Path(scratch))
    rows = [trial.row for trial in trials]
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2) + "\n")
    problems = [problem for row in rows for problem in tables.problems(row)]
    print(tables.table(rows), "", *tables.mean_speedups(rows), *problems, sep="\n")
    sys.exit(1 if problems else 0)


if __name__ == "__main__":
    main()
