"""Seeded sweeps that ask two things of the planner: that more of a resource is never slower, and
that `auto` is as quick as any sharding or streaming that a user could name.

It needs the onnx package and Quadrel's, and exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import figures
import onnx
from accuracy import graphs
from figures import ROOT, Figure, print_figures

import quadrel

MOST_LOSS = 1.05
SHARDS = ("auto", "pipeline", "tensor", "data")
STREAMINGS = ("auto", "off", "all")
BANDWIDTHS = {
    "exchange": ("exchange_bytes_per_cycle", "paired_bytes_per_cycle"),
    "link": ("link_bytes_per_second",),
    "host": ("host_bytes_per_second",),
    "streaming": ("streaming_bytes_per_second", "machine_streaming_bytes_per_second"),
}

#: A chip with wide tiles and its own DRAM, on which streaming competes with SRAM.
QUICK_MEMORY = {
    "workers": 1,
    "vector_bytes": 128,
    "macs_f16_partials_f32": 512,
    "matrix_input_bytes": 64,
    "matrix_weight_bytes": 2048,
    "matrix_load_bytes_per_cycle": 64,
    "exchange_bytes_per_cycle": 32,
    "paired_bytes_per_cycle": 32,
    "machine_chips": 1,
    "streaming_bytes_per_second": 288e9,
    "machine_streaming_bytes_per_second": 288e9,
    "streaming_latency_seconds": 4e-7,
    "host_bytes_per_second": 25e9,
}

Fields = dict[str, Any]


@dataclass
class Model:
    path: str
    weight_bytes: int
    dims: dict[str, int] = field(default_factory=dict)

    def seconds(self, fields: Fields, **options: Any) -> float:
        """A run's latency on the GC200 with these fields, or infinity if it does not fit."""
        Path("target.json").write_text(json.dumps(fields))
        report = quadrel.check(
            self.path, dims=self.dims, target="target.json", advice="off", **options
        ).to_dict()
        return float(report["latency_s"]) if report["fits"] else math.inf


def saved(model: Any, graph: graphs.Graph) -> Model:
    onnx.save(model, "model.onnx")
    return Model("model.onnx", graph.stored)


def encoder(chance: random.Random) -> Model:
    g = graphs.Graph("f16")
    return saved(graphs.bert(g, chance.choice([1, 4]), 3, chance.choice([256, 512])), g)


def convolutional(chance: random.Random) -> Model:
    g = graphs.Graph("f16")
    channels = chance.choice([32, 64])
    x = g.op("Relu", g.conv(g.input(chance.choice([1, 4]), 3, 128, 128), 3, channels, 3, 2, True))
    for _ in range(3):
        x = g.op("Relu", g.conv(x, channels, 2 * channels, 3, 2, True))
        channels *= 2
        y = g.op("Relu", g.conv(x, channels, channels, 3, 1, True))
        x = g.op("Relu", g.op("Add", x, g.conv(y, channels, channels, 3, 1, True)))
    x = g.linear(g.op("Flatten", g.op("GlobalAveragePool", x)), channels, 1000)
    return saved(g.model(x, 2), g)


def perceptron(chance: random.Random) -> Model:
    g = graphs.Graph("f16")
    widths = [chance.choice([512, 1024, 2000]) for _ in range(6)]
    x = g.input(chance.choice([8, 256]), widths[0])
    for inputs, outputs in itertools.pairwise(widths):
        x = g.op("Relu", g.linear(x, inputs, outputs))
    return saved(g.model(x, 2), g)


def decoder(chance: random.Random) -> Model:
    width = chance.choice([512, 768])
    sizes = {"layers": 3, "width": width, "heads": 8, "kv-heads": 2, "hidden": 3 * width}
    flags = [f"--{name}={size}" for name, size in {**sizes, "vocabulary": 4000}.items()]
    script = ROOT / "examples" / "transformer" / "write_model.py"
    command = [sys.executable, str(script), "llama3-8b", "model.onnx", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    weights = onnx.load("model.onnx", load_external_data=False).graph.initializer
    dims = {"batch": chance.choice([1, 2]), "tokens": chance.choice([1, 64])}
    return Model("model.onnx", 2 * sum(math.prod(each.dims) for each in weights), dims)


KINDS = {kind.__name__: kind for kind in (encoder, convolutional, perceptron, decoder)}


def chip_for(model: Model, chance: random.Random) -> Fields:
    """One whose SRAM is near the size of the weights, where plans differ most."""
    tile_bytes = 1024 * chance.choice([128, 256, 448, 624])
    tiles = max(8, round(model.weight_bytes * 2 ** chance.uniform(-0.5, 1) / tile_bytes))
    sizes = {"tiles": tiles, "tile_bytes": tile_bytes, "devices": chance.choice([1, 1, 2, 4])}
    return {**sizes, **chance.choice([{}, QUICK_MEMORY])}


def gc200() -> Fields:
    return figures.quadrel("targets", "gc200")[0]


def sweeps_of(chip: Fields, chance: random.Random) -> dict[str, list[Fields]]:
    whole = {**gc200(), **chip}

    def scaled(names: tuple[str, ...], factors: list[float]) -> list[Fields]:
        return [{**chip, **{name: round(whole[name] * by) for name in names}} for by in factors]

    steps = [2 ** (step / 4) for step in range(-3, 4)]
    bandwidth = chance.choice(list(BANDWIDTHS))
    return {
        "tiles": scaled(("tiles",), steps),
        "memory": scaled(("tile_bytes",), steps),
        "bandwidth": scaled(BANDWIDTHS[bandwidth], [0.5, 1, 2, 4]),
        "chips": [{**chip, "devices": count} for count in (1, 2, 3, 4, 6, 8)],
    }


def loss(seconds: float, best: float) -> float:
    return 1 if seconds <= best else seconds / best


def losses(name: str, seed: int) -> Iterator[tuple[str, float]]:
    """Each point's time over the best with less of the resource, and over the best named plan."""
    chance = random.Random(f"{name} {seed}")
    model = KINDS[name](chance)
    chip = chip_for(model, chance)

    def noted(what: str, found: list[float], times: Any) -> Iterator[tuple[str, float]]:
        if max(found) > MOST_LOSS:
            sizes = list(chip.values())[:3]
            print(f"{name} {seed} {what}: {max(found):.2f} on {sizes}: {times}", file=sys.stderr)
        return ((what, each) for each in found)

    for resource, chips in sweeps_of(chip, chance).items():
        times = [model.seconds(each) for each in chips]
        found = [loss(times[i], min(times[:i])) for i in range(1, len(times))]
        yield from noted(resource, found, [round(1e6 * each, 1) for each in times])
    several = {**chip, "devices": max(chip["devices"], 2)}
    named = {
        (shard, streaming): model.seconds(several, shard=shard, streaming=streaming)
        for shard, streaming in itertools.product(SHARDS, STREAMINGS)
    }
    best = min(named, key=named.__getitem__)
    auto = named["auto", "auto"]
    yield from noted("auto", [loss(auto, named[best])], (auto, best, named[best]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(8))
    options = parser.parse_args()
    os.environ["QUADREL_CACHE"] = ""
    found: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, seed in itertools.product(options.kinds, options.seeds):
            for what, each in losses(name, seed):
                found.setdefault(what, []).append(each)
    return print_figures(
        Figure(
            f"{what}: worst of {len(all)}, of which {sum(x > MOST_LOSS for x in all)} miss",
            max(all),
            most=MOST_LOSS,
        )
        for what, all in found.items()
    )


if __name__ == "__main__":
    sys.exit(main())
