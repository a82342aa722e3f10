"""ResNet-18 in float32 or int8, as plain megarray calls on NHWC images."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import megarray

Array = Any
BLOCKS = [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]


@dataclass(frozen=True)
class Conv:
    """A convolution with its batch norm folded in."""

    weight: Array  # (OC, KH, KW, IC)
    bias: Array
    stride: int
    activation: str
    out_dtype: Any = None

    @property
    def padding(self) -> int:
        return int(self.weight.shape[1]) // 2

    def __call__(self, x: Array, residual: Array = None) -> Array:
        return megarray.conv2d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            nonlinear_mode=self.activation,
            residual=residual,
            format="NHWC",
            out_dtype=self.out_dtype,
        )


def max_pool(x: Array) -> Array:
    return megarray.max_pool2d(x, 3, 2, 1, format="NHWC")


def features(
    convs: Mapping[str, Callable[..., Array]], x: Array, pool: Callable[[Array], Array] = max_pool
) -> Array:
    """The network up to its last convolution."""
    x = pool(convs["conv1"](x))
    for block in BLOCKS:
        downsample = convs.get(f"{block}.downsample.0")
        shortcut = downsample(x) if downsample else x
        x = convs[f"{block}.conv2"](convs[f"{block}.conv1"](x), shortcut)
    return x


def _architecture() -> Iterator[tuple[str, str, tuple[int, ...], int, str]]:
    """Each convolution's name, batch norm, weight shape (as in PyTorch), stride and activation."""
    yield "conv1", "bn1", (64, 3, 7, 7), 2, "relu"
    before = 64
    for index, block in enumerate(BLOCKS):
        width = 64 << index // 2
        stride = width // before
        if stride > 1:
            shortcut = f"{block}.downsample"
            yield f"{shortcut}.0", f"{shortcut}.1", (width, before, 1, 1), stride, "identity"
        yield f"{block}.conv1", f"{block}.bn1", (width, before, 3, 3), stride, "relu"
        yield f"{block}.conv2", f"{block}.bn2", (width, width, 3, 3), 1, "relu"
        before = width


def fold_batch_norm(state: Mapping[str, Array]) -> Iterator[tuple[str, Conv]]:
    """The convolutions of a state dict with the names that torchvision and timm use."""
    for name, norm, shape, stride, activation in _architecture():
        weight = state[f"{name}.weight"]
        if weight.shape != shape:
            raise ValueError(f"not a ResNet-18: it needs {name}.weight with shape {shape}")
        gain = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        bias = state[f"{norm}.bias"] - gain * state[f"{norm}.running_mean"]
        weight = np.multiply(weight.transpose(0, 2, 3, 1), gain[:, None, None, None], order="C")
        yield name, Conv(weight, bias, stride, activation)


def random_state(rng: "np.random.Generator") -> dict[str, Array]:
    """Untrained weights that keep activations of a steady size."""
    state = {"fc.weight": rng.normal(0, 0.05, (1000, 512)), "fc.bias": rng.normal(size=1000)}
    for name, norm, shape, _, _ in _architecture():
        state[f"{name}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for part, usual in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            state[f"{norm}.{part}"] = usual + rng.uniform(-0.2, 0.2, shape[0])
    return {name: values.astype(np.float32) for name, values in state.items()}


def quantize(convs: Mapping[str, Conv], samples: Array) -> tuple[Any, dict[str, Conv]]:
    """The input's quantized type and int8 convolutions, with ranges that suit ``samples``."""
    quantized = {}

    def calibrate(name: str, x: Array, residual: Array = None) -> Array:
        # The bias stays float: qint32 levels cannot hold it where a filter is nearly zero.
        conv = convs[name]
        weight = megarray.quantize(conv.weight, megarray.choose_qtype(conv.weight, axis=0))
        conv = replace(conv, weight=weight)
        real = replace(conv, out_dtype=np.float32)(x, residual)
        quantized[name] = replace(conv, out_dtype=megarray.choose_qtype(real, "quint8"))
        return megarray.quantize(real, quantized[name].out_dtype)

    input_type = megarray.choose_qtype(samples, "quint8")
    recorders = {name: partial(calibrate, name) for name in convs}
    features(recorders, megarray.quantize(samples, input_type))
    return input_type, quantized


class ResNet18:
    """Logits from normalised images of shape (N, H, W, 3) and type ``input_type``.

    Given float32 ``samples`` of such images, it runs in int8 up to the final pooling.
    """

    def __init__(
        self, state: Mapping[str, Array], samples: Array = None, device: str = "cpu"
    ) -> None:
        convs: Iterable[tuple[str, Conv]] = fold_batch_norm(state)  # One at a time stays in cache.
        self.input_type: Any = np.float32
        if samples is not None:
            self.input_type, quantized = quantize(dict(convs), samples)
            convs = quantized.items()
        put, pack = (partial(f, device=device) for f in (megarray.to_device, megarray.prepack))
        self.convs = {
            name: replace(conv, weight=pack(conv.weight), bias=put(conv.bias))
            for name, conv in convs
        }
        self.head = pack(state["fc.weight"].T)
        self.head_bias = put(state["fc.bias"])

    def __call__(self, images: Array) -> Array:
        pooled = megarray.reduce(features(self.convs, images), "mean", (1, 2), out_dtype=np.float32)
        return megarray.matmul(pooled, self.head) + self.head_bias
