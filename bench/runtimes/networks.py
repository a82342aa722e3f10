"""Networks on NHWC images as lists of megarray calls, and two of them with pretrained weights."""

import importlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import megarray
from bench.case import Array

INPUT = "images"
PHOTOS = "astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png"
# Each stage of MobileNetV2 has so many blocks, of which the first has this stride.
MOBILENET_STAGES = (1, 1), (2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)


class Layer(NamedTuple):
    """``name = op(*inputs, **options)``. Weights are among the options."""

    name: str
    op: str
    inputs: tuple[str, ...]
    options: dict[str, Any]


def run(layers: Sequence[Layer], values: Mapping[str, Array]) -> dict[str, Array]:
    """The given ``values`` and every layer's result, by name."""
    found = dict(values)
    for name, op, inputs, options in layers:
        found[name] = getattr(megarray, op)(*[found[x] for x in inputs], **options)
    return found


class Network:
    """Layers with prepacked weights, which keep each result only for as long as it is needed."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        last_use = {x: layer.name for layer in layers for x in layer.inputs}
        self._steps = []
        for name, op, inputs, options in layers:
            packed = {
                key: megarray.prepack(options[key]) for key in {"weight", "inp2"} & {*options}
            }
            function = getattr(megarray, op)
            bound = inspect.signature(function).bind(*inputs, **options | packed)
            bound.apply_defaults()  # What can go by position does, as it would in a program.
            keywords = {key: x for key, x in bound.kwargs.items() if key in options}
            spent = [x for x in inputs if last_use[x] == name]
            self._steps.append((name, function, inputs, bound.args[len(inputs) :], keywords, spent))

    def __call__(self, images: Array) -> Array:
        values = {INPUT: images}
        for name, function, inputs, constants, keywords, spent in self._steps:
            values[name] = result = function(*map(values.get, inputs), *constants, **keywords)
            for x in spent:
                del values[x]
        return result


def photos() -> Array:
    """A few normalised photos of 224 x 224 pixels."""
    example = importlib.import_module("examples.photos")
    batch = [example.fit(example.read(example.sample(name)), (224, 224)) for name in PHOTOS]
    return ((np.concatenate(batch) - example.MEAN) / example.STD).astype(np.float32)


def _pretrained(model: str) -> dict[str, Array]:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download(model, "model.safetensors"))


class _Builder:
    """Makes float layers from a state dict, with batch norms folded in."""

    def __init__(self, model: str) -> None:
        self.state, self.layers = _pretrained(model), list[Layer]()

    def layer(self, op: str, *inputs: str, **options: Any) -> str:
        self.layers.append(Layer(f"{op}_{len(self.layers)}", op, inputs, options))
        return self.layers[-1].name

    def conv(self, x: str, name: str, norm: str, stride: int, activation: str) -> str:
        state, weight = self.state, self.state[f"{name}.weight"].transpose(0, 2, 3, 1)
        gain = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        return self.layer(
            "conv2d",
            x,
            weight=np.multiply(weight, gain[:, None, None, None], order="C"),
            bias=state[f"{norm}.bias"] - gain * state[f"{norm}.running_mean"],
            stride=(stride, stride),
            padding=((weight.shape[1] // 2,) * 2,) * 2,
            groups=len(weight) if weight.shape[3] == 1 else 1,
            nonlinear_mode=activation,
            format="NHWC",
        )

    def classifier(self, x: str, name: str) -> list[Layer]:
        weight, bias = self.state[f"{name}.weight"], self.state[f"{name}.bias"]
        pooled = self.layer("mean", x, axis=(1, 2))
        self.layer("matmul", pooled, inp2=weight, transpose_b=True, bias=bias)
        return self.layers


def _blocks() -> Iterator[tuple[str, int, bool]]:
    for stage, (count, stride) in enumerate(MOBILENET_STAGES[1:], 1):
        for i in range(count):
            yield f"blocks.{stage}.{i}", 1 if i else stride, i > 0


def mobilenet_v2() -> list[Layer]:
    """Its ``add`` layers have no ``out_dtype``, so only a quantizer can use this."""
    net = _Builder("timm/mobilenetv2_100.ra_in1k")
    x = net.conv(INPUT, "conv_stem", "bn1", 2, "relu6")
    x = net.conv(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", 1, "relu6")
    x = net.conv(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2", 1, "identity")
    for block, stride, has_shortcut in _blocks():
        y = net.conv(x, f"{block}.conv_pw", f"{block}.bn1", 1, "relu6")
        y = net.conv(y, f"{block}.conv_dw", f"{block}.bn2", stride, "relu6")
        y = net.conv(y, f"{block}.conv_pwl", f"{block}.bn3", 1, "identity")
        x = net.layer("add", y, x) if has_shortcut else y
    return net.classifier(net.conv(x, "conv_head", "bn2", 1, "relu6"), "classifier")


def resnet18() -> list[Layer]:
    """See ``mobilenet_v2``."""
    net = _Builder("timm/resnet18.a1_in1k")
    window = {"kernel_size": (3, 3), "stride": (2, 2), "padding": ((1, 1), (1, 1))}
    x = net.layer("max_pool2d", net.conv(INPUT, "conv1", "bn1", 2, "relu"), **window, format="NHWC")
    for block in importlib.import_module("examples.resnet").BLOCKS:
        shortcut = f"{block}.downsample"
        stride = 2 if f"{shortcut}.0.weight" in net.state else 1
        y = net.conv(x, f"{block}.conv1", f"{block}.bn1", stride, "relu")
        y = net.conv(y, f"{block}.conv2", f"{block}.bn2", 1, "identity")
        x = net.conv(x, f"{shortcut}.0", f"{shortcut}.1", 2, "identity") if stride > 1 else x
        x = net.layer("add", y, x, nonlinear_mode="relu")
    return net.classifier(x, "fc")


def bias_for(levels: Array, inp: megarray.QuantizedType, weight: megarray.QuantizedType) -> Any:
    """A model's int32 bias. Both runtimes take it to have the scale of the sums."""
    scale = np.float32(inp.scale) * np.float32(weight.scale)
    return megarray.QuantizedArray(levels, megarray.qint32(scale, axis=0 if scale.ndim else None))


def qtype_of(scale: Array, zero_point: Array, axis: int, rounding: str) -> megarray.QuantizedType:
    """The type of a model's tensor, whose ``zero_point`` has the dtype of its levels."""
    kind = megarray.qint8 if zero_point.dtype == np.int8 else megarray.quint8
    if scale.size == 1:
        return kind(scale.item(), zero_point.item(), rounding=rounding)
    return kind(scale, zero_point, axis=axis, rounding=rounding)
