"""warp_affine against OpenCV: whole images, and crops to a network's input tensor."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Suite, Target, Work, case
from bench.draw import Draw
from bench.layouts import from_nchw, to_levels
from bench.peers import load_opencv, load_torch

INTERPOLATIONS = ("nearest", "linear", "cubic", "lanczos4")
BORDERS = ("replicate", "reflect", "reflect_101", "wrap", "constant")
MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
# OpenCV's coordinates are coarser than ours, and on noise every small shift shows.
TOLERANCE = 0.05


def _matrix(source: Array, size: tuple[int, int], angle: float, scale: float) -> Array:
    """Turn and magnify about ``source`` (x, y), which lands in the middle of the output."""
    cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    linear = np.array([[cos, -sin], [sin, cos]])
    # The odd offset keeps coordinates off the ties of nearest, which libraries break differently.
    return np.column_stack([linear, source - linear @ np.array(size[::-1]) / 2 + 0.123])


def _opencv_warp(cv2: Any, images: Array, mats: Array, format: str, **options: Any) -> Array:
    """One call for each image, plane or group of four channels, written straight to its place."""
    if images.dtype in (np.float16, np.int8):
        wide = _opencv_warp(cv2, images.astype(np.float32), mats, format, **options)
        return to_levels(wide, "int8") if images.dtype == np.int8 else wide.astype(np.float16)
    out = np.empty(images.shape, images.dtype)
    for image, mat, target in zip(images, mats, out, strict=True):
        if format == "NCHW":
            for plane, place in zip(image, target, strict=True):
                cv2.warpAffine(plane, mat, dst=place, **options)
        elif format == "NHWCD4":
            for group in range(image.shape[1]):
                cv2.warpAffine(image[:, group], mat, dst=target[:, group], **options)
        elif image.shape[2] <= 4:
            cv2.warpAffine(image, mat, dst=target, **options)
        else:
            for c in range(0, image.shape[2], 4):
                group = cv2.warpAffine(image[..., c : c + 4], mat, **options)
                target[..., c : c + 4] = np.atleast_3d(group)
    return out


@case
def warp(
    setup: Setup,
    shape: tuple[int, int, int, int],
    dtype: str,
    interp: str,
    border: str,
    *,
    angle: float = 17,
    scale: float = 1,
    format: str = "NHWC",
) -> Contest:
    """``shape`` is (N, H, W, C) in any format, and the output's too."""
    n, h, w, c = shape
    images = setup.store(from_nchw(setup.random((n, c, h, w), dtype), format))
    centre = np.array([w, h]) / 2
    mats = np.stack([_matrix(centre + k / 4, (h, w), angle, scale) for k in range(n)])

    def peers() -> Iterator[Peer]:
        cv2 = load_opencv(setup)
        flags = getattr(cv2, f"INTER_{interp.upper()}") | cv2.WARP_INVERSE_MAP
        mode = getattr(cv2, f"BORDER_{border.upper()}")
        if n == 1 and c <= 4 and format == "NHWC" and dtype not in ("float16", "int8"):
            run = partial(cv2.warpAffine, images[0], mats[0])
        else:
            run = partial(_opencv_warp, cv2, images, mats, format)
        run = partial(run, dsize=(w, h), flags=flags, borderMode=mode)
        yield Peer("opencv", run)
        yield Peer("opencv approx", partial(run, hint=cv2.ALGO_HINT_APPROX))

    ours = partial(
        megarray.warp_affine, setup.give(images), mats, (h, w), border, 0.0, format, interp
    )
    work = Work(int(images.nbytes / max(1, scale) ** 2), images.nbytes)
    # With nearest, such a shift now and then swaps a whole pixel.
    return Contest(ours, peers, work, 2 * TOLERANCE if interp == "nearest" else TOLERANCE)


def _crop_peers(setup: Setup, frame: Array, mats: Array, side: int) -> Iterator[Peer]:
    cv2, torch = load_opencv(setup), load_torch(setup)
    gain = 1 / np.array(STD, np.float32).reshape(3, 1, 1)
    shift = -np.array(MEAN, np.float32).reshape(3, 1, 1) * gain
    torch_gain, torch_shift = torch.from_numpy(gain), torch.from_numpy(shift)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    blob = cv2.dnn.Image2BlobParams()
    blob.mean, blob.scalefactor = MEAN, tuple(1 / std for std in STD)

    def cut() -> Array:
        out = np.empty((len(mats), side, side, 3), np.uint8)
        for mat, place in zip(mats, out, strict=True):
            cv2.warpAffine(frame, mat, (side, side), place, flags, cv2.BORDER_REPLICATE)
        return out

    def with_numpy() -> Array:
        out = np.empty((len(mats), 3, side, side), np.float32)
        for crop, place in zip(cut(), out, strict=True):  # one at a time, so it stays in cache
            place[...] = crop.transpose(2, 0, 1)
            place *= gain
            place += shift
        return out

    def with_torch() -> Array:
        planes = torch.from_numpy(cut()).permute(0, 3, 1, 2)
        out = planes.to(torch.float32, memory_format=torch.contiguous_format)
        return torch.addcmul(torch_shift, out, torch_gain, out=out)

    yield Peer("opencv+numpy", with_numpy)
    yield Peer("opencv+torch", with_torch)
    yield Peer("opencv blob", lambda: cv2.dnn.blobFromImagesWithParams(list(cut()), blob))


