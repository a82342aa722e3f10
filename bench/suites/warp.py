"""warp_affine on whole images, against OpenCV."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench import AVX2_ONLY
from bench.case import Array, Case, Contest, Peer, Setup, Suite, Target, Work, case, grouped
from bench.draw import Draw
from bench.elements import operand
from bench.geometry import turn_and_zoom
from bench.layouts import from_nchw, to_levels
from bench.peers import load_opencv, without_kernels

INTERPOLATIONS = ("nearest", "linear", "cubic", "lanczos4")
BORDERS = ("replicate", "reflect", "reflect_101", "wrap", "constant")
# OpenCV's coordinates are coarser than ours, and on noise every small shift shows.
TOLERANCE = 0.05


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
    quantized: bool = False,
) -> Contest:
    """``shape`` is (N, H, W, C) in any format, and the output's too."""
    n, h, w, c = shape
    images = setup.store(from_nchw(setup.random((n, c, h, w), dtype), format))
    centre = np.array([w, h]) / 2
    mats = np.stack([turn_and_zoom(centre + k / 4, (h, w), angle, scale) for k in range(n)])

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

    given = operand(setup, images, "quint8" if quantized else dtype, scale=0.1)
    ours = partial(megarray.warp_affine, given, mats, (h, w), border, 0.0, format, interp)
    work = Work(int(images.nbytes / max(1, scale) ** 2), images.nbytes)
    # OpenCV 5.1's cubic misplaces taps that lie more than a whole image outside.
    far = interp == "cubic" and math.hypot(h, w) / scale > 3 * min(h, w) - 8
    # Unturned, one coordinate that OpenCV rounds the other way swaps a whole row.
    swaps_rows = interp == "nearest" and angle % 90 == 0
    expected = partial(without_kernels, ours) if far or swaps_rows else None
    tolerance = TOLERANCE * (2 if interp == "nearest" else 1)  # a shift swaps whole pixels
    return Contest(ours, peers, work, tolerance, expected)


def draw_case(draw: Draw) -> Case:
    format = draw.pick("NHWC", "NHWC", "NCHW", "NHWCD4")
    c = draw.pick(4, 8) if format == "NHWCD4" else draw.pick(1, 2, 3, 3, 4, draw.between(5, 32))
    dtype = draw.pick("uint8", "uint8", "int8", "uint16", "int16", "float16", "float32", "float64")
    return warp(
        (*draw.images(draw.elements(3e6) / c, least=4), c),
        dtype,
        draw.pick(*INTERPOLATIONS),
        draw.pick(*BORDERS),
        angle=draw.pick(0, 90, draw.between(1, 360), draw.between(1, 360)),
        scale=draw.between(50, 200) / 100,
        format=format,
        quantized=dtype == "uint8" and draw.one_in(4),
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


# Batch, height and width, then angle and magnification.
GEOMETRIES = [
    ((1, 224, 224), 10, 1.1),
    ((1, 480, 640), 30, 1),
    ((1, 720, 1280), 135, 0.8),
    ((16, 112, 112), 20, 0.9),
    ((1, 1080, 1920), 17, 1),
    ((1, 2160, 3840), 3, 1),
]


def _grid(interp: str, border: str, dtypes: Sequence[str], count: int) -> list[Case]:
    """The first ``count`` geometries in grey, RGB and RGBA, so that lines can be compared."""
    return [
        warp((*size, channels), dtype, interp, border, angle=angle, scale=scale)
        for size, angle, scale in GEOMETRIES[:count]
        for dtype in dtypes
        for channels in (1, 3, 4)
    ]


def _groups(linear: int, others: int) -> dict[str, list[Case]]:
    """The constant border is OpenCV's default and its fastest. Ours is replicate."""
    dtypes = ("uint8", "float32")
    return {
        f"linear, {border}, {dtype}": _grid("linear", border, [dtype], linear)
        for border in ("constant", "replicate")
        for dtype in dtypes
    } | {
        f"{interp}, constant": _grid(interp, "constant", dtypes, others)
        for interp in INTERPOLATIONS
        if interp != "linear"
    }


def _suite() -> Suite:
    groups = _groups(len(GEOMETRIES), 3)
    groups["mixed modes"] = [
        *_every_mode(),
        warp((1, 1080, 1920, 3), "uint8", "cubic", "constant"),
        warp((8, 256, 256, 3), "float32", "linear", "constant", format="NCHW"),
        warp((1, 4000, 4000, 1), "uint8", "nearest", "constant", angle=45),
        warp((1, 4000, 4000, 3), "uint8", "linear", "reflect", angle=80, scale=0.7),
    ]
    return grouped(_groups(3, 1), Target(2.5, 1.0), more=groups)


def _drawn(seed: int, count: int, interp: str, dtypes: Sequence[str]) -> list[Case]:
    """Images of 100 to 4,000 pixels a side, scaled by 0.5 to 2. One in six is not turned."""
    draw, cases = Draw(seed, 1), []
    for turn in range(count):
        side = draw.between(100, 4000)
        other = draw.between(max(100, side / 2), min(4000, side * 2))
        angle = 0 if draw.one_in(6) else draw.pick(*range(1, 360))
        shape, border = (1, side, other, (1, 3, 4)[turn % 3]), ("constant", "replicate")[turn % 2]
        dtype, scale = dtypes[turn // 6 % len(dtypes)], draw.between(50, 200) / 100
        cases.append(warp(shape, dtype, interp, border, angle=angle, scale=scale))
    return cases


def _drawn_suite() -> Suite:
    bytes_ = _drawn(1, 48, "linear", ["uint8"])
    nearest = _drawn(2, 36, "nearest", ["uint8", "uint16", "float32"])
    wide = _drawn(3, 36, "linear", ["uint16", "float32"])
    targets = [
        Target(*((1.5, 1.0) if AVX2_ONLY else (3.0, 1.5)), "linear, uint8", bytes_),
        Target(label="nearest", only=nearest),
        Target(label="linear, uint16 and float32", only=wide),
        Target(2.0, 1.1, "nearest and wide linear", [*nearest, *wide]),
    ]
    groups = bytes_, nearest, wide
    quick = [case for group in groups for case in group[:3]]
    return Suite(quick, [case for group in groups for case in group[3:]], targets)


SUITES = {"warp": _suite(), "warp-sizes": _drawn_suite()}
