"""resize, warp_perspective, remap and filter2d against PyTorch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Contest, Peer, Setup, Suite, Target, Work, case
from bench.cuda.gpu import against_copy, load_torch, put, tensor
from bench.cuda.warp import TOLERANCE, turn

MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)


@case
def resize_to_tensor(setup: Setup, shape: tuple[int, ...], size: tuple[int, int]) -> Contest:
    """uint8 NHWC frames to normalised float32 NCHW, antialiased."""
    frames = put(setup.random(shape, "uint8"))
    options: dict[str, Any] = {"out_dtype": "float32", "out_format": "NCHW"}
    ours = partial(megarray.resize, frames, size, mean=MEAN, std=STD, **options)

    def peers() -> Iterator[Peer]:
        functional, x = load_torch().nn.functional, tensor(frames).permute(0, 3, 1, 2)
        mean, std = (tensor(put(np.array(own, "float32")[:, None, None])) for own in (MEAN, STD))
        resize = partial(functional.interpolate, size=size, mode="bilinear", antialias=True)
        yield Peer("torch", lambda: resize(x.float()).sub_(mean).div_(std).contiguous())

    written = shape[0] * 3 * size[0] * size[1] * 4
    return Contest(ours, peers, Work(frames.nbytes, written), TOLERANCE)


def _tilt(height: int, width: int) -> Array:
    return np.vstack([turn(height, width, 17), [0.1 / width, 0.05 / height, 1]])


def _map(height: int, width: int) -> Array:
    """(H, W, 2): the (x, y) that ``_tilt`` gives each pixel."""
    points = np.dstack(
        [*np.meshgrid(np.arange(width), np.arange(height)), np.ones((height, width))]
    )
    points = points @ _tilt(height, width).T
    return points[..., :2] / points[..., 2:]


def _grid_sample(images: Array) -> Iterator[Peer]:
    """Its grid is ready beforehand, and counts from -1 to 1 across an image."""
    functional, (n, _, height, width) = load_torch().nn.functional, images.shape
    grid = (_map(height, width) / [width - 1, height - 1] * 2 - 1).astype("float32")
    operands = tensor(images), tensor(put(grid)).expand(n, -1, -1, -1)
    yield Peer("torch", partial(functional.grid_sample, *operands, align_corners=True))


@case
def perspective(setup: Setup, shape: tuple[int, int, int, int]) -> Contest:
    """float32 NCHW."""
    images, size = put(setup.random(shape, "float32")), shape[2:]
    ours = partial(megarray.warp_perspective, images, _tilt(*size), size, "constant", format="NCHW")
    return Contest(
        ours, partial(_grid_sample, images), Work(images.nbytes, images.nbytes), TOLERANCE
    )


@case
def remap(setup: Setup, shape: tuple[int, int, int, int]) -> Contest:
    """float32 NCHW, with one map for all images."""
    images, points = put(setup.random(shape, "float32")), put(_map(*shape[2:]).astype("float32"))
    ours = partial(megarray.remap, images, points, "constant", format="NCHW")
    work = Work(images.nbytes + points.nbytes, images.nbytes)
    return Contest(ours, partial(_grid_sample, images), work, TOLERANCE)


@case
def blur(setup: Setup, shape: tuple[int, ...], dtype: str, side: int) -> Contest:
    """A Gaussian on NHWC images. PyTorch runs it as two depthwise layers, in float32."""
    images, channels = put(setup.random(shape, dtype)), shape[3]
    taps = np.exp(-(np.linspace(-2, 2, side, dtype="float32") ** 2))
    taps /= taps.sum()

    def peers() -> Iterator[Peer]:
        conv = partial(load_torch().nn.functional.conv2d, padding="same", groups=channels)
        x, down = tensor(images), tensor(put(np.tile(taps[:, None], (channels, 1, 1, 1))))
        across = down.transpose(2, 3).contiguous()

        def run() -> Any:
            blurred = conv(conv(x.permute(0, 3, 1, 2).float(), down), across)
            return blurred if dtype == "float32" else blurred.round_().to(x.dtype)

        yield Peer("torch", run, lambda result: result.permute(0, 2, 3, 1))

    ours = partial(megarray.filter2d, images, (taps, taps), "constant")
    return Contest(ours, peers, Work(images.nbytes, images.nbytes), TOLERANCE)


FRAMES, PLANES = (16, 1080, 1920, 3), (8, 3, 1080, 1920)
SUITES = {
    "resize": against_copy(
        [resize_to_tensor(FRAMES, (224, 224)), resize_to_tensor(FRAMES, (360, 640))], 0.6, mean=3
    ),
    "sample": Suite(
        [make(shape) for make in (perspective, remap) for shape in (PLANES, (64, 3, 512, 512))],
        targets=[Target(2)],
    ),
    "filter": Suite(
        [
            blur(FRAMES, "uint8", 5),
            blur(FRAMES, "uint8", 21),
            blur((4, 1080, 1920, 3), "float32", 7),
        ]
    ),
}
