"""The tuned resize: each way it reads, sums and writes."""

import itertools
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import megarray
from megarray import YUVImage, generic
from megarray.cpu.runtime import launch
from megarray.cpu.sample.separable import driver, vertical
from megarray.cpu.targets import current_target
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.test_warp import VIEWS
from tests.cpu.writes import set_caches, unaligned_results  # noqa: F401
from tests.support.arrays import guarded, random
from tests.support.calls.resize import FILTERS, random_boxes
from tests.support.kernels import ran
from tests.support.paths import Path

pytestmark = pytest.mark.usefixtures("guarded_writes")

TYPES = ["uint8", "float32", "uint16", "float16", "int8", "int16"]
SIDES = ["before", "after"]
TO_TENSOR = {"mean": [1, 20, 300], "std": [2, 0.5, 9], "out_format": "NCHW"}


@pytest.fixture(autouse=True)
def nothing_falls_back(monkeypatch):
    monkeypatch.setattr(driver, "generic", None)


def check(*args, **options):
    with ran() as names:
        result = Path().check("resize", *args, **options)
    assert names == ["cpu.resize"]
    return result


def variants():
    for number, (channels, mode) in enumerate(itertools.product([1, 2, 3, 4, 7], FILTERS)):
        yield mode, channels, "uint8" if number % 2 else TYPES[number // 2 % len(TYPES)]


@pytest.mark.parametrize(("mode", "channels", "dtype"), list(variants()))
def test_no_byte_outside_the_image_is_read(rng, mode, channels, dtype):
    image = random(rng, (37, 139, channels), dtype)
    for side, size in zip(SIDES, [(17, 33), (50, 203)], strict=True):
        check(guarded(image, side), size, mode)
    check(guarded(image, "after"), (35, 21), mode, antialias=False)


@pytest.mark.parametrize("size", [1, 3, 4, 5, 8, 15, 16, 17, 63, 64, 65, 127, 129, 1100])
def test_sizes_below_at_and_above_each_tile(rng, size):
    for channels in 1, 3, 4:
        check(guarded(random(rng, (23, 50, channels), "uint8"), "after"), (size % 35, size))
        check(guarded(random(rng, (size % 35, size, channels), "uint8"), "after"), (7, 30))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("view", VIEWS)
def test_views_give_the_same_bits_as_their_copies(rng, monkeypatch, mode, view):
    monkeypatch.setattr(driver, "MAX_COPIED_BYTES", 0)
    for side, dtype in itertools.product(SIDES, ["uint8", "float32"]):
        image = VIEWS[view](guarded(random(rng, (40, 150, 3), dtype), side))
        assert_array_equal(check(image, (19, 50), mode), check(image.copy(), (19, 50), mode))


@pytest.mark.parametrize("mode", FILTERS[1:])
def test_stripes_that_meet_every_rounded_weight_stay_within_the_bound(rng, mode):
    stripes = rng.choice(np.uint8([0, 255]), (700, 1, 3)) ^ rng.choice(np.uint8([0, 255]), (300, 1))
    for size in (1, 2), (9, 7), (333, 290), (701, 301):
        check(stripes, size, mode, out_dtype="float32")


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
def test_overshoot_saturates(rng, dtype):
    levels = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    check(rng.choice(levels, (20, 30, 3)), (47, 71), "lanczos4")


@pytest.mark.parametrize("out_dtype", ["float32", "float16", megarray.qint8(0.7)], ids=str)
@pytest.mark.parametrize("out_format", ["NHWC", "NCHW"])
def test_each_channel_keeps_its_own_numbers(rng, out_dtype, out_format):
    options = TO_TENSOR | {"out_format": out_format, "out_dtype": out_dtype}
    check(random(rng, (40, 90, 3), "uint8"), 50, letterbox=True, border_val=[5, 50, 250], **options)


@pytest.mark.parametrize("layout", ["from_nv12", "from_i420"])
@pytest.mark.parametrize("options", [{}, TO_TENSOR], ids=["rgb", "tensor"])
def test_video_frames(rng, layout, options):
    for side, size in zip(SIDES, [(20, 70), (90, 301)], strict=True):
        frame = guarded(random(rng, (72, 260), "uint8"), side)
        image = getattr(YUVImage, layout)(frame, standard="bt709", full_range=False)
        check(image, size, letterbox=True, border_val=114, **options)
        check(image, size, boxes=random_boxes(rng, 3, (48, 260)), **options)


def test_chroma_planes_may_lie_in_any_way(rng):
    y, (u, v) = random(rng, (40, 200), "uint8"), random(rng, (2, 20, 100), "uint8")
    both = guarded(np.stack([v, u], -1), "after")
    for planes in (both[..., 1], both[..., 0]), (u, np.asfortranarray(v)), (u, u):
        check(YUVImage(y, *planes, standard="bt601", full_range=True), (17, 66))


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("most_copied", [0, 1 << 20])
def test_opacity_weights_the_colours(rng, monkeypatch, channels, dtype, most_copied):
    monkeypatch.setattr(driver, "MAX_COPIED_BYTES", most_copied)
    image = guarded(np.abs(random(rng, (30, 100, channels), dtype)), "after")
    image[:9, :, -1] = 0
    for view in image, image[:, ::-1], image[..., ::-1]:
        check(view, (21, 45), alpha=True)
    check(image.transpose(2, 0, 1).copy(), (21, 45), alpha=True, format="NCHW")


@pytest.mark.parametrize("seed", range(12))
def test_random_boxes_in_lists_of_views(seed):
    rng = np.random.default_rng(seed)
    size, views = rng.integers(6, 160, 2).tolist(), rng.choice(list(VIEWS), 3)
    dtype, mode = ["uint8", "uint8", "float32"][seed % 3], FILTERS[seed % 4]
    images = [VIEWS[view](guarded(random(rng, (*size, 3), dtype), "after")) for view in views]
    boxes, indices = random_boxes(rng, 6, size), rng.integers(0, 3, 6)
    options = {"boxes": boxes, "box_idx": indices, "letterbox": seed > 7, "border_val": [1, 2, 3]}
    check([x for x in images if x.size] * 3, rng.integers(1, 90, 2).tolist(), mode, **options)


@pytest.mark.usefixtures("unaligned_results")
@pytest.mark.parametrize("width", [3, 83])
@pytest.mark.parametrize(("mode", "dtype"), [("nearest", "uint16"), ("linear", "float32")])
def test_unaligned_results(rng, mode, dtype, width):
    check(random(rng, (40, 90, 3), dtype), (19, width), mode, letterbox=True)


def test_new_sizes_boxes_layouts_and_constants_compile_nothing(rng, monkeypatch):
    check(random(rng, (40, 90, 3), "uint8"), 20, mean=0)
    monkeypatch.setattr(launch, "Program", None)
    monkeypatch.setattr("megarray.cpu.jit.routines.Code", None)
    check(random(rng, (400, 9, 3), "uint8")[::-1, :, ::-1], (3, 300), std=3, letterbox=True)
    check([random(rng, (9, 500, 3), "uint8")] * 2, 7, boxes=[1, 2, 400, 8], mean=(1, 2, 3))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_threads_and_caches_do_not_change_the_result(rng, dtype, set_caches):  # noqa: F811
    image, results = random(rng, (300, 1500, 3), dtype), []
    for threads, size in (1, 1 << 20), (2, 1 << 20), (7, 1 << 20), (1, 1 << 10):
        set_caches(l1=size, l2=size)
        with megarray.config_context(threads=threads), ran():
            results.append([megarray.resize(image, n, "cubic") for n in [(33, 519), (2, 40)]])
    for result in results[1:]:
        for own, first in zip(result, results[0], strict=True):
            assert_array_equal(own, first)


@pytest.mark.parametrize(
    ("size", "out_shape"),
    [((1, 3_000_000), 1), ((1, 100_000), (100_000, 2))],
    ids=["too long for the scratch", "wasteful down first"],
)
def test_extreme_filters_take_the_array_api(monkeypatch, size, out_shape):
    monkeypatch.setattr(driver, "generic", spy := mock.Mock(wraps=generic))
    assert (megarray.resize(np.full(size, 9, "uint8"), out_shape, "area") == 9).all()
    assert spy.prepare.called


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_long_rows_in_every_direction(rng, channels, dtype):
    for side, view in itertools.product(SIDES, ["upside down", "mirrored", "bgr", "planar"]):
        image = VIEWS[view](guarded(random(rng, (40, 700, channels), dtype), side))
        check(image, (35, 100), boxes=[[0, 0, 700, 40], [333, 1, 700, 39], [0, 9, 300, 40]])


@pytest.mark.parametrize(
    ("mode", "dtype"), [("linear", "uint8"), ("cubic", "int8"), ("area", "uint8")]
)
def test_a_sweep_gives_the_bits_of_separate_sums(rng, monkeypatch, mode, dtype):
    monkeypatch.setattr(driver, "MAX_COPIED_BYTES", 0)
    image = guarded(random(rng, (420, 150, 3), dtype), "after")
    gathered = np.asfortranarray(image)  # Such rows are never swept.
    boxes = [[0, 0, 150, 420], [3, -40.5, 150, 470], [0, 17.3, 140, 401]]
    for rows in 1, 13, 17, 28, 35, 60, 84, 101, 140:
        options = {"boxes": boxes, "out_dtype": "float32"}
        swept = check(image, (rows, 9), mode, **options)
        assert_array_equal(swept, megarray.resize(gathered, (rows, 9), mode, **options))


@pytest.mark.skipif(not current_target().has_pair_dot, reason="only pairs of rows are swept")
def test_only_strong_shrinks_are_swept(monkeypatch):
    monkeypatch.setattr(vertical.filter_rows, "_codes", {})
    monkeypatch.setattr(vertical.Sweep, "run", lambda *_: None)
    image = np.full((420, 600), 9, "uint8")
    with ran():
        assert [(megarray.resize(image, n) == 9).all() for n in (60, 200)] == [False, True]


@pytest.mark.parametrize(
    ("dtype", "channels"), [("float32", 1), ("float32", 3), ("uint16", 2), ("uint8", 4)]
)
def test_whole_images_without_antialiasing_take_the_warps_sampler(
    rng, monkeypatch, dtype, channels
):
    monkeypatch.setattr(driver.Resizer, "write", None)
    for side, width in zip(SIDES * 2, [1, 2, 75, 901], strict=True):
        image = guarded(random(rng, (29, width, channels), dtype), side)
        check(image, (11, 37), antialias=False)
        check(image[..., ::-1], (11, 37), antialias=False)
    images = [image, image[3:9, 5:40], image[:, ::-1]]
    listed = check(images, (11, 37), antialias=False, box_idx=[2, 0, 1, 0])
    assert_array_equal(listed[2], megarray.resize(images[1], (11, 37), antialias=False))


@pytest.mark.parametrize(("boxes", "is_copied"), [(None, True), ([5, 5, 25, 20], False)])
def test_a_transposed_image_is_copied_if_much_of_it_is_read(rng, monkeypatch, boxes, is_copied):
    image = guarded(random(rng, (150, 90, 3), "uint8"), "after").transpose(1, 0, 2)
    monkeypatch.setattr(driver, "contiguous", spy := mock.Mock(wraps=driver.contiguous))
    assert_array_equal(check(image, 17, boxes=boxes), check(image.copy(), 17, boxes=boxes))
    assert spy.called == is_copied


def test_bands_that_read_very_many_rows(rng):
    check(guarded(random(rng, (9000, 5, 3), "uint8"), "after"), (21, 3))
