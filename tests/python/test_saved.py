"""Saved models: .qdx files."""

import os
import random
import struct
import subprocess
import time

import numpy as np
import onnx
import pytest
import small_models
from small_models import DIGITS, SEVEN, assert_close, normal, parse, reference

import quadrel

X = {"x": normal(3, 64)}


def sections(path):
    """The file's sections, read as docs/formats.md describes them."""
    data = path.read_bytes()
    magic, size, version, count = struct.unpack_from("<8sQQQ", data)
    assert (magic, size, version) == (b"\x89QDX\r\n\x1a\n", len(data), 1)
    table = struct.iter_unpack("<QQ48s", data[32 : 32 + 64 * count])
    return {name.rstrip(b"\0").decode(): data[at : at + length] for at, length, name in table}


@pytest.fixture
def source(tmp_path):
    return small_models.save(small_models.layers(), tmp_path / "layers.onnx")


@pytest.fixture
def saved(source, tmp_path):
    quadrel.compile(source, tmp_path / "layers.qdx", X)
    return tmp_path / "layers.qdx"


def test_every_command_takes_it_and_compiles_nothing(command, tmp_path):
    flags = ["--dim", "batch=1", "--target", "gc2", "--precision", "f16", "--keep-f32", "Gemm"]
    command("compile", DIGITS, *flags, "-o", "m.qdx")
    expected = command.json("run", DIGITS, *flags, "--input", SEVEN, "-o", "a.npz")
    command.environment["QUADREL_CACHE"] = "cache"
    assert command.json("run", "m.qdx", "--input", SEVEN, "-o", "b.npz") == expected
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()
    assert command.json("check", "m.qdx")["cycles"] == expected["cycles"]
    assert command.json("inspect", "m.qdx") == command.json("inspect", DIGITS)
    command("bench", "m.qdx", "--iterations", 1)
    assert "graph." in command("compile", "m.qdx", "--emit", "fused").stdout
    assert not (tmp_path / "cache").exists()


def test_other_options_and_sizes_compile_it_again(command, source, saved):
    flags = ["--dim", "batch=5", "--target", "bow"]
    assert command.json("check", saved, *flags) == command.json("check", source, *flags)
    session = quadrel.InferenceSession(saved.read_bytes())
    for inputs in (X, {"x": normal(7, 64)}):
        assert_close(session.run(None, inputs), reference(source, inputs))


def test_lists_that_are_given_replace_the_saved_ones(command, source):
    flags = ["--state", "y=x", "--keep-f32", "up", "--pin", "down=1"]
    command("compile", source, "--dim", "batch=3", "--devices", 2, *flags, "-o", "m.qdx")
    assert command.json("check", "m.qdx", *flags) == command.json("check", "m.qdx")
    report = quadrel.check(command.folder / "m.qdx", state={}, keep_f32="down").to_dict()
    options = report["options"]
    assert (options.get("state"), options["keep_f32"], options["pin"]) == (None, "down", "down=1")


def test_another_kind_of_device_drops_the_options_that_it_lacks(command, mlp):
    # Unlike a checkout's command, the module finds NVRTC among this environment's packages.
    gpu = command.folder / "gpu.qdx"
    quadrel.compile(mlp, gpu, dims={"batch": 1}, arch="sm_80", weight_budget=1 << 30)
    command("check", gpu)
    command("run", gpu, "--device", "sim")
    assert quadrel.check(gpu, device=None).fits
    compile = ["compile", mlp, "--dim", "batch=1"]
    command(*compile, "--streaming", "all", "--devices", 2, "--pin", "matmul3=1", "-o", "sim.qdx")
    assert "GPU" in command.error(1, "run", "sim.qdx", "--device", "cuda")


def test_it_does_not_replace_its_source(source):
    with pytest.raises(quadrel.InputError, match="is the model"):
        quadrel.compile(source, source, X)
    onnx.checker.check_model(source)


def test_a_target_file_is_saved_with_it(source, tiny_chip, tmp_path):
    quadrel.compile(source, tmp_path / "m.qdx", X, target=tiny_chip)
    expected = quadrel.check(source, X, target=tiny_chip).to_dict()
    tiny_chip.unlink()
    assert quadrel.check(tmp_path / "m.qdx").to_dict() == expected


def test_sizes_with_no_names_are_saved(tmp_path):
    quadrel.compile(small_models.identity(shape="?, n"), tmp_path / "m.qdx", shapes={"x": [2, 3]})
    report = quadrel.check(tmp_path / "m.qdx", dims={"n": 5}).to_dict()
    assert report["options"]["shapes"] == {"x": [2, 5]}


def test_it_is_reproducible(command, source, saved, tmp_path):
    command("compile", saved, "-o", "again.qdx")
    command.environment["QUADREL_CACHE"] = "cache"
    for name in ("cold.qdx", "warm.qdx"):
        command("compile", source, "--dim", "batch=3", "-o", name)
    assert len({path.read_bytes() for path in tmp_path.glob("*.qdx")}) == 1


