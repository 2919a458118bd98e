"""Jobs of several ranks, under Open MPI's mpirun on this machine's loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import BUILD, ROOT, assert_close, layers, normal, parse, reference, save

QUADREL = BUILD / "bin/quadrel"
SWEEP = ["bench", "--collective", "all-reduce"]
ENDLESS = ["--devices", 3, "--iterations", 10**9, "--json", "times.json"]


class Job:
    """Each argument is a number of ranks and their command line."""

    def __init__(self, command, *parts):
        words = [ROOT / "tests/loopback"]
        for ranks, arguments in parts:
            words += ["-n", ranks, QUADREL, *arguments, ":"]
        self.process = subprocess.Popen(
            [str(word) for word in words[:-1]],
            cwd=command.folder,
            env=command.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self):
        """The exit status, the output, and Quadrel's own messages."""
        try:
            output, errors = self.process.communicate(timeout=120)
        finally:
            self.process.terminate()
        messages = re.findall(r"quadrel: (?!no --input)(.*)", errors)
        return self.process.returncode, output, messages

    def busy_rank(self, rank):
        """Its process, once it has joined the job and is exchanging messages."""
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        for _ in range(2400):
            time.sleep(0.05)
            for child in children.read_text().split():
                environment = Path(f"/proc/{child}/environ").read_bytes()
                ticks = Path(f"/proc/{child}/stat").read_text().split()[13:15]
                if b"OMPI_COMM_WORLD_RANK=%d\0" % rank in environment and sum(map(int, ticks)) > 99:
                    return int(child)
        self.process.terminate()
        raise AssertionError(f"rank {rank} never got to work")


@pytest.fixture
def sharded(tmp_path_factory):
    """A model, its batch, and small chips, away from the folder in which results go."""
    folder = tmp_path_factory.mktemp("model")
    (folder / "chip.json").write_text('{"base": "gc200", "tiles": 8}')
    return [save(layers(), folder / "m.onnx"), "--target", folder / "chip.json", "--dim", "batch=8"]


def test_an_all_reduce_approaches_the_rate_of_two_links(command):
    link = command.json("targets", "m2000")["link_bytes_per_second"]
    sizes = command.json(*SWEEP, "--target", "m2000", "--max-bytes", "8M")["sizes"]
    assert [size["bytes"] for size in sizes] == [8 << power for power in range(21)]
    assert 1.7 * link < sizes[-1]["bus_bytes_per_s"] < 2 * link
    assert sizes[-1]["bus_bytes_per_s"] == pytest.approx(1.5 * (8 << 20) / sizes[-1]["time_s"])


@pytest.mark.parametrize(
    ("status", "flags", "words"),
    [
        (2, ["bench"], "a model or --collective"),
        (2, ["bench", "--collective", "gather", "--devices", 2], "all-reduce"),
        (2, SWEEP, "two chips"),
        (2, [*SWEEP, "--devices", 2, "--max-bytes", 4], "from 8 bytes"),
        (3, [*SWEEP, "--devices", 2, "--max-bytes", "1G"], "does not fit"),
        (2, [*SWEEP, "--devices", 2, "--timeout", 0], "time-out"),
        (1, [*SWEEP, "--device", "cuda"], "no CUDA GPU"),
    ],
)
def test_a_wrong_sweep(command, status, flags, words):
    assert words in command.error(status, *flags)


def test_ranks_give_one_copy_of_what_one_process_gives(command):
    flags = [*SWEEP, "--devices", 5, "--max-bytes", "1M", "--json", "-"]
    status, output, messages = Job(command, (3, flags)).finish()
    assert (status, messages) == (0, [])
    assert json.loads(output) == json.loads(command(*flags).stdout)


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (4, ["--shard", "tensor"]),
        (3, ["--shard", "data"]),
        (4, ["--shard", "pipeline"]),
        (2, ["--shard", "pipeline", "--streaming", "all", "--state", "y=x"]),
        (4, ["--objective", "throughput"]),
    ],
)
def test_values_and_cycles_equal_those_of_one_process(command, sharded, ranks, flags):
    run = ["run", *sharded, "--devices", 4, *flags]
    alone = command.json(*run, "-o", "alone.npz")
    status, output, messages = Job(
        command, (ranks, [*run, "--json", "-", "-o", "job.npz"])
    ).finish()
    assert (status, messages) == (0, [])
    assert json.loads(output) == alone
    assert (command.folder / "job.npz").read_bytes() == (command.folder / "alone.npz").read_bytes()


