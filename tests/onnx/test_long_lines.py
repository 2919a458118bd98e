"""Operators along an axis that is longer than a tile can hold."""

import json
from pathlib import Path
from typing import Any

import harness
import numpy as np
import onnx.parser
import pytest
from harness import Draw, Fixed, assert_same, check, i64, one_node, seeded

import quadrel

LENGTHS = (513, 1000, 4096, 9001)


@pytest.fixture
def run(tmp_path: Path) -> Any:
    """Runs a node on tiles that take lines of 512 elements."""
    target = tmp_path / "target.json"
    target.write_text(json.dumps({"base": "gc200", "tiles": 150, "tile_bytes": 32768}))
    options = {"target": str(target)} if harness.DEVICE == "sim" else {"device": harness.DEVICE}

    def run(op: str, inputs: list[Any], **keywords: Any) -> list[Any]:
        model, feeds = one_node(op, inputs, **keywords)
        return quadrel.InferenceSession(model, **options).run(None, feeds)

    return run


def keys(draw: Draw, length: int) -> np.ndarray:
    """A line along axis 0 for each of two columns, with many ties and with the types' extremes."""
    dtype = draw.pick(np.float32, np.float16, np.int64, np.uint8)
    if np.dtype(dtype).kind == "f":
        values = [-np.inf, np.inf, -0.0, *range(-9, 9), *[np.nan] * draw.flag()]
    else:
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, *range(1, 20)]
    return draw.rng.choice(np.array(values, dtype), (length, 2))


@seeded(12)
def test_top_k_keeps_ties_in_order(draw: Draw, run: Any) -> None:
    length, largest = draw.cycle(*LENGTHS), draw.flag()
    x, k = keys(draw, length), (draw.int(2, 128), 200, length)[draw.seed // 4 % 3]
    ranks = np.searchsorted(np.unique(x), x)
    order = np.argsort(-ranks if largest else ranks, 0, kind="stable")[:k]
    found = run("TopK", [x, Fixed(i64([k]))], outputs=2, axis=0, largest=largest)
    assert_same(found, [np.take_along_axis(x, order, 0), order], 0)


@seeded(8)
def test_the_first_or_last_extreme(draw: Draw, run: Any) -> None:
    op, search = draw.pick(("ArgMax", np.argmax), ("ArgMin", np.argmin))
    x, last = keys(draw, draw.cycle(*LENGTHS)), draw.flag()
    expected = len(x) - 1 - search(x[::-1], 0) if last else search(x, 0)
    assert_same(run(op, [x], axis=0, keepdims=0, select_last_index=last), [expected])


@seeded(4)
def test_running_totals(draw: Draw, run: Any) -> None:
    x = draw.integers(-9, 9, 2, draw.cycle(*LENGTHS), 2, dtype=draw.pick(np.int64, np.float32))
    assert_same(run("CumSum", [x, Fixed(i64(1))]), [np.cumsum(x, 1, x.dtype)], 0)


@seeded(4)
def test_many_updates_of_a_few_places(draw: Draw, run: Any) -> None:
    count, reduction = draw.pick(*LENGTHS), draw.cycle("none", "add")
    data, places, updates = draw.floats(300), draw.integers(0, 290, count), draw.floats(count)
    expected = data.copy()
    for place, update in zip(places, updates, strict=True):
        expected[place] = update + (expected[place] if reduction == "add" else 0)
    assert_same(run("ScatterElements", [data, places, updates], reduction=reduction), [expected])


@seeded(8)
def test_wide_windows(draw: Draw, run: Any) -> None:
    kernel, dilations = draw.cycle(([3, 2], [30, 45]), ([17, 13], [1, 2]), ([700], [1]))
    rank = len(kernel)
    sizes = [size * step + draw.int(0, 9) for size, step in zip(kernel, dilations, strict=True)]
    window = {"kernel_shape": kernel, "dilations": dilations, "strides": draw.ints(rank, 1, 4)}
    op, inputs = (
        ("Conv", "Conv", "MaxPool", "AveragePool")[draw.seed % 4],
        [draw.floats(1, 4, *sizes)],
    )
    if op == "Conv":
        window["group"] = draw.pick(1, 2)
        inputs.append(draw.floats(2, 4 // window["group"], *kernel))
    window["pads"] = draw.ints(2 * rank, 0, 1)
    assert_same(run(op, inputs, **window), harness.runtime(*one_node(op, inputs, **window)))


def test_sizes_that_detectors_and_language_models_have() -> None:
    draw = Draw(0)
    check("TopK", [draw.floats(1, 128256), Fixed(i64([50]))], outputs=2)
    check("NonZero", [draw.floats(200, 200) > 3])
    corners = draw.uniform(0, 640, 1, 25200, 2)
    boxes = np.concatenate([corners, corners + draw.uniform(10, 100, 1, 25200, 2)], 2)
    limits = [Fixed(i64([20])), Fixed(np.float32([0.5]))]
    check("NonMaxSuppression", [boxes, draw.uniform(0, 1, 1, 2, 25200), *limits])


@pytest.mark.parametrize("devices", [1, 2])
def test_a_sort_that_no_memory_holds_is_refused_as_one_op(devices: int) -> None:
    size = 1 << 40
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 20]>
        g (float[{size}] x) => (float[{size}] y, int64[{size}] i) {{
            k = Constant<value = int64[1] {{{size}}}>()  y, i = TopK(x, k) }}""")
    report = quadrel.check(model, devices=devices).to_dict()
    assert not report["fits"]
    assert len(report["ops"]) < 8
