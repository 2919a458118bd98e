"""A StableHLO file as the model of each command. tests/jax has the rest, which needs JAX."""

from pathlib import Path

import numpy as np
from small_models import assert_close, normal

import quadrel

MODEL = Path(__file__).parent / "fixtures/stablehlo-1.mlirbc"


def test_it_runs_and_is_saved(device, tmp_path):
    x, rows = normal(4, 6), np.int32([3, 1])
    expected = [
        8 * x,
        x[:, :-1] - x[:, 1:],
        x @ x.T,
        np.int32(np.argsort(x[0]) + np.argmax(x)),
        x.reshape(2, 2, 3, 2).max((1, 3)),
        np.pad(x[rows], 1),
        x + np.float32([[0], [1], [0], [1]]),
    ]
    quadrel.compile(MODEL, tmp_path / "saved.qdx")
    for source in (MODEL.read_bytes(), tmp_path / "saved.qdx"):
        session = quadrel.InferenceSession(source, device=device)
        assert_close(session.run(None, {"x": x, "rows": rows}), expected)


def test_the_commands_take_it(command):
    described = command.json("inspect", MODEL)
    assert [port["name"] for port in described["inputs"]] == ["x", "rows"]
    assert described["outputs"][0]["name"] == "result['doubled']"
    assert described["operators"]["while"] == 1
    assert command.json("check", MODEL)["fits"]
    assert "result['raised']: f32[4x6]" in command("run", MODEL).stdout


def test_a_damaged_file_is_refused_and_so_is_what_is_lacking(command, tmp_path):
    whole, path = MODEL.read_bytes(), tmp_path / "other.mlirbc"
    for damaged in (b"", b"module {}", whole[:40], whole[: len(whole) // 2], whole[:-1], whole * 2):
        path.write_bytes(damaged)
        assert "cannot load" in command.error(2, "check", path)
    path.write_bytes(whole.replace(b"sort_v1", b"sort_v9"))
    assert "the operator sort_v9" in command.error(4, "check", path)