@pytest.mark.parametrize("flags", [["tensor"], ["pipeline", "--streaming", "all"]])
def test_ranks_meet_in_a_loop_that_data_ends(command, tmp_path_factory, flags):
    graph = """(float[8, 256] x) => (float[8, 256] y, float trips) {
        most = Constant<value = int64 {1000}>()  go = Constant<value = bool {1}>()
        y, trips = Loop<body = b (int64 i, bool c, float[8, 256] v, float n) =>
                                 (bool d, float[8, 256] u, float m) {
            a = MatMul(v, w1)  h = Tanh(a)  p = MatMul(h, w2)  q = Tanh(p)  u = Mul(q, half)
            size = ReduceL2<keepdims = 0>(u)  d = Greater(size, half)  m = Add(n, one)
        }>(most, go, x, one) }"""
    weights = {f"w{seed}": normal(256, 256, seed=seed) / 16 for seed in (1, 2)}
    model = parse(graph, half=np.array(0.5, "f"), one=np.array(1, "f"), **weights)
    folder = tmp_path_factory.mktemp("model")
    (folder / "chip.json").write_text('{"base": "gc200", "tiles": 2}')
    np.save(folder / "x.npy", normal(8, 256))
    run = ["run", save(model, folder / "m.onnx"), "--input", folder / "x.npy"]
    run += ["--target", folder / "chip.json", "--devices", 4, "--shard", *flags]

    alone = command.json(*run, "-o", "alone.npz")
    status, output, messages = Job(command, (3, [*run, "--json", "-", "-o", "job.npz"])).finish()
    assert (status, messages) == (0, [])
    assert json.loads(output) == alone
    assert (command.folder / "job.npz").read_bytes() == (command.folder / "alone.npz").read_bytes()
    found = np.load(command.folder / "job.npz")
    assert_close([found["y"], found["trips"]], reference(model, {"x": normal(8, 256)}))
    assert found["trips"] > 4
    assert alone["cycles"]["link"] > 0


def test_ranks_must_have_the_same_inputs(command, sharded):
    parts = []
    for seed in range(2):
        np.save(command.folder / f"{seed}.npy", normal(8, 64, seed=seed))
        parts.append((1, ["run", *sharded, "--devices", 2, "--input", f"{seed}.npy"]))
    status, _, messages = Job(command, *parts).finish()
    assert status == 2
    assert "error: ranks 0 and 1 differ in their inputs" in messages


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("changed", [0, 1, None])
def test_ranks_must_have_the_same_weights(command, sharded, changed, external):
    parts = []
    for rank in range(2):
        model = layers()
        if rank == 1 and changed is not None:
            weight = model.graph.initializer[changed]
            weight.raw_data = weight.raw_data[:-4] + bytes(4)
        path = command.folder / f"{rank}.onnx"
        onnx.save(model, path, save_as_external_data=external, location=f"{rank}.data")
        parts.append((1, ["run", path, *sharded[1:], "--devices", 2, "--shard", "pipeline"]))
    status, _, messages = Job(command, *parts).finish()
    refused = (2, ["error: ranks 0 and 1 differ in their weights"])
    assert (status, messages[:1]) == ((0, []) if changed is None else refused)


def test_ranks_draw_the_same_noise_and_each_job_its_own(command, sharded):
    # Every chip adds the one row of noise to its own samples.
    model = parse(
        """(float[batch, 64] x) => (float[batch, 64] y) {
            row = RandomNormal<shape = [1, 64]>()  y = Add(x, row) }"""
    )
    np.save(command.folder / "x.npy", np.zeros((8, 64), np.float32))
    run = ["run", save(model, command.folder / "m.onnx"), *sharded[1:], "--input", "x.npy"]
    rows = []
    for _ in range(2):
        job = Job(command, (2, [*run, "--devices", 2, "--shard", "data", "-o", "y.npy"]))
        assert job.finish()[0] == 0
        [row] = np.unique(np.load(command.folder / "y.npy"), axis=0)
        rows.append(row)
    assert (rows[0] != rows[1]).any()


def test_a_run_that_waits_in_vain_leaves_the_old_output(command, sharded):
    os.mkfifo(command.folder / "never.npy")
    (command.folder / "out.npz").write_text("old")
    run = ["run", *sharded, "--devices", 2, "-o", "out.npz", "--timeout", 3]
    status, _, messages = Job(command, (1, run), (1, [*run, "--input", "never.npy"])).finish()
    assert status == 1
    assert messages[0].startswith("error: rank 0 waited 3 s for rank 1 in start #0")
    assert sorted(path.name for path in command.folder.iterdir()) == ["never.npy", "out.npz"]
    assert (command.folder / "out.npz").read_text() == "old"


def test_a_killed_rank_ends_the_job_and_the_others_say_what_they_waited_for(command, sharded):
    job = Job(command, (3, ["bench", *sharded, "--shard", "tensor", *ENDLESS]))
    victim = job.busy_rank(1)
    # The others first come to need it.
    os.kill(victim, signal.SIGSTOP)
    time.sleep(2)
    os.kill(victim, signal.SIGKILL)
    status, _, messages = job.finish()
    assert status != 0
    assert any(re.search(r"waiting for rank 1 in [a-z -]+ #\d+", line) for line in messages)
    assert not list(command.folder.iterdir())


