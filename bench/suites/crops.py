"""Crops to a network's input in one warp_affine, against OpenCV and a second library."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Peer, Setup, Suite, Target, Work, case
from bench.draw import Draw
from bench.layouts import from_nchw, to_levels, to_nchw
from bench.peers import load_opencv, load_torch
from bench.suites.warp import TOLERANCE, turn_and_zoom

MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
SCALE = 0.02  # of quantized output


def _float32_peers(
    setup: Setup, sources: list[Array], mats: Array, side: int, format: str
) -> dict[str, Call]:
    """``sources`` has the frame of each crop."""
    cv2, torch = load_opencv(setup), load_torch(setup)
    gain = 1 / np.array(STD, np.float32).reshape(3, 1, 1)
    shift = -np.array(MEAN, np.float32).reshape(3, 1, 1) * gain
    torch_gain, torch_shift = torch.from_numpy(gain), torch.from_numpy(shift)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    blob = cv2.dnn.Image2BlobParams()
    blob.mean, blob.scalefactor = MEAN, tuple(1 / std for std in STD)
    blob.datalayout = getattr(cv2, f"DATA_LAYOUT_{format}")
    shape = from_nchw(np.empty((len(mats), 3, side, side)), format).shape

    def cut() -> Array:
        out = np.empty((len(mats), side, side, 3), np.uint8)
        for frame, mat, place in zip(sources, mats, out, strict=True):
            cv2.warpAffine(frame, mat, (side, side), place, flags, cv2.BORDER_REPLICATE)
        return out

    def with_numpy() -> Array:
        out = np.empty(shape, np.float32)
        # One crop at a time, so that it stays in the cache.
        for crop, place in zip(cut(), to_nchw(out, format), strict=True):
            place[...] = crop.transpose(2, 0, 1)
            place *= gain
            place += shift
        return out

    def with_torch() -> Array:
        out = np.empty(shape, np.float32)
        planes = torch.from_numpy(to_nchw(out, format))
        planes.copy_(torch.from_numpy(cut()).permute(0, 3, 1, 2))
        torch.addcmul(torch_shift, planes, torch_gain, out=planes)
        return out

    return {
        "opencv blob": lambda: cv2.dnn.blobFromImagesWithParams(list(cut()), blob),
        "opencv+numpy": with_numpy,
        "opencv+torch": with_torch,
    }


@case
def crops(
    setup: Setup,
    count: int,
    side: int,
    *,
    angle: float = 0,
    frames: int = 1,
    dtype: str = "float32",
    format: str = "NCHW",
) -> Contest:
    """Boxes 2/3 to 3/2 of ``side`` wide, normalised, from uint8 frames of 1080p or a bit less.

    The dtype "int8" is quantized.
    """
    images = [setup.store(setup.random((1080, 1920 - 99 * i, 3), "uint8")) for i in range(frames)]
    indices = setup.rng.integers(frames, size=count)
    centres = setup.rng.uniform((300, 300), (1620, 780), (count, 2))
    boxes = zip(centres, 1.5 ** setup.rng.uniform(-1, 1, count), strict=True)
    mats = np.stack([turn_and_zoom(xy, (side, side), angle, scale) for xy, scale in boxes])

    def narrowed(run: Call) -> Array:
        return to_levels(run(), dtype, SCALE) if dtype == "int8" else run().astype(dtype)

    def peers() -> Iterator[Peer]:
        sources = [images[i] for i in indices]
        for name, run in _float32_peers(setup, sources, mats, side, format).items():
            yield Peer(name, run if dtype == "float32" else partial(narrowed, run))

    options: dict[str, Any] = {"mean": MEAN, "std": STD, "out_format": format}
    if dtype != "float32":
        options["out_dtype"] = megarray.qint8(SCALE) if dtype == "int8" else np.dtype(dtype)
    given = setup.give(images[0])
    if frames > 1:
        given, options["mat_idx"] = [*map(setup.give, images)], indices
    values = count * side * side * 3
    work = Work(min(values, frames * images[0].nbytes), values * np.dtype(dtype).itemsize)
    ours = partial(megarray.warp_affine, given, mats, (side, side), **options)
    return Contest(ours, peers, work, TOLERANCE)


def draw_case(draw: Draw) -> Case:
    count, side, _ = draw.images(draw.elements(1e6))
    return crops(
        count,
        side,
        angle=draw.pick(0, draw.between(1, 360)),
        frames=draw.pick(1, 1, 3),
        dtype=draw.pick("float32", "float32", "float16", "int8"),
        format=draw.pick("NCHW", "NHWC"),
    )


SUITES = {
    "crops": Suite(
        [
            crops(1, 112, angle=12),
            crops(1, 224),
            crops(1, 640),
            crops(8, 224),
            crops(20, 112, angle=25),
            crops(100, 112, angle=8),
            crops(6, 384, angle=40),
        ],
        more=[crops(32, 256, frames=4), crops(100, 224), crops(16, 640)],
        targets=[Target(3, 2)],
    )
}
