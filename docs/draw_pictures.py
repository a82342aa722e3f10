"""Draw the manual's pictures of resizes, borders, interpolations, antialiasing and DCT masks."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data

import megarray
from megarray import affine

FOLDER = Path(__file__).with_name("images")
SIDE, GAP, CAPTION = 176, 8, 24


def save_strip(name: str, panels: dict[str, Any]) -> None:
    """Save square panels side by side, each over its label."""
    strip = Image.new("RGB", (len(panels) * (SIDE + GAP) - GAP, SIDE + CAPTION), "white")
    pen, font = ImageDraw.Draw(strip), ImageFont.load_default(15)
    for number, (label, pixels) in enumerate(panels.items()):
        left = number * (SIDE + GAP)
        strip.paste(Image.fromarray(pixels), (left, 0))
        pen.text((left + SIDE / 2, SIDE + CAPTION / 2), label, "black", font, "mm")
    strip.save(FOLDER / name, optimize=True)


def resizes(_: Any) -> dict[str, Any]:
    photo = data.chelsea()  # Stefan van der Walt's cat, under CC0
    center = affine.center_box(photo.shape[:2], 256, 224)
    eye, nose = megarray.resize(photo, SIDE, boxes=[[125, 70, 215, 160], [210, 190, 315, 295]])
    return {
        "letterbox=True": megarray.resize(photo, SIDE, letterbox=True, border_val=114),
        "center_box": megarray.resize(photo, SIDE, boxes=center),
        "boxes[0]": eye,
        "boxes[1]": nose,
    }


def borders(photo: Any) -> dict[str, Any]:
    small = megarray.avg_pool2d(photo[None], 6, format="NHWC")[0]
    mat = affine.rotation((42, 42), 20, out_center=(SIDE / 2, SIDE / 2))
    modes = ("replicate", "reflect", "reflect_101", "wrap", "constant")
    return {mode: megarray.warp_affine(small, mat, SIDE, mode, 200) for mode in modes}


def interpolations(photo: Any) -> dict[str, Any]:
    mat = affine.crop((194, 91, 214, 111), (SIDE, SIDE))
    modes = ("nearest", "linear", "cubic", "lanczos4")
    return {mode: megarray.warp_affine(photo, mat, SIDE, interp_mode=mode) for mode in modes}


def antialiasing(_: Any) -> dict[str, Any]:
    y, x = np.ogrid[-400:400, -400:400]
    rings = np.uint8(127.5 + 127 * np.cos((x * x + y * y) * (np.pi / 1200)))
    panels = {"antialias=False": megarray.resize(rings, SIDE, antialias=False)}
    return panels | {x: megarray.resize(rings, SIDE, x) for x in ("area", "linear", "lanczos3")}


def dct_masks(photo: Any) -> dict[str, Any]:
    face = megarray.relayout(photo[None, 32 : 32 + SIDE, 136 : 136 + SIDE], "NHWC", "NCHW")
    panels = {}
    for diagonals in 1, 2, 4, 15:
        kept = [k for k in range(64) if k // 8 + k % 8 < diagonals]
        mask = np.arange(4) * len(kept), kept * 3
        rebuilt = megarray.idct_channel_select(megarray.dct_channel_select(face, *mask), *mask)
        pixels = megarray.relayout(rebuilt, "NCHW", "NHWC")[0].round().clip(0, 255)
        panels[f"{len(kept)} of 64"] = pixels.astype(np.uint8)
    return panels


if __name__ == "__main__":
    astronaut = data.astronaut()  # NASA's portrait of Eileen Collins, in the public domain
    for draw in resizes, borders, interpolations, antialiasing, dct_masks:
        save_strip(f"{draw.__name__}.png", draw(astronaut))
