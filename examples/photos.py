"""Photos for the examples: from a file to RGB, and from any size to a small one."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

import megarray

Array = Any
# ImageNet's channels have these statistics, in levels from 0 to 255.
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def sample(name: str) -> Path:
    """One of the photos that are installed with scikit-image."""
    return Path(str(files("skimage") / "data" / name))


def read(path: Path) -> Array:
    """The photo as a viewer shows it, upright and on white: uint8 of shape (H, W, 3)."""
    try:
        # Given a name, Pillow maps a plain TIFF into memory, and then scrambles a turned one.
        with path.open("rb") as file, Image.open(file) as stored:
            image = _eight_bit(ImageOps.exif_transpose(stored)).convert("RGBA")
    except UnidentifiedImageError:
        raise OSError(f"cannot read {path}: not an image; try a JPEG, PNG or TIFF") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise OSError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image).convert("RGB"))


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey images, which Pillow's own conversion would clip to white."""
    if image.mode[0] not in "IF":
        return image
    levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
    white = max(levels.max(), 1 if image.mode == "F" else 65535)
    return Image.fromarray(np.rint(levels * (255 / white)).astype(np.uint8))


def fit(photo: Array, out_shape: tuple[int, int]) -> Array:
    """A batch of one: the largest central box with the output's proportions."""
    size, out_size = np.array(photo.shape[1::-1]), np.array(out_shape[::-1])
    shown = out_size * (size / out_size).min()
    box = np.concatenate([size - shown, size + shown]) / 2
    return megarray.resize(photo, out_shape, "cubic", boxes=[box])
