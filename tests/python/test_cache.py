"""The compile cache."""

import os
import resource
import subprocess

import numpy as np
import pytest
import small_models
from small_models import assert_close, normal, parse, reference


@pytest.fixture
def cached(command):
    command.environment["QUADREL_CACHE"] = "cache"
    return command


def entries(command):
    """An entry that is written again has a new inode."""
    return {path: path.stat().st_ino for path in (command.folder / "cache").rglob("*.entry")}


def run(command, model, *flags):
    """Checks the outputs, and gives the report."""
    inputs = {"x": normal(3, 64)}
    np.savez(command.folder / "in.npz", **inputs)
    small_models.save(model, command.folder / "m.onnx")
    report = command.json("run", "m.onnx", "--input", "in.npz", "-o", "out.npz", *flags)
    assert_close(list(np.load(command.folder / "out.npz").values()), reference(model, inputs))
    return report


def layer(seed=0, scale=2, alpha=0.1):
    return parse(
        f"""(float[batch, 64] x) => (float[batch, 64] y) {{
            a = MatMul(x, w)  b = Mul(a, scale)  y = LeakyRelu<alpha = {alpha}>(b) }}""",
        w=normal(64, 64, seed=seed),
        scale=np.array(scale, np.float32),
    )


def test_a_second_run_compiles_nothing_whatever_the_large_weights(cached):
    report = run(cached, layer())
    kept = entries(cached)
    assert kept
    assert run(cached, layer(seed=1)) == report
    assert cached.json("check", "m.onnx", "--dim", "batch=3")["cycles"] == report["cycles"]
    assert entries(cached) == kept


def test_small_weights_and_attributes_are_in_the_key(cached):
    for model in (layer(), layer(scale=3), layer(alpha=0.5)):
        run(cached, model)


def test_options_and_the_target_are_in_the_key(cached, tmp_path):
    small_models.save(layer(), tmp_path / "m.onnx")
    (tmp_path / "same_name.json").write_text('{"name": "gc200", "sync_cycles": 1}')
    half = ["--precision", "f16"]
    choices = [[], half, [*half, "--partials", "f16"], [*half, "--keep-f32", "matmul"]]
    choices += [["--target", "same_name.json"], ["--dim", "batch=9"]]
    for count, flags in enumerate(choices, 1):
        cached("check", "m.onnx", "--dim", "batch=3", *flags)
        assert len(entries(cached)) == count


def test_a_damaged_entry_is_rebuilt(cached):
    report = run(cached, layer())
    whole = {path: path.read_bytes() for path in entries(cached)}
    for path, data in whole.items():
        path.write_bytes(data[:100] + bytes([data[100] ^ 1]) + data[101:])
    assert run(cached, layer()) == report
    assert {path: path.read_bytes() for path in entries(cached)} == whole


def test_a_folder_that_cannot_be_made_does_not_stop_a_run(cached, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    run(cached, layer())


def start(command, model, **options):
    program = [small_models.BUILD / "bin/quadrel", "run", model, "--dim", "batch=2"]
    return subprocess.Popen(
        program, cwd=command.folder, env=command.environment, stdout=subprocess.PIPE, **options
    )


def test_a_full_folder_does_not_stop_a_run(cached, mlp):
    full = start(
        cached, mlp, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
    )
    assert b"y" in full.communicate()[0]
    assert full.returncode == 0
    assert not list((cached.folder / "cache/entries").iterdir())


def test_processes_share_a_folder(cached, mlp):
    processes = [start(cached, mlp) for _ in range(4)]
    assert len({process.communicate()[0] for process in processes}) == 1
    assert [process.returncode for process in processes] == [0] * 4


def modes(folder):
    return {(path.is_dir(), path.stat().st_mode & 0o777) for path in [folder, *folder.rglob("*")]}


PRIVATE = {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("umask", [0, 0o002, 0o022])
def test_it_is_private_whatever_the_umask(cached, mlp, umask):
    cached.environment["QUADREL_CACHE"] = "cache/of/mine"
    start(cached, mlp, umask=umask).communicate()
    assert entries(cached)
    assert modes(cached.folder / "cache") == PRIVATE


def give_away(path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file to another user")
    os.chown(path, 12345, -1)


@pytest.mark.parametrize(
    ("folder", "expose"),
    [
        ("cache", lambda path: path.chmod(0o770)),
        ("cache", lambda path: path.chmod(0o1707)),
        ("cache", give_away),
        ("cache/entries", give_away),
    ],
    ids=["group", "others", "owner", "owner of entries"],
)
def test_a_folder_that_another_user_controls_is_not_used(cached, mlp, folder, expose):
    cached("check", mlp, "--dim", "batch=1")
    [entry] = entries(cached)
    os.utime(entry, (0, 0))
    expose(cached.folder / folder)
    for batch in (1, 2):
        assert "the cache is off" in cached("check", mlp, "--dim", f"batch={batch}").stderr
    # Finding an entry would have marked it as used.
    assert (list(entries(cached)), entry.stat().st_mtime) == ([entry], 0)


def test_another_users_entry_is_rebuilt(cached, mlp):
    cached("check", mlp, "--dim", "batch=1")
    [entry] = entries(cached)
    give_away(entry)
    cached("check", mlp, "--dim", "batch=1")
    assert entry.stat().st_uid == os.geteuid()


def test_a_default_folder_that_was_left_open_is_closed_and_refilled(command, tmp_path):
    del command.environment["QUADREL_CACHE"]
    command.environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    run(command, layer())
    for path in (tmp_path / "cache").rglob("*"):
        path.chmod(0o775 if path.is_dir() else 0o664)
    run(command, layer())
    assert modes(tmp_path / "cache") == PRIVATE


def test_the_default_folder_is_the_users_and_an_empty_name_is_none(command, tmp_path):
    command.environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    run(command, layer())
    assert not (tmp_path / "cache").exists()
    del command.environment["QUADREL_CACHE"]
    run(command, layer())
    assert list((tmp_path / "cache/quadrel").rglob("*.entry"))
