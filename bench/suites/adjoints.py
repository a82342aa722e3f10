"""conv_transpose2d and conv2d_weight_grad against PyTorch and ONNX Runtime. Shapes are NCHW."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Suite, Target, Work, case, grouped
from bench.draw import Draw
from bench.layouts import from_nchw, to_nchw
from bench.peers import Graph, load_torch, window_attributes
from bench.suites.conv import WINOGRAD_SHARE, WINOGRAD_TYPES
from bench.suites.conv_peers import torch_peer
from bench.suites.windows import Shape, out_size, taps_inside

TOLERANCES = {"float16": 1e-2}


def _arithmetic(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


@case
def conv_transpose(
    setup: Setup,
    shape: Shape,
    dtype: str,
    format: str,
    *,
    out: int,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    packed: bool = True,
) -> Contest:
    """A layer with bias and relu, whose result is ``stride`` times as large if its taps allow."""
    padding = max(0, (kernel - stride + 1) // 2) if shape[2] > 1 else 0
    extra = (kernel - stride) % 2 if padding and stride > 1 else 0
    weight_shape = (shape[1], out // groups, kernel, kernel)
    x = setup.store(from_nchw(setup.random(shape, dtype), format))
    weight = setup.random(weight_shape, dtype, 2 * stride / kernel / math.sqrt(shape[1] / groups))
    bias = setup.random((out,), dtype)

    def peers() -> Iterator[Peer]:
        torch = load_torch(setup)
        first, offsets = torch.from_numpy(weight), torch.from_numpy(bias)
        last = first.contiguous(memory_format=torch.channels_last)

        def eager(filters: Any, x: Any) -> Any:
            layer = torch.nn.functional.conv_transpose2d
            return layer(x, filters, offsets, stride, padding, extra, groups).relu_()

        if format == "NCHW":
            yield torch_peer("torch", setup, x, format, partial(eager, first))
        yield torch_peer("torch channels last", setup, x, format, partial(eager, last))
        if dtype != "float32":
            return
        if torch.backends.mkldnn.is_available():
            ops, window = (
                torch.ops.mkldnn,
                ([padding] * 2, [extra] * 2, [stride] * 2, [1, 1], groups),
            )
            if packed:
                last = ops._reorder_convolution_transpose_weight(first, *window, shape)
            fused = ops._convolution_transpose_pointwise.default
            yield torch_peer(
                "torch fused",
                *(setup, x, format),
                lambda x: fused(x, last, offsets, *window, "relu", [], ""),
            )
        graph = Graph()
        operands = graph.image(x, format), graph.value(weight, constant=packed), graph.value(bias)
        sizes = {**window_attributes(kernel, stride, padding), "output_padding": [extra] * 2}
        sums = graph.node("ConvTranspose", *operands, group=groups, **sizes)
        graph.finish_image(graph.node("Relu", sums), format)
        yield from graph.peers(setup)

    filters = setup.give(from_nchw(weight, format).copy())
    ours = partial(
        megarray.conv_transpose2d,
        *(setup.give(x), megarray.prepack(filters) if packed else filters, setup.give(bias)),
        *(stride, padding, extra, 1, groups),
        nonlinear_mode="relu",
        format=format,
    )
    sizes = [(n - 1) * stride + kernel - 2 * padding + extra for n in shape[2:]]
    pairs = zip(sizes, shape[2:], strict=True)
    taps: float = math.prod(taps_inside(*pair, kernel, stride, padding) for pair in pairs)
    if (kernel, stride) == (3, 1) and shape[1] > groups and dtype in WINOGRAD_TYPES:
        taps *= WINOGRAD_SHARE
    operations = round(2 * shape[0] * shape[1] * out // groups * taps)
    work = Work(
        x.nbytes + weight.nbytes,
        shape[0] * out * math.prod(sizes) * x.itemsize,
        operations,
        _arithmetic(dtype),
    )
    return Contest(ours, peers, work, TOLERANCES.get(dtype, 2e-5))


@case
def weight_grad(
    setup: Setup,
    shape: Shape,
    dtype: str,
    format: str,
    *,
    out: int,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    dilation: int = 1,
) -> Contest:
    padding = dilation * (kernel // 2) if stride < kernel else 0
    grad_shape = (shape[0], out, *out_size(shape, kernel, stride, padding, dilation))
    x, grad = (setup.store(from_nchw(setup.random(s, dtype), format)) for s in (shape, grad_shape))
    weight_shape = (out, shape[1] // groups, kernel, kernel)

    def peers() -> Iterator[Peer]:
        torch = load_torch(setup)
        tensors = [torch.from_numpy(to_nchw(a, format)) for a in (grad, x)]
        window = [stride] * 2, [padding] * 2, [dilation] * 2, False, [0, 0], groups
        backward = torch.ops.aten.convolution_backward.default

        def view(result: Any) -> Array:
            return from_nchw(result.numpy(), format)

        def run(weight: Any) -> Any:
            return backward(*tensors, weight, None, *window, [False, True, False])[1]

        # The weight's layout, which is all that is read of it, chooses PyTorch's kernel.
        first = torch.empty(weight_shape, dtype=tensors[0].dtype)
        last = first.contiguous(memory_format=torch.channels_last)
        if format == "NCHW":
            yield Peer("torch", partial(run, first), view)
        yield Peer("torch channels last", partial(run, last), view)
        if kernel == stride == groups == 1:  # On one thread PyTorch leaves these to a slow path.
            left, right = (tensor.flatten(2) for tensor in tensors)
            if format == "NHWC":
                left, right = (side.transpose(0, 1).flatten(1)[None] for side in (left, right))
            yield Peer("torch matmul", lambda: (left @ right.mT).sum(0))

    ours = partial(
        megarray.conv2d_weight_grad,
        *(setup.give(x), setup.give(grad), kernel, stride, padding, dilation, groups),
        format=format,
    )
    size = math.prod(weight_shape)
    pairs = zip(shape[2:], grad_shape[2:], strict=True)
    taps = math.prod(taps_inside(*pair, kernel, stride, padding, dilation) for pair in pairs)
    operations = 2 * shape[0] * size // kernel**2 * taps
    work = Work(x.nbytes + grad.nbytes, size * x.itemsize, operations, _arithmetic(dtype))
    return Contest(ours, peers, work, TOLERANCES.get(dtype, 1e-4))


def draw_case(draw: Draw) -> Case:
    dtype = draw.pick("float32", "float32", "float32", "float32", "float16", "float64")
    format, stride = draw.pick("NCHW", "NHWC"), draw.pick(1, 1, 2, 2, 2, 3, 4)
    kernel = draw.pick(stride, 2 * stride, 1, 3, 3, 3, 5, 7)
    groups = draw.pick(1, 1, 1, draw.between(2, 32), draw.between(3, 512))
    c, out = (groups * draw.between(1, 1 if groups > 32 else 512 / groups) for _ in range(2))
    layer = {"out": out, "kernel": kernel, "stride": stride, "groups": groups}
    products = c * out * kernel**2 / groups / 500  # This is a pixel's cost, in elements.
    if draw.one_in(2):
        n, h, w = draw.images(draw.elements(1e6) / max(c, out * stride**2, products), least=2)
        return conv_transpose((n, c, h, w), dtype, format, **layer, packed=draw.one_in(2))
    dilation = draw.pick(*[1] * 8, 2, 6)
    pixels = draw.elements(1e6) / max(c, max(out, products) / stride**2)
    n, h, w = draw.images(pixels, least=kernel * dilation)
    return weight_grad((n, c, h, w), dtype, format, **layer, dilation=dilation)


# Each layer is (shape, output channels, kernel, stride, groups). A quick run takes the first two.
Layers = dict[str, list[tuple[Shape, int, int, int, int]]]
TRANSPOSED: Layers = {
    "stride 1": [
        ((4, 64, 28, 28), 64, 3, 1, 1),
        ((2, 96, 30, 34), 96, 3, 1, 96),
        ((2, 256, 14, 14), 64, 1, 1, 1),
        ((1, 24, 60, 80), 40, 5, 1, 1),
        ((16, 100, 1, 1), 256, 4, 1, 1),
    ],
    "dense, strided": [
        ((1, 128, 64, 64), 64, 2, 2, 1),
        ((8, 256, 8, 8), 128, 4, 2, 1),
        ((1, 1024, 14, 14), 512, 2, 2, 1),
        ((1, 512, 4, 4), 256, 4, 2, 1),
        ((2, 128, 28, 28), 64, 3, 2, 1),
        ((1, 32, 90, 120), 16, 3, 2, 1),
        ((2, 37, 23, 29), 50, 5, 3, 1),
        ((1, 96, 24, 24), 96, 4, 4, 1),
        ((1, 21, 40, 40), 21, 8, 4, 1),
    ],
    "few outputs, grouped": [
        ((8, 64, 32, 32), 3, 4, 2, 1),
        ((1, 64, 56, 56), 64, 4, 2, 64),
        ((1, 56, 80, 80), 1, 9, 3, 1),
        ((1, 64, 56, 56), 3, 7, 2, 1),
        ((4, 240, 14, 14), 240, 3, 2, 240),
        ((1, 128, 28, 28), 128, 3, 2, 32),
    ],
}
GRADIENTS: Layers = {
    "dense": [
        ((8, 64, 28, 28), 64, 3, 1, 1),
        ((8, 128, 28, 28), 256, 1, 1, 1),
        ((8, 256, 14, 14), 256, 3, 1, 1),
        ((4, 512, 7, 7), 512, 3, 1, 1),
        ((4, 64, 56, 56), 128, 3, 2, 1),
        ((2, 3, 224, 224), 64, 7, 2, 1),
        ((64, 16, 16, 16), 32, 3, 1, 1),
        ((2, 37, 45, 51), 50, 3, 1, 1),
        ((8, 144, 28, 28), 24, 1, 1, 1),
        ((64, 1, 28, 28), 16, 5, 1, 1),
        ((2, 32, 96, 96), 3, 3, 1, 1),
    ],
    "depthwise, grouped": [
        ((4, 144, 56, 56), 144, 3, 1, 144),
        ((16, 240, 14, 14), 240, 5, 1, 240),
        ((4, 96, 112, 112), 96, 3, 2, 96),
        ((16, 960, 7, 7), 960, 3, 1, 960),
        ((8, 512, 14, 14), 512, 3, 1, 512),
        ((8, 116, 27, 29), 116, 3, 1, 116),
        ((4, 96, 28, 28), 96, 7, 1, 96),
        ((4, 128, 28, 28), 128, 3, 1, 32),
        ((1, 3, 360, 480), 3, 5, 1, 3),
    ],
}


def _suite(make: Callable[..., Case], layers: Layers, target: Target, **options: Any) -> Suite:
    def cases(cut: slice) -> dict[str, list[Case]]:
        return {
            label: [
                make(x, "float32", format, out=out, kernel=k, stride=s, groups=groups, **options)
                for x, out, k, s, groups in group[cut]
                for format in ("NHWC", "NCHW")
            ]
            for label, group in layers.items()
        }

    return grouped(cases(slice(2)), target, more=cases(slice(2, None)))


SUITES = {
    "conv-transpose": _suite(conv_transpose, TRANSPOSED, Target(1.5, 0.95)),
    "conv-transpose-plain": _suite(conv_transpose, TRANSPOSED, Target(1.5, 0.95), packed=False),
    "weight-grad": _suite(weight_grad, GRADIENTS, Target(1.3, 0.9)),
}
