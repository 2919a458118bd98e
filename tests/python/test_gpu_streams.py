"""Tensors shared with other libraries: who waits for whom, and how long memory lives.

Each test keeps a stream busy, so that a missing wait gives wrong values. It all needs a GPU.
"""

import contextlib
import ctypes
import subprocess
import sys
import weakref

import numpy as np
import pytest
import small_models as models

import quadrel

pytestmark = pytest.mark.skipif(quadrel.get_device() != "GPU", reason="there is no GPU")
torch = pytest.importorskip("torch")

SIZE = 1 << 18
# Allocating waits for the whole GPU, and would hide a race. Only the last round is in earnest.
ROUNDS = (0, 0, 200_000_000)


@pytest.fixture(scope="module")
def session():
    model = models.parse("(float[n] x) => (float[n] y) { y = Add(x, x) }")
    return quadrel.InferenceSession(model, device="cuda")


def filled(value, size=SIZE):
    return torch.full([size], float(value), device="cuda")


def distinct(array):
    return set(np.unique(array.cpu() if torch.is_tensor(array) else array.numpy()).tolist())


def occupy(stream, cycles):
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(cycles)


@contextlib.contextmanager
def short_lived_stream():
    """PyTorch never destroys its own streams."""
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    torch.cuda.synchronize()
    assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
    yield torch.cuda.ExternalStream(handle.value)
    assert driver.cuStreamDestroy_v2(handle) == 0


class OnlyDlpack:
    """Hides a tensor's library, and with that its current stream."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDlpack, quadrel.OrtValue.from_dlpack])
@pytest.mark.parametrize("runs_on_default", [False, True])
def test_a_dropped_input_is_not_reused_under_the_run(session, wrap, runs_on_default):
    producer = torch.cuda.Stream()
    runner = torch.cuda.default_stream() if runs_on_default else torch.cuda.Stream()
    for cycles in ROUNDS:
        y = other = None
        occupy(runner, cycles)
        with torch.cuda.stream(producer):
            (y,) = session.run(None, {"x": wrap(filled(3))}, stream=runner.cuda_stream)
            other = filled(50)
    assert (distinct(y), distinct(other)) == ({6}, {50})


def test_a_dropped_cupy_input_is_not_reused_under_the_run(session):
    cupy = pytest.importorskip("cupy")
    producer, runner = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    for cycles in ROUNDS:
        y = None
        occupy(runner, cycles)
        with producer:
            (y,) = session.run(None, {"x": cupy.full(SIZE, 3, "f")}, stream=runner.cuda_stream)
            cupy.full(SIZE, 50, "f")
    assert distinct(y) == {6}


def test_a_dropped_result_is_not_reused_under_a_run_that_reads_it(session):
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    one, ten = filled(1), filled(10)
    for cycles in ROUNDS:
        y = None
        occupy(second, cycles)
        (middle,) = session.run(None, {"x": one}, stream=first.cuda_stream)
        (y,) = session.run(None, {"x": middle}, stream=second.cuda_stream)
        del middle
        session.run(None, {"x": ten}, stream=first.cuda_stream)
    assert distinct(y) == {4}


def test_an_exported_result_is_not_reused_under_any_stream(session):
    """Enough results are dropped that their memory must be used again."""
    reader, copy = torch.cuda.Stream(), filled(0, 16 * SIZE)
    one, ten = filled(1, 16 * SIZE), filled(10, 16 * SIZE)
    for cycles in ROUNDS:
        y = torch.from_dlpack(session.run(None, {"x": one})[0])
        occupy(reader, cycles)
        with torch.cuda.stream(reader):
            copy.copy_(y)
        del y
        for _ in range(40):
            torch.from_dlpack(session.run(None, {"x": ten})[0])
        torch.cuda.synchronize()
    assert distinct(copy) == {2}


def test_an_input_is_let_go_once_its_run_is_over(session):
    runner = torch.cuda.Stream()
    session.run(None, {"x": filled(1)})
    before = torch.cuda.memory_allocated()
    occupy(runner, ROUNDS[-1])
    (y,) = session.run(None, {"x": OnlyDlpack(filled(1))}, stream=runner.cuda_stream)
    assert torch.cuda.memory_allocated() == before + 4 * SIZE
    assert distinct(y) == {2}
    assert torch.cuda.memory_allocated() == before


def test_runs_far_ahead_of_the_gpu_hold_a_bounded_amount_of_input(session):
    size, runner = 1 << 26, torch.cuda.Stream()
    session.run(None, {"x": filled(1, size)})
    torch.cuda.reset_peak_memory_stats()
    occupy(runner, 5 * ROUNDS[-1])
    for _ in range(40):
        session.run(None, {"x": filled(1, size)}, stream=runner.cuda_stream)
    assert torch.cuda.max_memory_allocated() < 8 * 4 * size


def test_runs_that_go_round_some_addresses_each_use_their_own(session):
    for count in (2, 3, 7):
        inputs, held = [filled(i) for i in range(count)], [None, None]
        for run in range(6 * count):
            inputs[run % count].fill_(run)
            (held[run % 2],) = session.run(None, {"x": inputs[run % count]})
            assert distinct(held[run % 2]) == {2 * run}


def test_a_result_does_not_keep_its_session():
    session = quadrel.InferenceSession(models.identity(shape="n"), device="cuda")
    x, alive = filled(5), weakref.ref(session)
    session.run(None, {"x": x})
    occupy(torch.cuda.current_stream(), ROUNDS[-1])
    (y,) = session.run(None, {"x": x})
    del session
    assert (alive(), distinct(y)) == (None, {5})


@pytest.mark.parametrize("use", ["read", "export", "run", "write"])
def test_a_result_is_usable_after_its_stream_is_destroyed(session, use):
    x = filled(3)
    session.run(None, {"x": x})
    with short_lived_stream() as stream:
        occupy(stream, ROUNDS[-1])
        (y,) = session.run(None, {"x": x}, stream=stream.cuda_stream)
    expected = {"run": 12, "write": 1}.get(use, 6)
    if use == "export":
        y = torch.from_dlpack(y)
    elif use == "run":
        (y,) = session.run(None, {"x": y})
    elif use == "write":
        quadrel.OrtValue(y).update_inplace(np.ones(SIZE, np.float32))
    assert distinct(y) == {expected}


def test_a_new_stream_takes_no_memory_from_a_destroyed_one_that_is_still_busy(session):
    """The driver may give the new stream the old one's handle."""
    other = quadrel.InferenceSession(models.identity(shape="n"), device="cuda")
    three, ten = filled(3), filled(10)
    for cycles in ROUNDS:
        y = None
        with short_lived_stream() as stream:
            occupy(stream, cycles)
            session.run(None, {"x": three}, stream=stream.cuda_stream)
        driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
        (y,) = other.run(None, {"x": ten}, stream=handle.value)
        assert driver.cuStreamDestroy_v2(handle) == 0
        torch.cuda.synchronize()
    assert distinct(y) == {10}


