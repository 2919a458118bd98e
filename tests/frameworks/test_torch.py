"""torch.compile and check(module), against eager PyTorch. Weights are seeded."""

import pytest
import torch
import torchvision
import transformers

import quadrel
from quadrel._torch import backend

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


def small():
    norm = torch.nn.BatchNorm1d(16)
    return torch.nn.Sequential(torch.nn.Linear(8, 16), norm, torch.nn.GELU()).eval()


@pytest.mark.parametrize("device", DEVICES)
def test_new_shapes_weights_and_modules(device):
    for model in (small().to(device), small().to(device)):
        compiled = torch.compile(model, backend=backend)
        for batch in (2, 5, 7, 2):
            x = torch.randn(8, batch, device=device).T
            assert_near(compiled(x), model(x))
        for tensor in (model[0].weight, model[1].running_var):
            tensor.mul_(2)
            assert_near(compiled(x), model(x))


def test_weights_are_not_copied_in_each_run(monkeypatch):
    fed = []
    run = quadrel.InferenceSession.run
    monkeypatch.setattr(
        quadrel.InferenceSession, "run", lambda *given: fed.append(given[2]) or run(*given)
    )
    torch.compile(small(), backend=backend)(torch.randn(2, 8))
    assert [len(feed) for feed in fed] == [1]


def test_graph_breaks_numbers_and_narrow_types():
    def work(x, scale):
        y = x.sin() * scale
        y = y + 1 if y.float().sum() > 0 else y - 1
        return y, y, x.shape[0] * 2, x > 0

    compiled = torch.compile(work, backend=backend, dynamic=True)
    for rows, scale, dtype in [
        (3, 2, torch.float32),
        (4, 0.5, torch.float32),
        (4, 0.25, torch.bfloat16),
    ]:
        x = torch.randn(rows, 4, dtype=dtype)
        torch.testing.assert_close(compiled(x, scale), work(x, scale), rtol=2e-2, atol=1e-2)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_results_of_eight_bits(dtype):
    x = torch.randn(4, 8)
    found = torch.compile(lambda x: x.to(dtype), backend=backend)(x)
    assert_near(found, x.to(dtype), 0)


def test_options_reach_the_session():
    model, x = small(), torch.randn(4, 8)
    found = torch.compile(model, backend=backend, options={"precision": "f16"})(x)
    assert_near(found, model(x), 1e-2)
    assert not torch.allclose(found, model(x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("code", [small().train(), lambda x: x.add_(1) * 2], ids=["train", "input"])
def test_a_write_in_place_is_refused(code):
    with pytest.raises(quadrel.Unsupported, match="in place"):
        torch.compile(code, backend=backend)(torch.randn(4, 8))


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