@case
def crops(setup: Setup, count: int, side: int, *, angle: float = 0) -> Contest:
    """Boxes of a 1080p frame, from 2/3 to 3/2 of ``side`` wide, to normalised NCHW float32."""
    frame = setup.store(setup.random((1080, 1920, 3), "uint8"))
    centres = setup.rng.uniform((300, 300), (1620, 780), (count, 2))
    scales = 1.5 ** setup.rng.uniform(-1, 1, count)
    mats = np.stack(
        [_matrix(xy, (side, side), angle, s) for xy, s in zip(centres, scales, strict=True)]
    )
    ours = partial(
        megarray.warp_affine,
        setup.give(frame),
        mats,
        (side, side),
        mean=MEAN,
        std=STD,
        out_format="NCHW",
    )
    values = count * side * side * 3
    work = Work(min(values, frame.nbytes), 4 * values)
    return Contest(ours, partial(_crop_peers, setup, frame, mats, side), work, TOLERANCE)


def draw_case(draw: Draw) -> Case:
    angle = draw.pick(0, 90, draw.between(1, 360), draw.between(1, 360))
    if draw.pick(True, False, False, False):
        count, side, _ = draw.images(draw.elements(1e6))
        return crops(count, side, angle=angle)
    format = draw.pick("NHWC", "NHWC", "NCHW", "NHWCD4")
    c = draw.pick(4, 8) if format == "NHWCD4" else draw.pick(1, 2, 3, 3, 4, draw.between(5, 32))
    return warp(
        (*draw.images(draw.elements(3e6) / c, least=4), c),
        draw.pick("uint8", "uint8", "int8", "uint16", "int16", "float16", "float32", "float64"),
        draw.pick(*INTERPOLATIONS),
        draw.pick(*BORDERS),
        angle=angle,
        scale=draw.between(50, 200) / 100,
        format=format,
    )


def _every_mode() -> Iterator[Case]:
    """Each interpolation, dtype and channel count, while the other choices take turns."""
    sizes = [(1, 100, 100), (1, 480, 640), (8, 224, 224), (1, 720, 1280), (1, 333, 517)]
    angles, scales = (5, 30, 45, 90, 135, 200, 290), (0.5, 0.8, 1, 1.3, 2)
    for turn, (i, d, c) in enumerate(np.ndindex(4, 3, 3)):
        n, h, w = sizes[(turn + i) % len(sizes)]
        yield warp(
            (n, h, w, (1, 3, 4)[c]),
            ("uint8", "uint16", "float32")[d],
            INTERPOLATIONS[i],
            BORDERS[turn % 5],
            angle=angles[turn % 7],
            scale=scales[(turn + turn // 5) % 5],
        )


SUITES = {
    "warp": Suite(
        [warp((1, 1080, 1920, 3), "uint8", "linear", "replicate"), *_every_mode()],
        more=[
            warp((1, 1080, 1920, 3), "uint8", "linear", "constant", angle=0, scale=1.5),
            warp((1, 1080, 1920, 3), "uint8", "cubic", "constant"),
            warp((1, 1080, 1920, 3), "float32", "linear", "reflect_101", angle=60),
            warp((64, 112, 112, 3), "uint8", "linear", "constant", angle=10, scale=0.9),
            warp((8, 256, 256, 3), "float32", "linear", "constant", format="NCHW"),
            warp((1, 4000, 4000, 1), "uint8", "nearest", "constant", angle=45),
            warp((1, 4000, 4000, 3), "uint8", "linear", "reflect", angle=80, scale=0.7),
            warp((1, 2048, 2048, 1), "uint16", "lanczos4", "replicate", angle=3),
        ],
        targets=[Target(2.5, 1.0)],
    ),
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
        more=[crops(32, 256), crops(100, 224), crops(16, 640)],
        targets=[Target(3, 2)],
    ),
}
