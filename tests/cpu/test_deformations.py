"""The tuned sampler's other coordinate sources: homographies and maps."""

from unittest import mock

import numpy as np
import pytest

import megarray
from megarray.cpu.runtime import program
from megarray.cpu.sample import driver
from megarray.cpu.sample.maps import MapCoordinates
from megarray.cpu.sample.perspective import PerspectiveCoordinates
from megarray.cpu.sample.tile import SampleParams
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.test_warp_linear import needs_windows, turns
from tests.cpu.writes import set_caches  # noqa: F401
from tests.support.arrays import guarded, random
from tests.support.kernels import ran
from tests.support.paths import Path
from tests.test_deformations import WILD, identity_map

pytestmark = pytest.mark.usefixtures("guarded_writes")

PIXELS = [
    ("linear", "uint8", 1, "constant"),
    ("linear", "uint8", 3, "replicate"),
    ("linear", "uint16", 2, "reflect_101"),
    ("linear", "float32", 3, "constant"),
    ("nearest", "uint8", 3, "constant"),
    ("cubic", "uint8", 4, "wrap"),
    ("cubic", "float64", 1, "replicate"),
]
MAPS = ["float32", "float32 pair", "float64", "float64 pair"]
SOURCES = ["perspective", *MAPS]


def tilted(rng, matrices, out_size, most):
    """Homographies that agree with affine maps in the middle of the output."""
    tilt = rng.uniform(-most, most, (len(matrices), 1, 2)) / max(out_size)
    centre = np.array([*out_size[::-1], 2]) / 2
    slant = np.eye(3) + centre[:, None] * np.dstack([tilt, -tilt @ centre[:2, None]])
    return np.concatenate([matrices, 0 * matrices[:, :1] + [0, 0, 1]], axis=1) @ slant


def as_map(source, map_xy, side="after"):
    dtype, *pair = source.split()
    if pair:
        return tuple(guarded(map_xy[..., axis].astype(dtype), side) for axis in range(2))
    return guarded(map_xy.astype(dtype), side)


def arguments(source, homographies, out_size, side="after"):
    """An operator's name, and what follows the image in its call."""
    if source == "perspective":
        return "warp_perspective", guarded(homographies, side), out_size
    points = megarray.affine.map_points(homographies, identity_map(*out_size).reshape(-1, 2))
    map_xy = points.reshape(-1, *out_size, 2)
    return "remap", as_map(source, map_xy + 0.3 * np.sin(map_xy[..., ::-1]), side)


def check(op, *args, **options):
    with ran() as names:
        result = Path().check(op, *args, **options)
    assert names == ["cpu.warp"]
    return result


def combinations():
    """Each kind of pixel meets homographies and one kind of map. The slow tests have the rest."""
    for i, pixel in enumerate(PIXELS):
        for source in SOURCES:
            is_quick = source in ("perspective", MAPS[i % 4])
            yield pytest.param(source, *pixel, marks=[] if is_quick else [pytest.mark.slow])


EACH_PIXEL = pytest.mark.parametrize(
    ("source", "mode", "dtype", "channels", "border"), list(combinations())
)


@EACH_PIXEL
def test_any_angle_scale_and_size(rng, source, mode, dtype, channels, border):
    for side in ("before", "after") * 2:
        size, out_size = rng.integers(6, 60, 2), tuple(rng.integers((1, 16), (40, 90)).tolist())
        image = guarded(random(rng, (*size, channels), dtype), side)
        homographies = tilted(rng, turns(rng, 3, size, out_size), out_size, 0.5)
        op, *placement = arguments(source, homographies, out_size, side)
        check(op, image, *placement, border, 7.6, "NHWC", mode)


@EACH_PIXEL
def test_horizons_and_wild_values_among_ordinary_ones(rng, source, mode, dtype, channels, border):
    image, out_size = guarded(random(rng, (30, 40, channels), dtype), "after"), (21, 150)
    matrices = turns(rng, len(WILD), (30, 40), out_size, (1, 2))
    if source == "perspective":
        placement = tilted(rng, matrices, out_size, 6), out_size
        check("warp_perspective", image, *placement, border, 9, "NHWC", mode)
        return
    map_xy = (
        identity_map(*out_size, "f8") @ matrices[:, None, :, :2].mT + matrices[:, None, None, :, 2]
    )
    for own, value in zip(map_xy, WILD, strict=True):
        own[rng.integers(21), rng.integers(150), rng.integers(2)] = value
        own[:16, 64:, rng.integers(2)][:, :64] = (
            value  # A whole band is alike, and so spans nothing.
        )
    check("remap", image, as_map(source, map_xy), border, 9, "NHWC", mode)


