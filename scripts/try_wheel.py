"""Installs a wheel in a new environment, and uses each of its parts. Run it as `./dev wheel`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
MOST_BYTES = 40_000_000
# What every manylinux system has.
SYSTEM = ("ld-linux", "libc.", "libdl.", "libgcc_s.", "libm.", "libpthread.", "libstdc++.", "libz.")
SCRIPT = """import importlib.metadata as metadata, numpy, quadrel
assert "quadrel" in metadata.entry_points(group="torch_dynamo_backends").names
assert metadata.entry_points(group="jax_plugins")["quadrel"].load().initialize
session = quadrel.InferenceSession("digits/model.onnx")
print(session.run(["digit"], {"image": numpy.load("digits/seven.npy")})[0])"""


def require(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(f"the wheel {complaint}")


def try_in(folder: Path, wheel: Path) -> None:
    def output(*command: str | Path) -> str:
        return subprocess.check_output(command, cwd=folder, text=True)

    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    output(sys.executable, "-m", "venv", "venv")
    output("venv/bin/pip", "install", "--quiet", "--disable-pip-version-check", wheel)
    command = "venv/bin/quadrel"
    text = output(command, "run", "digits/model.onnx", "--input", "digits/seven.npy")
    require(text.startswith("digit: i64[1] 7"), f"has a command that printed {text}")
    require(output("venv/bin/python", "-c", SCRIPT) == "[7]\n", "has a module that is wrong")

    package = Path(output(command, "config", "--cmake-dir").strip())
    output("cmake", "-S", "cpp", "-B", "built", "-G", "Ninja", f"-DQuadrel_DIR={package}")
    output("cmake", "--build", "built")
    output("built/run_model", "digits/model.onnx")
    output("built/heat")
    output("venv/bin/python", "-c", "import quadrel.graph, quadrel.jax")

    root = package.parents[2]
    require((root / "_native.pyi").exists() and (root / "py.typed").exists(), "has no stubs")
    for binary in [
        root / "bin/quadrel",
        *root.glob("*.so"),
        *root.glob("lib/*.so"),
        root / "bin/popc",
    ]:
        for line in output("ldd", binary).splitlines():
            is_own = "=>" not in line or str(folder) in line
            require(is_own or line.strip().startswith(SYSTEM), f"needs {line.strip()}")


def main() -> None:
    wheel = Path(sys.argv[1]).resolve()
    size = wheel.stat().st_size
    require(size < MOST_BYTES, f"has {size} bytes")
    with tempfile.TemporaryDirectory() as folder:
        try_in(Path(folder).resolve(), wheel)
    print(f"{wheel.name} works, and has {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
