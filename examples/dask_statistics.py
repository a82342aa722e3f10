"""Per-channel statistics of a warped image set that is larger than its workers' memory."""

import argparse
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute, persist
from dask.distributed import Client, progress
from dask.utils import format_bytes, parse_bytes

import megarray
from megarray import affine

Array = Any
SIZE, IMAGES_PER_CHUNK = (512, 512), 16
BRIGHTEST = (255, 127, 63)


def made_up_images(count: int) -> da.Array:
    """Noise, made a chunk at a time. A real set would come from ``da.from_zarr`` or the like."""
    shape = (count, *SIZE, len(BRIGHTEST))
    chunks = (IMAGES_PER_CHUNK, *shape[1:])
    noise = da.random.default_rng(0).integers(0, 256, shape, np.uint8, chunks=chunks)
    return noise & np.array(BRIGHTEST, np.uint8)


def turned(images: da.Array) -> da.Array:
    """Each image at an angle of its own, from 0 to 1, as float32."""
    degrees = np.linspace(-30, 30, len(images))
    matrices = affine.rotation((np.array(SIZE[::-1]) - 1) / 2, degrees)
    return megarray.warp_affine(images, matrices, SIZE, "reflect", std=255)


def statistics(images: da.Array) -> dict[str, da.Array]:
    """Lazy results. Computed together, they warp each chunk once."""
    modes = ("mean", "sum_sqr", "min", "max")
    found = {mode: megarray.reduce(images, mode, (0, 1, 2), out_dtype="float64") for mode in modes}
    mean_square = found.pop("sum_sqr") / (images.size / images.shape[-1])
    return {**found, "std": da.sqrt(mean_square - found["mean"] ** 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000, help="how many (default: 2000)")
    parser.add_argument("--memory", default="600MB", help="each worker's limit (default: 600MB)")
    args = parser.parse_args()
    if args.images < 1:
        parser.error(f"--images must be at least 1, got {args.images}")
    warped = turned(made_up_images(args.images))
    print(
        f"{args.images} warped images take {format_bytes(int(warped.nbytes))}; "
        f"two workers may use {format_bytes(parse_bytes(args.memory))} each"
    )
    with Client(
        n_workers=2, threads_per_worker=1, memory_limit=args.memory, dashboard_address="127.0.0.1:0"
    ):
        (running,) = persist(statistics(warped))
        progress(running)
        (results,) = compute(running)
    print()
    for name, values in results.items():
        print(f"{name:<5}", *(f"{value:.5f}" for value in values))


if __name__ == "__main__":
    main()
