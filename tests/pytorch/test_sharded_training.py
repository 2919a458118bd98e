"""Training on several simulated chips follows PyTorch's own loop."""

import json

import pytest
import torch
from test_training import assert_same_weights, eager_step
from trainees import Bert, Cnn, Gpt

import quadrel
from quadrel import optim


@pytest.fixture(scope="module")
def chip(tmp_path_factory):
    path = tmp_path_factory.mktemp("target") / "chip.json"
    path.write_text(json.dumps({"base": "gc200", "tiles": 6}))
    return str(path)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Cnn, {"devices": 3, "shard": "data", "recompute": "all"}),
        (Cnn, {"devices": 4, "replicas": 2, "stages": 2, "micro_batch": 2}),
        (Cnn, {"devices": 2, "shard": "pipeline"}),
        (Bert, {"devices": 4, "shard": "data"}),
        (Bert, {"devices": 3, "shard": "pipeline", "recompute": "all"}),
        (Gpt, {"devices": 2, "shard": "tensor", "recompute": "all"}),
        (Gpt, {"devices": 4, "stages": 2, "micro_batch": 3, "recompute": "all"}),
    ],
)
def test_steps_follow_eager(kind, options, chip):
    torch.manual_seed(0)
    model = kind()
    session = quadrel.TrainingSession(model, optim.AdamW(lr=3e-3), target=chip, **options)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(4):
        batch = kind.batch(12)
        expected = eager_step(model, optimizer, batch, 12 // options.get("micro_batch", 12))
        assert float(session.step(batch)) == pytest.approx(expected, rel=1e-4)
    assert_same_weights(session, model, 1e-3)
    sharding = session.report().to_dict()["sharding"]
    assert sharding["replicas"] * sharding["stages"] * sharding["tensor_ways"] == options["devices"]


@pytest.mark.parametrize("kind", [Cnn, Gpt])
def test_halves_follow_eager_on_replicas_and_stages(kind, chip):
    torch.manual_seed(0)
    model = kind()
    options = {"devices": 4, "stages": 2, "micro_batch": 2, "recompute": "all", "partials": "f16"}
    session = quadrel.TrainingSession(
        model, optim.SGD(0.1), target=chip, precision="f16", **options
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batch = kind.batch(8)
    # The first steps overflow, and are skipped, until the loss scale has fallen.
    first = float(session.step(batch))
    while (second := float(session.step(batch))) == first and session.loss_scale > 1:
        pass
    found = [first, second, float(session.step(batch))]
    expected = [eager_step(model, optimizer, batch, 4) for _ in found]
    assert found == pytest.approx(expected, rel=5e-3)


def test_a_checkpoint_resumes_under_another_sharding(chip, tmp_path):
    torch.manual_seed(0)
    model, batch = torch.nn.Sequential(torch.nn.Linear(96, 64)), (torch.randn(8, 96),)
    model.register_forward_hook(lambda _, __, y: y.square().mean())
    first = quadrel.TrainingSession(model, optim.Lamb(), target=chip, devices=4, replicas=4)
    first.step(batch)
    first.save(tmp_path / "step.safetensors")
    second = quadrel.TrainingSession(model, optim.Lamb(), target=chip)
    second.restore(tmp_path / "step.safetensors")
    for _ in range(3):
        assert float(second.step(batch)) == pytest.approx(float(first.step(batch)), rel=1e-5)
    state = [
        one.report().to_dict()["training"]["memory"]["optimizer_state"] for one in (first, second)
    ]
    assert state[0] < 0.3 * state[1]


def test_the_report_shows_the_passes_and_the_bubbles(chip):
    options = {"target": chip, "devices": 2, "stages": 2, "micro_batch": 2, "recompute": "all"}
    report = quadrel.check(Gpt(), Gpt.batch(8), optimizer=optim.AdamW(), **options)
    found = report.to_dict()
    cycles = found["training"]["cycles"]
    assert sum(cycles.values()) == found["cycles"]["total"]
    assert cycles["backward"] > cycles["forward"] > cycles["recompute"] > cycles["replicas"] == 0
    # Two trips of six fill and drain the pipeline.
    assert cycles["bubbles"] > (cycles["forward"] + cycles["backward"]) / 2
    assert min(found["training"]["memory"].values()) > 0
    assert "bubbles" in str(report)
