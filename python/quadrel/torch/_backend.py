"""The backend of torch.compile.

AOTAutograd turns each graph that Dynamo captures into functional graphs of ATen operators, one
forward and perhaps one backward. It also writes results back into inputs that the code updates.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from quadrel import _native
from quadrel._options import native_options
from quadrel.torch._decompositions import decompositions
from quadrel.torch._program import Program


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """`options` are `freeze` and the keywords of InferenceSession. Every `mode` is the same."""
    keywords = dict(options or {})
    freeze = bool(keywords.pop("freeze", False))
    checked = native_options(keywords, _native.Options())
    if keywords.get("device"):
        keywords["device"] = checked.device
    # The names of the placeholders that are a module's parameters and buffers. A backward graph
    # has them under the same names.
    weights: set[str] = set()

    def forward(module: Any, _: Any, is_inference: bool = False) -> Callable[..., Any]:
        traced = torch._guards.TracingContext.get().fw_metadata
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        weights.update(names[i] for i in traced.static_input_indices)
        written = {names[i] for i in traced.mutated_inp_runtime_indices}
        return Program(
            module, keywords, weights, weights - written if freeze and is_inference else set()
        )

    return aot_autograd(
        fw_compiler=forward,
        bw_compiler=lambda module, _: Program(module, keywords, weights, set()),
        inference_compiler=lambda module, inputs: forward(module, inputs, is_inference=True),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
    )(graph, example_inputs)
