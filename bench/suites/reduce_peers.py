"""One reduction in each library, in every way that someone who knows it well might choose.

OpenCV and BLAS reduce matrices. For them the array is read as a matrix in the order of its memory,
and NumPy reduces whichever axes are left in the far smaller result.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from bench.case import Array, Call, Setup
from bench.peers import Graph, load_opencv, load_torch

Axes = tuple[int, ...]
Way = tuple[str, Callable[[Array], Any]]  # a name, and what it does to a matrix

MOST_CHANNELS = 4  # of OpenCV's whole-image functions
MOST_CALLS = 256  # in a Python loop over a leading axis
FOLDED_WIDTH = 2048  # narrow rows are joined up to this many elements, so that they fill registers
ONNX_NAMES = {"sum_sqr": "SumSquare", "product": "Prod"}


def numpy_call(x: Array, mode: str, axes: Axes) -> partial[Array]:
    """NumPy's own reduction. Summed in float16, long sums would stop growing."""
    wide = np.promote_types(x.dtype, "f4") if x.dtype.kind == "f" else None
    if mode == "sum_sqr":
        every = list(range(x.ndim))
        kept = [axis for axis in every if axis not in axes]
        wide = wide or np.dtype("u8" if x.dtype.kind == "u" else "i8")
        return partial(np.einsum, x, every, x, every, kept, dtype=wide)
    call = partial(getattr(x, "prod" if mode == "product" else mode), axes)
    return partial(call, dtype=wide) if x.dtype == np.float16 and mode == "sum" else call


def _torch_calls(setup: Setup, x: Array, mode: str, axes: Axes) -> Iterator[Call]:
    torch = load_torch(setup)
    tensor, floating = torch.from_numpy(x), x.dtype.kind == "f"
    if x.dtype.kind == "u" and x.itemsize > 1:
        return  # torch has few operators for these
    if mode == "sum_sqr" and floating:
        yield lambda: torch.linalg.vector_norm(tensor, dim=axes).square_()
    elif mode == "product" and len(axes) == 1:
        yield partial(tensor.prod, axes[0])
    elif mode == "mean":
        yield partial(tensor.mean, axes, dtype=None if floating else torch.float64)
    elif mode in ("sum", "min", "max"):
        yield partial(getattr(tensor, mode if mode == "sum" else f"a{mode}"), axes)


def _onnx_calls(setup: Setup, x: Array, mode: str, axes: Axes) -> Iterator[Call]:
    if x.dtype in ("f4", "f8") or (x.dtype in ("u1", "i1", "i4") and mode in ("min", "max")):
        graph, kind = Graph(), f"Reduce{ONNX_NAMES.get(mode, mode.title())}"
        graph.node(kind, graph.value(x, constant=False), graph.value(np.array(axes)), keepdims=0)
        yield from (peer.run for peer in graph.peers(setup))


def _accumulators(dtype: np.dtype[Any], count: int, power: int = 1) -> list[str]:
    """The types, narrowest first, in which ``count`` terms add up as well as in ours."""
    if dtype.kind == "f":
        return [np.promote_types(dtype, "f4").name]
    largest = count * 2 ** (8 * dtype.itemsize * power)
    bits = {"int16": 15, "int32": 31, "float32": 24, "float64": 53}
    return [name for name in bits if largest <= 2 ** bits[name]]


def _whole_image(cv2: Any, mode: str, image: Array) -> Any:
    """One result for each channel. Extremes and norms take one channel only."""
    if mode in ("min", "max"):
        return cv2.minMaxLoc(image)[mode == "max"]
    if mode == "sum_sqr" and image.ndim == 2:
        return cv2.norm(image, cv2.NORM_L2SQR)
    if mode == "sum_sqr":
        mean, deviation = cv2.meanStdDev(image)
        return (mean**2 + deviation**2) * image.shape[1]
    totals = (cv2.mean if mode == "mean" else cv2.sumElems)(image)
    return totals[0] if image.ndim == 2 else totals[: image.shape[2]]


def _across_planes(mode: str, total: str, split: Callable[[Array], Any], matrix: Array) -> Array:
    """Reduce short rows by combining their columns as whole arrays."""
    planes = split(matrix)
    if mode in ("min", "max"):
        return reduce(np.minimum if mode == "min" else np.maximum, planes)
    out = np.add(planes[0], planes[1], dtype=total)
    for plane in planes[2:]:
        out += plane
    return out / len(planes) if mode == "mean" else out


def _opencv_ways(cv2: Any, mode: str, matrix: Array, dim: int) -> Iterator[Way]:
    (rows, columns), dtype = matrix.shape, matrix.dtype
    if mode == "product" or dtype in ("i8", "u8"):  # its binding truncates int64 to int32
        return
    whole = partial(_whole_image, cv2, mode)
    if dim == 1 and rows == 1:
        yield "opencv", whole
    elif dim == 1 and rows <= MOST_CALLS:
        yield "opencv rows", lambda m: [whole(row) for row in m[:, None]]
    elif dim == 0 and columns <= MOST_CHANNELS and mode not in ("min", "max"):
        yield "opencv channels", lambda m: whole(m[None])
    if dtype in ("f2", "u4"):
        return
    kind = getattr(cv2, "REDUCE_" + {"mean": "AVG", "sum_sqr": "SUM2"}.get(mode, mode.upper()))
    depths = {"int32": cv2.CV_32S, "float32": cv2.CV_32F, "float64": cv2.CV_64F}
    if mode == "mean" or dtype.itemsize > 1:  # it would round a mean, and has no such kernel
        del depths["int32"]
    exact = _accumulators(dtype, matrix.shape[dim], 2 if mode == "sum_sqr" else 1)
    if dtype.itemsize == 1:  # bytes are summed in int32, whatever the result's type
        exact = ["int32", "float32"] if "int32" in exact else []
    usable = [-1] if mode in ("min", "max") else [depths[name] for name in exact if name in depths]
    if usable:
        yield "opencv reduce", partial(cv2.reduce, dim=dim, rtype=kind, dtype=usable[0])


