"""What a layer's options cost. Most cases race the nearest call of our own that lacks them."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Target, Work, case, grouped
from bench.draw import Draw
from bench.layouts import from_nchw
from bench.peers import Graph, load_torch, window_attributes, without_kernels
from bench.suites.conv import Layers, conv
from bench.suites.conv_peers import torch_peer
from bench.suites.layer_peers import in_onnx, in_torch, same_padding_peers
from bench.suites.windows import Shape

ACTIVATIONS: list[Any] = ["relu6", "silu", "gelu", "tanh", "h_sigmoid", ("leaky_relu", 0.1)]


def _against(plain: Contest, ours: Any, name: str, other: Any) -> Contest:
    """``ours`` in the race with another call of ours, and checked against the array API path."""
    peers = [Peer(name, other)]
    return replace(plain, ours=ours, peers=lambda: peers, expected=partial(without_kernels, ours))


def _with_option(plain: Contest, name: str, **option: Any) -> Contest:
    return _against(plain, partial(plain.ours, **option), name, plain.ours)


@case
def activated(
    setup: Setup, /, mode: Any, shape: Shape, dtype: str, format: str, **layer: Any
) -> Contest:
    plain = conv(shape, dtype, format, activation="identity", **layer).build(setup)
    return _with_option(plain, "identity", nonlinear_mode=mode)


@case
def bordered(setup: Setup, /, shape: Shape, dtype: str, format: str, **layer: Any) -> Contest:
    plain = conv(shape, dtype, format, **layer).build(setup)
    return _with_option(plain, "zeros", border_mode="reflect_101")


@case
def linear(
    setup: Setup,
    size: tuple[int, int, int],
    dtype: str,
    *,
    packed: bool = True,
    rival: str = "conv2d",
) -> Contest:
    """matmul with a bias and a relu, against the 1 x 1 layer: ours, or that of the "libraries".

    Sizes are (M, K, N).
    """
    (m, k, n), rng = size, deepcopy(setup.rng)
    plain = conv((1, k, 1, m), dtype, "NHWC", out=n, kernel=1, packed=False).build(setup)
    call: Any = plain.ours
    (x, filters, bias), prepared = call.args, megarray.prepack if packed else lambda x: x
    options = {key: call.keywords.get(key) for key in ("nonlinear_mode", "out_dtype")}
    operands = x, prepared(filters.reshape(n, k))
    ours = partial(megarray.matmul, *operands, transpose_b=True, bias=bias, **options)
    if rival == "libraries":
        again = replace(setup, rng=rng)
        layer = conv((1, k, 1, m), dtype, "NHWC", out=n, kernel=1, packed=packed).build(again)
        return replace(layer, ours=ours)
    pointwise = partial(megarray.conv2d, x, prepared(filters), bias, format="NHWC", **options)
    return _against(plain, ours, "conv2d", pointwise)


@case
def ported(
    setup: Setup,
    shape: Shape,
    format: str,
    mode: Any,
    border: str,
    *,
    out: int,
    kernel: int,
    stride: int,
) -> Contest:
    """A float32 layer with "same" padding. Images of one row go to conv1d."""
    channels, is_signal = shape[1], shape[2] == 1
    sides = (1 if is_signal else kernel, kernel)
    x, bias = (
        setup.store(from_nchw(setup.random(shape, "float32"), format)),
        setup.random((out,), "float32"),
    )
    weight = setup.random((out, channels, *sides), "float32", 2 / (channels**0.5 * kernel))
    operands, ours = [x, from_nchw(weight, format).copy()], partial(megarray.conv2d, format=format)
    row = (slice(None),) * format.index("H")
    if is_signal:
        operands = [own[(*row, 0)] for own in operands]
        ours = partial(megarray.conv1d, format=format.replace("HW", "L"))
    ours = partial(
        ours, setup.give(operands[0]), megarray.prepack(operands[1]), bias, stride, "same"
    )

    peers = partial(same_padding_peers, setup, x, format, weight, bias, stride, mode, border)
    return Contest(partial(ours, border_mode=border, nonlinear_mode=mode), peers, tolerance=2e-5)


@case
def rounded_up(
    setup: Setup, shape: Shape, format: str, mode: str, *, kernel: int, stride: int
) -> Contest:
    """Pooling with ``ceil_mode``. ``mode`` is "max" or "average"."""
    x = setup.store(from_nchw(setup.random(shape, "float32"), format))
    op, counted = ("max_pool2d", []) if mode == "max" else ("avg_pool2d", [mode])
    window = kernel, stride, (kernel - 1) // 2

    def peers() -> Iterator[Peer]:
        pool = getattr(load_torch(setup).nn.functional, op)
        yield torch_peer("torch", setup, x, format, lambda x: pool(x, *window, ceil_mode=True))
        if mode == "max":
            graph = Graph()
            image = graph.image(x, format)
            graph.finish_image(
                graph.node("MaxPool", image, ceil_mode=1, **window_attributes(*window)), format
            )
            yield from graph.peers(setup)

    ours = partial(getattr(megarray, op), setup.give(x), *window, *counted)
    return Contest(partial(ours, ceil_mode=True, format=format), peers, tolerance=1e-5)


@case
def dense(setup: Setup, size: tuple[int, int, int], mode: Any, *, packed: bool = True) -> Contest:
    """A float32 linear layer with a residual. Sizes are (M, K, N)."""
    m, k, n = size
    x, residual = (setup.store(setup.random((m, width), "float32")) for width in (k, n))
    weight, bias = setup.random((n, k), "float32", 2 / k**0.5), setup.random((n,), "float32")

    def peers() -> Iterator[Peer]:
        torch = load_torch(setup)
        functional, (*operands, z) = (
            torch.nn.functional,
            map(torch.from_numpy, (x, weight, bias, residual)),
        )
        activate = in_torch(torch, mode)
        yield Peer("torch", lambda: activate(functional.linear(*operands).add_(z)))
        graph = Graph()
        inputs = graph.value(x, constant=False), graph.value(weight, constant=packed)
        sums = graph.node("Gemm", *inputs, graph.value(bias), transB=1)
        in_onnx(graph, graph.node("Add", sums, graph.value(residual, constant=False)), mode)
        yield from graph.peers(setup)

    right: Array = megarray.prepack(weight) if packed else weight
    options = {"bias": bias, "residual": setup.give(residual), "nonlinear_mode": mode}
    ours = partial(megarray.matmul, setup.give(x), right, transpose_b=True, **options)
    work = Work(x.nbytes + weight.nbytes + residual.nbytes, residual.nbytes, 2 * m * k * n)
    return Contest(ours, peers, work, 2e-5)


def draw_case(draw: Draw) -> Case:
    mode, format = draw.pick(*ACTIVATIONS, ("clip", -1, 1)), draw.pick("NCHW", "NHWC")
    kind, elements = (
        draw.pick("images", "images", "signals", "pool", "dense", "dense"),
        draw.elements(1e6),
    )
    if kind == "dense":
        k, n = draw.between(3, 2048), draw.between(3, 2048)
        size, packed = (1 + elements // (k + n), k, n), draw.one_in(2)
        quantized = linear(size, "int8", packed=packed, rival="libraries")
        return draw.pick(dense(size, mode, packed=packed), quantized)
    c, out, kernel = draw.between(1, 256), draw.between(1, 256), draw.pick(2, 3, 3, 3, 5, 7)
    n, h, w = draw.images(elements / max(c, out, c * out * kernel**2 / 500), least=kernel)
    if kind == "pool":
        return rounded_up(
            (n, c, h, w), format, draw.pick("max", "average"), kernel=kernel, stride=2
        )
    shape = (n, c, 1, h * w) if kind == "signals" else (n, c, h, w)
    border = draw.pick("constant", "constant", "replicate", "reflect_101", "wrap")
    return ported(shape, format, mode, border, out=out, kernel=kernel, stride=draw.pick(1, 1, 2))


LAYERS: Layers = [
    ((1, 64, 56, 56), {"out": 64, "kernel": 3}),
    ((1, 144, 56, 56), {"out": 144, "kernel": 3, "groups": 144}),
    ((1, 3, 224, 224), {"out": 32, "kernel": 3, "stride": 2}),
    ((1, 24, 56, 56), {"out": 144, "kernel": 1}),
    ((1, 112, 14, 14), {"out": 672, "kernel": 1}),
]
BORDERED: Layers = [
    *LAYERS[:3],
    ((8, 256, 14, 14), {"out": 256, "kernel": 3}),
    ((1, 32, 256, 256), {"out": 32, "kernel": 3}),
    ((1, 1, 1080, 1920), {"out": 1, "kernel": 5}),
]
PRODUCTS = [(1, 1280, 1000), (8, 512, 512), (49, 960, 160), (197, 768, 3072), (3136, 24, 144)]
MORE_PRODUCTS = [(3, 64, 64), (20, 1024, 1024), (784, 128, 512), (3136, 256, 64), (50000, 32, 3)]


def _activated(modes: list[Any], dtype: str, format: str) -> list[Case]:
    return [activated(mode, x, dtype, format, **own) for mode in modes for x, own in LAYERS]


def _linear(sizes: list[tuple[int, int, int]], packed: bool = True) -> list[Case]:
    return [linear(size, dtype, packed=packed) for size in sizes for dtype in ("float32", "int8")]


EARLIER = ["relu", "sigmoid", "h_swish"]
SUITES = {
    "activations": grouped(
        {"float32": _activated(ACTIVATIONS[:2], "float32", "NHWC")},
        Target(0.9, 0.75),
        more={
            "float32": _activated(ACTIVATIONS[2:] + EARLIER, "float32", "NHWC"),
            "int8": _activated(ACTIVATIONS + EARLIER, "int8", "NHWC"),
        },
    ),
    "linear": grouped(
        {"prepacked": _linear(PRODUCTS)},
        more={
            "prepacked": _linear(MORE_PRODUCTS),
            "plain": _linear(PRODUCTS + MORE_PRODUCTS, False),
        },
    ),
    "borders": grouped(
        {
            format: [bordered(x, "float32", format, **own) for x, own in BORDERED]
            for format in ("NHWC", "NCHW")
        }
    ),
}
