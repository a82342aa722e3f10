"""Run every family of operators on a photo and save the results as one labelled picture."""

import argparse
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import photos
from photos import Array
from PIL import Image, ImageDraw, ImageFont

import megarray
from megarray import affine

SIDE = 448  # the longer side of a panel
COLUMNS, GAP, CAPTION = 4, 20, 58
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def turn(image: Array) -> Array:
    _, h, w, _ = image.shape
    mat = affine.rotation(((w - 1) / 2, (h - 1) / 2), 25, scale=0.7)
    return megarray.warp_affine(image, mat, (h, w), "reflect", interp_mode="cubic")


def cut_crops(image: Array) -> Array:
    _, h, w, _ = image.shape
    centers = np.linspace((w / 2, h / 2), (0.44 * w, 0.25 * h), 16)
    degrees, scales = np.linspace(0, 360, 16), np.geomspace(0.25, 0.8, 16)
    mats = affine.rotation(centers, degrees, scales, out_center=(w / 8, h / 8))
    return megarray.warp_affine(image[0], mats, (h // 4, w // 4), "constant", 255)


def find_edges(image: Array) -> Array:
    sobel = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32)
    weight = np.stack([sobel, sobel.T])[..., None] * LUMA
    return megarray.conv2d(image.astype(np.float32), weight, format="NHWC")


def tint(image: Array) -> Array:
    sepia = np.rint(np.outer(LUMA, [150, 125, 95])).astype(np.int8)
    return megarray.matmul(image, sepia)


def average_tiles(image: Array) -> Array:
    _, h, w, _ = image.shape
    return megarray.mean(image.reshape(h // 16, 16, w // 16, 16, 3), axis=(1, 3))


def split_frequencies(image: Array) -> Array:
    return megarray.dct_channel_select(megarray.relayout(image, "NHWC", "NCHW"), block_size=4)


def keep_three(image: Array) -> Array:
    mask = [0, 3, 6, 9], [0, 1, 8] * 3
    coefficients = megarray.dct_channel_select(megarray.relayout(image, "NHWC", "NCHW"), *mask)
    return megarray.relayout(megarray.idct_channel_select(coefficients, *mask), "NCHW", "NHWC")


def grid(images: Array) -> Array:
    """Sixteen images, four to a row."""
    return np.vstack([np.hstack(list(row)) for row in np.split(images, 4)])


def show_edges(gradients: Array) -> Array:
    return 255 - 0.6 * np.hypot(gradients[0, ..., 0], gradients[0, ..., 1])


def show_frequencies(coefficients: Array) -> Array:
    planes = coefficients.reshape(3, 16, *coefficients.shape[2:]).transpose(1, 2, 3, 0)
    return grid(np.concatenate([planes[:1] / 4, 32 * np.sqrt(abs(planes[1:]))]))


def first(batch: Array) -> Array:
    return batch[0]


# Title, caption, the work, and what turns its result into pixels.
Step = tuple[str, str, Callable[[Array], Array], Callable[[Array], Array]]
STEPS: list[Step] = [
    ("warp_affine", "turned 25 degrees; cubic, reflected border", turn, first),
    ("warp_affine, batched", "16 crops in one call", cut_crops, grid),
    ("conv2d", "edges from two Sobel filters", find_edges, show_edges),
    ("matmul", "uint8 pixels times an int8 colour matrix", tint, lambda x: x[0] / 128),
    ("reduce", "the mean of each 16 x 16 tile", average_tiles, lambda x: x),
    ("dct_channel_select", "4 x 4 blocks, by frequency", split_frequencies, show_frequencies),
    ("idct_channel_select", "rebuilt from 3 of 64 coefficients", keep_three, first),
]


def timed(work: Callable[[Array], Array], image: Array) -> tuple[Array, float]:
    """The result on the host, and the milliseconds until it was there."""
    start = time.perf_counter()
    result = megarray.to_device(work(image), "cpu")
    return result, 1e3 * (time.perf_counter() - start)


def panel_shape(photo: Array) -> tuple[int, int]:
    """The photo's proportions, within reason, in whole tiles."""
    aspect = np.clip(photo.shape[0] / photo.shape[1], 0.5, 1.5)
    return 16 * round(SIDE * aspect / 16), SIDE


def contact_sheet(panels: list[tuple[str, str, str, Array]], h: int, w: int) -> Image.Image:
    """Each panel is a title, a caption, a note for the right margin, and pixels."""
    across, down = w + GAP, h + CAPTION + GAP
    size = GAP + COLUMNS * across, GAP + math.ceil(len(panels) / COLUMNS) * down
    sheet = Image.new("RGB", size, "#16181d")
    draw, large, small = ImageDraw.Draw(sheet), *map(ImageFont.load_default, (23, 17))
    for index, (title, caption, note, pixels) in enumerate(panels):
        x, y = GAP + index % COLUMNS * across, GAP + index // COLUMNS * down
        picture = Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8))
        sheet.paste(picture.resize((w, h), Image.Resampling.NEAREST), (x, y))
        draw.text((x, y + h + 28), title, "white", large, "ls")
        draw.text((x + w, y + h + 28), note, "#ffc857", small, "rs")
        draw.text((x, y + h + 51), caption, "#aab1bf", small, "ls")
    return sheet


def run(photo: Array) -> Image.Image:
    h, w = panel_shape(photo)
    caption = f"{photo.shape[1]} x {photo.shape[0]} to {w} x {h}; cubic, antialiased"
    fitting: Step = ("resize", caption, lambda x: photos.fit(x, (h, w)), first)
    print(f"{'':<22}{'first call':>12}{'repeated':>12}")
    panels, image = [], photo
    for title, caption, work, show in [fitting, *STEPS]:
        result, compiling = timed(work, image)
        repeated = min(timed(work, image)[1] for _ in range(5))
        print(f"{title:<22}{compiling:9.1f} ms{repeated:9.2f} ms   {caption}")
        panels.append((title, caption, f"{repeated:.2f} ms", show(result)))
        if image is photo:  # The other steps work on the resized photo.
            image = work(photo)
    return contact_sheet(panels, h, w)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="a photo (default: a sample)")
    parser.add_argument("--device", help="cpu, cuda, cuda:N or auto")
    parser.add_argument("--output", type=Path, default=Path("demo.png"), help="default: demo.png")
    args = parser.parse_args(argv)
    try:
        photo = photos.read(args.image or photos.sample("astronaut.png"))
        if args.image and args.output.exists() and args.output.samefile(args.image):
            raise ValueError(f"the result would overwrite {args.image}; choose another --output")
        with megarray.config_context(device=args.device):
            run(photo).save(args.output)
    except (OSError, ValueError, megarray.DeviceError) as error:
        sys.exit(f"{parser.prog}: {error}")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
