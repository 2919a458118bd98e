"""Files that earlier releases wrote still open. The fixtures are never written again."""

import json

import numpy as np
import pytest
from small_models import ROOT, assert_close

import quadrel

FIXTURES = ROOT / "tests/python/fixtures"


def test_a_saved_model_of_format_1_opens():
    session = quadrel.InferenceSession(FIXTURES / "format-1.qdx")
    x = np.linspace(-1, 1, 2 * 48, dtype=np.float32).reshape(2, 48)
    w = (np.arange(48 * 48, dtype=np.float32).reshape(48, 48) % 7 - 3) / 8
    assert_close(session.run(None, {"x": x}), [np.maximum(x @ w + 0.5, 0)])
    report = quadrel.check(FIXTURES / "format-1.qdx").to_dict()
    assert (report["target"]["name"], report["target"]["tiles"]) == ("small", 6)
    assert report["options"]["dims"] == {"batch": 2}
    assert (report["options"]["streaming"], report["options"]["keep_f32"]) == ("off", "relu*")


def test_a_saved_module_of_format_1_opens():
    session = quadrel.InferenceSession(FIXTURES / "module-1.qdx")
    x = np.linspace(-1, 1, 2 * 48, dtype=np.float32).reshape(2, 48)
    y = np.maximum(x @ ((np.arange(48 * 48, dtype=np.float32).reshape(48, 48) % 7 - 3) / 8), 0)
    for runs in (1, 2):
        found = session.run(["y", "total"], {"x": x, "gain": 2})
        assert_close(
            found, [np.pad(8 * y, [(0, 1), (0, 0)], constant_values=-np.inf), runs * y.sum(0)]
        )


def test_a_target_file_of_format_1_opens(command):
    fields = json.loads((FIXTURES / "target-1.json").read_text())
    assert fields.items() <= command.json("targets", FIXTURES / "target-1.json").items()
    assert (fields["name"], fields["tiles"], fields["clock_hz"]) == ("small", 6, 1.85e9)


def paths_in(value, path=""):
    """Every key of a report, with a list's members under the list's own."""
    if isinstance(value, list):
        return set().union(*(paths_in(member, path) for member in value))
    members = value.items() if isinstance(value, dict) else []
    return {path}.union(*(paths_in(member, f"{path}.{key}") for key, member in members))


def test_a_report_of_format_1_opens_and_its_keys_remain(command):
    old = json.loads((FIXTURES / "report-1.json").read_text())
    new = command.json("check", FIXTURES / "format-1.qdx")
    assert paths_in(old) <= paths_in(new)

    command("check", FIXTURES / "format-1.qdx", "--dim", "batch=64", "--json", "larger.json")
    diff = ["diff", FIXTURES / "report-1.json", "larger.json"]
    changes = {change["name"]: change["before"] for change in command.json(*diff)["changes"]}
    assert (changes["options.dims.batch"], changes["cycles.total"]) == (2, old["cycles"]["total"])
    command(*diff, "--max-regression", "latency_s=5%", status=1)


@pytest.mark.parametrize(
    ("name", "reader"),
    [("target-1.json", ["targets"]), ("report-1.json", ["diff", "copy.json"])],
)
def test_a_later_format_is_refused(command, name, reader):
    fields = json.loads((FIXTURES / name).read_text())
    (command.folder / "copy.json").write_text(json.dumps(fields | {"format": 1}))
    command(*reader, "copy.json")
    (command.folder / "copy.json").write_text(json.dumps(fields | {"format": 2}))
    assert "format 2" in command.error(4, *reader, "copy.json")
