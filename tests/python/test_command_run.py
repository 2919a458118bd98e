"""quadrel run and bench, and the files that they read and write."""

import io

import ml_dtypes
import numpy as np
import onnx
import pytest
import small_models as models
from small_models import DIGITS, SEVEN, assert_close, normal, reference, save


def test_the_demo_reads_a_seven(command, tmp_path):
    text = command("run", DIGITS, "--input", f"image={SEVEN}", "--output", "out.npz").stdout
    assert "digit: i64[1] 7\n" in text
    assert all(word in text for word in ("Fits gc200", "Memory", "Cycles"))
    outputs = np.load(tmp_path / "out.npz")
    assert outputs.files == ["digit", "probabilities"]
    assert_close(list(outputs.values()), reference(DIGITS, {"image": np.load(SEVEN)}))


def write_npy(path, array, version=None):
    with open(path, "wb") as file:
        np.lib.format.write_array(file, array, version)


FORMS = {
    "x.npy": write_npy,
    "fortran.npy": lambda path, x: write_npy(path, np.asfortranarray(x)),
    "big-endian.npy": lambda path, x: write_npy(path, x.astype(">f4")),
    "both.npy": lambda path, x: write_npy(path, np.asfortranarray(x.astype(">f4"))),
    "version 3, é=1.npy": lambda path, x: write_npy(path, x, (3, 0)),
    "stored.npz": lambda path, x: np.savez(path, x=x, other=x + 1),
    "deflated.npz": lambda path, x: np.savez_compressed(path, x=x),
    "unnamed.npz": lambda path, x: np.savez(path, x),
    "x.pb": lambda path, x: onnx.save_tensor(onnx.numpy_helper.from_array(x), path),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_input_file(command, tmp_path, name):
    x = normal(2, 3, 5)
    FORMS[name](tmp_path / name, x)
    model = save(models.identity(), tmp_path / "mödel one.onnx")
    command("run", "--input", f"x={name}", model, "--output", "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x, strict=True)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("bool", np.array([True, False])),
        ("int64", np.array([2**62 + 1, -3])),
        ("float16", np.array([1.5, -2], np.float16)),
        ("bfloat16", np.array([1.5, -2], ml_dtypes.bfloat16)),
        ("float", np.zeros(0, np.float32)),
    ],
)
def test_types_survive_the_files(command, tmp_path, kind, value):
    np.save(tmp_path / "x.npy", value)
    model = save(models.identity(kind, "n"), tmp_path / "m.onnx")
    command("run", model, "--input", "x.npy", "--output", "y.npz")
    found = np.load(tmp_path / "y.npz")["y"]
    assert (found.shape, found.tobytes()) == (value.shape, value.tobytes())


def test_an_archive_gives_inputs_with_odd_names(command, tmp_path):
    model = models.renamed(models.embedding(), ids="in/ids:0", y="out/é:0")
    inputs = {"in/ids:0": np.array([[3, 49, 0]]), "attention_mask": np.array([[1, 1, 0]])}
    np.savez(tmp_path / "all.npz", **inputs)
    result = command("run", save(model, tmp_path / "m.onnx"), "--input", "all.npz", "-o", "y.npz")
    assert result.stderr == ""
    assert_close([np.load(tmp_path / "y.npz")["out/é:0"]], reference(model, inputs))


def test_missing_inputs_are_seeded_sensibly_and_repeatably(command, tmp_path):
    model = save(models.embedding(), tmp_path / "m.onnx")
    for output in ("a.npz", "b.npz"):
        result = command("run", model, "--dim", "batch=2", "--dim", "length=40", "-o", output)
    assert "seeded" in result.stderr
    assert "ids i64[2x40]" in result.stderr
    y = np.load(tmp_path / "a.npz")["y"]
    assert (y > 0).all(), "the mask is all ones, and every index is in the table"
    assert len(np.unique(y)) > 20
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()


def write_test_data(folder, inputs, outputs):
    folder.mkdir(exist_ok=True)
    for kind, arrays in (("input", inputs), ("output", outputs)):
        for number, array in enumerate(arrays):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"{kind}_{number}.pb")


