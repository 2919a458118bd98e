"""Property tests of the com.microsoft operators, against ONNX Runtime, which defines them."""

from typing import Any

import numpy as np
import pytest
from harness import Draw, Fixed, assert_same, check, expect, i64, one_node, run, runtime, seeded

from quadrel import InputError


def padding_mask(draw: Draw, batch: int, queries: int, keys: int) -> np.ndarray | None:
    lengths = draw.integers(1, keys, batch, dtype=np.int32)
    ones = (np.arange(keys) < lengths[:, None]).astype(np.int32)
    return draw.pick(None, lengths, ones, np.repeat(ones[:, None], queries, 1))


def angles(draw: Draw, rows: int, width: int) -> list[Fixed]:
    turns = draw.uniform(0, 6, rows, width // 2)
    return [Fixed(np.cos(turns)), Fixed(np.sin(turns))]


@seeded(4)
def test_attention(draw: Draw) -> None:
    batch, heads, length = draw.ints(3, 1, 3)
    cached = draw.cycle(0, 3)
    inputs = [
        draw.floats(batch, length, 5),
        Fixed(draw.floats(5, 12 * heads) / 2),
        Fixed(draw.floats(12 * heads)),
        padding_mask(draw, batch, length, length + cached),
        draw.floats(2, batch, heads, cached, 4) if cached else None,
        None if cached else draw.maybe(draw.floats(1, heads, length, length)),
    ]
    options = {"num_heads": heads, "unidirectional": draw.flag(), "scale": draw.maybe(0.3)}
    check("com.microsoft.Attention", inputs, outputs=2 if cached else 1, **options)


@seeded(2)
def test_quantised_attention(draw: Draw) -> None:
    inputs = [
        *(draw.any_of(np.uint8, 2, 3, 8), Fixed(draw.any_of(np.uint8, 8, 24)), draw.floats(24)),
        *(np.float32(0.01), draw.uniform(0.002, 0.01, *draw.cycle([], [24]))),
        *(draw.integers(1, 3, 2, dtype=np.int32), np.uint8(120), np.uint8(131)),
    ]
    check("com.microsoft.QAttention", inputs, num_heads=2, unidirectional=draw.flag())


@seeded(6)
def test_multi_head_attention(draw: Draw) -> None:
    batch, heads, queries, keys = draw.ints(4, 1, 3)
    form = draw.cycle("plain", "cached", "cross")
    cached = 2 if form == "cached" else 0
    keys = keys if form == "cross" else queries
    shape = (batch, heads, keys, 4) if form == "cross" else (batch, keys, heads * 4)
    inputs = [
        *(draw.floats(batch, queries, heads * 4), draw.floats(*shape), draw.floats(*shape)),
        draw.maybe(draw.floats(heads * 12)),
        padding_mask(draw, batch, queries, keys + cached),
        draw.maybe(draw.floats(batch, 1, queries, keys + cached)),
        *(draw.floats(batch, heads, cached, 4) for _ in range(2 if cached else 0)),
    ]
    options = {"num_heads": heads, "unidirectional": draw.flag() if form != "cross" else 0}
    check("com.microsoft.MultiHeadAttention", inputs, outputs=3 if cached else 1, **options)


@seeded(6)
def test_group_query_attention(draw: Draw) -> None:
    groups, share = draw.ints(2, 1, 2)
    heads = groups * share
    batch, length, past = draw.cycle((2, 4, 0), (2, 1, 5), (1, 3, 4))
    total = length + past
    ends = draw.integers(1, past, batch) if length == 1 else np.full(batch, total - 1)
    parts = [draw.floats(batch, length, count * 16) for count in (heads, groups, groups)]
    inputs: list[Any] = draw.pick(parts, [np.concatenate(parts, 2), None, None])
    inputs += [draw.floats(batch, groups, past, 16) for _ in range(2)]
    inputs += [ends.astype(np.int32), np.int32(total)]
    rotary = draw.flag()
    inputs += angles(draw, 12, 16) if rotary else [None, None]
    inputs += [None, draw.maybe(draw.floats(batch, heads, length, total))]
    inputs += [draw.maybe(draw.floats(heads))]
    check(
        "com.microsoft.GroupQueryAttention",
        inputs,
        outputs=3,
        num_heads=heads,
        kv_num_heads=groups,
        do_rotary=rotary,
        rotary_interleaved=draw.flag(),
        local_window_size=draw.pick(-1, 2),
        softcap=draw.pick(0.0, 0.0, 2.0),
    )


@pytest.mark.parametrize("window", [-2, 0, 1, 3, 9])
@pytest.mark.parametrize(("length", "past"), [(4, 0), (1, 3), (2, 2)])
def test_group_query_attention_windows(window: int, length: int, past: int) -> None:
    draw = Draw(0)
    inputs = [*draw.floats(3, 1, length, 16), *draw.floats(2, 1, 1, past, 16)]
    inputs += [np.array([length + past - 1], np.int32), np.int32(length + past)]
    options = {"num_heads": 1, "kv_num_heads": 1, "local_window_size": window}
    check("com.microsoft.GroupQueryAttention", inputs, outputs=3, **options)


@seeded(2)
def test_group_query_attention_at_given_positions(draw: Draw) -> None:
    length, past = draw.cycle((3, 0), (1, 4))
    inputs = [*draw.floats(3, 2, length, 16), *draw.floats(2, 2, 1, past, 16)]
    inputs += [np.full(2, length + past - 1, np.int32), np.int32(length + past)]
    inputs += [*angles(draw, 12, 16), draw.integers(0, 8, 2, length)]
    options = {"num_heads": 1, "kv_num_heads": 1, "do_rotary": 1}
    check("com.microsoft.GroupQueryAttention", inputs, outputs=3, **options)


@seeded(4)
def test_rotary_embedding(draw: Draw) -> None:
    x = draw.floats(*draw.cycle((2, 3, 16), (2, 2, 3, 8)))
    places = draw.pick(i64([draw.int(0, 5)]), draw.integers(0, 8, 2, 3))
    options = draw.pick({}, {"num_heads": 2, "rotary_embedding_dim": 4})
    tables = angles(draw, 9, options.get("rotary_embedding_dim", 8))
    check("com.microsoft.RotaryEmbedding", [x, places, *tables], interleaved=draw.flag(), **options)


@seeded(4)
def test_skip_norms(draw: Draw) -> None:
    op, extras = draw.cycle(("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1))
    inputs = [draw.floats(2, 3, 10), draw.floats(*draw.pick((2, 3, 10), (3, 10))), draw.floats(10)]
    inputs += [draw.maybe(draw.floats(10)) for _ in range(extras)]
    check("com.microsoft." + op, inputs, outputs=["y", "", "", "sum"], epsilon=1e-5)


def test_simplified_norm() -> None:
    draw = Draw(0)
    check("SimplifiedLayerNormalization", [draw.floats(2, 3, 10), draw.floats(10)], opset=14)


@seeded(2)
def test_embedding_norm(draw: Draw) -> None:
    inputs = [
        *(draw.integers(0, high, 2, 4, dtype=np.int32) for high in (8, 1)),
        *(Fixed(draw.floats(rows, 6)) for rows in (9, 7, 2)),
        *(draw.floats(6), draw.floats(6), np.int32([[1, 1, 0, 0], [1, 1, 1, 1]])),
        draw.cycle(None, draw.integers(0, 6, 2, 4, dtype=np.int32)),
    ]
    check("com.microsoft.EmbedLayerNormalization", inputs, outputs=2)


@seeded(4)
def test_gelus(draw: Draw) -> None:
    bias = [draw.floats(7)]
    op, rest = draw.cycle(("Gelu", []), ("FastGelu", bias), ("BiasGelu", bias), ("QuickGelu", []))
    check("com.microsoft." + op, [draw.floats(2, 3, 7) * 3, *rest])


@seeded(2)
def test_fused_matmul(draw: Draw) -> None:
    inputs = [draw.floats(3, 3, 3), draw.floats(3, 3, 3)]
    flags = {name: draw.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    check("com.microsoft.FusedMatMul", inputs, alpha=0.5, **flags)


@seeded(6)
def test_matmul_of_packed_bits(draw: Draw) -> None:
    bits, size = draw.cycle(4, 8, 2), draw.pick(16, 32)
    depth, columns = draw.pick(32, 80, 96), draw.int(1, 5)
    blocks = -(-depth // size)
    zeros = [None, Fixed(draw.any_of(np.uint8, columns, -(-blocks * bits // 8)))]
    if bits == 4:
        zeros.append(Fixed(draw.uniform(0, 15, columns, blocks)))
    inputs = [
        draw.floats(2, 3, depth),
        Fixed(draw.any_of(np.uint8, columns, blocks, size * bits // 8)),
        Fixed(draw.floats(columns, blocks)),
        *(draw.pick(*zeros), None, draw.maybe(Fixed(draw.floats(columns)))),
    ]
    check("com.microsoft.MatMulNBits", inputs, K=depth, N=columns, bits=bits, block_size=size)


@seeded(4)
def test_packed_bits_whose_rows_name_their_blocks(draw: Draw) -> None:
    """GPTQ orders rows by their activations, so those that share a scale lie anywhere."""
    depth, columns, size = draw.pick(64, 96), draw.int(1, 5), draw.pick(16, 32)
    blocks = depth // size
    owners = np.int32(draw.rng.permutation(depth) // size)
    inputs = [
        draw.floats(2, 3, depth),
        Fixed(draw.any_of(np.uint8, columns, blocks, size // 2)),
        Fixed(draw.floats(columns, blocks)),
        draw.cycle(None, Fixed(draw.uniform(0, 15, columns, blocks))),
        *(draw.pick(owners, Fixed(owners)), draw.maybe(Fixed(draw.floats(columns)))),
    ]
    check("com.microsoft.MatMulNBits", inputs, K=depth, N=columns, bits=4, block_size=size)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_rows_that_name_their_blocks_and_do_not_fill_the_last(bits: int) -> None:
    """With g_idx, ONNX Runtime's CPU kernel takes only four bits, and drops packed zero points."""

    def unpacked(packed: np.ndarray, count: int) -> np.ndarray:
        return ((packed[..., None] >> np.arange(0, 8, bits)) % 2**bits).reshape(3, -1)[:, :count]

    draw, depth = Draw(bits), 40
    x, scales = draw.floats(2, depth), draw.floats(3, 3)
    packed, owners = draw.any_of(np.uint8, 3, 3, 2 * bits), draw.integers(0, 2, depth, dtype="i")
    zeros = draw.any_of(np.uint8, 3, -(-3 * bits // 8))
    weights = (unpacked(packed, depth) - unpacked(zeros, 3)[:, owners]) * scales[:, owners]
    inputs = [x, *map(Fixed, (packed, scales, zeros, owners))]
    options = {"K": depth, "N": 3, "bits": bits, "block_size": 16}
    expect("com.microsoft.MatMulNBits", inputs, np.float32(x @ weights.T), **options)
    owners[5] = 3
    with pytest.raises(InputError, match="index 3 is out of range"):
        run(*one_node("com.microsoft.MatMulNBits", inputs, **options))


@seeded(2)
def test_gather_of_quantised_blocks(draw: Draw) -> None:
    bits = draw.cycle(4, 8)
    inputs = [
        Fixed(draw.any_of(np.uint8, 7, 48 * bits // 8)),
        draw.integers(-7, 6, 2, 3),
        Fixed(draw.floats(7, 3)),
        draw.maybe(Fixed(draw.any_of(np.uint8, 7, -(-3 * bits // 8)))),
    ]
    check("com.microsoft.GatherBlockQuantized", inputs, bits=bits, block_size=16)


@seeded(3)
def test_integer_products_with_real_results(draw: Draw) -> None:
    a, b = draw.any_of(np.uint8, 3, 9), Fixed(draw.any_of(np.uint8, 9, 4))
    scales, zeros = draw.uniform(0.01, 0.1, 4), draw.any_of(np.uint8, 4)
    scale, zero, bias = np.float32(0.02), np.uint8(100), draw.maybe(draw.floats(4))
    op, inputs = draw.cycle(
        ("DynamicQuantizeMatMul", [draw.floats(3, 9), b, scales, zeros, bias]),
        ("MatMulIntegerToFloat", [a, b, scale, scales, zero, zeros, bias]),
        ("QGemm", [a, scale, zero, b, scales, zeros, draw.integers(-99, 99, 4, dtype=np.int32)]),
    )
    check("com.microsoft." + op, inputs)


@seeded(9)
def test_quantised_forms_of_real_operators(draw: Draw) -> None:
    def operand() -> list[Any]:
        return [draw.any_of(np.uint8, 1, 2, 3, 3), np.float32(1 / 32), draw.any_of(np.uint8)]

    # No result falls on a tie, where the order of the arithmetic would decide.
    result = [np.float32(0.0713), np.uint8(110)]
    softmax = {"opset_": draw.pick(11, 13), "axis": 2}
    window = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1], "channels_last": draw.flag()}
    op, inputs, options = draw.cycle(
        ("QLinearAdd", [*operand(), *operand(), *result], {}),
        ("QLinearMul", [*operand(), *operand(), *result], {}),
        ("QLinearSigmoid", [*operand(), *result], {}),
        ("QLinearLeakyRelu", [*operand(), *result], {"alpha": 0.3}),
        ("QLinearSoftmax", [*operand(), np.float32(1 / 256), np.uint8(0)], softmax),
        ("QLinearWhere", [draw.floats(3, 3) > 0, *operand(), *operand(), *result], {}),
        ("QLinearAveragePool", [*operand(), *result], window),
        ("QLinearGlobalAveragePool", [*operand(), *result], {"channels_last": draw.flag()}),
        ("QLinearConcat", [*result, *operand(), *operand()], {"axis": 1}),
    )
    check("com.microsoft." + op, inputs, **options)


@seeded(3)
def test_fused_convolution(draw: Draw) -> None:
    name, given = draw.cycle(("Relu", None), ("Clip", [0.0, 2.0]), ("HardSigmoid", [0.3, 0.4]))
    inputs = [draw.floats(1, 2, 4, 4), draw.floats(3, 2, 2, 2), draw.floats(3)]
    inputs.append(draw.maybe(draw.floats(1, 3, 3, 3)))
    check("com.microsoft.FusedConv", inputs, activation=name, activation_params=given)


def test_fused_gemm() -> None:
    draw = Draw(0)
    inputs = [draw.floats(2, 3), draw.floats(4, 3), draw.floats(4)]
    check("com.microsoft.FusedGemm", inputs, transB=1, activation="LeakyRelu", activation_alpha=0.2)


def test_gelus_that_onnx_runtime_has_for_gpus_alone() -> None:
    draw = Draw(0)
    x, w, bias = draw.floats(1, 2, 6), draw.floats(6, 6), draw.floats(6)
    (expected,) = runtime(*one_node("Gelu", [x @ w + bias], approximate="tanh"))
    expect("com.microsoft.GemmFastGelu", [x, w, bias], expected)
    left, right = np.split(x + bias, 2, axis=2)
    expect("com.microsoft.BiasSplitGelu", [x, bias], left * runtime(*one_node("Gelu", [right]))[0])


@seeded(2)
def test_matmul_of_bitsandbytes_codes(draw: Draw) -> None:
    depth, columns = draw.pick(21, 48), draw.int(1, 5)
    inputs = [
        draw.floats(2, depth),
        Fixed(draw.any_of(np.uint8, -(-depth * columns // 2))),
        Fixed(draw.floats(-(-depth * columns // 16))),
    ]
    options = {"K": depth, "N": columns, "block_size": 16, "quant_type": draw.cycle(0, 1)}
    check("com.microsoft.MatMulBnb4", inputs, **options)


@seeded(2)
def test_quantised_lstm(draw: Draw) -> None:
    ways = draw.cycle(1, 2)
    each = [ways, *draw.pick([], [12])]
    inputs = [
        draw.floats(draw.cycle(6, 3), 1, 5),
        *(Fixed(draw.integers(-60, 60, ways, depth, 12, dtype=np.int8)) for depth in (5, 3)),
        *(Fixed(draw.floats(ways, 24)), None, None, None, None),
        *[Fixed(draw.uniform(0.005, 0.02, *each)), Fixed(np.zeros(each, np.int8))] * 2,
    ]
    options = {"hidden_size": 3, "direction": draw.cycle("forward", "bidirectional")}
    check("com.microsoft.DynamicQuantizeLSTM", inputs, outputs=3, **options)


def test_quantised_embedding_norm() -> None:
    draw = Draw(0)
    inputs = [
        *(draw.integers(0, high, 2, 4, dtype=np.int32) for high in (8, 1)),
        *(Fixed(draw.any_of(np.uint8, *shape)) for shape in ([9, 6], [7, 6], [2, 6], [6], [6])),
        np.int32([[1, 1, 0, 0], [1, 1, 1, 1]]),
        *(draw.uniform(0.01, 0.1) for _ in range(5)),
        *(draw.any_of(np.uint8) for _ in range(5)),
    ]
    check("com.microsoft.QEmbedLayerNormalization", inputs, outputs=2)


# ONNX Runtime has the rest for GPUs alone, so they are compared with their unfused forms.


def test_group_query_attention_with_norms() -> None:
    draw, op = Draw(0), "com.microsoft.GroupQueryAttention"
    (q, k, v), scales = draw.floats(3, 1, 3, 2, 8), draw.floats(2, 8)
    rest = [v.reshape(1, 3, 16), None, None, np.int32([2]), np.int32(3)]
    normal = [
        (x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale).reshape(1, 3, 16)
        for x, scale in zip((q, k), scales, strict=True)
    ]
    options = {"outputs": 3, "num_heads": 2, "kv_num_heads": 2}
    fused = [q.reshape(1, 3, 16), k.reshape(1, 3, 16), *rest, *[None] * 7, *scales]
    expected = runtime(*one_node(op, [*normal, *rest], **options))
    assert_same(run(*one_node(op, fused, **options)), expected)


@seeded(3)
def test_group_norms_of_images(draw: Draw) -> None:
    x, (gamma, beta, bias) = draw.floats(2, 3, 4, 6), draw.floats(3, 6)
    skip = draw.cycle(None, draw.floats(2, 6), draw.floats(2, 3, 4, 6))
    total = x if skip is None else x + skip.reshape(2, -1, 4 if skip.ndim > 2 else 1, 6) + bias
    unfused = one_node("GroupNormalization", [np.moveaxis(total, 3, 1), gamma, beta], num_groups=2)
    y, silu = np.moveaxis(runtime(*unfused)[0], 1, 3), draw.flag()
    op, rest = ("GroupNorm", []) if skip is None else ("SkipGroupNorm", [skip, bias])
    expected = y / (1 + np.exp(-y)) if silu else y
    expect("com.microsoft." + op, [x, gamma, beta, *rest], expected, groups=2, activation=silu)


def test_channels_last_convolution_and_its_residual() -> None:
    draw = Draw(0)
    x, w, bias = draw.floats(1, 5, 4, 3), draw.floats(2, 3, 2, 3), draw.floats(2)
    (y,) = runtime(*one_node("Conv", [np.moveaxis(x, 3, 1), np.moveaxis(w, 3, 1), bias]))
    y = np.moveaxis(y, 1, 3)
    expect("com.microsoft.NhwcConv", [x, w, bias], y)
    expect("com.microsoft.BiasAdd", [y[0], bias, y[0] * 2], y[0] * 3 + bias)
