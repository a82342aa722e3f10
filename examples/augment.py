"""Augment images, masks and boxes in a PyTorch DataLoader, and print the images per second.

Every library takes a random resized crop, flips half of the crops, and normalises them to a float32
NCHW batch. Masks and boxes follow their images. torchvision and albumentations are optional.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import photos
import torch
from photos import MEAN, STD, Array
from torch.utils.data import DataLoader

import megarray

SAMPLES = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "rocket.jpg",
    "motorcycle_left.png",
    "hubble_deep_field.jpg",
    "retina.jpg",
)
# A crop has this share of its image's area, and this ratio of width to height.
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
OBJECTS, EPOCHS = 4, 4


class Sample(NamedTuple):
    """Images are (H, W, 3) when loaded and (3, H, W) once augmented. Masks are (H, W)."""

    image: Array
    mask: Array
    boxes: Array  # Each is (left, top, right, bottom) between pixel edges.
    labels: Array


# Images and masks are tensors. Boxes and labels stay in NumPy, since a worker would put each small
# tensor in shared memory of its own.
Batch = tuple[Array, Array, list[Array], list[Array]]
Collate = Callable[[list[Sample]], Batch]


def annotated(image: Array) -> Sample:
    """The photo with made-up objects, one in each quarter, which the mask numbers from 1."""
    half, rng = np.array(image.shape[1::-1]) / 2, np.random.default_rng(0)
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) + rng.uniform(0, 0.4, (OBJECTS, 2))
    boxes = np.hstack([np.floor(corners * half), np.ceil((corners + 0.5) * half)])
    mask, labels = np.zeros(image.shape[:2], np.uint8), np.arange(1, OBJECTS + 1)
    for label, (left, top, right, bottom) in zip(labels, boxes.astype(int), strict=True):
        mask[top:bottom, left:right] = label
    return Sample(image.copy(), mask, boxes.astype(np.float32), labels)


def random_crops(rng: np.random.Generator, sizes: Array) -> Array:
    """A box in each (width, height): the first of ten draws that fits, or else the whole image."""
    draws, whole = (len(sizes), 10, 1), sizes[:, None]
    areas = whole.prod(-1, keepdims=True) * rng.uniform(*SCALE, draws)
    ratios = np.exp(rng.uniform(np.log(RATIO[0]), np.log(RATIO[1]), draws))
    sides = np.concatenate([np.sqrt(areas * ratios ** [1, -1]), whole], axis=1)
    sides = sides[np.arange(len(sizes)), (sides <= whole).all(-1).argmax(1)]
    corners = rng.random(sizes.shape) * (sizes - sides)
    return np.hstack([corners, corners + sides])


def augment(side: int, samples: list[Sample]) -> Batch:
    """One call resizes all images straight into the batch, and another all masks."""
    rng = np.random.default_rng(int(torch.randint(2**62, ())))  # DataLoader seeds each worker.
    samples = [mirrored(x) if rng.random() < 0.5 else x for x in samples]
    crops = random_crops(rng, np.array([x.mask.shape[::-1] for x in samples]))
    images = megarray.resize(
        [x.image for x in samples], side, boxes=crops, mean=MEAN, std=STD, out_format="NCHW"
    )
    masks = megarray.resize([x.mask for x in samples], side, "nearest", boxes=crops)
    corners, zooms = np.tile(crops[:, :2], 2), np.tile(side / (crops[:, 2:] - crops[:, :2]), 2)
    boxes, labels = [], []
    for sample, corner, zoom in zip(samples, corners, zooms, strict=True):
        moved = ((sample.boxes - corner) * zoom).clip(0, side).astype(np.float32)
        visible = (moved[:, 2:] - moved[:, :2] >= 1).all(1)
        boxes.append(moved[visible])
        labels.append(sample.labels[visible])
    return torch.from_numpy(images), torch.from_numpy(masks), boxes, labels


def mirrored(sample: Sample) -> Sample:
    """The image and the mask become views, so no pixel is copied here."""
    boxes = sample.boxes[:, [2, 1, 0, 3]]
    boxes[:, ::2] = sample.mask.shape[1] - boxes[:, ::2]
    return Sample(sample.image[:, ::-1], sample.mask[:, ::-1], boxes, sample.labels)


def with_megarray(side: int) -> Collate:
    return partial(augment, side)


def one_by_one(transform: Callable[[Sample], Sample], samples: list[Sample]) -> Batch:
    """Normalising the whole batch is faster than either library's own ``Normalize``."""
    images, masks, boxes, labels = zip(*map(transform, samples), strict=True)
    mean, std = (torch.tensor(x)[:, None, None] for x in (MEAN, STD))
    batch = torch.stack(images).contiguous().float().sub_(mean).div_(std)
    return batch, torch.stack(masks), [*map(np.asarray, boxes)], [*map(np.asarray, labels)]