@pytest.mark.parametrize("source", ["perspective", "float32", "float32 pair"])
@pytest.mark.parametrize(
    "out_size", [(1, 1), (3, 1), (5, 3), (70, 1), (2, 15), (67, 17), (4, 81)], ids=str
)
def test_outputs_below_at_and_above_a_register(rng, source, out_size):
    image = guarded(random(rng, (50, 60), "uint8"), "after")
    for side in "before", "after":
        homographies = tilted(rng, turns(rng, 2, (50, 60), out_size), out_size, 0.5)
        op, *placement = arguments(source, homographies, out_size, side)
        check(op, image, *placement, "constant", 7)


@pytest.mark.parametrize("spread", [3, 40, 500, 520, 1500])
@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 1), ("float32", 3)])
def test_maps_that_jump_about(rng, dtype, channels, spread):
    image = guarded(random(rng, (40, 1600, channels), dtype), "after")
    map_xy = rng.uniform((40, 9), (40 + spread, 30), (20, 70, 2))
    check("remap", image, as_map("float32", map_xy), "constant", 7.6)


@needs_windows
@pytest.mark.parametrize("source", ["perspective", "float32", "float64 pair"])
def test_windows_serve_smooth_coordinates(rng, monkeypatch, source):
    kind = PerspectiveCoordinates if source == "perspective" else MapCoordinates
    walk = kind.walk

    def wrong_walk(self, x, y, rows):
        step, _ = walk(self, x, y, rows)
        return (lambda x, y: (own := step(x, y))._replace(bases=own.bases[::-1])), ()

    monkeypatch.setattr(kind, "walk", wrong_walk)
    # A kernel of its own keeps the spoilt code from other tests.
    spoilt = program(SampleParams[int], quick=True)(driver.general.__wrapped__)
    monkeypatch.setattr(driver, "general", spoilt)
    homographies = tilted(rng, turns(rng, 6, (30, 40), (37, 75), (1, 2)), (37, 75), 0.1)
    op, *placement = arguments(source, homographies, (37, 75))
    check(op, random(rng, (30, 40), "uint8"), *placement, "constant", 3)


def test_missing_coordinates_need_no_careful_kernel_under_a_constant_border(rng, monkeypatch):
    monkeypatch.setattr(driver, "careful", careful := mock.Mock(wraps=driver.careful))
    image, map_xy = random(rng, (40, 90), "uint8"), identity_map(40, 90)
    map_xy[5:9, 30:70] = np.nan
    check("remap", image, map_xy, "constant", 5)
    assert not careful.called


def test_nearest_rounds_a_map_as_float64_does():
    below = np.nextafter(np.float32([0.5, 1.5, -0.5, 0]), -1)
    columns = np.tile([*below, 0.5, 1.5, -0.5, 0], (4, 2)).astype("float32")
    image = np.tile(np.arange(1, 21, dtype="uint8")[:, None], (20, 1, 3))
    out = check("remap", image, (columns, 0 * columns), "constant", 0, "NHWC", "nearest")
    assert out[0, :8, 0].tolist() == [1, 2, 0, 1, 2, 3, 1, 1]


@pytest.mark.parametrize("source", ["perspective", "float32"])
def test_bytes_are_within_055_of_exact_far_from_the_origin(rng, source):
    image = rng.choice(np.uint8([0, 255]), (60, 200_000))
    matrices = turns(rng, 4, (60, 60), (50, 70)) + np.array([[0, 0, 199_900], [0, 0, 0]])
    op, *placement = arguments(source, tilted(rng, matrices, (50, 70), 0.3), (50, 70))
    with megarray.config_context(kernels=False):
        exact = getattr(megarray, op)(image, *placement, "constant", 200, out_dtype="float64")
    assert np.abs(getattr(megarray, op)(image, *placement, "constant", 200) - exact).max() < 0.55


@pytest.mark.parametrize("source", ["perspective", "float64 pair"])
def test_threads_and_caches_do_not_change_the_result(rng, source, set_caches):  # noqa: F811
    image, size, results = random(rng, (300, 500, 3), "float32"), (333, 519), []
    op, *placement = arguments(source, tilted(rng, turns(rng, 1, (300, 500), size), size, 3), size)
    for threads, cache in (1, 1 << 20), (2, 1 << 10), (7, 1 << 15):
        set_caches(l1=cache, l2=cache)
        with ran(), megarray.config_context(threads=threads):
            results.append(getattr(megarray, op)(image, *placement, "constant"))
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])
