"""Files and options as people write them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import small_models as models

import quadrel


def run_on(command, kind, value, name="x.npy"):
    """The arguments that pass a file through a model of this type."""
    model = models.save(models.identity(kind, "n"), command.folder / "m.onnx")
    if name.lower().endswith(".pb"):
        onnx.save_tensor(onnx.numpy_helper.from_array(value), command.folder / name, "protobuf")
    else:
        with open(command.folder / name, "wb") as file:
            (np.save if name.lower().endswith(".npy") else np.savez)(file, value)
    return ["run", model, "--input", name, "-o", "y.npy"]


@pytest.mark.parametrize("name", ["x.npy", "X.NPZ", "X.PB"])
@pytest.mark.parametrize(
    ("kind", "dtype", "value"),
    [
        ("float", np.float32, np.float64([0.1, -0.0, 1e-60, 3e38, -np.inf, np.nan])),
        ("float", np.float32, models.normal(2500).astype(np.float64) / 3),
        ("float", np.float32, np.zeros(0)),
        ("float16", np.float16, np.float64([1 + 2**-11 + 2**-40, 65519])),
        ("bfloat16", ml_dtypes.bfloat16, np.float32([0.1, 1e30])),
        ("double", np.float64, np.float16([0.1, 7])),
        ("int64", np.int64, np.int32([-(2**31), 2**31 - 1])),
        ("int64", np.int64, np.uint64([2**63 - 1])),
        ("int32", np.int32, np.int64([-(2**31), 2**31 - 1])),
        ("uint8", np.uint8, np.int64([0, 255])),
        ("uint64", np.uint64, np.int8([0, 127])),
    ],
)
def test_numbers_of_another_width_are_converted(command, kind, dtype, value, name):
    command(*run_on(command, kind, value, name))
    assert np.load(command.folder / "y.npy").tobytes() == value.astype(dtype).tobytes()


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        ("float", np.float64([1, -1e39]), "element 1 is -1e+39, which does not fit f32"),
        ("float16", np.float32([65520]), "does not fit f16"),
        ("int32", np.int64([0] * 2000 + [2**31]), "element 2000 is 2147483648"),
        ("uint8", np.int8([-1]), "does not fit u8"),
        ("uint64", np.int64([-1]), "does not fit u64"),
        ("int64", np.uint64([2**63]), "does not fit i64"),
        ("int64", np.float32([1]), "expected i64, found f32"),
        ("float", np.uint8([255]), "expected f32, found u8"),
        ("bool", np.uint8([1]), "expected bool, found u8"),
    ],
)
def test_a_value_that_would_change_is_refused(command, kind, value, words):
    message = command.error(2, *run_on(command, kind, value))
    assert "input 'x', from x.npy" in message
    assert words in message


@pytest.mark.parametrize(
    ("option", "plain", "others"),
    [
        ("precision", "f16", ["F16", "FP16", "float16", "half", np.float16, np.dtype("f2")]),
        ("precision", "bf16", ["BF16", "bfloat16", "torch.bfloat16", ml_dtypes.bfloat16]),
        ("precision", "model", ["Model", "f32", "fp32", "Float32", np.float32]),
        ("precision", "tf32", ["TF32"]),
        ("partials", "f16", ["FP16", "half"]),
        ("device", "sim", ["SIM", "cpu", "Simulator"]),
        ("target", "bow", ["Bow", "BOW"]),
        ("streaming", "off", ["OFF", "none", False]),
        ("shard", "pipeline", ["Pipeline"]),
        ("objective", "throughput", ["THROUGHPUT"]),
    ],
)
def test_an_option_has_its_usual_spellings(mlp, option, plain, others):
    def report(value):
        return quadrel.check(mlp, dims={"batch": 1}, **{option: value}).to_dict()

    assert [report(value) for value in others] == [report(plain)] * len(others)


def test_the_options_of_a_gpu_have_theirs(mlp, tmp_path):
    def saved(**options):
        quadrel.compile(mlp, tmp_path / "m.qdx", dims={"batch": 1}, **options)
        return (tmp_path / "m.qdx").read_bytes()

    plain = saved(device="cuda:0", arch="sm_80", weight_budget="512M")
    assert saved(device="CUDA:0", arch="SM80", weight_budget="512mb") == plain
    assert saved(device="gpu:0", arch="8.0", weight_budget="0.5 GiB") == plain


def test_so_have_the_commands_own_flags(command, mlp, tmp_path):
    assert "graph." in command("compile", mlp, "--dim", "batch=1", "--emit", "Graph").stdout
    command("check", mlp, "--shape", "x=1X16", "--require", "fits==True")
    command("check", "--dim", "batch=1", "--", mlp.rename(tmp_path / "M.ONNX"))
    command("bench", "--collective", "AllReduce", "--devices", 2, "--max-bytes", 8)


def test_a_file_comes_before_a_targets_name_in_another_case(command, tmp_path):
    (tmp_path / "BOW").write_text('{"base": "GC2", "tiles": 7}')
    assert command.json("targets", "BOW")["tiles"] == 7
    assert command.json("targets", "Bow")["tiles"] == 1472
