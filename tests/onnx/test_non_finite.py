"""An infinity or a NaN reaches the outputs that read it, and no others."""

import itertools
from typing import Any

import numpy as np
import pytest
from harness import Draw, Fixed, assert_same, check, i64, one_node, run, runtime, seeded

from quadrel import InputError

BAD = (np.inf, -np.inf, np.nan)


def spoilt(draw: Draw, x: np.ndarray) -> np.ndarray:
    x = x.copy()
    x.flat[draw.int(0, x.size - 1)] = draw.pick(*BAD)
    return x


@pytest.mark.parametrize(
    ("size", "stride", "dilation"),
    [(size, stride, 1) for size, stride in itertools.product((1, 2, 3, 4, 5), (1, 2, 3))]
    + [(7, 2, 1), (8, 3, 1), (3, 1, 2), (2, 2, 2), (3, 2, 3), (3, 3, 2)],
)
def test_an_input_of_a_transposed_convolution(size: int, stride: int, dilation: int) -> None:
    draw = Draw(size * stride)
    x, w = draw.floats(3, 2, 6), Fixed(draw.floats(2, 3, size))
    x[0, 0, 0], x[1, 1, 2], x[2, 0, 5] = BAD
    check("ConvTranspose", [x, w], strides=[stride], dilations=[dilation])


@seeded(18)
def test_transposed_convolutions_of_any_form(draw: Draw) -> None:
    rank, groups = draw.pick(1, 2, 2, 3), draw.int(1, 2)
    strides = draw.ints(rank, 1, 3)
    x = draw.floats(2, groups * 2, *draw.ints(rank, 3, 4))
    w = draw.floats(groups * 2, 3, *draw.ints(rank, 1, 5))
    inputs = draw.cycle(
        [spoilt(draw, x), Fixed(w)], [x, Fixed(spoilt(draw, w))], [spoilt(draw, x), spoilt(draw, w)]
    )
    options = {
        "dilations": draw.maybe(draw.ints(rank, 1, 2)),
        "pads": draw.ints(2 * rank, 0, 1),
        "output_padding": [draw.int(0, stride - 1) for stride in strides],
    }
    bias = draw.maybe(Fixed(draw.floats(groups * 3)))
    check("ConvTranspose", [*inputs, bias], strides=strides, group=groups, **options)


def test_a_long_kernel_that_is_an_input_must_be_finite() -> None:
    draw = Draw(0)
    x, w = spoilt(draw, draw.floats(1, 1, 4200)), draw.floats(1, 1, 4001)
    check("ConvTranspose", [x, w], strides=[2])
    with pytest.raises(InputError, match="a weight is infinite or NaN"):
        run(*one_node("ConvTranspose", [x, spoilt(draw, w)], strides=[2]))


def assert_reaches_only_its_readers(op: str, inputs: list[Any], **options: Any) -> None:
    """Spoils each element of input 0, which is one image, in an image of its own.

    ONNX Runtime multiplies by weights of 0 too, so it is only given finite values. The operator is
    linear, and an output reads an element if its response to that element alone is not 0.
    """
    image, *rest = inputs
    alone = np.eye(image.size, dtype=np.float32).reshape(1, image.size, *image.shape)
    is_read = runtime(*one_node(op, [alone, *rest], **options))[0] != 0
    images = np.broadcast_to(image, alone.shape).copy()
    (expected,) = runtime(*one_node(op, [images, *rest], **options))
    assert not is_read.all()
    for bad in (np.inf, np.nan):
        (found,) = run(*one_node(op, [np.where(alone == 1, bad, images), *rest], **options))
        assert_same(~np.isfinite(found), is_read)
        assert_same(found[~is_read], expected[~is_read])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(
    ("scales", "options"),
    [
        ((2, 2), {}),
        ((2, 1), {"coordinate_transformation_mode": "asymmetric"}),
        ((1.8, 1.75), {"coordinate_transformation_mode": "align_corners"}),
        ((2, 4), {"coordinate_transformation_mode": "asymmetric"}),
        ((0.5, 0.5), {"coordinate_transformation_mode": "asymmetric"}),
        ((0.5, 1), {"antialias": 1}),
    ],
    ids=str,
)
def test_resize(mode: str, scales: tuple[float, float], options: dict[str, Any]) -> None:
    inputs = [Draw(0).floats(5, 4), None, Fixed(np.float32([1, 1, *scales]))]
    assert_reaches_only_its_readers("Resize", inputs, mode=mode, **options)


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
def test_grid_sample_on_and_between_pixels(mode: str) -> None:
    grid = Draw(0).integers(-5, 5, 1, 4, 4, 2, dtype=np.float32) / 4
    inputs = [Draw(1).floats(5, 5), grid]
    assert_reaches_only_its_readers("GridSample", inputs, mode=mode, align_corners=1)


