"""Streaming and sharding on the simulator, through the command."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from small_models import ROOT, normal, parse

import quadrel

SIZES = ["--dim", "batch=4", "--dim", "tokens=8"]
SRAM = 16 * 131072


def write_transformer(path, *flags):
    script = ROOT / "examples/transformer/write_model.py"
    subprocess.run([sys.executable, script, *flags[:1], path, *flags[1:]], check=True)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Ten times the small chip's SRAM."""
    path = tmp_path_factory.mktemp("large") / "gpt.onnx"
    flags = "gpt2 --layers 6 --width 256 --heads 4 --vocabulary 1000 --type f32 --weights"
    write_transformer(path, *flags.split())
    assert path.with_suffix(".onnx.data").stat().st_size >= 10 * SRAM
    return path


def chip(folder, **fields):
    path = folder / "chip.json"
    path.write_text(json.dumps({"tiles": 16, "tile_bytes": 131072} | fields))
    return ["--target", path]


def run(command, model, *flags):
    report = command.json("run", model, *flags, "--output", "out.npz")
    assert max(map(max, report["memory"]["tile_peak_bytes"])) <= report["target"]["tile_bytes"]
    assert sum(op["cycles"] for op in report["ops"]) == report["cycles"]["total"]
    with np.load(command.folder / "out.npz") as outputs:
        return report, outputs[outputs.files[0]]


def assert_same(found, expected):
    assert np.linalg.norm(found - expected) <= 1e-5 * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def whole():
    return {}


@pytest.fixture
def expected(command, model, whole):
    if not whole:
        whole["logits"] = run(command, model, *SIZES)[1]
    return whole["logits"]


def test_a_streamed_model_gives_the_same_values(command, model, expected, tmp_path):
    report, logits = run(command, model, *SIZES, *chip(tmp_path))
    assert_same(logits, expected)
    assert report["memory"]["streaming_bytes"] > 8 * SRAM
    assert report["cycles"] == command.json("check", model, *SIZES, *chip(tmp_path))["cycles"]


@pytest.mark.parametrize("devices", [2, 3, 4])
@pytest.mark.parametrize(
    ("shard", "key"), [("pipeline", "stages"), ("tensor", "tensor_ways"), ("data", "batch_shares")]
)
def test_shards_give_the_same_values(command, model, expected, tmp_path, devices, shard, key):
    flags = [*SIZES, *chip(tmp_path), "--devices", devices, "--shard", shard]
    report, logits = run(command, model, *flags)
    assert_same(logits, expected)
    assert report["sharding"][key] == devices
    assert (report["cycles"]["link"] > 0) == (shard != "data")


@pytest.mark.parametrize("shard", ["auto", "pipeline", "tensor"])
def test_four_chips_hold_what_one_cannot(command, model, expected, tmp_path, shard):
    flags = [*SIZES, *chip(tmp_path, tiles=64), "--streaming", "off", "--shard", shard]
    assert not command.json("check", model, *flags, status=3)["fits"]
    report, logits = run(command, model, *flags, "--devices", 4)
    assert_same(logits, expected)
    assert report["memory"]["streaming_bytes"] == 0


def test_a_large_batch_goes_through_one_chip_in_parts(command, model, tmp_path):
    flags = ["--dim", "batch=257", "--dim", "tokens=8"]
    report, logits = run(command, model, *flags, *chip(tmp_path, tiles=64, tile_bytes=524288))
    assert_same(logits, run(command, model, *flags)[1])
    assert report["sharding"]["micro_batches"] > 1
    assert report["memory"]["streaming_bytes"] == 0


def test_pins_place_the_stages(command, model, expected):
    pins = ["--pin", "layers.2/=2", "--pin", "layers.4/=1"]
    report, logits = run(command, model, *SIZES, "--devices", 3, *pins)
    assert_same(logits, expected)
    names = [op["name"] for op in report["ops"]]
    assert names[names.index("to stage 2") + 1].startswith("layers.2/")
    assert names[names.index("to stage 1") + 1].startswith("layers.4/")


@pytest.mark.parametrize(
    ("pin", "words"),
    [("layers.2=3", "devices are 0 to 1"), ("nothing=1", "matches no node"), ("x", "as in")],
)
def test_a_wrong_pin_is_named(command, model, pin, words):
    assert words in command.error(2, "check", model, *SIZES, "--devices", 2, "--pin", pin)


def test_throughput_replicates_what_fits(command, model):
    sizes = ["--dim", "batch=1", "--dim", "tokens=8"]
    one = command.json("check", model, *sizes)
    four = command.json("check", model, *sizes, "--target", "m2000", "--objective", "throughput")
    assert four["runs_per_s"] >= 3.99 * one["runs_per_s"]


def test_streaming_memory_has_a_capacity(command, tmp_path):
    graph = "(float[1, 1024] x) => (float[1, 1024] y) { y = MatMul(x, w) }"
    onnx.save(parse(graph, w=normal(1024, 1024)), tmp_path / "m.onnx")
    flags = chip(tmp_path, streaming_bytes=SRAM)
    failure = command.json("check", "m.onnx", *flags, status=3)["failure"]
    assert any("Streaming Memory, which has 2097152" in line for line in failure["advice"])


def test_state_is_kept_when_streaming_memory_is_too_small(command, tmp_path):
    graph = (
        "(float[1, 250] s) => (float[1, 250] t, float[1, 1024] y) { t = Neg(s) y = MatMul(s, w) }"
    )
    onnx.save(parse(graph, w=normal(250, 1024)), tmp_path / "m.onnx")
    # The weights are estimated not to fit, and just do.
    flags = chip(tmp_path, tiles=2, tile_bytes=530000, streaming_bytes=100)
    report = command.json("check", "m.onnx", *flags, "--state", "t=s")
    assert "in place" in [op["plan"] for op in report["ops"]]


