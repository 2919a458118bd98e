"""Times a step of training on a GPU, beside torch.compile with the whole step in one CUDA graph.

Both have bf16 products, f32 weights and AdamW, with no dropout and no padding mask. Each figure
comes from a process of its own, with empty caches. The processes take turns, for their first steps
and again to be timed, so that each has the GPU and all the cores to itself.
"""

import argparse
import contextlib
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
from transformers import (
    BertForSequenceClassification,
    GPT2LMHeadModel,
    ResNetForImageClassification,
)
from transformers.integrations.sdpa_attention import sdpa_attention_forward

BATCHES: dict[str, list[tuple[int, ...]]] = {
    "resnet-50": [(32,), (256,)],
    "bert-base": [(8, 128), (64, 128)],
    "gpt2": [(8, 128), (16, 1024)],
}
Row = tuple[str, tuple[int, ...]]
RATE = 1e-4
WARM_UP = 2
RUNS, STEPS = 5, 10

# Under a trace, transformers spells out a causal mask, which would keep the peer from its fastest
# attention. An implementation with a name of its own gets no mask, and passes is_causal instead.
transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)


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
        network = ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
        inputs = torch.randn(*batch, 3, 224, 224), torch.randint(1000, batch)
    elif name == "bert-base":
        network = BertForSequenceClassification(
            transformers.BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        )
        inputs = torch.randint(30522, batch), torch.randint(2, batch[:1])
    else:
        network = GPT2LMHeadModel(
            transformers.GPT2Config(
                vocab_size=50304,
                resid_pdrop=0,
                embd_pdrop=0,
                attn_pdrop=0,
                use_cache=False,
                attn_implementation="unmasked",
            )
        )
        inputs = torch.randint(50304, batch), torch.randint(50304, batch)
    return Classifier(network).train(), inputs


@dataclass(frozen=True)
class Started:
    """A model that has taken its first steps."""

    step: Callable[[], Any]
    first_loss: float
    first_s: float
    memory_bytes: int


def start_quadrel(module: Classifier, inputs: Any) -> Started:
    import quadrel

    free, start = torch.cuda.mem_get_info()[0], time.perf_counter()
    session = quadrel.TrainingSession(
        module, optimizer=quadrel.optim.AdamW(lr=RATE), device="cuda", precision="bf16"
    )
    first = float(session.step(inputs))
    seconds = time.perf_counter() - start
    for _ in range(WARM_UP):
        float(session.step(inputs))
    # All that the card gives up counts, kernels and graphs too. The peer's tensors alone do.
    size = free - torch.cuda.mem_get_info()[0] + torch.cuda.memory_allocated()
    return Started(lambda: session.step(inputs), first, seconds, size)


def start_peer(module: Classifier, inputs: Any) -> Started:
    if inputs[0].dim() == 4:
        inputs[0].data = inputs[0].contiguous(memory_format=torch.channels_last)
    start = time.perf_counter()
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
        seconds = time.perf_counter() - start
        for _ in range(WARM_UP):
            float(step())
    optimizer.zero_grad()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    # The graph does not keep the weights or the optimiser's state alive.
    def replay(kept: Any = step) -> torch.Tensor:
        graph.replay()
        return loss

    return Started(replay, first, seconds, torch.cuda.max_memory_allocated())


WAYS = {"Quadrel": start_quadrel, "peer": start_peer}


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
    """The median of several runs of steps that are queued back to back, and the last loss."""
    times = []
    for _ in range(RUNS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        loss = float([step() for _ in range(STEPS)][-1])
        times.append((time.perf_counter() - start) * 1e3 / STEPS)
    return statistics.median(times), loss


def measure(row: Row, way: str, cache: str, phases: Any, card: Any, together: bool) -> Figures:
    """All the processes of one way go through the same phases, even one that has failed."""
    torch.set_num_threads(1)
    cache = tempfile.mkdtemp(dir=cache)
    os.environ |= {"QUADREL_CACHE": "", "TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
    passed = 0
    try:
        module, inputs = problem(*row)
        inputs = tuple(one.cuda() for one in inputs)
        phases.wait()
        passed += 1
        with contextlib.nullcontext() if together else card:
            started = WAYS[way](module, inputs)
        phases.wait()
        passed += 1
        with card:
            ms, last = milliseconds(started.step)
    finally:
        # The last wait keeps a process from ending while another is timed.
        for _ in range(passed, 3):
            phases.wait()
    return Figures(ms, started.memory_bytes / 1e9, started.first_s, (started.first_loss, last))


def measure_all(rows: list[Row], way: str, together: bool) -> dict[Row, float]:
    """Prints the figures of each row, and gives their times."""
    # This process never starts CUDA, so its children can share what it has imported.
    context = multiprocessing.get_context("fork")
    found = {}
    with (
        tempfile.TemporaryDirectory() as cache,
        context.Manager() as manager,
        ProcessPoolExecutor(len(rows), context) as pool,
    ):
        shared = cache, manager.Barrier(len(rows)), manager.Lock(), together
        results = {row: pool.submit(measure, row, way, *shared) for row in rows}
        for row, result in results.items():
            figures = result.exception() or result.result()
            print(f"| {row[0]} | {row[1]} | {way} | {figures} |", flush=True)
            if isinstance(figures, Figures):
                found[row] = figures.ms
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=BATCHES, default=list(BATCHES))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument(
        "--peers-together",
        action="store_true",
        help="let the peer's processes compile side by side, which makes their first steps longer",
    )
    options = parser.parse_args()
    rows = [(name, batch) for name in options.models for batch in BATCHES[name]]
    found = {
        way: measure_all(rows, way, options.peers_together and way == "peer")
        for way in options.ways
    }
    if sum(map(len, found.values())) == 2 * len(rows):
        for size, some in (("small", rows[::2]), ("large", rows[1::2])):
            ratios = [found["peer"][row] / found["Quadrel"][row] for row in some]
            mean = statistics.geometric_mean(ratios)
            print(f"The geometric mean of the speed-ups on the {size} batches is {mean:.2f}")


if __name__ == "__main__":
    main()
