"""Generating text, on small seeded models of the transformers library."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import quadrel
from quadrel import ops
from quadrel.generation._sampling import Sampler, Sampling

DEVICE = "cuda" if torch.cuda.is_available() else "sim"
COMMAND = Path(__file__).parents[2] / "build/bin/quadrel"
SMALL = {
    "vocab_size": 300,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "initializer_range": 0.3,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
GROUPED = {"intermediate_size": 96, "num_key_value_heads": 2}
WINDOWED = GROUPED | {"sliding_window": 12, "head_dim": 16}
DESIGNS = {
    "gpt2": {},
    "llama": GROUPED,
    "qwen2": WINDOWED | {"use_sliding_window": True, "max_window_layers": 1},
    "gemma2": WINDOWED | {"attn_logit_softcapping": 5.0, "tie_word_embeddings": False},
    "phi3": GROUPED | {"sliding_window": 12},
    "mistral": WINDOWED,
}
PROMPT = [5, 250, 9, 77, 31]


def small(design="llama", **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(design, **SMALL | DESIGNS.get(design, {}) | changes)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def tokens_of(model, prompt, count):
    ids = torch.tensor([prompt])
    made = model.generate(ids, attention_mask=ids >= 0, max_new_tokens=count, do_sample=False)
    return made[0, len(prompt) :].tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model whose tokens are bytes, so that many of its characters take several."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = [*letters, *(f"w{i}" for i in range(43)), "<end>"]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({w: i for i, w in enumerate(words)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    tokenizer.chat_template = (
        "{% for m in messages %}{{m.role[0]}}:{{m.content}}<end>{% endfor %}a:"
    )
    path = tmp_path_factory.mktemp("model")
    tokenizer.save_pretrained(path)
    small(eos_token_id=299).save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture(scope="module")
def generator(folder):
    return quadrel.Generator(folder, device=DEVICE)


@pytest.mark.parametrize("design", DESIGNS)
def test_greedy_tokens_are_those_of_transformers(design):
    model = small(design)
    prompt = PROMPT * 4
    expected = tokens_of(model, prompt, 64)
    generator = quadrel.Generator(model, device=DEVICE)
    assert list(generator.generate(prompt, max_tokens=64)) == expected
    assert len(set(expected)) > 8
    # Tracing has left the model as it was.
    assert tokens_of(model, prompt, 4) == expected[:4]


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "f16"},
        {"precision": "bf16", "batch": 2},
        {"precision": "f16", "weights": "int8"},
    ],
)
def test_tokens_in_halves_are_among_the_likeliest(options):
    """Wide enough for a GPU's fused kernels. A rounding may swap two tokens that are close."""
    model = small(
        "mistral", hidden_size=256, intermediate_size=320, head_dim=64, initializer_range=0.1
    )
    tokens = list(quadrel.Generator(model, device=DEVICE, **options).generate(PROMPT, 30))
    with torch.no_grad():
        logits = model(torch.tensor([PROMPT + tokens])).logits[0, len(PROMPT) - 1 : -1]
    assert (logits.max(1).values - logits[range(30), tokens]).max() < 0.15 * logits.std()
    assert len(set(tokens)) > 8


def test_no_prompt_or_setting_costs_a_compile(model, generator):
    compiles = generator.compile_count
    for length in (1, 32, 33, 100, 128):
        prompt = (PROMPT * 30)[:length]
        # The last token needs no position.
        count = min(4, 129 - length)
        assert list(generator.generate(prompt, 4)) == tokens_of(model, prompt, count)
    assert len(list(generator.generate(PROMPT, 3, temperature=2, top_k=9, top_p=0.9))) == 3
    assert generator.compile_count == compiles


def test_a_batch_of_unequal_prompts(model, folder):
    prompts = [PROMPT, PROMPT[::-1] * 9, [3]]
    expected = [tokens_of(model, prompt, 8) for prompt in prompts]
    generator = quadrel.Generator(folder, device=DEVICE, batch=4, context=64)
    steps = list(generator.generate(prompts, 8, stop_tokens=[expected[0][2]]))
    expected[0][3:] = [None] * 5
    assert steps == [list(step) for step in zip(*expected, strict=True)]


def test_text_streams_and_chats_use_the_template(model, generator):
    tokenizer = generator.tokenizer
    chat = [{"role": "user", "content": "Hé"}]
    for prompt, text in (("Hé", "Hé"), (chat, "u:Hé<end>a:")):
        expected = tokens_of(model, tokenizer.encode(text), 40)
        pieces = list(generator.generate(prompt, 40))
        assert "".join(pieces) == tokenizer.decode(expected, skip_special_tokens=True)
        assert len(pieces) > 5


def test_a_seed_repeats_its_samples(generator):
    def sample(**settings):
        return list(generator.generate(PROMPT, 12, **settings))

    assert sample(temperature=3, seed=1) == sample(temperature=3, seed=1)
    assert sample(temperature=3, seed=1) != sample(temperature=3, seed=2)
    assert sample(temperature=3, top_k=1) == sample(top_p=1e-6) == sample(temperature=0) == sample()


