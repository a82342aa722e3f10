"""16-bit and 8-bit conv2d, and the float32 adjoints, against cuDNN."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import megarray
from bench.case import Array, Contest, Peer, Setup, Suite, case, grouped
from bench.cuda.gpu import load_torch, put, tensor

LEVELS = 15  # float32 holds every sum of products of such integers.


def _channels_last(x: Array) -> Any:
    return tensor(x).permute(0, 3, 1, 2)


def _as_nhwc(result: Any) -> Any:
    return result.permute(0, 2, 3, 1)


@case
def conv_float16(setup: Setup, shape: tuple[int, ...], out: int, kernel: int) -> Contest:
    """NHWC, with a bias."""
    shapes = shape, (out, kernel, kernel, shape[3]), (out,)
    images, weight, bias = (put(setup.random(own, "float16")) for own in shapes)

    def peers() -> Iterator[Peer]:
        operands = _channels_last(images), _channels_last(weight), tensor(bias)
        conv = load_torch().nn.functional.conv2d
        yield Peer("torch", partial(conv, *operands, padding=kernel // 2), _as_nhwc)

    ours = partial(megarray.conv2d, images, weight, bias, padding=kernel // 2, format="NHWC")
    return Contest(ours, peers, tolerance=5e-3)


@case
def conv_int8(setup: Setup, shape: tuple[int, ...], out: int, kernel: int) -> Contest:
    """NHWC, requantized. PyTorch has no such layer on a GPU, so its float16 one is timed."""
    conv = partial(load_torch().nn.functional.conv2d, padding=kernel // 2)
    shapes = shape, (out, kernel, kernel, shape[3])
    levels = [put(setup.random(own, "int8", LEVELS)) for own in shapes]
    images, weight = (megarray.QuantizedArray(x, megarray.qint8(1)) for x in levels)
    scale = 2.03 * kernel * math.sqrt(shape[3])  # Results then fill the range.
    options: dict[str, Any] = {"format": "NHWC", "out_dtype": megarray.qint8(scale)}
    ours = partial(
        megarray.conv2d, images, megarray.prepack(weight), padding=kernel // 2, **options
    )
    halves = [_channels_last(x).half() for x in levels]

    def expected() -> Any:
        return _as_nhwc((conv(*(x.float() for x in halves)) / scale).round().clamp(-128, 127))

    peer = Peer("torch float16", partial(conv, *halves))
    return Contest(ours, lambda: [peer], tolerance=2e-3, expected=expected)


@case
def transposed(
    setup: Setup, shape: tuple[int, ...], out: int, kernel: int, stride: int, *, groups: int = 1
) -> Contest:
    """float32 NCHW, with a bias."""
    shapes = shape, (shape[1], out // groups, kernel, kernel), (out,)
    images, weight, bias = (put(setup.random(own, "float32")) for own in shapes)
    options: dict[str, Any] = {
        "stride": stride,
        "padding": (kernel - stride) // 2,
        "groups": groups,
    }

    def peers() -> Iterator[Peer]:
        cudnn = load_torch().nn.functional.conv_transpose2d
        yield Peer("torch", partial(cudnn, *map(tensor, (images, weight, bias)), **options))

    ours = partial(megarray.conv_transpose2d, images, weight, bias, **options)
    return Contest(ours, peers, tolerance=1e-4)


@case
def weight_grad(
    setup: Setup, shape: tuple[int, ...], out: int, kernel: int, *, groups: int = 1
) -> Contest:
    """float32 NCHW."""
    images, grad = (
        put(setup.random(own, "float32")) for own in (shape, (shape[0], out, *shape[2:]))
    )
    options: dict[str, Any] = {"padding": kernel // 2, "groups": groups}

    def peers() -> Iterator[Peer]:
        cudnn, size = load_torch().nn.grad.conv2d_weight, (out, shape[1] // groups, kernel, kernel)
        yield Peer("torch", partial(cudnn, tensor(images), size, tensor(grad), **options))

    ours = partial(megarray.conv2d_weight_grad, images, grad, kernel, **options)
    return Contest(ours, peers, tolerance=1e-3)


LAYERS = [((64, 56, 56, 64), 64, 3), ((64, 14, 14, 256), 256, 3), ((64, 56, 56, 256), 64, 1)]
SUITES = {
    "conv-float16": Suite([conv_float16(*layer) for layer in LAYERS]),
    "conv-int8": Suite([conv_int8(*layer) for layer in LAYERS]),
    "adjoints": grouped(
        {
            "transposed": [
                transposed((32, 128, 32, 32), 64, 4, 2),
                transposed((32, 128, 64, 64), 64, 2, 2),
                transposed((32, 64, 56, 56), 64, 3, 1),
                transposed((64, 64, 112, 112), 64, 3, 1, groups=64),
            ],
            "weight gradient": [
                weight_grad((32, 64, 56, 56), 64, 3),
                weight_grad((128, 512, 7, 7), 512, 3),
                weight_grad((32, 256, 56, 56), 64, 1),
                weight_grad((64, 64, 112, 112), 64, 3, groups=64),
            ],
        }
    ),
}
