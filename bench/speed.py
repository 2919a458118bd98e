"""How long `check` and the simulator take beside ONNX Runtime on the same cores, with no cache.

Its arguments are pairs of a model and its inputs, as models.py writes them. It needs the
onnxruntime package and a built checkout, and exits with 1 if a target is missed.
"""

import os
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from figures import Figure, print_figures, quadrel

REPEATS = 15


def median_seconds(work: Callable[[], object]) -> float:
    work()
    return statistics.median(timeit.repeat(work, number=1, repeat=REPEATS))


def figures_of(model: str, inputs: str, wide_chip: Path) -> Iterator[Figure]:
    name, flags = Path(model).stem, [model, "--input", inputs]
    opening = median_seconds(lambda: onnxruntime.InferenceSession(model))
    checking = median_seconds(lambda: quadrel("check", *flags))
    yield Figure(f"{name}: seconds to check", checking)
    yield Figure(f"{name}: that over ONNX Runtime's time to open it", checking / opening, most=1)
    yield Figure(f"{name}: GB to check", quadrel("check", *flags)[2], most=1)
    wide = median_seconds(lambda: quadrel("check", *flags, "--target", wide_chip))
    yield Figure(f"{name}: time to check ten times the tiles, over that", wide / checking, most=3)

    session, feed = onnxruntime.InferenceSession(model), dict(np.load(inputs))
    peer = median_seconds(lambda: session.run(None, feed))
    report, _, memory = quadrel("bench", *flags, "--warmup", 1, "--iterations", REPEATS)
    yield Figure(f"{name}: seconds for a simulated run", report["median_s"])
    yield Figure(f"{name}: that over ONNX Runtime's time", report["median_s"] / peer, most=3.5)
    yield Figure(f"{name}: GB to simulate", memory, most=4)


def main() -> int:
    paths = sys.argv[1:]
    if not paths or len(paths) % 2:
        sys.exit("usage: speed.py MODEL.onnx INPUTS.npz [MODEL.onnx INPUTS.npz ...]")
    os.environ["QUADREL_CACHE"] = ""
    with tempfile.TemporaryDirectory() as folder:
        wide_chip = Path(folder, "wide.json")
        wide_chip.write_text('{"tiles": 14720}')
        pairs = zip(paths[::2], paths[1::2], strict=True)
        return print_figures(figure for pair in pairs for figure in figures_of(*pair, wide_chip))


if __name__ == "__main__":
    sys.exit(main())
