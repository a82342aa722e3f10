"""reduce against OpenCV, NumPy, PyTorch and ONNX Runtime."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap

import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Peer, Setup, Target, Work, case, grouped
from bench.draw import Draw
from bench.elements import (
    FLOATS,
    INTEGERS,
    QUANTIZED,
    element_type,
    noise,
    operand,
    rounded,
    stored,
    zero_point,
)
from bench.suites.reduce_peers import Axes, numpy_call, peer_calls

PEER_DRIFT = 0.02  # of the peers' float sums, some of which are taken one term after another
LONG_SUM = 1 << 22


def _values(
    setup: Setup, mode: str, shape: Axes, dtype: str, count: int, out_dtype: str | None
) -> Array:
    """Noise whose result fits its type."""
    if mode == "product" and dtype != "bool":  # factors that neither overflow nor vanish
        return np.where(noise(setup, shape, "bool"), 1 if dtype[0] == "u" else -1, 1).astype(dtype)
    if dtype in FLOATS:  # small enough for a float16 sum
        return setup.random(shape, dtype, min(1, 100 / count**0.5))
    bound = min(np.iinfo(stored(dtype)).max, 30000) if dtype != "bool" else 1
    if mode.startswith("sum"):
        narrow = out_dtype == "int32" or (dtype == "qint32" and not out_dtype)
        room = (2 ** (31 if narrow else 63) - 1) // count
        bound = min(bound, math.isqrt(room) if mode == "sum_sqr" else room)
    return noise(setup, shape, dtype, bound)


def _converted(total: Array, mode: str, dtype: str, count: int, out_dtype: str | None) -> Array:
    """A reduction of stored values, in the type of ours. Scales are 1. A mean comes as a sum."""
    total = np.asarray(total)
    if zero_point(dtype):
        total = total - np.float64(zero_point(dtype) * (count if mode in ("sum", "mean") else 1))
    if mode == "mean":
        total = np.divide(total, count, dtype=np.float64)
    out = out_dtype or ("qint32" if mode == "sum" else dtype)
    return rounded(total.astype(np.float64), out) if out in QUANTIZED else total.astype(out)


@case
def reduce(
    setup: Setup,
    mode: str,
    shape: tuple[int, ...],
    dtype: str,
    *,
    axis: Axes | None = None,
    keepdims: bool = False,
    out_dtype: str | None = None,
) -> Contest:
    axes = axis or tuple(range(len(shape)))
    count = math.prod(shape[a] for a in axes)
    x = setup.store(_values(setup, mode, shape, dtype, count, out_dtype))
    converts = out_dtype or dtype in QUANTIZED
    peer_mode = "sum" if converts and mode == "mean" else mode

    def finished(run: Call) -> Call:
        return (lambda: _converted(run(), mode, dtype, count, out_dtype)) if converts else run

    def as_ours(result: Array) -> Array:
        """The peers may keep a wider float type."""
        return np.asarray(result, dtype if dtype in FLOATS and not out_dtype else None)

    def peer(name: str, run: Call, view: Callable[[Array], Array]) -> Peer:
        # A peer's drift could change a rounded float, so such a peer only sets a time.
        rounds = dtype in FLOATS and out_dtype and out_dtype not in FLOATS
        drift = PEER_DRIFT if dtype in FLOATS and mode not in ("min", "max") else 1e-6
        # So does one that may add so many float32 terms in turn that the total stops growing.
        rounds = rounds or (dtype in FLOATS and count > LONG_SUM)
        return Peer(name, finished(run), lambda r: as_ours(view(r)), None if rounds else drift)

    def peers() -> Iterator[Peer]:
        return starmap(peer, peer_calls(setup, x, peer_mode, axes))

    def expected() -> Array:
        wide = x.astype(np.float64) if dtype in FLOATS else x
        return as_ours(finished(numpy_call(wide, peer_mode, axes))())

    out_type = out_dtype and element_type(out_dtype, rounding="even")
    given = operand(setup, x, dtype, rounding="even")
    ours = partial(megarray.reduce, given, mode, axis, keepdims=keepdims)
    if out_dtype:
        ours = partial(ours, out_dtype=out_type)
    widened = x.dtype.kind != "f" and mode not in ("min", "max")
    itemsize = stored(out_dtype).itemsize if out_dtype else 8 if widened else x.itemsize
    # Sums of signed noise mostly cancel, which magnifies their round-off.
    close = {"float16": 1e-2, "float32": 1e-4}
    tolerance = max(close.get(name, 1e-10) for name in (dtype, out_dtype or dtype))
    return Contest(ours, peers, Work(x.nbytes, x.size // count * itemsize), tolerance, expected)


def draw_case(draw: Draw) -> Case:
    left, shape = draw.elements(1e7), []
    for _ in range(draw.pick(0, 1, 1, 2, 3)):
        shape.append(draw.between(1, left**0.7))
        left //= shape[-1]
    shape.insert(draw.pick(0, len(shape)), left)
    dtype = draw.pick(*FLOATS, *INTEGERS, "bool", draw.pick(*QUANTIZED), draw.pick(*QUANTIZED))
    modes = ("sum", "mean", "min", "max") + ("sum", "sum_sqr", "product") * (dtype not in QUANTIZED)
    return reduce(
        draw.pick(*modes),
        tuple(shape),
        dtype,
        axis=tuple(axis for axis in range(len(shape)) if draw.one_in(2)) or None,
        keepdims=draw.one_in(3),
        out_dtype=draw.pick("float32", "float64", "int32", "qint8") if draw.one_in(4) else None,
    )


PATTERNS: list[tuple[tuple[int, ...], Axes | None]] = [
    ((1_000_000,), None),
    ((1000, 1000), (0,)),
    ((4000, 250), (1,)),
    ((8, 64, 56, 56), (0, 2, 3)),
    ((8, 56, 56, 64), (0, 1, 2)),
    ((480, 720, 3), (0, 1)),
]
DTYPES = ("uint8", "int8", "uint16", "float16", "float32")


def _cases(dtype: str, mode: str) -> list[Case]:
    """About a million elements, which the last level of cache holds."""
    return [reduce(mode, shape, dtype, axis=axis) for shape, axis in PATTERNS]


def _large(dtype: str) -> list[Case]:
    return [
        reduce("sum", (100_000_000,), dtype),
        reduce("sum", (10_000, 10_000), dtype, axis=(0,)),
        reduce("mean", (16, 1080, 1920, 3), dtype, axis=(0, 1, 2)),
        reduce("mean", (16, 3, 1080, 1920), dtype, axis=(0, 2, 3)),
    ]


QUICK = {
    **{f"{dtype} sum, mean": _cases(dtype, "sum") for dtype in DTYPES},
    **{f"{dtype} max": _cases(dtype, "max") for dtype in DTYPES},
    "across a pixel": [
        reduce(mode, (480, 720, 3), dtype, axis=(2,))
        for dtype in ("uint8", "float32")
        for mode in ("sum", "max")
    ],
}
MORE = {
    **{f"{dtype} sum, mean": _cases(dtype, "mean") for dtype in DTYPES},
    **{f"{dtype} large": _large(dtype) for dtype in ("uint8", "float32")},
    "sum_sqr, product": [
        *_cases("uint8", "sum_sqr"),
        *_cases("float32", "sum_sqr"),
        reduce("product", (2000, 2000), "float32", axis=(1,)),
    ],
}
SUITES = {"reduce": grouped(QUICK, Target(3, 0.8), more=MORE)}
