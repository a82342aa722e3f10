"""Our activations and "same" padding, in each peer's spelling."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.case import Array, Peer, Setup
from bench.layouts import to_nchw
from bench.peers import Graph, load_torch
from bench.suites.conv_peers import Window, onednn_conv, torch_peer

TORCH_NAMES = {"h_sigmoid": "hardsigmoid", "h_swish": "hardswish", "clip": "hardtanh"}
ONNX_BORDERS = {"reflect_101": "reflect", "replicate": "edge"}
TORCH_BORDERS = {"reflect_101": "reflect", "wrap": "circular"}
NOT_IN_PLACE = ("gelu", "tanh")


def _parts(mode: Any) -> tuple[str, list[float]]:
    name, *numbers = (
        ("clip", 0, 6) if mode == "relu6" else [mode] if isinstance(mode, str) else mode
    )
    return name, [*map(float, numbers)]


def in_torch(torch: Any, mode: Any) -> Callable[[Any], Any]:
    name, numbers = _parts(mode)
    activate = getattr(torch.nn.functional, TORCH_NAMES.get(name, name))
    activate = activate if name in NOT_IN_PLACE else partial(activate, inplace=True)
    return lambda x: activate(x, *numbers)


def in_onednn(mode: Any) -> tuple[str, list[float], str]:
    """The last arguments of PyTorch's fused operators."""
    name, numbers = _parts(mode)
    return {**TORCH_NAMES, "silu": "swish"}.get(name, name), numbers, "none" * (name == "gelu")


def in_onnx(graph: Graph, x: str, mode: Any) -> str:
    name, numbers = _parts(mode)
    if name == "silu":
        return graph.node("Mul", x, graph.node("Sigmoid", x))
    if name == "clip":
        return graph.node("Clip", x, *(graph.value(np.array(n, np.float32)) for n in numbers))
    if name == "leaky_relu":
        return graph.node("LeakyRelu", x, alpha=numbers[0])
    if name == "h_sigmoid":
        return graph.node("HardSigmoid", x, alpha=1 / 6)
    return graph.node(name.capitalize(), x)


def same_padding_peers(
    setup: Setup,
    x: Array,
    format: str,
    weight: Array,
    bias: Array,
    stride: int,
    mode: Any,
    border: str,
) -> Iterator[Peer]:
    """PyTorch pads in a pass of its own, unless the padding is zeros and equal on both sides."""
    torch, shape = load_torch(setup), to_nchw(x, format).shape
    totals = [
        max(k - 1 - (n - 1) % stride, 0) for n, k in zip(shape[2:], weight.shape[2:], strict=True)
    ]
    before, after = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
    is_own = border == "constant" and before == after
    window = Window((stride,) * 2, tuple(before) if is_own else (0, 0), (1, 1), 1)
    widths, functional = [before[1], after[1], before[0], after[0]], torch.nn.functional
    filters, offsets, activate = (
        torch.from_numpy(weight),
        torch.from_numpy(bias),
        in_torch(torch, mode),
    )

    def padded(x: Any) -> Any:
        return x if is_own else functional.pad(x, widths, TORCH_BORDERS.get(border, border))

    def eager(x: Any) -> Any:
        return activate(functional.conv2d(padded(x), filters, offsets, *window))

    yield torch_peer("torch", setup, x, format, eager)
    if torch.backends.mkldnn.is_available():
        fused = onednn_conv(torch, filters, offsets, window, padded(torch.empty(shape)).shape)
        yield torch_peer(
            "torch fused", setup, x, format, lambda x: fused(padded(x), *in_onednn(mode))
        )
    graph, pads = Graph(), before + after
    image = graph.image(x, format)
    if border != "constant":
        edges = graph.value(np.array([0, 0, *before, 0, 0, *after], np.int64))
        image, pads = (
            graph.node("Pad", image, edges, mode=ONNX_BORDERS.get(border, border)),
            [0] * 4,
        )
    sums = graph.node(
        "Conv", image, graph.value(weight), graph.value(bias), pads=pads, strides=[stride] * 2
    )
    graph.finish_image(in_onnx(graph, sums, mode), format)
    yield from graph.peers(setup)
