"""Pooling against PyTorch and ONNX Runtime. Shapes are (N, C, H, W)."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import megarray
from bench.case import Case, Contest, Peer, Setup, Suite, Work, case
from bench.draw import Draw
from bench.layouts import PACK, from_nchw
from bench.peers import Graph, load_torch, window_attributes
from bench.suites.conv_peers import torch_peer
from bench.suites.windows import Shape, out_size


@case
def pool(
    setup: Setup,
    mode: str,
    shape: Shape,
    dtype: str,
    format: str,
    *,
    kernel: int,
    stride: int,
    padding: int = 0,
) -> Contest:
    x = setup.store(from_nchw(setup.random(shape, dtype), format))
    window = (kernel, stride, padding)
    integer = x.dtype.kind != "f"

    def peers() -> Iterator[Peer]:
        functional = load_torch(setup).nn.functional

        def run(x: Any) -> Any:
            if mode == "max" and not integer:
                return functional.max_pool2d(x, *window)
            # torch averages no integers, and its 8-bit maximum fails on large NHWC images.
            wide = x.float() if integer else x
            if mode == "max":
                return functional.max_pool2d(wide, *window).to(x.dtype)
            out = functional.avg_pool2d(wide, *window, count_include_pad=False)
            return out.round_().to(x.dtype) if integer else out

        yield torch_peer("torch", setup, x, format, run)
        if format not in PACK and (dtype == "float32" or (integer and mode == "max")):
            graph = Graph()
            kind = "MaxPool" if mode == "max" else "AveragePool"
            out = graph.node(kind, graph.image(x, format), **window_attributes(*window))
            graph.finish_image(out, format)
            yield from graph.peers(setup)

    operator = megarray.max_pool2d if mode == "max" else megarray.avg_pool2d
    written = math.prod([*shape[:2], *out_size(shape, *window)]) * x.itemsize
    tolerance = 0 if mode == "max" else {"float32": 1e-5, "float64": 1e-12}.get(dtype, 0.03)
    ours = partial(operator, setup.give(x), *window, format=format)
    return Contest(ours, peers, Work(x.nbytes, written), tolerance)


def draw_case(draw: Draw) -> Case:
    format = draw.pick("NCHW", "NCHW", "NHWC", "NHWC", "NCHW4")
    kernel, c = draw.pick(2, 2, 3, 3, 5, 7, 13), PACK.get(format, 1) * draw.between(1, 256)
    n, h, w = draw.images(draw.elements(1e6) / c, least=kernel)
    return pool(
        draw.pick("max", "average"),
        (n, c, h, w),
        draw.pick("float32", "float32", "float16", "float64", "uint8", "int8"),
        format,
        kernel=kernel,
        stride=draw.pick(1, 2, kernel),
        padding=draw.pick(0, kernel // 2),
    )


def _cases(dtype: str, format: str) -> list[Case]:
    return [
        pool("max", (1, 64, 112, 112), dtype, format, kernel=3, stride=2, padding=1),
        pool("max", (4, 128, 56, 56), dtype, format, kernel=2, stride=2),
        pool("max", (1, 256, 20, 20), dtype, format, kernel=5, stride=1, padding=2),
        pool("average", (1, 192, 35, 35), dtype, format, kernel=3, stride=1, padding=1),
        pool("average", (1, 3, 480, 640), dtype, format, kernel=2, stride=2),
        pool("average", (8, 512, 7, 7), dtype, format, kernel=7, stride=7),
    ]


SUITES = {
    "pool": Suite(
        [*_cases("float32", "NHWC"), *_cases("float32", "NCHW"), *_cases("uint8", "NHWC")]
    )
}
