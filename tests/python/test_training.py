"""Training of ONNX models and built functions, checkpoints, and `check --train`."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from small_models import ROOT, normal, parse, save

import quadrel
from quadrel import ops, optim

FIXTURE = Path(__file__).parent / "fixtures/checkpoint-1.safetensors"
W, BIAS = normal(3, 2, seed=1), normal(2, seed=2)


def regression(w=W, bias=BIAS, batch="batch"):
    """Its loss is the mean of (x w + bias - y) squared."""
    real = "float16" if w.dtype == np.float16 else "float"
    return parse(
        f"""({real}[{batch}, {len(w)}] x, {real}[{batch}, {len(bias)}] y) => ({real} loss) {{
            a = MatMul(x, w)  b = Add(a, bias)  e = Sub(b, y)  s = Mul(e, e)
            loss = ReduceMean<keepdims = 0>(s) }}""",
        w=w,
        bias=bias,
    )


def batch(seed=0, size=4):
    return {"x": normal(size, 3, seed=10 + seed), "y": normal(size, 2, seed=20 + seed)}


def gradients(weights, x, y):
    error = 2 * (x @ weights["w"] + weights["bias"] - y) / y.size
    return {"w": x.T @ error, "bias": error.sum(0)}


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    for name in first:
        assert_array_equal(first[name], second[name], strict=True)


def lamb(w, g, state, t, decay):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * g * g
    step = state["m"] / (1 - 0.9**t) / (np.sqrt(state["v"] / (1 - 0.999**t)) + 1e-6) + decay * w
    return step * (np.linalg.norm(w) / np.linalg.norm(step) if w.any() else 1)


def lars(w, g, state, t, decay):
    size = np.linalg.norm(w)
    trust = 1e-3 * size / (np.linalg.norm(g) + decay * size + 1e-8) if size else 1
    state["m"] = 0.9 * state.get("m", 0) + trust * (g + decay * w)
    return state["m"]


@pytest.mark.parametrize(("kind", "formula"), [(optim.Lamb, lamb), (optim.Lars, lars)])
def test_optimisers_with_a_trust_ratio(kind, formula, device):
    weights = {"w": W.astype(np.float64), "bias": np.zeros(2)}
    session = quadrel.TrainingSession(
        regression(bias=0 * BIAS), kind(lr=0.1, weight_decay=0.2, no_decay="bias"), device=device
    )
    states = {"w": {}, "bias": {}}
    for t in range(1, 6):
        session.step(batch(t))
        for name, g in gradients(weights, **batch(t)).items():
            weights[name] -= 0.1 * formula(weights[name], g, states[name], t, 0.2 * (name == "w"))
    for name, found in session.weights().items():
        assert_allclose(found, weights[name], rtol=1e-4, atol=1e-6)


def test_a_model_of_a_fixed_batch_takes_micro_batches(device):
    session = quadrel.TrainingSession(
        regression(batch=2), optim.SGD(0.5), device=device, micro_batch=2, trainable="w"
    )
    inputs = batch(size=6)
    loss = session.step(inputs)
    assert float(loss) == pytest.approx(np.mean((inputs["x"] @ W + BIAS - inputs["y"]) ** 2))
    expected = W - 0.5 * gradients({"w": W, "bias": BIAS}, **inputs)["w"]
    assert_allclose(session.weights()["w"], expected, atol=1e-6)
    assert_array_equal(session.weights()["bias"], BIAS)


@pytest.mark.parametrize("mode", [0, 1])
def test_statistics_and_ratios_have_no_gradient(mode, device):
    ones = np.ones(3, np.float32)
    model = parse(
        f"""(float[batch, 3] x) => (float loss) {{
            y {", m, v" * mode} = BatchNormalization<training_mode = {mode}>(
                x, scale, shift, mean, variance)
            z = Dropout(y, ratio, yes)  s = Mul(z, z)  loss = ReduceSum<keepdims = 0>(s) }}""",
        scale=ones,
        shift=ones,
        mean=ones,
        variance=ones,
        ratio=np.float32(0.25),
        yes=np.array(True),
    )
    session = quadrel.TrainingSession(model, optim.SGD(0.01), device=device)
    x = normal(16, 3)
    session.step({"x": x})
    found = session.weights()
    assert_allclose(found["mean"], 0.9 + 0.1 * x.mean(0) if mode else ones, rtol=1e-6)
    assert_allclose(found["variance"], 0.9 + 0.1 * x.var(0) if mode else ones, rtol=1e-6)
    assert found["ratio"] == 0.25
    assert (found["scale"] != 1).all()


def test_a_weight_in_a_loop_of_a_built_function(device):
    builder = ops.Builder()
    w = builder.weight("w", "f32", [2], lambda: np.array([1, 2], np.float32))
    (power,) = ops.repeat(3, builder.input("x", "f32", [2]), lambda _, y: y * w)
    builder.output("loss", ops.sum(power))
    session = quadrel.TrainingSession(builder.build(), optim.SGD(0.01), device=device)
    assert float(session.step({"x": [1, 1]})) == 9
    assert_allclose(session.weights()["w"], [0.97, 1.88], rtol=1e-6)


def test_a_step_that_overflows_is_skipped(device):
    w = W.astype(np.float16)
    model = regression(w, BIAS.astype(np.float16))
    session = quadrel.TrainingSession(model, optim.Adam(0.1), device=device)
    inputs = {name: 10 * one.astype(np.float16) for name, one in batch().items()}
    scales = [session.loss_scale]
    while (session.weights()["w"] == w).all():
        assert np.isfinite(float(session.step(inputs)))
        scales.append(session.loss_scale)
    assert len(scales) > 2
    assert scales == [32768 / 2**i for i in range(len(scales) - 1)] + [scales[-2]]
    # Adam's first step is the learning rate, so the skipped ones did not count.
    assert_allclose(np.abs(session.weights()["w"] - w), 0.1, rtol=1e-2)
    for _ in range(2000):
        session.step({name: 0 * one for name, one in inputs.items()}, lr=0)
    assert session.loss_scale == 2 * scales[-1]


def test_refusals():
    def refused(model, message, kind=quadrel.InputError, optimizer="sgd", **options):
        with pytest.raises(kind, match=message):
            quadrel.TrainingSession(model, optimizer, **options).step({"x": normal(2, 3)})

    def model(body, output="float loss"):
        return parse(f"(float[2, 3] x) => ({output}) {{ a = MatMul(x, w) {body} }}", w=W)

    total = "loss = ReduceSum<keepdims = 0>"
    refused(model("y = Relu(a)", "float[2, 2] y"), r"'y'.*must be a float scalar; it is f32\[2x2\]")
    refused(model(f"{total}(x)"), "nothing to train")
    refused(model(f"{total}(a)"), "'ww' matches no weight.*'w'", trainable="ww")
    sized = model(f"i = NonZero(a)  f = Cast<to = 1>(i)  {total}(f)")
    refused(sized, "nonzero1.*data decides a size", quadrel.Unsupported)
    refused(regression(), "missing input: 'y'")
    refused(regression(), "betas must be at least 0", optimizer=optim.Adam(betas=(0.9, 1)))
    refused(regression(), "lr must be at least 0", optimizer=optim.SGD(float("nan")))
    refused(regression(), "recompute cannot be 'some'", recompute="some")


def started(steps, model=None, **options):
    session = quadrel.TrainingSession(model or regression(), optim.AdamW(0.1), **options)
    for step in range(steps):
        session.step(batch(step))
    return session


@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("options", [{}, {"precision": "f16"}, {"trainable": "w"}])
def test_resuming_gives_the_same_bits(steps_before, options, device, tmp_path):
    path = tmp_path / "three.safetensors"
    first = started(3, device=device, **options)
    first.save(path)
    second = started(steps_before, regression(W + 1, BIAS + 1), device=device, **options)
    second.restore(path)
    assert second.step_count == 3
    for step in range(3, 12):
        assert float(first.step(batch(step))) == float(second.step(batch(step)))
    assert_same_bits(first.weights(), second.weights())


def test_a_checkpoint_from_before_any_step_clears_the_moments(tmp_path):
    started(0).save(tmp_path / "zero")
    session = started(3)
    session.restore(tmp_path / "zero")
    session.step(batch())
    assert_same_bits(session.weights(), started(1).weights())
    assert session.compile_count == 1


@pytest.mark.parametrize("options", [{}, {"devices": 2, "shard": "data"}])
def test_format_1_resumes_on_any_device(options, device):
    """It is started(3), saved."""
    session = started(0, device=device, **options)
    session.restore(FIXTURE)
    session.step(batch(3))
    for name, expected in started(4).weights().items():
        assert_allclose(session.weights()[name], expected, rtol=1e-5)


def test_safetensors_reads_a_checkpoint(tmp_path):
    session = started(2)
    session.save(tmp_path / "two")
    tensors = safetensors.numpy.load_file(tmp_path / "two")
    assert_same_bits({name: tensors[name] for name in ("w", "bias")}, session.weights())
    assert tensors["training/steps"] == 2
    assert tensors["optimizer/exp_avg_sq/w"].shape == W.shape
    # Nothing depends on the order in which it is written.
    metadata = safetensors.safe_open(tmp_path / "two", "np").metadata()
    safetensors.numpy.save_file(tensors, tmp_path / "again", metadata)
    session.restore(tmp_path / "again")


def test_a_damaged_checkpoint_changes_nothing(tmp_path):
    path, whole = tmp_path / "damaged", FIXTURE.read_bytes()
    session, expected = started(1), started(2).weights()
    header = 8 + len(whole[8 : 8 + int.from_bytes(whole[:8], "little")].rstrip())
    flips = [whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :] for i in range(len(whole))]
    del flips[header : header + 8]
    for damaged in [*flips, *(whole[:size] for size in range(0, len(whole), 7)), whole + b" "]:
        path.write_bytes(damaged)
        with pytest.raises((quadrel.InputError, quadrel.Unsupported), match="cannot restore"):
            session.restore(path)
    session.step(batch(1))
    assert_same_bits(session.weights(), expected)


def test_a_checkpoint_of_something_else_is_refused(tmp_path):
    for session, message in [
        (quadrel.TrainingSession(regression(), optim.Lamb()), "its optimiser is adamw"),
        (started(0, regression(normal(5, 2))), r"is f32\[3x2\], and this session's is f32\[5x2\]"),
    ]:
        with pytest.raises(quadrel.InputError, match=message):
            session.restore(FIXTURE)
    safetensors.numpy.save_file({"w": W, "bias": BIAS}, tmp_path / "weights")
    with pytest.raises(quadrel.InputError, match="no checkpoint that Quadrel saved"):
        started(0).restore(tmp_path / "weights")


def test_a_killed_save_leaves_a_whole_checkpoint(tmp_path):
    model = save(regression(normal(512, 1024), normal(1024)), tmp_path / "model.onnx")
    path = tmp_path / "latest.safetensors"
    script = """import quadrel, sys
