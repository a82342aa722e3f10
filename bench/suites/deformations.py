"""warp_perspective and remap on whole images, and warps of video frames, against OpenCV."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Suite, Target, Work, case, grouped
from bench.draw import Draw
from bench.geometry import turn_and_zoom
from bench.peers import load_opencv, without_kernels
from bench.suites.resize import nv12_frame
from bench.suites.warp import BORDERS, INTERPOLATIONS, TOLERANCE

Shape = tuple[int, int, int]  # It is (H, W, C), for the image and for the output.


def _homography(size: tuple[int, int], angle: float, scale: float) -> Array:
    """A turn and a zoom, seen at a slant: W changes by a quarter from corner to corner."""
    centre = np.array(size[::-1]) / 2
    tilt = np.array([0.15, 0.1]) / size[::-1]
    slant = np.eye(3) + np.outer([*centre, 1], [*tilt, -tilt @ centre])
    return np.vstack([turn_and_zoom(centre, size, angle, scale), [0, 0, 1]]) @ slant


def _map(size: tuple[int, int], kind: str, angle: float, scale: float) -> list[Array]:
    """A turn and a zoom, through a lens with barrel distortion or with ripples."""
    y, x = np.indices(size, np.float32, sparse=True)
    if kind == "lens":
        across, down = x - size[1] / 2, y - size[0] / 2
        bend = -0.4 * (across**2 + down**2) / (size[0] ** 2 + size[1] ** 2)
        x, y = x + across * bend, y + down * bend
    else:
        x, y = x + 2 * np.sin(y / 11) * np.cos(x / 17), y + 2 * np.cos(y / 19) * np.sin(x / 13)
    rows = turn_and_zoom(np.array(size[::-1]) / 2, size, angle, scale).tolist()
    return [a * x + b * y + c for a, b, c in rows]


def _contest(
    setup: Setup,
    ours: Callable[[], Array],
    theirs: Callable[[Any, int, int], Callable[..., Array]],
    modes: tuple[str, str],
    work: Work,
) -> Contest:
    interp, border = modes

    def peers() -> Iterator[Peer]:
        cv2 = load_opencv(setup)
        flag, mode = (
            getattr(cv2, f"INTER_{interp.upper()}"),
            getattr(cv2, f"BORDER_{border.upper()}"),
        )
        yield Peer("opencv", run := theirs(cv2, flag, mode))
        yield Peer("opencv approx", partial(run, hint=cv2.ALGO_HINT_APPROX))

    # OpenCV 5.1's cubic misplaces taps that lie more than a whole image outside.
    far = interp == "cubic" and border not in ("constant", "replicate")
    expected = partial(without_kernels, ours) if far else None
    return Contest(ours, peers, work, TOLERANCE * (2 if interp == "nearest" else 1), expected)


@case
def perspective(
    setup: Setup,
    shape: Shape,
    dtype: str,
    interp: str,
    border: str,
    *,
    angle: float = 17,
    scale: float = 1,
) -> Contest:
    image, size = setup.store_image(setup.random(shape, dtype)), shape[:2]
    mat = _homography(size, angle, scale)

    def theirs(cv2: Any, flag: int, mode: int) -> Callable[..., Array]:
        options = {"flags": flag | cv2.WARP_INVERSE_MAP, "borderMode": mode}
        return partial(cv2.warpPerspective, image, mat, size[::-1], **options)

    ours = partial(
        megarray.warp_perspective, setup.give(image), mat, size, border, 0.0, "NHWC", interp
    )
    work = Work(int(image.nbytes / max(1, scale) ** 2), image.nbytes)
    return _contest(setup, ours, theirs, (interp, border), work)


@case
def remap(
    setup: Setup,
    shape: Shape,
    dtype: str,
    interp: str,
    border: str,
    *,
    kind: str = "lens",
    angle: float = 0,
    scale: float = 1,
    pair: bool = False,
) -> Contest:
    """The map is float32: one array, or a ``pair`` of them."""
    image, both = setup.store_image(setup.random(shape, dtype)), _map(shape[:2], kind, angle, scale)
    maps = tuple(both) if pair else (np.stack(both, axis=-1), None)

    def theirs(cv2: Any, flag: int, mode: int) -> Callable[..., Array]:
        return partial(cv2.remap, image, *maps, flag, borderMode=mode)

    given = maps if pair else maps[0]
    ours = partial(megarray.remap, setup.give(image), given, border, 0.0, "NHWC", interp)
    work = Work(int(image.nbytes / max(1, scale) ** 2) + 2 * both[0].nbytes, image.nbytes)
    return _contest(setup, ours, theirs, (interp, border), work)


@case
def nv12_warp(
    setup: Setup, size: tuple[int, int], count: int, out_size: tuple[int, int]
) -> Contest:
    """Turned crops of a frame. OpenCV converts all of the frame first, and repeats its chroma."""
    frame, image = nv12_frame(setup, size)
    centres = np.array(size[::-1]) * (0.5 + setup.rng.uniform(-0.3, 0.3, (count, 2)) * (count > 1))
    mats = np.stack(
        [turn_and_zoom(centre, out_size, 17 + 9 * k, 1) for k, centre in enumerate(centres)]
    )

    def peers() -> Iterator[Peer]:
        cv2 = load_opencv(setup)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP

        def run() -> Array:
            rgb, out = (
                cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12),
                np.empty((count, *out_size, 3), np.uint8),
            )
            for mat, place in zip(mats, out, strict=True):
                cv2.warpAffine(rgb, mat, out_size[::-1], place, flags)
            return out

        yield Peer("opencv", run)

    ours, pixels = (
        partial(megarray.warp_affine, image, mats, out_size, "constant"),
        count * out_size[0] * out_size[1],
    )
    return Contest(ours, peers, Work(pixels * 3 // 2, pixels * 3), TOLERANCE)


def draw_case(draw: Draw) -> Case:
    if draw.one_in(6):
        _, height, width = draw.images(draw.elements(1e6), least=32)
        size, side = (height // 2 * 2, width // 2 * 2), draw.between(16, min(height, width) / 2)
        crops = nv12_warp(size, draw.between(2, 50), (side, side))
        return draw.pick(nv12_warp(size, 1, size), crops)
    channels = draw.pick(1, 3, 3, 4)
    shape = (*draw.images(draw.elements(3e6) / channels, least=4)[1:], channels)
    modes = (
        draw.pick("uint8", "uint8", "uint16", "float32"),
        draw.pick(*INTERPOLATIONS),
        draw.pick(*BORDERS),
    )
    geometry: dict[str, Any] = {"angle": draw.between(1, 360), "scale": draw.between(50, 200) / 100}
    if draw.one_in(2):
        return perspective(shape, *modes, **geometry)
    return remap(shape, *modes, kind=draw.pick("lens", "ripples"), pair=draw.one_in(2), **geometry)


# Height and width, then angle and magnification.
GEOMETRIES = [
    ((224, 224), 10, 1.1),
    ((480, 640), 0, 1),
    ((720, 1280), 135, 0.8),
    ((100, 100), 30, 1),
    ((333, 517), 200, 0.5),
    ((1080, 1920), 3, 2),
    ((3000, 4000), 17, 1),
]


def _grid(op: str, interp: str, dtype: str, count: int) -> Iterator[Case]:
    """The first ``count`` geometries in grey, RGB and RGBA, while the other choices take turns."""
    for g, c in np.ndindex(count, 3):
        (size, angle, scale), border = GEOMETRIES[g], ("constant", "replicate")[(g + c) % 2]
        arguments = (*size, (1, 3, 4)[c]), dtype, interp, border
        if op == "perspective":
            yield perspective(*arguments, angle=angle, scale=scale)
        else:
            kind = ("ripples", "lens")[g % 2]
            yield remap(*arguments, kind=kind, angle=angle, scale=scale, pair=(g + c) % 3 == 0)


def _groups(counts: dict[str, int]) -> dict[str, list[Case]]:
    return {
        f"{op}, {interp}, {dtype}": [*_grid(op, interp, dtype, count)]
        for op in ("perspective", "remap")
        for interp in ("linear", "cubic")
        for dtype, count in counts.items()
    }


def _suite() -> Suite:
    more = _groups({"uint8": len(GEOMETRIES), "float32": len(GEOMETRIES) - 1})
    return grouped(_groups({"uint8": 3}), Target(2, 1.2), more=more)


FRAMES = [
    nv12_warp((480, 640), 1, (480, 640)),
    nv12_warp((1080, 1920), 1, (1080, 1920)),
    nv12_warp((1080, 1920), 20, (112, 112)),
    nv12_warp((1080, 1920), 20, (224, 224)),
]
SUITES = {"deformations": _suite(), "frames": Suite(FRAMES)}
