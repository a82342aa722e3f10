"""resize: known values, extreme sizes, boxes, and what it does not plan."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megarray
from megarray import QuantizedArray, YUVImage, affine, qint8, quint8
from megarray.dispatch import cache
from megarray.generic.resize import passes
from tests.support.arrays import AWKWARD, awkward, random
from tests.support.calls.resize import FILTERS
from tests.support.compare import assert_matches
from tests.support.process import run_python

SMOOTH = FILTERS[1:]
HOST = pytest.mark.paths("tuned", "generic", "cuda")


def test_shrinking_does_not_alias(path):  # pytorch/vision#2950
    stripes = np.tile(np.uint8([255, 0, 0, 0, 0, 0, 0, 0]), (4, 240))
    assert set(path.call("resize", stripes, (2, 224))[:, 2:-2].flat) <= {32, 33}


@pytest.mark.parametrize(("size", "outputs"), [(128, 160), (6, 9), (14, 49), (1000, 300)])
def test_nearest_breaks_ties_exactly(path, size, outputs):  # opencv#28653
    out = path.call("resize", np.arange(size)[None] + 2**53, (1, outputs), "nearest")
    assert_array_equal(out[0] - 2**53, (2 * np.arange(outputs) + 1) * size // (2 * outputs))


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("interp_mode", ["linear", "lanczos3"])
def test_bars_do_not_bleed_into_the_picture(path, interp_mode, antialias):  # yolort#395
    options = {"letterbox": True, "border_val": 114, "antialias": antialias}
    out = path.call("resize", np.full((240, 320), 255, "uint8"), 640, interp_mode, **options)
    expected = np.pad(np.full((480, 640), 255, "uint8"), [(80, 80), (0, 0)], constant_values=114)
    assert_matches(out, expected)


def test_transparent_pixels_leave_no_dark_fringe(path):  # Pillow#66
    out = path.call("resize", np.uint8([[[255] * 4, [0] * 4]]), (1, 4), alpha=True)
    assert_array_equal(out[0], [[255] * 4, [255, 255, 255, 191], [255, 255, 255, 64], [0] * 4])


def test_a_colour_is_zero_where_its_opacity_rounds_to_zero(path):
    row = np.uint8([[[200, 1]] + [[90, 0]] * 7])
    assert_array_equal(path.call("resize", row, 1, "area", alpha=True), [[[0, 0]]])
    unrounded = path.call("resize", row, 1, "area", alpha=True, out_dtype="float32")
    assert_allclose(unrounded, [[[200, 1 / 8]]], rtol=1e-6)


@pytest.mark.parametrize(("full_range", "rgb"), [(True, (119, 40, 10)), (False, (118, 28, 0))])
def test_both_video_ranges_give_their_colours(path, full_range, rgb):  # CV-CUDA#289
    frame = np.uint8([[60] * 8] * 6 + [[100, 170] * 4] * 3)
    image = YUVImage.from_nv12(frame, standard="bt601", full_range=full_range)
    assert_array_equal(path.call("resize", image, (4, 29)), np.full((4, 29, 3), rgb))


@HOST
@pytest.mark.parametrize("interp_mode", FILTERS)
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_flat_image_stays_flat(path, dtype, interp_mode):
    for level in (1, np.iinfo(dtype).max - 1, np.iinfo(dtype).max):
        for size, out_shape in [((37, 53), (11, 170)), ((3001, 2), (2, 7)), ((1, 1), (5, 40))]:
            out = path.call("resize", np.full(size, level, dtype), out_shape, interp_mode)
            assert_matches(out, np.full(out_shape, level, dtype))


@HOST
@pytest.mark.parametrize("interp_mode", ["linear", "lanczos4", "area"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_a_thousandfold_either_way(path, rng, dtype, interp_mode):
    for size, out_shape in [((3, 3000), (3, 3)), ((2000, 2), (2, 9)), ((1, 2), (5, 2000))]:
        path.check("resize", random(rng, (*size, 3), dtype), out_shape, interp_mode)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("interp_mode", FILTERS)
def test_its_own_size_returns_the_image_with_its_gaps(path, rng, interp_mode, antialias):
    image = random(rng, (9, 21), "float32")
    image[2, 3], image[8, 20], image[5, 0] = np.nan, np.inf, -np.inf
    assert_matches(path.call("resize", image, (9, 21), interp_mode, antialias=antialias), image)


@pytest.mark.parametrize("interp_mode", SMOOTH)
@pytest.mark.parametrize("out_shape", [(8, 10), (48, 120)])
def test_a_nan_reaches_only_the_outputs_that_weigh_it(path, rng, out_shape, interp_mode):
    image = random(rng, (24, 40, 3), "float32")
    image[7, 30, 1] = np.nan
    assert np.isnan(path.check("resize", image, out_shape, interp_mode)).any()


def test_the_largest_floats_do_not_overflow(path):
    image = np.full((40, 400), 3e38, "float32")
    assert_allclose(path.call("resize", image, (3, 5)), np.full((3, 5), 3e38), rtol=1e-5)


@pytest.mark.parametrize("interp_mode", FILTERS)
def test_boxes_outside_tiny_and_vast(path, rng, interp_mode):
    boxes = [
        [-9.5, -3, 11, 30.25],
        [100, 0, 120, 9],
        [-30, -30, 0, 0],
        [4.5, 3.5, 4.5 + 1e-9, 3.5 + 1e-9],
        [0, 0, 1e-300, 1e-300],
        [-(2**31), -(2**31) + 2, 2**31, 2**31],
    ]
    image, options = random(rng, (12, 17, 3), "float32"), {"border_val": (7, 8, 9)}
    out = path.check("resize", image, (5, 7), interp_mode, boxes=boxes, **options)
    assert_array_equal(out[1:3], np.full((2, 5, 7, 3), (7, 8, 9)))
    assert np.abs(out[3:5]).max() < 2
    path.check("resize", image, 7, interp_mode, boxes=[0, 0, 1e-6, 12], letterbox=True, **options)


def test_a_box_sees_past_its_edges_and_a_slice_does_not(path):
    row = np.float32([[100, 0, 0, 0, 0, 100]])
    assert path.call("resize", row, (1, 2), boxes=[1, 0, 5, 1]).tolist() == [[12.5, 12.5]]
    assert path.call("resize", row[:, 1:5], (1, 2)).tolist() == [[0, 0]]


@pytest.mark.parametrize("interp_mode", ["linear", "cubic", "lanczos4"])
def test_without_antialiasing_it_is_the_warp(path, rng, interp_mode):
    image, boxes = random(rng, (90, 70, 3), "float32"), [[0, 0, 70, 90], [3.5, 20, 9, 88]]
    out = path.call("resize", image, (13, 31), interp_mode, boxes=boxes, antialias=False)
    mats = affine.crop(boxes, (13, 31))
    warped = path.call("warp_affine", image, mats, (13, 31), interp_mode=interp_mode)
    assert_allclose(out, warped, atol=1e-5)


def test_a_letterbox_lies_where_its_matrix_says(path):
    for shape in [(33, 50), (50, 33), (1, 300), (7, 7)]:
        out = path.call("resize", np.ones(shape, "uint8"), (45, 64), letterbox=True)
        mat = affine.resize(shape, (45, 64), letterbox=True)
        shown = megarray.warp_affine(
            np.ones(shape, "uint8"), mat, (45, 64), "constant", 0, "NHWC", "nearest"
        )
        assert_matches(out, shown)


@pytest.mark.parametrize(
    ("inp", "options", "shape"),
    [
        ((5, 6), {}, (2, 3)),
        ((5, 6), {"out_format": "NCHW"}, (1, 2, 3)),
        ((5, 6, 1), {"boxes": (0, 0, 1, 1)}, (2, 3, 1)),
        ((5, 6), {"boxes": [(0, 0, 1, 1)]}, (1, 2, 3)),
        ((5, 6), {"box_idx": [0, 0]}, (2, 2, 3)),
        ((4, 5, 6, 1), {"boxes": [(0, 0, 1, 1)]}, (4, 2, 3, 1)),
        ((4, 5, 6, 1), {"boxes": (0, 0, 1, 1), "box_idx": [3, 3]}, (2, 2, 3, 1)),
        ((5, 6, 3), {"boxes": []}, (0, 2, 3, 3)),
        ((5, 6, 3), {"boxes": np.zeros((0, 4)), "letterbox": True}, (0, 2, 3, 3)),
        ((4, 5, 6, 3), {"boxes": [], "box_idx": []}, (0, 2, 3, 3)),
        ((4, 5, 6, 3), {"boxes": []}, (0, 2, 3, 3)),
        ((0, 5, 6, 3), {"boxes": (0, 0, 1, 1)}, (0, 2, 3, 3)),
        ((1, 5, 6, 0), {}, (1, 2, 3, 0)),
    ],
)
def test_the_results_axes(path, inp, options, shape):
    out = path.call("resize", np.ones(inp, "uint8"), (2, 3), **options)
    assert_matches(out, np.ones(shape, "uint8"))


@HOST
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_boxes(path, rng, kind):
    boxes = awkward(np.array([[0, 1, 9, 7], [2, 2, 5, 8]], "float64"), kind)
    box_idx = awkward(np.array([2, 1]), kind)
    path.check("resize", random(rng, (3, 9, 9, 3), "uint8"), 4, boxes=boxes, box_idx=box_idx)


def test_boxes_in_a_small_integer_type_do_not_wrap(path, rng):
    image = random(rng, (120, 120), "uint8")
    path.check("resize", image, 5, boxes=np.int8([-100, -100, 110, 110]))


@pytest.mark.parametrize("kind", ["array", "list", "tensor", "yuv", "big_endian"])
def test_new_sizes_and_boxes_are_not_planned(rng, kind):
    def call(height, width):
        inp = random(rng, (3 * height, 2 * width, 3), "uint16" if kind == "big_endian" else "uint8")
        if kind == "tensor":
            inp = pytest.importorskip("torch").from_numpy(inp)
        elif kind == "yuv":
            inp = YUVImage.from_nv12(inp[..., 0], standard="bt709", full_range=False)
        elif kind != "array":
            inp = [inp, inp[1:]] if kind == "list" else awkward(inp, kind)
        megarray.resize(inp, 8, boxes=[[0, 0, width, height], [1, 1, 2, height]])

    cache.forget_calls()
    for size in [(2, 2), (50, 3), (9, 100)]:
        call(*size)
    assert (len(cache.RECENT), cache.planned.cache_info().misses) == (1, 1)


def test_new_sizes_and_boxes_compile_nothing():
    code = """
        import llvmlite.binding as llvm, numpy as np, megarray

        def call(height, width, box):
            megarray.resize(np.zeros((height, width, 3), "uint8"), 32, boxes=box, std=255)

        call(50, 60, (1, 2, 40, 45))
        llvm.parse_assembly = None  # Compiling would now raise.
        for height, width in (1, 1), (32, 32), (7, 900), (2000, 1500):
            for box in (0, 0, width, height), (-3.5, 0.25, 2, 9 * height):
                call(height, width, box)
        print("done")
    """
    assert run_python(code, MEGARRAY_THREADS="1") == "done"  # Worker threads have code too.


@pytest.mark.parametrize(
    ("size", "out_shape", "interp_mode"),
    [
        ((3000, 4000), (3, 4), "linear"),
        ((1, 6_000_000), 1, "area"),
        ((2, 3), (2000, 3000), "linear"),
        ((3, 300_000), (3000, 30), "linear"),
        ((300_000, 3), (30, 3000), "lanczos3"),
    ],
)
@pytest.mark.parametrize("kernels", [False, True])
def test_scratch_memory_is_bounded(kernels, size, out_shape, interp_mode):
    image = np.full(size, 9, "uint8")
    tracemalloc.start()
    try:
        with megarray.config_context(kernels=kernels):
            out = megarray.resize(image, out_shape, interp_mode)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak - out.nbytes < 50 * 2**20
    assert (out == 9).all()


@pytest.mark.parametrize("interp_mode", ["linear", "area"])
@pytest.mark.parametrize("flip", [1, -1])
def test_shrinking_one_way_and_enlarging_the_other(path, rng, flip, interp_mode):
    image = random(rng, (*(3, 700)[::flip], 2), "float32")
    path.check("resize", image, (400, 5)[::flip], interp_mode)


@pytest.mark.parametrize("flip", [1, -1])
def test_the_array_api_path_shrinks_before_it_enlarges(flip):
    image, out_shape = np.ones((4, 4000)[::flip], "uint8"), (4000, 4)[::flip]
    with mock.patch.object(passes, "_pass", wraps=passes._pass) as one_pass:
        with megarray.config_context(kernels=False):
            megarray.resize(image, out_shape)
    calls = (call.args[:3] for call in one_pass.call_args_list)
    terms = sum(x.size // x.shape[axis] * table.indices.size for x, table, axis in calls)
    assert terms < 10 * image.size


@pytest.mark.parametrize("options", [{"interp_mode": "nearest"}, {"antialias": False}])
def test_point_sampling_reads_only_what_it_needs(options):
    image = np.broadcast_to(np.uint8([1, 2, 3]), (10**6, 10**6, 3))
    with megarray.config_context(kernels=False):
        assert_array_equal(megarray.resize(image, 4, **options), image[:4, :4])


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


GREY = YUVImage(*ones(3, 4, 4, dtype="uint8"), standard="bt601", full_range=True)
BOX = [0, 0, 2, 2]
LEVELS = ones(5, 5, 2, dtype="uint8")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"boxes": [BOX, [3, 0, 1, 2]]}, ValueError, r"left < right.*box 1 is \[3.0, 0.0, 1.0, 2"),
        ({"boxes": [0, 1, 2, 1]}, ValueError, "top < bottom, but box 0"),
        ({"boxes": [BOX, [0, np.nan, 1, 2]]}, ValueError, r"finite.*box 1 is \[0.0, nan"),
        ({"boxes": [0, 0, np.inf, 1]}, ValueError, "finite"),
        ({"boxes": [0, 0, 1e10, 1]}, ValueError, r"within 2\*\*31"),
        ({"boxes": [[0, 0, 1, 1, 0.9]]}, ValueError, r"boxes must have shape \(4,\) or \(K, 4\)"),
        ({"boxes": [[BOX]]}, ValueError, "boxes must have shape"),
        ({"boxes": "all"}, TypeError, "boxes must be an array of numbers"),
        ({"boxes": [1j] * 4}, TypeError, "boxes must be real numbers"),
        ({"boxes": [BOX] * 3}, ValueError, "boxes has 3 boxes, but inp has 2 images.*box_idx"),
        ({"boxes": [BOX] * 3, "box_idx": [0, 1]}, ValueError, "box_idx has 2 entries"),
        ({"box_idx": [2]}, ValueError, "box_idx must be from 0 to 1"),
        ({"box_idx": [0.5]}, ValueError, "box_idx must be a vector of integers"),
        ({"interp_mode": "bilinear"}, ValueError, "interp_mode must be one of .*'area'"),
        ({"out_shape": (4, 4, 3)}, ValueError, "out_shape must be"),
        ({"antialias": "yes"}, TypeError, "antialias must be True or False"),
        ({"letterbox": 114}, TypeError, "letterbox must be True or False"),
        ({"inp": ones(5, 5), "alpha": True}, ValueError, "alpha=True needs colours"),
        ({"inp": GREY, "alpha": True}, ValueError, "alpha=True .* YUVImage"),
        ({"inp": QuantizedArray(LEVELS, quint8(1, 0)), "alpha": True}, TypeError, "not quantized"),
        ({"inp": ones(5, 5, dtype="int64")}, TypeError, "inp must be uint8.*'nearest'"),
        ({"inp": ones(5, 0, 3)}, ValueError, r"at least one pixel, got shape \(5, 0, 3\)"),
        ({"inp": [ones(5, 5, 3), ones(2, 6, 7, 3)]}, ValueError, r"got \(2, 6, 7, 3\)"),
        ({"inp": [ones(5, 5, 3), ones(6, 7, 4)]}, ValueError, "one channel count"),
        ({"inp": [ones(5, 5), ones(6, 7, dtype="uint8")]}, TypeError, "one type"),
        ({"inp": [ones(5, 5), None]}, TypeError, "inp must be an array, got None"),
        ({"inp": []}, ValueError, "at least one image"),
        ({"inp": megarray.quantize(ones(2, 5), qint8([1, 2], axis=0))}, TypeError, "one scale"),
        ({"std": 0}, ValueError, "std must be"),
        ({"mean": (1, 2)}, ValueError, "mean must be"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=f"resize: .*{message}"):
        megarray.resize(**({"inp": ones(2, 5, 5, 3), "out_shape": 4} | change))


def test_out_may_not_overlap_the_boxes():
    boxes = np.float64([BOX])
    with pytest.raises(ValueError, match="resize: out overlaps boxes"):
        megarray.resize(np.ones((3, 3)), 2, boxes=boxes, out=boxes.reshape(1, 2, 2))
