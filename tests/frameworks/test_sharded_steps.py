"""Fifty steps under each sharding follow PyTorch. tests/pytorch has a quick share of these."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import quadrel

TRAINEES = runpy.run_path(str(Path(__file__).parents[1] / "pytorch/trainees.py"))
SHARDINGS = [
    {"shard": shard, "devices": devices}
    for shard in ("data", "tensor", "pipeline")
    for devices in (2, 3, 4)
]


@pytest.fixture(scope="module")
def chip(tmp_path_factory):
    path = tmp_path_factory.mktemp("target") / "chip.json"
    path.write_text(json.dumps({"base": "gc200", "tiles": 6}))
    return str(path)


@pytest.mark.parametrize("sharding", SHARDINGS, ids=str)
@pytest.mark.parametrize("name", ["Cnn", "Bert", "Gpt"])
def test_fifty_steps_follow_eager(name, sharding, chip):
    torch.manual_seed(0)
    model = TRAINEES[name]()
    session = quadrel.TrainingSession(
        model, quadrel.optim.AdamW(3e-3), target=chip, recompute="all", **sharding
    )
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for batch in [model.batch(12) for _ in range(5)] * 10:
        loss = model(*batch)
        loss = loss[0] if isinstance(loss, tuple) else loss
        assert float(session.step(batch)) == pytest.approx(loss.item(), rel=1e-3)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


class Coupled(nn.Module):
    """Dropout, labels that are ignored, and a term in which the samples meet."""

    def __init__(self, contrasts):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 64), nn.Dropout(0.3), nn.GELU(), nn.Linear(64, 96))
        self.contrasts = contrasts

    def forward(self, x, labels):
        y = self.layers(x)
        loss = nn.functional.cross_entropy(y, labels, ignore_index=0)
        return loss + (y @ y.T).log_softmax(0).trace() / -12 if self.contrasts else loss


@pytest.mark.parametrize("sharding", [*SHARDINGS[1::3], {"devices": 4}], ids=str)
@pytest.mark.parametrize("micro_batch", [None, 4])
@pytest.mark.parametrize("contrasts", [False, True])
def test_a_sharded_step_equals_that_of_one_chip(contrasts, micro_batch, sharding, chip):
    torch.manual_seed(0)
    model, batch = Coupled(contrasts), (torch.randn(12, 8), torch.arange(12) % 3)
    options = {"target": chip, "seed": 1, "max_grad_norm": 0.5, "micro_batch": micro_batch}
    one = quadrel.TrainingSession(model, quadrel.optim.Lamb(0.05), **options)
    many = quadrel.TrainingSession(
        model, quadrel.optim.Lamb(0.05), recompute="all", **options, **sharding
    )
    for _ in range(4):
        assert float(many.step(batch)) == pytest.approx(float(one.step(batch)), rel=1e-4)
