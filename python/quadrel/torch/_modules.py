"""What both tracers need of a module: its weights, and the part of it that is running."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch


def weights_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its parameters and buffers. One that is tied has the first of its names."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


@contextlib.contextmanager
def following(module: torch.nn.Module, name_nodes: Callable[[Any], object]) -> Iterator[None]:
    """Whenever another submodule starts to run, gives `name_nodes` the "nn_module_stack" of the
    nodes that follow. The importer names ops after it.
    """
    paths = [""]

    def leave(*_: Any) -> None:
        paths.pop()
        name_nodes({"": (paths[-1], None)})

    with contextlib.ExitStack() as hooks:
        for path, part in module.named_modules():

            def enter(*_: Any, path: str = path) -> None:
                paths.append(path)
                name_nodes({"": (path, None)})

            hooks.enter_context(part.register_forward_pre_hook(enter, prepend=True))
            hooks.enter_context(part.register_forward_hook(leave, always_call=True))
        yield
