"""The tuned warp: each way it reads, blends and writes, on both of its kernels."""

import itertools
from unittest import mock

import numpy as np
import pytest

import megarray
from megarray.cpu.runtime import launch
from megarray.cpu.sample import driver
from tests.cpu.writes import set_caches, unaligned_results  # noqa: F401
from tests.support.arrays import guarded, random
from tests.support.kernels import ran
from tests.support.paths import Path

BORDERS = ["replicate", "reflect", "reflect_101", "wrap", "constant"]
MODES = ["nearest", "linear", "cubic", "lanczos4"]
TYPES = ["uint8", "float32", "uint16", "float16", "int8", "int16", "float64"]

# Between them these meet interior blocks, every edge and corner, and blocks far outside.
AXIS_ALIGNED = [
    [[1, 0, 0], [0, 1, 0]],
    [[0.71, 0, -9.3], [0, 0.43, -7.1]],
    [[-1.9, 0, 170.2], [0, -2.3, 61.7]],
    [[11.3, 0, -400], [0, 9.7, -120]],
]
GENERAL = [
    [[0.96, -0.29, 20.3], [0.29, 0.96, -15.6]],
    [[0, 1, 0], [1, 0, 0]],
    [[-2.1, 1.4, 160.3], [-1.4, -2.1, 99.9]],
    [[0.2, 0.01, 40], [-0.01, 0.2, 12]],
]
KERNELS = pytest.mark.parametrize(
    "matrices", [AXIS_ALIGNED, GENERAL], ids=["axis-aligned", "general"]
)


def check(*args, **options):
    with ran() as names:
        Path().check("warp_affine", *args, **options)
    assert names == ["cpu.warp"]


def variants():
    for turn, (mode, channels) in enumerate(itertools.product(MODES, [1, 3, 4, 6])):
        yield mode, channels, TYPES[(turn + turn // 8) % len(TYPES)], BORDERS[turn % len(BORDERS)]


@KERNELS
@pytest.mark.parametrize(("mode", "channels", "dtype", "border"), list(variants()))
def test_no_byte_outside_the_image_is_read(rng, matrices, mode, channels, dtype, border):
    image = random(rng, (37, 139, channels), dtype)
    for side in "before", "after":
        check(guarded(image, side), np.array(matrices), (35, 147), border, 7.6, "NHWC", mode)


@KERNELS
@pytest.mark.parametrize("width", [1, 3, 4, 7, 8, 15, 16, 17, 63, 64, 65, 79, 80, 1100])
def test_outputs_below_at_and_above_each_tile_width(rng, matrices, width):
    image = guarded(random(rng, (50, 60, 3), "uint8"), "after")
    check(image, np.array(matrices), (3 if width > 99 else 67, width))


@KERNELS
@pytest.mark.parametrize("mode", ["nearest", "cubic"])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 3), (3, 4), (5, 5)], ids=str)
def test_images_smaller_than_the_filter(rng, matrices, mode, size):
    image = guarded(random(rng, (*size, 3), "uint8"), "after")
    check(image, np.array(matrices), (9, 20), "reflect_101", 0, "NHWC", mode)


@pytest.mark.parametrize("shear", [0, 0.3], ids=["axis-aligned", "general"])
@pytest.mark.parametrize(
    ("mode", "channels", "options"),
    [
        ("linear", 3, {}),
        ("nearest", 1, {}),
        ("nearest", 21, {}),
        ("cubic", 6, {}),
        ("linear", 3, {"mean": 3, "std": 2, "out_format": "NCHW"}),
    ],
)
def test_a_small_image_pasted_into_a_large_background(rng, shear, mode, channels, options):
    image, fill = random(rng, (9, 11, channels), "uint8"), list(range(7, 7 + channels))
    for size, (x, y) in ((131, 203), (127, 63)), ((3, 8500), (4200, -2)), ((150, 5), (0, 70)):
        matrix = np.array([[1, shear, 0.25 - x - shear * y], [-shear, 1, 0.25 + shear * x - y]])
        check(image, matrix, size, "constant", fill, "NHWC", mode, **options)


VIEWS = {
    "crop": lambda x: x[3:-2, 5:-1],
    "bgr": lambda x: x[..., ::-1],
    "upside down": lambda x: x[::-1],
    "mirrored": lambda x: x[:, ::-1],
    "every other pixel": lambda x: x[:, ::2],
    "transposed": lambda x: x.transpose(1, 0, 2),
    "planar": lambda x: np.moveaxis(np.moveaxis(x, 2, 0).copy(), 0, 2),
    "one row": lambda x: np.broadcast_to(x[-1], x.shape),
}


@KERNELS
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("view", VIEWS)
def test_views_are_read_in_place_or_gathered(rng, monkeypatch, matrices, mode, view):
    monkeypatch.setattr("megarray.cpu.sample.pixels.MAX_COPIED_BYTES", 0)
    for side, size in ("before", (33, 50)), ("after", (33, 50)), ("after", (9, 40)):
        image = VIEWS[view](guarded(random(rng, (40, 90, 3), "uint8"), side))
        check(image, np.array(matrices), size, "constant", [1, 2, 3], "NHWC", mode)