session = quadrel.TrainingSession(sys.argv[1])
while True:
    session.save(sys.argv[2])
    print(flush=True)"""
    for delay in (0.001, 0.004, 0.01):
        with subprocess.Popen([sys.executable, "-c", script, model, path], stdout=-1) as saver:
            assert saver.stdout.readline() == b"\n"
            time.sleep(delay)
            saver.send_signal(signal.SIGKILL)
        quadrel.TrainingSession(model).restore(path)


def test_the_command_sizes_a_step(command, tmp_path):
    model = save(regression(), tmp_path / "model.onnx")
    flags = ["--train", "AdamW", "--dim", "batch=8", "--micro-batch", "4"]
    report = command.json("check", model, *flags)
    session = quadrel.TrainingSession(model, optim.AdamW(), micro_batch=4)
    session.step(batch(size=8))
    assert report["cycles"] == session.report().to_dict()["cycles"]
    assert report["samples_per_s"] == pytest.approx(8 * report["runs_per_s"])
    assert "samples/s" in command("check", model, *flags).stdout
    assert "choices are sgd" in command.error(2, "check", model, "--train", "newton")
    assert "--train" in command.error(2, "check", model, "--micro-batch", "4")


@pytest.mark.parametrize("shard", ["data", "tensor", "pipeline"])
def test_ranks_train_and_save(shard, tmp_path):
    script = """import quadrel, sys
from test_training import started
with quadrel.Ranks(timeout=60) as ranks:
    assert ranks.size == 2
    started(3, devices=2, shard=sys.argv[1]).save(sys.argv[2])"""
    subprocess.run(
        [
            ROOT / "tests/loopback",
            "-n",
            "2",
            sys.executable,
            "-c",
            script,
            shard,
            tmp_path / "three",
        ],
        cwd=Path(__file__).parent,
        stdin=subprocess.DEVNULL,
        check=True,
    )
    session = started(0)
    session.restore(tmp_path / "three")
    session.step(batch(3))
    for name, expected in started(4).weights().items():
        assert_allclose(session.weights()[name], expected, rtol=1e-5)


def test_memory_stays_flat(device):
    session, inputs = started(0, device=device), batch()

    def pages_after(steps):
        for _ in range(steps):
            loss = session.step(inputs)
        float(loss)
        return int(Path("/proc/self/statm").read_text().split()[1])

    before = pages_after(500)
    assert pages_after(10_000) - before < 256


def test_generating_is_not_sized_in_place_of_training(command, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    assert "--train" in command.error(4, "check", "config.json", "--train", "adamw")
