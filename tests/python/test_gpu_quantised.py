"""ONNX's quantised operators on a GPU's tensor cores, against ONNX's reference."""

from typing import Any

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from small_models import normal, parse

import quadrel

Case = tuple[onnx.ModelProto, dict[str, Any]]
needs_gpu = pytest.mark.skipif(quadrel.get_device() != "GPU", reason="there is no GPU")
ELEMENTS = ["int8", "uint8", "float8e4m3fn", "float8e5m2"]
PRODUCTS = {
    "MatMul": ((3, 50, 200), (200, 72), 1),
    "Gemm<transB = 1>": ((300, 520), (192, 520), 0),
    "Conv<pads = [1, 1, 1, 1]>": ((2, 48, 12, 11), (64, 48, 3, 3), 0),
    "Conv<strides = [2, 2], pads = [3, 3, 3, 3]>": ((2, 3, 30, 30), (32, 3, 7, 7), 0),
}


def dtype_of(element: str) -> Any:
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, element.upper()))


def codes(element: str, *shape: int, seed: int = 0) -> Any:
    limits = np.iinfo(element)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(element)


def between_quantisers(op: str, element: str) -> Case:
    """With a scale for each channel of the weights, and for uint8 zeros that are not 0."""
    shape, weights, axis = PRODUCTS[op]
    dtype, channels = dtype_of(element), weights[axis]
    zero = 120 if element == "uint8" else 0
    model = parse(
        f"""(float{list(shape)} x) => (float[{", ".join("?" * len(shape))}] y) {{
            q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)
            b = DequantizeLinear<axis = {axis}>(w, scales, zeros)  y = {op}(a, b) }}""",
        w=(np.clip(normal(*weights, seed=1) * 30, -100, 100) + zero).astype(dtype),
        scale=np.array(0.03, np.float32),
        zero=np.array(zero).astype(dtype),
        scales=np.linspace(0.01, 0.03, channels, dtype=np.float32),
        zeros=(zero + np.arange(channels) % (9 if zero else 1)).astype(dtype),
    )
    return model, {"x": normal(*shape)}


def of_integers(op: str, left: str, right: str) -> Case:
    is_matmul = "MatMul" in op
    a = codes(left, *((150, 1000) if is_matmul else (2, 40, 9, 10)))
    b = codes(right, *((1000, 136) if is_matmul else (48, 40, 3, 3)), seed=1)
    constants = {"b": b, "za": codes(left, seed=2), "zb": codes(right, seed=3)}
    arguments, result = "a, b, za, zb", "int32"
    if op.startswith("QLinear"):
        constants |= {"half": np.array(0.5, np.float32), "step": np.array(2048, np.float32)}
        arguments, result = "a, half, za, b, half, zb, step, za", left
    padding = "" if is_matmul else "<pads = [1, 0, 2, 1]>"
    model = parse(
        f"""({left}{list(a.shape)} a) => ({result}[{", ".join("?" * a.ndim)}] y) {{
            y = {op}{padding}({arguments}) }}""",
        **constants,
    )
    return model, {"a": a}


def both_results(case: Case) -> tuple[Any, Any]:
    model, inputs = case
    found = quadrel.InferenceSession(model.SerializeToString(), device="cuda").run(None, inputs)
    return found[0], ReferenceEvaluator(model).run(None, inputs)[0]


def source_of(command: Any, model: onnx.ModelProto, arch: str) -> str:
    onnx.save(model, command.folder / "model.onnx")
    return str(command("compile", "model.onnx", "--emit", "cuda", "--arch", arch).stdout)


@pytest.mark.parametrize(
    ("element", "arch", "instruction"),
    [
        ("int8", "sm_90", "k32.s32.s8.s8"),
        ("uint8", "sm_80", "m16n8k32.row.col.s32.u8.u8"),
        ("float8e4m3fn", "sm_90", "k32.f32.e4m3.e4m3"),
        ("float8e5m2", "sm_90", "encode_f8e5m2(v"),
    ],
)
def test_codes_reach_their_instructions(
    command: Any, element: str, arch: str, instruction: str
) -> None:
    model, _ = between_quantisers("Gemm<transB = 1>", element)
    assert instruction in source_of(command, model, arch)


def test_floats_that_hopper_lacks_are_decoded_first(command: Any) -> None:
    model, _ = between_quantisers("MatMul", "float8e4m3fnuz")
    source = source_of(command, model, "sm_90")
    assert "k32.f32" not in source
    assert "encode_f8e4m3fn(v" not in source


