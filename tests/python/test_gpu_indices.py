"""An index out of range in a tensor on the GPU is an error, as from the host. It needs a GPU."""

import re

import numpy as np
import pytest
import small_models as models
from small_models import assert_close, normal, reference

import quadrel

pytestmark = pytest.mark.skipif(quadrel.get_device() != "GPU", reason="there is no GPU")

GRAPHS = {
    "Gather": "y = Gather(x, i)",
    "GatherElements": "y = GatherElements(x, i)",
    "ScatterElements": 'u = Cast<to = 1>(i)  y = ScatterElements<reduction = "add">(x, i, u)',
    "computed": "j = Add(i, i)  k = Sub(j, i)  y = Gather(x, k)",
}


def on_gpu(array):
    return quadrel.OrtValue.ortvalue_from_numpy(array, "cuda")


def model_of(body, kind="int64"):
    return models.parse(f"(float[10] x, {kind}[n] i) => (float[m] y) {{ {body} }}")


def feed(*indices):
    return {"x": on_gpu(normal(10)), "i": on_gpu(np.int64(indices))}


@pytest.fixture
def session():
    return quadrel.InferenceSession(model_of(GRAPHS["Gather"]), device="cuda")


@pytest.mark.parametrize("kind", ["int32", "int64"])
@pytest.mark.parametrize("body", GRAPHS.values(), ids=GRAPHS)
def test_the_error_is_that_of_a_run_from_the_host(body, kind):
    model = model_of(body, kind)
    session = quadrel.InferenceSession(model, device="cuda")
    x, good = np.arange(10, dtype=np.float32), (np.arange(30_001) % 20 - 10).astype(kind)
    for position, index in [(0, 10), (30_000, -11), (12_345, np.iinfo(kind).max)]:
        bad = good.copy()
        bad[position] = index
        with pytest.raises(quadrel.InputError) as from_host:
            session.run(None, {"x": x, "i": bad})
        (y,) = session.run(None, {"x": on_gpu(x), "i": on_gpu(bad)})
        for _ in range(2):
            with pytest.raises(quadrel.InputError, match=re.escape(str(from_host.value))):
                y.numpy()
    (y,) = session.run(None, {"x": on_gpu(x), "i": on_gpu(good)})
    assert_close([y.numpy()], reference(model, {"x": x, "i": good}))


def test_only_the_faulty_runs_results_raise(session):
    before, faulty, after = (session.run(None, feed(index))[0] for index in (1, 99, 2))
    assert_close([before.numpy(), after.numpy()], [normal(10)[[1]], normal(10)[[2]]])
    with pytest.raises(quadrel.InputError, match="the index 99"):
        faulty.numpy()


def test_a_result_computed_from_a_faulty_one_raises(session):
    later = quadrel.InferenceSession(models.identity(shape="n"), device="cuda")
    (y,) = later.run(None, {"x": session.run(None, feed(99))[0]})
    with pytest.raises(quadrel.InputError, match="the index 99"):
        y.numpy()


def test_the_fault_of_a_dropped_result_is_raised_once_by_a_later_call(session):
    session.run(None, feed(99))
    with pytest.raises(quadrel.InputError, match=r"an earlier run.*the index 99"):
        session.run(None, feed(1))[0].numpy()
    assert_close([session.run(None, feed(1))[0].numpy()], [normal(10)[[1]]])


def test_the_fault_of_an_exported_result_is_raised_by_the_next_run(session):
    torch = pytest.importorskip("torch")
    bad = feed(99)
    for inputs in (feed(1), bad):
        torch.cuda._sleep(200_000_000)
        y = torch.from_dlpack(session.run(None, inputs)[0])
    y.cpu()
    with pytest.raises(quadrel.InputError, match="the index 99"):
        session.run(None, {"x": normal(10), "i": np.int64([1])})


def test_a_binding_raises_from_its_run_and_its_buffer_can_be_used_again(session):
    binding, y = session.io_binding(), on_gpu(normal(1))
    binding.bind_cpu_input("x", normal(10))
    binding.bind_ortvalue_output("y", y)
    binding.bind_ortvalue_input("i", on_gpu(np.int64([99])))
    with pytest.raises(quadrel.InputError, match="the index 99"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_input("i", on_gpu(np.int64([3])))
    session.run_with_iobinding(binding)
    assert_close([y.numpy()], [normal(10)[[3]]])
