"""Building one sample's matrix and mapping its labels, against OpenCV where it has the function."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.case import Contest, Peer, Setup, Suite, Target, case
from bench.peers import load_opencv
from megarray import affine

ALLOWED = 5e-6
TURN = np.array([[0.9, -0.3, 21.5], [0.3, 0.9, -7.25]])
TILT = np.array([[0.9, -0.3, 21.5], [0.3, 0.9, -7.25], [1e-4, -2e-4, 1]])
PAGE = np.array([[31, 40], [590, 22], [633, 471], [9, 440]], np.float32)
SHEET = np.array([[0, 0], [419, 0], [419, 296], [0, 296]], np.float32)
FACE = np.array([[38.3, 51.7], [73.5, 51.5], [56.0, 71.7], [41.5, 92.4], [70.7, 92.2]])
JOINTS = np.arange(34.0).reshape(17, 2) * 7
BOXES = np.arange(40.0).reshape(10, 4) * 9

# Each entry is our function, its arguments, and the same through OpenCV or None.
CALLS: dict[str, tuple[Callable[..., Any], tuple[Any, ...], Callable[[Any], Any] | None]] = {
    "rotation": (
        affine.rotation,
        ((320, 240), 17.0, 1.25),
        lambda cv2: cv2.getRotationMatrix2D((320, 240), -17.0, 0.8),
    ),
    "translation": (affine.translation, ((3, -4.5),), None),
    "flip": (affine.flip, ((480, 640),), None),
    "shear": (affine.shear, ((320, 240), 8.0, -3.0), None),
    "crop": (affine.crop, ([100, 50, 400, 700], (224, 224)), None),
    "letterbox": (partial(affine.resize, letterbox=True), ((480, 640), 320), None),
    "center_box": (affine.center_box, ((480, 640), 256, 224), None),
    "compose": (affine.compose, (TURN, TURN), None),
    "invert": (affine.invert, (TURN,), lambda cv2: cv2.invertAffineTransform(TURN)),
    "invert 3x3": (affine.invert, (TILT,), lambda cv2: cv2.invert(TILT)[1]),
    "perspective": (
        affine.perspective,
        (PAGE, SHEET),
        lambda cv2: cv2.getPerspectiveTransform(SHEET, PAGE),
    ),
    "similarity": (
        affine.similarity,
        (FACE * 3 + 100, FACE),
        lambda cv2: cv2.estimateAffinePartial2D(FACE, FACE * 3 + 100, method=cv2.LMEDS)[0],
    ),
    "map_points": (
        affine.map_points,
        (TURN, JOINTS),
        lambda cv2: cv2.transform(JOINTS[None], TURN)[0],
    ),
    "map_points 3x3": (
        affine.map_points,
        (TILT, JOINTS),
        lambda cv2: cv2.perspectiveTransform(JOINTS[None], TILT)[0],
    ),
    "map_boxes": (affine.map_boxes, (TURN, BOXES), None),
}


@case
def matrix(setup: Setup, name: str) -> Contest:
    function, arguments, theirs = CALLS[name]
    ours = partial(function, *arguments)
    if theirs is None:
        return Contest(ours, allowed=ALLOWED)

    def peers() -> Iterator[Peer]:
        yield Peer("opencv", partial(theirs, load_opencv(setup)))

    return Contest(ours, peers, tolerance=1e-5)


_ALONE = [matrix(name) for name, (_, _, theirs) in CALLS.items() if theirs is None]
_RACED = [matrix(name) for name, (_, _, theirs) in CALLS.items() if theirs]
_TARGETS = [Target(label="against 5 us", only=_ALONE), Target(label="against OpenCV", only=_RACED)]
SUITES = {"matrices": Suite([*_ALONE, *_RACED], targets=_TARGETS)}
