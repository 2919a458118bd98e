"""Times a call of torch.compile's result on a GPU, with Quadrel's backend and with Inductor.

Each has a process. They compile side by side, and are then timed one at a time.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from models import Model
from peers import Peer

MODELS = ["resnet-50", "bert-base-unmasked", "vit-b16", "gpt2"]
WAYS: dict[str, dict[str, Any]] = {
    "Quadrel, frozen": {"backend": "quadrel", "options": {"freeze": True}},
    "Quadrel": {"backend": "quadrel"},
    "Inductor": {"mode": "reduce-overhead"},
}


def measure(name: str, way: str, batch: int, compiled: Any, card: Any) -> str:
    torch.set_num_threads(1)
    try:
        peer = Peer(Model(name), batch, "f16", "cuda")
        eager = peer.functions["eager"]
        function = torch.compile(eager, **WAYS[way])

        def seconds() -> float:
            start = time.perf_counter()
            function(*peer.inputs)
            torch.cuda.synchronize()
            return time.perf_counter() - start

        first = seconds()
        found, expected = (run(*peer.inputs)[0].float() for run in (function, eager))
        error = ((found - expected).norm() / expected.norm()).item()
    finally:
        compiled.wait()
    with card:
        median = statistics.median([seconds() for _ in range(350)][50:])
    return f"{median * 1e3:.3f} ms, first {first:.1f} s, error {error:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--batch", type=int, default=1)
    options = parser.parse_args()
    jobs = [(name, way) for name in options.models for way in WAYS]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        shared = manager.Barrier(len(jobs)), manager.Lock()
        results = [pool.submit(measure, *job, options.batch, *shared) for job in jobs]
        for (name, way), result in zip(jobs, results, strict=True):
            print(f"| {name} | {way} | {result.exception() or result.result()} |", flush=True)


if __name__ == "__main__":
    main()
