"""No command writes over a file that it reads, or a format other than the one it is asked for."""

import os
import subprocess

import numpy as np
import onnx
import pytest
import small_models as models
from small_models import normal

import quadrel

SIZED = ["m.onnx", "--dim", "batch=2"]


@pytest.fixture(autouse=True)
def sources(tmp_path):
    model, x = models.perceptron(), normal(2, 16)
    (tmp_path / "set").mkdir()
    for name, array in (("input_0", x), ("output_0", models.reference(model, {"x": x})[0])):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), tmp_path / f"set/{name}.pb")
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    np.savez(tmp_path / "x.npz", x=x)
    (tmp_path / "chip.json").write_text('{"tiles": 7}')
    (tmp_path / "a.json").write_bytes(
        (models.ROOT / "tests/python/fixtures/report-1.json").read_bytes()
    )
    (tmp_path / "program").write_text("#!/bin/sh\n")
    (tmp_path / "program").chmod(0o755)


@pytest.mark.parametrize("link", [None, os.symlink, os.link], ids=["itself", "symbolic", "hard"])
@pytest.mark.parametrize(
    ("arguments", "file", "role"),
    [
        (["inspect", "m.onnx", "--json"], "m.onnx", "the model"),
        (["inspect", "m.onnx", "--json"], "m.data", "external data"),
        (["run", *SIZED, "--output"], "m.data", "external data"),
        (["bench", *SIZED, "--trace"], "m.data", "external data"),
        (["compile", *SIZED, "-o"], "m.data", "external data"),
        (["compile", *SIZED, "--emit", "graph", "-o"], "m.data", "external data"),
        (["run", "m.onnx", "--input", "x=x.npz", "--output"], "x.npz", "an input"),
        (["run", "m.onnx", "--test-data", "set", "--json"], "set/input_0.pb", "test data"),
        (["run", "m.onnx", "--test-data", "set", "--report"], "set/output_0.pb", "test data"),
        (["check", *SIZED, "--target", "chip.json", "--json"], "chip.json", "target"),
        (["check", *SIZED, "--sweep", "target=bow,chip.json", "--csv"], "chip.json", "target"),
        (
            ["bench", "--collective", "all-reduce", "--target", "chip.json", "--json"],
            "chip.json",
            "target",
        ),
        (["targets", "chip.json", "--json"], "chip.json", "target"),
        (["diff", "a.json", "a.json", "--json"], "a.json", "a report"),
    ],
)
def test_a_result_cannot_replace_what_is_read(command, tmp_path, arguments, file, role, link):
    before = (tmp_path / file).read_bytes()
    if link:
        link(tmp_path / file, tmp_path / "other")
    assert role in command.error(2, *arguments, "other" if link else f"set/../{file}")
    assert (tmp_path / file).read_bytes() == before


def test_a_checked_program_is_kept_with_its_files(command):
    for file in ("program", "x.npz"):
        assert "program" in command.error(2, "check", "--json", file, "--", "./program", "x.npz")
    command.environment["QUADREL_TARGET"] = "chip.json"
    assert "target file" in command.error(2, "check", "--json", "chip.json", "--", "./program")


def test_a_result_cannot_stand_in_for_absent_weights(command, tmp_path):
    (tmp_path / "m.data").unlink()
    assert "external data" in command.error(2, "check", *SIZED, "--json", "m.data")


def test_two_results_cannot_meet_through_a_link(command, tmp_path):
    (tmp_path / "alias").symlink_to("set")
    flags = ["--json", "set/out", "--trace", "alias/out"]
    assert "cannot both" in command.error(2, "check", *SIZED, *flags)


def test_a_targets_name_is_no_file(command):
    for _ in range(2):
        command("targets", "bow", "--json", "bow")


@pytest.mark.parametrize("file", ["m.onnx", "m.data", "chip.json", "m.qdx"])
def test_compile_in_python_keeps_what_it_reads(tmp_path, file):
    options = {"dims": {"batch": 1}, "target": tmp_path / "chip.json"}
    quadrel.compile(tmp_path / "m.onnx", tmp_path / "m.qdx", **options)
    before = (tmp_path / file).read_bytes()
    (tmp_path / "link.qdx").symlink_to(file)
    source = tmp_path / ("m.qdx" if file == "m.qdx" else "m.onnx")
    with pytest.raises(quadrel.InputError, match="would replace"):
        quadrel.compile(source, tmp_path / "link.qdx", **options)
    assert (tmp_path / file).read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "name", "start"),
    [
        (["run"], "y.NPY", b"\x93NUMPY"),
        (["run"], "y.Npz", b"PK"),
        (["run"], "y", b"PK"),
        (["compile"], "y.QDX", b"\x89QDX"),
        (["compile"], "y", b"\x89QDX"),
        (["compile", "--emit", "graph"], "y.QDX", b"\x89QDX"),
        (["compile", "--emit", "cuda"], "y.cu", b"//"),
        *((["run"], name, None) for name in ("y.pb", "y.csv", "y.json", "y.npy.gz")),
        *((["compile"], name, None) for name in ("y.onnx", "y.txt")),
        *((["compile", "--emit", "graph"], name, None) for name in ("y.ONNX", "y.json")),
    ],
)
def test_an_output_is_what_its_extension_says(command, tmp_path, arguments, name, start):
    model = models.parse("(float[2] x) => (float[2] y) { y = Tanh(x) }")
    arguments = [*arguments, models.save(model, tmp_path / "one.onnx"), "-o", name]
    if start is None:
        assert os.path.splitext(name)[1].lower() in command.error(2, *arguments)
        assert not (tmp_path / name).exists()
    else:
        command(*arguments)
        assert (tmp_path / name).read_bytes().startswith(start)


def test_an_archive_may_go_down_a_pipe(command, tmp_path):
    os.mkfifo(tmp_path / "pipe.npz")
    with subprocess.Popen(["cat", tmp_path / "pipe.npz"], stdout=subprocess.PIPE) as reader:
        command("run", *SIZED, "-o", "pipe.npz")
        command("run", *SIZED, "-o", "file.npz")
        assert reader.stdout.read() == (tmp_path / "file.npz").read_bytes()
