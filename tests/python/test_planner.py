"""What the planner chooses, judged by the clock's cycles and the report's bytes."""

import itertools
import json

import numpy as np
import pytest
from small_models import normal, parse

import quadrel

QUICK_MEMORY = {
    "vector_bytes": 64,
    "macs_f32": 256,
    "exchange_bytes_per_cycle": 32,
    "paired_bytes_per_cycle": 32,
    "streaming_bytes_per_second": 200e9,
    "machine_streaming_bytes_per_second": 800e9,
    "streaming_latency_seconds": 4e-7,
}


@pytest.fixture
def chip(tmp_path):
    def write(**fields):
        path = tmp_path / "chip.json"
        path.write_text(json.dumps(fields))
        return str(path)

    return write


def check(model, **options):
    return quadrel.check(model, advice="off", **options).to_dict()


def experts(rows):
    text = f"""(float[{rows},1,256] x, int64[{rows}] ids) => (float[{rows},1,384] y)
        {{ chosen = Gather(w, ids) y = MatMul(x, chosen) }}"""
    weights = normal(16, 256, 384)
    return parse(text, w=weights), weights


@pytest.mark.parametrize("devices", [1, 3])
def test_only_the_chosen_experts_stream(chip, devices):
    model, weights = experts(2)
    target = chip(tiles=16, tile_bytes=65536, devices=devices)
    session = quadrel.InferenceSession(model, target=target)
    x, ids = normal(2, 1, 256), np.array([11, -3])
    found = session.run(None, {"x": x, "ids": ids})[0]
    np.testing.assert_allclose(found, x @ weights[ids], atol=1e-3)
    memory = session.report().to_dict()["memory"]
    assert memory["streaming_bytes"] == weights.nbytes
    assert memory["streamed_bytes"] == pytest.approx(2 * weights[0].nbytes, rel=0.01)


def test_many_rows_read_each_expert_once(chip):
    model, weights = experts(64)
    report = check(model, target=chip(tiles=16, tile_bytes=131072), streaming="all")
    assert report["memory"]["streamed_bytes"] < 1.1 * weights.nbytes


def test_a_tied_table_is_neither_stored_twice_nor_transposed(chip):
    def report(port, lookup):
        text = f"({port}) => (float[64,4096] y) {{ {lookup} t = Transpose(w) y = MatMul(x, t) }}"
        target = chip(tiles=2, tile_bytes=1 << 24, vector_bytes=1024, macs_f32=4096)
        return check(parse(text, w=normal(4096, 256)), target=target)

    tied, plain = report("int32[64] ids", "x = Gather(w, ids)"), report("float[64,256] x", "")
    assert tied["cycles"]["compute"] < 1.5 * plain["cycles"]["compute"]
    assert sum(tied["memory"]["tile_peak_bytes"][0]) < 2 * 4096 * 256 * 4


def perceptron(seed):
    random = np.random.default_rng(seed)
    widths = random.choice([256, 400, 512], 5)
    rows = random.choice([4, 64])
    layers = " ".join(f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Relu(p{i})" for i in range(4))
    text = f"(float[{rows},{widths[0]}] x0) => (float[{rows},{widths[4]}] x4) {{ {layers} }}"
    weights = {f"w{i}": np.zeros(widths[i : i + 2], np.float32) for i in range(4)}
    return parse(text, **weights)


def cycles(model, **options):
    report = check(model, **options)
    return report["cycles"]["total"] if report["fits"] else np.inf


@pytest.mark.parametrize("seed", range(2))
def test_auto_is_as_quick_as_any_named_plan(chip, seed):
    model, target = perceptron(seed), chip(tiles=16, tile_bytes=131072, devices=3, **QUICK_MEMORY)
    named = itertools.product(["pipeline", "tensor", "data"], ["auto", "off", "all"])
    best = min(cycles(model, target=target, shard=how, streaming=what) for how, what in named)
    assert cycles(model, target=target) <= 1.05 * best


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("field", "values"),
    [("tile_bytes", [1024 * size for size in range(112, 240, 24)]), ("devices", [1, 2, 3, 5])],
)
def test_more_is_not_slower(chip, seed, field, values):
    fields = {"tiles": 16, "tile_bytes": 131072, **QUICK_MEMORY}
    found = [cycles(perceptron(seed), target=chip(**fields | {field: each})) for each in values]
    assert (np.array(found) <= 1.05 * np.minimum.accumulate(found)).all(), found


def test_a_pipeline_computes_while_its_links_and_the_host_work(chip):
    layers = " ".join(f"p{i} = MatMul(x{i}, w) x{i + 1} = Tanh(p{i})" for i in range(4))
    w, x = normal(64, 64) / 8, normal(4096, 64)
    model = parse(f"(float[4096,64] x0) => (float[4096,64] x4) {{ {layers} }}", w=w)
    rates = {"link_bytes_per_second": 4e9, "host_bytes_per_second": 4e9}
    target = chip(tiles=48, devices=2, host_latency_seconds=1e-7, **rates)
    session = quadrel.InferenceSession(model, target=target, shard="pipeline")
    found = session.run(None, {"x0": x})[0]
    for _ in range(4):
        x = np.tanh(x @ w)
    np.testing.assert_allclose(found, x, atol=1e-5)
    report = session.report().to_dict()
    assert report["cycles"] == check(model, target=target, shard="pipeline")["cycles"]
    # The first chip takes all the samples in and sends them all on. One after the other, that
    # alone would take longer.
    transfer_s = x.nbytes / 4e9
    assert transfer_s < report["latency_s"] < 2 * transfer_s


def test_a_program_of_too_many_slices_is_refused_for_its_code(chip):
    model = parse("(float[4096,4096] a) => (float[4096,4096] y) { y = MatMul(a, a) }")
    report = check(model, target=chip(tiles=3, tile_bytes=24576))
    assert not report["fits"]
    assert any("whose code alone" in line for line in report["failure"]["advice"])
