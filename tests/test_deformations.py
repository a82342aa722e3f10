"""warp_perspective, remap and antialiased warps: their conventions, and wild coordinates."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import megarray
from megarray import affine
from tests.support.arrays import guarded, random
from tests.support.calls.deformations import smooth_maps
from tests.support.calls.warp import MODES, matrices, shift
from tests.support.compare import assert_matches

WILD = [2.0**25, -(2.0**31), 2.0**32, 1e30, -1e30, np.inf, -np.inf, np.nan]


def identity_map(height, width, dtype="float32"):
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).astype(dtype)


@pytest.mark.parametrize(("op", "rows"), [("warp_affine", 3), ("warp_perspective", 2)])
def test_a_matrix_of_the_other_kind_is_sent_to_the_other_operator(op, rows):
    (other,) = {"warp_affine", "warp_perspective"} - {op}
    for mat in np.eye(rows, 3), np.ones((1, rows, 3)):
        with pytest.raises(ValueError, match=f"^{op}: mat .*{other}"):
            getattr(megarray, op)(np.ones((4, 4)), mat, 4)


@pytest.mark.parametrize("interp_mode", ["linear", "cubic"])
def test_an_identity_returns_the_image_with_its_missing_values(path, rng, interp_mode):
    image = random(rng, (19, 37), "float32")
    image[[0, 7, 18], [3, 20, 36]] = np.nan, np.inf, -np.inf
    for op, args, options in [
        ("warp_perspective", [-3 * np.eye(3), image.shape], {}),
        ("remap", [identity_map(*image.shape)], {}),
        ("warp_affine", [shift(0), image.shape], {"antialias": True}),
    ]:
        assert_array_equal(path.call(op, image, *args, interp_mode=interp_mode, **options), image)


def test_nearest_picks_the_pixels_of_the_affine_warp(path):
    labels = 2**53 + np.arange(60 * 70).reshape(60, 70)
    mat = np.array([[0.7, 0.1, 0.2], [0.1, 0.5, -0.1]])  # Many of its coordinates are near ties.
    expected = megarray.warp_affine(labels, mat, (50, 90), interp_mode="nearest")
    x, y = np.moveaxis(identity_map(50, 90, "float64"), -1, 0)
    pair, full = tuple(a * x + b * y + c for a, b, c in mat), [*mat.tolist(), [0, 0, 1]]
    assert_array_equal(path.call("remap", labels, pair, interp_mode="nearest"), expected)
    out = path.call("warp_perspective", labels, full, (50, 90), interp_mode="nearest")
    assert_array_equal(out, expected)


def test_coordinates_are_precise_in_a_very_wide_image(path):  # opencv#7544
    image = np.tile(np.arange(70_000) % 251, (2, 1)).astype("float32")
    expected = image[:1, 69_000:69_020] + np.float32(0.01)
    mat = [[2, 0, 2 * 69_000.01], [0, 2, 0], [0, 0, 2]]
    assert_matches(path.call("warp_perspective", image, mat, (1, 20)), expected, atol=1e-4)
    map_xy = identity_map(1, 20, "float64") + np.array([69_000.01, 0])
    assert_matches(path.call("remap", image, map_xy), expected, atol=1e-4)


@pytest.mark.parametrize(("border_mode", "interp_mode"), MODES)
def test_wild_maps_stay_inside_the_image(path, rng, border_mode, interp_mode):
    map_xy = smooth_maps(rng, 2, (6, 7), (9, 40)).astype("float32")
    map_xy.flat[rng.integers(0, map_xy.size, 99)] = rng.choice(WILD, 99)
    for side in "before", "after":
        image = guarded(random(rng, (6, 7, 3), "uint8"), side)
        path.check("remap", image, map_xy, border_mode, 9, "NHWC", interp_mode)


@pytest.mark.parametrize(("border_mode", "interp_mode"), MODES)
def test_wild_homographies_and_horizons_stay_inside_the_image(path, rng, border_mode, interp_mode):
    mats = rng.choice([0, 1, -0.5, *WILD], (40, 3, 3), p=[0.3, 0.3, 0.2, *[0.025] * 8])
    horizons = [[0, 1, -2], [0.25, 1, -3], [-1 / 3, 0.1, 2], [1e-300, 0, 0], [0, 0, 0]]
    mats[:5] = [[[1, 0.5, 0], [0, 1, 2], last] for last in horizons]
    for side in "before", "after":
        image = guarded(random(rng, (6, 7, 3), "uint8"), side)
        path.check("warp_perspective", image, mats, (5, 17), border_mode, 9, "NHWC", interp_mode)


def test_the_horizon_is_the_border_value_and_beyond_it_the_formula_holds(path):
    row, mat = np.array([[0, 10, 20, 30]], "uint8"), [[1, 0, -3], [0, 0, 0], [1, 0, -1]]
    out = path.call("warp_perspective", row, mat, (1, 5), "replicate", 99)
    assert_array_equal(out, [[30, 99, 0, 0, 3]])


def test_every_way_to_write_a_map(rng):
    image, maps = random(rng, (9, 8), "float32"), smooth_maps(rng, 2, (9, 8), (2, 2))
    expected, (x, y) = megarray.remap(image, maps), np.moveaxis(maps, -1, 0)
    for given in maps.tolist(), list(maps), (x, y), (x.tolist(), y.astype(">f8")):
        assert_matches(megarray.remap(image, given), expected, atol=1e-6)
    assert_matches(megarray.remap(image, [x[0], y[0]]), expected[0], atol=1e-6)


@pytest.mark.parametrize("lazy", ["inp", "map_x", "map_y"])
def test_a_pair_of_maps_beside_a_dask_array(rng, lazy):
    da = pytest.importorskip("dask.array")
    given = {name: 5 * random(rng, (6, 7), "float32") for name in ("inp", "map_x", "map_y")}
    expected = megarray.remap(given["inp"], (given["map_x"], given["map_y"]))
    inp, map_x, map_y = (da.from_array(x, 4) if name == lazy else x for name, x in given.items())
    assert_matches(megarray.remap(inp, (map_x, map_y)).compute(), expected, atol=1e-6)
    with pytest.raises(TypeError, match=r"remap: map_xy .*bool"):
        megarray.remap(inp, (map_x, map_y > 0))


def test_out_may_overlap_neither_of_two_maps():
    maps = np.zeros((4, 4), "float32"), np.zeros((4, 4), "float32")
    for out in maps:
        with pytest.raises(ValueError, match="remap: out overlaps map_xy"):
            megarray.remap(np.ones((4, 4), "float32"), maps, out=out)


@pytest.mark.parametrize("interp_mode", ["linear", "cubic", "lanczos3", "lanczos4", "area"])
def test_an_antialiased_crop_is_a_resize_of_its_box(path, rng, interp_mode):
    image, box = random(rng, (70, 90), "float32"), [20, 15.5, 67, 50]
    expected = megarray.resize(image, (11, 13), interp_mode, boxes=box)
    options = {"interp_mode": interp_mode, "antialias": True}
    out = path.call("warp_affine", image, affine.crop(box, (11, 13)), (11, 13), **options)
    assert_matches(out, expected, atol=2e-6)


def test_antialiasing_averages_stripes_in_a_rotated_crop(path):  # pytorch/vision#2950
    image = np.tile(np.array([255, 0, 0, 0], "uint8"), (300, 75))
    mat = affine.rotation((150, 150), 30, 1 / 8, out_center=(8, 8))
    assert_array_equal(path.call("warp_affine", image, mat, 16, antialias=True), 64)


@pytest.mark.parametrize("border_mode", [border for border, _ in MODES])
def test_antialiasing_with_wild_and_very_wide_filters(path, rng, border_mode):
    image, mats = guarded(random(rng, (6, 7), "uint8"), "after"), matrices(rng, 9, (6, 7), (2, 3))
    mats[:8, 0, 2], mats[6, 1, 1] = WILD, np.inf
    mats[8] *= 30
    path.check("warp_affine", image, mats, (2, 3), border_mode, 9, antialias=True)


def test_a_wide_filter_takes_little_memory():
    image, mat = np.full((9, 9), 7, "uint8"), affine.rotation((0, 0), 10, 1e-3)
    tracemalloc.start()
    try:
        with megarray.config_context(kernels=False):
            assert_array_equal(megarray.warp_affine(image, mat, 2, antialias=True), 7)
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
