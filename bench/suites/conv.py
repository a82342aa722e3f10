"""conv2d with bias and activation against PyTorch, ONNX Runtime and OpenCV. Shapes are NCHW."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Case, Contest, Setup, Suite, Target, Work, case
from bench.draw import Draw
from bench.elements import RUNTIMES
from bench.layouts import PACK, from_nchw
from bench.peers import without_kernels
from bench.suites.conv_peers import SCALE, ZERO_POINT, Layer, Window, float_peers, int8_peers
from bench.suites.windows import Shape, out_size, taps_inside

WINOGRAD_SHARE = 36 / 144  # A tile of 4 x 4 outputs takes this share of the products of 3 x 3 sums.
WINOGRAD_TYPES = ("float16", "float32")


def _weight_in(format: str, weight: Array, groups: int) -> Array:
    """An (OC, IC, KH, KW) weight in the layout that goes with ``format``."""
    laid_out = from_nchw(weight, format)
    if format in ("NCHW44", "NCHW88"):
        laid_out = np.moveaxis(laid_out.reshape(-1, PACK[format], *laid_out.shape[1:]), 1, -1)
    if format in PACK and groups > 1:
        laid_out = laid_out.reshape(groups, -1, *laid_out.shape[1:])
    return laid_out.copy()


@case
def conv(
    setup: Setup,
    shape: Shape,
    dtype: str,
    format: str,
    *,
    out: int,
    kernel: int | tuple[int, int],
    stride: int = 1,
    groups: int = 1,
    dilation: int = 1,
    activation: str = "relu",
    residual: bool = False,
    flip: bool = False,
    packed: bool = True,
    rounding: str = "away",
) -> Contest:
    """The dtype "int8" is quint8 data times per-channel qint8 weights, requantized to quint8.

    "int4" is the same in four bits. The peers compute it in eight.
    """
    quantized, is_narrow = dtype in ("int8", "int4"), dtype == "int4"
    sides = (kernel, kernel) if isinstance(kernel, int) else kernel
    padding = [dilation * (side // 2) if stride < side else 0 for side in sides]
    weight_shape = (out, shape[1] // groups, *sides)
    depth = math.prod(weight_shape[1:])
    sizes = [out_size(shape, sides[i], stride, padding[i], dilation)[i] for i in range(2)]
    out_shape = (shape[0], out, *sizes)

    def image(shape: tuple[int, ...]) -> Array:
        values = setup.random(shape, "uint8" if quantized else dtype, 15 if is_narrow else None)
        return setup.store(from_nchw(values, format))

    # Seven bits at most, because the peers' AVX2 kernels saturate on eight.
    largest_weight = {"int8": 63, "int4": 7}.get(dtype, 2 / math.sqrt(depth))
    layer = Layer(
        x=image(shape),
        weight=setup.random(weight_shape, "int8" if quantized else dtype, largest_weight),
        bias=setup.random((out,), "int32", 999) if quantized else setup.random((out,), dtype),
        residual=image(out_shape) if residual else None,
        weight_scales=np.linspace(0.01, 0.02, out, dtype=np.float32) / np.float32(depth**0.5),
        format=format,
        window=Window((stride,) * 2, tuple(padding), (dilation,) * 2, groups),
        activation=activation,
        packed=packed,
    )
    outputs = math.prod(out_shape)
    axes = zip(shape[2:], sizes, sides, [stride] * 2, padding, [dilation] * 2, strict=True)
    taps: float = math.prod(taps_inside(*axis) for axis in axes)
    if (
        (sides, stride, dilation) == ((3, 3), 1, 1)
        and weight_shape[1] > 1
        and dtype in WINOGRAD_TYPES
    ):
        taps *= WINOGRAD_SHARE
    work = Work(
        layer.x.nbytes + layer.weight.nbytes,
        outputs * layer.x.itemsize,
        round(2 * shape[0] * out * weight_shape[1] * taps),
        "int8" if quantized else "float64" if dtype == "float64" else "float32",
    )
    peers = partial(int8_peers if quantized else float_peers, setup, layer)
    tolerance = {"int8": 5e-3, "float16": 1e-2}.get(dtype, 2e-5)
    ours = _our_call(setup, layer, flip, is_narrow, rounding)
    expected = partial(without_kernels, ours) if is_narrow or rounding == "litert" else None
    return Contest(ours, peers, work, tolerance, expected)


def _our_call(
    setup: Setup, layer: Layer, flip: bool, is_narrow: bool, rounding: str
) -> partial[Any]:
    x, bias = setup.give(layer.x), setup.give(layer.bias)
    filters = layer.weight[..., ::-1, ::-1] if flip else layer.weight
    weight = setup.give(_weight_in(layer.format, filters, layer.window.groups))
    options: dict[str, Any] = {"format": layer.format, "nonlinear_mode": layer.activation}
    if flip:
        options["conv_mode"] = "convolution"
    if layer.residual is not None:
        options["residual"] = setup.give(layer.residual)
    if layer.x.dtype == np.uint8:
        image_type = megarray.quint4(SCALE, 7) if is_narrow else megarray.quint8(SCALE, ZERO_POINT)
        weight_type = (megarray.qint4 if is_narrow else megarray.qint8)(layer.weight_scales, axis=0)
        out_type = image_type if is_narrow else megarray.quint8(SCALE, layer.out_zero_point)
        if rounding == "litert":  # It takes signed weights only with signed images.
            x = setup.give(setup.store((layer.x ^ 128).view(np.int8)))
            image_type, out_type = (
                megarray.qint8(SCALE, own.zero_point - 128) for own in (image_type, out_type)
            )
        options["out_dtype"] = replace(out_type, rounding=rounding)
        if layer.residual is not None:
            options["residual"] = megarray.QuantizedArray(options["residual"], image_type)
        x = megarray.QuantizedArray(x, image_type)
        weight = megarray.QuantizedArray(weight, weight_type)
        bias = megarray.QuantizedArray(bias, megarray.qint32(layer.weight_scales * SCALE, axis=0))
    if layer.packed:
        weight = megarray.prepack(weight)
    return partial(megarray.conv2d, x, weight, bias, **layer.window._asdict(), **options)


def draw_case(draw: Draw) -> Case:
    dtype = draw.pick("float32", "float32", "float32", "int8", "int8", "float16", "float64")
    quantized = dtype == "int8"
    rare = ("NCHW4", "NCHW32") if quantized else ("NCHW44", "NCHW88")
    format = draw.pick("NCHW", "NCHW", "NHWC", "NHWC", "NHWC", draw.pick(*rare))
    kernel, dilation = draw.pick(1, 1, 2, 3, 3, 3, 3, 5, 7, 11), draw.pick(*[1] * 8, 2, 6)
    if pack := PACK.get(format):
        groups, c, out = 1, pack * draw.between(1, 8), pack * draw.between(1, 8)
    else:
        groups = draw.pick(1, 1, 1, draw.between(2, 32), draw.between(3, 512))
        c, out = (groups * draw.between(1, 1 if groups > 32 else 512 / groups) for _ in range(2))
    cost = max(c, out, c * out * kernel**2 / groups / 500)  # of a pixel, in elements
    n, h, w = draw.images(draw.elements(1e6) / cost, least=kernel * dilation)
    dtype = "int4" if quantized and draw.one_in(6) else dtype
    residual = not pack and draw.one_in(3)
    is_exportable = dtype == "int8" and not residual
    return conv(
        (n, c, h, w),
        dtype,
        format,
        out=out,
        kernel=draw.pick((1, kernel), (kernel, 1)) if draw.one_in(4) else kernel,
        stride=draw.pick(1, 1, 1, 1, 2, 2, kernel),
        groups=groups,
        dilation=dilation,
        activation=draw.pick("identity", "relu", *(() if quantized else ("sigmoid", "h_swish"))),
        residual=residual,
        flip=draw.one_in(4),
        packed=draw.one_in(2),
        rounding=draw.pick("away", *RUNTIMES) if is_exportable else "away",
    )


Layers = list[tuple[Shape, dict[str, Any]]]
DENSE_3X3: Layers = [
    ((1, 64, 56, 56), {"out": 64, "kernel": 3}),
    ((1, 256, 14, 14), {"out": 256, "kernel": 3}),
    ((2, 37, 45, 51), {"out": 50, "kernel": 3}),
]
MORE_DENSE_3X3: Layers = [
    ((1, 512, 7, 7), {"out": 512, "kernel": 3}),
    ((8, 128, 28, 28), {"out": 128, "kernel": 3}),
    ((1, 32, 160, 160), {"out": 32, "kernel": 3}),
]
OTHERS: Layers = [
    ((1, 3, 224, 224), {"out": 64, "kernel": 7, "stride": 2}),
    ((1, 64, 56, 56), {"out": 128, "kernel": 3, "stride": 2}),
    ((1, 256, 56, 56), {"out": 64, "kernel": 1}),
    ((1, 144, 56, 56), {"out": 144, "kernel": 3, "groups": 144}),
    ((4, 240, 14, 14), {"out": 240, "kernel": 5, "groups": 240}),
    ((1, 128, 28, 28), {"out": 128, "kernel": 3, "groups": 32}),
    ((1, 1, 480, 640), {"out": 1, "kernel": 5}),
]
MORE_OTHERS: Layers = [
    ((4, 3, 224, 224), {"out": 32, "kernel": 3, "stride": 2}),
    ((8, 256, 14, 14), {"out": 512, "kernel": 3, "stride": 2}),
    ((1, 512, 7, 7), {"out": 2048, "kernel": 1}),
    ((3, 27, 33, 35), {"out": 101, "kernel": 1}),
    ((1, 128, 28, 28), {"out": 256, "kernel": 1, "stride": 2}),
    ((1, 96, 112, 112), {"out": 96, "kernel": 3, "stride": 2, "groups": 96}),
    ((2, 116, 27, 29), {"out": 116, "kernel": 3, "groups": 116}),
    ((2, 96, 27, 27), {"out": 256, "kernel": 5, "groups": 2}),
    ((1, 3, 512, 512), {"out": 3, "kernel": 3, "groups": 3}),
    ((1, 3, 360, 640), {"out": 8, "kernel": 3}),
]


def _suite(
    dtype: str, formats: list[str], target: Target, dense_mean: float | None = None, **options: Any
) -> Suite:
    def cases(layers: Layers) -> list[Case]:
        return [conv(x, dtype, f, **layer, **options) for x, layer in layers for f in formats]

    def kind(shape: Shape, layer: dict[str, Any]) -> str:
        is_dense = layer.get("groups", 1) == 1 and shape[1] > 1
        return "other dense" if is_dense else "depthwise, grouped"

    others = [
        Target(label=label, only=cases([x for x in OTHERS + MORE_OTHERS if kind(*x) == label]))
        for label in ("other dense", "depthwise, grouped")
    ]
    dense = Target(dense_mean, label="3x3 stride 1", only=cases(DENSE_3X3 + MORE_DENSE_3X3))
    return Suite(
        cases(DENSE_3X3 + OTHERS), cases(MORE_DENSE_3X3 + MORE_OTHERS), [dense, *others, target]
    )


MOBILE: Layers = [
    ((n, c, side, side), {"out": c, "kernel": kernel, "stride": stride, "groups": c // width})
    for n, c, side, kernel, stride, width in [
        *[
            (1, 32, 112, 3, 1, 1),
            (1, 96, 112, 3, 2, 1),
            (1, 144, 56, 3, 1, 1),
            (2, 116, 28, 3, 1, 1),
        ],
        *[(1, 384, 14, 3, 1, 1), (1, 576, 14, 3, 2, 1), (1, 960, 7, 3, 1, 1), (1, 72, 56, 5, 2, 1)],
        *[(4, 240, 14, 5, 1, 1), (1, 672, 7, 5, 1, 1), (1, 96, 56, 7, 1, 1), (1, 128, 28, 3, 1, 4)],
        *[(1, 256, 56, 3, 2, 8), (1, 512, 14, 3, 1, 16), (1, 240, 28, 1, 1, 80)],
    ]
]
SUITES = {
    "conv": _suite("float32", ["NHWC", "NCHW"], Target(1.5, 0.9), dense_mean=2),
    "conv-plain": _suite("float32", ["NHWC", "NCHW"], Target(), packed=False),
    "conv-int8": _suite("int8", ["NHWC"], Target(1.2, 0.9)),
    "conv-int8-groups": Suite(
        [conv(x, "int8", "NHWC", **layer) for x, layer in MOBILE], targets=[Target(1.5, 1.0)]
    ),
}
