"""The tuned warps on the planes of a YUVImage."""

import numpy as np
import pytest

import megarray
from megarray import YUVImage
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.test_deformations import arguments, check, tilted
from tests.cpu.test_warp_linear import turns
from tests.support.arrays import guarded, random, strided
from tests.support.kernels import ran
from tests.test_deformations import WILD

pytestmark = pytest.mark.usefixtures("guarded_writes")

HALVED = {
    "nv12": (2, 2),
    "nv21": (2, 2),
    "i420": (2, 2),
    "422": (1, 2),
    "444": (1, 1),
    "strided": (2, 2),
}


def picture(rng, storage, size, side="after", siting="left", batch=()):
    """Each plane, or pair of interleaved planes, lies against a guard page."""
    chroma = (*batch, *-(-np.array(size) // HALVED[storage]))
    y, pairs = (
        guarded(random(rng, (*batch, *size), "uint8"), side),
        random(rng, (*chroma, 2), "uint8"),
    )
    u, v = np.moveaxis(guarded(pairs, side), -1, 0)[:: -1 if storage == "nv21" else 1]
    if storage == "strided":
        y, v = strided(y), guarded(v, side)[..., ::-1, :]
    elif not storage.startswith("nv"):
        u, v = guarded(u, side), guarded(v, side)
    return YUVImage(y, u, v, standard="bt709", full_range=siting == "center", siting=siting)


MODES = pytest.mark.parametrize(
    ("storage", "siting", "mode", "border"),
    [
        ("nv12", "left", "linear", "constant"),
        ("nv21", "center", "cubic", "replicate"),
        ("i420", "center", "linear", "reflect_101"),
        ("422", "left", "nearest", "constant"),
        ("444", "left", "linear", "reflect"),
        ("strided", "left", "lanczos4", "wrap"),
    ],
)


@MODES
def test_any_angle_scale_and_size(rng, storage, siting, mode, border):
    for side, least in ("before", 9), ("after", 9), ("after", 1):
        size, out_size = rng.integers(least, 5 * least + 1, 2) | 1, (int(rng.integers(1, 40)), 83)
        image = picture(rng, storage, size, side, siting)
        check(
            "warp_affine",
            image,
            turns(rng, 3, size, out_size),
            out_size,
            border,
            (9, 99, 255),
            "NHWC",
            mode,
        )


@MODES
def test_wild_matrices_stay_inside_the_planes(rng, storage, siting, mode, border):
    matrices = rng.choice([0, 1, -0.5, *WILD], (30, 2, 3), p=[0.3, 0.3, 0.2, *[0.025] * 8])
    check(
        "warp_affine",
        picture(rng, storage, (6, 7), siting=siting),
        matrices,
        (3, 17),
        border,
        9,
        "NHWC",
        mode,
    )


@pytest.mark.parametrize("source", ["perspective", "float32 pair"])
def test_other_coordinates_into_a_normalised_batch(rng, source):
    images, out_size = picture(rng, "nv12", (30, 44), batch=(3,)), (21, 70)
    op, *placement = arguments(
        source, tilted(rng, turns(rng, 3, (30, 44), out_size), out_size, 3), out_size
    )
    check(op, images, *placement, "constant", 114, mean=(124, 116, 104), std=58, out_format="NCHW")


def test_a_list_may_mix_ways_to_store_its_chroma(rng):
    images = [
        picture(rng, storage, (20 + k, 31)) for k, storage in enumerate(["nv12", "i420", "nv21"])
    ]
    check("warp_affine", images, turns(rng, 4, (20, 31), (9, 5)), (9, 5), mat_idx=[2, 0, 1, 2])


def test_frames_with_the_same_strides_may_differ_in_the_order_of_u_and_v(rng):
    matrix, frames = (
        turns(rng, 1, (20, 30), (9, 20)),
        [picture(rng, x, (20, 30)) for x in ("nv12", "nv21")],
    )
    frames.append(
        YUVImage(frames[0].y, frames[0].u, frames[1].v, standard="bt709", full_range=False)
    )
    with ran() as names:
        tuned = [megarray.warp_affine(frame, matrix, (9, 20), out_dtype="f4") for frame in frames]
    assert names == ["cpu.warp"] * 3
    with megarray.config_context(kernels=False):
        generic = [megarray.warp_affine(frame, matrix, (9, 20), out_dtype="f4") for frame in frames]
    np.testing.assert_allclose(tuned, generic, atol=1e-3)


def test_threads_do_not_change_the_result(rng):
    image, matrix, results = (
        picture(rng, "nv12", (300, 500)),
        turns(rng, 1, (300, 500), (333, 519)),
        [],
    )
    for threads in 1, 2, 7:
        with megarray.config_context(threads=threads):
            results.append(megarray.warp_affine(image, matrix, (333, 519), "constant"))
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])
