"""Times a Flax transformer on the JAX device, beside XLA's own CUDA back end, in one process.

python bench/xla.py [--dtypes float32 bfloat16] [--work forward training] [--profiles FOLDER]
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("QUADREL_DEVICE", "cuda")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import optax
from flax_transformer import Transformer, training_step

import quadrel.jax


def seeded(model: Transformer, tokens: Any) -> Any:
    random = np.random.default_rng(0)

    def values(path: Any, shape: Any) -> Any:
        noise = 0.02 * random.standard_normal(shape.shape, np.float32)
        return noise + 1 if path[-1].key == "scale" else noise

    return jax.tree.map_with_path(values, jax.eval_shape(model.init, jax.random.key(0), tokens))


def forward(model: Transformer, tokens: Any, device: Any) -> Callable[[], Any]:
    arguments = jax.device_put((seeded(model, tokens[:1, 1:]), tokens[:1, 1:]), device)
    apply = jax.jit(model.apply)
    return lambda: apply(*arguments)


def training(model: Transformer, tokens: Any, device: Any) -> Callable[[], Any]:
    optimizer, first = optax.adamw(1e-4), seeded(model, tokens[:, 1:])
    zeros = jax.tree.map(
        lambda one: np.zeros(one.shape, one.dtype), jax.eval_shape(optimizer.init, first)
    )
    state, tokens = jax.device_put(([first, zeros], tokens), device)
    step = training_step(model, optimizer)

    def call() -> Any:
        state[0], state[1], loss = step(*state, tokens)
        return loss

    return call


def seconds(call: Callable[[], Any], count: int) -> tuple[float, float]:
    """The median of calls that are each waited for, and the mean of a run of them that are not."""
    each = []
    for _ in range(count):
        start = time.perf_counter()
        call().block_until_ready()
        each.append(time.perf_counter() - start)
    start = time.perf_counter()
    for _ in range(count):
        last = call()
    last.block_until_ready()
    return statistics.median(each), (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--work", nargs="+", default=["forward", "training"])
    parser.add_argument("--peer", default="cuda", help="a platform of JAX's")
    sizes = {"vocabulary": 8192, "width": 256, "heads": 4, "layers": 4, "tokens": 128, "batch": 8}
    for name, size in {**sizes, "calls": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=size)
    parser.add_argument("--profiles", type=Path, help="a folder for a trace of each case's kernels")
    options = parser.parse_args()

    shape = options.batch, options.tokens + 1
    tokens = np.random.default_rng(0).integers(0, options.vocabulary, shape, np.int32)
    print("| Work | Type | Error | Waited: XLA | Ours | Ratio | In a row: XLA | Ours | Ratio |")
    for dtype in options.dtypes:
        model = Transformer(options.vocabulary, options.width, options.heads, options.layers, dtype)
        for work in options.work:
            make = {"forward": forward, "training": training}[work]
            calls = [
                make(model, tokens, jax.devices(name)[0]) for name in (options.peer, "quadrel")
            ]
            theirs, ours = (np.asarray(call(), np.float64) for call in calls)
            cells = [work, dtype, f"{np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.1e}"]
            # The two take turns, and each keeps its best round.
            rounds = [[seconds(call, options.calls) for call in calls] for _ in range(3)]
            for peer, own in np.min(rounds, 0).T:
                cells += [f"{peer * 1e6:.0f} us", f"{own * 1e6:.0f} us", f"{peer / own:.2f}"]
            print(f"| {' | '.join(cells)} |", flush=True)
            if options.profiles:
                trace = quadrel.jax.report().to_trace()
                (options.profiles / f"{work}-{dtype}.json").write_text(trace)


if __name__ == "__main__":
    main()