def test_test_data_is_compared(command, tmp_path, mlp):
    x = normal(3, 16)
    y, h = reference(mlp, {"x": x})
    write_test_data(tmp_path / "set", [x], [y, h])
    assert "all match" in command("run", mlp, "--test-data", "set").stdout

    y[2, 1] += 0.5
    write_test_data(tmp_path / "set", [x], [y, h[:2]])
    message = command("run", mlp, "--test-data", "set", status=1).stderr
    assert "'y' differs: 1 of 12 values are off; at [2, 1]" in message
    assert "'h' differs: expected f32[2x24], found f32[3x24]" in message

    write_test_data(tmp_path / "set", [x], [y, h])
    command("run", mlp, "--test-data", "set", "--atol", "0.6")
    y[0, 0] = np.nan
    write_test_data(tmp_path / "set", [x], [y, h])
    command("run", mlp, "--test-data", "set", "--atol", "0.6", status=1)
    assert "test_data_set_0" in command.error(2, "run", mlp, "--test-data", ".")


def npy_bytes(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


GOOD = npy_bytes(normal(2, 16))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not a .npy"),
        (b"1,2,3\n", "not a .npy"),
        (GOOD[:9], "cut short"),
        (GOOD[:-1], "cut short"),
        (GOOD.replace(b"(2, 16)", b"(2, -1)"), "damaged"),
        (GOOD.replace(b"shape", b"shope"), "damaged"),
        (GOOD.replace(b"(2, 16), }" + b" " * 17, b"(9223372036854775807, 16),}"), "damaged"),
        (b"PK\x03\x04 and no more", "damaged"),
        (npy_bytes(np.array(["text"])), "not plain numbers"),
        (npy_bytes(np.array([None])), "pickled"),
        (npy_bytes(np.zeros(2, "f4,f4")), "records"),
        (npy_bytes(np.zeros((2, 16), np.int64)), "i64"),
        (npy_bytes(normal(2, 15)), "15"),
        (npy_bytes(normal(16)), "'x'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_input_file_is_explained(command, tmp_path, mlp, content, words):
    (tmp_path / "x.npy").write_bytes(content)
    assert words in command.error(2, "run", mlp, "--input", "x=x.npy")


def test_a_changed_archive_fails_its_checksum(command, tmp_path, mlp):
    np.savez(tmp_path / "x.npz", x=np.ones((2, 16), np.float32))
    content = (tmp_path / "x.npz").read_bytes()
    (tmp_path / "x.npz").write_bytes(content.replace(b"\x80\x3f", b"\x80\x40", 1))
    assert "damaged" in command.error(2, "run", mlp, "--input", "x.npz")


def test_a_failed_run_keeps_the_old_output(command, tmp_path):
    model = save(models.embedding(), tmp_path / "m.onnx")
    np.save(tmp_path / "ids.npy", np.array([[50]]))
    (tmp_path / "out.npz").write_text("old")
    assert "50" in command.error(2, "run", model, "--input", "ids=ids.npy", "-o", "out.npz")
    assert (tmp_path / "out.npz").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ids.npy", "m.onnx", "out.npz"]


def test_results_need_a_place(command, mlp):
    run = ["run", mlp, "--dim", "batch=1"]
    assert "nowhere/y.npz" in command.error(2, *run, "--output", "nowhere/y.npz")
    assert "is the model" in command.error(2, *run, "--json", mlp)
    assert ".npz" in command.error(2, *run, "--output", "two-outputs.npy")
    assert "No space" in command.error(1, *run, "--json", "/dev/full")


def test_bench_gives_ordered_times(command, mlp):
    times = command.json("bench", mlp, "--dim", "batch=2", "--iterations", "5", "--warmup", "0")
    assert 0 < times["median_s"] <= times["p90_s"] <= times["p99_s"]
    assert times["compile_s"] > 0
    assert (times["iterations"], times["transfers"]) == (5, False)
    assert "with transfers" in command("bench", mlp, "--dim", "batch=2", "--transfers").stdout
    bench = ["bench", mlp, "--dim", "batch=2", "--iterations"]
    assert command.json(*bench, "010")["iterations"] == 10
    for count in (0, 10**20):
        assert "iterations" in command.error(2, *bench, count)
