"""Warps and resizes of images that are cut into chunks, against the same calls on one array."""

from unittest import mock

import numpy as np
import pytest

import megarray
from megarray import affine
from megarray.lazy.tiles import coordinates, points, warp_sums
from megarray.plans.warp import BORDERS
from tests.ecosystem.dask_path import DaskPath, da, dask, never
from tests.ecosystem.slides import Slide, computed, most_bytes_in_a_task, pattern
from tests.support.compare import assert_matches

SIZE, OUT = (61, 83), (45, 52)


@pytest.fixture
def small_chunks():
    """Tiles and windows of a few hundred pixels. The array API path needs no compiling."""
    with (
        dask.config.set({"array.chunk-size": 2000}),
        megarray.config_context(kernels=False),
        mock.patch.multiple(points, STRIP_POINTS=100, SORTED_POINTS=150),
    ):
        yield


def assert_as_on_one_array(call, image, chunks=(13, 9, 2), **tolerance):
    with np.errstate(all="ignore"):
        expected = call(image)
    with dask.config.set(scheduler=never):
        result = call(da.from_array(image, chunks[: image.ndim]))
    assert_matches(computed(result), expected, **tolerance)


def turned(degrees, scale=1.0, shift=(0, 0)):
    c, s = np.cos(np.radians(degrees)) * scale, np.sin(np.radians(degrees)) * scale
    return np.array([[c, -s, shift[0]], [s, c, shift[1]]])


MATRICES = {
    "turned": turned(33, 1.3, (30, -20)),
    "shrunk": turned(-100, 9.7, (-150, 300)),
    "enlarged": turned(5, 0.11, (80, -2)),
    "thirds": np.array([[1 / 3, 0, 1 / 6], [0.1, 0.7, -0.3]]),  # Many coordinates are almost ties.
    "halves": np.array([[0, -1, 40.5], [1.5, 0, -9.5]]),
    "far": turned(20, 1, (3e12, -1e30)),
    "flat": np.array([[0, 0, 7.3], [1, 1, 0]]),
    "nan": np.array([[1, 0, np.nan], [0, 1, 0]]),
    "keystone": np.array([[1.2, 0.3, -9], [0.1, 1.1, 2], [0.004, -0.006, 1]]),
    "horizon": np.array([[1, 0.2, -20], [0.3, 1, -20], [0, 0.0625, -1.25]]),
}


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("name", MATRICES)
def test_a_warp_in_tiles_is_that_of_one_array(small_chunks, rng, name, border):
    matrix = MATRICES[name]
    warp = megarray.warp_affine if len(matrix) == 2 else megarray.warp_perspective
    labels = np.arange(np.prod(SIZE), dtype="int32").reshape(SIZE) + 1
    assert_as_on_one_array(
        lambda x: warp(x, matrix, OUT, border, -1, interp_mode="nearest"), labels
    )
    mode = rng.choice(["linear", "cubic", "lanczos4"]).item()
    assert_as_on_one_array(
        lambda x: warp(x, matrix, (21, 26), border, 7.5, interp_mode=mode),
        rng.random(SIZE),
        atol=1e-9,
    )


@pytest.mark.parametrize("degrees", [30, 45, 60])
def test_the_kernels_settle_ties_as_on_one_array(degrees):
    labels = np.arange(700 * 700, dtype="int32").reshape(700, 700)
    for matrix in affine.rotation((350, 350), degrees), [[0.1, 0, 300.3], [0.3, 0.7, 0]]:
        assert_as_on_one_array(
            lambda x, m=matrix: megarray.warp_affine(x, m, 700, interp_mode="nearest"),
            labels,
            (99, 99),
        )


def test_a_shifted_matrix_alone_would_move_ties():
    with mock.patch.object(coordinates.Matrix, "has_ties", return_value=False):
        with pytest.raises(AssertionError):
            test_the_kernels_settle_ties_as_on_one_array(30)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(("scale", "out"), [(1.7, (21, 26)), (11, (9, 7)), (70, (3, 2))])
def test_an_antialiased_warp_in_tiles_is_that_of_one_array(small_chunks, rng, scale, out, border):
    mode, matrix = rng.choice(["linear", "cubic", "area"]).item(), turned(40, scale, (20, -15))
    with mock.patch.object(warp_sums, "total", wraps=warp_sums.total) as by_chunk:
        assert_as_on_one_array(
            lambda x: megarray.warp_affine(x, matrix, out, border, 3, "NHWC", mode, antialias=True),
            rng.random((*SIZE, 2)),
            (25, 30, 1),
            atol=1e-9,
        )
    assert by_chunk.called == (scale > 4)


def maps(rng, kind):
    y, x = np.indices(OUT)
    smooth = np.stack([1.9 * x + 5 * np.sin(y / 7) - 9, 1.5 * y + np.cos(x / 3) - 4], -1)
    if kind == "smooth":
        return smooth.astype("float32")
    if kind == "ties":
        return np.nextafter(np.round(smooth) - 0.5, rng.choice([-np.inf, np.inf], smooth.shape))
    if kind == "scattered":
        return rng.uniform(-100, 200, smooth.shape)
    odd = rng.choice([np.nan, np.inf, -1e30, 1e17], smooth.shape)
    return np.where((rng.random(smooth.shape) < 0.02) | (y > 33)[..., None], odd, smooth)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("kind", ["smooth", "ties", "scattered", "odd"])
