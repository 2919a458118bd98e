"""Tensors that stay on the GPU, and a session as a service. It all needs a GPU."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import small_models as models
from small_models import assert_close, normal, reference

import quadrel

pytestmark = pytest.mark.skipif(quadrel.get_device() != "GPU", reason="there is no GPU")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def model():
    return models.perceptron()


@pytest.fixture(scope="module")
def session(model):
    return quadrel.InferenceSession(model, device="cuda")


def on_gpu(array):
    return quadrel.OrtValue.ortvalue_from_numpy(array, "cuda")


def test_outputs_stay_on_the_gpu_and_outlast_later_runs(torch, model, session):
    inputs = [normal(3, 16) + i for i in range(20)]
    runs = [session.run(None, {"x": torch.from_numpy(x).cuda()}) for x in inputs]
    for x, outputs in zip(inputs, runs, strict=True):
        tensors = [torch.from_dlpack(output) for output in outputs]
        assert all(tensor.is_cuda for tensor in tensors)
        assert_close([tensor.cpu().numpy() for tensor in tensors], reference(model, {"x": x}))


def test_strided_and_unaligned_tensors(torch, model, session):
    x = normal(3, 16)
    unaligned = torch.zeros(49, device="cuda")[1:].view(3, 16).copy_(torch.from_numpy(x))
    for form in (unaligned, torch.from_numpy(x.T.copy()).cuda().T):
        outputs = session.run(None, {"x": form})
        assert_close([output.numpy() for output in outputs], reference(model, {"x": x}))


def test_a_run_is_ordered_on_the_callers_stream_and_does_not_wait(torch, model, session):
    x = normal(3, 16)
    source = torch.from_numpy(x).cuda()
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    for is_warm in (False, True):
        outputs = []
        torch.cuda.synchronize()
        for scale, stream in enumerate(streams, 1):
            with torch.cuda.stream(stream):
                torch.cuda._sleep(200_000_000)
                outputs.append(session.run(None, {"x": source * scale}))
                assert not (is_warm and stream.query())
        for scale, its in enumerate(outputs, 1):
            assert_close([output.numpy() for output in its], reference(model, {"x": x * scale}))


def test_a_consumer_on_another_stream_waits(torch, model, session):
    x = normal(3, 16) + 7
    source = torch.from_numpy(x).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        outputs = session.run(None, {"x": source})
    found = [torch.from_dlpack(output).cpu().numpy() for output in outputs]
    assert_close(found, reference(model, {"x": x}))


def test_binding_buffers_on_the_gpu(model, session):
    x = normal(3, 16)
    expected = reference(model, {"x": x})
    value, buffer = on_gpu(x), on_gpu(np.zeros_like(expected[0]))
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, value.data_ptr())
    binding.bind_ortvalue_output("y", buffer)
    binding.bind_output("h")
    session.run_with_iobinding(binding)
    assert [output.device_name() for output in binding.get_outputs()] == ["cuda", "cpu"]
    assert_close(binding.copy_outputs_to_cpu(), expected)
    binding.bind_ortvalue_output("y", on_gpu(normal(2, 2)))
    with pytest.raises(quadrel.InputError, match="its buffer"):
        session.run_with_iobinding(binding)


def test_an_output_may_be_bound_over_an_input():
    model = models.parse("(float[512, 512] x) => (float[512, 512] y) { y = Transpose(x) }")
    session = quadrel.InferenceSession(model, device="cuda")
    x = normal(512, 512)
    value, binding = on_gpu(x), session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert np.array_equal(value.numpy(), x.T)


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_products_follow_new_inputs_and_weights(kind, dtype):
    model = models.parse(
        f"({kind}[256, 512] x, {kind}[256, 512] w) => ({kind}[256, 256] y)"
        "{ y = Gemm<transB = 1>(x, w) }"
    )
    session = quadrel.InferenceSession(model, device="cuda")
    pairs = np.random.default_rng(0).standard_normal((4, 2, 256, 512)).astype(dtype)
    feeds = [{"x": on_gpu(x), "w": on_gpu(w)} for x, w in pairs]
    outputs = [session.run(None, feed)[0] for feed in feeds]
    for (x, w), y in zip(pairs.astype(np.float64), outputs, strict=True):
        assert np.linalg.norm(y.numpy() - x @ w.T) < 1e-3 * np.linalg.norm(x @ w.T)


def test_values_on_the_gpu_can_decide_shapes():
    model = models.parse(
        "(float[6] x, int64[2] shape) => (int64[2, N] y) { r = Reshape(x, shape) y = NonZero(r) }"
    )
    session = quadrel.InferenceSession(model, device="cuda")
    x = np.float32([0, 1, 2, 0, 3, 0])
    for shape in ([2, 3], [3, 2], [2, 3]):
        (y,) = session.run(None, {"x": on_gpu(x), "shape": on_gpu(np.int64(shape))})
        assert np.array_equal(y.numpy(), np.nonzero(x.reshape(shape)))


def test_threads_share_a_variant_with_large_copies():
    model = models.parse("(float[N] x) => (float[N] y) { y = Add(x, x) }")
    session = quadrel.InferenceSession(model, device="cuda")

    def is_right(seed):
        x = np.arange(2_500_001, dtype=np.float32) + seed
        return np.array_equal(session.run(None, {"x": x})[0], x + x)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(40)))


def test_a_new_shape_holds_up_no_other_thread(session):
    x = normal(3, 16)
    session.run(None, {"x": x})
    with ThreadPoolExecutor(1) as threads:
        compiling, runs = threads.submit(session.run, None, {"x": normal(1237, 16)}), 0
        deadline = time.monotonic() + 60
        while not compiling.done() and time.monotonic() < deadline:
            session.run(None, {"x": x})
            runs += 1
        compiling.result()
    assert runs > 20


def test_a_concat_of_thousands_of_inputs():
    feed = {f"x{i}": normal(2, 1 + i % 3, seed=i) for i in range(4200)}
    inputs = ", ".join(f"float[2, {x.shape[1]}] {name}" for name, x in feed.items())
    model = models.parse(
        f"({inputs}) => (float[2, n] y) {{ y = Concat<axis = 1>({', '.join(feed)}) }}"
    )
    (y,) = quadrel.InferenceSession(model, device="cuda").run(None, feed)
    assert np.array_equal(y, np.concatenate(list(feed.values()), 1))


@pytest.fixture
def outer_product():
    """Gives a function that runs a variant whose intermediate tensor takes a part of the GPU."""
    model = models.parse(
        """(float[n, 1] x) => (float[1, 1] y) {
            p = Gemm<transB = 1>(x, x)  q = MatMul(p, x)  y = ReduceMean(q) }"""
    )
    session = quadrel.InferenceSession(model, device="cuda")

    def run(size):
        rows = int((size / 4) ** 0.5)
        assert_close(
            session.run(None, {"x": np.ones((rows, 1), np.float32)}), [np.float32([[rows]])]
        )

    run(4)
    return run


def test_variants_are_bounded_by_their_bytes(torch, outer_product):
    free, total = torch.cuda.mem_get_info()
    for step in range(16):
        outer_product(total / 16 - step * 1e7)
    assert total / 4 < free - torch.cuda.mem_get_info()[0] < total / 2


def test_variants_make_way_for_one_that_would_not_fit(torch, outer_product):
    torch.cuda.empty_cache()
    unit = torch.cuda.mem_get_info()[1] // 16
    for step in range(4):
        outer_product(unit - step * 1e7)
    rest = torch.empty(torch.cuda.mem_get_info()[0] - unit // 2, dtype=torch.uint8, device="cuda")
    outer_product(2 * unit)
    del rest
    torch.cuda.empty_cache()
