"""The warp's quickest paths: patches, windows, flat rows, and weights in fixed point."""

import numpy as np
import pytest

import megarray
from megarray.cpu import warp
from megarray.cpu.sample import general
from megarray.cpu.sample.affine import AffineCoordinates
from megarray.cpu.sample.bands import Box, PatchGather
from megarray.cpu.sample.coordinates import Coordinates
from megarray.cpu.targets import current_target
from megarray.cpu.targets.permutes import can_pick_bytes
from tests.cpu.test_warp import check
from tests.support.arrays import guarded, random
from tests.support.kernels import ran

needs_windows = pytest.mark.skipif(
    not can_pick_bytes(current_target()), reason="this target cannot look bytes up in registers"
)
PIXELS = pytest.mark.parametrize(
    ("mode", "dtype", "channels", "border"),
    [
        ("linear", "uint8", 1, "constant"),
        ("linear", "uint8", 2, "replicate"),
        ("linear", "uint8", 3, "constant"),
        ("linear", "uint8", 4, "replicate"),
        ("linear", "int8", 3, "replicate"),
        ("linear", "uint16", 1, "replicate"),
        ("linear", "uint16", 3, "constant"),
        ("linear", "float16", 4, "replicate"),
        ("linear", "float32", 1, "constant"),
        ("nearest", "uint8", 1, "replicate"),
        ("nearest", "uint8", 3, "constant"),
        ("nearest", "uint16", 1, "constant"),
        ("linear", "float32", 3, "replicate"),
        ("linear", "float32", 4, "constant"),
        ("nearest", "float32", 1, "replicate"),
        ("nearest", "uint16", 3, "constant"),
        ("nearest", "float32", 3, "replicate"),
        ("nearest", "float32", 4, "constant"),
        ("cubic", "uint8", 1, "reflect"),
        ("cubic", "uint16", 3, "constant"),
    ],
)


class WithoutWalks(AffineCoordinates):
    """Every pixel that is not written as part of a patch comes out wrong."""

    def walk(self, x, y, rows):
        return super().walk(x + 5, y + 7, rows)


class WithoutOwnPatches(AffineCoordinates):
    """A source like any other, whose patches are made from its walks."""

    patches = Coordinates.patches


class Refusing(PatchGather):
    """A gather that no patch fits."""

    def box(self, spans):
        return Box(*[self.xp.index(0)] * 3)

    def writer(self, *_):
        return lambda group: None


def turns(rng, count, size, out_size, scales=(0.5, 2)):
    """Matrices at any angle, whose outputs mostly cross an edge of the image."""
    angle, scale = rng.uniform(0, 7, count), np.exp(rng.uniform(*np.log(scales), count))
    cos, sin = np.cos(angle) / scale, np.sin(angle) / scale
    linear = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    centre = rng.uniform(-0.1, 1.1, (count, 2)) * size[::-1]
    return np.dstack([linear, centre - linear @ out_size[::-1] / 2])


def stretches(rng, count, size, out_size):
    """Axis-aligned matrices that flip too. They shrink up to 12 times, past every segment."""
    steps = np.exp(rng.uniform(-1.5, 2.5, (count, 2))) * rng.choice([-1, 1, 1], (count, 2))
    centre = rng.uniform(-0.1, 1.1, (count, 2)) * size[::-1]
    return np.dstack([steps[:, None] * np.eye(2), centre - steps * out_size[::-1] / 2])


@pytest.mark.parametrize(
    ("dtype", "channels", "border"),
    [
        ("uint8", 1, "constant"),
        ("uint8", 2, "wrap"),
        ("uint8", 3, "constant"),
        ("uint8", 4, "reflect"),
        ("uint8", 7, "constant"),
        ("int16", 3, "replicate"),
        ("float16", 1, "constant"),
        ("float32", 4, "constant"),
    ],
)
def test_any_axis_aligned_scale_and_size(rng, dtype, channels, border):
    fill = rng.uniform(0, 255, channels).tolist()
    for side in ("before", "after") * 3:
        size, out_size = rng.integers(1, (20, 400)), rng.integers((1, 16), (20, 200))
        image = guarded(random(rng, (*size, channels), dtype), side)
        check(image, stretches(rng, 6, size, out_size), tuple(out_size.tolist()), border, fill)


@PIXELS
def test_any_angle_scale_and_size(rng, mode, dtype, channels, border):
    for side in ("before", "after") * 3:
        size, out_size = rng.integers(6, 60, 2), rng.integers((1, 16), (40, 90))
        image = guarded(random(rng, (*size, channels), dtype), side)
        matrices = turns(rng, 5, size, out_size, (0.3, 2))
        check(image, matrices, tuple(out_size.tolist()), border, 7.6, "NHWC", mode)


@pytest.mark.parametrize("border", ["constant", "replicate", "reflect", "reflect_101"])
@pytest.mark.parametrize(("dtype", "channels"), [("float32", 3), ("float32", 4), ("uint8", 3)])
def test_padded_loads_stay_within_a_view(rng, dtype, channels, border):
    for side, columns in ("before", slice(0, 30)), ("after", slice(-30, None)):
        whole = guarded(random(rng, (20, 41, channels), dtype), side)
        for image in whole, whole[:, columns], whole[::-1, columns]:
            check(image, turns(rng, 3, (20, 30), (30, 48)), (30, 48), border, 9)


