"""YUVImage: its views, its errors, and its colours in `warp_affine`."""

import pickle

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megarray
from megarray import YUVImage, affine, qint8
from tests.support.arrays import random
from tests.support.calls.warp import BORDERS, shift

VIDEO = {"standard": "bt601", "full_range": False}


def flat(shape, *levels, **coding):
    halved = [(side + 1) // 2 for side in shape]
    planes = map(np.full, (shape, halved, halved), np.uint8(levels))
    return YUVImage(*planes, **(VIDEO | coding))


@pytest.mark.parametrize(("full_range", "rgb"), [(True, (119, 40, 10)), (False, (118, 28, 0))])
def test_both_ranges_give_their_colours(path, full_range, rgb):  # CV-CUDA#289
    out = path.call("warp_affine", flat((4, 6), 60, 100, 170, full_range=full_range), shift(0), 2)
    assert_array_equal(out, np.full((2, 2, 3), rgb, "uint8"), strict=True)


def test_the_colour_bars_of_bt709(path):
    bars = np.uint8([[63, 173, 32], [102, 42, 240], [240, 26, 118]])[:, None]
    image = YUVImage(*bars, standard="bt709", full_range=False)
    assert_allclose(path.call("warp_affine", image, shift(0), (1, 3))[0], 255 * np.eye(3), atol=1)


@pytest.mark.parametrize("layout", ["nv12", "i420"])
def test_frames_are_viewed_as_opencv_reads_them(rng, layout):
    frames = rng.integers(16, 235, (2, 9, 10), "uint8")  # Each chroma plane ends inside a row.
    batch = getattr(YUVImage, f"from_{layout}")(frames, **VIDEO, siting="center")
    assert all(np.shares_memory(plane, frames) for plane in (batch.y, batch.u, batch.v))
    assert batch.shape == (2, 6, 10, 3)
    code = getattr(cv2, f"COLOR_YUV2RGB_{layout.upper()}")
    out = megarray.warp_affine(batch, shift(0), (6, 10), interp_mode="nearest")
    assert_allclose(out, [cv2.cvtColor(frame, code) for frame in frames], atol=1)


def test_frames_of_other_libraries_stay_theirs(path, rng):
    frame = random(rng, (12, 8), "uint8")
    for view in (YUVImage.from_nv12, YUVImage.from_i420):
        own, plain = view(path.upload(frame), **VIDEO), view(frame, **VIDEO)
        for name in "yuv":
            assert_array_equal(path.download(getattr(own, name)), getattr(plain, name))


@pytest.mark.parametrize(("siting", "column"), [("left", 4), ("center", 4.5)])
def test_chroma_lies_where_its_siting_says(path, siting, column):
    y, u, v = np.full((8, 8), 128, "uint8"), *np.full((2, 4, 4), 128, "uint8")
    v[1, 2] = 178
    image = YUVImage(y, u, v, standard="bt601", full_range=True, siting=siting)
    out = path.call("warp_affine", image, shift(column, 2.5), 1, out_dtype="float32")
    assert_allclose(out[0, 0, 0], 128 + 1.402 * 50, rtol=1e-6)


@pytest.mark.parametrize("border_mode", BORDERS)
def test_no_border_tints_the_edge_of_the_picture(path, border_mode):
    image = flat((5, 7), 60, 100, 170)
    out = path.call("warp_affine", image, shift(0), (5, 7), border_mode, (0, 255, 0))
    assert_array_equal(out, np.full((5, 7, 3), (118, 28, 0)))


@pytest.mark.parametrize(("border_mode", "period"), [("wrap", 7), ("reflect", 14)])
def test_the_planes_of_an_odd_picture_repeat_together(path, rng, border_mode, period):
    image = YUVImage(*(random(rng, s, "uint8") for s in [(7, 7), (4, 4), (4, 4)]), **VIDEO)
    near, far = (path.call("warp_affine", image, shift(x), 7, border_mode) for x in (0, 5 * period))
    assert_array_equal(near, far)


def test_a_list_may_hold_a_picture_too_small_to_show_its_subsampling(path):
    images = [flat(shape, 60, 100, 170) for shape in [(1, 1), (4, 4), (1, 4), (4, 1)]]
    assert_array_equal(path.call("warp_affine", images, shift(0), 1), [[[[118, 28, 0]]]] * 4)


def test_it_is_pickled_whole(rng):
    image = YUVImage.from_nv12(random(rng, (6, 4), "uint8"), standard="bt709", full_range=True)
    copy, mat = pickle.loads(pickle.dumps(image)), affine.resize(4, 3)
    assert repr(copy) == repr(image)
    assert_array_equal(megarray.warp_affine(copy, mat, 3), megarray.warp_affine(image, mat, 3))


def zeros(*shape, dtype="uint8"):
    return np.zeros(shape, dtype)


PLANES = zeros(4, 6), zeros(2, 3), zeros(2, 3)
QUANTIZED = megarray.QuantizedArray(zeros(4, 6, dtype="int8"), qint8(1))


@pytest.mark.parametrize(
    ("planes", "coding", "error", "message"),
    [
        (PLANES, {"standard": "bt2020"}, ValueError, "standard must be one of 'bt601', 'bt709'"),
        (PLANES, {"full_range": "tv"}, TypeError, "full_range must be True or False"),
        (PLANES, {"full_range": None}, TypeError, "full_range must be True or False"),
        (PLANES, {"siting": "top"}, ValueError, "siting must be one of 'left', 'center'"),
        ((zeros(4, 6, dtype="uint16"), *PLANES[1:]), {}, TypeError, "y must be a uint8 array"),
        ((QUANTIZED, *PLANES[1:]), {}, TypeError, "y must be a uint8 array"),
        ((*PLANES[:2], None), {}, TypeError, "v must be a uint8 array, got None"),
        ((*PLANES[:2], zeros(4, 3)), {}, ValueError, r"both be \(4, 6\) or \(4, 3\) or \(2, 3\)"),
        ((zeros(5, 7), *PLANES[1:]), {}, ValueError, r"or \(3, 4\); got \(2, 3\)"),
        ((zeros(0, 6),) * 3, {}, ValueError, "at least one pixel"),
        ((zeros(6),) * 3, {}, ValueError, r"y must have shape \(H, W\) or \(N, H, W\)"),
    ],
)
def test_bad_planes_and_codings_are_named(planes, coding, error, message):
    with pytest.raises(error, match=f"YUVImage: .*{message}"):
        YUVImage(*planes, **(VIDEO | coding))


@pytest.mark.parametrize("shape", [(7, 4), (6, 5), (24,), (0, 4)])
@pytest.mark.parametrize("view", ["from_nv12", "from_i420"])
def test_a_frame_of_the_wrong_shape_is_refused(view, shape):
    with pytest.raises(ValueError, match=rf"YUVImage\.{view}: frame must have shape"):
        getattr(YUVImage, view)(zeros(*shape), **VIDEO)


def test_a_list_holds_one_kind_of_picture():
    first = flat((4, 4), 1, 2, 3)
    for images in ([first, zeros(4, 4, 3)], [zeros(4, 4, 3), first]):
        with pytest.raises(TypeError, match=r"warp_affine: .* must all be YUVImage or none"):
            megarray.warp_affine(images, shift(0), 2)
    for other in (flat((4, 4), 1, 2, 3, full_range=True), YUVImage(*zeros(3, 4, 4), **VIDEO)):
        with pytest.raises(ValueError, match="one standard, range, siting and subsampling"):
            megarray.warp_affine([first, other], shift(0), 2)


def test_a_plane_that_was_reshaped_afterwards_is_refused():
    image = flat((4, 4), 1, 2, 3)
    image.u.resize((1, 4), refcheck=False)
    with pytest.raises(ValueError, match="reshaped in place"):
        megarray.warp_affine(image, shift(0), 2)
