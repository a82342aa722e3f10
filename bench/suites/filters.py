"""``filter2d`` against every call of OpenCV's that can apply the same kernel."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Target, Work, case, grouped
from bench.draw import Draw
from bench.peers import load_opencv

TOLERANCES = {"uint8": 0.01, "float32": 1e-4}  # OpenCV's weights for bytes have 8 bits.
BORDERS = ("reflect_101", "reflect", "replicate", "constant")  # OpenCV's filters cannot wrap.
MAX_UNFACTORED = 7  # Beyond so many taps, cv2.filter2D is far behind the separable calls.
Shape = tuple[int, int, int]


def _binomial(taps: int) -> Array:
    return np.polynomial.polynomial.polypow([1, 1], taps - 1)


def _vectors(kind: str, taps: int) -> tuple[Array, Array]:
    if kind == "sobel":
        return _binomial(taps), np.convolve(_binomial(taps - 1), [-1, 1])
    gaussian = np.exp(-0.5 * ((np.arange(taps) - taps // 2) / (taps / 5)) ** 2)
    weights = {"gaussian": gaussian, "box": np.ones(taps), "binomial": _binomial(taps)}[kind]
    return weights / weights.sum(), weights / weights.sum()


def _contest(
    setup: Setup, image: Array, kernel: Any, border: str, out_dtype: str, peers: Any
) -> Contest:
    ours = partial(
        megarray.filter2d, setup.give(image), kernel, border_mode=border, out_dtype=out_dtype
    )
    work = Work(image.nbytes, image.size * np.dtype(out_dtype).itemsize)
    return Contest(ours, peers, work, TOLERANCES.get(image.dtype.name, 1e-3))


def _image(setup: Setup, shape: Shape, dtype: str) -> Array:
    values = setup.random(shape, dtype)
    return setup.store(values[..., 0]) if shape[2] == 1 else setup.store_image(values)


@case
def filter_pair(
    setup: Setup, shape: Shape, dtype: str, kind: str, taps: int, *, border: str = BORDERS[0]
) -> Contest:
    """A pair of vectors. OpenCV has code of its own for a box, and for a short "binomial"."""
    image, (down, across), size = _image(setup, shape, dtype), _vectors(kind, taps), (taps, taps)
    is_widened = kind == "sobel" and dtype == "uint8"

    def peers() -> Iterator[Peer]:
        cv2 = load_opencv(setup)
        mode = {"borderType": getattr(cv2, f"BORDER_{border.upper()}")}
        depth = cv2.CV_16S if is_widened else -1
        own = {
            "gaussian": partial(cv2.GaussianBlur, image, size, taps / 5),
            "binomial": partial(cv2.GaussianBlur, image, size, 0),
            "box": partial(cv2.blur, image, size),
            "sobel": partial(cv2.Sobel, image, depth, 1, 0, ksize=taps),
        }[kind]
        yield Peer(f"opencv {own.func.__name__}", partial(own, **mode))
        yield Peer(
            "opencv sepFilter2D", partial(cv2.sepFilter2D, image, depth, across, down, **mode)
        )
        if taps <= MAX_UNFACTORED:
            whole = np.outer(down, across).astype(np.float32)
            yield Peer("opencv filter2D", partial(cv2.filter2D, image, depth, whole, **mode))

    return _contest(setup, image, (down, across), border, "int16" if is_widened else dtype, peers)


@case
def filter_dense(
    setup: Setup, shape: Shape, dtype: str, taps: int, *, border: str = BORDERS[0]
) -> Contest:
    """A signed kernel of full rank that sums to 1. OpenCV applies a long one by a DFT."""
    image, kernel = _image(setup, shape, dtype), setup.random((taps, taps), "float32") + 0.7
    kernel /= kernel.sum()

    def peers() -> Iterator[Peer]:
        cv2 = load_opencv(setup)
        mode = getattr(cv2, f"BORDER_{border.upper()}")
        yield Peer("opencv filter2D", partial(cv2.filter2D, image, -1, kernel, borderType=mode))

    return _contest(setup, image, kernel, border, dtype, peers)


def draw_case(draw: Draw) -> Case:
    _, height, width = draw.images(draw.elements(2e6), 16)
    shape, dtype = (
        (height, width, draw.pick(1, 3, 3, 4)),
        draw.pick(*TOLERANCES, *TOLERANCES, "uint16"),
    )
    kind, taps = draw.pick("gaussian", "gaussian", "box", "sobel", "dense"), draw.between(3, 31) | 1
    border = draw.pick(BORDERS[0], draw.pick(*BORDERS))
    if kind == "dense":
        return filter_dense(shape, dtype, taps, border=border)
    return filter_pair(shape, dtype, kind, min(taps, 5) if kind == "sobel" else taps, border=border)


KERNELS = {
    "gaussian": (3, 5, 7, 11, 19, 31),
    "binomial": (3, 5),
    "box": (3, 5, 11, 31),
    "sobel": (3, 5),
    "dense": (3, 5, 7, 11, 19, 31),
}
SHAPES = [(1080, 1920, 1), (480, 640, 3), (97, 131, 4)]
MORE_SHAPES = [(250, 333, 1), (1080, 1920, 3), (720, 1280, 4)]


def _groups(shapes: list[Shape]) -> dict[str, list[Case]]:
    groups: dict[str, list[Case]] = {}
    for dtype in TOLERANCES:
        for kind, sizes in KERNELS.items():
            group = groups.setdefault(f"{dtype} {'dense' if kind == 'dense' else 'separable'}", [])
            group += [
                filter_dense(shape, dtype, taps)
                if kind == "dense"
                else filter_pair(shape, dtype, kind, taps)
                for taps in sizes
                for shape in shapes
            ]
    return groups


LONG = {
    "dense": [
        filter_dense((720, 1280, 1), dtype, n) for dtype in TOLERANCES for n in (27, 35, 45, 63)
    ],
    "box": [
        filter_pair((720, 1280, 1), dtype, "box", n) for dtype in TOLERANCES for n in (63, 127)
    ],
}
SUITES = {
    "filter": grouped(_groups(SHAPES), Target(2, 1), more=_groups(MORE_SHAPES)),
    "long-filter": grouped(LONG),
}
