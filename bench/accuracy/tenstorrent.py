"""Tenstorrent's traced matmuls in bf16, and what Quadrel predicts for them.

The times in tenstorrent.csv were measured and published by Tenstorrent, in
tech_reports/GEMM_FLOPS/GEMM_FLOPS.md of github.com/tenstorrent/tt-metal. Wormhole's are the tuned
rows of commit a950cbd, and Blackhole's the out-of-box rows of a later version, on 13 x 10 tiles.
"""

import csv
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accuracy import graphs
from accuracy.predict import HERE, output_of

#: A tile's multiply-adds a cycle, with one fidelity phase.
MACS_IN_ONE_PHASE = 2048


@dataclass(frozen=True)
class Matmul:
    chip: str
    phases: int
    shape: tuple[int, int, int]
    #: Where the left operand and the result were. The right operand was always in DRAM.
    memory: str
    seconds: float

    @property
    def is_large(self) -> bool:
        return min(self.shape) >= 1024

    @property
    def group(self) -> str:
        return f"{self.chip}, HiFi{self.phases}"


def read_matmuls() -> list[Matmul]:
    with (HERE / "tenstorrent.csv").open() as file:
        return [
            Matmul(
                row["chip"],
                int(row["phases"]),
                (int(row["m"]), int(row["k"]), int(row["n"])),
                row["left_and_result"],
                float(row["nanoseconds"]) * 1e-9,
            )
            for row in csv.DictReader(file)
        ]


def check(matmul: Matmul) -> dict[str, Any]:
    described = HERE / f"{matmul.chip}.json"
    fields = json.loads(described.read_text()) if described.exists() else {"base": matmul.chip}
    fields["macs_bf16"] = MACS_IN_ONE_PHASE // matmul.phases
    m, k, n = matmul.shape
    g = graphs.Graph("bf16")
    with tempfile.TemporaryDirectory() as folder:
        model, target = Path(folder, "model.onnx"), Path(folder, "target.json")
        product = g.op("MatMul", g.input(m, k), g.weight(k, n))
        model.write_bytes(g.model(product, 2).SerializeToString())
        target.write_text(json.dumps(fields))
        flags = ["--target", target, "--advice", "off"]
        return output_of("quadrel", "check", model, *flags, "--json", "-")


def seconds_on_chip(report: dict[str, Any]) -> float:
    cycles = report["cycles"]
    return (cycles["total"] - cycles["host"]) / report["target"]["clock_hz"]
