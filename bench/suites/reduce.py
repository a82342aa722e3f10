"""reduce against NumPy and PyTorch."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Suite, Target, Work, case
from bench.draw import Draw
from bench.peers import load_torch

Axes = tuple[int, ...]


def _numpy_call(x: Array, mode: str, axes: Axes) -> partial[Array]:
    if mode != "sum_sqr":
        return partial(getattr(x, "prod" if mode == "product" else mode), axes)
    every = list(range(x.ndim))
    kept = [axis for axis in every if axis not in axes]
    wide = x.dtype if x.dtype.kind == "f" else np.dtype(f"{x.dtype.kind}8")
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


@case
def reduce(
    setup: Setup,
    mode: str,
    shape: tuple[int, ...],
    dtype: str,
    *,
    axis: Axes | None = None,
    quantized: bool = False,
) -> Contest:
    axes = axis or tuple(range(len(shape)))
    count = math.prod(shape[a] for a in axes)
    if mode == "product":  # factors that neither overflow nor vanish
        values = np.where(setup.random(shape, "int8") < 0, -1, 1).astype(dtype)
    elif np.dtype(dtype).kind == "f":  # small enough for a float16 sum
        values = setup.random(shape, dtype, min(1, 100 / count**0.5))
    else:
        values = setup.random(shape, dtype, None if dtype.endswith("8") else 30000)
    x = setup.store(values)

    def peers() -> Iterator[Peer]:
        yield from _torch_peers(setup, x, mode, axes)
        yield Peer("numpy", _numpy_call(x, mode, axes))

    def expected() -> Array:
        """The peers' float sums drift, so they cannot be the judge."""
        if x.dtype.kind != "f":
            return _numpy_call(x, mode, axes)()
        return np.asarray(_numpy_call(x.astype(np.float64), mode, axes)()).astype(dtype)

    given = (
        megarray.QuantizedArray(setup.give(x), megarray.qint8(1)) if quantized else setup.give(x)
    )
    ours = partial(megarray.reduce, given, mode, axis)
    widened = x.dtype.kind != "f" and mode not in ("min", "max")
    work = Work(x.nbytes, x.size // count * (8 if widened else x.itemsize))
    # Sums of signed noise mostly cancel, which magnifies their round-off.
    tolerance = {"float16": 1e-2, "float32": 1e-4}.get(dtype, 1e-10)
    return Contest(ours, peers, work, tolerance, expected)


def draw_case(draw: Draw) -> Case:
    left, shape = draw.elements(1e7), []
    for _ in range(draw.pick(0, 1, 1, 2, 3)):
        shape.append(draw.between(1, left**0.7))
        left //= shape[-1]
    shape.insert(draw.pick(0, len(shape)), left)
    axes = tuple(axis for axis in range(len(shape)) if draw.one_in(2))
    if draw.one_in(10):
        mode = draw.pick("sum", "min", "max")
        return reduce(mode, tuple(shape), "int8", axis=axes or None, quantized=True)
    return reduce(
        draw.pick("sum", "sum", "mean", "sum_sqr", "product", "min", "max"),
        tuple(shape),
        draw.pick(
            "float32",
            "float32",
            "float16",
            "float64",
            "uint8",
            "int8",
            "uint16",
            "int16",
            "int32",
            "int64",
        ),
        axis=axes or None,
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
