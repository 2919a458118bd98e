"""Times a call of torch.compile's result on a GPU, with Quadrel's backend and with Inductor.

Each model and way has a process, and the machine to itself for its first call and for its timing.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from models import Model
from peers import Peer
from torch._dynamo.backends.common import aot_autograd

import quadrel


def remembering(graph: Any, examples: Any) -> Any:
    """A backend that runs nothing after its first call, to show PyTorch's own cost of a call."""

    def compiler(module: Any, _: Any) -> Callable[..., Any]:
        results: list[Any] = []

        def run(arguments: list[Any]) -> list[Any]:
            if not results:
                results.extend(module(*arguments))
            return list(results)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    return aot_autograd(fw_compiler=compiler)(graph, examples)


MODELS = ["resnet-50", "bert-base-unmasked", "vit-b16", "gpt2"]
WAYS: dict[str, dict[str, Any]] = {
    "Quadrel, frozen": {"backend": "quadrel", "options": {"freeze": True}},
    "Quadrel": {"backend": "quadrel"},
    "Inductor": {"mode": "reduce-overhead"},
    "PyTorch's own cost": {"backend": remembering},
}


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def median_ms(call: Callable[[], object]) -> float:
    return statistics.median([seconds_of(call) for _ in range(350)][50:]) * 1e3


def measure_onnx(name: str, batch: int, cache: str, loaded: Any, machine: Any) -> str:
    """What `quadrel bench` gives for the exported model."""
    try:
        path = Model(name).write(Path(cache) / "model")
    finally:
        loaded.wait()
    with machine:
        session = quadrel.InferenceSession(
            path, device="cuda", precision="f16", dims={"batch": batch}
        )
        return f"{session.bench()['median_s'] * 1e3:.3f} ms"


def measure(name: str, way: str, batch: int, loaded: Any, machine: Any) -> str:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(
            QUADREL_CACHE=cache, TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=cache
        )
        if way == "ONNX":
            return measure_onnx(name, batch, cache, loaded, machine)
        try:
            peer = Peer(Model(name), batch, "f16", "cuda")
            eager = peer.functions["eager"]
            expected = eager(*peer.inputs)[0].float()
            function = torch.compile(eager, **WAYS[way])
        finally:
            loaded.wait()
        with machine:
            first = seconds_of(lambda: function(*peer.inputs))
            median = median_ms(lambda: function(*peer.inputs))
            error = (function(*peer.inputs)[0].float() - expected).norm() / expected.norm()
            text = f"{median:.3f} ms, first {first:.1f} s, error {error.item():.1e}"
            if WAYS[way].get("backend") == "quadrel":
                text += f", on the GPU {quadrel.torch.report().to_dict()['latency_s'] * 1e3:.3f} ms"
            return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--ways", nargs="+", default=[*WAYS, "ONNX"])
    parser.add_argument("--batch", type=int, default=1)
    options = parser.parse_args()
    jobs = [(name, way) for name in options.models for way in options.ways]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        shared = manager.Barrier(len(jobs)), manager.Lock()
        results = [pool.submit(measure, *job, options.batch, *shared) for job in jobs]
        for (name, way), result in zip(jobs, results, strict=True):
            print(f"| {name} | {way} | {result.exception() or result.result()} |", flush=True)


if __name__ == "__main__":
    main()