@pytest.mark.parametrize(("size", "is_copied"), [((33, 50), True), ((5, 16), False)])
@pytest.mark.parametrize("view", [np.s_[:, ::-1], np.s_[:, ::2]], ids=["mirrored", "every other"])
def test_a_scattered_view_is_copied_if_much_of_it_is_read(rng, monkeypatch, view, size, is_copied):
    image, mat = guarded(random(rng, (40, 90, 3), "uint8"), "after")[view], np.eye(2, 3) + 0.1
    copies = []
    monkeypatch.setattr(
        "megarray.cpu.sample.driver.contiguous", lambda x: copies.append(x) or x.copy()
    )
    np.testing.assert_array_equal(check(image, mat, size), check(image.copy(), mat, size))
    assert bool(copies) == is_copied


@KERNELS
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("out_format", ["NHWC", "NCHW"])
def test_each_channel_keeps_its_own_numbers(rng, matrices, dtype, out_format):
    options = {"mean": [1, 20, 300], "std": [2, 0.5, 9], "out_format": out_format}
    image = random(rng, (40, 90, 3), dtype)
    check(image, np.array(matrices), (20, 50), "constant", [5, 50, 250], **options)


@pytest.mark.parametrize("shear", [0, 0.1], ids=["axis-aligned", "general"])
@pytest.mark.parametrize("step", [0.1, 1 / 3, 0.5, 0.7, 1.1])
def test_nearest_breaks_near_ties_exactly_as_the_generic_path(shear, step):
    image = np.arange(200 * 400, dtype="i4").reshape(200, 400)
    matrix = [[step, shear, 0.2], [shear, step, -0.1]]
    tuned = megarray.warp_affine(image, matrix, (130, 300), interp_mode="nearest")
    with megarray.config_context(kernels=False):
        generic = megarray.warp_affine(image, matrix, (130, 300), interp_mode="nearest")
    np.testing.assert_array_equal(tuned, generic)


@pytest.mark.parametrize("border", BORDERS)
def test_wild_matrices_stay_inside_the_image(rng, border):
    numbers = [0, 1, -0.5, 2.0**25, -(2.0**31), 1e30, np.inf, -np.inf, np.nan]
    matrices = rng.choice(numbers, (150, 2, 3), p=[0.4, 0.2, 0.1, *[0.05] * 6])
    for side, scale in ("before", 1), ("after", [[1, 0, 1], [0, 1, 1]]):
        image = guarded(random(rng, (6, 7, 3), "uint8"), side)
        check(image, np.where(scale, matrices, 0), (3, 17), border, 9)


@KERNELS
def test_the_careful_kernel_runs_only_for_non_finite_pixels(rng, matrices, monkeypatch):
    monkeypatch.setattr(driver, "careful", careful := mock.Mock(wraps=driver.careful))
    image = random(rng, (60, 150), "float32")
    matrices = np.round(np.array(matrices) * 64) / 64  # so that a zero weight is one on every path
    check(image, matrices, (70, 130), interp_mode="cubic")
    assert not careful.called
    image[[0, 30, 59], [0, 70, 149]] = np.inf, np.nan, -np.inf
    check(image, matrices, (70, 130), interp_mode="cubic")
    assert careful.called


@KERNELS
@pytest.mark.usefixtures("unaligned_results")
@pytest.mark.parametrize("width", [3, 83])
@pytest.mark.parametrize(("mode", "dtype"), [("nearest", "uint16"), ("linear", "float32")])
def test_unaligned_results(rng, matrices, mode, dtype, width):
    image = random(rng, (40, 90, 3), dtype)
    check(image, np.array(matrices), (19, width), "constant", [1, 2, 3], "NHWC", mode)


@KERNELS
def test_new_constants_compile_nothing(rng, matrices, monkeypatch):
    image, matrices = random(rng, (40, 90, 3), "uint8"), np.array(matrices)
    check(image, matrices, (20, 50), "constant", 0, mean=0, out_dtype=megarray.quint8(1.0, 0))
    monkeypatch.setattr(launch, "Program", None)
    check(image, matrices, (20, 50), "constant", 9, std=3, out_dtype=megarray.quint8(0.7, 31))


@KERNELS
def test_caches_do_not_change_the_result(rng, matrices, set_caches):  # noqa: F811
    image, results = random(rng, (300, 500), "float32"), []
    for size in 1 << 10, 1 << 20:
        set_caches(l1=size, l2=size)
        with ran():
            results.append(megarray.warp_affine(image, matrices, (133, 519), interp_mode="cubic"))
    np.testing.assert_array_equal(*results)


@KERNELS
def test_threads_do_not_change_the_result(rng, matrices):
    image, results = random(rng, (300, 500), "float32"), []
    for threads in 1, 2, 7:
        with megarray.config_context(threads=threads):
            results.append(megarray.warp_affine(image, matrices, (333, 519), interp_mode="cubic"))
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])
