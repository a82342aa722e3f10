"""The image kernels where the common cases are too small to go: tiles, strips, parts and lists.

Each test keeps to one or two kernel variants and varies the sizes, which need no new build.
"""

from unittest import mock

import numpy as np
import pytest

import megarray
from megarray import YUVImage, affine
from megarray.dispatch.cache import forget_calls
from tests import reference
from tests.support.arrays import random
from tests.support.calls import Call
from tests.support.calls.deformations import homographies, smooth_maps
from tests.support.calls.filter import random_kernel
from tests.support.calls.resize import random_boxes
from tests.support.calls.warp import matrices
from tests.support.compare import assert_matches
from tests.support.paths import GenericPath

TO_TENSOR = {"mean": (124, 116, 104), "std": 58, "out_format": "NCHW"}
VIDEO = {"standard": "bt709", "full_range": False}
WILD = [0, 1, -1, 0.5, 1e-30, 2.0**22, -(2.0**31), 2.0**63, 1e30, -1e308, np.nan, np.inf, -np.inf]
slow = pytest.mark.slow


def slowly(*values):
    return pytest.param(*values, marks=slow)


def check(gpu, op, *args, **kwargs):
    """Each call runs its blocks and threads in the other order than the last one."""
    if gpu.machine:
        gpu.machine.reversed = not gpu.machine.reversed
    return gpu.check_kernel(Call(op, list(args), kwargs), "cuda.")


def launches(machine):
    return [event.name for event in machine.events if event.kind == "launch"]


def refusing_copies():
    return mock.patch("megarray.cuda.sample.images.dense", side_effect=AssertionError("a copy"))


# Each has the image's size and the result's.
RATIOS = {
    "aligned rows in two tiles": ((38, 480), (5, 56)),
    "rows that are not aligned": ((37, 333), (5, 39)),
    "narrow runs in two tiles": ((6, 50), (9, 131)),
    "several strips": ((3, 1500), (2, 2)),
    "several tables of rows": ((300, 5), (3, 4)),
    "one pixel": ((1, 1), (5, 3)),
}


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize(
    ("dtype", "channels", "interp_mode", "options"),
    [
        ("uint8", 3, "linear", TO_TENSOR),
        ("float32", 1, "cubic", {"antialias": False}),
        slowly("uint8", 3, "lanczos3", {}),
        slowly("uint8", 1, "area", {}),
        slowly("uint8", 4, "cubic", {"alpha": True}),
        slowly("int8", 2, "linear", {}),
        slowly("float16", 3, "lanczos4", {}),
        slowly("uint16", 6, "linear", {}),
        slowly("float64", 4, "linear", {"alpha": True}),
    ],
)
def test_resize_at_each_kind_of_ratio(gpu, rng, ratio, dtype, channels, interp_mode, options):
    size, out_shape = RATIOS[ratio]
    image = random(rng, (*size, channels), dtype)
    check(
        gpu,
        "resize",
        abs(image) if "alpha" in options else image,
        out_shape,
        interp_mode,
        **options,
    )


def test_tall_tiles_of_resize_reuse_their_columns(gpu, rng, monkeypatch):
    monkeypatch.setattr("megarray.cuda.resize.BUSY_BLOCKS", 1)
    image = random(rng, (60, 30, 3), "uint8")
    check(gpu, "resize", image, (71, 9), letterbox=True, border_val=114, **TO_TENSOR)


@pytest.mark.parametrize("interp_mode", ["linear", slowly("lanczos4"), slowly("area")])
def test_bytes_summed_in_pairs_keep_a_tenth_of_a_level(gpu, rng, interp_mode):
    image = rng.choice(np.uint8([0, 255]), (90, 20, 3))
    image[:, :, 0] = 255
    for out_shape in (7, 5), (131, 20):
        call = Call("resize", [image, out_shape, interp_mode], TO_TENSOR)
        exact = Call("resize", [np.float64(image), out_shape, interp_mode], TO_TENSOR)
        error = 58 * abs(call.run(gpu) - exact.run(GenericPath()))
        assert error.max() < 0.07 and error[0].max() < 1e-3