def torchvision_sample(transform: Any, sample: Sample) -> Sample:
    from torchvision import tv_tensors

    image, mask, boxes, labels = map(torch.from_numpy, sample)
    target = {
        "image": tv_tensors.Image(image.permute(2, 0, 1)),  # Channels last is its fastest layout.
        "mask": tv_tensors.Mask(mask),
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=mask.shape),
        "labels": labels,
    }
    return Sample(**transform(target))


def with_torchvision(side: int) -> Collate:
    from torchvision.transforms import v2

    steps = [
        v2.RandomResizedCrop(side, SCALE, RATIO, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.SanitizeBoundingBoxes(),
    ]
    return partial(one_by_one, partial(torchvision_sample, v2.Compose(steps)))


def albumentations_sample(transform: Any, sample: Sample) -> Sample:
    out = transform(image=sample.image, mask=sample.mask, bboxes=sample.boxes, labels=sample.labels)
    image, mask = torch.from_numpy(out["image"]), torch.from_numpy(out["mask"])
    return Sample(image.permute(2, 0, 1), mask, out["bboxes"], out["labels"])


def with_albumentations(side: int, antialias: bool = True) -> Collate:
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # Its import would go online.
    import albumentations

    steps = [
        albumentations.RandomResizedCrop(
            (side, side), SCALE, RATIO, area_for_downscale="image" if antialias else None
        ),
        albumentations.HorizontalFlip(),
    ]
    boxes = albumentations.BboxParams("pascal_voc", ["labels"], min_width=1, min_height=1)
    return partial(one_by_one, partial(albumentations_sample, albumentations.Compose(steps, boxes)))


LIBRARIES: dict[str, Callable[[int], Collate]] = {
    "megarray": with_megarray,
    "torchvision v2": with_torchvision,
    "albumentations": with_albumentations,
    "albumentations, aliased": partial(with_albumentations, antialias=False),
}


def use_one_thread(_worker: int = 0) -> None:
    """A DataLoader's parallelism comes from its workers."""
    megarray.set_config(threads=1)
    torch.set_num_threads(1)
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(1)


def images_per_second(loader: Any) -> float:
    start = time.perf_counter()
    return sum(len(images) for images, *_ in loader) / (time.perf_counter() - start)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", nargs="*", type=Path, metavar="PHOTO", help="default: seven samples")
    add("--side", type=positive, default=224, help="the result's height and width (224)")
    add("--batch", type=positive, default=32, help="images in a batch (32)")
    add("--images", type=positive, default=1024, help="images in an epoch (1024)")
    add("--workers", type=positive, default=0, help="worker processes (default: none)")
    args = parser.parse_args(argv)
    try:
        paths = args.photos or map(photos.sample, SAMPLES)
        samples = [annotated(photos.read(path)) for path in paths]
    except OSError as error:
        sys.exit(f"{parser.prog}: {error}")
    # The photos are decoded once, so that the figures are those of the augmentation.
    dataset: Any = [samples[index % len(samples)] for index in range(args.images)]
    for name, make in LIBRARIES.items():
        try:
            collate = make(args.side)
        except (ImportError, RuntimeError) as error:  # The second is a build for another PyTorch.
            print(f"{name:<24} skipped: {error}")
            continue
        use_one_thread()
        loader = DataLoader(
            dataset,
            args.batch,
            shuffle=True,
            num_workers=args.workers,
            collate_fn=collate,
            worker_init_fn=use_one_thread,
            persistent_workers=args.workers > 0,
        )
        # The best epoch counts, since the first one starts the workers and compiles the kernels.
        print(f"{name:<24}{max(images_per_second(loader) for _ in range(EPOCHS)):8.0f} images/s")


if __name__ == "__main__":
    main()
