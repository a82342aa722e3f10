"""Train a small convolutional network on scikit-learn's digits, with no framework.

The backward pass is written out: conv2d_weight_grad gives each layer's gradient, and
conv_transpose2d carries the error to the layer before.
"""

import argparse
import math
import time
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace
from sklearn.datasets import load_digits

import megarray

Array = Any


class Layer(NamedTuple):
    outputs: int
    kernel: int
    stride: int
    padding: str
    activation: str

    @property
    def window(self) -> dict[str, Any]:
        """The options that a convolution and its two adjoints share."""
        return {"stride": self.stride, "padding": self.padding, "format": "NHWC"}


# The 8 x 8 images shrink to 4 x 4, and the last layer makes one pixel of ten scores from those.
LAYERS = [
    Layer(16, 3, 1, "same", "relu"),
    Layer(32, 3, 2, "same", "relu"),
    Layer(10, 4, 1, "valid", "identity"),
]
BATCH, LEARNING_RATE, MOMENTUM, TEST_IMAGES = 50, 0.05, 0.9, 297


def initial_parameters(rng: np.random.Generator) -> list[Array]:
    """Each layer's weight and then its bias."""
    parameters, inputs = [], 1
    for layer in LAYERS:
        shape = (layer.outputs, layer.kernel, layer.kernel, inputs)
        weight = rng.standard_normal(shape, np.float32) * math.sqrt(2 / math.prod(shape[1:]))
        parameters += [weight, np.zeros(layer.outputs, np.float32)]
        inputs = layer.outputs
    return parameters


def forward(parameters: list[Array], images: Array) -> list[Array]:
    """The input of each layer, and then the scores."""
    maps = [images]
    for layer, weight, bias in zip(LAYERS, parameters[::2], parameters[1::2], strict=True):
        options: dict[str, Any] = layer.window | {"nonlinear_mode": layer.activation}
        maps.append(megarray.conv2d(maps[-1], weight, bias, **options))
    return maps


def gradients(parameters: list[Array], images: Array, targets: Array) -> list[Array]:
    """Of the mean cross-entropy with one-hot ``targets``, for each of the ``parameters``."""
    *inputs, scores = forward(parameters, images)
    odds = array_namespace(scores).exp(scores - megarray.max(scores, 3, keepdims=True))
    grad = (odds / megarray.sum(odds, 3, keepdims=True) - targets) / images.shape[0]
    found: list[Array] = []
    for layer, weight, x in reversed([*zip(LAYERS, parameters[::2], inputs, strict=True)]):
        weight_grad = megarray.conv2d_weight_grad(x, grad, layer.kernel, **layer.window)
        found = [weight_grad, megarray.sum(grad, (0, 1, 2)), *found]
        if x is not images:
            grad = megarray.conv_transpose2d(grad, weight, output_size=x.shape[1:3], **layer.window)
            grad *= x > 0  # This is the slope of the relu that made x.
    return found


def main(arguments: list[str] | None = None) -> float:
    """Returns the share of held-out digits that the trained network gets right."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args(arguments)

    rng, digits = np.random.default_rng(0), load_digits()
    order = rng.permutation(len(digits.target))
    pixels, labels = (digits.images[order, ..., None] / 16).astype("float32"), digits.target[order]
    one_hot = np.eye(10, dtype="float32")[labels, None, None]
    try:
        images, targets, *parameters = (
            megarray.to_device(x, args.device) for x in (pixels, one_hot, *initial_parameters(rng))
        )
    except (megarray.DeviceError, ValueError) as error:
        parser.error(str(error))
    velocities, accuracy = [0 * x for x in parameters], 0.0
    for epoch in range(1, args.epochs + 1):
        start = time.perf_counter()
        for first in rng.permutation(range(TEST_IMAGES, len(labels), BATCH)).tolist():
            batch = slice(first, first + BATCH)
            steps = gradients(parameters, images[batch], targets[batch])
            for parameter, velocity, step in zip(parameters, velocities, steps, strict=True):
                velocity *= MOMENTUM
                velocity -= LEARNING_RATE * step
                parameter += velocity
        scores = megarray.to_device(forward(parameters, images[:TEST_IMAGES])[-1], "cpu")
        accuracy = float(np.mean(scores.argmax(3).ravel() == labels[:TEST_IMAGES]))
        seconds = time.perf_counter() - start
        print(
            f"epoch {epoch}: {accuracy:.1%} of {TEST_IMAGES} unseen digits right, {seconds:.2f} s"
        )
    return accuracy


if __name__ == "__main__":
    main()
