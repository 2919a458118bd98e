"""quadrel check and diff, and the report."""

import csv
import itertools
import json
import re

import onnx
import pytest
import small_models as models
from small_models import DIGITS, save

import quadrel


def test_the_report_adds_up_and_equals_a_run(command):
    report = command.json("check", DIGITS, "--dim", "batch=3")
    assert (report["format"], report["fits"], report["failure"]) == (1, True, None)
    assert report["target"] == {
        "name": "gc200",
        "tiles": 1472,
        "tile_bytes": 638976,
        "clock_hz": 1.325e9,
    }
    assert report["options"]["dims"] == {"batch": 3}
    [peaks] = report["memory"]["tile_peak_bytes"]
    assert len(peaks) == 1472
    assert 0 < max(peaks) <= 638976
    parts = dict(report["cycles"])
    total = parts.pop("total")
    assert set(parts) == {"compute", "exchange", "sync", "link", "streaming", "host"}
    assert total == sum(parts.values()) == sum(op["cycles"] for op in report["ops"])
    assert report["latency_s"] == pytest.approx(total / 1.325e9)
    assert {"conv", "classify"} <= {node for op in report["ops"] for node in op["nodes"]}
    assert command.json("run", DIGITS, "--dim", "batch=3") == report


def test_views_and_repeats_are_listed_with_the_op_that_uses_them():
    model = models.parse(
        """(float[8, 4] x) => (float[8, 8] y) {
            a = Exp(x)  b = Exp(x)  t = Transpose(b)  p = MatMul(a, t)  y = Transpose(p)
            unused = Sin(x) }"""
    )
    ops = [set(op["nodes"]) for op in quadrel.check(model).to_dict()["ops"]]
    assert set().union(*ops) >= {node.name for node in model.graph.node[:5]}
    assert any({"transpose2", "matmul3"} <= nodes for nodes in ops)
    assert not any("sin5" in nodes for nodes in ops)


@pytest.mark.parametrize("shape", ["x=5x16", "x=5,16", "x=[5, 16]", "x=(5,16)", "5X16"])
def test_ways_to_type_a_shape(command, mlp, shape):
    assert command.json("check", mlp, "--shape", shape)["options"]["shapes"] == {"x": [5, 16]}


def test_unbound_sizes_are_listed_at_once(command, tmp_path):
    model = models.parse(
        """(float[batch, "past + 1"] a, float[?, 3] b)
           => (float[batch, ?] y, float[?, 3] z) { y = Neg(a)  z = Neg(b) }"""
    )
    path = save(model, tmp_path / "m.onnx")
    assert "--shape b=Nx3 --dim batch=N --dim past=N" in command.error(2, "check", path)
    report = command.json("check", path, "--dim", "batch=2", "--dim", "past=4", "--shape", "b=1x3")
    assert report["options"]["shapes"] == {"a": [2, 5], "b": [1, 3]}


def test_check_needs_no_weights(command, tmp_path):
    model = models.perceptron(width=64, hidden=512)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin")
    (tmp_path / "weights.bin").unlink()
    assert command.json("check", "m.onnx", "--dim", "batch=1")["fits"]
    assert "weights.bin" in command.error(2, "run", "m.onnx", "--dim", "batch=1")


def test_a_target_file_from_windows(command, tmp_path, mlp):
    (tmp_path / "chip.json").write_bytes(b'\xef\xbb\xbf{"base": "gc200",\r\n "tiles": 37}\r\n')
    report = command.json("check", mlp, "--dim", "batch=1", "--target", "chip.json")
    assert len(report["memory"]["tile_peak_bytes"][0]) == 37


