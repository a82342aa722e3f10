"""Agreement with other libraries where they define the same operation."""

import cv2
import numpy as np
import pytest
from scipy import fft, ndimage, signal

from tests.support.arrays import random
from tests.support.calls.deformations import homographies, smooth_maps
from tests.support.calls.warp import BORDERS, INTERPOLATIONS, MODES, matrices
from tests.support.compare import assert_matches

SCIPY_BORDERS = {
    "replicate": "nearest",
    "reflect": "reflect",
    "reflect_101": "mirror",
    "wrap": "grid-wrap",
    "constant": "grid-constant",
}


def assert_warp_matches_opencv(path, rng, interp_mode, border_mode):
    image = random(rng, (21, 34, 1), "float32")
    # On OpenCV's grid of 1/32 pixel, and never at a tie, which its nearest breaks another way.
    mat = np.array([[15, 6, -100.5], [-5, 18, 20.5]]) / 16
    expected = cv2.warpAffine(
        image,
        mat,
        (45, 30),
        flags=getattr(cv2, f"INTER_{interp_mode.upper()}") | cv2.WARP_INVERSE_MAP,
        borderMode=getattr(cv2, f"BORDER_{border_mode.upper()}"),
        borderValue=0.25,
    )
    out = path.call("warp_affine", image, mat, (30, 45), border_mode, 0.25, "NHWC", interp_mode)
    assert_matches(out[..., 0], expected, atol=1e-5)


@pytest.mark.paths("generic")
@pytest.mark.parametrize("border_mode", BORDERS)
@pytest.mark.parametrize("interp_mode", INTERPOLATIONS)
def test_every_pair_of_warp_modes_matches_opencv(path, rng, interp_mode, border_mode):
    assert_warp_matches_opencv(path, rng, interp_mode, border_mode)


@pytest.mark.parametrize(("border_mode", "interp_mode"), MODES)
def test_warp_matches_opencv_on_every_path(path, rng, interp_mode, border_mode):
    assert_warp_matches_opencv(path, rng, interp_mode, border_mode)


def test_a_rotated_8_bit_image_is_within_a_level_of_opencv(path, rng):
    image, mat = random(rng, (90, 130, 3), "uint8"), cv2.getRotationMatrix2D((65, 45), 17, 1.1)
    expected = cv2.warpAffine(image, mat, (130, 90))
    out = path.call("warp_affine", image, cv2.invertAffineTransform(mat), (90, 130), "constant")
    assert_matches(out, expected, atol=1)


@pytest.mark.paths("generic")
@pytest.mark.parametrize("border_mode", BORDERS)
def test_linear_warp_matches_scipy(path, rng, border_mode):
    image, (mat,) = random(rng, (21, 34), "float64"), matrices(rng, 1, (21, 34), (30, 45))
    rows_first = mat[::-1][:, [1, 0, 2]]
    expected = ndimage.affine_transform(
        image, rows_first, output_shape=(30, 45), order=1, mode=SCIPY_BORDERS[border_mode], cval=2
    )
    out = path.call("warp_affine", image, mat, (30, 45), border_mode, 2)
    assert_matches(out, expected, atol=1e-12)


@pytest.mark.parametrize(("border_mode", "interp_mode"), MODES)
def test_remap_matches_opencv(path, rng, interp_mode, border_mode):
    image = random(rng, (21, 34), "float32")
    # These lie on OpenCV's grid of 1/32 pixel, and never at a tie.
    map_xy = (rng.integers(-9 * 16, 40 * 16, (30, 45, 2)) / 16 + 1 / 32).astype("float32")
    flag = getattr(cv2, f"INTER_{interp_mode.upper()}")
    border = {"borderMode": getattr(cv2, f"BORDER_{border_mode.upper()}"), "borderValue": 0.25}
    expected = cv2.remap(image, map_xy, None, flag, **border)
    for given in map_xy, (map_xy[..., 0].copy(), map_xy[..., 1].copy()):
        out = path.call("remap", image, given, border_mode, 0.25, "NHWC", interp_mode)
        assert_matches(out, expected, atol=1e-5)


@pytest.mark.parametrize("border_mode", BORDERS)
def test_a_projected_8_bit_image_is_within_a_level_of_opencv(path, rng, border_mode):
    image, (mat,) = random(rng, (90, 130, 3), "uint8"), homographies(rng, 1, (90, 130), (70, 99))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    border = getattr(cv2, f"BORDER_{border_mode.upper()}")
    expected = cv2.warpPerspective(image, mat, (99, 70), flags=flags, borderMode=border)
    out = path.call("warp_perspective", image, mat, (70, 99), border_mode)
    assert_matches(out, expected, atol=1)


@pytest.mark.paths("generic")
@pytest.mark.parametrize("border_mode", BORDERS)
def test_linear_remap_matches_scipy(path, rng, border_mode):
    image, (map_xy,) = random(rng, (21, 34), "float64"), smooth_maps(rng, 1, (21, 34), (30, 45))
    rows_first, mode = [map_xy[..., 1], map_xy[..., 0]], SCIPY_BORDERS[border_mode]
    expected = ndimage.map_coordinates(image, rows_first, order=1, mode=mode, cval=2)
    assert_matches(path.call("remap", image, map_xy, border_mode, 2), expected, atol=1e-12)


def test_an_antialiased_area_warp_matches_opencvs_resize(path, rng):
    image, mat = random(rng, (35, 52), "float32"), [[2.6, 0, 0.8], [0, 3.5, 1.25]]
    out = path.call("warp_affine", image, mat, (10, 20), interp_mode="area", antialias=True)
    assert_matches(out, cv2.resize(image, (20, 10), interpolation=cv2.INTER_AREA), atol=1e-5)


@pytest.mark.parametrize(
    ("conv_mode", "scipy_filter"),
    [("cross_correlation", signal.correlate2d), ("convolution", signal.convolve2d)],
)
def test_conv2d_matches_scipy(path, rng, conv_mode, scipy_filter):
    image, taps = random(rng, (1, 1, 21, 34), "float64"), random(rng, (1, 1, 3, 4), "float64")
    out = path.call("conv2d", image, taps, padding=(2, 3), conv_mode=conv_mode)
    assert_matches(out[0, 0], scipy_filter(image[0, 0], taps[0, 0], mode="full"), atol=1e-13)


def test_pooling_matches_scipy_filters(path, rng):
    image = random(rng, (2, 3, 21, 34), "float32")
    maxima = ndimage.maximum_filter(image, (1, 1, 3, 3), mode="nearest")
    assert_matches(path.call("max_pool2d", image, 3, 1, 1), maxima)
    means = ndimage.uniform_filter(image, (1, 1, 3, 3), mode="constant")
    assert_matches(path.call("avg_pool2d", image, 3, 1, 1, "average"), means, atol=1e-6)


@pytest.mark.parametrize("b", [3, 8])
def test_dct_matches_scipy(path, rng, b):
    image = random(rng, (2, 1, 2 * b, 3 * b), "float64")
    blocks = fft.dctn(image.reshape(2, 2, b, 3, b), axes=(2, 4), norm="ortho")
    expected = blocks.transpose(0, 2, 4, 1, 3).reshape(2, b * b, 2, 3)
    assert_matches(path.call("dct_channel_select", image, block_size=b), expected, atol=1e-13)
    assert_matches(path.call("idct_channel_select", expected, block_size=b), image, atol=1e-13)
