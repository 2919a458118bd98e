"""Trains a small convolutional network to read handwritten digits. It needs PyTorch, scikit-learn
and tqdm.

The 1,797 images come with scikit-learn. They are the test set of "Optical Recognition of
Handwritten Digits", by E. Alpaydin and C. Kaynak, in the UCI Machine Learning Repository.
"""

import argparse
import math
from collections.abc import Iterator

import torch
from sklearn.datasets import load_digits
from torch import nn
from tqdm import tqdm

import quadrel

BATCH, RATE, HELD_OUT = 64, 1e-2, 389
Samples = tuple[torch.Tensor, torch.Tensor]


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1, bias=False),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Linear(512, 10),
        )

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.layers(images), labels)

    def accuracy(self, images: torch.Tensor, labels: torch.Tensor) -> float:
        return (self.eval().layers(images).argmax(1) == labels).float().mean().item()


def digits() -> tuple[Samples, Samples]:
    """Those to train on, and those to test on."""
    data = load_digits()
    order = torch.randperm(len(data.target))
    images = torch.tensor(data.images / 16, dtype=torch.float32)[order, None]
    labels = torch.tensor(data.target)[order]
    return (images[HELD_OUT:], labels[HELD_OUT:]), (images[:HELD_OUT], labels[:HELD_OUT])


def schedule(samples: Samples, epochs: int) -> Iterator[tuple[Samples, float]]:
    """Each step's batch, and a learning rate that falls along a cosine."""
    images, labels = samples
    picks = [part for _ in range(epochs) for part in torch.randperm(len(labels)).split(BATCH)]
    for step, pick in enumerate(picks):
        yield (images[pick], labels[pick]), RATE * (1 + math.cos(math.pi * step / len(picks))) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="sim")
    parser.add_argument("--epochs", type=int, default=6)
    options = parser.parse_args()
    torch.manual_seed(0)
    model, (training, test) = Reader(), digits()

    session = quadrel.TrainingSession(model, quadrel.optim.AdamW(), device=options.device)
    with tqdm(list(schedule(training, options.epochs)), unit="step") as steps:
        for batch, rate in steps:
            steps.set_postfix(loss=f"{session.step(batch, lr=rate):.3f}", refresh=False)
    model.load_state_dict({name: torch.tensor(one) for name, one in session.weights().items()})
    print(session.report())
    print(f"Accuracy on {HELD_OUT} other images: {model.accuracy(*test):.1%}")


if __name__ == "__main__":
    main()
