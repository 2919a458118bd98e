"""Among other threads and processes: Ctrl-C, the GIL, fork, and partitions of a pod."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import small_models as models
from small_models import DIGITS, SEVEN, assert_close, normal, reference

import quadrel


@contextlib.contextmanager
def interrupted():
    """Another thread presses Ctrl-C, which it can do only if the work releases the GIL."""
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        yield
    signal.signal(signal.SIGINT, before)
    assert time.monotonic() - start < 10


def test_ctrl_c_stops_a_run_and_the_session_goes_on():
    session = quadrel.InferenceSession(models.counted_loop())
    short = {"trips": 2, "x": normal(32)}
    [expected] = session.run(None, short)
    with interrupted():
        session.run(None, short | {"trips": 1 << 30})
    with interrupted():
        session.bench(short, iterations=1 << 30)
    assert_close(session.run(None, short), [expected])


def test_ctrl_c_stops_a_compile(monkeypatch):
    monkeypatch.setenv("QUADREL_CACHE", "")
    layers = range(1500)
    body = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in layers)
    ports = ", ".join(f"float[{300 + i}, {301 + i}] w{i}" for i in layers)
    model = models.parse(f"(float[500, 300] x0, {ports}) => (float[a, b] x1500) {{ {body} }}")
    with interrupted():
        quadrel.check(model)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_ten_thousand_runs_on_eight_threads_are_right_and_leak_nothing(mlp, tiny_chip):
    session = quadrel.InferenceSession(mlp, target=tiny_chip)
    feeds = [{"x": normal(1 + i % 3, 16, seed=i)} for i in range(25)]
    answers = [session.run(None, feed) for feed in feeds]
    for feed, answer in zip(feeds, answers, strict=True):
        assert_close(answer, reference(mlp, feed))

    def run_many(thread):
        for i in range(thread, thread + 250):
            outputs = session.run(None, feeds[i % 25])
            assert all(map(np.array_equal, outputs, answers[i % 25]))

    with ThreadPoolExecutor(8) as pool:
        sizes = []
        for _ in range(5):
            list(pool.map(run_many, range(8)))
            sizes.append(resident_bytes())
    assert sizes[-1] - sizes[0] < 1 << 20


def run_perceptron(batch):
    inputs = {"x": normal(batch, 16)}
    return quadrel.InferenceSession(models.perceptron()).run(None, inputs)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_compile_and_run():
    run_perceptron(100)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        outputs = pool.apply_async(run_perceptron, [77]).get(timeout=60)
    assert_close(outputs, reference(models.perceptron(), {"x": normal(77, 16)}))


@pytest.fixture
def hold(command, tmp_path):
    """Starts a process that keeps a session open."""
    command.environment["QUADREL_RUNTIME_DIR"] = str(tmp_path / "attached")
    holders = []

    def start(**options):
        script = f"""import quadrel
session = quadrel.InferenceSession({str(DIGITS)!r}, **{options})
print(flush=True)
input()"""
        env = command.environment
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holders.append(subprocess.Popen([sys.executable, "-c", script], env=env, **pipes))
        assert holders[-1].stdout.readline() == b"\n"
        return holders[-1]

    yield start
    for holder in holders:
        holder.kill()
        holder.communicate()


def attached(command):
    listed = command.json("devices")["simulators"]
    return [(each["pid"], each["partition"], each["chips"]) for each in listed]


def test_partitions_are_disjoint_and_a_crash_frees_one(command, hold):
    def run(partition, status=0):
        flags = ["--target", "m2000", "--devices", 1, "--partition", partition]
        return command("run", DIGITS, "--input", SEVEN, *flags, status=status).stderr

    holders = [hold(target="m2000", devices=1, partition=name) for name in "abcd"]
    assert attached(command) == [(holders[i].pid, "abcd"[i], [i]) for i in range(4)]
    assert "chip 2, as partition 'c'" in command("devices").stdout
    assert f"partition 'b' of m2000 is held by process {holders[1].pid}" in run("b", status=1)
    full = run("e", status=1)
    assert all(f"process {holder.pid}" in full for holder in holders)

    holders[1].kill()
    holders[1].wait()
    run("b")
    run("e")
    assert [name for _, name, _ in attached(command)] == ["a", "c", "d"]


def test_a_partition_may_have_several_chips(command, hold):
    first = hold(target="pod16", devices=4, partition="a")
    second = hold(target="pod16", devices=8, partition="b")
    assert attached(command) == [(first.pid, "a", [*range(4)]), (second.pid, "b", [*range(4, 12)])]
    run = ["run", DIGITS, "--input", SEVEN, "--target", "pod16", "--partition", "c"]
    assert f"process {second.pid}" in command.error(1, *run)
    command(*run, "--devices", 4)


def test_a_session_with_no_partition_is_listed_and_holds_nothing(command, hold):
    holder = hold()
    assert attached(command) == [(holder.pid, None, [])]
    command("run", DIGITS, "--input", SEVEN, "--partition", "mine")


def test_only_a_partition_needs_the_folder(command):
    command.environment["QUADREL_RUNTIME_DIR"] = "no/such/folder"
    command("run", DIGITS, "--input", SEVEN)
    assert "no/such" in command.error(1, "run", DIGITS, "--input", SEVEN, "--partition", "a")