def test_it_holds_a_plain_onnx_model_with_aligned_weights(source, saved, tmp_path):
    for name in ("model.onnx", "weights"):
        (tmp_path / name).write_bytes(sections(saved)[name])
    assert_close(reference(tmp_path / "model.onnx", X), reference(source, X))
    for tensor in onnx.load(tmp_path / "model.onnx", load_external_data=False).graph.initializer:
        assert onnx.external_data_helper.ExternalDataInfo(tensor).offset % 64 == 0


@pytest.mark.parametrize("opset", [6, 21])
def test_it_needs_no_external_data_afterwards(opset, tmp_path):
    model = parse(
        """(float[3, 64] x, bool c) => (float[3, 64] y) { a = MatMul(x, w)  y = If(c) <
            then_branch = t () => (float[3, 64] p) {
                k = Constant<value = float {0}>()  p = Add(a, k) },
            else_branch = e () => (float[3, 64] q) { q = Neg(a) }> }""",
        f'"" : {opset}',
        w=normal(64, 64, seed=1),
    )
    branch = next(each.g for each in model.graph.node[1].attribute if each.name == "then_branch")
    branch.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(normal(3, 64), "k"))
    external = {"location": "data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **external)
    quadrel.compile(tmp_path / "m.onnx", tmp_path / "m.qdx")
    (tmp_path / "data").unlink()
    found = quadrel.InferenceSession(tmp_path / "m.qdx").run(None, {**X, "c": np.array(True)})
    assert_close(found, [X["x"] @ normal(64, 64, seed=1) + normal(3, 64)])
    with pytest.raises(quadrel.InputError, match=r"tensor 'w'.*data"):
        quadrel.compile(tmp_path / "m.onnx", tmp_path / "m.qdx")


def test_data_may_decide_a_size_in_it(tmp_path):
    quadrel.compile(small_models.nonzero(), tmp_path / "m.qdx")
    inputs = {"x": np.float32([0, 1, 0, 0, 2, 3, 0, 0])}
    found = quadrel.InferenceSession(tmp_path / "m.qdx").run(None, inputs)
    assert_close(found, reference(small_models.nonzero(), inputs))


def test_it_compiles_for_a_gpu_that_is_absent(command, mlp, tmp_path):
    for name in ("a.qdx", "b.qdx"):
        quadrel.compile(mlp, tmp_path / name, dims={"batch": 1}, arch="sm_80")
    assert (tmp_path / "a.qdx").read_bytes() == (tmp_path / "b.qdx").read_bytes()
    assert any(part.startswith(b"\x7fELF") for part in sections(tmp_path / "a.qdx").values())
    assert "GPU" in command.error(1, "run", "a.qdx")
    command("run", "a.qdx", "--device", "sim")
    command("check", "a.qdx")


def test_a_failure_leaves_the_old_file(command, saved, source, tiny_chip):
    before = saved.read_bytes()
    flags = ["--target", tiny_chip, "--streaming", "off", "--dim", "batch=2000"]
    assert "does not fit" in command.error(3, "compile", source, *flags, "-o", saved)
    assert "--dim batch=N" in command.error(2, "compile", source, "-o", saved)
    assert saved.read_bytes() == before


def test_damage_anywhere_is_refused(command, saved):
    whole = saved.read_bytes()
    places = random.Random(0).sample(range(len(whole)), 1000)
    for number, place in enumerate([0, 8, 16, 24, len(whole) - 1, *places]):
        changed = bytearray(whole)
        changed[place] ^= 1 << number % 8
        for damaged in (changed, whole[:place]):
            saved.write_bytes(damaged)
            with pytest.raises(quadrel.InputError, match=r"damaged|cut short"):
                quadrel.InferenceSession(saved)
            if number < 10:
                assert saved.name in command.error(
                    2, ("run", "check", "inspect")[number % 3], saved
                )


def test_a_kill_leaves_the_old_file_or_the_new(command, tmp_path):
    small_models.save(small_models.perceptron(2048, 2048), tmp_path / "m.onnx")
    arguments = ["compile", "m.onnx", "--dim", "batch=1", "-o", "m.qdx"]
    command.environment["QUADREL_CACHE"] = "cache"
    command(*arguments)
    new = (tmp_path / "m.qdx").read_bytes()
    start = time.monotonic()
    command(*arguments)
    seconds = time.monotonic() - start
    for moment in np.linspace(0, 1.2 * seconds, 30):
        (tmp_path / "m.qdx").write_bytes(b"old")
        program = [small_models.BUILD / "bin/quadrel", *arguments]
        with subprocess.Popen(program, cwd=tmp_path, env=command.environment) as process:
            time.sleep(moment)
            process.kill()
        assert (tmp_path / "m.qdx").read_bytes() in (b"old", new)


def test_an_open_file_outlives_its_replacement(source, saved, mlp):
    session = quadrel.InferenceSession(saved)
    quadrel.compile(mlp, saved, dims={"batch": 1})
    assert_close(session.run(None, X), reference(source, X))
    session = quadrel.InferenceSession(saved)
    # Weights as small as these were read with the graph.
    os.truncate(saved, 100)
    inputs = {"x": normal(2, 16)}
    assert_close(session.run(None, inputs), reference(mlp, inputs))
