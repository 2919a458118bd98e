"""The small commands, and what every mistake on the command line leads to."""

import subprocess
import sys

import numpy as np
import pytest
import small_models as models
from small_models import DIGITS, ROOT, SEVEN, save

BATCH = ["--dim", "batch=1"]


@pytest.mark.parametrize(
    ("status", "flags", "words"),
    [
        (2, [], "--dim batch=N"),
        (2, ["--dim", "bacth=1"], "did you mean 'batch'"),
        (2, ["--dim", "batch"], "batch=8"),
        (2, ["--dim", "batch=-1"], "-1"),
        (2, ["--shape", "image=1xx12"], "not a shape"),
        (2, ["--shape", "image=1x1x12x13"], "13"),
        (2, ["--input", f"imgae={SEVEN}"], "did you mean 'image'"),
        (2, ["--input", "image=absent.npy"], "absent.npy"),
        (2, ["--input", SEVEN, "--input", SEVEN], "twice"),
        (2, ["--input", SEVEN, "--dim", "batch=2"], "set to 2"),
        (2, [*BATCH, "--device", "tpu"], "sim, cuda"),
        (2, [*BATCH, "--precision", "int8"], "bf16"),
        (2, [*BATCH, "--target", "gc20O"], "did you mean 'gc200'"),
        (2, [*BATCH, "--frobnicate"], "--frobnicate"),
        (2, [*BATCH, "--devices", "5000"], "from 1 to 4096"),
        (2, [*BATCH, "--target", "pod16", "--devices", 0], "devices"),
        (2, [*BATCH, "--shard", "rows"], "pipeline, tensor, data"),
        (2, [*BATCH, "--weight-budget", "1X"], "a number of bytes"),
        (2, [*BATCH, "--weight-budget", "1.5GiB"], "on a GPU"),
        (2, [*BATCH, "--objective", "speed"], "latency, throughput"),
        (2, [*BATCH, "--state", "digit=image"], "state"),
        (2, [*BATCH, "--report", "-", "--json", "-"], "standard output"),
        (2, [*BATCH, "--report", "out", "--json", "./out"], "cannot both"),
        (2, [*BATCH, "--json", "--verify"], "expected a path"),
        (2, [*BATCH, "--test-data", ""], "expected a path"),
        (2, [*BATCH, "--trace", "nowhere/out.json"], "nowhere"),
        (1, [*BATCH, "--device", "cuda"], "GPU"),
    ],
)
def test_a_wrong_flag(command, status, flags, words):
    assert words in command.error(status, "run", DIGITS, *flags)


@pytest.mark.parametrize("verb", ["check", "run", "inspect"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "m.onnx"),
        (b"", "empty"),
        (DIGITS.read_bytes()[:3000], "m.onnx"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS"),
        (b"PK\x03\x04" + bytes(22) + b"\x10\0\0\0archive/data.pkl", "PyTorch"),
    ],
    ids=["missing", "empty", "truncated", "pointer", "checkpoint"],
)
def test_a_bad_model_file(command, tmp_path, verb, content, words):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    assert words in command.error(2, verb, "m.onnx")


