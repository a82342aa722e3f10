"""Print the five likeliest ImageNet labels of each photo, by ResNet-18."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import photos
from huggingface_hub import hf_hub_download
from photos import MEAN, STD, Array
from resnet import ResNet18
from safetensors import SafetensorError
from safetensors.numpy import load_file

import megarray

MODEL, LABELS = "timm/resnet18.a1_in1k", "microsoft/resnet-50"
# The model was evaluated on the central square of photos resized to this shorter side.
SHORT_SIDE, SIDE = 235, 224
# These set the int8 ranges, so that a photo's result does not depend on the photos beside it.
CALIBRATION = ("astronaut.png", "camera.png", "coins.png", "ihc.png", "motorcycle_right.png")


def fetch(source: str, name: str) -> Path:
    """A file from a folder, or from the repository of that name on the Hugging Face hub."""
    if Path(source).is_dir():
        return Path(source, name)
    try:
        return Path(hf_hub_download(source, name))
    except (OSError, ValueError) as error:
        raise OSError(
            f"{source} is no folder, and the hub gave no {name} for it: {error}"
        ) from None


def load_labels(source: str) -> list[str]:
    path = fetch(source, "config.json")
    try:
        names = json.loads(path.read_bytes())["id2label"]
        return [names[str(index)] for index in range(len(names))]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} must be JSON with an id2label that names every class from 0 up, "
            f"as that of {LABELS} is ({type(error).__name__}: {error})"
        ) from None


def prepare(path: Path, dtype: Any = np.float32) -> Array:
    """One call resizes, crops, normalises and, for a quantized type, quantizes."""
    photo = photos.read(path)
    box = megarray.affine.center_box(photo.shape[:2], SHORT_SIDE, SIDE)
    return megarray.resize(photo, SIDE, "cubic", boxes=[box], mean=MEAN, std=STD, out_dtype=dtype)


def load_network(source: str, int8: bool, device: str) -> ResNet18:
    stored = load_file(fetch(source, "model.safetensors"))
    state = {name: values.astype(np.float32) for name, values in stored.items()}
    samples = None
    if int8:
        samples = np.concatenate([prepare(photos.sample(name)) for name in CALIBRATION])
    try:
        return ResNet18(state, samples, device)
    except KeyError as missing:
        raise ValueError(f"{source} is not a ResNet-18: it has no {missing}") from None


def classify(network: ResNet18, path: Path, labels: list[str]) -> None:
    logits = megarray.to_device(network(prepare(path, network.input_type)), "cpu")[0]
    if len(logits) != len(labels):
        raise ValueError(f"the model has {len(logits)} classes, but --labels has {len(labels)}")
    odds = np.exp(logits - logits.max())
    print(path)
    for index in np.argsort(-logits)[:5]:
        print(f"  {odds[index] / odds.sum():6.1%}  {labels[index]}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", nargs="+", type=Path, metavar="PHOTO")
    add("--int8", action="store_true", help="quantize weights and activations to 8 bits")
    add("--device", default="cpu", help="cpu (default), cuda, cuda:N or auto")
    add("--model", default=MODEL, help=f"hub name or folder with model.safetensors ({MODEL})")
    add("--labels", default=LABELS, help=f"hub name or folder with config.json ({LABELS})")
    args = parser.parse_args(argv)
    try:
        with megarray.config_context(device="cpu"):
            network = load_network(args.model, args.int8, args.device)
        labels = load_labels(args.labels)
        with megarray.config_context(device=args.device):
            for path in args.photos:
                classify(network, path, labels)
    except (OSError, ValueError, SafetensorError, megarray.DeviceError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
