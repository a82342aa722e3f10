"""``resize`` against the antialiasing resizers, and against chains that end in a tensor."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench import AVX2_ONLY
from bench.case import Array, Case, Contest, Peer, Setup, Suite, Target, Work, case
from bench.draw import Draw
from bench.peers import load_opencv
from bench.suites.crops import MEAN, STD, finishers
from bench.suites.resize_peers import Size, croppers, resizers

TOLERANCE = 0.02  # The peers round and clamp between their passes.
TO_TENSOR: dict[str, Any] = {"mean": MEAN, "std": STD, "out_format": "NCHW"}
BAR = 114


def picture(setup: Setup, shape: tuple[int, int, int], dtype: str) -> Array:
    """Waves under some noise. Shrunk noise alone would be flat, and so hide a wrong result."""
    height, width, _ = shape
    waves = np.add.outer(*(np.sin(np.linspace(0, 9, n, dtype=np.float32)) for n in (height, width)))
    unit = setup.random(shape, "float32", 0.05)
    unit += 0.5 + 0.2 * waves[..., None]
    return unit if dtype == "float32" else (unit * np.iinfo(dtype).max).astype(dtype)


@case
def antialias(
    setup: Setup, shape: tuple[int, int, int], size: Size, dtype: str, interpolation: str
) -> Contest:
    """A whole (H, W, C) image."""
    image = setup.store_image(picture(setup, shape, dtype))
    ours = partial(megarray.resize, setup.give(image), size, interpolation)
    work = Work(image.nbytes, size[0] * size[1] * shape[2] * image.itemsize)
    return Contest(ours, partial(resizers, setup, image, size, interpolation), work, TOLERANCE)


def _random_box(rng: np.random.Generator, height: int, width: int) -> list[int]:
    """A box as torchvision's RandomResizedCrop draws them."""
    area, aspect = height * width * rng.uniform(0.08, 1), (4 / 3) ** rng.uniform(-1, 1)
    h, w = min(round((area / aspect) ** 0.5), height), min(round((area * aspect) ** 0.5), width)
    top, left = rng.integers(0, (height - h, width - w), endpoint=True).tolist()
    return [left, top, left + w, top + h]


def chains(setup: Setup, cutters: dict[str, Callable[[], Array]]) -> Iterator[Peer]:
    """Every way to a batch of uint8 crops, followed by every way to normalise it."""

    def chain(cut: Callable[[], Array], finish: Callable[[Array], Array]) -> Array:
        return finish(cut())

    for ending, finish in finishers(setup, "NCHW").items():
        for name, cut in cutters.items():
            yield Peer(f"{name} +{ending}", partial(chain, cut, finish))


def crop_chains(
    setup: Setup, images: list[Array], boxes: list[list[int]], side: int
) -> Iterator[Peer]:
    """The quickest ways from an antialiased box in each image to a tensor."""
    cutters = croppers(setup, images, boxes, (side, side))
    return (peer for peer in chains(setup, cutters) if peer.name.endswith("+torch"))


@case
def photo_crops(setup: Setup, count: int, longest: int, side: int) -> Contest:
    """Random-resized crops of photos from a half to all of ``longest`` wide, as a tensor."""
    sizes = (longest * setup.rng.uniform(0.5, 1, (count, 1)) * [0.75, 1]).astype(int).tolist()
    images = [picture(setup, (height, width, 3), "uint8") for height, width in sizes]
    boxes = [_random_box(setup.rng, *size) for size in sizes]
    ours = partial(
        megarray.resize, [*map(setup.give, images)], side, boxes=np.array(boxes), **TO_TENSOR
    )
    read = 3 * sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
    peers = partial(crop_chains, setup, images, boxes, side)
    return Contest(ours, peers, Work(read, 12 * count * side**2), TOLERANCE)


def nv12_frame(setup: Setup, size: Size) -> tuple[Array, megarray.YUVImage]:
    """A frame whose colours all lie within RGB, so that it matters little when they are clamped."""
    cv2, (height, width) = load_opencv(setup), size
    smooth = cv2.blur(picture(setup, (*size, 3), "uint8"), (3, 3))
    planar = cv2.cvtColor(smooth, cv2.COLOR_RGB2YUV_I420)
    frame = np.vstack([planar[:height], planar[height:].reshape(2, -1).T.reshape(-1, width)])
    return frame, megarray.YUVImage.from_nv12(frame, standard="bt601", full_range=False)


