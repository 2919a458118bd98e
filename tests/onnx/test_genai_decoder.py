"""Generating with a decoder in the form that ONNX Runtime GenAI writes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import DEVICE
from onnx import helper, numpy_helper

import quadrel

WORDS, WIDTH, DEPTH, POSITIONS = 90, 64, 16, 48


def decoder() -> onnx.ModelProto:
    """One layer of four heads in two groups, with weights of four bits."""
    rng = np.random.default_rng(0)
    nodes, weights = [], []

    def add(op: str, *inputs: Any, outputs: Any = None, **attributes: Any) -> str:
        for one in inputs:
            if isinstance(one, np.ndarray):
                weights.append(numpy_helper.from_array(one, f"w{id(one)}.{len(nodes)}"))
        names = [one if isinstance(one, str) else f"w{id(one)}.{len(nodes)}" for one in inputs]
        domain, _, op = op.rpartition(".")
        outputs = outputs or [f"v{len(nodes)}"]
        nodes.append(helper.make_node(op, names, outputs, domain=domain, **attributes))
        return outputs[0]

    def linear(x: str, columns: int, outputs: Any = None) -> str:
        codes = rng.integers(0, 256, (columns, WIDTH // 32, 16), np.uint8)
        scales = (rng.random(columns * WIDTH // 32, np.float32) - 0.5) / 6
        sizes = {"K": WIDTH, "N": columns, "bits": 4, "block_size": 32}
        return add("com.microsoft.MatMulNBits", x, codes, scales, outputs=outputs, **sizes)

    whole = onnx.TensorProto.INT32
    ends = add("Sub", add("ReduceSum", "attention_mask", np.array([1])), np.array([1]))
    total = add("Gather", add("Shape", "attention_mask"), np.array(1))
    angles = np.outer(range(POSITIONS), 0.5 ** np.arange(DEPTH // 2)).astype(np.float32)
    x = add("Gather", rng.standard_normal((WORDS, WIDTH), np.float32), "input_ids")
    mixed = add(
        "com.microsoft.GroupQueryAttention",
        *(linear(x, 8 * DEPTH), "", "", "past_key_values.0.key", "past_key_values.0.value"),
        *(
            add("Cast", ends, to=whole),
            add("Cast", total, to=whole),
            np.cos(angles),
            np.sin(angles),
        ),
        outputs=["mixed", "present.0.key", "present.0.value"],
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
    )
    linear(add("Add", x, linear(mixed, WIDTH)), WORDS, ["logits"])

    def ports(names: str, kind: int, *shape: Any) -> list[Any]:
        return [
            helper.make_tensor_value_info(n, kind, ["batch_size", *shape]) for n in names.split()
        ]

    real, ids = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
    inputs = ports("input_ids", ids, "sequence_length")
    inputs += ports("attention_mask", ids, "total_sequence_length")
    inputs += ports(
        "past_key_values.0.key past_key_values.0.value", real, 2, "past_sequence_length", DEPTH
    )
    outputs = ports("logits", real, "sequence_length", WORDS)
    outputs += ports("present.0.key present.0.value", real, 2, "total_sequence_length", DEPTH)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def tokens_of_onnx_runtime(prompt: list[int], count: int) -> list[int]:
    session = onnxruntime.InferenceSession(decoder().SerializeToString())
    past = {
        f"past_key_values.0.{part}": np.zeros((1, 2, 0, DEPTH), "f") for part in ("key", "value")
    }
    text = list(prompt)
    for _ in range(count):
        logits = session.run(
            ["logits"], {"input_ids": [text], "attention_mask": [[1] * len(text)], **past}
        )
        text.append(int(logits[0][0, -1].argmax()))
    return text[len(prompt) :]


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("genai")
    onnx.save(decoder(), path / "decoder.onnx")
    stop = tokens_of_onnx_runtime([4], 6)[-1]
    model = {
        "context_length": POSITIONS,
        "eos_token_id": [stop],
        "decoder": {"filename": "decoder.onnx"},
    }
    (path / "genai_config.json").write_text(json.dumps({"model": model}))
    return path


def test_tokens_are_those_of_onnx_runtime(folder: Path) -> None:
    generator = quadrel.Generator(folder, device=DEVICE)
    compiles = generator.compile_count
    for prompt in ([4], [9, 3], list(range(37))):
        expected = tokens_of_onnx_runtime(prompt, min(20, POSITIONS + 1 - len(prompt)))
        assert list(generator.generate(prompt, 20, stop_tokens=[])) == expected
    assert len(set(expected)) > 4
    if DEVICE == "sim":
        checked = quadrel.check(folder, prompt_tokens=37, new_tokens=20).to_dict()
        for key in ("first_token_s", "tokens_per_s"):
            assert checked[key] == generator.report().to_dict()[key]
    assert len(list(generator.generate([4]))) <= 6
    assert list(generator.generate([4], 3, top_k=1)) == tokens_of_onnx_runtime([4], 3)
    assert generator.compile_count == compiles
    with pytest.raises(quadrel.InputError, match="has 49 tokens, and the model has 48 positions"):
        generator.generate([1] * 49)


def test_a_batch_of_unequal_prompts(folder: Path) -> None:
    prompts = [list(range(23)), list(range(50, 69))]
    steps = quadrel.Generator(folder, device=DEVICE, batch=2).generate(prompts, 7, stop_tokens=[])
    assert np.transpose(list(steps)).tolist() == [tokens_of_onnx_runtime(one, 7) for one in prompts]


def test_a_model_with_no_past_is_refused() -> None:
    with pytest.raises(quadrel.InputError, match="export it with its cache"):
        quadrel.Generator(Path(__file__).parents[2] / "examples/digits/model.onnx")
