"""torch.compile and check(module), against eager PyTorch. Weights are seeded."""

import copy

import pytest
import timm
import torch
import torchvision
import transformers
import transformers.integrations.moe

import quadrel
from quadrel.torch import backend

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_near(found, expected, bound=1e-4):
    assert (found.dtype, found.shape, found.device) == (
        expected.dtype,
        expected.shape,
        expected.device,
    )
    assert (found.double() - expected.double()).norm() <= bound * expected.double().norm()


def resnet():
    return torchvision.models.resnet18(), {"x": torch.randn(1, 3, 224, 224)}


def bert():
    mask = (torch.arange(128) < 100).long()[None]
    inputs = {"input_ids": torch.randint(30000, (1, 128)), "attention_mask": mask}
    return transformers.BertModel(transformers.BertConfig()), inputs


def gpt2():
    inputs = {"input_ids": torch.randint(50000, (1, 32))}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config()), inputs


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("network", [resnet, bert, gpt2])
def test_networks_match(network, device):
    model, inputs = network()
    model = model.eval().to(device)
    inputs = {name: value.to(device) for name, value in inputs.items()}
    expected = model(**inputs)
    found = torch.compile(model, backend=backend, fullgraph=True)(**inputs)
    assert_near(found[0], expected[0])


SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "vocab_size": 99,
}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
# Before transformers had this operator, no backend could trace the gradient of grouped experts.
EXPERTS = (
    "grouped_mm"
    if hasattr(torch.ops.transformers, "grouped_mm_fallback_backward")
    else "batched_mm"
)
TEXT = {
    "bert": SIZES,
    "roberta": SIZES,
    "deberta-v2": SIZES,
    "gpt2": {"n_embd": 32, "n_layer": 1, "n_head": 4, "vocab_size": 99},
    "gpt_neox": SIZES,
    "llama": DECODER,
    "qwen3": DECODER,
    "gemma2": DECODER,
    "phi3": DECODER,
    "mixtral": DECODER | {"num_local_experts": 4, "experts_implementation": EXPERTS},
}
IMAGES = {
    "resnet10t": {},
    "mobilenetv3_small_050": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_nfnet": {},
    "test_byobnet": {},
    "regnety_002": {},
    "test_vit": {"img_size": 64},
    "mixer_s32_224": {"img_size": 64},
    "swin_tiny_patch4_window7_224": {
        "img_size": 64,
        "embed_dim": 12,
        "depths": [2, 2],
        "window_size": 4,
    },
}


def tiny(name):
    if name in IMAGES:
        return timm.create_model(name, num_classes=10, **IMAGES[name]), [torch.randn(2, 3, 64, 64)]
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(name, **TEXT[name])
    )
    return model, [torch.randint(3, 99, (2, 9))]


@torch.enable_grad()
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [*TEXT, *IMAGES])
def test_an_architecture_matches_forward_and_backward(name, device):
    model, inputs = tiny(name)
    model, inputs = model.eval().to(device), [one.to(device) for one in inputs]
    outcomes = []
    for run in (torch.compile(model, backend=backend, fullgraph=True), model):
        y = run(*inputs)[0]
        gradients = torch.autograd.grad(
            y.sin().sum(), [*model.parameters()], materialize_grads=True
        )
        outcomes.append([y, torch.cat([one.flatten() for one in gradients])])
    for found, expected in zip(*outcomes, strict=True):
        assert_near(found, expected, 1e-3)


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**DECODER))


@torch.enable_grad()
@pytest.mark.parametrize("device", DEVICES)
def test_trainer_follows_eagers_losses(device, tmp_path):
    first, losses = llama(), []
    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(99, (80, 12))]
    for model in (copy.deepcopy(first), first):
        if model is first:
            model.compile(backend=backend)
        settings = {
            "max_steps": 20,
            "logging_steps": 1,
            "learning_rate": 1e-2,
            "save_strategy": "no",
        }
        arguments = transformers.TrainingArguments(
            tmp_path, use_cpu=device == "cpu", report_to=[], **settings
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train()
        losses.append([entry["loss"] for entry in trainer.state.log_history[:20]])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
    assert quadrel.torch.report().fits


@pytest.mark.parametrize("cache", [None, "static"])
def test_generate(cache):
    model, ids = llama().eval(), torch.randint(3, 99, (1, 5))
    settings = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False}
    expected = model.generate(ids, **settings)
    model.forward = torch.compile(model.forward, backend=backend)
    assert torch.equal(model.generate(ids, cache_implementation=cache, **settings), expected)


def test_a_module_is_checked_as_it_would_be_with_weights():
    model, inputs = resnet()
    report = quadrel.check(model, inputs["x"], precision="f16").to_dict()
    assert model.training
    with torch.device("meta"):
        model, inputs = resnet()
    weightless = quadrel.check(model, inputs, precision="f16").to_dict()
    assert weightless["fits"]
    assert weightless["cycles"]["total"] == pytest.approx(report["cycles"]["total"], rel=0.02)


def test_a_configuration_is_enough_to_size_a_model():
    config = transformers.LlamaConfig(num_hidden_layers=1, vocab_size=1000)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
        ids = torch.zeros(1, 64, dtype=torch.int64)
    report = quadrel.check(model, {"input_ids": ids}).to_dict()
    assert sum(report["memory"]["tile_peak_bytes"][0]) > 2 * model.num_parameters()
    with pytest.raises(quadrel.InputError, match="example inputs"):
        quadrel.check(model)