@pytest.mark.parametrize("verb", ["check", "run"])
def test_a_model_that_does_not_fit(command, tmp_path, tiny_chip, verb):
    model = save(models.perceptron(width=512, hidden=512), tmp_path / "m.onnx")
    flags = ["--dim", "batch=1", "--target", tiny_chip, "--streaming", "off"]
    message = command.error(3, verb, model, *flags, "--json", "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    failure = report["failure"]
    assert report["fits"] is False
    assert (
        failure["needed_bytes"] == report["memory"]["tile_peak_bytes"][0][failure["tile"]] > 65536
    )
    assert "w1" in failure["largest"][0]["name"]
    assert f"tile {failure['tile']} " in message
    assert failure["op"] in message
    assert "w1" in message
    assert "it fits with --streaming auto" in message


@pytest.mark.parametrize(
    ("model", "batch", "flags"),
    [
        (models.perceptron(), 4096, {"--dim", "--streaming", "--devices"}),
        (models.deep(), 1, {"--streaming", "--devices"}),
    ],
    ids=["activations", "weights"],
)
def test_advice_was_tried(command, tmp_path, tiny_chip, model, batch, flags):
    check = ["check", save(model, tmp_path / "m.onnx"), "--target", tiny_chip]
    check += ["--streaming", "off", "--dim", f"batch={batch}"]
    advice = command.json(*check, status=3)["failure"]["advice"]
    remedies = [re.findall(r"(--\w+) ([\w=]+)", line) for line in advice if "it fits" in line]
    assert flags <= {flag for remedy in remedies for flag, _ in remedy}
    for remedy in remedies:
        command(*check, *itertools.chain(*remedy))


def test_the_largest_batch_is_at_the_edge(command, mlp, tiny_chip):
    check = ["check", mlp, "--target", tiny_chip]
    largest = command.json(*check, "--max-batch", "batch")["max_batch"]
    command(*check, "--streaming", "off", "--dim", f"batch={largest}")
    command(*check, "--streaming", "off", "--dim", f"batch={largest + 1}", status=3)


def test_the_fewest_chips_are_at_the_edge(command, tmp_path, tiny_chip):
    check = ["check", save(models.deep(), tmp_path / "m.onnx"), "--dim", "batch=8"]
    assert command.json(*check, "--target", "pod16", "--min-devices")["min_devices"] == 1
    check += ["--target", tiny_chip]
    report = command.json(*check, "--min-devices")
    assert report["min_devices"] == report["devices"] > 2
    assert report["memory"]["streaming_bytes"] == 0
    for fewer in range(1, report["devices"]):
        message = command.error(3, *check, "--streaming", "off", "--devices", fewer)
        assert f"it fits on {report['devices']} chips" in message
    assert command.json(*check, "--min-devices", "--streaming", "auto")["min_devices"] == 1


def test_no_number_of_chips_may_do(command, tmp_path, mlp):
    (tmp_path / "chip.json").write_text('{"base": "gc200", "tiles": 2, "tile_bytes": 4200}')
    check = ["check", mlp, "--dim", "batch=1", "--target", "chip.json", "--min-devices"]
    assert "more chips either" in command.error(3, *check)


def test_the_summary_says_how_a_model_is_spread(tiny_chip):
    for way, words in [("streamed", "it streams"), ("pipeline", "4 stages")]:
        options = models.SPREADS[way]
        text = str(quadrel.check(models.deep(), target=tiny_chip, dims={"batch": 16}, **options))
        assert words in text
        assert len(text.splitlines()) <= 24


def test_sweeps(command, tmp_path, mlp, tiny_chip):
    flags = ["--target", tiny_chip, "--streaming", "off", "--csv", "t.csv"]
    command("check", mlp, *flags, "--sweep", "batch=1,64,100000")
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert [row["fits"] for row in rows] == ["true", "true", "false"]
    assert int(rows[0]["cycles"]) < int(rows[1]["cycles"])

    check = ["check", mlp, "--dim", "batch=1", "--sweep"]
    assert [r["target"]["tiles"] for r in command.json(*check, "tiles=7,37")] == [7, 37]
    reports = command.json(*check, "precision=model,f16")
    assert [report["options"]["precision"] for report in reports] == ["model", "f16"]
    assert "tyles" in command.error(2, *check, "tyles=1")
    assert "plain numbers" in command.error(2, *check, "tile_bytes=512K")
    model = save(models.identity(shape='"past + 1"'), tmp_path / "m.onnx")
    reports = command.json("check", model, "--sweep", "past=1,4")
    assert [report["options"]["shapes"]["x"] for report in reports] == [[2], [5]]


def test_several_sweeps_make_a_grid(command, tmp_path, mlp):
    check = ["check", mlp, "--sweep", "tiles=7,37", "--sweep", "target=gc200,bow"]
    check += ["--sweep", "batch=1,8,64"]
    reports = command.json(*check, "--csv", "t.csv")
    places = list(itertools.product(["7", "37"], ["gc200", "bow"], ["1", "8", "64"]))
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    for (tiles, target, batch), report, row in zip(places, reports, rows, strict=True):
        assert report["sweep"] == {"tiles": tiles, "target": target, "batch": batch}
        assert report["sweep"].items() <= row.items()
        assert (report["target"]["name"], report["target"]["tiles"]) == (target, int(tiles))
        assert report["options"]["dims"] == {"batch": int(batch)}
    last = [f"{report['latency_s'] * 1e3:.4f}" for report in reports[-3:]]
    assert command(*check).stdout.splitlines()[-1].split() == ["37", "bow", *last]
    assert "swept twice" in command.error(2, *check, "--sweep", "tiles=3")
    many = ",".join(map(str, range(1, 1000)))
    assert "at most 10000 points" in command.error(2, *check, "--sweep", f"workers={many}")


def test_requirements_gate(command, mlp):
    check = ["check", mlp, "--dim", "batch=1", "--require"]
    command(*check, "latency_s<=0.01", "--require", "memory.tile_peak_bytes < 638976")
    command(*check, "fits==true")
    assert "cycles.total is" in command(*check, "cycles.total<10", status=1).stderr
    assert "latency_s" in command.error(2, *check, "latency<1")
    assert "latency_s<=0.01" in command.error(2, *check, "latency_s")


def test_diff_shows_changes_and_gates_regressions(command, mlp):
    command("check", mlp, "--dim", "batch=1", "--json", "small.json")
    command("check", mlp, "--dim", "batch=4096", "--json", "large.json")
    assert command("diff", "small.json", "small.json").stdout == "Nothing changed\n"
    changes = command.json("diff", "small.json", "large.json")["changes"]
    assert {"name": "options.dims.batch", "before": 1, "after": 4096} in changes
    for rule in ("latency_s=5%", "runs_per_s=5%", "cycles.total=10"):
        command("diff", "small.json", "large.json", "--max-regression", rule, status=1)
        command("diff", "large.json", "small.json", "--max-regression", rule)
    assert "not a report" in command.error(2, "diff", "small.json", mlp)


@pytest.mark.parametrize("key", ["tokens_per_s", "samples_per_s"])
def test_a_rate_that_falls_has_regressed(command, tmp_path, key):
    for name, rate in (("fast", 100), ("slow", 10)):
        (tmp_path / name).write_text(json.dumps({"format": 1, "runs_per_s": 1, key: rate}))
    command("diff", "fast", "slow", "--max-regression", f"{key}=5%", status=1)
    command("diff", "slow", "fast", "--max-regression", f"{key}=5%")


def test_a_model_that_no_longer_fits_has_regressed(command, tmp_path, mlp, tiny_chip):
    (tmp_path / "none.json").write_text('{"tiles": 1, "tile_bytes": 1024}')
    check = ["check", mlp, "--max-batch", "batch", "--target"]
    command(*check, tiny_chip, "--json", "a.json")
    command(*check, "none.json", "--json", "b.json", status=3)
    diff = command("diff", "a.json", "b.json", "--max-regression", "max_batch=0", status=1)
    assert "no longer fits" in diff.stderr


def test_a_size_that_data_decides_is_an_assumption(command, tmp_path):
    report = command.json("check", save(models.nonzero(), tmp_path / "m.onnx"))
    assert any("nonzero0" in assumption for assumption in report["assumptions"])
    assert report["cycles"]["total"] == sum(op["cycles"] for op in report["ops"])