@pytest.mark.parametrize("count", [48, 49])
def test_boxes_and_images_around_the_inline_limit(gpu, rng, count):
    images = [random(rng, (size, size + 2, 3), "uint8") for size in (5, 9, 4)]
    boxes, picks = random_boxes(rng, count, (9, 9)), rng.integers(0, 3, count)
    check(gpu, "resize", images, 3, boxes=boxes, box_idx=picks, **TO_TENSOR)


def test_new_images_and_boxes_are_one_launch_without_an_upload(emulated, machine, rng):
    for size in 9, 40, 700:
        images = [emulated.put(random(rng, (size + i, size, 3), "uint8")) for i in range(3)]
        machine.events.clear()
        with machine.dry_run():
            megarray.resize(images, 3, boxes=random_boxes(rng, 3, (size, size)), **TO_TENSOR)
        assert [event.kind for event in machine.events] == ["launch"]


def test_crops_are_read_in_place(gpu, rng):
    frames = random(rng, (3, 30, 70, 3), "uint8")
    crop, on_gpu, mat = np.s_[::2, 3:29:2, 5:66], gpu.put(frames), [[1, 0.1, 3], [0, 0.5, 1]]
    with refusing_copies():
        resized = megarray.resize(on_gpu[crop], (4, 9), **TO_TENSOR)
        warped = megarray.warp_affine(on_gpu[crop], mat, (16, 32))
    assert_matches(resized, reference.resize(frames[crop], (4, 9), **TO_TENSOR))
    assert_matches(warped, reference.warp_affine(frames[crop], mat, (16, 32)))


@pytest.mark.parametrize("layout", ["nv12", "nv21", "i420", "yuyv"])
def test_video_frames_are_read_in_place(gpu, rng, layout):
    def view(frames):
        if layout == "yuyv":
            return YUVImage(frames[..., ::2], frames[..., 1::4], frames[..., 3::4], **VIDEO)
        made = (YUVImage.from_i420 if layout == "i420" else YUVImage.from_nv12)(frames, **VIDEO)
        return YUVImage(made.y, made.v, made.u, **VIDEO) if layout == "nv21" else made

    for shape, out_shape in ((2, 36, 88), (7, 40)), ((2, 6, 2200), (2, 2)):
        frames = random(rng, shape, "uint8")
        mat = affine.rotation((20, 12), 5, 1.1)
        with refusing_copies():
            resized = megarray.resize(view(gpu.put(frames)), out_shape)
            warped = megarray.warp_affine(view(gpu.put(frames)), mat, (24, 40), "reflect")
        assert_matches(resized, reference.resize(view(frames), out_shape))
        assert_matches(warped, reference.warp_affine(view(frames), mat, (24, 40), "reflect"))


def test_an_image_past_31_bits_is_resized_by_the_array_api(gpu, rng, monkeypatch):
    monkeypatch.setattr("megarray.cuda.sample.images.MAX_ELEMENTS", 100)
    image = random(rng, (11, 13, 3), "uint8")
    with mock.patch("megarray.cuda.launch.compiled", side_effect=AssertionError("a launch")):
        check(gpu, "resize", image, (2, 7))


@pytest.fixture(params=[False, True], ids=["short", "tall"])
def columns(request, gpu, monkeypatch):
    """Only a large job has threads that walk down many rows."""
    if request.param:
        monkeypatch.setattr("megarray.cuda.sample.tiles.BUSY_THREADS", 1)
    forget_calls()


NUMBERED = np.arange(90 * 90, dtype="uint16").reshape(90, 90)


def tied_matrices(rng, count):
    """Tenths, thirds and halves meet ties exactly, or within round-off."""
    mats = rng.integers(-12, 13, (count, 2, 3)) / rng.choice([2, 3, 10], (count, 1, 1))
    mats[::3, 0, 1] = mats[::3, 1, 0] = 0
    mats[:, :, 2] += 45 - np.round(mats[:, :, :2] @ [16, 16])
    return mats


