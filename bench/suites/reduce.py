"""reduce against NumPy and PyTorch."""

import math
from collections.abc import Iterator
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
    stored,
    zero_point,
)
from bench.peers import load_torch

Axes = tuple[int, ...]


def _numpy_call(x: Array, mode: str, axes: Axes) -> partial[Array]:
    if mode != "sum_sqr":
        return partial(getattr(x, "prod" if mode == "product" else mode), axes)
    every = list(range(x.ndim))
    kept = [axis for axis in every if axis not in axes]
    wide = x.dtype if x.dtype.kind == "f" else np.dtype("u8" if x.dtype.kind == "u" else "i8")
    return partial(np.einsum, x, every, x, every, kept, dtype=wide)


def _torch_peers(setup: Setup, x: Array, mode: str, axes: Axes) -> Iterator[Peer]:
    torch = load_torch(setup)
    tensor, floating = torch.from_numpy(x), x.dtype.kind == "f"
    if x.dtype.kind == "u" and x.itemsize > 1:
        return  # torch has few operators for these
    if mode == "sum_sqr" and floating:
        yield Peer("torch", lambda: torch.linalg.vector_norm(tensor, dim=axes).square_())
    elif mode == "product" and len(axes) == 1:
        yield Peer("torch", partial(tensor.prod, axes[0]))
    elif mode == "mean":
        yield Peer("torch", partial(tensor.mean, axes, dtype=None if floating else torch.float64))
    elif mode in ("sum", "min", "max"):
        yield Peer("torch", partial(getattr(tensor, mode if mode == "sum" else f"a{mode}"), axes))


def _values(setup: Setup, mode: str, shape: Axes, dtype: str, count: int) -> Array:
    if mode == "product" and dtype != "bool":  # factors that neither overflow nor vanish
        return np.where(noise(setup, shape, "bool"), 1 if dtype[0] == "u" else -1, 1).astype(dtype)
    if dtype in FLOATS:  # small enough for a float16 sum
        return setup.random(shape, dtype, min(1, 100 / count**0.5))
    return noise(setup, shape, dtype, None if dtype.endswith("8") else 30000)


def _finished(run: Call, mode: str, dtype: str, count: int, out_dtype: str | None) -> Array:
    """A peer's reduction of stored values, brought to the type of ours. Scales are 1."""
    total = np.asarray(run())
    if zero_point(dtype):
        total = total - np.float64(zero_point(dtype) * (count if mode == "sum" else 1))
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
    x = setup.store(_values(setup, mode, shape, dtype, count))

    def finished(run: Call) -> Call:
        converts = out_dtype or dtype in QUANTIZED
        return partial(_finished, run, mode, dtype, count, out_dtype) if converts else run

    def peers() -> Iterator[Peer]:
        for peer in *_torch_peers(setup, x, mode, axes), Peer("numpy", _numpy_call(x, mode, axes)):
            yield Peer(peer.name, finished(peer.run))

    def expected() -> Array:
        """The peers' float sums drift, so they cannot be the judge."""
        wide = x.astype(np.float64) if dtype in FLOATS else x
        total = np.asarray(finished(_numpy_call(wide, mode, axes))())
        return total.astype(dtype) if dtype in FLOATS and not out_dtype else total

    out_type = out_dtype and element_type(out_dtype, rounding="even")
    given = operand(setup, x, dtype, rounding="even")
    ours = partial(megarray.reduce, given, mode, axis, keepdims)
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
    ((350_000, 3), (0,)),
    ((350_000, 3), (1,)),
]
MODES = ("sum", "max", "mean", "sum", "min", "sum_sqr")
DTYPES = ("float32", "float16", "uint8", "int8")

SUITES = {
    "reduce": Suite(
        [
            reduce(MODES[(i + j) % len(MODES)], shape, dtype, axis=axis)
            for i, (shape, axis) in enumerate(PATTERNS)
            for j, dtype in enumerate(DTYPES)
        ],
        more=[
            reduce("max", (10_000_000,), "float32"),
            reduce("product", (2000, 2000), "float32", axis=(1,)),
            reduce("mean", (32, 3, 224, 224), "float32", axis=(0, 2, 3)),
            reduce("mean", (32, 224, 224, 3), "uint8", axis=(0, 1, 2)),
            reduce("sum", (3000, 3000), "float16", axis=(1,)),
            reduce("min", (5000, 5000), "int8", axis=(0,)),
            reduce("sum", (100_000_000,), "float32"),
            reduce("sum", (10_000, 10_000), "float32", axis=(0,)),
            reduce("sum", (100_000_000,), "uint8"),
        ],
        targets=[Target(3, 0.8)],
    )
}
