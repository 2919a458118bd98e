"""ONNX's backend suite, on the simulator."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/operators.md"


def test_the_suite_passes_as_the_operators_page_says(tmp_path: Path) -> None:
    page = Path(shutil.copy(PAGE, tmp_path))
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("suite.py"), "--page", page],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    passed, total = map(int, re.search(r"(\d+) of (\d+) cases passed", result.stdout).groups())
    assert passed >= 0.95 * total
    assert page.read_text() == PAGE.read_text(), "the page is stale: run the command in its marker"
