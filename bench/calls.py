"""Times a call from Python with PyTorch's tensors on a GPU, beside `bench`'s time for the model."""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from models import Model

import quadrel

ROUNDS = 5
CALLS = 200


def call_seconds(session: quadrel.InferenceSession, feed: dict[str, Any]) -> float:
    """From the call to the end of a wait for its stream. Each result is held until the next."""
    stream, times, held = torch.cuda.current_stream(), [], None
    for _ in range(CALLS):
        start = time.perf_counter()
        held = session.run(None, feed)
        stream.synchronize()
        times.append(time.perf_counter() - start)
    del held
    return statistics.median(times)


def microseconds(session: quadrel.InferenceSession, inputs: dict[str, Any]) -> tuple[float, float]:
    """The times of `bench` and of a call, which take turns."""
    on_host = {name: tensor.numpy() for name, tensor in inputs.items()}
    on_gpu = {name: tensor.cuda() for name, tensor in inputs.items()}
    rounds = [
        (session.bench(on_host, iterations=CALLS)["median_s"], call_seconds(session, on_gpu))
        for _ in range(ROUNDS)
    ]
    alone, called = (1e6 * statistics.median(times) for times in zip(*rounds, strict=True))
    return alone, called


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet-50", "bert-base", "llama-small"])
    parser.add_argument("--folder", type=Path, default=Path("build/models"))
    options = parser.parse_args()
    print("| Model | `bench`, us | A call, us | Added, us |")
    for model in map(Model, options.models):
        path = model.write(options.folder)
        session = quadrel.InferenceSession(path, device="cuda", precision="f16")
        alone, called = microseconds(session, model.inputs(1))
        print(f"| {model.name} | {alone:.1f} | {called:.1f} | {called - alone:.1f} |", flush=True)


if __name__ == "__main__":
    main()
