"""The examples in the README and the manual run, and their links lead somewhere."""

import re
import shlex
import sys

import pytest
from small_models import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = [
    page
    for page in PAGES
    if page.stem in ("README", "command-line", "python", "reports", "formats", "functions")
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_examples_run(page, command, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    # An example takes its place, which is undone afterwards.
    monkeypatch.setitem(sys.modules, "onnxruntime", sys.modules["onnxruntime"])
    lines = re.findall(r"^quadrel (.*examples/.*)", "".join(blocks(page, "sh")), re.MULTILINE)
    scripts = blocks(page, "python")
    assert lines or scripts
    for line in lines:
        command(*shlex.split(line, comments=True))
    for script in scripts:
        exec(script, {})


def test_the_manual_has_every_flag(command):
    manual = "".join(page.read_text() for page in PAGES)
    for name in re.findall(r"^  ([a-z]+) ", command("--help").stdout, re.MULTILINE):
        for flag in re.findall(r"--[a-z][\w-]*", command(name, "--help").stdout):
            assert re.search(rf"{flag}(?![\w-])", manual), f"{name} {flag}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\((docs/[^)]*)\)", PAGES[0].read_text(), re.MULTILINE)
    assert sorted(ROOT / name for name in listed) == PAGES[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\w\]\(([\w./-]+)[#)]", page.read_text()):
        assert (page.parent / link).exists(), link