@needs_gpu
@pytest.mark.parametrize("element", ELEMENTS)
@pytest.mark.parametrize("op", PRODUCTS)
def test_a_product_between_quantisers(op: str, element: str) -> None:
    found, expected = both_results(between_quantisers(op, element))
    bound = 3e-4 if "float" in element else 2e-6
    assert np.linalg.norm(found - expected) < bound * np.linalg.norm(expected)


@needs_gpu
@pytest.mark.parametrize("types", [("uint8", "int8"), ("int8", "uint8"), ("uint8", "uint8")])
@pytest.mark.parametrize("op", ["MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"])
def test_products_of_integers_are_exact(op: str, types: tuple[str, str]) -> None:
    found, expected = both_results(of_integers(op, *types))
    if op.startswith("QLinear"):
        # The reference adds the zero point before it rounds, and so breaks ties another way.
        assert np.abs(found.astype(int) - expected).max() <= 1
        assert np.mean(found != expected) < 1e-3
    else:
        np.testing.assert_array_equal(found, expected)


@needs_gpu
def test_a_long_sum_of_8_bit_floats_keeps_its_small_terms() -> None:
    dtype = dtype_of("float8e4m3fn")
    a = np.abs(normal(64, 16384)).astype(dtype)
    model = parse(
        """(float8e4m3fn[64, 16384] a) => (float[64, 64] y) {
            p = Cast<to = 1>(a)  q = Cast<to = 1>(b)  y = MatMul(p, q) }""",
        b=np.abs(normal(16384, 64, seed=1)).astype(dtype),
    )
    np.testing.assert_allclose(*both_results((model, {"a": a})), rtol=1e-3)


@needs_gpu
@pytest.mark.parametrize("scale", [0.0123, 1.9999999, 1e-41, 3e37])
@pytest.mark.parametrize("element", ELEMENTS)
def test_a_quantiser_rounds_as_a_true_division_does(element: str, scale: float) -> None:
    """At the ties between codes, beside them, and beyond the codes' range."""
    dtype = dtype_of(element)
    numbers = np.arange(256).astype(np.uint8).view(dtype).astype(np.float64)
    numbers = np.unique(numbers[np.isfinite(numbers)])
    with np.errstate(over="ignore"):
        ties = ((numbers[1:] + numbers[:-1]) / 2 * scale).astype(np.float32)
        beside = (ties.view(np.int32) + np.arange(-3, 4, dtype=np.int32)[:, None]).view(np.float32)
        x = np.append(beside[np.isfinite(beside)], np.float32([0, -0.0, np.inf, -np.inf, 3e38]))
        steps = np.clip(x / np.float32(scale), numbers[0], numbers[-1])
    model = parse(
        f"""(float[{x.size}] x, float scale) => ({element}[?] y) {{
            y = QuantizeLinear(x, scale, z) }}""",
        z=np.zeros((), dtype),
    )
    session = quadrel.InferenceSession(model.SerializeToString(), device="cuda")
    (found,) = session.run(None, {"x": x, "scale": np.array(scale, np.float32)})
    expected = (steps if "float" in element else steps.round()).astype(dtype)
    np.testing.assert_array_equal(found.view(np.uint8), expected.view(np.uint8))


@needs_gpu
@pytest.mark.parametrize("rows", [5, 1001])
def test_dynamic_quantisation(rows: int) -> None:
    model = parse(
        f"""(float[{rows}, 264] x) => (float[?, ?] y) {{
            q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero)
            wide = Cast<to = 1>(sums)  both = Mul(scale, scales)  y = Mul(wide, both) }}""",
        w=codes("int8", 264, 96),
        scales=np.linspace(0.01, 0.03, 96, dtype=np.float32),
    )
    np.testing.assert_allclose(*both_results((model, {"x": normal(rows, 264) + 1})), rtol=1e-6)


@needs_gpu
@pytest.mark.parametrize(("left", "right"), [("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize("rows", [2, 150])
def test_a_resident_matrix_keeps_its_own_sign(left: str, right: str, rows: int) -> None:
    inputs = {"a": codes(left, rows, 256), "b": codes(right, 256, 128, seed=1)}
    model = parse(
        f"""({left}[{rows}, 256] a, {right}[256, 128] b) => (int32[{rows}, 128] y) {{
            y = MatMulInteger(a, b) }}"""
    )
    session = quadrel.InferenceSession(model, device="cuda", state=["b"])
    expected = inputs["a"].astype(np.int32) @ inputs["b"]
    np.testing.assert_array_equal(session.run(None, inputs)[0], expected)