def test_a_remap_in_tiles_is_that_of_one_array(small_chunks, rng, kind, border):
    map_xy, image = maps(rng, kind), rng.random(SIZE)
    mode = "nearest" if kind == "ties" else rng.choice(["linear", "cubic"]).item()
    expected = megarray.remap(image, map_xy, border, 2, interp_mode=mode)
    for own in map_xy, da.from_array(map_xy, (20, 30, 1)):
        with dask.config.set(scheduler="synchronous"):
            result = megarray.remap(
                da.from_array(image, (25, 30)), own, border, 2, interp_mode=mode
            )
        assert_matches(computed(result), expected, atol=1e-12)


def test_a_dask_map_is_not_computed_for_a_small_image(rng):
    map_xy, image = maps(rng, "smooth"), rng.random(SIZE)
    with dask.config.set(scheduler=never):
        result = megarray.remap(da.from_array(image, 20), da.from_array(map_xy, (20, 30, 2)))
    assert result.chunks == ((20, 20, 5), (30, 22))
    assert_matches(computed(result), megarray.remap(image, map_xy), atol=1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_a_resize_in_tiles_is_that_of_one_array(small_chunks, seed):
    rng = np.random.default_rng(seed)
    mode = ["nearest", "linear", "cubic", "lanczos3", "area"][seed % 5]
    out = tuple(rng.choice([1, 3, 12, 30, 45], 2).tolist())
    left, top = rng.integers(-20, 40, 2) / rng.choice([1, 3])
    options = {
        "boxes": None
        if seed % 4 == 0
        else [left, top, *rng.integers(1, 90, 2) + np.array([left, top])],
        "antialias": seed % 3 > 0,
        "letterbox": seed % 7 == 0,
        "alpha": seed % 6 == 1 and mode != "nearest",
        "border_val": 9,
        "out_format": "NCHW" if seed % 2 else "NHWC",
    }
    image, atol = rng.uniform(0.5, 1, (*SIZE, 2)), 0 if mode == "nearest" else 1e-9
    assert_as_on_one_array(lambda x: megarray.resize(x, out, mode, **options), image, atol=atol)


def test_a_centre_on_the_images_edge_stays_inside(small_chunks, rng):
    for step in 0.1, 1 / 3, 0.7, 1.1:
        box = [-7.5 * step, -20.5 * step, 44.5 * step, 24.5 * step]
        assert_as_on_one_array(
            lambda x, box=box: megarray.resize(x, OUT, boxes=box), rng.random(SIZE) + 1, atol=1e-9
        )


@pytest.mark.parametrize(
    "call",
    [
        lambda x: megarray.warp_affine(x, [[1, 0, -3], [0, 1, 5]], OUT, interp_mode="cubic"),
        lambda x: megarray.resize(x[:60, :80], (3, 4), "area"),
        lambda x: megarray.resize(x, (2, 3), "lanczos3"),
        lambda x: megarray.warp_affine(x, turned(90, 8, (70, 0)).round(), 8, antialias=True),
    ],
)
def test_nan_reaches_only_the_outputs_that_weigh_it(small_chunks, rng, call):
    image = rng.random(SIZE)
    image[19, 20], image[40, 79] = np.nan, np.inf
    assert_as_on_one_array(call, image, atol=1e-9)


@pytest.mark.parametrize("format", ["NHWC", "NCHW"])
def test_batches_lists_and_stores_in_tiles(small_chunks, rng, format):
    levels = rng.integers(0, 255, (3, 30, 30, 30), "uint8")[:, :2] if format == "NCHW" else None
    levels = rng.integers(0, 255, (3, 30, 30, 2), "uint8") if levels is None else levels
    options = {"format": format, "out_format": "NCHW", "mean": [1, 2], "std": 3}
    matrices, boxes = [turned(20), turned(-50, 2)], [[0, 0, 30, 30], [-4, 3, 9, 9]]
    for call in (
        lambda x: megarray.warp_affine(x, matrices, 24, mat_idx=[2, 0], border_val=5, **options),
        lambda x: megarray.warp_affine([x[0], levels[1]], matrices, 5, **options),
        lambda x: megarray.resize(x, 2, boxes=boxes, box_idx=[1, 2], **options),
        lambda x: megarray.resize(x, 24, "nearest", letterbox=True, **options),
    ):
        assert_as_on_one_array(call, levels, (2, 11, 11, 11), atol=1e-3)
    quantized = megarray.QuantizedArray(levels, megarray.quint8(0.5, 100))
    expected = megarray.resize(quantized, 1, format=format, out_dtype="float32")
    result = megarray.resize(DaskPath().put(quantized), 1, format=format, out_dtype="float32")
    assert_matches(computed(result), expected, atol=1e-4)


def test_dask_matrices_are_computed_for_a_large_image(small_chunks, rng):
    image, matrix = rng.random(SIZE), MATRICES["turned"]
    with dask.config.set(scheduler="synchronous"):
        result = megarray.warp_affine(da.from_array(image, 10), da.from_array(matrix), OUT)
    assert_matches(computed(result), megarray.warp_affine(image, matrix, OUT), atol=1e-9)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **options: megarray.warp_affine(x, turned(33, 1.2, (300, -90)), 600, **options),
        lambda x, **options: megarray.resize(x, (311, 433), "cubic", **options),
        lambda x, **options: megarray.resize(x, 3, **options),
    ],
    ids=["warp", "resize", "thumbnail"],
)
def test_levels_from_the_kernels_keep_their_bound(rng, call):
    image = rng.integers(0, 256, (700, 900, 3), "uint8")
    with megarray.config_context(kernels=False):
        exact = call(image, out_dtype="float64").clip(0, 255)
    result = computed(call(da.from_array(image, (256, 300, 3))))
    assert result.dtype == np.uint8 and abs(result - exact).max() <= 0.55 + 0.2 * (len(exact) < 600)


