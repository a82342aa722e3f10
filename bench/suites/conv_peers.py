"""One convolution layer in each peer, fused and packed as far as it allows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from bench.case import Array, Peer, Setup
from bench.layouts import PACK, from_nchw, through_nchw, to_nchw
from bench.peers import Graph, load_opencv, load_torch

SCALE, ZERO_POINT = np.float32(0.02), 120  # of quantized inputs
TORCH_NAMES = {"identity": "none", "relu": "relu", "sigmoid": "sigmoid", "h_swish": "hardswish"}
ONNX_NAMES = {"relu": "Relu", "sigmoid": "Sigmoid", "h_swish": "HardSwish"}


class Window(NamedTuple):
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


@dataclass(frozen=True)
class Layer:
    x: Array  # in ``format``, as is ``residual``
    weight: Array  # (OC, IC / groups, KH, KW)
    bias: Array
    residual: Array | None
    weight_scales: Array  # used when the layer is quantized
    format: str
    window: Window
    activation: str
    packed: bool

    @property
    def out_zero_point(self) -> int:
        """After a relu the range starts at zero, so that saturation does the relu's work."""
        return 0 if self.activation == "relu" else ZERO_POINT


def torch_peer(name: str, setup: Setup, x: Array, format: str, run: Callable[[Any], Any]) -> Peer:
    """``run`` on an NCHW-shaped tensor, with input and result stored in ``format``."""
    torch = load_torch(setup)
    if format in PACK:
        return Peer(name, partial(through_nchw, lambda x: run(torch.from_numpy(x)), x, format))
    tensor = torch.from_numpy(to_nchw(x, format))
    if format == "NCHW":
        return Peer(name, lambda: run(tensor).contiguous())
    return Peer(
        name,
        lambda: run(tensor).contiguous(memory_format=torch.channels_last),
        view=lambda result: result.permute(0, 2, 3, 1),
    )


def float_peers(setup: Setup, layer: Layer) -> Iterator[Peer]:
    torch = load_torch(setup)
    functional = torch.nn.functional
    weight, bias = torch.from_numpy(layer.weight), torch.from_numpy(layer.bias)
    if layer.format == "NHWC":
        weight = weight.contiguous(memory_format=torch.channels_last)
    residual = layer.residual
    if residual is not None:
        residual = torch.from_numpy(to_nchw(residual, layer.format))
    activate = {
        "identity": lambda x: x,
        "relu": torch.relu_,
        "sigmoid": torch.sigmoid_,
        "h_swish": partial(functional.hardswish, inplace=True),
    }[layer.activation]

    def eager(x: Any) -> Any:
        out = functional.conv2d(x, weight, bias, *layer.window)
        return activate(out if residual is None else out.add_(residual))

    yield torch_peer("torch", setup, layer.x, layer.format, eager)
    if layer.x.dtype != np.float32:
        return
    if residual is None and torch.backends.mkldnn.is_available():
        shape = to_nchw(layer.x, layer.format).shape
        fused = onednn_conv(torch, weight, bias, layer.window, shape if layer.packed else None)
        run = partial(fused, activation=TORCH_NAMES[layer.activation])
        yield torch_peer("torch fused", setup, layer.x, layer.format, run)
    if layer.format not in PACK:
        yield from _float_graph(layer).peers(setup)
        yield from _image_filter(setup, layer)


def _image_filter(setup: Setup, layer: Layer) -> Iterator[Peer]:
    """OpenCV's filter2D on each plane, for a depthwise layer that keeps the image's size."""
    planes, (outputs, _, *sides) = to_nchw(layer.x, layer.format), layer.weight.shape
    stride, padding, dilation, groups = layer.window
    keeps_size = {*stride, *dilation} == {1} and sides == [2 * pad + 1 for pad in padding]
    is_plain = layer.residual is None and layer.activation in ("identity", "relu")
    if not (keeps_size and is_plain and planes.shape[1] == outputs == groups):
        return
    cv2, bias = load_opencv(setup), layer.bias.tolist()

    def run() -> Array:
        out = np.empty(planes.shape, np.float32)
        for n, c in np.ndindex(planes.shape[:2]):
            place, taps = out[n, c], layer.weight[c, 0]
            cv2.filter2D(planes[n, c], -1, taps, place, (-1, -1), bias[c], cv2.BORDER_CONSTANT)
            if layer.activation == "relu":
                cv2.threshold(place, 0, 0, cv2.THRESH_TOZERO, place)
        return np.ascontiguousarray(from_nchw(out, layer.format))

    yield Peer("opencv", run)


