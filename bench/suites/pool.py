"""Pooling against PyTorch, ONNX Runtime and OpenCV. Shapes are (N, C, H, W)."""

import math
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Work, case, grouped
from bench.draw import Draw
from bench.elements import FLOATS, INTEGERS, QUANTIZED, noise, operand, roundings, zero_point
from bench.layouts import PACK, from_nchw, to_nchw
from bench.peers import Graph, load_opencv, load_torch, window_attributes
from bench.suites.conv_peers import torch_peer
from bench.suites.windows import Shape, out_size

Window = tuple[int, int, int]  # kernel, stride and padding


def _byte_peers(
    setup: Setup, x: Array, mode: str, window: Window, counts_padding: bool
) -> Iterator[Peer]:
    """The kernels of quantized networks, on contiguous uint8 NHWC."""
    torch = load_torch(setup)
    with warnings.catch_warnings(action="ignore"):  # quantized tensors are deprecated, but fast
        levels = torch._make_per_tensor_quantized_tensor(torch.from_numpy(x), 1.0, 0)
    functional = torch.nn.functional
    average = partial(functional.avg_pool2d, count_include_pad=counts_padding)
    run = functional.max_pool2d if mode == "max" else average
    yield Peer(
        "torch quantized",
        partial(run, levels.permute(0, 3, 1, 2), *window),
        view=lambda result: result.int_repr().permute(0, 2, 3, 1),
    )
    if mode != "max":
        graph = Graph()
        qtype = graph.value(np.array(1, np.float32)), graph.value(np.array(0, np.uint8))
        graph.node(
            "QLinearAveragePool",
            *(graph.value(x, constant=False), *qtype, *qtype),
            domain="com.microsoft",
            channels_last=1,
            count_include_pad=int(counts_padding),
            **window_attributes(*window),
        )
        yield from graph.peers(setup)


def _tile_averages(setup: Setup, x: Array, format: str, kernel: int) -> Iterator[Peer]:
    """Windows that tile the image are an area resize, and a single one is a mean."""
    _, c, h, w = to_nchw(x, format).shape
    if h == w == kernel and x.dtype == np.float32:
        yield torch_peer("torch mean", setup, x, format, lambda x: x.mean((2, 3), keepdim=True))
    is_image = format == "NCHW" or (format == "NHWC" and c <= 4)
    if is_image and h % kernel == w % kernel == 0 and x.dtype in (np.uint8, np.float32):
        cv2, pixel = load_opencv(setup), (c,) if format == "NHWC" else ()

        def run() -> Array:
            rows = x.reshape(-1, w, *pixel)  # no window straddles two images or planes
            size = (w // kernel, len(rows) // kernel)
            return cv2.resize(rows, size, interpolation=cv2.INTER_AREA)

        yield Peer("opencv", run)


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
    counts_padding: bool = False,
    rounding: str = "away",
) -> Contest:
    x = setup.store(from_nchw(noise(setup, shape, dtype, _bound(dtype)), format))
    window = (kernel, stride, padding)
    integer, zero = x.dtype.kind != "f", zero_point(dtype) * counts_padding

    def peers() -> Iterator[Peer]:
        torch = load_torch(setup)
        functional = torch.nn.functional
        average = partial(functional.avg_pool2d, count_include_pad=counts_padding)

        def run(x: Any) -> Any:
            # torch averages no integers, and its 8-bit maximum fails on large NHWC images.
            wide = x.float() if integer else x
            if mode == "max":
                return functional.max_pool2d(wide, *window).to(x.dtype)
            out = average(wide.sub_(zero), *window).add_(zero) if zero else average(wide, *window)
            return out.round_().to(x.dtype) if integer else out

        yield torch_peer("torch", setup, x, format, run)
        if format not in PACK and (dtype == "float32" or (x.itemsize == 1 and mode == "max")):
            graph = Graph()
            kind = "MaxPool" if mode == "max" else "AveragePool"
            counting = {"count_include_pad": 1} if counts_padding else {}
            out = graph.node(kind, graph.image(x, format), **window_attributes(*window), **counting)
            graph.finish_image(out, format)
            yield from graph.peers(setup)
        # Making a quantized tensor would copy a strided array, untimed.
        if dtype.endswith("uint8") and not zero and format == "NHWC" and x.flags.c_contiguous:
            yield from _byte_peers(setup, x, mode, window, counts_padding)
        if mode != "max" and (stride, padding) == (kernel, 0):
            yield from _tile_averages(setup, x, format, kernel)
        if dtype == "float32" and format == "NCHW":  # its kernels for planes are scalar
            last = partial(torch.Tensor.contiguous, memory_format=torch.channels_last)
            yield torch_peer("torch channels last", setup, x, format, lambda x: run(last(x)))

    operator = megarray.max_pool2d if mode == "max" else megarray.avg_pool2d
    ours = partial(operator, operand(setup, x, dtype, rounding=rounding), *window, format=format)
    if counts_padding:
        ours = partial(ours, mode="average")
    written = math.prod([*shape[:2], *out_size(shape, *window)]) * x.itemsize
    # torch rounds ties to even, and they are common among a few levels.
    close = {"float32": 1e-5, "float64": 1e-12, "qint4": 0.25, "quint4": 0.1}.get(dtype, 0.03)
    return Contest(ours, peers, Work(x.nbytes, written), 0 if mode == "max" else close)


def _bound(dtype: str) -> int | None:
    """torch pools integers as float32, which must hold them."""
    return 2**24 if dtype.endswith(("int32", "int64")) else None


def draw_case(draw: Draw) -> Case:
    format = draw.pick("NCHW", "NHWC", draw.pick("NCHW", "NHWC", *PACK))
    kernel, pack = draw.pick(2, 2, 3, 3, 5, 7, 13, draw.between(2, 40)), PACK.get(format, 1)
    c = pack * draw.between(1, 256 / pack)
    n, h, w = draw.images(draw.elements(1e6) / c, least=kernel)
    dtype = draw.pick(*FLOATS, "uint8", draw.pick(*INTEGERS), draw.pick(*QUANTIZED), "quint8")
    averages = draw.one_in(2) and not dtype.endswith("int64")
    rounding = draw.pick(*roundings(dtype))
    return pool(
        "average" if averages else "max",
        (n, c, h, w),
        dtype,
        format,
        kernel=kernel,
        stride=draw.pick(1, 2, kernel, draw.between(1, 2 * kernel)),
        padding=draw.pick(0, kernel // 2),
        counts_padding=averages and rounding != "litert" and draw.one_in(2),
        rounding=rounding,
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


KINDS = [("float32", "NHWC"), ("float32", "NCHW"), ("uint8", "NHWC")]
SUITES = {"pool": grouped({" ".join(kind): _cases(*kind) for kind in KINDS})}