@pytest.mark.parametrize("shard", ["data", "pipeline"])
def test_a_batch_of_many_thousands_is_divided_in_groups(command, tmp_path, shard):
    flags = ["--devices", 3, "--shard", shard, "--streaming", "off"]
    graph = "(float[n, 4] x) => (float[n, 64] y) { h = MatMul(x, w) y = Softmax(h) }"
    x, w = normal(10007, 4), normal(4, 64, seed=1)
    onnx.save(parse(graph, w=w), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    report, y = run(command, "m.onnx", "--input", "x=x.npy", *chip(tmp_path), *flags)
    powers = np.exp(x @ w)
    assert_same(y, powers / powers.sum(axis=1, keepdims=True))
    assert report["sharding"]["batch_shares"] * report["sharding"]["micro_batches"] > 1


def test_a_long_vector_is_sized(command, tmp_path):
    onnx.save(parse("(float[n] x) => (float[n] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    assert command.json("check", "m.onnx", "--dim", "n=4000000000")["fits"]


def test_the_cycles_of_an_endless_loop_do_not_overflow(command, tmp_path):
    graph = """(float[4] x) => (float[4] y) {
        most = Constant<value = int64 {9223372036854775807}>()
        y = Loop<body = b (int64 i, bool c, float[4] v) => (bool d, float[4] u) {
            d = Identity(c)  u = Tanh(v) }>(most, , x) }"""
    onnx.save(parse(graph), tmp_path / "m.onnx")
    report = command.json("check", "m.onnx")
    assert f"'loop1' has a trip count of {2**32}" in report["assumptions"]
    assert report["cycles"]["total"] > 2**32


def noise(path, side, *nodes):
    graph = helper.make_graph(
        [helper.make_node("RandomNormal", [], ["x"], shape=[side, side], seed=1.0), *nodes],
        "noise",
        [],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1])],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
    return path


def test_an_intermediate_with_one_reader_is_never_whole(command, tmp_path):
    path = noise(tmp_path / "m.onnx", 2000, helper.make_node("ReduceL1", ["x"], ["y"]))
    report, total = run(command, path, *chip(tmp_path))
    assert_same(total, run(command, path)[1])
    assert report["memory"]["streaming_bytes"] == 0


@pytest.mark.parametrize(("element", "devices"), [("float", 1), ("float16", 1), ("float", 2)])
def test_a_sliced_sum_spills_no_partial_results(tmp_path, element, devices):
    dtype = np.float32 if element == "float" else np.float16
    x, w = normal(300, 1100).astype(dtype), normal(1100, 260, seed=1).astype(dtype)
    bias = normal(260, seed=2).astype(dtype)
    model = parse(
        f"""({element}[300, 1100] x) => ({element}[300, 260] y) {{
            p = MatMul(x, w)  q = Add(p, bias)  y = Relu(q) }}""",
        w=w,
        bias=bias,
    )
    target = tmp_path / "small.json"
    target.write_text('{"tiles": 5, "tile_bytes": 100000, "tiles_per_io_tile": 0}')
    options = {"target": str(target), "devices": devices, "streaming": "all", "shard": "tensor"}
    session = quadrel.InferenceSession(model, device="sim", **options)
    expected = np.maximum(x.astype(np.float64) @ w + bias, 0)
    tolerance = 1e-4 if element == "float" else 1e-3
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, rtol=tolerance, atol=1e-3)
    report = session.report().to_dict()
    assert any(" of 1100" in op["plan"] for op in report["ops"])
    # Several ways also keep one partial result each.
    partials = 0 if devices == 1 else devices * 300 * 260 * 4
    assert report["memory"]["streaming_bytes"] < 1.1 * (w.nbytes + partials)


def test_an_intermediate_with_two_readers_spills(command, tmp_path):
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["most"]),
        helper.make_node("Sub", ["x", "most"], ["below"]),
        helper.make_node("ReduceSum", ["below"], ["y"]),
    ]
    path = noise(tmp_path / "m.onnx", 2000, *nodes)
    report, total = run(command, path, *chip(tmp_path))
    assert_same(total, run(command, path)[1])
    assert report["memory"]["streaming_bytes"] > 2000 * 2000 * 4 - SRAM


def test_only_the_rows_of_a_large_table_come_in(command, tmp_path):
    table = np.random.default_rng(0).standard_normal((20000, 64), np.float32)
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "ids"], ["rows"])],
        "lookup",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, [4])],
        [helper.make_tensor_value_info("rows", TensorProto.FLOAT, [4, 64])],
        [onnx.numpy_helper.from_array(table, "table")],
    )
    onnx.save(helper.make_model(graph), tmp_path / "m.onnx")
    ids = np.array([19999, 0, -2, 777])
    np.save(tmp_path / "ids.npy", ids)
    report, rows = run(command, "m.onnx", "--input", "ids=ids.npy", *chip(tmp_path))
    np.testing.assert_array_equal(rows, table[ids])
    assert report["memory"]["streaming_bytes"] == table.nbytes
    assert report["memory"]["streamed_bytes"] < 2 * rows.nbytes


def test_a_weightless_model_is_sized_on_a_pod(command, tmp_path):
    path = write_transformer(tmp_path / "llama.onnx", "llama3-8b", "--layers", "8", "--past")
    sizes = [f"--dim={size}" for size in ("batch=1", "past=255", "tokens=1", "total=256")]
    report = command.json("check", path, *sizes, "--target", "m2000", "--state", "present.*=past.*")
    assert report["fits"]
    assert report["memory"]["streaming_bytes"] > 0
    assert report["runs_per_s"] == pytest.approx(1 / report["latency_s"])
