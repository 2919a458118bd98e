"""TrainingSession on other people's models, against PyTorch's own loop. Weights are seeded."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
import torchvision
import transformers

import quadrel

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/digits/train.py"
SIZES = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


class Classifier(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, images, labels):
        return (torch.nn.functional.cross_entropy(self.network(images), labels),)


def text():
    ids = torch.randint(64, (4, 8))
    mask = (torch.arange(8) < torch.tensor([[8], [5], [7], [3]])).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids}


def language_model(kind, **sizes):
    config = transformers.AutoConfig.for_model(kind, **SIZES, **sizes)
    family = "AutoModelForMaskedLM" if kind == "bert" else "AutoModelForCausalLM"
    return getattr(transformers, family).from_config(config).eval(), text()


def resnet():
    network = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, 5)
    network.layer3 = network.layer4 = torch.nn.Identity()
    network.fc = torch.nn.Linear(128, 5)
    # In f32, rounding soon puts some ReLU on the other side of its kink.
    images = torch.randn(4, 3, 32, 32).double()
    return Classifier(network).double(), {"images": images, "labels": torch.arange(4)}


MODELS = {
    "resnet": resnet,
    "bert": lambda: language_model("bert", intermediate_size=64),
    "gpt2": lambda: language_model("gpt2"),
    "llama": lambda: language_model("llama", intermediate_size=64, num_key_value_heads=2),
}


@pytest.fixture(params=["sim", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return request.param


@pytest.mark.parametrize("name", MODELS)
def test_losses_follow_eager(name, device):
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    session = quadrel.TrainingSession(model, quadrel.optim.SGD(1e-3, 0.9), device=device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9)
    for _ in range(10):
        loss = model(**inputs)[0]
        assert float(session.step(inputs)) == pytest.approx(loss.item(), rel=1e-3)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    found = {name: torch.tensor(one) for name, one in session.weights().items()}
    torch.testing.assert_close(found, dict(model.state_dict()), rtol=1e-3, atol=1e-4)


def test_the_example_reaches_pytorchs_accuracy(device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train.py", "--device", device])
    example = runpy.run_path(EXAMPLE, run_name="__main__")
    found = float(re.search(r"images: (.*)%", capsys.readouterr().out)[1]) / 100

    torch.manual_seed(0)
    model, (training, test) = example["Reader"](), example["digits"]()
    optimizer = torch.optim.AdamW(model.parameters())
    for batch, rate in example["schedule"](training, 6):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        model(*batch).backward()
        optimizer.step()
    print(found, model.accuracy(*test))
    # They draw different batches and masks, so a few images may differ.
    assert found >= model.accuracy(*test) - 0.01 > 0.96
