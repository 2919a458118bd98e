"""Installs Quadrel in a new environment, and uses each of its parts.

`./dev wheel` runs it on the wheel. It also takes whatever else pip does, such as git+file://FOLDER.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx.parser

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
MOST_BYTES = 40_000_000
# What every manylinux system has.
SYSTEM = ("ld-linux", "libc.", "libdl.", "libgcc_s.", "libm.", "libpthread.", "libstdc++.", "libz.")
SCRIPT = """import importlib.metadata as metadata, numpy, quadrel
assert "quadrel" in metadata.entry_points(group="torch_dynamo_backends").names
assert metadata.entry_points(group="jax_plugins")["quadrel"].load().initialize
session = quadrel.InferenceSession("digits/model.onnx")
print(session.run(["digit"], {"image": numpy.load("digits/seven.npy")})[0])
print(*quadrel.Generator("decoder.onnx").generate([1, 2], 4, temperature=0))
training = quadrel.TrainingSession("square.onnx", quadrel.optim.SGD(lr=0.25))
print(*(float(training.step({"x": numpy.ones(2, "f")})) for _ in range(3)))"""
PRINTED = "[7]\n3 6 4 0\n8.0 2.0 0.5\n"
MODELS = {
    # Its next token is the sum of those so far, modulo 8.
    "decoder": """(int64[batch, tokens] input_ids, float[batch, 1, past, 1] past_key_0)
        => (float[batch, 1, 8] logits, float[batch, 1, total, 1] present_key_0)
        <int64[2] odd = {1, 3}, int64[1] time = {2}, float eight = {8},
         float[8] words = {0, 1, 2, 3, 4, 5, 6, 7}> {
        real = Cast<to = 1>(input_ids)  keys = Unsqueeze(real, odd)
        present_key_0 = Concat<axis = 2>(past_key_0, keys)
        sum = ReduceSum<keepdims = 0>(present_key_0, time)  next = Mod<fmod = 1>(sum, eight)
        gap = Sub(words, next)  far = Abs(gap)  logits = Neg(far) }""",
    "square": """(float[2] x) => (float loss) <float[2] w = {3, 3}> {
        gap = Sub(w, x)  loss = ReduceSumSquare<keepdims = 0>(gap) }""",
}


def require(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(f"the package {complaint}")


def try_in(folder: Path, source: str) -> None:
    def output(*command: str | Path) -> str:
        return subprocess.check_output(command, cwd=folder, text=True)

    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    output(sys.executable, "-m", "venv", "venv")
    output("venv/bin/pip", "install", "--quiet", "--disable-pip-version-check", source)
    command = "venv/bin/quadrel"
    text = output(command, "run", "digits/model.onnx", "--input", "digits/seven.npy")
    require(text.startswith("digit: i64[1] 7"), f"has a command that printed {text}")
    for name, graph in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
        onnx.save(model, folder / f"{name}.onnx")
    text = output("venv/bin/python", "-c", SCRIPT)
    require(text == PRINTED, f"has a module that printed {text}")

    package = Path(output(command, "config", "--cmake-dir").strip())
    output("cmake", "-S", "cpp", "-B", "built", "-G", "Ninja", f"-DQuadrel_DIR={package}")
    output("cmake", "--build", "built")
    output("built/run_model", "digits/model.onnx")
    output("built/heat")
    output("venv/bin/python", "-c", "import quadrel.graph, quadrel.jax")

    root = package.parents[2]
    require((root / "_native.pyi").exists() and (root / "py.typed").exists(), "has no stubs")
    if not source.endswith(".whl"):
        return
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
    source = sys.argv[1]
    if source.endswith(".whl"):
        source = str(Path(source).resolve())
        size = Path(source).stat().st_size
        require(size < MOST_BYTES, f"has {size} bytes")
        print(f"The wheel has {size / 1e6:.1f} MB")
    with tempfile.TemporaryDirectory() as folder:
        try_in(Path(folder).resolve(), source)
    print(f"{source} runs a model, generates and trains")


if __name__ == "__main__":
    main()