def onednn_conv(
    torch: Any, weight: Any, bias: Any, window: Window, pack_for: tuple[int, ...] | None
) -> Callable[..., Any]:
    """The operator that torch.compile would choose, with weights packed for an input shape."""
    geometry = (window.padding, window.stride, window.dilation, window.groups)
    if pack_for:
        weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, pack_for)
    fused = torch.ops.mkldnn._convolution_pointwise.default

    def run(x: Any, activation: str, numbers: Sequence[float] = (), algorithm: str = "") -> Any:
        return fused(x, weight, bias, *geometry, activation, numbers, algorithm)

    return run


def _onnx_attributes(layer: Layer) -> dict[str, Any]:
    stride, padding, dilation, groups = layer.window
    sides = {"kernel_shape": layer.weight.shape[2:], "strides": stride, "pads": padding * 2}
    return {**sides, "dilations": dilation, "group": groups}


def _float_graph(layer: Layer) -> Graph:
    graph = Graph()
    weight, bias = graph.value(layer.weight, constant=layer.packed), graph.value(layer.bias)
    out = graph.node(
        "Conv", graph.image(layer.x, layer.format), weight, bias, **_onnx_attributes(layer)
    )
    if layer.residual is not None:
        out = graph.node("Add", out, graph.image(layer.residual, layer.format))
    if layer.activation in ONNX_NAMES:
        out = graph.node(ONNX_NAMES[layer.activation], out)
    graph.finish_image(out, layer.format)
    return graph


def int8_peers(setup: Setup, layer: Layer) -> Iterator[Peer]:
    torch = load_torch(setup)
    geometry = layer.window
    weight, scales = torch.from_numpy(layer.weight), torch.from_numpy(layer.weight_scales)
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    bias = torch.from_numpy(layer.bias) * scales * SCALE
    qtype, out_qtype = (float(SCALE), ZERO_POINT), (float(SCALE), layer.out_zero_point)
    shape = to_nchw(layer.x, layer.format).shape

    def when_packed(pack: Callable[[], Any]) -> Callable[[], Any]:
        return cache(pack) if layer.packed else pack

    ops = torch.ops.onednn
    onednn_weight = when_packed(
        partial(ops.qconv_prepack, weight, scales, *qtype, *geometry, shape)
    )
    activation: Any = (TORCH_NAMES[layer.activation], [], "")
    result = (*geometry, *out_qtype, None)
    if layer.residual is not None:
        residual = torch.from_numpy(to_nchw(layer.residual, layer.format))

    def onednn(x: Any) -> Any:
        product = (x, *qtype, onednn_weight(), scales, zeros)
        if layer.residual is None:
            return ops.qconv2d_pointwise.default(*product, bias, *result, *activation)
        total = residual.clone(memory_format=torch.channels_last)  # which it overwrites
        fused_sum = (*qtype, "sum", 1.0, *activation)
        return ops.qconv2d_pointwise.binary(*product, total, bias, *result, *fused_sum)

    yield torch_peer("torch onednn", setup, layer.x, layer.format, onednn)
    if layer.format != "NHWC" or layer.residual is not None:
        return
    yield from _int8_graph(layer).peers(setup)
    if not layer.x.flags.c_contiguous:  # making a quantized tensor would copy it, untimed
        return
    with warnings.catch_warnings(action="ignore"):  # quantized tensors are deprecated, but fast
        levels = torch._make_per_channel_quantized_tensor(weight, scales.double(), zeros, 0)
        x = torch._make_per_tensor_quantized_tensor(torch.from_numpy(layer.x), *qtype)
    x, old = x.permute(0, 3, 1, 2), torch.ops.quantized
    old_weight = when_packed(partial(old.conv2d_prepack, levels, bias, *geometry))
    old_conv = (old.conv2d_relu if layer.activation == "relu" else old.conv2d).new
    yield Peer(
        "torch quantized",
        lambda: old_conv(x, old_weight(), *out_qtype),
        view=lambda result: result.int_repr().permute(0, 2, 3, 1),
    )


def _int8_graph(layer: Layer) -> Graph:
    graph = Graph()
    scale, zero = graph.value(np.array(SCALE)), graph.value(np.array(ZERO_POINT, np.uint8))
    graph.node(
        "QLinearConv",
        *(graph.value(layer.x, constant=False), scale, zero),
        graph.value(layer.weight, constant=layer.packed),
        graph.value(layer.weight_scales),
        graph.value(np.zeros(len(layer.weight), np.int8)),
        *(scale, graph.value(np.array(layer.out_zero_point, np.uint8))),
        graph.value(layer.bias),
        domain="com.microsoft",
        channels_last=1,
        **_onnx_attributes(layer),
    )
    return graph