@pytest.mark.parametrize(
    "settings", [(0.7, None, None), (1.5, 7, None), (1.0, None, 0.8), (2.0, 20, 0.6)]
)
def test_samples_have_the_distribution_of_transformers(settings):
    temperature, top_k, top_p = settings
    rows, words = 500, 40
    logits = torch.randn(1, words, generator=torch.Generator().manual_seed(0)) * 1.5
    scores = logits / temperature
    for warper, value in (("TopK", top_k), ("TopP", top_p)):
        if value is not None:
            scores = getattr(transformers, f"{warper}LogitsWarper")(value)(None, scores)
    sampler = Sampler(ops.Device(device=DEVICE), "f32", [rows, words])
    sampler.start(Sampling.of(*settings, seed=0))
    counts = np.zeros(words)
    for _ in range(20):
        sampler.logits.write(logits.expand(rows, words).numpy())
        counts += np.bincount(sampler.draw().read(), minlength=words)
    expected = scores.softmax(1)[0].numpy() * counts.sum()
    kept = expected > 0
    assert not counts[~kept].any()
    # Pearson's statistic, against five of its standard deviations.
    freedom = kept.sum() - 1
    assert ((counts - expected)[kept] ** 2 / expected[kept]).sum() < freedom + 5 * (
        2 * freedom
    ) ** 0.5


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ([1] * 129, {}, "the prompt has 129 tokens, and the model has 128 positions"),
        ([], {}, "at least one token"),
        ([1, 300], {}, "no token 300"),
        ([1.5], {}, "a prompt is a text"),
        (["a", [1]], {}, "all ids or all not"),
        ([1], {"max_tokens": -1}, "max_tokens"),
        ([1], {"temperature": -1}, "temperature"),
        ([1], {"top_k": 0}, "top_k"),
        ([1], {"top_p": 1.5}, "top_p"),
    ],
)
def test_bad_requests_are_refused_at_once(generator, prompt, settings, message):
    with pytest.raises(quadrel.InputError, match=message):
        generator.generate(prompt, **settings)


def test_a_report_has_the_trace_of_a_step(generator):
    list(generator.generate(PROMPT, 3))
    assert "o_proj" in generator.report().to_trace()


def test_a_new_prompt_ends_the_one_before(generator):
    first = generator.generate(PROMPT, 8)
    next(first)
    next(generator.generate([1], 8))
    with pytest.raises(quadrel.Error, match="another prompt"):
        next(first)


def test_models_that_cannot_generate_are_refused(folder, tmp_path):
    with pytest.raises(quadrel.InputError, match="has no weights"):
        quadrel.Generator(folder / "config.json")
    with pytest.raises(quadrel.InputError, match="cannot load a language model"):
        quadrel.Generator(tmp_path)
    with pytest.raises(quadrel.Unsupported, match="other state than keys and values"):
        quadrel.Generator(small("mamba"))
    with pytest.raises(quadrel.Unsupported, match="cannot generate here"):
        quadrel.Generator(small("bloom"))


@pytest.mark.skipif(DEVICE != "sim", reason="check is of tiles")
def test_check_of_a_configuration_gives_a_runs_report(folder, generator):
    assert len(list(generator.generate(PROMPT * 8, 5))) == 5
    checked = quadrel.check(folder / "config.json", prompt_tokens=40, new_tokens=5).to_dict()
    assert checked == generator.report().to_dict()
    assert (
        checked["first_token_s"]
        > 1 / checked["tokens_per_s"]
        == pytest.approx(checked["latency_s"])
    )


def command(*words):
    environment = os.environ | {"QUADREL_PYTHON": sys.executable}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A script's background jobs ignore SIGINT, and so would their children.
    words = ["env", "--default-signal=INT", COMMAND, *map(str, words)]
    return subprocess.Popen(words, env=environment, **pipes)


def test_the_command_chats_until_it_is_interrupted(folder, generator):
    answer = "".join(generator.generate([{"role": "user", "content": "Hi"}], 6))
    with command("generate", folder, "--chat", "--max-tokens", 6, "--device", DEVICE) as process:
        process.stdin.write(b"Hi\n")
        process.stdin.flush()
        expected = f"{answer}\n".encode()
        assert process.stdout.read(len(expected)) == expected
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
        assert b"Traceback" not in process.stderr.read()


def test_the_command_checks_a_configuration(folder):
    words = [
        "--prompt-tokens",
        9,
        "--new-tokens",
        4,
        "--json",
        "-",
        "--require",
        "tokens_per_s>1e9",
    ]
    with command("check", folder / "config.json", *words) as process:
        output, errors = process.communicate()
    assert json.loads(output)["first_token_s"] > 0
    assert (process.returncode, b"is broken" in errors) == (1, True)
