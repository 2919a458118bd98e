"""Small seeded decoders from both of PyTorch's exporters, whose past stays on the device."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import transformers

import quadrel

DEVICE = "cuda" if torch.cuda.is_available() else "sim"
SMALL = {
    "vocab_size": 50,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
}
GROUPED = SMALL | {"intermediate_size": 64, "num_key_value_heads": 2}
DESIGNS: dict[str, dict[str, Any]] = {
    "gpt2": SMALL,
    "llama": GROUPED,
    "qwen2": GROUPED,
    "mistral": GROUPED | {"sliding_window": 6},
}


class Step(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(model: Any, path: Path, dynamo: bool, opset: int) -> None:
    parts = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    inputs = ["input_ids", "attention_mask", *(f"past.{part}" for part in parts)]
    outputs = ["logits", *(f"present.{part}" for part in parts)]
    axes = [{0: "batch", 1: "tokens"}, {0: "batch", 1: "total"}]
    past_axes = [{0: "batch", 2: "past"} for _ in parts]
    options: dict[str, Any] = {"dynamic_shapes": (*axes, past_axes)}
    if not dynamo:
        named = dict(zip(inputs, axes + past_axes, strict=True))
        options = {"dynamic_axes": named | {name: {0: "batch", 2: "total"} for name in outputs[1:]}}
    groups = getattr(model.config, "num_key_value_heads", 4)
    past = [torch.zeros(2, groups, 5, 16) for _ in parts]
    torch.onnx.export(
        Step(model).eval(),
        (torch.zeros(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64), past),
        str(path),
        input_names=inputs,
        output_names=outputs,
        opset_version=opset,
        dynamo=dynamo,
        verbose=False,
        **options,
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("design", "attention", "dynamo", "opset"),
    [
        ("gpt2", "sdpa", True, 18),
        ("gpt2", "eager", False, 17),
        ("llama", "sdpa", False, 17),
        ("qwen2", "eager", True, 18),
        ("mistral", "sdpa", True, 23),
    ],
)
def test_generation_compiles_twice(
    tmp_path: Path, design: str, attention: str, dynamo: bool, opset: int
) -> None:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(design, **DESIGNS[design], initializer_range=0.2)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    export(model.eval(), tmp_path / "model.onnx", dynamo, opset)

    # The second sample is padded on the left.
    tokens, mask = torch.randint(50, (2, 20)), (torch.arange(20) >= torch.tensor([[0], [2]])).long()
    with torch.no_grad():
        expected = model(tokens, attention_mask=mask).logits.numpy()
    state = {"present.*": "past.*"}
    session = quadrel.InferenceSession(tmp_path / "model.onnx", state=state, device=DEVICE)
    for start, end in [(0, 4), *((i, i + 1) for i in range(4, 20))]:
        feeds = {"input_ids": tokens[:, start:end].numpy(), "attention_mask": mask[:, :end].numpy()}
        [logits] = session.run(["logits"], feeds)
        np.testing.assert_allclose(logits[:, -1], expected[:, end - 1], atol=2e-4)
    assert session.compile_count == 2

    prompt = tokens[0, :19].tolist()
    made = model.generate(tokens[:1, :19], max_new_tokens=16, do_sample=False, eos_token_id=None)
    generator = quadrel.Generator(tmp_path, device=DEVICE, context=64)
    assert list(generator.generate(prompt, 16)) == made[0, 19:].tolist()