@needs_windows
@pytest.mark.parametrize(
    ("mode", "channels", "border"),
    [("linear", 1, "constant"), ("linear", 3, "replicate"), ("nearest", 4, "constant")],
)
def test_patches_write_edges_and_tails_too(rng, monkeypatch, mode, channels, border):
    monkeypatch.setattr(warp, "AffineCoordinates", WithoutWalks)
    matrices = turns(rng, 12, (30, 40), (37, 75), (0.3, 2))
    check(random(rng, (30, 40, channels), "uint8"), matrices, (37, 75), border, 3, "NHWC", mode)


@needs_windows
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_windows_alone_write_the_inside_of_an_image(rng, monkeypatch, mode):
    monkeypatch.setattr(warp, "AffineCoordinates", WithoutWalks)
    monkeypatch.setattr(general, "CopyGather", Refusing)
    monkeypatch.setattr(general, "LinearGather", Refusing)
    matrices = turns(rng, 6, (1, 1), (37, 75), (0.6, 2)) + np.array([0, 0, 100])
    check(random(rng, (200, 200), "uint8"), matrices, (37, 75), "reflect", 0, "NHWC", mode)


@needs_windows
@pytest.mark.parametrize(
    ("mode", "dtype", "channels"),
    [("linear", "uint8", 1), ("linear", "uint16", 3), ("nearest", "uint8", 3)],
)
def test_windows_take_the_walks_of_any_source(rng, monkeypatch, mode, dtype, channels):
    image, matrices = random(rng, (50, 70, channels), dtype), turns(rng, 20, (50, 70), (41, 77))
    results = []
    for source in AffineCoordinates, WithoutOwnPatches:
        monkeypatch.setattr(warp, "AffineCoordinates", source)
        with ran():
            results.append(megarray.warp_affine(image, matrices, (41, 77), None, 3, "NHWC", mode))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("border", ["constant", "replicate"])
@pytest.mark.parametrize("draw", [turns, stretches])
def test_bytes_do_not_depend_on_how_they_are_read(rng, border, draw):
    image, matrices = random(rng, (60, 80, 3), "uint8"), draw(rng, 20, (60, 80), (50, 70))
    dense = megarray.warp_affine(image, matrices, (50, 70), border, 7.6)
    apart = np.repeat(image, 2, axis=1)[:, ::2]
    np.testing.assert_array_equal(
        megarray.warp_affine(apart, matrices, (50, 70), border, 7.6), dense
    )
    planes = megarray.warp_affine(
        image.transpose(2, 0, 1).copy(), matrices, (50, 70), border, 7.6, "NCHW"
    )
    np.testing.assert_array_equal(planes.transpose(0, 2, 3, 1), dense)
    for view in image.transpose(2, 0, 1), image[..., ::-1].copy()[..., ::-1].transpose(2, 0, 1):
        found = megarray.warp_affine(view, matrices, (50, 70), border, 7.6, "NCHW")
        np.testing.assert_array_equal(found, planes)


@pytest.mark.parametrize(("mode", "channels"), [("cubic", 1), ("cubic", 3), ("linear", 3)])
def test_floats_do_not_depend_on_windows(rng, mode, channels):
    image = random(rng, (90, 120, channels), "uint8")
    matrices, apart = turns(rng, 10, (90, 120), (50, 70)), np.repeat(image, 2, axis=1)[:, ::2]
    options = {"interp_mode": mode, "out_dtype": "float32"}
    results = [megarray.warp_affine(x, matrices, (50, 70), **options) for x in (image, apart)]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("draw", [turns, stretches])
def test_bytes_that_are_more_than_rounded_stay_in_floats(rng, draw):
    image, matrices = random(rng, (30, 40), "uint8"), draw(rng, 4, (30, 40), (20, 30))
    levels = megarray.QuantizedArray(image, megarray.quint8(0.7, 31))
    check(levels, matrices, (20, 30), out_dtype="uint8")
    check(image, matrices, (20, 30), "constant", 300)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_bytes_are_within_055_of_exact_at_the_sharpest_edges(rng, channels):
    image = rng.choice(np.uint8([0, 255]), (150, 150, channels))
    matrices = turns(rng, 8, (150, 150), (120, 120))
    matrices[:3, [0, 1], [1, 0]] = 0
    for own in matrices[:3], matrices[3:]:
        exact = megarray.warp_affine(image.astype("f8"), own, 120, "constant", 254.9)
        assert np.abs(megarray.warp_affine(image, own, 120, "constant", 254.9) - exact).max() < 0.55


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("channels", [1, 3])
def test_quarter_turns_and_flat_images_are_exact(rng, dtype, channels):
    image = random(rng, (45, 45, channels), dtype)
    for count in range(4):
        matrix = megarray.affine.rotation((22, 22), 90 * count)
        turned = megarray.warp_affine(image, matrix, 45, "constant")
        np.testing.assert_array_equal(turned, np.rot90(image, count))
    shifted = megarray.warp_affine(image, [[1, 0, 3], [0, 1, 2]], (43, 42))
    np.testing.assert_array_equal(shifted, image[2:, 3:])
    for level in 1, 128, 255:
        flat, matrices = np.full_like(image, level), turns(rng, 6, (45, 45), (40, 50))
        if dtype != "float32":
            aligned = stretches(rng, 6, (45, 45), (40, 50))
            assert np.all(megarray.warp_affine(flat, aligned, (40, 50), "constant", level) == level)
        border = "replicate" if dtype == "float32" else "constant"
        assert np.all(megarray.warp_affine(flat, matrices, (40, 50), border, level) == level)
