"""quantize, dequantize and relayout, against a copy of as many bytes or against other libraries."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Peer, Setup, Suite, Target, Work, case
from bench.draw import Draw
from bench.elements import (
    FLOATS,
    INTEGERS,
    QUANTIZED,
    element_type,
    noise,
    operand,
    rounded,
    roundings,
    stored,
    zero_point,
)
from bench.layouts import PACK, from_nchw, to_nchw
from bench.peers import Graph, load_torch
from bench.suites.windows import Shape
from megarray.quantized import STORAGE

Peers = Callable[[], Iterable[Peer]]


def _contest(
    setup: Setup, ours: Call, with_numpy: Call, work: Work, rival: str, others: Peers = tuple
) -> Contest:
    def peers() -> Iterator[Peer]:
        if rival == "libraries":
            yield from (*others(), Peer("numpy", with_numpy))
            return
        data = np.ones((work.read + work.written) // 2, np.uint8)
        yield Peer("numpy copy", data.copy)
        yield Peer("torch copy", load_torch(setup).from_numpy(data).clone)

    # NumPy rounds the rare tie to even.
    return Contest(ours, peers, work, 1e-3, expected=with_numpy)


def _scales(shape: Shape, axis: int | None) -> tuple[Array, Array]:
    """The scale of a quantized type, and the same shaped for broadcasting."""
    scale = np.linspace(0.008, 0.01, 1 if axis is None else shape[axis], dtype=np.float32)
    spread = scale.reshape([-1 if a == axis else 1 for a in range(len(shape))])
    return scale[0, ...] if axis is None else scale, spread


def _onnx_peers(
    setup: Setup, node: str, x: Array, kind: str, scale: Array, axis: int | None
) -> Iterator[Peer]:
    if kind.endswith("8") and (x.dtype == np.float32 or node == "DequantizeLinear"):
        graph, zero = Graph(), np.full(scale.shape, zero_point(kind), stored(kind))
        values = graph.value(x, constant=False), graph.value(scale), graph.value(zero)
        graph.node(node, *values, axis=axis or 0)
        yield from graph.peers(setup)


@case
def quantize(
    setup: Setup,
    shape: Shape,
    dtype: str,
    kind: str,
    *,
    axis: int | None = None,
    rounding: str = "away",
    rival: str = "copy",
) -> Contest:
    x = setup.store(setup.random(shape, dtype, None if dtype in FLOATS else 100))
    scale, spread = _scales(shape, axis)
    qtype = element_type(kind, scale, axis=axis, rounding=rounding)
    ours = partial(megarray.quantize, setup.give(x), qtype)
    work = Work(x.nbytes, x.size * stored(kind).itemsize)
    others = partial(_onnx_peers, setup, "QuantizeLinear", x, kind, scale, axis)
    return _contest(setup, ours, lambda: rounded(x / spread, kind), work, rival, others)


@case
def dequantize(
    setup: Setup, shape: Shape, kind: str, *, axis: int | None = None, rival: str = "copy"
) -> Contest:
    x, (scale, spread) = setup.store(noise(setup, shape, kind)), _scales(shape, axis)

    def with_numpy() -> Array:
        real = np.subtract(x, zero_point(kind), dtype=np.float32)
        real *= spread
        return real

    ours = partial(megarray.dequantize, operand(setup, x, kind, scale=scale, axis=axis))
    others = partial(_onnx_peers, setup, "DequantizeLinear", x, kind, scale, axis)
    return _contest(setup, ours, with_numpy, Work(x.nbytes, 4 * x.size), rival, others)


@case
def relayout(
    setup: Setup, shape: Shape, dtype: str, source: str, target: str, *, rival: str = "copy"
) -> Contest:
    """``shape`` is (N, C, H, W)."""
    x = setup.store(from_nchw(noise(setup, shape, dtype), source))

    def with_numpy() -> Array:
        moved = from_nchw(to_nchw(x, source), target)
        return np.array(moved, order="C", copy=np.may_share_memory(moved, x) or None)

    ours = partial(megarray.relayout, operand(setup, x, dtype), source, target)
    return _contest(setup, ours, with_numpy, Work(x.nbytes, x.nbytes), rival)


@case
def choose_qtype(
    setup: Setup, shape: Shape, dtype: str, kind: str, *, axis: int | None = None
) -> Contest:
    x = setup.store(setup.random(shape, dtype))
    data, others = setup.give(x), tuple(a for a in range(x.ndim) if a != axis)

    def scale(low: Array, high: Array) -> Array:
        low, high = np.minimum(low, 0, dtype=np.float64), np.maximum(high, 0, dtype=np.float64)
        return (high - low if zero_point(kind) else np.maximum(high, -low)) / STORAGE[kind].high

    def with_torch() -> Iterator[Peer]:
        tensor = load_torch(setup).from_numpy(x)
        both = (
            tensor.aminmax if axis is None else lambda: (tensor.amin(others), tensor.amax(others))
        )
        yield Peer("torch", lambda: scale(*(extreme.numpy() for extreme in both())))

    def with_numpy() -> Array:
        return scale(x.min(others), x.max(others))

    def ours() -> Array:
        return megarray.choose_qtype(data, kind, axis=axis).scale

    return _contest(setup, ours, with_numpy, Work(x.nbytes), "libraries", with_torch)


def draw_case(draw: Draw) -> Case:
    formats = ("NCHW", "NHWC", "NCHW", "NHWC", *PACK)
    source = draw.pick(*formats)
    target = draw.pick(*(format for format in formats if format != source))
    pack = max(PACK.get(source, 1), PACK.get(target, 1))
    c = pack * draw.between(1, 256 / pack)
    n, h, w = draw.images(draw.elements(3e6) / c)
    shape, axis = (n, c, h, w), draw.pick(None, None, None, 0, 1, 1, 2, 3)
    kind, real = draw.pick("qint8", "quint8", *QUANTIZED), draw.pick(*FLOATS)
    number, rounding = draw.pick(real, real, draw.pick(*INTEGERS)), draw.pick(*roundings(kind))
    return draw.pick(
        quantize(shape, number, kind, axis=axis, rounding=rounding, rival="libraries"),
        choose_qtype(shape, real, kind, axis=axis),
        dequantize(shape, kind, axis=axis, rival="libraries"),
        relayout(shape, draw.pick(number, number, kind, "bool"), source, target, rival="libraries"),
    )


FEATURES, FRAME = (8, 64, 56, 56), (1, 3, 1080, 1920)
SUITES = {
    "convert": Suite(
        [
            quantize(FEATURES, "float32", "qint8"),
            quantize(FRAME, "float32", "quint8"),
            quantize(FEATURES, "float32", "qint8", axis=1),
            quantize((8, 56, 56, 64), "float32", "quint8", axis=3),
            dequantize(FEATURES, "qint8"),
            dequantize(FRAME, "quint8"),
            dequantize(FEATURES, "qint8", axis=1),
            relayout(FEATURES, "float32", "NCHW", "NHWC"),
            relayout(FEATURES, "float32", "NHWC", "NCHW"),
            relayout(FEATURES, "int8", "NCHW", "NHWC"),
            relayout(FRAME, "uint8", "NHWC", "NCHW"),
            relayout(FRAME, "float32", "NCHW", "NHWC"),
            relayout(FEATURES, "int8", "NCHW", "NCHW4"),
            relayout(FEATURES, "int8", "NCHW32", "NCHW"),
            relayout(FEATURES, "float32", "NHWC", "NCHW88"),
        ],
        targets=[Target(worst=1 / 1.5)],
    )
}
