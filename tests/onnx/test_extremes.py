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


def assert_halves_match_f32(op: str, inputs: list[Any], **options: Any) -> None:
    """Runs the floats as f16, and compares with ONNX Runtime on the same values in f32."""

    def as_type(dtype: Any) -> list[Any]:
        return [x if x.dtype.kind != "f" else x.astype(np.float16).astype(dtype) for x in inputs]

    expected = runtime(*one_node(op, as_type(np.float32), **options))
    assert np.isfinite(np.float16(expected[0])).all()
    found = run(*one_node(op, as_type(np.float16), **options))
    assert_same(found[0], np.float16(expected[0]), 2e-3)


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
@pytest.mark.parametrize(("mean", "spread"), [(40000, 5000), (1000, 1)])
def test_the_norm_of_a_sum_that_f16_cannot_hold(op: str, mean: float, spread: float) -> None:
    x, skip = Draw(0).floats(2, 2, 3, 64) * spread + mean
    assert_halves_match_f32("com.microsoft." + op, [x, skip, Draw(1).floats(64)])


def test_the_norm_of_embeddings_whose_sum_f16_cannot_hold() -> None:
    draw = Draw(0)
    tokens = [draw.integers(0, 1, 2, 4, dtype=np.int32) for _ in range(2)]
    tables = list(draw.floats(3, 4, 16) * 4000 + 30000)
    inputs = [*tokens, *tables, *draw.floats(2, 16)]
    assert_halves_match_f32("com.microsoft.EmbedLayerNormalization", inputs, outputs=2)


def test_the_group_norm_of_a_sum_that_f16_cannot_hold() -> None:
    x, skip = np.float16(Draw(0).floats(2, 1, 3, 3, 4) * 4000 + 40000)
    total = x.astype(np.float64) + skip
    inputs = [x, np.ones(4, np.float32), np.zeros(4, np.float32), skip]
    found = run(*one_node("com.microsoft.SkipGroupNorm", inputs, groups=1, activation=0))
    assert_same(found, [np.float16((total - total.mean()) / total.std())], 2e-3)


@pytest.mark.parametrize(("op", "signs"), [("Mean", [1] * 40), ("Sum", [1] * 20 + [-1] * 20)])
def test_many_inputs_whose_partial_sums_overflow_f16(op: str, signs: list[int]) -> None:
    draw = Draw(0)
    assert_halves_match_f32(op, [draw.uniform(3e4, 3.1e4, 5) * sign for sign in signs])


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_the_mean_loss_of_more_labels_than_f16_can_count(op: str) -> None:
    draw = Draw(0)
    inputs = [draw.floats(2, 3, 250, 250) - 2, draw.integers(0, 2, 2, 250, 250)]
    assert_halves_match_f32(op, inputs, ignore_index=1)
    assert_halves_match_f32(op, [*inputs, draw.uniform(1, 2, 3)])


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_a_variance_that_f16_cannot_hold(scale: float) -> None:
    x = Draw(0).floats(4, 2, 3, 3) * np.float32(scale)
    assert_halves_match_f32("MeanVarianceNormalization", [x])
    expected = runtime(*one_node("MeanVarianceNormalization", [x]))
    assert_same(run_as_f16("MeanVarianceNormalization", [x]), expected, 3e-3)


@pytest.mark.parametrize(("op", "biases"), [("GRU", [7, 0, 1]), ("LSTM", [-7, 9, 9, 1])])
def test_a_state_that_changes_by_less_than_f16_can_add(op: str, biases: list[float]) -> None:
    weights = np.zeros((1, len(biases), 1), np.float32)
    inputs = [np.zeros((3000, 1, 1), np.float32), weights, weights]
    assert_halves_match_f32(op, [*inputs, np.float32([biases + [0] * len(biases)])], hidden_size=1)


def test_regions_further_along_than_f16_can_count() -> None:
    x = np.arange(3000, dtype=np.float32).reshape(1, 1, 1, -1) % 7
    regions = np.float32([[0, 2050, 0, 2062, 0], [0, 2502, 0, 2510, 0]])
    assert_halves_match_f32("MaxRoiPool", [x, regions], pooled_shape=[1, 5])
    inputs = [x, regions + np.float32([0, 1, 0, 1, 0])]
    expected = runtime(*one_node("MaxRoiPool", inputs, pooled_shape=[1, 5]))
    assert_same(run_as_f16("MaxRoiPool", inputs, pooled_shape=[1, 5]), expected)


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
