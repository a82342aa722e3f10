"""The tuned antialiased warp, in place and through each border."""

import itertools
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import megarray
from megarray import affine, generic
from megarray.cpu.runtime import launch
from megarray.cpu.sample.antialiased import driver
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.test_warp import BORDERS, VIEWS
from tests.support.arrays import guarded, random
from tests.support.kernels import ran
from tests.support.paths import Path

pytestmark = pytest.mark.usefixtures("guarded_writes")

MODES = ["linear", "cubic", "area", "linear", "lanczos3"]
TYPES = ["uint8", "float32", "uint16", "uint8", "float16", "int8", "int16"]
# Between them these meet blocks inside a 150 x 170 image, across each edge, and far outside.
MATRICES = np.array(
    [
        [[1.7, -1, 45.3], [1, 1.7, 20.6]],
        [[-2.9, 1.4, 160.3], [-1.4, -2.1, 169.9]],
        [[0, 2, 131], [-2, 0, 140]],
        [[0.6, 0.1, -9.2], [0, 3.3, 99.1]],
        [[4.4, 0.5, -100], [-0.3, 0.4, -3]],
    ]
)


@pytest.fixture(autouse=True)
def nothing_falls_back(monkeypatch):
    monkeypatch.setattr(driver, "generic", None)


def check(*args, **options):
    with ran() as names:
        result = Path().check("warp_affine", *args, antialias=True, **options)
    assert names == ["cpu.warp"]
    return result


def variants():
    for n, (channels, border) in enumerate(itertools.product([1, 2, 3, 4, 6], BORDERS)):
        if n % 2 or channels == 3:
            yield MODES[n // 2 % len(MODES)], channels, TYPES[n % len(TYPES)], border


@pytest.mark.parametrize(("mode", "channels", "dtype", "border"), list(variants()))
def test_no_byte_outside_the_image_is_read(rng, mode, channels, dtype, border):
    image = random(rng, (150, 170, channels), dtype)
    for side in "before", "after":
        check(guarded(image, side), MATRICES, (17, 35), border, 7.6, "NHWC", mode)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_blocks_that_end_near_the_last_pixel(rng, channels):
    image = guarded(random(rng, (34, 70, channels), "uint8"), "after")
    check(image, [[[2, 0, x + 0.5], [0, 2, 1.5]] for x in range(18, 42)], 16)


@pytest.mark.parametrize("width", [1, 7, 15, 16, 17, 64, 65, 79, 80, 200])
def test_outputs_below_at_and_above_each_tile_width(rng, width):
    check(guarded(random(rng, (150, 170, 3), "uint8"), "after"), MATRICES[:2], (18, width))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("most_copied", [0, 1 << 20])
def test_views_give_the_same_bits_as_their_copies(rng, monkeypatch, view, most_copied):
    monkeypatch.setattr("megarray.cpu.sample.pixels.MAX_COPIED_BYTES", most_copied)
    image = VIEWS[view](guarded(random(rng, (150, 170, 3), "uint8"), "after"))
    assert_array_equal(check(image, MATRICES, 20), check(image.copy(), MATRICES, 20))


def test_a_list_of_images_becomes_a_tensor(rng):
    images = [random(rng, (*size, 3), "uint8") for size in [(150, 170), (1, 1), (9, 200)]]
    options = {"mean": [1, 20, 300], "std": [2, 0.5, 9], "out_format": "NCHW"}
    check(images, MATRICES, (9, 40), border_val=[5, 50, 250], mat_idx=[0, 1, 2, 0, 2], **options)


@pytest.mark.parametrize("border", ["constant", "reflect"])
def test_a_nan_reaches_only_the_outputs_that_weigh_it(rng, border):
    image = random(rng, (150, 170, 3), "float32")
    image[[0, 60, 70], [0, 70, 169], 1] = np.nan
    assert np.isnan(check(image, MATRICES, (17, 35), border)).any()


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_the_widest_filters_keep_their_precision(rng, dtype):
    mat = affine.rotation((300, 300), 20, 1 / 126, out_center=(1, 1))
    check(np.abs(random(rng, (600, 600), dtype)), mat, 3, "wrap")


def test_new_matrices_and_sizes_compile_nothing(rng, monkeypatch):
    check(random(rng, (40, 90, 3), "uint8"), MATRICES[0], 20)
    monkeypatch.setattr(launch, "Program", None)
    check(random(rng, (90, 50, 3), "uint8"), 3 * MATRICES, (3, 30))


def test_threads_do_not_change_the_result(rng):
    image, results = random(rng, (300, 500), "float32"), []
    for threads in 1, 2, 7:
        with megarray.config_context(threads=threads):
            results.append(megarray.warp_affine(image, MATRICES, (133, 219), antialias=True))
    for result in results[1:]:
        assert_array_equal(result, results[0])


@pytest.mark.parametrize("change", [[200, 0, 0], [2, 0, 1e30], [2, np.nan, 0]], ids=str)
def test_wild_matrices_take_the_array_api(rng, monkeypatch, change):
    monkeypatch.setattr(driver, "generic", spy := mock.Mock(wraps=generic))
    check(random(rng, (9, 9), "uint8"), np.array([change, [0, 1, 0]]), 2)
    assert spy.prepare.called
