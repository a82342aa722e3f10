"""Antialiased rotated crops, against OpenCV's area resize of the region and then its warp."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Suite, Target, Work, case
from bench.draw import Draw
from bench.geometry import turn_and_zoom
from bench.peers import load_opencv
from bench.suites.resize import TOLERANCE, picture


@case
def rotated_crop(
    setup: Setup, side: int, channels: int, shrink: float, angle: float, *, dtype: str = "uint8"
) -> Contest:
    """The middle of an image. A whole ``shrink`` lets OpenCV take its quickest resize."""
    turn = math.radians(angle)
    small = math.ceil(side * (abs(math.cos(turn)) + abs(math.sin(turn)))) + 4
    large, margin = round(small * shrink), 20
    shape = large + 2 * margin, large + 2 * margin, channels
    image = setup.store_image(picture(setup, shape, dtype))
    mat = turn_and_zoom(np.full(2, margin + large / 2), (side, side), angle, 1 / shrink)
    rest = (mat - [0, 0, margin - 0.5]) * (small / large) - [0, 0, 0.5]

    def peers() -> Iterator[Peer]:
        cv2, region = load_opencv(setup), image[margin:-margin, margin:-margin]

        def chain() -> Array:
            shrunk = cv2.resize(region, (small, small), interpolation=cv2.INTER_AREA)
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(shrunk, rest, (side, side), flags=flags)

        yield Peer("opencv", chain)

    ours = partial(megarray.warp_affine, setup.give(image), mat, side, antialias=True)
    written = side * side * channels * image.itemsize
    return Contest(ours, peers, Work(round(written * shrink**2), written), 2 * TOLERANCE)


def draw_case(draw: Draw) -> Case:
    shrink = draw.pick(
        draw.between(2, 8), draw.between(120, 800) / 100, draw.between(120, 800) / 100
    )
    side = max(16, round(draw.elements(1e6) ** 0.5 / shrink))
    dtype, angle = draw.pick("uint8", "uint8", "float32"), draw.between(1, 360)
    return rotated_crop(side, draw.pick(1, 3, 3, 4), shrink, angle, dtype=dtype)


def _crops(*shapes: tuple[int, float, float]) -> list[Case]:
    return [
        rotated_crop(side, c, shrink, angle) for side, shrink, angle in shapes for c in (1, 3, 4)
    ]


CROPS = _crops((224, 2, 30), (224, 2.7, 12), (112, 4, 45), (224, 6.3, 100))
MORE_CROPS = _crops((640, 2, 8), (512, 3, 20), (384, 4.5, 60), (224, 8, 15))
SUITES = {"rotated-crops": Suite(CROPS, MORE_CROPS, [Target(1.5, 1)])}