def assert_same_pixels(gpu, op, *args, **options):
    call = Call(op, [NUMBERED, *args], {"interp_mode": "nearest", **options})
    assert_matches(call.run(gpu), call.run(GenericPath()))


def test_nearest_warps_pick_the_pixels_of_the_array_api_path(gpu, rng, columns):
    assert_same_pixels(gpu, "warp_affine", tied_matrices(rng, 12), (32, 33))
    last = [[0, 0, 1], [0, 1 / 128, 1], [0.01, -0.002, 1], [0, 0.1, -1], [0, 1e-9, 1], [0, 0, 3]]
    mats = np.concatenate([tied_matrices(rng, 12), np.reshape(last * 2, (12, 1, 3))], axis=1)
    assert_same_pixels(gpu, "warp_perspective", mats, (32, 33))


def test_a_nearest_remap_sends_ties_up(gpu):
    ties = np.float32([-0.5, 0.5, 1.5, 88.5])
    x = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    assert_same_pixels(gpu, "remap", np.stack([x, x[::-1]], axis=-1), border_val=7)


def test_a_nearest_resize_picks_the_pixels_of_the_array_api_path(gpu, columns):
    assert_same_pixels(gpu, "resize", (70, 36), boxes=[-9, 0, 99, 84], letterbox=True)


def test_perspective_and_maps_away_from_the_border(gpu, rng, columns):
    images, size = random(rng, (2, 3, 91, 101), "float32"), (91, 101)
    mats = [[0.6, 0, 20], [0, 0.6, 18], [0, 0, 1]] @ homographies(rng, 2, size, (49, 40))
    check(gpu, "warp_perspective", images, mats, (49, 40), format="NCHW")
    maps = np.float32(0.6 * smooth_maps(rng, 2, size, (21, 40)) + 18)
    check(gpu, "remap", images, maps, format="NCHW")


def test_a_block_makes_several_outputs_from_one_map(gpu, rng, monkeypatch):
    monkeypatch.setattr("megarray.cuda.sample.tiles.BUSY_THREADS", 1)
    maps = np.float32(smooth_maps(rng, 1, (9, 11), (5, 7))[0])
    check(gpu, "remap", random(rng, (6, 3, 9, 11), "float32"), maps, format="NCHW")


def test_a_bent_column_keeps_its_coordinates(gpu, rng, columns):
    """The image holds its own coordinates, and its matrices bend as much as fixed point allows."""
    y, x = np.indices((200, 200), "float32")
    mats = np.array([[[1, 3, 40], [0.3, 5, 30], [0.001, h, 1]] for h in (0.016, -0.01, 1e-4, 0.2)])
    found = gpu.call("warp_perspective", np.stack([x, y, x]), mats, (16, 32), format="NCHW")
    points = mats @ np.stack([x[:16, :32], y[:16, :32], np.ones((16, 32))]).reshape(3, -1)
    exact = (points[:, :2] / points[:, 2:]).reshape(4, 2, 16, 32)
    np.testing.assert_allclose(found[:, :2], exact, atol=4e-5, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "interp_mode", "border_mode"),
    [
        ("uint8", "linear", "constant"),
        slowly("float32", "lanczos3", "reflect"),
        slowly("int16", "area", "wrap"),
    ],
)
def test_antialiased_warps_inside_and_past_their_kept_weights(
    gpu, rng, dtype, interp_mode, border_mode
):
    image, options = random(rng, (70, 131, 3), dtype), {"antialias": True}
    for steps, out_shape in ((2.5, 3), (6, 32)), ((1, 20), (3, 2)):
        mat = [[steps[0], 0.2, 20], [0.1, steps[1], 20]]
        check(
            gpu,
            "warp_affine",
            image,
            mat,
            out_shape,
            border_mode,
            9,
            "NHWC",
            interp_mode,
            **options,
        )


@slow
def test_long_sums_are_made_in_float64(emulated, machine):
    flat = np.full((3000, 2), 0.1, "float32")
    check(emulated, "resize", flat, 1, "area")
    assert "Interpolation::area, true, float64" in launches(machine)[-1]
    check(emulated, "warp_affine", flat, [[1, 0, 0], [0, 900, 1500]], 1, antialias=True)
    assert "Interpolation::linear, float64" in launches(machine)[-1]


