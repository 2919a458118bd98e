"""TrainingSession follows PyTorch's own training loop."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations
from torch.testing import assert_close
from trainees import Bert, Cnn, Gpt

import quadrel
from quadrel import optim


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["sim", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return request.param


def eager_step(model, optimizer, batch, parts=1, max_grad_norm=None):
    optimizer.zero_grad()
    total = 0
    for part in zip(*(one.chunk(parts) for one in batch), strict=True):
        loss = model(*part)
        loss = (loss[0] if isinstance(loss, tuple) else loss) / parts
        loss.backward()
        total += loss.item()
    if max_grad_norm:
        nn.utils.clip_grad_norm_(model.parameters(), max_grad_norm)
    optimizer.step()
    return total


def assert_same_weights(session, model, tolerance=1e-4):
    found = {name: torch.from_numpy(one) for name, one in session.weights().items()}
    assert_close(found, dict(model.state_dict()), rtol=tolerance, atol=tolerance)


class Regression(nn.Module):
    def __init__(self, middle=torch.tanh):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(4, 6), middle, nn.Linear(6, 2)

    def forward(self, x, y):
        return functional.mse_loss(self.last(self.middle(self.first(x))), y)

    @staticmethod
    def batch(size):
        return torch.randn(size, 4), torch.randn(size, 2)


@pytest.mark.parametrize("kind", [Cnn, Bert, Gpt])
def test_fifty_steps_follow_eager(kind, device):
    model = kind()
    session = quadrel.TrainingSession(model, optim.AdamW(lr=3e-3), device=device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    batches = [kind.batch(8) for _ in range(4)]
    for step in range(50):
        batch = batches[step % 4]
        # Every other step on a GPU takes tensors that are there already.
        given = [one.cuda() for one in batch] if device == "cuda" and step % 2 else batch
        assert float(session.step(given)) == pytest.approx(
            eager_step(model, optimizer, batch), rel=1e-3
        )
    assert_same_weights(session, model, 2e-3)
    assert session.compile_count == 1


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        ("Adam", {"lr": 0.01, "weight_decay": 0.1, "betas": (0.5, 0.7), "amsgrad": True}),
        ("AdamW", {"lr": 0.01, "eps": 1e-2, "betas": (0.0, 0.9), "maximize": True}),
    ],
)
def test_optimisers_with_clipping_and_a_schedule(name, keywords, device):
    model = Regression()
    session = quadrel.TrainingSession(
        model, getattr(optim, name)(**keywords), device=device, max_grad_norm=0.8
    )
    optimizer = getattr(torch.optim, name)(model.parameters(), **keywords)
    for step in range(8):
        batch = model.batch(5)
        rate = optimizer.param_groups[0]["lr"] = keywords["lr"] / (1 + step)
        session.step(batch, lr=rate)
        eager_step(model, optimizer, batch, max_grad_norm=0.8)
    assert_same_weights(session, model, 1e-5)
    assert session.compile_count == 1


def test_micro_batches_and_a_smaller_last_batch(device):
    model = Cnn()
    session = quadrel.TrainingSession(model, optim.SGD(0.1, 0.9), device=device, micro_batch=4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
    for size, parts in [(12, 3), (3, 1), (12, 3)]:
        batch = model.batch(size)
        expected = eager_step(model, optimizer, batch, parts)
        assert float(session.step(batch)) == pytest.approx(expected, rel=1e-4)
    assert_same_weights(session, model)
    with pytest.raises(quadrel.InputError, match="10 samples does not divide"):
        session.step(model.batch(10))


def test_frozen_weights_and_modes(device):
    model = Cnn()
    model.stem.eval()
    model.stem[0].requires_grad_(False)
    session = quadrel.TrainingSession(
        model, optim.SGD(0.1, weight_decay=0.1), device=device, trainable=["stem.*", "block"]
    )
    model.head.requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.1)
    batch = model.batch(4)
    eager_step(model, optimizer, batch)
    # The session copied the weights and the modes when it was made.
    model.train()
    session.step(batch)
    assert model.stem.training
    assert_same_weights(session, model)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.view_as(x)

    @staticmethod
    def backward(_, gradient):
        return -gradient


def hooked(x):
    x.register_hook(lambda gradient: gradient * 3)
    return x.tanh()


def partly_without_gradient(x):
    with torch.no_grad():
        size = x.abs().mean()
    return x * size


@pytest.mark.parametrize(
    "middle",
    [
        Reversed.apply,
        hooked,
        partly_without_gradient,
        lambda x: x + (x.round() - x).detach(),
        lambda x: x * x.data,
        lambda x: functional.softplus(x * 300) / 300,
        lambda x: x + functional.normalize(x * 0),
    ],
)
def test_gradients_are_autograds(middle, device):
    model = Regression(middle)
    session = quadrel.TrainingSession(model, optim.SGD(0.1), device=device, micro_batch=3)
    batch = model.batch(6)
    eager_step(model, torch.optim.SGD(model.parameters(), 0.1), batch, 2)
    session.step(batch)
    assert_same_weights(session, model, 1e-5)


@pytest.mark.parametrize("norm", [parametrizations.weight_norm, parametrizations.spectral_norm])
def test_parametrised_weights(norm, device):
    model = Regression(norm(nn.Linear(6, 6)))
    session = quadrel.TrainingSession(model, optim.SGD(0.1), device=device)
    for batch in (model.batch(4), model.batch(4)):
        session.step(batch)
        eager_step(model, torch.optim.SGD(model.parameters(), 0.1), batch)
    assert_same_weights(session, model, 1e-5)


def test_dropout_is_seeded_and_resumes(device, tmp_path):
    model = Regression(nn.Dropout(0.5))
    batch = [one.repeat(2, 1) for one in model.batch(16)]

    def start(seed):
        torch.manual_seed(seed)
        return quadrel.TrainingSession(model, optim.Adam(0.0), device=device, micro_batch=16)

    def losses(session):
        return [float(session.step(batch)) for _ in range(3)]

    session = start(1)
    first = losses(session)
    assert len(set(first)) == 3
    assert losses(start(1)) == first
    session.save(tmp_path / "three.safetensors")
    other = start(2)
    assert losses(other) != first
    other.restore(tmp_path / "three.safetensors")
    assert losses(other) == losses(session)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_mixed_precision_follows_f32(precision, device):
    model = Gpt()
    session = quadrel.TrainingSession(model, optim.AdamW(3e-3), device=device, precision=precision)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    batch = model.batch(8)
    for _ in range(20):
        expected = eager_step(model, optimizer, batch)
        assert float(session.step(batch)) == pytest.approx(expected, rel=1e-2)


def test_a_module_of_halves_has_master_weights(device):
    model = Regression().bfloat16()
    exact = copy.deepcopy(model).float()
    session = quadrel.TrainingSession(model, optim.Adam(1e-4), device=device)
    optimizer = torch.optim.Adam(exact.parameters(), 1e-4)
    batch = [one.bfloat16() for one in model.batch(32)]
    # Each step is less than half of the last place of most weights.
    for _ in range(100):
        session.step(batch)
        eager_step(exact, optimizer, [one.float() for one in batch])
    found = session.weights()["last.weight"]
    assert found.dtype.name == "bfloat16"
    assert np.abs(found.astype(np.float32) - exact.last.weight.detach().numpy()).mean() < 1e-3


def test_keywords_and_other_arguments(device):
    class Scaled(Regression):
        def forward(self, x, y, factor=1):
            return {"loss": super().forward(x, y) * factor}

    model = Scaled()
    session = quadrel.TrainingSession(model, optim.SGD(0.0), device=device)
    x, y = model.batch(4)
    expected = model(x, y)["loss"].item()
    for factor in (1, 3, 1):
        loss = session.step({"x": x.numpy(), "y": y, "factor": factor})
        assert float(loss) == pytest.approx(expected * factor, rel=1e-5)
    assert session.compile_count == 2


def test_a_bad_step_changes_nothing(device):
    model = Bert()
    session = quadrel.TrainingSession(model, optim.AdamW(), device=device)
    ids, mask, labels = model.batch(4)
    with pytest.raises(quadrel.InputError, match=r"embedding.*out of range"):
        float(session.step((ids + 50, mask, labels)))
    assert_same_weights(session, model, 0)
    assert session.step_count == 0


def test_refusals():
    with pytest.raises(quadrel.InputError, match=r"must be a float scalar; it is f32\[2x3\]"):
        quadrel.TrainingSession(nn.Linear(4, 3), optim.SGD()).step(torch.ones(2, 4))
    with pytest.raises(quadrel.Unsupported, match=r"linalg_qr.*test_training.py"):
        model = Regression(lambda x: torch.linalg.qr(x)[0])
        quadrel.TrainingSession(model, optim.SGD()).step(model.batch(6))
    with pytest.raises(quadrel.InputError, match=r"one of quadrel\.optim"):
        quadrel.TrainingSession(model, torch.optim.SGD(model.parameters()))


def test_check_needs_no_weights_and_gives_a_steps_cycles():
    model, batch = Gpt(), Gpt.batch(4)
    session = quadrel.TrainingSession(model, optim.Lamb())
    session.step(batch)
    with torch.device("meta"):
        weightless = Gpt()
    report = quadrel.check(weightless, batch, optimizer=optim.Lamb()).to_dict()
    assert report["cycles"] == session.report().to_dict()["cycles"]
    assert report["samples_per_s"] == pytest.approx(4 * report["runs_per_s"])
