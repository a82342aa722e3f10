"""Crops to a network's input, and plain resizes, against OpenCV and a second library."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Peer, Setup, Target, Work, case, grouped
from bench.draw import Draw
from bench.geometry import turn_and_zoom
from bench.layouts import from_nchw, to_levels, to_nchw
from bench.peers import load_opencv, load_torch
from bench.suites.warp import TOLERANCE

MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
SCALE = 0.02  # of quantized output


def finishers(setup: Setup, format: str) -> dict[str, Callable[[Array], Array]]:
    """The ways from a batch of uint8 NHWC crops to a normalised float32 one in ``format``."""
    cv2, torch = load_opencv(setup), load_torch(setup)
    gain = 1 / np.array(STD, np.float32).reshape(3, 1, 1)
    shift = -np.array(MEAN, np.float32).reshape(3, 1, 1) * gain
    torch_gain, torch_shift = torch.from_numpy(gain), torch.from_numpy(shift)
    steps = list(zip(gain.ravel().tolist(), shift.ravel().tolist(), strict=True))

    def empty(batch: Array) -> Array:
        return np.empty(from_nchw(to_nchw(batch, "NHWC"), format).shape, np.float32)

    def with_numpy(batch: Array) -> Array:
        out = empty(batch)
        # One crop at a time, so that it stays in the cache.
        for crop, place in zip(batch, to_nchw(out, format), strict=True):
            place[...] = crop.transpose(2, 0, 1)
            place *= gain
            place += shift
        return out

    def with_torch(batch: Array) -> Array:
        out = empty(batch)
        planes = torch.from_numpy(to_nchw(out, format))
        planes.copy_(torch.from_numpy(batch).permute(0, 3, 1, 2))
        torch.addcmul(torch_shift, planes, torch_gain, out=planes)
        return out

    def by_planes(batch: Array) -> Array:
        out = empty(batch)
        for crop, planes in zip(batch, out, strict=True):
            for plane, place, (a, b) in zip(cv2.split(crop), planes, steps, strict=True):
                cv2.addWeighted(plane, a, plane, 0, b, place, cv2.CV_32F)
        return out

    options = _blob_options(cv2, format)
    return {
        "blob": lambda batch: cv2.dnn.blobFromImagesWithParams(list(batch), options),
        "numpy": with_numpy,
        "torch": with_torch,
    } | ({"split": by_planes} if format == "NCHW" else {})


def _blob_options(cv2: Any, format: str, size: tuple[int, int] = (0, 0)) -> Any:
    options = cv2.dnn.Image2BlobParams()
    options.mean, options.scalefactor, options.size = MEAN, tuple(1 / std for std in STD), size
    options.datalayout = getattr(cv2, f"DATA_LAYOUT_{format}")
    return options


def _float32_peers(
    setup: Setup, sources: list[Array], mats: Array, boxes: Array | None, side: int, format: str
) -> Iterator[Peer]:
    """``sources`` has the frame of each crop. Axis-aligned crops also have ``boxes``."""
    cv2, size = load_opencv(setup), (side, side)

    def warped() -> Array:
        out = np.empty((len(mats), side, side, 3), np.uint8)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for frame, mat, place in zip(sources, mats, out, strict=True):
            cv2.warpAffine(frame, mat, size, place, flags)
        return out

    def slices() -> list[Array]:
        return [x[y0:y1, x0:x1] for x, (x0, y0, x1, y1) in zip(sources, corners, strict=True)]

    def resized() -> Array:
        out = np.empty((len(mats), side, side, 3), np.uint8)
        for part, place in zip(slices(), out, strict=True):
            cv2.resize(part, size, place)
        return out

    def chain(cut: Call, finish: Callable[[Array], Array]) -> Array:
        return finish(cut())

    # A magnified slice repeats its outermost pixels, where a warp reads their neighbours.
    rim = TOLERANCE + 1 / side**0.5
    corners = [] if boxes is None else boxes.tolist()
    for name, finish in finishers(setup, format).items():
        yield Peer(f"opencv warp+{name}", partial(chain, warped, finish))
        if corners:
            yield Peer(f"opencv resize+{name}", partial(chain, resized, finish), tolerance=rim)
    if corners:
        blob, options = cv2.dnn.blobFromImagesWithParams, _blob_options(cv2, format, size)
        yield Peer("opencv blob", lambda: blob(slices(), options), tolerance=rim)


def _place(setup: Setup, count: int, side: int, angle: float) -> tuple[Array, Array | None]:
    """Matrices that read only the smallest frame, and at an angle of 0 their whole-pixel boxes."""
    widths = np.clip(side * 1.5 ** setup.rng.uniform(-1, 1, count), 1, 1080 if angle == 0 else 750)
    if angle == 0:
        sides = np.rint(widths).astype(int)[:, None]
        starts = setup.rng.integers(0, (1700, 1080) - sides, endpoint=True)
        boxes = np.hstack([starts, starts + sides])
        return megarray.affine.crop(boxes, (side, side)), boxes
    margins = 0.71 * widths[:, None] + 3
    centres = setup.rng.uniform(margins, (1700, 1080) - margins)
    pairs = zip(centres, side / widths, strict=True)
    return np.stack([turn_and_zoom(xy, (side, side), angle, scale) for xy, scale in pairs]), None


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
    images = [
        setup.store_image(setup.random((1080, 1920 - 99 * i, 3), "uint8")) for i in range(frames)
    ]
    indices = setup.rng.integers(frames, size=count)
    mats, boxes = _place(setup, count, side, angle)

    def narrowed(run: Call) -> Array:
        return to_levels(run(), dtype, SCALE) if dtype == "int8" else run().astype(dtype)

    def peers() -> Iterator[Peer]:
        sources = [images[i] for i in indices]
        for peer in _float32_peers(setup, sources, mats, boxes, side, format):
            yield peer if dtype == "float32" else replace(peer, run=partial(narrowed, peer.run))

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


@case
def resize(setup: Setup, shape: tuple[int, int, int], size: tuple[int, int], dtype: str) -> Contest:
    """A whole (H, W, C) image, linear, with no anti-aliasing on either side."""
    image = setup.store_image(setup.random(shape, dtype))

    def peers() -> Iterator[Peer]:
        cv2, torch = load_opencv(setup), load_torch(setup)
        options = {
            "flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            "borderMode": cv2.BORDER_REPLICATE,
        }
        tensor = torch.from_numpy(image)[None].permute(0, 3, 1, 2)
        stretch = partial(torch.nn.functional.interpolate, tensor, size, mode="bilinear")
        yield Peer("opencv resize", partial(cv2.resize, image, size[::-1]))
        yield Peer("opencv warp", partial(cv2.warpAffine, image, mat, size[::-1], **options))
        yield Peer("torch", stretch, view=lambda result: result.permute(0, 2, 3, 1))

    mat = megarray.affine.resize(shape[:2], size)
    ours = partial(megarray.warp_affine, setup.give(image), mat, size)
    written = size[0] * size[1] * shape[2] * image.itemsize
    return Contest(ours, peers, Work(min(image.nbytes, 4 * written), written), TOLERANCE)


def draw_case(draw: Draw) -> Case:
    if draw.one_in(4):
        shape, size = ((draw.between(16, 2000), draw.between(16, 2000)) for _ in range(2))
        return resize((*shape, draw.pick(1, 3, 3, 4)), size, draw.pick("uint8", "uint8", "float32"))
    count, side, _ = draw.images(draw.elements(1e6))
    return crops(
        count,
        side,
        angle=draw.pick(0, draw.between(1, 360)),
        frames=draw.pick(1, 1, 3),
        dtype=draw.pick("float32", "float32", "float16", "int8"),
        format=draw.pick("NCHW", "NHWC"),
    )


CROPS = {
    "axis-aligned": [crops(1, 224), crops(1, 640), crops(8, 224)],
    "rotated": [
        crops(1, 112, angle=12),
        crops(20, 112, angle=25),
        crops(100, 112, angle=8),
        crops(6, 384, angle=40),
    ],
}
MORE_CROPS = {"axis-aligned": [crops(32, 256, frames=4), crops(100, 224), crops(16, 640)]}
SIZES = [
    ((1080, 1920), (224, 224)),
    ((1080, 1920), (720, 1280)),
    ((1080, 1920), (540, 960)),  # OpenCV has a kernel for exactly a half
    ((480, 640), (600, 800)),
]
RESIZES = {
    dtype: [resize((*shape, c), size, dtype) for shape, size in SIZES for c in (1, 3, 4)]
    for dtype in ("uint8", "float32")
}
SUITES = {"crops": grouped(CROPS, Target(3, 2), more=MORE_CROPS), "affine-resize": grouped(RESIZES)}
