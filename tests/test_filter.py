"""filter2d: known values, peers, borders at any distance, and weights of any size."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megarray
from megarray import QuantizedArray, YUVImage, quint8
from megarray.generic import tiling
from tests.support.arrays import random
from tests.support.calls.filter import BORDERS, FORMS, random_kernel

SCIPY = dict(zip(BORDERS, ["mirror", "reflect", "nearest", "wrap", "constant"], strict=True))


def test_the_kernel_is_not_flipped_and_an_even_one_leans_back(path):
    impulse = np.pad(np.float32([[1]]), 2)
    out = path.call("filter2d", impulse, [[1, 2, 3], [4, 5, 6]])
    assert_array_equal(out, np.pad([[6, 5, 4], [3, 2, 1]], [(2, 1), (1, 1)]))


def test_a_tuple_is_a_pair_and_a_list_of_rows_is_a_kernel(rng):
    image, (down, across) = random(rng, (9, 9), "float64"), ([1, 2, 1], [-1, 0, 1])
    expected = megarray.filter2d(image, np.outer(down, across))
    columns = np.array(down)[:, None], np.array(across)[:, None]
    for pair in (down, across), columns, [np.array(down), across], [down, [0, *across, 0]]:
        assert_allclose(megarray.filter2d(image, pair), expected, atol=1e-12)
    rows = megarray.filter2d(image, [down, across])
    assert_array_equal(rows, megarray.filter2d(image, np.array([down, across])))


@pytest.mark.parametrize("border_mode", BORDERS)
def test_scipy(path, rng, border_mode):
    ndimage = pytest.importorskip("scipy.ndimage")
    image, kernel = random(rng, (17, 23), "float32"), rng.normal(size=(4, 3))
    expected = ndimage.correlate(image, kernel, mode=SCIPY[border_mode], cval=0.5)
    assert_allclose(path.call("filter2d", image, kernel, border_mode, 0.5), expected, atol=1e-4)


def test_opencv(path, rng):
    cv2 = pytest.importorskip("cv2")
    image, gauss = random(rng, (31, 45, 3), "uint8"), cv2.getGaussianKernel(9, 1.7)
    blurred = path.call("filter2d", image, (gauss, gauss))
    assert_allclose(blurred, cv2.GaussianBlur(np.float32(image), (9, 9), 1.7), atol=0.75)
    edges = path.call("filter2d", image, ([1, 2, 1], [-1, 0, 1]), out_dtype="int16")
    assert_array_equal(edges, cv2.Sobel(image, cv2.CV_16S, 1, 0))
    sharpen = np.float32([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])
    assert_array_equal(path.call("filter2d", image, sharpen), cv2.filter2D(image, -1, sharpen))


@pytest.mark.parametrize("border_mode", BORDERS)
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 1)])
def test_a_kernel_may_be_far_larger_than_the_image(path, rng, border_mode, size):
    kernel = random_kernel(rng, (19, 26), "pair")
    path.check("filter2d", random(rng, (*size, 2), "uint8"), kernel, border_mode, (7, 200))


def test_a_border_value_alone_means_constant(path):
    assert_array_equal(
        path.call("filter2d", np.uint8([[1, 1]]), [[1, 0, 0]], border_val=9), [[9, 1]]
    )


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("gain", [3, 300, 3e4, 3e7])
@pytest.mark.parametrize("form", FORMS)
def test_large_weights_that_cancel_keep_the_bound(path, rng, dtype, gain, form):
    wave = rng.normal(size=(3, 3) if form == "dense" else 3)
    wave = gain * (wave - wave.mean()) + 0.5 / wave.size
    kernel = {"pair": ([0.3, 0.4, 0.3], wave), "outer": np.outer(wave, [0.3, 0.4, 0.3])}
    levels = np.repeat(random(rng, (6, 9), dtype), 5, 0).repeat(5, 1)
    path.check("filter2d", levels, kernel.get(form, wave))


def test_a_quantized_image_is_filtered_as_real_values(path):
    image = QuantizedArray(np.uint8([[100, 100, 110, 110]]), quint8(0.5, 100))
    assert_array_equal(path.call("filter2d", image, [[-1, 1]]).values, [[100, 100, 110, 100]])
    assert_array_equal(path.call("filter2d", image, [[-1, 1]], out_dtype="float32"), [[0, 0, 5, 0]])


@pytest.mark.parametrize("form", FORMS)
def test_a_nan_reaches_the_windows_that_cover_it(path, rng, form):
    image = np.pad(np.float32([[np.nan]]), 9)
    out = path.call("filter2d", image, random_kernel(rng, (3, 3), form, "whole"))
    assert_array_equal(np.isnan(out), np.pad(np.ones((3, 3), bool), 8))


@pytest.mark.parametrize(("weight", "level"), [(np.nan, 0), (np.inf, 255), (-1e300, 0), (0, 0)])
def test_extreme_weights_saturate(path, weight, level):
    assert (path.call("filter2d", np.ones((4, 4), "uint8"), np.full((3, 3), weight)) == level).all()


@pytest.mark.parametrize("border_mode", BORDERS)
@pytest.mark.paths("generic")
def test_tiles_meet_without_seams(path, rng, monkeypatch, border_mode):
    monkeypatch.setattr(tiling, "TILE_ELEMENTS", 200)
    image, kernel = random(rng, (2, 21, 37, 3), "int16"), random_kernel(rng, (4, 5), "dense")
    path.check("filter2d", image, kernel, border_mode, (1, 2, 3))


@pytest.mark.paths("tuned", "generic")
@pytest.mark.parametrize("make", [np.array, np.asarray], ids=["dense", "view"])
def test_no_padded_copy_is_made(path, make):
    image = make(np.broadcast_to(np.float32(1), (3000, 3000)))  # A smaller view may be made dense.
    out = np.empty_like(image, order="C")
    with path.context():
        megarray.filter2d(image[:9, :9], ([1, 2, 1], [1, 2, 1]))
        tracemalloc.start()
        megarray.filter2d(image, ([1, 2, 1], [1, 2, 1]), out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < out.nbytes / 8
    assert (out == 16).all()


def test_a_video_frame_is_told_what_to_do():
    frame = YUVImage.from_nv12(np.zeros((6, 4), "uint8"), standard="bt601", full_range=True)
    with pytest.raises(TypeError, match=r"filter2d: inp cannot be a YUVImage; .*resize\(\)"):
        megarray.filter2d(frame, [[1]])


def test_out_may_not_hold_a_vector_of_the_kernel():
    out = np.ones((4, 4), "float32")
    with pytest.raises(ValueError, match=r"filter2d: out .*kernel"):
        megarray.filter2d(out.copy(), (np.ones(3), out[1]), out=out)
