"""The tuned filter: each way it reads, sums and writes."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import megarray
from megarray.cpu import filter as tuned
from megarray.cpu.filter import launches
from megarray.cpu.runtime import launch
from megarray.cpu.targets import current_target
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.test_warp import VIEWS
from tests.cpu.writes import set_caches, unaligned_results  # noqa: F401
from tests.support.arrays import guarded, random
from tests.support.calls.filter import BORDERS, FORMS, random_kernel
from tests.support.kernels import ran
from tests.support.paths import Path

pytestmark = pytest.mark.usefixtures("guarded_writes")

SIDES = ["before", "after"]


def check(*args, **options):
    with ran() as names:
        result = Path().check("filter2d", *args, **options)
    assert names == ["cpu.filter"]
    return result


@pytest.fixture
def ways(monkeypatch):
    """It collects each new kernel's type of sums, and its number of passes."""
    taken, choose = [], tuned.Filter._choose

    def recording(*args):
        way, *_ = chosen = choose(*args)
        taken.append((way.sums.name, 1 + way.separable))
        return chosen

    monkeypatch.setattr(tuned.Filter, "_choose", recording)
    return taken


def gaussian(taps):
    weights = np.exp(-0.5 * (np.linspace(-2.5, 2.5, taps)) ** 2)
    return weights / weights.sum()


WAVE = np.cos(np.arange(81.0) ** 2).reshape(9, 9)
WAYS = {
    "a long blur": ("uint8", (gaussian(31),) * 2, "int16", 2),
    "a box": ("int8", (np.ones(31) / 31, np.ones(28) / 28), "int16", 2),
    "rank one": ("uint8", np.float32(np.outer(gaussian(9), gaussian(9))), "int16", 2),
    "a derivative": ("uint8", np.outer([3, 10, 3], [-1, 0, 1]), "int16", 2),
    "signed vectors": ("uint8", (WAVE[1], WAVE[2]), "float32", 2),
    "large vectors": ("uint8", (1e3 * WAVE[1], 1e3 * WAVE[2]), "float64", 2),
    "nearly rank one": ("uint8", np.outer(gaussian(9), gaussian(9)) + WAVE / 1e4, "int32", 1),
    "a signed kernel": ("int8", WAVE, "int32", 1),
    "a large kernel": ("uint8", 1e3 * WAVE, "float64", 1),
    "a wide blur": ("uint16", (gaussian(31),) * 2, "float32", 2),
    "whole weights": ("uint16", [[0, -3, 0], [-3, 13, -3], [0, -3, 0]], "float32", 1),
    "wide and signed": ("int16", WAVE, "float64", 1),
    "floats of rank one": ("float32", np.float32(np.outer(WAVE[1], WAVE[2])), "float32", 2),
    "floats": ("float32", np.outer(WAVE[1], WAVE[2]) + WAVE / 1e4, "float32", 1),
}


@pytest.mark.parametrize("name", WAYS)
def test_a_kernel_takes_the_quickest_way_that_is_exact_enough(rng, ways, name):
    dtype, kernel, sums, passes = WAYS[name]
    check(guarded(random(rng, (37, 70, 3), dtype), "after"), kernel)
    sums = "float32" if sums == "int32" and not current_target().has_pair_dot else sums
    assert ways == [(sums, passes)]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("form", FORMS)
def test_extreme_pixels_under_weights_of_every_size(rng, dtype, form):
    levels = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    image = np.hstack([rng.choice(levels, (12, 40)), np.tile(levels.repeat(10), (12, 1))])
    for gain, weights in itertools.product(
        2 ** np.arange(-9, 11, 0.5), ["blur", "signed", "whole"]
    ):
        kernel = random_kernel(rng, (9, 9), form, weights)
        kernel = (gain * kernel[0], kernel[1]) if form == "pair" else gain * kernel
        Path().check("filter2d", image, kernel, out_dtype="int16")


