"""Times a step of training on a GPU, beside torch.compile with the whole step in one CUDA graph.

Both have bf16 products, f32 weights and AdamW, with no dropout and no padding mask. Each figure
comes from a process of its own. The peer's processes compile side by side. Quadrel's take their
first steps one at a time, since it tunes, and then every process is timed with the GPU to itself.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch.nn import functional

BATCHES: dict[str, list[tuple[int, ...]]] = {
    "resnet-50": [(32,), (256,)],
    "bert-base": [(8, 128), (64, 128)],
    "gpt2": [(8, 128), (16, 1024)],
}
RATE = 1e-4
STEPS = 30


class Classifier(torch.nn.Module):
    """Gives the mean cross-entropy of a network's logits."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(self.network(x).logits.flatten(0, -2), labels.flatten())


def problem(name: str, batch: tuple[int, ...]) -> tuple[Classifier, tuple[torch.Tensor, ...]]:
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    network: Any
    if name == "resnet-50":
        network = transformers.ResNetForImageClassification(
            transformers.ResNetConfig(num_labels=1000)
        )
        images = torch.randn(*batch, 3, 224, 224).contiguous(memory_format=torch.channels_last)
        inputs = images, torch.randint(1000, batch)
    elif name == "bert-base":
        network = transformers.BertForSequenceClassification(
            transformers.BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        )
        inputs = torch.randint(30522, batch), torch.randint(2, batch[:1])
    else:
        network = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(
                vocab_size=50304, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False
            )
        )
        inputs = torch.randint(50304, batch), torch.randint(50304, batch)
    return Classifier(network).train(), inputs


def start_quadrel(module: Classifier, inputs: Any) -> tuple[Callable[[], Any], float]:
    """Gives the step, and the loss of the first one."""
    import quadrel

    session = quadrel.TrainingSession(
        module, optimizer=quadrel.optim.AdamW(lr=RATE), device="cuda", precision="bf16"
    )
    return lambda: session.step(inputs), float(session.step(inputs))


def start_peer(module: Classifier, inputs: Any) -> tuple[Callable[[], Any], float]:
    torch.backends.cudnn.benchmark = True
    module = module.to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(module.parameters(), lr=RATE, fused=True, capturable=True)
    compiled = torch.compile(module)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = compiled(*inputs)
        loss.backward()
        optimizer.step()
        return loss.detach()

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        first = float(step())
    optimizer.zero_grad()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return loss

    return replay, first


@dataclass(frozen=True)
class Figures:
    ms: float
    gigabytes: float
    first_s: float
    losses: tuple[float, float]

    def __str__(self) -> str:
        losses = " to ".join(f"{loss:.3f}" for loss in self.losses)
        return f"{self.ms:.2f} ms | {self.gigabytes:.2f} GB | {self.first_s:.1f} s | {losses}"


def milliseconds(step: Callable[[], Any]) -> tuple[float, float]:
    """The median of five runs of steps that are queued back to back, and the last loss."""
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        loss = float([step() for _ in range(STEPS // 5)][-1])
        times.append((time.perf_counter() - start) * 1e3 / (STEPS // 5))
    return statistics.median(times), loss


def measure(name: str, batch: tuple[int, ...], is_peer: bool, phases: Any, card: Any) -> Figures:
    torch.set_num_threads(1)
    try:
        module, inputs = problem(name, batch)
        inputs = tuple(one.cuda() for one in inputs)
        start = time.perf_counter()
        if is_peer:
            step, first = start_peer(module, inputs)
            seconds, size = time.perf_counter() - start, torch.cuda.max_memory_allocated()
    finally:
        phases.wait()
    with card:
        if not is_peer:
            # All that the card gives up counts, kernels and libraries too.
            free, start = torch.cuda.mem_get_info()[0], time.perf_counter()
            step, first = start_quadrel(module, inputs)
            seconds = time.perf_counter() - start
            size = free - torch.cuda.mem_get_info()[0] + torch.cuda.memory_allocated()
        ms, last = milliseconds(step)
    return Figures(ms, size / 1e9, seconds, (first, last))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=BATCHES, default=list(BATCHES))
    parser.add_argument(
        "--ways", nargs="+", choices=["quadrel", "peer"], default=["quadrel", "peer"]
    )
    options = parser.parse_args()
    rows = [(name, batch) for name in options.models for batch in BATCHES[name]]
    jobs = [(*row, way == "peer") for row in rows for way in options.ways]
    context = multiprocessing.get_context("spawn")
    found = {}
    with (
        tempfile.TemporaryDirectory() as cache,
        context.Manager() as manager,
    ):
        os.environ |= {
            "QUADREL_CACHE": "",
            "TORCHINDUCTOR_CACHE_DIR": cache,
            "TRITON_CACHE_DIR": cache,
        }
        shared = manager.Barrier(len(jobs)), manager.Lock()
        with ProcessPoolExecutor(len(jobs), context) as pool:
            results = {job: pool.submit(measure, *job, *shared) for job in jobs}
            for (name, batch, is_peer), result in results.items():
                way = "peer" if is_peer else "Quadrel"
                print(
                    f"| {name} | {batch} | {way} | {result.exception() or result.result()} |",
                    flush=True,
                )
                if not result.exception():
                    found[name, batch, is_peer] = result.result().ms
    if len(found) == 2 * len(rows):
        for size, some in (("small", rows[::2]), ("large", rows[1::2])):
            ratios = [found[name, batch, True] / found[name, batch, False] for name, batch in some]
            mean = statistics.geometric_mean(ratios)
            print(f"The geometric mean of the speed-ups on the {size} batches is {mean:.2f}")


if __name__ == "__main__":
    main()
