"""Runs captured in a caller's CUDA graph. It all needs a GPU."""

import gc

import numpy as np
import pytest
import small_models as models
from small_models import assert_close, normal, reference

import quadrel

pytestmark = pytest.mark.skipif(quadrel.get_device() != "GPU", reason="there is no GPU")
torch = pytest.importorskip("torch")


def on_gpu(array):
    return torch.as_tensor(array).cuda()


def to_host(tensors):
    return [tensor.cpu().numpy() for tensor in tensors]


def capture(session, feed):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [torch.from_dlpack(output) for output in session.run(None, feed)]
    return graph, outputs


def convolutions():
    """Large enough in f32 that cuDNN and cuBLASLt are chosen."""
    return models.parse(
        """(float[8, 64, 32, 32] x) => (float[8, 64, 32, 512] y, float[8, 64, 32, 32] z) {
            c = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(c)  y = MatMul(r, m)  z = Sin(x) }""",
        w=normal(64, 64, 3, 3, seed=1) / 200,
        m=normal(32, 512, seed=2) / 6,
    )


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize(
    ("build", "shape", "options"),
    [
        (models.perceptron, (5, 16), {}),
        (convolutions, (8, 64, 32, 32), {}),
        (models.deep, (3, 128), {"weight_budget": 256 << 10}),
        (models.deep, (4, 128), {"devices": 2, "shard": "tensor"}),
    ],
)
def test_each_launch_follows_the_callers_work(build, shape, options, is_warm):
    model = build()
    name = model.graph.input[0].name
    session = quadrel.InferenceSession(model, device="cuda", **options)
    x, graph = on_gpu(normal(*shape)), torch.cuda.CUDAGraph()
    if is_warm:
        session.run(None, {name: x})
    with torch.cuda.graph(graph):
        outputs = [torch.from_dlpack(y) + 1 for y in session.run(None, {name: x * 0.5})]
    for seed in (1, 2):
        x.copy_(on_gpu(normal(*shape, seed=seed)))
        graph.replay()
        expected = reference(model, {name: normal(*shape, seed=seed) * 0.5})
        assert_close(to_host(outputs), [y + 1 for y in expected])


def test_a_session_that_used_the_libraries_may_end_during_a_capture():
    session = quadrel.InferenceSession(convolutions(), device="cuda")
    session.run(None, {"x": normal(8, 64, 32, 32)})
    x, graph = on_gpu(normal(4)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del session
        y = x + 1
    graph.replay()
    assert_close(to_host([y]), [normal(4) + 1])


def test_a_loop_takes_its_count_from_each_launch():
    model, x = models.counted_loop(), normal(32)
    feed = {"trips": on_gpu(np.array(1)), "x": on_gpu(x)}
    graph, outputs = capture(quadrel.InferenceSession(model, device="cuda"), feed)
    for trips in (3, 0, 7):
        feed["trips"].fill_(trips)
        graph.replay()
        assert_close(to_host(outputs), reference(model, {"trips": np.array(trips), "x": x}))


def test_runs_feed_each_other_and_results_are_read_after_a_launch():
    model, x = models.deep(), normal(3, 128)
    session, graph = quadrel.InferenceSession(model, device="cuda"), torch.cuda.CUDAGraph()
    y = on_gpu(x)
    with torch.cuda.graph(graph):
        for _ in range(3):
            (y,) = session.run(None, {"x0": y})
            (x,) = reference(model, {"x0": x})
    with pytest.raises(quadrel.InputError, match="until its CUDA graph is launched"):
        y.numpy()
    torch.cuda._sleep(200_000_000)
    graph.replay()
    assert_close([y.numpy()], [x])


def test_a_graph_outlives_tuning_other_runs_and_its_session():
    model, x = models.deep(), normal(7, 128)
    session = quadrel.InferenceSession(model, device="cuda")
    session.run(None, {"x0": normal(1, 128)})
    graph, outputs = capture(session, {"x0": on_gpu(x)})
    session.prepare(dims={"batch": 7})
    side, other = torch.cuda.Stream(), on_gpu(-x)
    for _ in range(50):
        session.run(None, {"x0": other}, stream=side.cuda_stream)
        graph.replay()
    assert_close(to_host(outputs), reference(model, {"x0": x}))
    del session
    gc.collect()
    quadrel.InferenceSession(models.layers(), device="cuda").run(None, {"x": normal(7, 64)})
    outputs[0].zero_()
    graph.replay()
    assert_close(to_host(outputs), reference(model, {"x0": x}))


def test_a_destroyed_graph_lets_go_of_its_inputs():
    session = quadrel.InferenceSession(models.identity(shape="n"), device="cuda")
    small = torch.ones(4, device="cuda")
    x = torch.ones(1 << 22, device="cuda")
    graph, _ = capture(session, {"x": x})
    held = torch.cuda.memory_allocated()
    del x
    assert torch.cuda.memory_allocated() == held
    del graph
    # The driver tells of a graph's end on a thread of its own.
    for _ in range(10_000):
        session.run(None, {"x": small})[0].numpy()
        if torch.cuda.memory_allocated() <= held - (4 << 22):
            return
    pytest.fail("the input is still held")


def test_inputs_from_the_host_keep_the_values_that_were_captured():
    x = on_gpu(normal(6))
    session = quadrel.InferenceSession(models.reshape(), device="cuda")
    graph, outputs = capture(session, {"x": x, "to": np.int64([3, 2])})
    graph.replay()
    assert_close(to_host(outputs), [-normal(6).reshape(3, 2)])


def test_random_numbers_differ_between_launches():
    model = models.parse(
        "(float[64] x) => (float[64] y) { r = RandomUniformLike(x) y = Add(r, x) }"
    )
    session = quadrel.InferenceSession(model, device="cuda")
    graph, (y,) = capture(session, {"x": torch.zeros(64, device="cuda")})
    seen = set()
    for _ in range(5):
        graph.replay()
        seen.add(tuple(y.tolist()))
    assert len(seen) == 5


def test_an_index_out_of_range_in_a_launch_is_raised_once():
    session = quadrel.InferenceSession(models.embedding(), device="cuda")
    ids, graph = on_gpu(np.int64([[1, 2]])), torch.cuda.CUDAGraph()
    feed = {"ids": ids, "attention_mask": torch.ones_like(ids)}
    with torch.cuda.graph(graph):
        (y,) = session.run(None, feed)
    ids[0, 1] = 50
    graph.replay()
    with pytest.raises(quadrel.InputError, match="the index 50"):
        y.numpy()
    ids[0, 1] = 49
    graph.replay()
    expected = reference(models.embedding(), {name: x.cpu().numpy() for name, x in feed.items()})
    assert_close([y.numpy()], expected)


def test_a_run_that_must_wait_is_refused_and_leaves_the_capture_whole():
    sized = quadrel.InferenceSession(models.nonzero(), device="cuda")
    shaped = quadrel.InferenceSession(models.reshape(), device="cuda")
    x, to, graph = torch.ones(8, device="cuda"), on_gpu(np.int64([2, 3])), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(quadrel.Unsupported, match="cannot be captured"):
            sized.run(None, {"x": x})
        with pytest.raises(quadrel.InputError, match="must come from the host"):
            shaped.run(None, {"x": x[:6], "to": to})
        y = x + 1
    graph.replay()
    assert y.tolist() == [2] * 8