@pytest.mark.parametrize("border_val", [0.5, -40, 300, 1e9, 1e300])
def test_a_border_value_need_not_be_a_level(rng, border_val):
    for form in FORMS:
        check(
            random(rng, (12, 40), "uint8"), random_kernel(rng, (9, 9), form), "constant", border_val
        )


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("size", [(3, 3), (5, 5), (9, 9)])
@pytest.mark.parametrize("form", ["pair", "dense"])
def test_sizes_below_at_and_above_each_block(rng, dtype, size, form):
    widths = [1, 2, 15, 16, 17, 33, 64, 65, 66, 127, 128, 130, 133, 192, 197, 300]
    for number, (width, side) in enumerate(itertools.product(widths, SIDES)):
        shape = 1 + number % 9, width, [1, 3, 1, 4, 1, 7][number // 2 % 6]
        image, kernel = guarded(random(rng, shape, dtype), side), random_kernel(rng, size, form)
        check(image, kernel, BORDERS[number % 5], 7)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "float32"])
@pytest.mark.parametrize("taps", [2, 3, 5, 7, 12, 13, 19, 33])
def test_boxes(rng, dtype, taps):
    image, box = guarded(random(rng, (11, 150, 3), dtype), "after"), np.ones(taps) / taps
    for kernel in (box, box), (-box, -box), (box, gaussian(taps)), (gaussian(taps), box):
        check(image, kernel)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("most_copied", [0, 1 << 20])
def test_views_give_the_same_bits_as_their_copies(rng, monkeypatch, view, most_copied):
    monkeypatch.setattr("megarray.cpu.filter.MAX_COPIED_BYTES", most_copied)
    for side, dtype in itertools.product(SIDES, ["uint8", "float32"]):
        image = VIEWS[view](guarded(random(rng, (14, 150, 3), dtype), side))
        kernel = random_kernel(rng, (5, 5), "pair")
        assert_array_equal(check(image, kernel), check(image.copy(), kernel))


@pytest.mark.usefixtures("unaligned_results")
@pytest.mark.parametrize("width", [3, 183])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_unaligned_results(rng, dtype, width):
    check(random(rng, (2, 3, 9, width), dtype), random_kernel(rng, (3, 3), "pair"), format="NCHW")


@pytest.mark.parametrize("seed", range(10))
def test_random_strips_of_random_images(seed, set_caches):  # noqa: F811
    rng = np.random.default_rng(seed)
    set_caches(l1=1 << 10, l2=1 << 15)
    shape, size = rng.integers(1, (3, 30, 600, 6)), rng.choice([2, 5, 9, 14], 2)
    image = guarded(random(rng, shape, ["uint8", "float32"][seed % 2]), "after")
    check(image, random_kernel(rng, size, FORMS[seed % 3]), BORDERS[seed // 2], range(shape[3]))


def test_new_sizes_weights_and_borders_compile_nothing(rng, monkeypatch, ways):
    check(random(rng, (20, 30, 3), "uint8"), WAVE)
    monkeypatch.setattr(launch, "Program", None)
    monkeypatch.setattr("megarray.cpu.jit.routines.Code", None)
    for gain, form in itertools.product([1, 30, 1e6], ["outer", "dense"]):
        kernel = gain * random_kernel(rng, (11, 10), form)
        check(random(rng, (9, 200), "uint8"), kernel, "constant", 3)
    assert len(set(ways)) == 5


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("size", [(3, 3), (9, 9)])
def test_threads_and_caches_do_not_change_the_result(rng, dtype, size, set_caches):  # noqa: F811
    image, results = random(rng, (150, 700, 3), dtype), []
    kernels = [random_kernel(rng, size, "pair"), random_kernel(rng, size, "dense")]
    for threads, nbytes in (1, 1 << 20), (2, 1 << 20), (7, 1 << 15), (1, 1 << 10):
        set_caches(l1=nbytes, l2=nbytes)
        with megarray.config_context(threads=threads), ran():
            results.append([megarray.filter2d(image, kernel) for kernel in kernels])
    for result in results[1:]:
        assert_array_equal(result, results[0])


def test_a_kernel_too_large_for_the_scratch_takes_the_array_api(monkeypatch):
    monkeypatch.setattr(launches, "MAX_SCRATCH_BYTES", 1000)
    with ran() as names:
        Path().check("filter2d", np.ones((4, 4), "uint8"), np.ones((3, 3)))
    assert names == ["generic.filter"]