def crop_by(name, x, left, top):
    matrix = np.array([[1.0, 0, left], [0, 1, top], [0, 0, 1]])
    if name == "resize":
        return megarray.resize(x, 256, "cubic", boxes=[left, top, left + 256, top + 256])
    if name == "remap":
        return megarray.remap(x, np.stack(np.indices((256, 256))[::-1], -1) + np.array([left, top]))
    if name == "perspective":
        return megarray.warp_perspective(x, matrix, 256, "wrap")
    return megarray.warp_affine(
        x, matrix[:2], 256, name, interp_mode="cubic", antialias=name == "wrap"
    )


@pytest.mark.parametrize("name", [*BORDERS, "resize", "remap", "perspective"])
def test_a_crop_of_a_huge_image_reads_the_chunks_under_it_and_no_others(name):
    slide = Slide((100_000, 100_000), 1000)
    for left, top, wanted in [
        (70_000, 41_744, {(41, 70)}),  # This one touches two edges of its chunk.
        (98_900, 900, {(0, 98), (0, 99), (1, 98), (1, 99)}),
    ]:
        values, read = slide.chunks_read(crop_by(name, slide.array, left, top))
        assert read == wanted
        assert_matches(values, pattern(range(top, top + 256), range(left, left + 256)))


@pytest.mark.parametrize(
    ("border", "corner", "wanted"),
    [
        ("wrap", -100, {(0, 0), (0, 499), (499, 0), (499, 499)}),
        ("reflect", 199_700, {(0, 0), (0, 1), (1, 0), (1, 1)}),
        ("reflect_101", 99_900, {(499, 499)}),
        ("replicate", 10**7, {(499, 499)}),
        ("constant", 10**7, set()),
    ],
)
def test_a_border_reads_only_what_it_shows(border, corner, wanted):
    slide = Slide((100_000, 100_000), 200)
    assert slide.chunks_read(crop_by(border, slide.array, corner, corner))[1] == wanted


def test_a_slanted_strip_does_not_read_its_bounding_box():
    slide = Slide((3000, 3000), 100)
    _, read = slide.chunks_read(megarray.warp_affine(slide.array, turned(45), (4, 4000)))
    assert read and all(abs(row - col) <= 1 for row, col in read)


def test_samples_far_apart_read_only_their_chunks():
    slide, wanted = Slide((100_000, 100_000), 200), {(r, c) for r in (125, 375) for c in (125, 375)}
    matrix = [[50_000, 0, 25_050], [0, 50_000, 25_050]]
    assert slide.chunks_read(megarray.warp_affine(slide.array, matrix, 2))[1] == wanted
    assert slide.chunks_read(megarray.resize(slide.array, 2, "nearest"))[1] == wanted


@pytest.mark.parametrize(
    "call",
    [
        lambda x: megarray.resize(x, 1),
        lambda x: megarray.resize(x, (1, 2000), "area"),
        lambda x: megarray.resize(x, 250),
        lambda x: megarray.resize(x, 250, "nearest"),
        lambda x: megarray.warp_affine(x, turned(30, 10, (900, 0)), 200, "reflect"),
        lambda x: megarray.warp_affine(x, turned(30, 900, (900, 0)), 2, antialias=True),
    ],
)
def test_no_task_of_a_strong_shrink_holds_much_of_the_image(call):
    image = da.ones((2000, 2000), dtype="uint8", chunks=100)
    with dask.config.set({"array.chunk-size": "100kB"}):
        result = call(image)
    assert most_bytes_in_a_task(result) < image.nbytes / 4
    assert (computed(result) == 1).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: megarray.warp_affine(x, turned(30), n, "wrap"),
        lambda x, n: megarray.resize(x, 16),
        lambda x, n: megarray.resize(x, n // 2),
        lambda x, n: megarray.max_pool2d(x[None, None], 3, 1, 1),
    ],
)
def test_a_graph_grows_as_its_tiles_do(call):
    sizes = [len(call(da.ones((n, n), chunks=512), n).dask) / n**2 for n in (4096, 12288)]
    assert sizes[1] < 1.3 * sizes[0]
