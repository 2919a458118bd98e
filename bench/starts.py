"""How long a warm start takes, beside ONNX Runtime opening the same model.

A start is from opening the file until the variant is loaded, with its weights on the device. Each
is timed in a new process, after its imports, and the contenders take turns. It needs the quadrel
and onnxruntime packages, and exits with 1 if the target is missed.

Some virtual machines hand idle memory back to their host, and its next touch is many times slower.
So every process first uses and frees some memory, unless --idle asks for the other case.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnxruntime
from figures import Figure, print_figures

import quadrel

Shapes = dict[str, tuple[int, ...]]
Start = Callable[[], object]


def start_peer(model: Path, provider: str) -> object:
    return onnxruntime.InferenceSession(model, providers=[provider])


def start_quadrel(model: Path, shapes: Shapes, device: str) -> object:
    session = quadrel.InferenceSession(model, device=device, shapes=shapes)
    session.prepare()
    return session


def seconds_of(start: Start, idle: float, memory_bytes: int) -> float:
    if idle:
        time.sleep(idle)
    else:
        np.ones(memory_bytes, np.uint8)
    began = time.perf_counter()
    _session = start()  # Freeing it is no part of a start.
    return time.perf_counter() - began


def in_new_process(start: Start, idle: float = 0, memory_bytes: int = 0) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(seconds_of, start, idle, memory_bytes).result()


def figures_of(
    model: Path, inputs: Path, folder: Path, options: argparse.Namespace
) -> Iterator[Figure]:
    shapes = {name: array.shape for name, array in np.load(inputs).items()}
    device, saved = options.device, folder / "model.qdx"
    has_gpu = device != "sim" and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    provider = "CUDAExecutionProvider" if has_gpu else "CPUExecutionProvider"
    in_new_process(partial(quadrel.compile, model, saved, device=device, shapes=shapes))
    starts: dict[str, Start] = {
        "peer": partial(start_peer, model, provider),
        "the cache": partial(start_quadrel, model, shapes, device),
        "a .qdx file": partial(start_quadrel, saved, shapes, device),
    }
    # The first round fills the caches, and on a GPU tunes.
    for start in starts.values():
        in_new_process(start)
    times: dict[str, list[float]] = {name: [] for name in starts}
    for _ in range(options.repeats):
        for name, start in starts.items():
            times[name].append(in_new_process(start, options.idle, 2 * saved.stat().st_size))

    peer = statistics.median(times.pop("peer"))
    yield Figure(f"{model.stem}: seconds for ONNX Runtime's {provider} to open it", peer)
    for name, seconds in times.items():
        title = f"{model.stem}: a start from {name}, over that"
        yield Figure(f"{title}, the median", statistics.median(seconds) / peer, most=1)
        yield Figure(f"{title}, the slowest", max(seconds) / peer)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="MODEL INPUTS", help="as models.py writes them")
    add("--device", default="sim")
    add("--repeats", type=int, default=9)
    add("--idle", type=float, default=0, metavar="SECONDS", help="wait this long before each start")
    options = parser.parse_args()
    if len(options.paths) % 2 or options.repeats < 1:
        parser.error("give a model and its inputs in pairs, and at least one repeat")
    pairs = zip(options.paths[::2], options.paths[1::2], strict=True)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["QUADREL_CACHE"] = folder
        return print_figures(
            figure
            for model, inputs in pairs
            for figure in figures_of(model, inputs, Path(folder), options)
        )


if __name__ == "__main__":
    sys.exit(main())