def test_a_stalled_rank_ends_the_job_in_time(command):
    job = Job(command, (3, [*SWEEP, *ENDLESS, "--timeout", 5]))
    os.kill(job.busy_rank(2), signal.SIGSTOP)
    stalled = time.monotonic()
    status, _, messages = job.finish()
    assert status == 1
    assert 4 < time.monotonic() - stalled < 60
    assert any(re.search(r"waited 5 s for rank \d in all-reduce #\d+", line) for line in messages)
    assert any(re.search(r"for rank 2 in all-reduce #\d+", line) for line in messages)
    assert not list(command.folder.iterdir())


def test_an_error_of_every_rank_is_printed_once(command):
    status, _, messages = Job(command, (3, ["run", "absent.onnx"])).finish()
    assert status == 2
    assert len(messages) == 1
    assert "absent.onnx" in messages[0]


def test_an_error_of_one_rank_is_printed_with_its_number(command):
    flags = [*SWEEP, "--devices", 2]
    status, _, messages = Job(command, (1, flags), (1, [*flags, "--target", "absent"])).finish()
    assert status == 2
    assert len(messages) == 1
    assert messages[0].startswith("error: rank 1: ")


def test_each_rank_needs_a_device(command, mlp):
    flags = ["run", mlp, "--dim", "batch=1"]
    status, _, messages = Job(command, (2, flags)).finish()
    assert status == 2
    assert "--devices 2" in messages[0]
    command.environment["QUADREL_MPI"] = ""
    status, output, _ = Job(command, (2, flags)).finish()
    assert (status, output.count("Fits gc200")) == (0, 2)


@pytest.mark.parametrize(
    ("name", "environment"),
    [
        ("MPICH", {"PMI_SIZE": "2", "MPI_LOCALNRANKS": "2", "SLURM_STEP_NUM_TASKS": "1"}),
        ("Intel MPI", {"PMI_SIZE": "2", "I_MPI_ROOT": "/opt/intel"}),
        ("MVAPICH", {"MV2_COMM_WORLD_SIZE": "2"}),
    ],
)
def test_another_launcher_is_refused_by_name(command, name, environment):
    command.environment.update(environment)
    assert f"started by {name}," in command.error(4, *SWEEP)


def test_another_library_is_refused_by_name(command, tmp_path):
    source = r"""#include <stdio.h>
        int MPI_Get_library_version(char *text, int *length) {
          *length = sprintf(text, "MPICH Version: 4.0.2\nMPICH Device: ch4"); return 0; }"""
    library = tmp_path / "libmpi.so.12"
    command.environment.update(SLURM_STEP_NUM_TASKS="2", QUADREL_MPI=str(library))
    assert "apt-get install openmpi-bin" in command.error(1, *SWEEP)
    compiler = ["clang-22", "-shared", "-xc", "-", "-o", library]
    subprocess.run(compiler, input=source, text=True, check=True)
    assert "'MPICH Version: 4.0.2'" in command.error(4, *SWEEP)


def test_one_process_needs_no_mpi(command, mlp):
    # In a batch script, Slurm says how many tasks srun would start.
    command.environment.update(SLURM_NTASKS="4", QUADREL_MPI="/absent/libmpi.so.40")
    np.save(command.folder / "x.npy", normal(2, 16))
    command("run", mlp, "--input", "x.npy")


REPLICAS = """
import numpy as np
import quadrel
from quadrel import graph as qg

def run():
    device = qg.Device(num_ipus=3, tiles_per_ipu=4)
    graph, steps = qg.Graph(device, 3), qg.Sequence()
    x = graph.add_variable(qg.FLOAT, [12], linear=True)
    index = graph.add_replication_index_constant()
    graph.set_tile_mapping(index, 0)
    squared = qg.Sequence()
    qg.mul_in_place(graph, x, x, squared)
    steps.add(qg.Copy(graph.add_host_to_device_fifo("in", qg.FLOAT, 12), x))
    steps.add(qg.If(index, squared, qg.Sequence()))
    steps.add(qg.Copy(x, graph.add_device_to_host_fifo("out", qg.FLOAT, 12)))
    graph.create_host_read("sum", qg.all_reduce(graph, x, "add", steps))
    graph.create_host_read("all", qg.all_gather(graph, x[0], steps))
    engine = qg.Engine(graph, steps)
    engine.load(device)
    given, got = np.arange(36, dtype=np.float32), np.zeros(36, np.float32)
    engine.connect_stream("in", given)
    engine.connect_stream("out", got)
    engine.run()
    results = [got, engine.read_tensor("sum"), engine.read_tensor("all")]
    return engine, [each.tolist() for each in results] + [engine.report().to_dict()["cycles"]]

_, alone = run()
assert alone[2] == [[0, 144, 576]] * 3
with quadrel.Ranks(timeout=60):
    engine, spread = run()
    assert spread == alone
    try:
        engine.connect_stream_to_callback("in", lambda: np.zeros(12))
    except quadrel.InputError as error:
        print(error)
"""


def test_a_graphs_replicas_give_the_values_and_the_cycles_of_one_process():
    words = [ROOT / "tests/loopback", "-n", "2", sys.executable, "-c", REPLICAS]
    output = subprocess.check_output(words, text=True, timeout=120)
    assert output.count("spread over ranks, so stream 'in'") == 2
