"""Generating with pretrained models, and with more designs than tests/pytorch has time for."""

import runpy
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers

import quadrel

ROOT = Path(__file__).parents[2]
QUICK = runpy.run_path(str(ROOT / "tests/pytorch/test_generation.py"))
DEVICE, GROUPED, WINDOWED = (QUICK[name] for name in ("DEVICE", "GROUPED", "WINDOWED"))
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
DESIGNS: dict[str, dict[str, Any]] = {
    "qwen3": GROUPED | {"head_dim": 16},
    "gemma": GROUPED | {"head_dim": 16, "tie_word_embeddings": False},
    "gemma3_text": WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]},
    "phi": GROUPED,
    "gpt_neox": {"intermediate_size": 96},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64, "init_std": 0.3},
    "olmo2": GROUPED,
    "cohere": GROUPED,
    "granite": GROUPED,
    "starcoder2": WINDOWED,
    "mixtral": GROUPED | EXPERTS,
    "gpt_oss": WINDOWED | EXPERTS,
}


@pytest.mark.parametrize("design", DESIGNS)
def test_other_designs(design: str) -> None:
    model, prompt = QUICK["small"](design, **DESIGNS[design]), QUICK["PROMPT"] * 4
    tokens = quadrel.Generator(model, device=DEVICE).generate(prompt, 64)
    assert list(tokens) == QUICK["tokens_of"](model, prompt, 64)


def test_rotations_that_change_for_long_sequences() -> None:
    factors = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [3.0] * 8}
    model = QUICK["small"]("phi3", original_max_position_embeddings=48, rope_parameters=factors)
    tokens = quadrel.Generator(model, device=DEVICE).generate([1, 2], 64)
    assert list(tokens) == QUICK["tokens_of"](model, [1, 2], 47)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_pretrained_models_in_f32(name: str) -> None:
    generator = quadrel.Generator(name, device=DEVICE, precision="f32")
    prompt = generator.tokenizer.encode("The tiles of a chip")
    tokens = list(generator.generate(prompt, 64))
    del generator
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert tokens == QUICK["tokens_of"](model, prompt, 64)
