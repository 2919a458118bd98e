"""Writes the files that a fuzzer starts from: python tests/fuzz/seeds.py READER FOLDER."""

import hashlib
import io
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx.backend.test.case.node import collect_testcases

ROOT = Path(__file__).resolve().parents[2]


def arrays() -> Iterator[bytes]:
    yield (ROOT / "examples/digits/seven.npy").read_bytes()
    for kind in ("?", "u1", ">i2", "<i8", "f2", ">f4", "f8", "c8", "U2", ml_dtypes.bfloat16):
        for shape, version in (((), 1), ((0, 2), 2), ((2, 3, 2), 3)):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.ones(shape, kind, order="F"), (version, 0))
            yield file.getvalue()


def targets() -> Iterator[bytes]:
    yield b'{"base": "gc200", "tiles": 37, "tile_bytes": 131072}'
    yield b'{"base": "pod16", "name": "mine", "devices": 3, "clock_hz": 1.5e9, "workers": 4}'
    yield b'{"link_latency_seconds": 1e-6, "rack_chips": 8, "machine_chips": 2, "macs_f16": 128}'


def models() -> Iterator[bytes]:
    """Our example, and a model of each operator from ONNX's own tests."""
    yield (ROOT / "examples/digits/model.onnx").read_bytes()
    warnings.simplefilter("ignore")
    for case in collect_testcases(None):
        if case.model and case.model.ByteSize() < 2048:
            yield case.model.SerializeToString()


def fixtures(pattern: str) -> Iterator[bytes]:
    for path in (ROOT / "tests/python/fixtures").glob(pattern):
        yield path.read_bytes()


if __name__ == "__main__":
    reader, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    made = {"npy": arrays, "target": targets, "onnx": models}
    for seed in made[reader]() if reader in made else fixtures(f"*.{reader}"):
        (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
