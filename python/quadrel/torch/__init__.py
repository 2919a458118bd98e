"""PyTorch's front end: `torch.compile(model, backend="quadrel")`. See docs/frameworks.md."""

from quadrel.torch._backend import backend
from quadrel.torch._program import report

__all__ = ["backend", "report"]