@pytest.mark.parametrize("by_address", [False, True])
def test_synchronize_inputs_waits_for_a_writer_on_any_stream(session, by_address):
    writer, x, binding = torch.cuda.Stream(), filled(0), session.io_binding()
    if by_address:
        binding.bind_input("x", "cuda", 0, np.float32, [SIZE], x.data_ptr())
    else:
        binding.bind_ortvalue_input("x", quadrel.OrtValue.from_dlpack(x))
    binding.bind_output("y")
    for value, cycles in enumerate(ROUNDS):
        occupy(writer, cycles)
        with torch.cuda.stream(writer):
            x.fill_(value)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        assert distinct(binding.get_outputs()[0]) == {2 * value}


def test_synchronize_outputs_waits_for_a_reader_on_any_stream(session):
    reader, y, binding = torch.cuda.Stream(), filled(0), session.io_binding()
    binding.bind_output("y", "cuda", 0, np.float32, [SIZE], y.data_ptr())
    occupy(reader, ROUNDS[-1])
    binding.synchronize_outputs()
    assert reader.query()


def test_from_dlpack_shares_memory_and_follows_the_producers_stream(session):
    producer, x = torch.cuda.Stream(), filled(0)
    for value, cycles in enumerate(ROUNDS):
        occupy(producer, cycles)
        with torch.cuda.stream(producer):
            shared = quadrel.OrtValue.from_dlpack(x.fill_(value))
        assert distinct(session.run_with_ort_values(None, {"x": shared})[0]) == {2 * value}
    assert (shared.device_name(), shared.data_ptr()) == ("cuda", x.data_ptr())
    assert quadrel.OrtValue.from_dlpack(torch.to_dlpack(x)).data_ptr() == x.data_ptr()
    with pytest.raises(quadrel.InputError, match="contiguous"):
        quadrel.OrtValue.from_dlpack(x[::2])


def test_a_tensor_need_not_be_on_pytorchs_current_gpu(session, monkeypatch):
    x = filled(3)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "current_device", lambda: 1)
        (y,) = session.run(None, {"x": x})
    assert distinct(y) == {6}


def test_a_session_on_a_second_gpu_leaves_the_current_one_alone():
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    session = quadrel.InferenceSession(models.identity(shape="n"), device="cuda:1")
    y = torch.from_dlpack(session.run(None, {"x": filled(3).to("cuda:1")})[0])
    assert (y.device.index, torch.cuda.current_device(), distinct(y)) == (1, 0, {3})


def test_a_worker_forked_after_asking_about_gpus_can_use_one(mlp):
    script = """
import multiprocessing, sys, numpy, quadrel

def work():
    session = quadrel.InferenceSession(sys.argv[1], device="cuda")
    session.run(None, {"x": numpy.ones((1, 16), "f")})

assert "CUDAExecutionProvider" in quadrel.get_available_providers()
assert quadrel.get_device() == "GPU"
quadrel.compile(sys.argv[1], sys.argv[1] + ".qdx", dims={"batch": 1}, device="cuda")
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
sys.exit(worker.exitcode)
"""
    subprocess.run([sys.executable, "-c", script, mlp], cwd=models.BUILD / "python", check=True)
