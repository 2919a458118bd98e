"""What `check` advises, its totals by kind of op, and what it says bounds a run."""

import json

import pytest
import small_models as models
from small_models import DIGITS, normal, save

import quadrel


def gain_of(advice, before, after):
    if advice["measure"] == "latency":
        return before["latency_s"] / after["latency_s"]
    batches = after["options"]["dims"]["batch"] / before["options"]["dims"]["batch"]
    return batches * after["runs_per_s"] / before["runs_per_s"]


@pytest.mark.parametrize("way", models.SPREADS.values(), ids=models.SPREADS)
def test_following_advice_gives_its_gain(command, tmp_path, tiny_chip, way):
    check = ["check", save(models.deep(), tmp_path / "m.onnx"), "--target", tiny_chip]
    check += ["--dim", "batch=16", *(f"--{name}={value}" for name, value in way.items())]
    report = command.json(*check, "--advice", "all")
    text = command(*check, "--advice", "all").stdout
    gains = [advice["gain"] for advice in report["advice"]]
    assert gains
    assert gains == sorted(gains, reverse=True)
    for advice in report["advice"]:
        after = command.json(*check, *advice["flags"].split(), "--advice", "off")
        assert after["latency_s"] == advice["latency_s"]
        assert gain_of(advice, report, after) == pytest.approx(advice["gain"])
        assert advice["gain"] >= 1.1
        assert f"{advice['flags']}: " in text


def test_a_streamed_model_is_advised_unasked(tiny_chip):
    options = {"target": tiny_chip, "dims": {"batch": 16}}
    report = quadrel.check(models.deep(), **options)
    [advice] = [one for one in report.advice if one["options"] == {"precision": "f16"}]
    assert f"--precision f16: {advice['gain']:.2f} times as fast" in str(report)
    followed = quadrel.check(models.deep(), **options, **advice["options"], advice="all")
    assert not any("precision" in one["options"] for one in followed.advice)
    unasked = quadrel.check(models.deep(), **options, advice="off")
    assert (unasked.advice, unasked.to_dict()["alternatives"]["planned"]) == ([], 0)


def test_streaming_what_would_fit_is_advised_against(tiny_chip):
    options = {"target": tiny_chip, "dims": {"batch": 1}, "devices": 8}
    report = quadrel.check(models.deep(), **options, streaming="all", advice="all")
    assert {"streaming": "auto"} in [one["options"] for one in report.advice]


def test_a_brief_run_is_planned_once_unless_asked():
    report = quadrel.check(DIGITS, dims={"batch": 1})
    assert report.to_dict()["alternatives"] == {"planned": 0, "skipped": 0}
    assert "--advice all" in str(report)
    asked = quadrel.check(DIGITS, dims={"batch": 1}, advice="all")
    assert {"batch": 4} in [one["dims"] for one in asked.advice]


def test_a_step_of_training_is_advised(tiny_chip):
    model = models.parse(
        """(float[batch, 128] x) => (float loss) {
            a = MatMul(x, w1)  b = Tanh(a)  c = MatMul(b, w2)
            loss = ReduceMean<keepdims=0>(c) }""",
        w1=normal(128, 128, seed=1),
        w2=normal(128, 128, seed=2),
    )
    options = {"optimizer": "sgd", "target": tiny_chip, "dims": {"batch": 32}}
    report = quadrel.check(model, **options, advice="all")
    assert report.advice
    for advice in report.advice:
        changed = options | advice["options"] | {"dims": options["dims"] | advice["dims"]}
        after = quadrel.check(model, **changed, advice="off").to_dict()
        assert after["latency_s"] == advice["latency_s"]


def test_remedies_can_be_turned_off(tiny_chip):
    options = {"target": tiny_chip, "dims": {"batch": 1}, "streaming": "off"}
    lines = quadrel.check(models.deep(), **options, advice="off").to_dict()["failure"]["advice"]
    assert [line.split(" take ")[0] for line in lines] == ["the weights alone"]


def test_totals_by_kind_add_up(command, tmp_path):
    model = models.parse(
        """(float[64, 32] x) => (float[64, 32] y, float[64, 32] z) {
            a = MatMul(x, w1)  b = MatMul(a, w2)  y = Softmax(b)  z = Sin(x) }""",
        w1=normal(32, 32, seed=1),
        w2=normal(32, 32, seed=2),
    )
    path = save(model, tmp_path / "m.onnx")
    report = command.json("check", path)
    kinds = report["op_kinds"]
    counts = {kind: total["ops"] for kind, total in kinds.items()}
    assert counts == {"host_copy": 2, "matmul": 2, "softmax": 1, "pointwise": 1}
    assert kinds["matmul"]["flops"] == 2 * 2 * 64 * 32 * 32
    for kind, total in kinds.items():
        assert total["cycles"] == sum(op["cycles"] for op in report["ops"] if op["kind"] == kind)
    assert sum(total["cycles"] for total in kinds.values()) == report["cycles"]["total"]
    text = command("check", path, "--require", "op_kinds.matmul.ops==2").stdout
    assert "By kind     host copy " in text


@pytest.mark.parametrize(
    ("field", "bound"),
    [
        ("streaming_bytes_per_second", "streaming"),
        ("host_bytes_per_second", "host"),
        ("clock_hz", "compute"),
    ],
)
def test_the_slowest_resource_bounds_the_run(tmp_path, field, bound):
    target = tmp_path / "chip.json"
    target.write_text(json.dumps({"tiles": 4, "tile_bytes": 65536, field: 1e6}))
    report = quadrel.check(models.deep(), target=target, dims={"batch": 16}, advice="off")
    assert report.to_dict()["bound_by"] == bound
    assert f"Bound by    {bound}: " in str(report)
