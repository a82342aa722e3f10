"""warp_affine against CuPy's ndimage and PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial

import cupy
import numpy as np

import megarray
from bench.case import Array, Case, Contest, Lacking, Peer, Setup, Suite, Target, Work, case
from bench.cuda.gpu import load_torch, put, tensor, within
from bench.geometry import turn_and_zoom

TOLERANCE = 0.01  # the peers' coordinates are float32


def turn(height: int, width: int, angle: float) -> Array:
    return turn_and_zoom(np.array([width, height]) / 2, (height, width), angle, 1)


@case
def warp_uint8(setup: Setup, shape: tuple[int, int, int, int], *, angle: float = 17) -> Contest:
    """NHWC. ndimage gets an image at a time, as each further axis doubles its taps."""
    images, mat = put(setup.random(shape, "uint8")), turn(*shape[1:3], angle)
    by_rows = np.eye(3, 4, dtype="float32")
    by_rows[:2, [0, 1, 3]] = mat[::-1, [1, 0, 2]]
    volume = put(by_rows)

    def ndimage(affine_transform: Callable[..., Array]) -> Array:
        out = cupy.empty(shape, "uint8")
        for k in range(shape[0]):
            affine_transform(images[k], volume, output=out[k], order=1, mode="nearest")
        return out

    def peers() -> Iterator[Peer]:
        try:
            from cupyx.scipy.ndimage import affine_transform
        except ImportError as error:
            raise Lacking(f"cupyx.scipy.ndimage cannot be imported ({error})") from None
        yield Peer("ndimage", partial(ndimage, affine_transform))

    ours = partial(megarray.warp_affine, images, mat, shape[1:3])
    work = Work(images.nbytes, images.nbytes)
    return Contest(ours, peers, work, TOLERANCE)


@case
def warp_float32(setup: Setup, shape: tuple[int, int, int, int], *, angle: float = 17) -> Contest:
    """NCHW."""
    n, _, height, width = shape
    images, mat = put(setup.random(shape, "float32")), turn(height, width, angle)

    def peers() -> Iterator[Peer]:
        functional = load_torch().nn.functional
        # PyTorch counts from -1 to 1 across an image.
        x, y = (width - 1) / 2, (height - 1) / 2
        to_pixels = np.array([[x, 0, x], [0, y, y], [0, 0, 1]])
        relative = np.linalg.solve(to_pixels, np.vstack([mat, [0, 0, 1]]) @ to_pixels)[:2]
        theta = tensor(put(np.tile(relative.astype("float32"), (n, 1, 1))))
        grid = partial(functional.affine_grid, theta, list(shape), align_corners=True)
        sample = partial(functional.grid_sample, tensor(images), align_corners=True)
        yield Peer("torch", lambda: sample(grid()))

    ours = partial(megarray.warp_affine, images, mat, (height, width), "constant", format="NCHW")
    return Contest(ours, peers, Work(images.nbytes, images.nbytes), TOLERANCE)


FRAMES = warp_uint8((16, 1080, 1920, 3))
TIMED = Case(f"{FRAMES.name} in 160 us", lambda setup: within(160e-6, FRAMES.build(setup)))
PLANES = [warp_float32((8, 3, 1080, 1920)), warp_float32((64, 3, 512, 512), angle=45)]
SUITES = {
    "warp": Suite(
        [TIMED, FRAMES, *PLANES],
        targets=[
            Target(1, 1, "uint8 against the clock", [TIMED]),
            Target(5, 5, "uint8", [FRAMES]),
            Target(2, None, "float32", PLANES),
        ],
    ),
}
