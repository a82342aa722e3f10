"""quantize, dequantize and relayout, against a copy of as many bytes or against NumPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Peer, Setup, Suite, Target, Work, case
from bench.draw import Draw
from bench.layouts import PACK, from_nchw, to_levels, to_nchw
from bench.peers import load_torch
from bench.suites.windows import Shape


def _contest(setup: Setup, ours: Call, with_numpy: Call, work: Work, rival: str) -> Contest:
    def peers() -> Iterator[Peer]:
        if rival == "numpy":
            yield Peer("numpy", with_numpy)
            return
        data = np.ones((work.read + work.written) // 2, np.uint8)
        yield Peer("numpy copy", data.copy)
        yield Peer("torch copy", load_torch(setup).from_numpy(data).clone)

    # NumPy rounds the rare tie to even.
    return Contest(ours, peers, work, 1e-3, expected=with_numpy)


def _qtype(kind: str, shape: Shape, axis: int | None) -> tuple[Any, Array, int]:
    """A quantized type, with its scale shaped for broadcasting and its zero point."""
    scale = np.linspace(0.008, 0.01, 1 if axis is None else shape[axis], dtype=np.float32)
    zero_point = 128 if kind == "quint8" else 0
    arguments = [float(scale[0]) if axis is None else scale, zero_point]
    qtype = getattr(megarray, kind)(*arguments[: 2 if zero_point else 1], axis=axis)
    return qtype, scale.reshape([-1 if a == axis else 1 for a in range(len(shape))]), zero_point


@case
def quantize(
    setup: Setup,
    shape: Shape,
    dtype: str,
    kind: str,
    *,
    axis: int | None = None,
    rival: str = "copy",
) -> Contest:
    x = setup.store(setup.random(shape, dtype))
    qtype, scale, zero_point = _qtype(kind, shape, axis)
    with_numpy = partial(to_levels, x, kind[1:], scale, zero_point)
    ours = partial(megarray.quantize, setup.give(x), qtype)
    work = Work(x.nbytes, x.size * np.dtype(kind[1:]).itemsize)
    return _contest(setup, ours, with_numpy, work, rival)


@case
def dequantize(
    setup: Setup, shape: Shape, kind: str, *, axis: int | None = None, rival: str = "copy"
) -> Contest:
    values = setup.store(setup.random(shape, kind[1:]))
    qtype, scale, zero_point = _qtype(kind, shape, axis)

    def with_numpy() -> Array:
        real = np.subtract(values, zero_point, dtype=np.float32)
        real *= scale
        return real

    ours = partial(megarray.dequantize, megarray.QuantizedArray(setup.give(values), qtype))
    return _contest(setup, ours, with_numpy, Work(values.nbytes, 4 * values.size), rival)


@case
def relayout(
    setup: Setup, shape: Shape, dtype: str, source: str, target: str, *, rival: str = "copy"
) -> Contest:
    """``shape`` is (N, C, H, W)."""
    x = setup.store(from_nchw(setup.random(shape, dtype), source))

    def with_numpy() -> Array:
        return np.array(
            from_nchw(to_nchw(x, source), target), order="C", copy=source not in PACK or None
        )

    ours = partial(megarray.relayout, setup.give(x), source, target)
    return _contest(setup, ours, with_numpy, Work(x.nbytes, x.nbytes), rival)


@case
def choose_qtype(setup: Setup, shape: Shape, dtype: str, *, axis: int | None = None) -> Contest:
    x = setup.store(setup.random(shape, dtype))
    data, others = setup.give(x), tuple(a for a in range(x.ndim) if a != axis)

    def with_numpy() -> Array:
        return np.maximum(x.max(others), -x.min(others)).astype(np.float32) / 127

    def ours() -> Array:
        return megarray.choose_qtype(data, axis=axis).scale

    return _contest(setup, ours, with_numpy, Work(x.nbytes), "numpy")


def draw_case(draw: Draw) -> Case:
    formats = ("NCHW", "NHWC", "NCHW", "NHWC", *PACK)
    source = draw.pick(*formats)
    target = draw.pick(*(format for format in formats if format != source))
    pack = max(PACK.get(source, 1), PACK.get(target, 1))
    c = pack * draw.between(1, 256 / pack)
    n, h, w = draw.images(draw.elements(3e6) / c)
    shape, axis = (n, c, h, w), draw.pick(None, None, 1, 3)
    kind, real = draw.pick("qint8", "quint8", "qint32"), draw.pick("float32", "float16", "float64")
    return draw.pick(
        quantize(shape, real, kind, axis=axis, rival="numpy"),
        choose_qtype(shape, real, axis=axis),
        dequantize(shape, kind, axis=axis, rival="numpy"),
        relayout(shape, draw.pick(real, "uint8"), source, target, rival="numpy"),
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
