"""Checks that includes between folders point one way."""

import re
from collections.abc import Iterator
from pathlib import Path

# The first component of an include, and what each folder may name beside itself and the public
# headers. Tests, benchmarks and scripts may include anything.
MAY_INCLUDE = {
    "include": set(),
    "lib": {"Eigen", "unsupported"},
    "onnx-import": {"lib", "onnx", "google"},
    "stablehlo-import": {"lib"},
    "compiler": {"lib", "mlir", "llvm"},
    "runtime": {"lib"},
    "simulator": {"lib", "runtime", "llvm"},
    "session": {
        "lib",
        "onnx-import",
        "stablehlo-import",
        "compiler",
        "runtime",
        "simulator",
        "report",
    },
    "report": {"lib"},
    "tools": {"report"},
    "python": {"pjrt"},
    "pjrt": set(),
    "poplar": {"lib", "compiler", "runtime", "simulator", "report", "session", "llvm"},
    "examples": set(),
}
# Where a folder may see only a part of another.
ONLY_THROUGH = {
    ("session", "onnx-import"): "onnx-import/Model.hpp",
    ("session", "stablehlo-import"): "stablehlo-import/Model.hpp",
    ("poplar", "session"): "session/Options.hpp",
    ("python", "pjrt"): "pjrt/Plugin.hpp",
    ("tools", "report"): "report/pages/",
}
RESTRICTED = set(MAY_INCLUDE).union(*MAY_INCLUDE.values())
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


def is_allowed(folder: str, header: str) -> bool:
    first, slash, _ = header.partition("/")
    if first == "quadrel":
        return True
    if folder == "include":
        return not slash
    if first == "..":
        return False
    if not header.startswith(ONLY_THROUGH.get((folder, first), "")):
        return False
    return first == folder or first not in RESTRICTED or first in MAY_INCLUDE[folder]


def violations(root: Path, files: list[Path]) -> Iterator[str]:
    """A message for each include, in files relative to `root`, that points the wrong way."""
    for file in files:
        folder = file.parts[0]
        if folder not in MAY_INCLUDE:
            continue
        for number, line in enumerate((root / file).read_text().splitlines(), 1):
            match = INCLUDE.match(line)
            if match and not is_allowed(folder, match[1]):
                yield f"{file}:{number}: {folder}/ may not include {match[1]}"
