"""Equal terms all round the same way, so a long float32 sum must be taken in parts."""

import numpy as np
import pytest

import megarray

# Each is the shape of a window, (C, KH, KW), then the filters and the outputs along each side.
LAYERS = {
    "box filter": ((1, 71, 71), 1, 5),
    "tall box filter": ((4, 41, 41), 2, 5),
    "deep": ((4000, 3, 3), 2, 3),
    "deep and wide": ((1000, 1, 1), 20, 6),
    "one pixel": ((60_000, 1, 1), 5, 1),
    "beyond float32": ((300_000, 2, 2), 1, 1),
}


def worst_error(convolve, layer, format):
    """The largest error on flat images, where a sum is as large as its norms allow."""
    (channels, height, width), filters, side = LAYERS[layer]
    axes = (0, 1, 2, 3) if format == "NCHW" else (0, 2, 3, 1)
    levels = np.random.default_rng(0).uniform(1, 2, (2 if channels > 10**4 else 12, 1, 1, 1))
    levels = levels.astype("f4")
    images = levels * np.ones((channels, height + side - 1, width + side - 1), "f4")
    weight = np.full((filters, channels, height, width), 0.1, "f4")
    out = convolve(images.transpose(axes), weight.transpose(axes), format=format)
    exact = levels * np.float64(np.float32(0.1)) * (channels * height * width)
    return np.abs(out / exact - 1).max()


@pytest.mark.paths("tuned", "generic")
@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("layer", LAYERS)
def test_flat_images_meet_the_bound(path, layer, format):
    assert worst_error(lambda *args, **kw: path.call("conv2d", *args, **kw), layer, format) < 2e-5


@pytest.mark.paths("tuned", "generic")
@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("window", "filters"),
    [((640, 1, 1), 40), ((5760, 1, 1), 40), ((64, 3, 3), 3), ((1, 25, 25), 1), ((20_000, 1, 1), 9)],
)
def test_terms_that_each_vanish_beside_a_large_first_one_meet_the_bound(
    path, window, filters, format
):
    """Each product is just under half of the last place of 1, so a plain sum loses all of them."""
    taps = np.full(window, 0.999 * 2.0**-12, "f4")
    taps[0, 0, 0] = 1
    axes = (0, 1, 2, 3) if format == "NCHW" else (0, 2, 3, 1)
    images, weight = (np.stack([taps] * count).transpose(axes) for count in (30, filters))
    out = path.call("conv2d", images.copy(), weight.copy(), format=format)
    assert np.abs(out / np.square(taps, dtype="f8").sum() - 1).max() < 2e-5


@pytest.mark.parametrize(
    ("algorithm", "layer", "format"),
    [
        ("direct", "box filter", "NCHW"),
        ("direct", "tall box filter", "NHWC"),
        ("dots", "deep", "NHWC"),
        ("gemm", "deep", "NCHW"),
        ("gemv", "one pixel", "NHWC"),
        ("planes", "deep and wide", "NCHW"),
    ],
)
def test_each_kernel_meets_the_bound(algorithm, layer, format):
    from tests.cpu.products import forced  # The GPU's tests import this module without llvmlite.

    with forced("conv2d", algorithm):
        assert worst_error(megarray.conv2d, layer, format) < 1.5e-5
