"""The antialiasing resizers. Each gets its image, its plan and any result buffer ahead of time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bench import AVX2_ONLY
from bench.case import Array, Call, Peer, Setup
from bench.peers import load_opencv, load_torch

Size = tuple[int, int]

# Pillow's modes. RGBX keeps it from taking the fourth channel for opacity.
MODES = {
    ("uint8", 1): "L",
    ("uint8", 3): "RGB",
    ("uint8", 4): "RGBX",
    ("uint16", 1): "I;16",
    ("float32", 1): "F",
}
PILLOW_FILTERS = {"linear": "BILINEAR", "cubic": "BICUBIC", "lanczos3": "LANCZOS"}


def _pillow_image(image: Array, mode: str) -> Any:
    from PIL import Image

    return Image.frombytes(mode, image.shape[1::-1], image.tobytes())


def fast_image(image: Array, size: Size | None = None) -> Any:
    """fast_image_resize's copy of an (H, W, C) image, or an empty image like it of ``size``."""
    from cykooz_resizer import ImageData, PixelType

    height, width, channels = image.shape
    name = f"{image.dtype.kind.upper()}{8 * image.itemsize}x{channels}".removesuffix("x1")
    if size:
        return ImageData(*size[::-1], PixelType[name])
    return ImageData(width, height, PixelType[name], image.tobytes())


def fast_options(setup: Setup, interpolation: str, alpha: bool = False) -> Any:
    import cykooz_resizer as fast

    name = {"linear": "bilinear", "cubic": "catmull_rom"}.get(interpolation, interpolation)
    pool = fast.ResizerThreadPool(setup.threads) if setup.threads > 1 else None
    algorithm = fast.ResizeAlg.convolution(fast.FilterType[name])
    return fast.ResizeOptions(algorithm, use_alpha=alpha, thread_pool=pool)


def _fast_image_resize(
    setup: Setup, image: Array, size: Size, interpolation: str, alpha: bool
) -> Peer | None:
    from cykooz_resizer import Resizer

    source, out = fast_image(image), fast_image(image, size)
    run = partial(Resizer().resize, source, out, fast_options(setup, interpolation, alpha))
    return Peer("fast_image_resize", run, lambda _: np.frombuffer(out.get_buffer(), image.dtype))


def _torch(setup: Setup, image: Array, size: Size, interpolation: str, alpha: bool) -> Peer | None:
    mode = {"linear": "bilinear", "cubic": "bicubic", "lanczos3": "lanczos"}[interpolation]
    if image.dtype == np.uint16 or alpha:
        return None
    torch = load_torch(setup)
    tensor = torch.from_numpy(image)[None].permute(0, 3, 1, 2)
    run = partial(torch.nn.functional.interpolate, tensor, size, mode=mode, antialias=True)
    return Peer("torch", lambda: run().permute(0, 2, 3, 1).contiguous())


def _pic_scale(
    setup: Setup, image: Array, size: Size, interpolation: str, alpha: bool
) -> Peer | None:
    """It has no switch that would hold it to AVX2."""
    from pic_scale import Plan, Resampling

    mode = MODES.get((image.dtype.name, image.shape[2]), "").replace("X", "A")
    if AVX2_ONLY or not mode:
        return None
    name = PILLOW_FILTERS[interpolation].replace("BICUBIC", "CATMULL_ROM")
    source = _pillow_image(image, mode)
    plan = Plan(source.size, size[::-1], getattr(Resampling, name), mode, alpha, setup.threads)
    return Peer("pic-scale", partial(plan.resize, source))


def _pillow(setup: Setup, image: Array, size: Size, interpolation: str, alpha: bool) -> Peer | None:
    from PIL.Image import Resampling

    if not (mode := MODES.get((image.dtype.name, image.shape[2]))):
        return None
    source = _pillow_image(image, "RGBA" if alpha else mode)
    return Peer(
        "pillow", partial(source.resize, size[::-1], Resampling[PILLOW_FILTERS[interpolation]])
    )


def _libvips(
    setup: Setup, image: Array, size: Size, interpolation: str, alpha: bool
) -> Peer | None:
    """It enlarges by other filters, and half a pixel aside. ``gap=0`` keeps out its box filter."""
    import pyvips

    height, width, _ = image.shape
    if size[0] > height or size[1] > width or alpha:
        return None
    pyvips.cache_set_max(0)
    pyvips.concurrency_set(setup.threads)
    source = pyvips.Image.new_from_array(image)
    scales = height / size[0], width / size[1]

    def run() -> Any:
        return source.reduce(*scales[::-1], kernel=interpolation, gap=0).write_to_memory()

    return Peer("libvips", run, lambda result: np.frombuffer(result, image.dtype))


Resizer = Callable[[Setup, Array, Size, str, bool], Peer | None]
RESIZERS: tuple[Resizer, ...] = (_fast_image_resize, _torch, _pic_scale, _libvips, _pillow)


def _dense(setup: Setup, image: Array) -> Array:
    """The quickest copy of a view, for a library that reads only dense pixels."""
    if image.shape[2] > 1 and image.strides[1] == image.itemsize:
        return load_opencv(setup).merge([*np.moveaxis(image, 2, 0)])
    return np.ascontiguousarray(image)


def resizers(
    setup: Setup, image: Array, size: Size, interpolation: str, alpha: bool = False
) -> Iterator[Peer]:
    """Every library that can resize this (H, W, C) image. Only PyTorch reads a view in place."""

    def after_copy(run: Call) -> Any:
        _dense(setup, image)
        return run()

    for make in RESIZERS:
        if peer := make(setup, image, size, interpolation, alpha):
            reads_it = image.flags.c_contiguous or make is _torch
            yield peer if reads_it else replace(peer, run=partial(after_copy, peer.run))


def croppers(
    setup: Setup, images: list[Array], boxes: list[list[int]], size: Size
) -> dict[str, Callable[[], Array]]:
    """The quickest libraries' ways from a box in each uint8 RGB image to a batch."""
    from cykooz_resizer import CropBox, Resizer

    torch, resizer = load_torch(setup), Resizer()
    shape, options = (len(images), *size, 3), fast_options(setup, "linear")
    copies = {id(image): fast_image(image) for image in images}
    sources, crop = [copies[id(image)] for image in images], fast_image(images[0], size)
    views = [*{id(x): x for x in images if not x.flags.c_contiguous}.values()]

    def with_fast_image_resize() -> Array:
        out = np.empty(shape, np.uint8)
        for view in views:
            _dense(setup, view)
        for source, (left, top, right, bottom), place in zip(sources, boxes, out, strict=True):
            options.crop_box = CropBox(left, top, right - left, bottom - top)
            resizer.resize(source, crop, options)
            place.reshape(-1)[:] = np.frombuffer(crop.get_buffer(), np.uint8)
        return out

    def with_torch() -> Array:
        out = torch.empty(shape, dtype=torch.uint8)
        for image, (left, top, right, bottom), place in zip(images, boxes, out, strict=True):
            part = torch.from_numpy(image[None, top:bottom, left:right]).permute(0, 3, 1, 2)
            part = part.contiguous(memory_format=torch.channels_last)
            resized = torch.nn.functional.interpolate(part, size, mode="bilinear", antialias=True)
            place.copy_(resized[0].permute(1, 2, 0))
        return out.numpy()

    return {"fast_image_resize": with_fast_image_resize, "torch": with_torch}