def test_a_result_may_go_to_a_stream_that_is_a_file(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with open(log, "a") as stream:
        words = [models.BUILD / "bin/quadrel", "inspect", DIGITS, "--json", "/dev/stdout"]
        subprocess.check_call(words, stdout=stream)
    assert log.read_text().startswith('earlier\n{\n  "format"')
    assert log.read_text().endswith("Unsupported nothing\n")


def test_flags_for_models_are_refused_with_a_program(command):
    assert "for models" in command.error(2, "check", "--min-devices", "--", "true")


def test_every_unsupported_operator_is_named(command, tmp_path):
    model = save(models.unsupported(), tmp_path / "m.onnx")
    listed = " ".join(command.json("inspect", model)["unsupported"])
    for text in (listed, command.error(4, "run", model), command.error(4, "check", model)):
        assert "Frob" in text
        assert "Twiddle" in text


def test_inspect(command):
    model = command.json("inspect", DIGITS)
    assert [(port["name"], port["shape"]) for port in model["inputs"]] == [
        ("image", ["batch", 1, 12, 12])
    ]
    assert (model["operators"]["Conv"], model["unsupported"]) == (1, [])
    assert "image  f32 [batch, 1, 12, 12]" in command("inspect", DIGITS).stdout


def test_a_name_cannot_steer_the_terminal(command, tmp_path):
    name = "\x1b[2J\x9b0m\r"
    model = save(models.renamed(models.identity("float", "2"), x=name), tmp_path / "m.onnx")
    result = command("run", model)
    for text in (result.stderr, command("inspect", model).stdout):
        assert r"\x1b[2J\x9b0m\x0d" in text
    assert command.json("inspect", model)["inputs"][0]["name"] == name


@pytest.mark.parametrize(
    ("phase", "words"),
    [
        ("graph", "graph."),
        ("fused", "graph."),
        ("tile", "tile."),
        ("codelets", "func"),
        ("cuda", "__global__"),
    ],
)
def test_each_phase_can_be_printed(command, phase, words):
    assert words in command("compile", DIGITS, *BATCH, "--emit", phase).stdout


def test_compile_says_what_it_cannot_do(command, tmp_path):
    assert "-o FILE.qdx" in command.error(2, "compile", DIGITS, *BATCH)
    assert "codelets" in command.error(2, "compile", DIGITS, *BATCH, "--emit", "ptx")
    assert not list(tmp_path.iterdir())


def test_a_printed_target_is_a_target_file(command):
    names = [target["name"] for target in command.json("targets")]
    assert {"gc200", "bow", "c600", "gc2"} <= set(names)
    assert all(name in command("targets").stdout for name in names)
    command("targets", "bow", "--json", "chip.json")
    assert command.json("targets", "chip.json") == command.json("targets", "bow")


def test_help_and_version(command):
    assert "check" in command(status=2).stderr
    assert "--test-data" in command("run", "--help").stdout
    assert command("--version").stdout.startswith("quadrel 0.")
    assert "chek" in command.error(2, "chek", "m.onnx")


def test_a_program_is_checked_with_no_flags_of_models(command):
    for flags in (["--train", "sgd"], ["--new-tokens", "2"]):
        assert "for models" in command.error(2, "check", *flags, "--", "true")


def test_generating_imports_nothing_from_the_current_folder(command, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit(9)")
    command.environment |= {"QUADREL_PYTHON": sys.executable}
    assert "--dim batch=8" in command.error(2, "check", DIGITS, "--batch", "8")


def digit_of(program):
    text = subprocess.check_output([program, DIGITS], text=True)
    return int(text.split()[1])


def test_cpp_builds_against_the_library(command, tmp_path):
    stroke = np.zeros((1, 1, 12, 12), np.float32)
    stroke[..., 2:9, 5] = 1
    [expected], _ = models.reference(DIGITS, {"image": stroke})
    example = ROOT / "examples/cpp"

    flags = command("config", "--cflags", "--libs").stdout.split()
    subprocess.check_call(["clang++-22", example / "RunModel.cpp", *flags, "-o", tmp_path / "a"])
    assert digit_of(tmp_path / "a") == expected

    package = command("config", "--cmake-dir").stdout.strip()
    configure = ["cmake", "-S", example, "-B", tmp_path, "-G", "Ninja", f"-DQuadrel_DIR={package}"]
    subprocess.check_call(configure)
    subprocess.check_call(
        ["cmake", "--build", tmp_path, "--target", "run_model", "train", "train_model"]
    )
    assert digit_of(tmp_path / "run_model") == expected
    trained = subprocess.check_output([tmp_path / "train"], text=True)
    assert trained == "0.00 1.00 2.00 3.00 4.00 5.00 6.00 7.00 after 1 compile\n"
    square = "(float[4] x) => (float y) { e = Sub(x, w)  y = ReduceSumSquare<keepdims = 0>(e) }"
    model = models.save(models.parse(square, w=np.full(4, 2, np.float32)), tmp_path / "loss.onnx")
    losses = subprocess.check_output([tmp_path / "train_model", model, tmp_path / "saved"]).split()
    assert float(losses[-1]) < 0.9 * float(losses[0])


def test_the_library_exports_only_its_interface():
    listing = ["nm", "-DC", "--defined-only", "-j", models.BUILD / "lib/libquadrel.so"]
    symbols = subprocess.check_output(listing, text=True).splitlines()
    assert any(symbol.startswith("quadrel::Session::run") for symbol in symbols)
    public = {"program", "util", "ops", "linear", "nn", "pooling", "bn", "gn", "rng", "collectives"}
    public |= {"core", "lstm", "gru"}
    headers = "".join(path.read_text() for path in (models.ROOT / "include").rglob("*.hpp"))
    for symbol in symbols:
        name = symbol.split("(")[0].split()[-1]
        # The graph API's classes have Poplar's names, and its templates call a few helpers.
        assert name.startswith(("quadrel::", "poplar::", "poplin::")), symbol
        if name.startswith("quadrel::detail::"):
            assert name.split("::")[2].split("[")[0] in headers, symbol
            continue
        # Everything inside is in a namespace of its own, and those are in lower case.
        scopes = name.split("[")[0].split("::")[1:-1]
        assert all(scope[0].isupper() or scope in public for scope in scopes), symbol
