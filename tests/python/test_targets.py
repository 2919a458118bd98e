"""Chips that a file describes: their rates, their functions and their meshes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from small_models import normal, parse

import quadrel

Chip = Callable[..., str]
BF16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
FLOATS_OF_8_BITS = ["float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"]


@pytest.fixture
def chip(tmp_path: Path) -> Chip:
    def describe(**fields: Any) -> str:
        path = tmp_path / f"chip{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps(fields))
        return str(path)

    return describe


def cycles(model: onnx.ModelProto, target: str, **options: Any) -> dict[str, int]:
    return quadrel.check(model, target=target, **options).to_dict()["cycles"]


def run(model: onnx.ModelProto, inputs: dict[str, Any], **options: Any) -> Any:
    return quadrel.InferenceSession(model, device="sim", **options).run(None, inputs)[0]


def codes(random: np.random.Generator, dtype: str, *shape: int) -> Any:
    return random.integers(0, 256, shape, np.uint8).view(dtype)


def product(element: str, side: int, depth: int = 0) -> onnx.ModelProto:
    operands = f"({element}[{side}, {depth or side}] a, {element}[{depth or side}, {side}] b)"
    if element == "int8":
        return parse(f"{operands} => (int32[?, ?] y) {{ y = MatMulInteger(a, b) }}")
    if element in FLOATS_OF_8_BITS:
        return parse(
            f"""{operands} => (float[?, ?] y) {{
                p = Cast<to = 1>(a)  q = Cast<to = 1>(b)  y = MatMul(p, q) }}"""
        )
    return parse(f"{operands} => ({element}[?, ?] y) {{ y = MatMul(a, b) }}")


@pytest.mark.parametrize(
    ("element", "field"),
    [
        ("float", "macs_f32"),
        ("float16", "macs_f16_partials_f32"),
        ("bfloat16", "macs_bf16"),
        ("int8", "macs_i8"),
        ("float8e4m3fn", "macs_f8"),
    ],
)
@pytest.mark.parametrize("rate", [64, 96, 1024])
def test_a_product_runs_at_the_rate_of_its_type(
    chip: Chip, element: str, field: str, rate: int
) -> None:
    ideal = {"matrix_load_bytes_per_cycle": 512, "matrix_pass_cycles": 0, "workers": 1}
    target = chip(tiles=1, tile_bytes=1 << 26, **ideal, **{field: rate})
    assert (
        1 <= cycles(product(element, 256, 4096), target)["compute"] / (256**2 * 4096 / rate) < 1.1
    )


def test_the_c600_multiplies_8_bit_floats_twice_as_fast_as_halves() -> None:
    halves = cycles(product("float16", 2048), "c600", partials="f16")["compute"]
    assert 1.6 < halves / cycles(product("float8e4m3fnuz", 2048), "c600")["compute"] < 2.2


@pytest.mark.parametrize("element", FLOATS_OF_8_BITS)
def test_a_chip_with_8_bit_floats_casts_them_in_one_step(chip: Chip, element: str) -> None:
    model = parse(
        f"""(float[4096] x) => (float[4096] y) {{
            q = Cast<to = {getattr(TensorProto, element.upper())}>(x)  y = Cast<to = 1>(q) }}"""
    )
    twin = parse("(float[4096] x) => (float[4096] y) { q = Floor(x)  y = Neg(q) }")
    assert cycles(model, chip(base="c600", tiles=1)) == cycles(twin, chip(base="c600", tiles=1))
    assert cycles(model, chip(tiles=1))["compute"] > 10 * cycles(twin, chip(tiles=1))["compute"]


def test_a_file_prices_functions_and_names_the_emulated_types(chip: Chip) -> None:
    def exp(element: str, **fields: Any) -> tuple[int, bool]:
        model = parse(f"({element}[4096] x) => ({element}[4096] y) {{ y = Exp(x) }}")
        report = quadrel.check(model, target=chip(tiles=1, **fields)).to_dict()
        return report["cycles"]["compute"], "emulated" in str(report["assumptions"])

    plain = exp("float")[0]
    assert exp("float", pointwise_cycles={"exp": 16}) == (plain + (16 - 6) * 2048, False)
    assert exp("float", scalar_types=["f32"]) == (plain + 6 * 2048, False)
    assert exp("float", emulated_types=["f32"]) == (plain + 6 * (16 * 4096 - 2048), True)
    assert exp("bfloat16")[1]
    assert exp("bfloat16", emulated_types=[]) == exp("float16")


def test_a_sweep_reaches_the_cost_of_a_function(command: Any) -> None:
    onnx.save(
        parse("(float[65536] x) => (float[65536] y) { y = Exp(x) }"), command.folder / "exp.onnx"
    )
    cheap, dear = command.json("check", "exp.onnx", "--sweep", "pointwise_cycles.exp.f32=1,100")
    assert dear["cycles"]["compute"] > 4 * cheap["cycles"]["compute"]


def quantised_case(seed: int) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """A product of integers, each of whose operands and zeros is an input or a weight."""
    random = np.random.default_rng(seed)
    left, right = random.choice(["int8", "uint8"], 2)
    if seed % 2:
        groups, inputs, outputs = (
            random.integers(1, 4),
            random.integers(2, 7),
            random.integers(1, 6),
        )
        pads = ", ".join(map(str, random.integers(0, 3, 4)))
        op = f"ConvInteger<group = {groups}, pads = [{pads}], strides = [1, 2]>"
        shapes = [(2, groups * inputs, 7, 8), (groups * outputs, inputs, 3, 2), ()]
        shapes.append((groups * outputs,) if random.random() < 0.5 else ())
    else:
        m, k, n = random.integers(2, 70, 3)
        op = "MatMulInteger"
        shapes = [(3, m, k), (3, k, n) if random.random() < 0.3 else (k, n), ()]
        shapes.append((n,) if random.random() < 0.5 else ())
    arrays = {
        name: codes(random, dtype, int(np.prod(shape))).reshape(shape)
        for name, dtype, shape in zip(
            ["a", "b", "za", "zb"], [left, right] * 2, shapes, strict=True
        )
    }
    for name in ("za", "zb"):
        if random.random() < 0.25:
            arrays[name][...] = 0
    given = {name: x for name, x in arrays.items() if name == "a" or random.random() < 0.4}
    declared = ", ".join(
        f"{x.dtype}{list(map(int, x.shape)) if x.ndim else ''} {name}" for name, x in given.items()
    )
    unknown = ", ".join("?" * len(shapes[0]))
    text = f"({declared}) => (int32[{unknown}] y) {{ y = {op}(a, b, za, zb) }}"
    return parse(text, **{name: x for name, x in arrays.items() if name not in given}), given


def multiplies_codes(command: Any, model: onnx.ModelProto, target: str, *flags: str) -> bool:
    onnx.save(model, command.folder / "model.onnx")
    fused = command("compile", "model.onnx", "--target", target, "--emit", "fused", *flags).stdout
    products = [line for line in fused.splitlines() if "contract" in line or "convolve" in line]
    return bool(products) and all("encodings" in line for line in products)


@pytest.mark.parametrize("seed", range(24))
def test_products_of_integers_are_exact(command: Any, chip: Chip, seed: int) -> None:
    model, inputs = quantised_case(seed)
    target = chip(base="wormhole", tiles=7)
    assert multiplies_codes(command, model, target)
    expected = ReferenceEvaluator(model).run(None, inputs)[0]
    np.testing.assert_array_equal(run(model, inputs, target=target), expected)


@pytest.mark.parametrize("element", FLOATS_OF_8_BITS)
def test_products_take_every_8_bit_float(command: Any, element: str) -> None:
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, element.upper()))
    model = parse(
        f"""({element}[256, 2] a, {element}[2, 256] b) => (float[256, 256] y) {{
            p = Cast<to = 1>(a)  q = Cast<to = 1>(b)  y = MatMul(p, q) }}"""
    )
    every = np.stack([np.arange(256), np.zeros(256)]).astype(np.uint8).view(dtype)
    assert multiplies_codes(command, model, "c600")
    found = run(model, {"a": every.T.copy(), "b": every}, target="c600")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found, np.outer(*[every[0].astype(np.float32)] * 2))


@pytest.mark.parametrize("precision", ["model", "f16"])
@pytest.mark.parametrize("element", ["int8", "uint8", "float8e4m3fn"])
@pytest.mark.parametrize("op", ["Gemm<transB = 1>", "Conv<pads = [1, 1, 1, 1]>"])
def test_a_product_between_quantisers_takes_their_codes(
    command: Any, op: str, element: str, precision: str
) -> None:
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, element.upper()))
    x, w = (
        (normal(9, 200), normal(12, 200))
        if "Gemm" in op
        else (normal(2, 16, 6, 5), normal(12, 16, 3, 3))
    )
    zero = 120 if element == "uint8" else 0
    model = parse(
        f"""(float{list(x.shape)} x) => (float[{", ".join("?" * x.ndim)}] y) {{
            q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)
            b = DequantizeLinear<axis = 0>(w, scales, zeros)  y = {op}(a, b) }}""",
        w=(np.clip(w * 30, -100, 100) + zero).astype(dtype),
        scale=np.array(1 / 32, np.float32),
        zero=np.array(zero).astype(dtype),
        scales=np.linspace(0.01, 0.03, 12, dtype=np.float32),
        zeros=(np.full(12, zero) + (np.arange(12) if zero else 0)).astype(dtype),
    )
    assert multiplies_codes(command, model, "wormhole", "--precision", precision)
    inputs = {"x": x.astype(np.float16).astype(np.float32)}
    expected = ReferenceEvaluator(model).run(None, inputs)[0]
    found = run(model, inputs, target="wormhole", precision=precision)
    tolerance = {"atol": 1e-4} if precision == "model" else {"atol": 0.02, "rtol": 1e-3}
    np.testing.assert_allclose(found, expected, **tolerance)


def test_qlinear_matmul_takes_8_bit_floats(command: Any) -> None:
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
    a, w = normal(8, 64).astype(dtype), normal(64, 32, seed=1).astype(dtype)
    model = parse(
        """(float8e4m3fn[8, 64] a) => (float8e4m3fn[8, 32] y) {
            y = QLinearMatMul(a, half, zero, w, half, zero, half, zero) }""",
        w=w,
        half=np.array(0.5, np.float32),
        zero=np.array(0).astype(dtype),
    )
    assert multiplies_codes(command, model, "c600")
    expected = (a.astype(np.float32) @ w.astype(np.float32) / 2).astype(dtype)
    for target in ("c600", "gc200"):
        np.testing.assert_array_equal(run(model, {"a": a}, target=target), expected)


def test_a_product_of_widened_bf16_keeps_its_rate_and_its_bits(command: Any) -> None:
    model = parse(
        """(bfloat16[9, 70] a, bfloat16[11, 70] b) => (float[9, 11] y) {
            p = Cast<to = 1>(a)  q = Cast<to = 1>(b)  y = Gemm<transB = 1>(p, q) }"""
    )
    a, b = normal(9, 70).astype(BF16), normal(11, 70, seed=1).astype(BF16)
    assert multiplies_codes(command, model, "wormhole")
    expected = a.astype(np.float64) @ b.astype(np.float64).T
    np.testing.assert_allclose(run(model, {"a": a, "b": b}, target="wormhole"), expected, atol=1e-5)


def test_a_constant_image_with_a_zero_that_the_run_gives() -> None:
    random = np.random.default_rng(0)
    model = parse(
        "(uint8 za) => (int32[1, 4, 4, 4] y) { y = ConvInteger(a, b, za, zb) }",
        a=codes(random, "uint8", 1, 3, 5, 5),
        b=codes(random, "uint8", 4, 3, 2, 2),
        zb=np.array(7, np.uint8),
    )
    inputs = {"za": np.array(3, np.uint8)}
    expected = ReferenceEvaluator(model).run(None, inputs)[0]
    np.testing.assert_array_equal(run(model, inputs, target="wormhole"), expected)


def test_constant_8_bit_floats_with_scales_that_the_run_gives() -> None:
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
    a, b = normal(20, 64).astype(dtype), normal(64, 24, seed=1).astype(dtype)
    model = parse(
        """(float s) => (float[20, 24] y) {
            p = DequantizeLinear(a, s)  q = DequantizeLinear(b, s)  y = MatMul(p, q) }""",
        a=a,
        b=b,
    )
    found = run(model, {"s": np.array(0.5, np.float32)}, target="wormhole")
    np.testing.assert_allclose(found, a.astype(np.float32) @ b.astype(np.float32) / 4, atol=1e-4)


def test_a_huge_scale_and_a_tiny_one_make_up_for_each_other() -> None:
    model = parse(
        """(int8[4, 64] a, int8[64, 4] b) => (float[4, 4] y) {
            p = DequantizeLinear(a, huge)  q = DequantizeLinear(b, tiny)  y = MatMul(p, q) }""",
        huge=np.array(2.0**115, np.float32),
        tiny=np.array(2.0**-115, np.float32),
    )
    random = np.random.default_rng(0)
    a, b = codes(random, "int8", 4, 64), codes(random, "int8", 64, 4)
    found = run(model, {"a": a, "b": b}, target="wormhole")
    np.testing.assert_array_equal(found, a.astype(np.int32) @ b)


def test_scales_that_vary_along_the_sum_stay_before_it(command: Any) -> None:
    model = parse(
        """(int8[4, 8] a, int8[8, 4] b, float[8] s) => (float[4, 4] y) {
            p = Cast<to = 1>(a)  q = DequantizeLinear<axis = 0>(b, s)  y = MatMul(p, q) }"""
    )
    assert not multiplies_codes(command, model, "wormhole")


def test_f16_lowers_bf16_only_where_that_is_quicker() -> None:
    model = product("bfloat16", 1024)
    halves = cycles(product("float16", 1024), "gc200")["compute"]
    assert cycles(model, "gc200", precision="f16")["compute"] < 1.5 * halves
    assert cycles(model, "wormhole", precision="f16") == cycles(model, "wormhole")


@pytest.mark.parametrize(
    "body",
    [
        "p = MatMul(x, w)  q = Relu(p)  y = MatMul(q, w)",
        "p = MatMul(x, w)  q = Mul(p, large)  r = Add(q, p)  y = Mul(r, large)",
        "p = Mul(x, tiny)  q = MatMul(p, w)  y = Mul(q, large)",
        "p = MatMul(x, w)  q = Add(p, mask)  y = Softmax(q)",
        "p = Mul(x, hundred)  q = Mul(p, p)  s = ReduceSum(q)  r = Sqrt(s)  y = Div(p, r)",
    ],
)
def test_f16_keeps_the_range_of_bf16(body: str) -> None:
    constants = {
        "w": normal(48, 48, seed=1) / 7,
        "large": 2.0**24,
        "tiny": 2.0**-30,
        "hundred": 100,
    }
    mask = np.zeros((6, 48))
    mask[0] = mask[1, 5:] = -3e38
    inputs = {"x": normal(6, 48), "mask": mask}

    def case(element: str, dtype: Any) -> tuple[onnx.ModelProto, dict[str, Any]]:
        weights, given = (
            {name: np.array(x).astype(BF16).astype(dtype) for name, x in arrays.items()}
            for arrays in (constants, inputs)
        )
        shape = f"{element}[6, 48]"
        return parse(f"({shape} x, {shape} mask) => ({shape} y) {{ {body} }}", **weights), given

    twin, wide = case("float", np.float32)
    expected = ReferenceEvaluator(twin).run(None, wide)[0]
    found = run(*case("bfloat16", BF16), precision="f16").astype(np.float32)
    np.testing.assert_allclose(found, expected, rtol=0.01, atol=0.002 * np.abs(expected).max())


def test_a_mesh_charges_for_its_hops_and_its_links(chip: Chip) -> None:
    def exchange(**fields: Any) -> int:
        return cycles(product("float16", 512), chip(tiles=256, **fields))["exchange"]

    wide = exchange(mesh_link_bytes_per_cycle=1024)
    assert exchange(mesh_link_bytes_per_cycle=1) > 2 * wide
    assert exchange(mesh_link_bytes_per_cycle=1024, mesh_hop_cycles=100) > wide + 1000
