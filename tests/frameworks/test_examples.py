"""The examples that need a framework, and the order of imports."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def python(*arguments, folder=ROOT):
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, text=True)


PAGES = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("frameworks", "training"))
MANUAL = re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)


@pytest.mark.parametrize("script", MANUAL, ids=range(len(MANUAL)))
def test_the_manuals_examples_run(script, tmp_path):
    # An installation's entry point does this.
    register = """import torch, quadrel.torch
if "quadrel" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(quadrel.torch.backend, name="quadrel")
"""
    python("-c", (register if "torch.compile" in script else "") + script, folder=tmp_path)


WORK = {
    "quadrel": "assert quadrel.InferenceSession(path).run(None, image)[0] == 7",
    "torch": "assert torch.ones(2).sum() == 2",
    "triton": "import triton._C.libtriton as t; t.llvm.init_targets(); t.ir.context()",
    "jax": "assert jax.jit(lambda x: x + 1)(1) == 2",
    "onnx": "onnx.checker.check_model(path)",
    "onnxruntime": "assert onnxruntime.InferenceSession(path).run(None, image)[0] == 7",
}
PEERS = list(WORK)[1:]


@pytest.mark.parametrize("place", [0, 2, len(PEERS)])
def test_it_loads_in_any_order(place):
    order = [*PEERS[:place], "quadrel", *PEERS[place:]]
    lines = [
        "import numpy",
        "path = 'examples/digits/model.onnx'",
        "image = {'image': numpy.load('examples/digits/seven.npy')}",
        *itertools.chain.from_iterable((f"import {name}", WORK[name]) for name in order),
        *WORK.values(),
    ]
    python("-c", "\n".join(lines))
