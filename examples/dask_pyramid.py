"""Rotate one image that is larger than its workers' memory, and save its pyramid as JPEG tiles."""

import argparse
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute, persist
from dask.distributed import Client, progress
from dask.utils import format_bytes, parse_bytes
from PIL import Image

import megarray
from megarray import affine

Array = Any
CHUNK, SMALLEST = 1024, 512


def _draw(side: int, block_info: Any) -> Array:
    """One chunk of a plaid: red grows downwards, green rightwards, and blue has eight stripes."""
    rows, cols = (np.arange(*ends) for ends in block_info[None]["array-location"][:2])
    down, across = np.zeros((len(rows), 3), np.uint8), np.zeros((len(cols), 3), np.uint8)
    down[:, 0], across[:, 1] = rows * 256 // side, cols * 256 // side
    across[:, 2] = cols * 16 // side % 2 * 200
    return np.repeat(down[:, None], len(cols), 1) + across


def made_up_slide(side: int, chunk: int = CHUNK) -> da.Array:
    """It is drawn a chunk at a time. A real slide would come from ``da.from_zarr`` or the like."""
    chunks = da.core.normalize_chunks((chunk, chunk, 3), (side, side, 3))
    return da.map_blocks(_draw, side, chunks=chunks, meta=np.empty((0, 0, 0), np.uint8))


def pyramid(image: Array, degrees: float) -> list[Array]:
    """The rotated image, and then each level at half the size of the last."""
    size = np.array(image.shape[:2])
    matrix = affine.rotation((size[::-1] - 1) / 2, degrees)
    levels = [megarray.warp_affine(image, matrix, image.shape[:2], border_val=255)]
    while size.max() > SMALLEST:
        size = (size + 1) // 2
        levels.append(megarray.resize(levels[-1], tuple(size.tolist()), "area"))
    return levels


def _save(tile: Array, folder: Path, block_id: tuple[int, ...]) -> Array:
    path = folder / f"{block_id[0]}_{block_id[1]}.jpg"
    Image.fromarray(tile).save(path)
    return np.full((1, 1, 1), path.stat().st_size)


def saved(level: da.Array, folder: Path) -> da.Array:
    """The sizes of the level's files. Computing them writes the files."""
    folder.mkdir(parents=True, exist_ok=True)
    return level.map_blocks(_save, folder, chunks=(1, 1, 1), meta=np.empty((0, 0, 0), int))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=36864, help="in pixels (default: 36864)")
    parser.add_argument("--degrees", type=float, default=30, help="the angle (default: 30)")
    parser.add_argument("--memory", default="500MB", help="each worker's limit (default: 500MB)")
    parser.add_argument("--output", type=Path, help="keep the tiles here (default: remove them)")
    args = parser.parse_args()
    if args.side < 1:
        parser.error(f"--side must be at least 1, got {args.side}")
    slide = made_up_slide(args.side)
    levels = pyramid(slide, args.degrees)
    print(
        f"The image takes {format_bytes(int(slide.nbytes))}; "
        f"two workers may use {format_bytes(parse_bytes(args.memory))} each"
    )
    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = {"host": "127.0.0.1", "scheduler_kwargs": private, "memory_limit": args.memory}
    with (
        nullcontext(args.output) if args.output else tempfile.TemporaryDirectory() as folder,
        Client(n_workers=2, threads_per_worker=1, **cluster),
    ):
        # Computed together, the levels draw and rotate each chunk once.
        running = persist(*(saved(x, Path(folder, str(i))) for i, x in enumerate(levels)))
        progress(running)
        sizes = compute(*running)
    print()
    for number, (level, own) in enumerate(zip(levels, sizes, strict=True)):
        height, width, _ = level.shape
        print(f"level {number}: {height} x {width}, {own.size} tiles, {format_bytes(own.sum())}")


if __name__ == "__main__":
    main()
