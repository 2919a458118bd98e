"""Values and sizes at which the obvious formula for an operator overflows, cancels or rounds."""

from typing import Any

import numpy as np
import pytest
from harness import (
    DEVICE,
    Draw,
    Fixed,
    assert_same,
    check,
    expect,
    i64,
    one_node,
    parse,
    reference,
    run,
    runtime,
)

import quadrel


def run_as_f16(op: str, inputs: list[Any], **attributes: Any) -> list[Any]:
    model, feeds = one_node(op, inputs, **attributes)
    return quadrel.InferenceSession(model, device=DEVICE, precision="f16").run(None, feeds)


@pytest.mark.parametrize("count", [41, 47, 30001])
def test_the_mean_of_ones_is_one(count: int) -> None:
    (mean,) = run(*one_node("ReduceMean", [np.ones(count, np.float32)], keepdims=0))
    assert mean == 1


def test_equal_values_have_no_deviation() -> None:
    x = np.full((30001, 1, 1, 1), 0.8439683, np.float32)
    expect("MeanVarianceNormalization", [x], 0 * x)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 1e-3), (np.float32, 1e-6), (np.float64, 1e-12)]
)
def test_a_variance_that_is_small_beside_the_mean(dtype: Any, tolerance: float) -> None:
    x = (Draw(0).floats(4, 2, 3, 3) + 1000).astype(dtype)
    centred = x - x.mean((0, 2, 3), np.float64, keepdims=True)
    expected = centred / (centred.std((0, 2, 3), keepdims=True) + 1e-9)
    found = run(*one_node("MeanVarianceNormalization", [x]))
    assert_same(found, [expected.astype(dtype)], tolerance)


@pytest.mark.parametrize(("mean", "variance", "scale"), [(30, 0.011, 1), (0, 1e-6, 300)])
def test_batch_norm_of_halves(mean: float, variance: float, scale: float) -> None:
    x = (Draw(0).floats(2, 1, 9) * variance**0.5 + mean).astype(np.float16)
    parameters = [Fixed(np.float16([value])) for value in (scale, 0, mean, variance)]
    model, feeds = one_node("BatchNormalization", [x, *parameters])
    assert_same(run(model, feeds), runtime(model, feeds), 1e-3)


@pytest.mark.parametrize("size", [56, 65])
def test_an_average_whose_sum_overflows_f16(size: int) -> None:
    x, window = np.full((1, 2, size, size), 60, np.float32), {"kernel_shape": [size, size]}
    expect("AveragePool", [x.astype(np.float16)], np.float16(x[..., :1, :1]), **window)
    assert_same(run_as_f16("AveragePool", [x], **window), [x[..., :1, :1]])


@pytest.mark.parametrize(
    ("op", "options"), [("LRN", {"size": 3}), ("LpPool", {"kernel_shape": [3, 3]})]
)
def test_pooled_squares_that_overflow_f16(op: str, options: dict[str, Any]) -> None:
    x = Draw(0).floats(1, 4, 5, 5) * 300
    assert_same(run_as_f16(op, [x], **options), runtime(*one_node(op, [x], **options)), 3e-3)


def test_a_half_that_has_just_overflowed_is_infinite() -> None:
    model = parse("g (float16[3] x) => (y) { p = Add(x, x)  y = IsInf(p) }")
    assert_same(run(model, {"x": np.float16([60000, 3, -60000])}), [np.array([True, False, True])])


def test_the_mean_of_large_unsigned_integers() -> None:
    expect("ReduceMean", [np.uint64([2**63, 2])], np.uint64([2**62 + 1]))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_large_odd_power_keeps_its_sign(dtype: Any) -> None:
    check("Pow", [np.float32([-1, -1, -2]), dtype([2**24 + 1, 2**24 + 2, 3])])


def test_a_pool_that_rounds_up_to_no_window() -> None:
    check("MaxPool", [Draw(0).floats(1, 1, 2)], kernel_shape=[4], strides=[2], ceil_mode=1)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_sampling_far_outside_an_image(mode: str, padding: str) -> None:
    image = Draw(0).floats(1, 1, 4, 4)
    far = np.float32([[[[1e8, 0], [-1e20, 0.3], [0, -np.inf], [np.inf, 3e7]]]])
    options = {"mode": mode, "padding_mode": padding}
    (expected,) = runtime(*one_node("GridSample", [image, far.clip(-9, 9)], **options))
    expect("GridSample", [image, far], expected, **options)


def test_sampling_a_wide_image_at_f16_keeps_the_fractions() -> None:
    inputs = [Draw(0).floats(1, 1, 2, 1500), Draw(1).uniform(-1, 1, 1, 1, 50, 2)]
    assert_same(run_as_f16("GridSample", inputs), runtime(*one_node("GridSample", inputs)), 3e-3)


@pytest.mark.parametrize("size", [[1, 3, 5, 41], [1, 1, 2, 3, 4]])
@pytest.mark.parametrize("aligned", [0, 1])
def test_an_affine_grid_for_one_image(size: list[int], aligned: int) -> None:
    theta = Draw(0).floats(1, len(size) - 2, len(size) - 1)
    check("AffineGrid", [theta, Fixed(i64(size))], align_corners=aligned)


@pytest.mark.parametrize("alpha", [-2.0, 0.5])
def test_celu(alpha: float) -> None:
    check("Celu", [np.float32([-3, -0.5, 0, 2, 20])], reference, alpha=alpha)


def test_an_attention_mask_of_one_key_broadcasts_in_opset_23() -> None:
    q, k, v = Draw(0).floats(3, 1, 2, 3, 4)
    (expected,) = runtime(*one_node("Attention", [q, k, v], opset=23))
    expect("Attention", [q, k, v, np.ones((3, 1), bool)], expected, opset=23)