def _short_row_ways(cv2: Any, mode: str, matrix: Array) -> Iterator[Way]:
    totals = _accumulators(matrix.dtype, matrix.shape[1])
    if mode in ("sum", "mean", "min", "max") and totals:
        across = partial(_across_planes, mode, totals[0])
        yield "numpy columns", partial(across, np.transpose)
        yield "opencv split", partial(across, lambda m: cv2.split(m[None]))


def _blas_ways(mode: str, matrix: Array, dim: int) -> Iterator[Way]:
    if matrix.dtype not in ("f4", "f8"):
        return
    count = matrix.shape[dim]
    if mode == "sum_sqr" and dim == 1:
        yield "numpy blas", lambda m: np.vecdot(m, m)
    elif mode in ("sum", "mean") and matrix.size > count:
        weights = np.full(count, 1 / count if mode == "mean" else 1, matrix.dtype)
        yield "numpy blas", (lambda m: m @ weights) if dim else (lambda m: weights @ m)


def _ways(setup: Setup, mode: str, matrix: Array, dim: int, *, folded: bool) -> Iterator[Way]:
    cv2 = load_opencv(setup)
    yield from _opencv_ways(cv2, mode, matrix, dim)
    yield from _blas_ways(mode, matrix, dim)
    if folded:
        yield "numpy", lambda m: numpy_call(m, mode, (0,))()
    if folded and matrix.dtype == np.float16 and mode in ("min", "max"):  # only it has a kernel
        torch = load_torch(setup)
        yield "torch", lambda m: getattr(torch.from_numpy(m), f"a{mode}")(0).numpy()
    if dim == 1 and matrix.shape[1] <= MOST_CHANNELS:
        yield from _short_row_ways(cv2, mode, matrix)


def _staged_calls(
    setup: Setup, x: Array, mode: str, runs: list[tuple[int, bool]], *, folded: bool = False
) -> Iterator[tuple[str, Call]]:
    """``runs`` has the sizes that ``x`` is reshaped to, and whether each is reduced."""
    sizes, reduced = map(list, zip(*runs, strict=True))
    first = len(runs) - 1 if reduced[-1] else reduced.index(True)
    outer, inner = math.prod(sizes[:first]), math.prod(sizes[first + 1 :])
    dim = int(inner == 1)
    shape = (1, outer, sizes[first]) if dim else (outer, sizes[first], inner)
    if shape[0] > MOST_CALLS:
        return
    del sizes[first], reduced[first]
    left = tuple(np.flatnonzero(reduced).tolist())
    combine = getattr(np, {"sum_sqr": "sum", "product": "prod"}.get(mode, mode))

    def run(way: Callable[[Array], Any]) -> Array:
        parts = [way(matrix) for matrix in x.reshape(shape)]  # a strided array is copied here
        total = parts[0] if len(parts) == 1 else parts
        if not left:
            return total
        total = np.reshape(total, sizes)
        widens = mode not in ("min", "max") and total.dtype.kind == "f"
        return combine(total, left, dtype=np.float64) if widens else combine(total, left)

    matrix = x.reshape(shape)[0]
    is_one_call = x.flags.c_contiguous and shape[0] == 1 and not left
    for name, way in _ways(setup, mode, matrix, dim, folded=folded):
        yield (
            f"{name} folded" if folded else name,
            (partial(way, matrix) if is_one_call else partial(run, way)),
        )


def _matrix_calls(setup: Setup, x: Array, mode: str, axes: Axes) -> Iterator[tuple[str, Call]]:
    """``x`` has its axes in the order of its memory."""
    long = [axis for axis in range(x.ndim) if x.shape[axis] > 1]
    runs = [
        (math.prod(x.shape[axis] for axis in group), is_reduced)
        for is_reduced, group in itertools.groupby(long, axes.__contains__)
    ]
    if not any(is_reduced for _, is_reduced in runs):
        return
    yield from _staged_calls(setup, x, mode, runs)
    if len(runs) == 2 and runs[0][1]:
        (rows, _), kept = runs
        most = min(FOLDED_WIDTH // kept[0], rows // 2)
        if joined := max((n for n in range(2, most + 1) if rows % n == 0), default=0):
            runs = [(rows // joined, True), (joined, True), kept]
            yield from _staged_calls(setup, x, mode, runs, folded=True)


def peer_calls(
    setup: Setup, x: Array, mode: str, axes: Axes
) -> Iterator[tuple[str, Call, Callable[[Any], Array]]]:
    """Each peer's name, its call, and what gives its result our order of axes."""
    yield "numpy", numpy_call(x, mode, axes), np.asarray
    for name, calls in ("torch", _torch_calls), ("onnxruntime", _onnx_calls):
        yield from ((name, call, np.asarray) for call in calls(setup, x, mode, axes))

    order = sorted(range(x.ndim), key=lambda axis: -x.strides[axis])
    kept = [axis for axis in order if axis not in axes]
    moved = tuple(map(order.index, axes))

    def in_our_order(result: Any) -> Array:
        return np.reshape(result, [x.shape[axis] for axis in kept]).transpose(np.argsort(kept))

    numbers = x.view(np.uint8) if x.dtype == bool else x
    for name, call in _matrix_calls(setup, numbers.transpose(order), mode, moved):
        yield name, call, in_our_order
