"""bfloat16 layers against oneDNN's, through PyTorch, and against megarray's own other floats."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import megarray
from bench.case import Array, Contest, Peer, Setup, Suite, Target, Work, case, grouped
from bench.peers import load_torch
from bench.suites import conv as convs
from bench.suites.conv_peers import Window, onednn_conv
from bench.suites.windows import Shape, out_size, taps_inside

TOLERANCE = 6e-3  # Either side rounds to 8 bits.


def _tensor(setup: Setup, shape: tuple[int, ...], bound: float = 1) -> Array:
    return load_torch(setup).from_numpy(setup.random(shape, "float32", bound)).bfloat16()


def _as_floats(result: Array) -> Array:
    return result.float().numpy()


def _array(tensor: Array, dtype: str = "bfloat16") -> Array:
    """A dense NumPy copy."""
    import ml_dtypes

    values = _as_floats(tensor.contiguous())
    return values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


@case
def conv(
    setup: Setup,
    shape: Shape,
    format: str,
    *,
    out: int,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    against: str = "onednn",
) -> Contest:
    """A prepacked layer with bias and relu. ``against`` may be a dtype for megarray itself."""
    torch, padding = load_torch(setup), kernel // 2
    window = Window((stride,) * 2, (padding,) * 2, (1, 1), groups)
    filters = (out, shape[1] // groups, kernel, kernel)
    x, bias = _tensor(setup, shape), _tensor(setup, (out,))
    weight = _tensor(setup, filters, 2 / math.sqrt(math.prod(filters[1:])))
    axes = (0, 2, 3, 1) if format == "NHWC" else (0, 1, 2, 3)

    def ours(dtype: str) -> partial[Any]:
        images, taps = (_array(own.permute(axes), dtype) for own in (x, weight))
        layer = partial(megarray.conv2d, format=format, nonlinear_mode="relu")
        return partial(layer, images, megarray.prepack(taps), _array(bias, dtype), *window)

    def peers() -> Iterator[Peer]:
        if against != "onednn":
            yield Peer(f"megarray {against}", ours(against))
            return
        layout = torch.channels_last if format == "NHWC" else torch.contiguous_format
        images, taps = (own.contiguous(memory_format=layout) for own in (x, weight))
        eager = partial(torch.nn.functional.conv2d, images, taps, bias, *window)

        def view(result: Array) -> Array:
            return _as_floats(result.permute(axes))

        yield Peer("torch", lambda: eager().relu_().contiguous(memory_format=layout), view)
        if torch.ops.mkldnn._is_mkldnn_bf16_supported():  # It is not on AVX2.
            fused = partial(onednn_conv(torch, taps, bias, window, shape), images, "relu")
            yield Peer("torch fused", lambda: fused().contiguous(memory_format=layout), view)

    sizes = out_size(shape, kernel, stride, padding)
    sides = zip(shape[2:], sizes, strict=True)
    taps = math.prod(taps_inside(n, count, kernel, stride, padding, 1) for n, count in sides)
    written, products = 2 * shape[0] * out * math.prod(sizes), shape[0] * out * filters[1] * taps
    work = Work(x.nbytes + weight.nbytes, written, 2 * products, "bfloat16")
    if (kernel, stride, groups) == (3, 1, 1):
        work = replace(
            work, operations=round(2 * products * convs.WINOGRAD_SHARE), arithmetic="float32"
        )
    return Contest(ours("bfloat16"), peers, work, TOLERANCE)


@case
def matmul(
    setup: Setup, size: tuple[int, int, int], *, batch: int = 0, packed: bool = True
) -> Contest:
    """Packed, it is a linear layer with a bias. Sizes are (M, K, N)."""
    (m, k, n), torch, stack = size, load_torch(setup), (batch,) * bool(batch)
    a, b, bias = (_tensor(setup, shape) for shape in ((*stack, m, k), (*stack, k, n), (n,)))

    def peers() -> Iterator[Peer]:
        if not packed:
            yield Peer("torch", partial(torch.matmul, a, b), _as_floats)
            return
        weight, ops = b.T.contiguous(), torch.ops.mkldnn
        yield Peer("torch", partial(torch.nn.functional.linear, a, weight, bias), _as_floats)
        if ops._is_mkldnn_bf16_supported():
            ready = ops._reorder_linear_weight(weight, m)
            fused = partial(ops._linear_pointwise.default, a, ready, bias, "none", [], "")
            yield Peer("torch fused", fused, _as_floats)

    ours = partial(megarray.matmul, _array(a), _array(b))
    if packed:
        ours = partial(megarray.matmul, _array(a), megarray.prepack(_array(b)), bias=_array(bias))
    outputs = max(batch, 1) * m * n
    work = Work(a.nbytes + b.nbytes, 2 * outputs, 2 * outputs * k, "bfloat16")
    return Contest(ours, peers, work, TOLERANCE)


def _resnet50_layers() -> Iterator[tuple[Shape, dict[str, Any]]]:
    """Each kind of layer once."""
    yield (1, 3, 224, 224), {"out": 64, "kernel": 7, "stride": 2}
    for width, side in (64, 56), (128, 28), (256, 14), (512, 7):
        yield (1, 4 * width, side, side), {"out": width, "kernel": 1}
        yield (1, width, side, side), {"out": width, "kernel": 3}
        yield (1, width, side, side), {"out": 4 * width, "kernel": 1}
        if width > 64:
            yield (1, width, 2 * side, 2 * side), {"out": width, "kernel": 3, "stride": 2}
            yield (1, 2 * width, 2 * side, 2 * side), {"out": 4 * width, "kernel": 1, "stride": 2}


def _convs(layers: convs.Layers, *formats: str, **options: Any) -> list[Any]:
    return [conv(x, format, **layer, **options) for x, layer in layers for format in formats]


RESNET50 = [*_resnet50_layers()]
_RESNET50 = _convs(RESNET50, "NHWC")
_OTHERS = convs.DENSE_3X3[2:] + convs.MORE_DENSE_3X3[1:] + convs.OTHERS[3:] + convs.MORE_OTHERS
SUITES = {
    "conv-bf16": grouped(
        {"ResNet-50": _RESNET50[:4]},
        Target(1.0),
        more={
            "ResNet-50": _RESNET50[4:],
            "other NHWC": _convs(_OTHERS, "NHWC"),
            "NCHW": _convs(RESNET50[:4] + RESNET50[9:14], "NCHW"),
        },
    ),
    "conv-bf16-float32": Suite(
        _convs(RESNET50[:2], "NHWC", against="float32"),
        _convs(RESNET50[2:], "NHWC", against="float32"),
        [Target(1.6)],
    ),
    "matmul-bf16": grouped(
        {
            "prepacked": [matmul((m, 1024, 1024)) for m in (1, 16, 256)],
            "plain": [matmul((n, n, n), packed=False) for n in (64, 768)],
        },
        Target(1.0),
        more={
            "prepacked": [
                matmul(size)
                for size in [(4, 1024, 1024), (197, 768, 3072), (197, 3072, 768), (3136, 96, 384)]
            ],
            "plain": [
                *(
                    matmul(x, packed=False)
                    for x in [(333, 777, 555), (1, 2048, 2048), (8, 999, 999)]
                ),
                matmul((197, 64, 197), batch=12, packed=False),
                matmul((197, 197, 64), batch=12, packed=False),
                matmul((16, 16, 16), batch=1000, packed=False),
            ],
        },
    ),
}
