"""A session keeps the model that it opened, whatever then happens to the files."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from small_models import parse

import quadrel

# The model's file, and the one that holds its weights.
FORMS = {
    "external": ("m.onnx", "m.data"),
    "onnx": ("m.onnx", "m.onnx"),
    "qdx": ("m.qdx", "m.qdx"),
}


def write(folder, form, weight):
    """A model that makes 64 * weight + weight of ones. The second term is in the graph's file."""
    folder.mkdir()
    model = parse(
        "(float[n, 64] x) => (float[n, 64] y) { p = MatMul(x, w)  y = Add(p, b) }",
        w=np.full((64, 64), weight, np.float32),
        b=np.float32(weight),
    )
    onnx.save(model, folder / "m.onnx", save_as_external_data=form == "external", location="m.data")
    if form == "qdx":
        quadrel.compile(folder / "m.onnx", folder / "m.qdx", dims={"n": 1})
        (folder / "m.onnx").unlink()
    return folder


def ones(rows):
    return {"x": np.ones((rows, 64), np.float32)}


def value(session, rows):
    [found] = np.unique(session.run(None, ones(rows))[0])
    return found


@pytest.fixture(params=FORMS)
def files(request, tmp_path):
    """A model's path, that of its weights, and the weights of another model of the same size."""
    live, new = (write(tmp_path / name, request.param, n) for name, n in (("live", 1), ("new", 2)))
    model, weights = FORMS[request.param]
    # A file system's clock may be coarse.
    time.sleep(0.02)
    return live / model, live / weights, new / weights


def keep_times(weights, new):
    before = weights.stat()
    shutil.copyfile(new, weights)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))


HARMLESS = {
    "replaced": lambda weights, new: os.replace(new, weights),
    "deleted": lambda weights, _: shutil.rmtree(weights.parent),
    "moved": lambda weights, _: weights.rename(weights.with_suffix(".old")),
    "made read-only": lambda weights, _: weights.chmod(0o400),
}
IN_PLACE = {
    "rewritten": lambda weights, new: shutil.copyfile(new, weights),
    "rewritten with the old time": keep_times,
    "emptied": lambda weights, _: os.truncate(weights, 0),
    "cut short": lambda weights, _: os.truncate(weights, 5000),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_the_files_may_go_once_it_is_open(files, change):
    model, weights, new = files
    session = quadrel.InferenceSession(model)
    HARMLESS[change](weights, new)
    assert [value(session, rows) for rows in (1, 2, 3)] == [65, 65, 65]
    assert session.verify(ones(1)) is None


@pytest.mark.parametrize("change", IN_PLACE)
def test_a_file_that_is_written_gives_old_values_or_an_error(files, change):
    model, weights, new = files
    used, unused = (quadrel.InferenceSession(model) for _ in range(2))
    assert used.verify(ones(1)) is None
    IN_PLACE[change](weights, new)
    for read in (lambda: value(unused, 1), lambda: value(used, 2), lambda: used.verify(ones(1))):
        with pytest.raises(quadrel.InputError, match=f"{weights.name}' has changed"):
            read()
    assert value(used, 1) == 65


def test_weights_that_arrive_after_it_opens_are_not_taken(tmp_path):
    live, new = write(tmp_path / "live", "external", 1), write(tmp_path / "new", "external", 2)
    (live / "m.data").unlink()
    session = quadrel.InferenceSession(live / "m.onnx")
    os.replace(new / "m.data", live / "m.data")
    with pytest.raises(quadrel.InputError, match=r"m\.data': No such file"):
        value(session, 1)


def test_the_files_are_closed_with_the_session(files):
    def is_open():
        return any(
            os.path.realpath(entry) == str(files[1]) for entry in os.scandir("/proc/self/fd")
        )

    session = quadrel.InferenceSession(files[0])
    value(session, 1)
    assert is_open()
    del session
    assert not is_open()


def test_there_may_be_more_files_than_the_soft_limit(tmp_path):
    weights = {f"w{i}": np.full(2, i, np.float32) for i in range(100)}
    model = parse(f"(float[2] x) => (float[2] y) {{ y = Sum(x, {', '.join(weights)}) }}", **weights)
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **apart)
    script = """if True:
        import quadrel, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 400))
        print(quadrel.InferenceSession("m.onnx").run(None, {"x": [0, 1]})[0].tolist())"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert printed == b"[4950.0, 4951.0]\n"
