"""torch.compile and check(module) keep eager's contract."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import quadrel
from quadrel.torch import backend

torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return request.param


def compiled(code, **keywords):
    return torch.compile(code, backend=backend, **{"fullgraph": True} | keywords)


def small():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.GELU(), nn.LayerNorm(16)).eval()


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
def test_experts_follow_eager_and_are_not_copied(device, implementation):
    import transformers

    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    config = transformers.MixtralConfig(num_attention_heads=2, num_key_value_heads=1, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(
        config, experts_implementation=implementation
    ).to(device)
    ids = torch.randint(50, (2, 9), device=device)
    # Before transformers had this operator, no backend could trace the gradient.
    has_gradient = implementation == "batched_mm" or hasattr(
        torch.ops.transformers, "grouped_mm_fallback_backward"
    )
    results = []
    for run in (compiled(model.requires_grad_(has_gradient)), model):
        logits = run(ids, use_cache=False).logits
        loss = logits.square().sum()
        results.append((logits, has_gradient and torch.autograd.grad(loss, model.parameters())))
    assert_close(*results, atol=1e-4, rtol=1e-4)

    with torch.device("meta"):
        large = transformers.AutoModelForCausalLM.from_config(
            transformers.MixtralConfig(num_hidden_layers=1),
            dtype=torch.float16,
            experts_implementation=implementation,
        )
        report = quadrel.check(large, {"input_ids": ids[:1, :1].to("meta")}, advice="off")
    chosen = 2 * 3 * 4096 * 14336 * 2
    assert chosen <= report.to_dict()["memory"]["streamed_bytes"] < 1.1 * chosen


@torch.no_grad()
@pytest.mark.parametrize("dynamic", [None, True])
def test_new_shapes_weights_and_modules(device, dynamic):
    for model in (small().to(device), small().to(device)):
        fast = compiled(model, dynamic=dynamic, mode="reduce-overhead")
        for batch in (2, 5, 7, 2):
            x = torch.randn(8, batch, device=device).T
            assert_close(fast(x), model(x))
        for tensor in (model[0].weight, model[1].running_var):
            tensor.data.mul_(2)
            assert_close(fast(x), model(x))


def test_a_training_loop_follows_eager(device):
    layers = (
        nn.Conv2d(3, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
    )
    eager = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 5)).to(device)
    ours = copy.deepcopy(eager)
    runs = [
        (run, torch.optim.AdamW(run.parameters(), 1e-2, fused=True))
        for run in (eager, compiled(ours))
    ]
    for _ in range(20):
        x, y = torch.randn(6, 3, 8, 8, device=device), torch.randint(5, (6,), device=device)
        losses = [functional.cross_entropy(run(x), y) for run, _ in runs]
        assert_close(losses[1], losses[0], rtol=1e-3, atol=0)
        for loss, (_, optimizer) in zip(losses, runs, strict=True):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    assert_close(ours.state_dict(), eager.state_dict(), rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("form", ["plain", "causal", "mask", "grouped"])
def test_attention_and_its_gradients(device, form, dtype):
    shapes = [(2, 4, 5, 16), *[(2, 2 if form == "grouped" else 4, 7, 16)] * 2]
    inputs = [
        torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes
    ]
    mask = torch.ones(5, 7, device=device).tril(1).bool() if form == "mask" else None

    def attend(*inputs):
        return functional.scaled_dot_product_attention(
            *inputs, mask, is_causal=form == "causal", enable_gqa=form == "grouped"
        )

    found, expected = (
        [y := run(*inputs), *torch.autograd.grad(y.sin().sum(), inputs)]
        for run in (compiled(attend), attend)
    )
    assert_close(found, expected, rtol=0, atol=1e-5 if dtype == torch.float32 else 5e-2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_dropout_has_one_mask_forward_and_backward(device, dtype):
    q = torch.randn(1, 2, 16, 16, device=device, dtype=dtype)
    v = torch.eye(16, device=device, dtype=dtype).repeat(1, 2, 1, 1).requires_grad_()
    weights = compiled(functional.scaled_dot_product_attention)(q / 4, q, v, dropout_p=0.5)
    assert 0.4 < (weights == 0).float().mean() < 0.6
    assert_close(
        torch.autograd.grad(weights.sum(), v)[0][..., 0], weights.sum(2), rtol=1e-2, atol=1e-2
    )


@torch.no_grad()
def test_the_encoder_layers_fused_path(device):
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).to(device).eval()
    x, padding = (
        torch.randn(2, 5, 32, device=device),
        torch.arange(5, device=device).expand(2, 5) > 3,
    )
    assert_close(
        compiled(layer)(x, src_key_padding_mask=padding),
        layer(x, src_key_padding_mask=padding),
        rtol=1e-4,
        atol=1e-4,
    )


def test_results_have_eagers_strides_and_aliases(device):
    def work(x):
        canvas = x * 2
        return (
            canvas,
            canvas[1:, :, ::2],
            x[0].mT,
            canvas.sum(1, keepdim=True).expand(-1, 3, -1, -1),
        )

    x = torch.randn(3, 3, 4, 5, device=device).to(memory_format=torch.channels_last)[1:]
    found, expected = compiled(work)(x), work(x)
    for results in (found, expected):
        results[0].add_(1)
    x.mul_(3)
    assert_close(found, expected, check_stride=True)


def test_inputs_that_were_traced_as_views_of_one_tensor():
    def work(a, b):
        return a.T @ b.T

    fast, whole = compiled(work), torch.randn(2, 3, 3, requires_grad=True)
    for a, b in (whole.unbind(), [torch.randn(3, 3, requires_grad=True) * 1 for _ in range(2)]):
        found, expected = (torch.autograd.grad(run(a, b).sum(), [a, b]) for run in (fast, work))
        assert_close(found, expected)


def test_a_write_reaches_an_input(device):
    def step(cache, position, key):
        cache.index_copy_(0, position, key)
        return cache.sum(0)

    cache = torch.zeros(4, 2, device=device)
    total = compiled(step)(cache, torch.tensor([1], device=device), torch.ones(1, 2, device=device))
    assert total.tolist() == cache[1].tolist() == [1, 1]


def test_manual_seed_decides_the_noise(device):
    noisy = compiled(
        lambda x: torch.stack([torch.randn_like(x), torch.randn_like(x), torch.rand_like(x)])
    )
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(noisy(torch.zeros(4000, device=device)))
    assert torch.equal(draws[0], draws[1])
    assert (torch.corrcoef(torch.cat(draws[1:])).cpu() - torch.eye(6)).abs().max() < 0.1
    assert_close(draws[0].std(1).cpu(), torch.tensor([1, 1, 12**-0.5]), rtol=0.05, atol=0)


def test_graph_breaks_numbers_and_narrow_types():
    def work(x, scale):
        y = x.sin() * scale
        y = y + 1 if y.float().sum() > 0 else y - 1
        return y, y, x.shape[0] * 2, x > 0

    fast = compiled(work, dynamic=True, fullgraph=False)
    for rows, scale, dtype in [
        (3, 2, torch.float32),
        (4, 0.5, torch.float32),
        (4, 0.75, torch.float32),
        (4, 0.25, torch.bfloat16),
    ]:
        x = torch.randn(rows, 4, dtype=dtype)
        assert_close(fast(x, scale), work(x, scale))


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float16, torch.float64]
)
def test_types_promote_as_in_eager(dtype):
    def work(x, y):
        return (
            x + y,
            x * 3,
            x / 2,
            x * 0.5,
            x > 1.5,
            x == y,
            x.sum(0),
            x.cumsum(0),
            y // 3,
            y % 4,
            y**2,
            torch.where(x > 0, x, y),
        )

    x, y = (torch.rand(3, 4) * 5).to(dtype), torch.arange(-2, 2, dtype=torch.int16)
    assert_close(compiled(work)(x, y), work(x, y))


def test_complex_numbers(device):
    def work(x, z):
        spectrum = torch.fft.rfft(x) * z.conj()
        return spectrum, spectrum.abs(), torch.fft.irfft(spectrum / (z + 1j))

    x, z = torch.randn(2, 8, device=device), torch.randn(5, device=device, dtype=torch.complex64)
    assert_close(compiled(work)(x, z), work(x, z), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_floats_of_eight_bits(dtype):
    def work(x, narrow):
        return x.to(dtype).float(), narrow.float(), x.to(dtype)

    x = torch.randn(4, 8) * torch.logspace(-3, 6, 8)
    found, expected = compiled(work)(x, x.to(dtype)), work(x, x.to(dtype))
    assert found[2].dtype == dtype
    assert_close(
        [one.float() for one in found],
        [one.float() for one in expected],
        rtol=0,
        atol=0,
        equal_nan=True,
    )


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resizing_with_antialiasing(mode):
    def work(x):
        ways = [{"size": (4, 17)}, {"size": (5, 3), "align_corners": True}, {"scale_factor": 0.6}]
        return [functional.interpolate(x, mode=mode, antialias=True, **way) for way in ways]

    x = torch.randn(1, 2, 11, 9)
    assert_close(compiled(work)(x), work(x))


def test_autocast(device):
    model, x = small().to(device), torch.randn(4, 8, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert_close(compiled(model)(x), model(x), rtol=0, atol=5e-2)


def test_cond():
    def work(x, at):
        return torch.cond(x.sum() > 0, lambda x: x[at] * 2, lambda x: -x[:2], [x])

    fast = compiled(work)
    assert fast(torch.ones(3), torch.tensor([0, -1])).tolist() == [2, 2]
    assert fast(-torch.ones(3), torch.tensor([0, 9])).tolist() == [1, 1]
    with pytest.raises(quadrel.InputError, match="out of range"):
        fast(torch.ones(3), torch.tensor([0, 9]))


@torch.no_grad()
def test_freeze_and_options_reach_the_session(device):
    x = torch.randn(4, 8, device=device)
    for model in (small().to(device), small().to(device)):
        found = compiled(model, options={"precision": "f16", "freeze": True})(x)
        assert_close(found, model(x), rtol=0, atol=1e-2)
        assert not torch.allclose(found, model(x), rtol=1e-5, atol=1e-6)
    shapes = quadrel.torch.report().to_dict()["options"]["shapes"]
    assert [*shapes.values()] == [[4, 8]]


@torch.no_grad()
def test_parameters_are_resident_on_the_simulator():
    x, cycles = torch.randn(4, 64), []
    for hidden in (8, 4096):
        compiled(nn.Sequential(nn.Linear(64, hidden), nn.Linear(hidden, 4)), dynamic=False)(x)
        cycles.append(quadrel.torch.report().to_dict()["cycles"]["host"])
    assert cycles[0] == cycles[1]


def test_the_device_may_be_spelled_as_for_a_session():
    assert compiled(lambda x: -x, options={"device": "SIM"})(torch.ones(2)).tolist() == [-1, -1]


def test_errors_name_the_operator_and_the_line():
    with pytest.raises(quadrel.Unsupported, match=r"aten\.linalg_matrix_exp.*test_compile\.py:\d+"):
        compiled(lambda x: x.matrix_exp())(torch.ones(2, 2))
    with pytest.raises(quadrel.InputError, match=r"aten\.embedding.*an axis of size 5"):
        compiled(nn.Embedding(5, 2))(torch.tensor([5]))


class Cache:
    def __init__(self):
        self.layers = [torch.zeros(100, 16)]


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([small()])
        self.recurrent = nn.LSTM(16, 16)

    def forward(self, x, cache):
        cache.layers[0] = torch.cat([cache.layers[0], self.recurrent(self.blocks[0](x))[0]])
        return {"y": cache.layers[0].softmax(0).amax(0), "cache": cache}


def test_check_takes_a_cache_and_reports_by_scopes():
    model, cache = Cached(), Cache()
    report = quadrel.check(model, {"x": torch.ones(2, 8), "cache": cache}).to_dict()
    assert any(node.startswith("/blocks.0.0/") for op in report["ops"] for node in op["nodes"])
    assert model.training
    assert len(cache.layers[0]) == 100


@torch.no_grad()
@pytest.mark.parametrize("freeze", [False, True])
def test_modules_that_share_a_graph_keep_their_own_weights(device, freeze):
    models = [nn.Linear(256, 256).to(device) for _ in range(3)]
    # One weight is not aligned.
    models[2].weight.data = torch.randn(1 + 256 * 256, device=device)[1:].view(256, 256) / 16
    calls = [compiled(model, options={"freeze": freeze}) for model in models]
    x = torch.randn(64, 256, device=device)
    for i in [0, 0, 0, 1, 0, 2, 2, 2, *[1] * 12, 0]:
        assert_close(calls[i](x), models[i](x), rtol=1e-4, atol=1e-4)
    assert "traceEvents" in quadrel.torch.report().to_trace()


def test_an_index_out_of_range_is_an_error_by_the_next_call(device):
    fast, x = compiled(lambda x, at: x[at]), torch.arange(3.0, device=device)
    good, bad = torch.tensor([[2], [3]], device=device)
    with pytest.raises(quadrel.InputError, match="out of range"):
        fast(x, bad).cpu()
        fast(x, good)
    assert fast(x, good).item() == 2