def test_roi_align_on_pixels() -> None:
    inputs = [Draw(0).floats(5, 5), np.float32([[0.5, 0.5, 2.5, 2.5], [0, 0, 4, 4]]), i64([0, 0])]
    options = {"output_height": 2, "output_width": 2, "sampling_ratio": 1}
    assert_reaches_only_its_readers("RoiAlign", inputs, **options)


def test_a_deformable_convolution_with_whole_offsets() -> None:
    draw = Draw(0)
    x, w = spoilt(draw, draw.floats(1, 2, 6, 6)), Fixed(draw.floats(3, 2, 2, 2))
    found = run(*one_node("DeformConv", [x, w, np.zeros((1, 8, 5, 5), np.float32)]))
    assert_same(found, runtime(*one_node("Conv", [x, w])))


@seeded(8)
def test_convolutions_keep_groups_and_windows_apart(draw: Draw) -> None:
    groups, depth = draw.cycle((1, 3), (3, 1), (2, 5), (1, 20))
    x = spoilt(draw, draw.floats(2, groups * depth, 9, 9))
    w = Fixed(draw.floats(groups * 2, depth, *draw.ints(2, 1, 3)))
    window = {"strides": draw.ints(2, 1, 3), "dilations": draw.ints(2, 1, 2)}
    check("Conv", [x, w], group=groups, pads=draw.ints(4, 0, 1), **window)


@seeded(7)
def test_operators_that_choose_what_they_read(draw: Draw) -> None:
    x = draw.floats(2, 4, 4)
    x[0, 2, 1], x[1, 1, 3] = np.inf, np.nan
    op, rest, options = draw.cycle(
        ("Trilu", [], {}),
        ("CumSum", [Fixed(i64(1))], {"exclusive": 1}),
        ("Einsum", [], {"equation": "bii->b"}),
        ("AveragePool", [], {"kernel_shape": [2], "pads": [1, 0]}),
        ("Col2Im", [Fixed(i64([3, 3])), Fixed(i64([2, 2]))], {}),
        ("Pad", [Fixed(i64([0, 1, 1, 0, 1, 1]))], {"mode": "reflect"}),
        ("NegativeLogLikelihoodLoss", [i64([[0, 0, 1, 3], [2, 1, 0, 3]])], {"ignore_index": 1}),
    )
    check(op, [x, *rest], **options)


@pytest.mark.parametrize("length", [6, 7, 100])
def test_the_inverse_of_half_a_spectrum_skips_the_parts_that_must_be_zero(length: int) -> None:
    spectrum = Draw(0).floats(1, length // 2 + 1, 2)
    expected = np.fft.irfft(spectrum.view(np.complex64), length, axis=1)
    spectrum[0, [0] if length % 2 else [0, -1], 1] = np.nan
    found = run(*one_node("DFT", [spectrum, Fixed(i64(length))], inverse=1, onesided=1))
    assert_same(found, [expected])
