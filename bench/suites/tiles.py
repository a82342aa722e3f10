"""Warps of a Dask image that is cut into chunks, against dask-image.

Times hold building the graph and computing it, from chunks in memory to chunks in memory.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

import megarray
from bench.case import Contest, Lacking, Peer, Setup, Suite, Target, Work, case
from bench.roads import Chunks
from megarray import affine

ORDERS = {"nearest": 0, "linear": 1}  # SciPy's cubic is a spline, which is another filter.
MODES = {"constant": "grid-constant", "replicate": "nearest"}  # dask-image has no periodic ones.


@case
def rotate(
    setup: Setup,
    shape: tuple[int, ...],
    dtype: str,
    interp: str,
    border: str,
    *,
    chunk: int = 1024,
    angle: float = 30,
    scale: float = 1,
) -> Contest:
    """``shape`` is (H, W) or (H, W, C). The output shows as much of the image at any ``scale``."""
    da = import_module("dask.array")
    values = setup.random(shape, dtype)
    image = da.from_array(values, (chunk, chunk, -1)[: len(shape)]).map_blocks(np.copy).persist()
    size = round(shape[0] * scale), round(shape[1] * scale)
    matrix = affine.rotation(((shape[1] - 1) / 2, (shape[0] - 1) / 2), angle)
    matrix[:, :2] /= scale

    def ours() -> Chunks:
        with megarray.config_context(threads=1):  # Dask's own threads do the work.
            warped = megarray.warp_affine(image, matrix, size, border, 0, interp_mode=interp)
        return Chunks(warped, setup.threads)

    def peers() -> Iterator[Peer]:
        try:
            transform = import_module("dask_image.ndinterp").affine_transform
        except ImportError:
            raise Lacking("dask-image is not installed") from None

        def plane(x: Any) -> Any:
            options = {"order": ORDERS[interp], "mode": MODES[border], "output_chunks": chunk}
            return transform(x, matrix[::-1, 1::-1], matrix[::-1, 2], size, **options)

        def by_planes() -> Chunks:
            """This is quicker than one transform of three axes, which has twice the taps."""
            if len(shape) == 2:
                return Chunks(plane(image), setup.threads)
            planes = [plane(image[..., c]) for c in range(shape[2])]
            return Chunks(da.stack(planes, -1), setup.threads)

        yield Peer("dask-image", by_planes)

    work = Work(values.nbytes, round(values.nbytes * scale**2))
    return Contest(ours, peers, work, tolerance=0.01)


SUITES = {
    "tiles": Suite(
        [rotate((1500, 1500), "uint8", "linear", "constant", chunk=512)],
        [
            rotate((4096, 4096), "uint8", "linear", "constant"),
            rotate((3000, 3000, 3), "uint8", "linear", "constant"),
            rotate((4096, 4096), "uint16", "linear", "replicate", chunk=2048, angle=7),
            rotate((4096, 4096), "float32", "linear", "constant", angle=45),
            rotate((4096, 4096), "uint8", "nearest", "constant", angle=17),
            rotate((4096, 4096), "uint8", "nearest", "constant"),
            rotate((6000, 6000), "uint8", "linear", "constant", scale=0.5),
        ],
        [Target(mean=5)],
    )
}
