"""The options of ``resize``: no antialiasing, planes, opacity, boxes and a letterbox."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Work, case, grouped
from bench.draw import Draw
from bench.peers import load_opencv, load_torch, without_kernels
from bench.suites import resize
from bench.suites.resize import BAR, TOLERANCE, picture
from bench.suites.resize_peers import Size, resizers
from megarray.cpu.common.buffers import CACHE_LINE

Shape = tuple[int, int, int]  # It is (H, W, C).
OPENCV_FILTERS = {"nearest": "NEAREST_EXACT"}
TORCH_FILTERS = {"nearest": "nearest-exact", "linear": "bilinear", "cubic": "bicubic"}


def _work(image: Array, size: Size, taps: int | None = None) -> Work:
    """An output reads at most so many ``taps`` along each axis, in whole cache lines."""
    (height, width, channels), taps = image.shape, taps or max(image.shape)
    pixel = channels * image.itemsize
    row = min(width * pixel, size[1] * max(taps * pixel, CACHE_LINE))
    return Work(row * min(height, taps * size[0]), size[0] * size[1] * pixel)


@case
def interpolated(setup: Setup, shape: Shape, size: Size, dtype: str, interpolation: str) -> Contest:
    """A whole image with OpenCV's filters, of which only "area" widens."""
    image = setup.store_image(picture(setup, shape, dtype))

    def peers() -> Iterator[Peer]:
        cv2, torch = load_opencv(setup), load_torch(setup)
        flag = getattr(cv2, f"INTER_{OPENCV_FILTERS.get(interpolation, interpolation).upper()}")
        run = partial(cv2.resize, dsize=size[::-1], interpolation=flag)
        yield Peer("opencv", partial(run, image))
        if shape[2] > 1 and image.strides[1] == image.itemsize:
            yield Peer("opencv planes", lambda: cv2.merge([*map(run, np.moveaxis(image, 2, 0))]))
        if (mode := TORCH_FILTERS.get(interpolation)) and dtype != "uint16":
            tensor = torch.from_numpy(image)[None].permute(0, 3, 1, 2)
            stretch = partial(torch.nn.functional.interpolate, tensor, size, mode=mode)
            yield Peer("torch", lambda: stretch().permute(0, 2, 3, 1).contiguous())

    ours = partial(megarray.resize, setup.give(image), size, interpolation, antialias=False)
    taps = {"nearest": 1, "linear": 2, "cubic": 4, "lanczos4": 8}.get(interpolation)
    return Contest(ours, peers, _work(image, size, taps), 3 * TOLERANCE)


@case
def planes(setup: Setup, shape: tuple[int, int, int, int], size: Size, dtype: str) -> Contest:
    """An antialiased NCHW batch, as torchvision holds images."""
    n, c, height, width = shape
    stack = picture(setup, (height, width, n * c), dtype).transpose(2, 0, 1)
    images = setup.store(stack.reshape(shape))

    def peers() -> Iterator[Peer]:
        torch = load_torch(setup)
        stretch = partial(torch.nn.functional.interpolate, mode="bilinear", antialias=True)
        yield Peer("torch", lambda: stretch(torch.from_numpy(images), size).contiguous())
        each = [images[i, j, ..., None] for i, j in np.ndindex(n, c)]
        for ways in zip(*(resizers(setup, plane, size, "linear") for plane in each), strict=True):
            if ways[0].name != "torch":
                yield Peer(
                    ways[0].name,
                    lambda ways=ways: [(way.view, way.run()) for way in ways],  # type: ignore[misc]
                    lambda results: np.stack([view(x) for view, x in results]),
                )

    ours = partial(megarray.resize, setup.give(images), size, format="NCHW")
    work = Work(images.nbytes, n * c * size[0] * size[1] * images.itemsize)
    return Contest(ours, peers, work, TOLERANCE)


@case
def with_alpha(setup: Setup, shape: Size, size: Size, dtype: str, interpolation: str) -> Contest:
    """An RGBA image whose opacity weights its colours."""
    image = setup.store_image(picture(setup, (*shape, 4), dtype))
    ours = partial(megarray.resize, setup.give(image), size, interpolation, alpha=True)
    peers = partial(resizers, setup, image, size, interpolation, alpha=True)
    return Contest(ours, peers, _work(image, size), TOLERANCE)


