"""Measures BERT-base on a GPU as a service meets it: starts, new lengths, threads and memory."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

import quadrel

LONGEST = 512


def export(path: Path) -> None:
    """Writes BERT-base with a mask, and with its batch and length both named."""
    import torch
    from models import Model

    model = Model("bert-base")
    inputs = model.inputs(2)
    axes = tuple({0: "batch", 1: "length"} for _ in inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model.module(),
        tuple(inputs.values()),
        str(path),
        input_names=list(inputs),
        dynamic_shapes=(axes,),
        verbose=False,
    )


def tokens(length: int) -> dict[str, Any]:
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def timed_run(session: Any, inputs: dict[str, Any]) -> float:
    start = time.perf_counter()
    session.run(None, inputs)
    return time.perf_counter() - start


def start_session(path: Path) -> tuple[Any, float]:
    start = time.perf_counter()
    session = quadrel.InferenceSession(path, device="cuda", precision="f16")
    session.run(None, tokens(128))
    return session, time.perf_counter() - start


def gpu_mib() -> int:
    """What every process uses, so the GPU must be otherwise idle."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query))


def host_mib() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20


def spread(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds) * 1e3:.2f} ms, longest {max(seconds) * 1e3:.1f} ms"


def new_lengths(session: Any, lengths: list[int]) -> None:
    """Times each new length, while another thread runs a known one."""
    known, beside, done = tokens(128), [], threading.Event()

    def serve() -> None:
        while not done.is_set():
            beside.append(timed_run(session, known))

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        firsts = [timed_run(session, tokens(length)) for length in lengths]
    finally:
        done.set()
        thread.join()
    print(f"{len(lengths)} new lengths: {spread(firsts)}")
    print(f"{len(beside)} runs beside them: {spread(beside)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, default=Path("build/models/bert-base-service.onnx"))
    add("--runs", type=int, default=100_000, help="how many runs of one length")
    add("--start", action="store_true", help="only start a session, with the cache as it is")
    options = parser.parse_args()
    if not options.model.exists():
        export(options.model)
    if options.start:
        print(f"{start_session(options.model)[1]:.2f} s")
        return

    with tempfile.TemporaryDirectory() as cache:
        os.environ["QUADREL_CACHE"] = cache
        for kind in ("Cold", "Warm"):
            command = [sys.executable, __file__, "--model", options.model, "--start"]
            print(f"{kind} start:", subprocess.check_output(command, text=True).strip())
        session, _ = start_session(options.model)

        known = tokens(128)
        before = gpu_mib(), host_mib()
        for _ in range(options.runs):
            session.run(None, known)
        print(f"{options.runs} runs: GPU and host MiB from {before} to {gpu_mib(), host_mib()}")

        lengths = (np.random.default_rng(0).permutation(LONGEST) + 1).tolist()
        new_lengths(session, lengths[:8])
        firsts = [timed_run(session, tokens(length)) for length in lengths[8:]]
        print(f"The other lengths up to {LONGEST}: {spread(firsts)}")
        print(f"{session.compile_count} compiles in all; GPU and host MiB {gpu_mib(), host_mib()}")
        for length in (120, 250, 500):
            feed = tokens(length)
            padded = [timed_run(session, feed) for _ in range(200)]
            session.prepare(feed)
            exact = [timed_run(session, feed) for _ in range(200)]
            print(f"{length} tokens in a bucket: {spread(padded)}; prepared: {spread(exact)}")


if __name__ == "__main__":
    main()