def _opencv_chains(
    setup: Setup, frame: Array, boxes: list[list[int]], side: int, rows: slice
) -> Iterator[Peer]:
    """OpenCV does not antialias here, which is less work and leaves it more of the noise."""
    cv2, size = load_opencv(setup), (side, rows.stop - rows.start)

    luma = frame[: len(frame) * 2 // 3]
    chroma = frame[len(luma) :].reshape(len(luma) // 2, -1, 2)

    def bars() -> Array:
        out = np.empty((len(boxes), side, side, 3), np.uint8)
        out[:, : rows.start] = out[:, rows.stop :] = BAR
        return out

    def convert_first() -> Array:
        rgb, out = cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), bars()
        for (left, top, right, bottom), place in zip(boxes, out, strict=True):
            cv2.resize(rgb[top:bottom, left:right], size, place[rows])
        return out

    def resize_first() -> Array:
        """This is quicker, but leaves the result with half its resolution of colour."""
        out, halved = bars(), (size[0] // 2, size[1] // 2)
        for (left, top, right, bottom), place in zip(boxes, out, strict=True):
            y = cv2.resize(luma[top:bottom, left:right], size)
            uv = cv2.resize(chroma[top // 2 : bottom // 2, left // 2 : right // 2], halved)
            cv2.cvtColorTwoPlane(y, uv, cv2.COLOR_YUV2RGB_NV12, place[rows])
        return out

    return chains(setup, {"opencv": convert_first, "opencv planes": resize_first})


@case
def nv12_letterbox(setup: Setup, size: Size, side: int, *, antialias: bool = True) -> Contest:
    """A frame that is wider than high, as a letterboxed tensor."""
    frame, image = nv12_frame(setup, size)
    shown = round(size[0] * side / size[1])
    rows = slice((side - shown) // 2, (side + shown) // 2)
    ours = partial(
        megarray.resize,
        image,
        side,
        antialias=antialias,
        letterbox=True,
        border_val=BAR,
        **TO_TENSOR,
    )
    peers = partial(_opencv_chains, setup, frame, [[0, 0, *size[::-1]]], side, rows)
    # Without antialiasing, a row of the result reads two rows of luma, and their chroma.
    read = frame.nbytes if antialias else size[1] * min(size[0], 2 * shown) * 3 // 2
    return Contest(ours, peers, Work(read, 12 * side**2), 5 * TOLERANCE)


@case
def nv12_crops(setup: Setup, size: Size, count: int, side: int) -> Contest:
    """Boxes from a half to twice ``side`` on each axis, as a tensor."""
    frame, image = nv12_frame(setup, size)
    sides = (side * 2 ** setup.rng.uniform(-1, 1, (count, 2))).astype(int)
    corners = setup.rng.integers(0, size[::-1] - sides, endpoint=True)
    boxes = np.hstack([corners, corners + sides])
    ours = partial(megarray.resize, image, side, boxes=boxes, **TO_TENSOR)
    peers = partial(_opencv_chains, setup, frame, boxes.tolist(), side, slice(0, side))
    work = Work(min(frame.nbytes, int(1.5 * sides.prod(1).sum())), 12 * count * side**2)
    return Contest(ours, peers, work, 5 * TOLERANCE)


def draw_sizes(draw: Draw) -> tuple[Size, Size]:
    """The sizes of an image and of its result."""
    _, height, width = draw.images(max(draw.elements(3e6), 300**2), 300)
    zoom = draw.between(5, 100 * min(3, 3000 / max(height, width))) / 100
    return (height, width), (max(1, round(height * zoom)), max(1, round(width * zoom)))


def draw_case(draw: Draw) -> Case:
    shape, size = draw_sizes(draw)
    dtype = draw.pick("uint8", "uint8", "uint16", "float32")
    interpolation = draw.pick("linear", "linear", "cubic", "lanczos3")
    return antialias((*shape, draw.pick(1, 3, 3, 4)), size, dtype, interpolation)


# Each entry is an image's size, a result's, and a filter.
SIZES = [
    ((375, 500), (224, 224), "linear"),
    ((1080, 1920), (224, 224), "linear"),
    ((1080, 1920), (720, 1280), "cubic"),
    ((300, 400), (600, 800), "linear"),
]
MORE_SIZES = [
    ((300, 300), (64, 64), "linear"),
    ((720, 1280), (360, 640), "linear"),
    ((1536, 2048), (384, 512), "lanczos3"),
    ((3000, 4000), (768, 1024), "linear"),
    ((4000, 6000), (200, 300), "cubic"),
    ((720, 1280), (1080, 1920), "cubic"),
]


def _resizes(sizes: list[tuple[Size, Size, str]], *dtypes: str) -> list[Case]:
    return [
        antialias((*shape, channels), size, dtype, interpolation)
        for dtype in dtypes
        for shape, size, interpolation in sizes
        for channels in (1, 3, 4)
    ]


BYTES, MORE_BYTES = (_resizes(sizes, "uint8") for sizes in (SIZES, MORE_SIZES))
WIDE, MORE_WIDE = (_resizes(sizes, "uint16", "float32") for sizes in (SIZES, MORE_SIZES))
PHOTOS = [photo_crops(32, 640, 224), photo_crops(8, 2000, 224), photo_crops(8, 1000, 384)]
FRAMES = [nv12_letterbox((1080, 1920), 640), *(nv12_crops((1080, 1920), 20, n) for n in (112, 224))]
TARGETS = [
    Target(1.5 if AVX2_ONLY else 2.5, None if AVX2_ONLY else 1.2, "uint8", BYTES + MORE_BYTES),
    Target(2, 1, "uint16 and float32", WIDE + MORE_WIDE),
    Target(3, 2, "photo crops", PHOTOS),
    Target(3, 2, "NV12", FRAMES),
]
SUITES = {"resize": Suite([*BYTES, *WIDE, *PHOTOS, *FRAMES], MORE_BYTES + MORE_WIDE, TARGETS)}
