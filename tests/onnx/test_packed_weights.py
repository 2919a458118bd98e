"""Weights of a few bits stay packed on the device."""

from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import DEVICE, graph_of

import quadrel


def weight_bytes(model: onnx.ModelProto, **options: Any) -> int:
    kinds = quadrel.check(model, **options).to_dict()["memory"]["fullest_tile"]
    return next(kind["bytes"] for kind in kinds if kind["name"] == "weights")


def run(model: onnx.ModelProto, x: np.ndarray, **options: Any) -> np.ndarray:
    return quadrel.InferenceSession(model, device=DEVICE, **options).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    ("dtype", "axis", "has_zeros"),
    [
        (ml_dtypes.int4, 0, False),
        (ml_dtypes.uint4, 1, True),
        (np.int8, 0, True),
        (ml_dtypes.int2, 0, True),
    ],
)
def test_a_matrix_dequantised_in_blocks(dtype: Any, axis: int, has_zeros: bool) -> None:
    rng, limits = np.random.default_rng(0), ml_dtypes.iinfo(dtype)
    depth, columns = 1000, 1500
    codes, zeros = (rng.integers(limits.min, limits.max + 1, (n, columns)) for n in (depth, 32))
    scales, x = rng.random((32, columns), np.float32), rng.random((2, depth), np.float32) - 0.5
    matrix = (codes - zeros.repeat(32, 0)[:depth] * has_zeros) * scales.repeat(32, 0)[:depth]
    stored = {"w": codes.astype(dtype), "s": scales, "z": zeros.astype(dtype)}
    stored = {name: one.T if axis else one for name, one in [*stored.items()][: 2 + has_zeros]}
    nodes = f"d = DequantizeLinear<axis={axis}, block_size=32>({', '.join(stored)})\n"
    nodes += "y = Gemm<transB=1>(x, d)" if axis else "y = MatMul(x, d)"
    model, expected = graph_of(nodes, {"x": x}, **stored), x @ matrix
    model.opset_import[0].version = 25
    np.testing.assert_allclose(run(model, x), expected, atol=1e-5 * abs(expected).max())
    packed = matrix.size * (limits.bits / 8 + 5 / 32) / 1472
    assert weight_bytes(model) < 1.6 * packed


@pytest.mark.parametrize(("weights", "bits", "block"), [("int8", 8, 64), ("int4", 4, 32)])
def test_weights_are_quantised_at_load(weights: str, bits: int, block: int) -> None:
    """A table that is also the last matrix, as in a language model."""
    table = np.random.default_rng(0).standard_normal((3000, 512), np.float32)
    table[7] = 0
    x = np.array([7, 2999, 12])
    model = graph_of("rows = Gather(w, x) y = Gemm<transB=1>(rows, w)", {"x": x}, w=table)

    blocks, most = table.reshape(-1, block), np.float32(2**bits - 1)
    low, high = (
        np.minimum(blocks.min(1, keepdims=True), 0),
        np.maximum(blocks.max(1, keepdims=True), 0),
    )
    steps = np.where(high > low, (high - low) / most, 1)
    zeros = np.round(-low / steps)
    rounded = (np.clip(np.round(blocks / steps) + zeros, 0, most) - zeros) * steps
    assert (abs(rounded - blocks) <= steps * 0.501).all()
    rounded = rounded.reshape(table.shape)
    np.testing.assert_allclose(run(model, x, weights=weights), rounded[x] @ rounded.T, atol=2e-3)
    assert weight_bytes(model, weights=weights) < (bits + 2) / 32 * 1.3 * weight_bytes(model)