def test_an_antialiased_warp_refuses_to_shrink_too_far(gpu):
    image = gpu.put(np.ones((4, 4, 3), "uint8"))
    for count in 1, 9:
        with pytest.raises(ValueError, match="must shrink by at most 4096 times"):
            megarray.warp_affine(image, [5000 * np.eye(2, 3)] * count, 2, antialias=True)


@pytest.mark.parametrize("source", ["planes", slowly("video")])
@pytest.mark.parametrize("border_mode", ["reflect", slowly("constant"), slowly("replicate")])
def test_wild_coordinates_read_only_the_image(gpu, rng, source, border_mode):
    """A flat image shows its level wherever it is read, and the sanitizer sees any other read."""
    image, level = np.full((3, 20, 22), 77, "float32"), 77
    options = {"border_mode": border_mode, "border_val": level, "format": "NCHW"}
    if source == "video":
        frame = np.full((30, 22), 128, "uint8")
        frame[:20], options["format"] = 82, "NHWC"
        image = YUVImage.from_nv12(frame, **VIDEO)
    mats = rng.choice(WILD, (40, 3, 3))
    mats[:20, :, 0], mats[:20, :, 2] = 0, (8, 8, 1)  # These start inside.
    with np.errstate(over="ignore"):
        maps = np.float32(rng.choice([*WILD, *range(20)], (9, 40, 2)))
    shifts = np.concatenate([matrices(rng, 9, (9, 9), (3, 4))[..., :2], mats[-9:, :2, :1]], axis=2)
    results = [
        gpu.call("warp_perspective", image, mats, (5, 4), **options),
        gpu.call("remap", image, maps, **options),
        gpu.call("warp_affine", image, shifts * [3, 3, 1], (3, 4), antialias=True, **options),
    ]
    for result in results:
        np.testing.assert_allclose(result, level, rtol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "channels", "size", "form"),
    [
        ("uint8", 3, (5, 5), "outer"),
        ("float32", 1, (10, 17), "dense"),
        slowly("uint8", 3, (3, 3), "dense"),
        slowly("float16", 2, (37, 35), "pair"),
        slowly("float64", 3, (4, 6), "dense"),
        slowly("int16", 100, (2, 7), "pair"),
        slowly("uint8", 300, (3, 3), "dense"),
    ],
)
@pytest.mark.parametrize("border_mode", ["constant", slowly("reflect_101")])
def test_filters_across_tiles_and_in_parts(
    gpu, rng, monkeypatch, dtype, channels, size, form, border_mode
):
    """The crop's rows are not aligned. A block takes several bands."""
    monkeypatch.setattr("megarray.cuda.filter.BUSY_BLOCKS", 1)
    image = random(rng, (27 + size[0], 4 * max(150 // channels, 2) + 5, channels), dtype)
    kernel, fill = random_kernel(rng, size, form), tuple(rng.uniform(0, 9, channels))
    # Rows of the last are not whole vectors, and that is a kernel of its own.
    for own in np.ascontiguousarray(image[:, :-1]), image[:, 1:], image[:, 2:]:
        check(gpu, "filter2d", own, kernel, border_mode, fill)


def test_a_filter_is_factored_and_widened_as_its_values_need(emulated, machine, rng):
    image, blur = emulated.put(random(rng, (9, 9), "uint8")), np.float32([1, 2, 1]) / 4
    wanted = {
        "FilterKernel<float32, true": np.outer(blur, blur),
        "FilterKernel<float32, false": np.eye(3),
        "FilterKernel<float64, true": (1e6 * blur, blur),
        "FilterKernel<float64, false": emulated.put(np.outer(blur, blur)),
    }
    with machine.dry_run():
        for name, kernel in wanted.items():
            machine.events.clear()
            megarray.filter2d(image, kernel)
            assert name in launches(machine)[0] and "sync" not in {x.kind for x in machine.events}