@case
def letterbox(setup: Setup, shape: Size, side: int) -> Contest:
    """An antialiased uint8 RGB image between bars. The peers get their bars for free."""
    image = setup.store_image(picture(setup, (*shape, 3), "uint8"))
    height, width = (max(1, round(n * side / max(shape))) for n in shape)
    ours = partial(megarray.resize, setup.give(image), side, letterbox=True, border_val=BAR)
    peers = partial(resizers, setup, image, (height, width), "linear")
    return Contest(ours, peers, _work(image, (side, side)), 1e-3, partial(without_kernels, ours))


@case
def boxes(setup: Setup, shape: Size, count: int, side: int, *, antialias: bool = True) -> Contest:
    """Boxes from a half to three times ``side`` in one uint8 RGB image, as a tensor."""
    image = setup.store_image(picture(setup, (*shape, 3), "uint8"))
    sides = np.clip(side * 2 ** setup.rng.uniform(-1, 1.6, (count, 2)), 1, shape[::-1]).astype(int)
    corners = setup.rng.integers(0, shape[::-1] - sides, endpoint=True)
    edges = np.hstack([corners, corners + sides])

    def with_opencv(cv2: Any) -> Array:
        out = np.empty((count, side, side, 3), np.uint8)
        for (left, top, right, bottom), place in zip(edges.tolist(), out, strict=True):
            cv2.resize(image[top:bottom, left:right], (side, side), place)
        return out

    def peers() -> Iterator[Peer]:
        if antialias:
            return resize.crop_chains(setup, [image] * count, edges.tolist(), side)
        return resize.chains(setup, {"opencv": partial(with_opencv, load_opencv(setup))})

    ours = partial(megarray.resize, setup.give(image), side, boxes=edges, **resize.TO_TENSOR)
    read = 3 * int((sides[:, 0] * np.minimum(sides[:, 1], 2 * side)).sum())
    work = Work(min(image.nbytes, read), 12 * count * side**2)
    # A magnified slice repeats its outermost pixels, where a box reads their neighbours.
    return Contest(partial(ours, antialias=antialias), peers, work, 5 * TOLERANCE)


def draw_case(draw: Draw) -> Case:
    shape, size = resize.draw_sizes(draw)
    channels, side = draw.pick(1, 3, 3, 4), draw.between(32, 640)
    dtype, count = draw.pick("uint8", "uint8", "float32"), draw.between(1, 1 + 4e6 / side**2 / 3)
    frame = shape[0] // 2 * 2, max(shape) // 2 * 2
    halved, unit = (shape[0] // 2, shape[1] // 2), max(shape) // 32 * 2
    filters = ["linear"] * 4 + ["nearest", "cubic", "lanczos4"] + ["area"] * (size < shape)
    return draw.pick(
        interpolated((*shape, channels), size, dtype, draw.pick(*filters)),
        interpolated((*shape, channels), size, draw.pick(dtype, "uint16"), draw.pick(*filters)),
        interpolated((2 * halved[0], 2 * halved[1], channels), halved, dtype, "linear"),
        planes((draw.pick(1, 1, 2), channels, *shape), size, dtype),
        with_alpha(shape, size, draw.pick("uint8", dtype, "uint16"), draw.pick("linear", "cubic")),
        letterbox(shape, side),
        boxes(shape, min(count, 100), side, antialias=draw.one_in(2)),
        resize.photo_crops(min(count, 32), max(shape) // 2, side),
        resize.nv12_letterbox((9 * unit, 16 * unit), 64 * draw.between(2, 16), antialias=False),
        resize.nv12_crops(frame, min(count, 100), min(side, frame[0] // 2) // 2 * 2),
    )


def _viewed(case: Case) -> Case:
    """``case`` on planes that are viewed as pixels, as ``tensor.permute(1, 2, 0)`` gives."""
    return Case(f"{case.name} planar", lambda setup: case.build(replace(setup, inputs="planar")))


SIZES = [(shape, size) for shape, size, _ in resize.SIZES] + [((1080, 1920), (540, 960))]
GROUPS = {
    **{
        f"not antialiased, {dtype}": [
            interpolated((*shape, c), size, dtype, "linear")
            for shape, size in SIZES
            for c in (1, 3, 4)
        ]
        for dtype in ("uint8", "float32")
    },
    "alpha": [with_alpha(shape, size, "uint8", "linear") for shape, size in SIZES],
    "views of planes": [
        _viewed(resize.antialias((*shape, 3), size, dtype, "linear"))
        for shape, size in SIZES
        for dtype in ("uint8", "float32")
    ],
}
SUITES = {"resize-options": grouped(GROUPS)}
