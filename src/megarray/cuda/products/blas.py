"""Batches of matrix products on cuBLAS, whose matrices are stored by columns."""

import itertools
from typing import Any, NamedTuple

import cupy
import numpy as np

from megarray.arrays import Array, DType
from megarray.cuda.arguments import narrow
from megarray.cuda.products.layouts import Layout, Loop, Sizes, loop, merged
from megarray.sizes import even_part

# The values of cudaDataType and cublasComputeType_t. No compute type here allows TF32.
DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "int8": 3, "int32": 10, "bfloat16": 14}
COMPUTE_TYPES = {"float32": 68, "float64": 70, "int32": 72}
AS_IS, TRANSPOSED = 0, 1
DEFAULT_ALGORITHM = -1
MAX_BATCH = 65535
MAX_SIDE = 1 << 20  # cuBLAS is reported to fail on a product of 2^27 rows.
ALIGNED_DEPTH = 16


class Reading(NamedTuple):
    """How cuBLAS reads one operand."""

    which: int  # 0 for the left one and 1 for the right
    operation: int
    leading: int


class Call(NamedTuple):
    """A function of cuBLAS, the offset in bytes of each matrix, and the arguments between those."""

    name: str
    head: tuple[int, ...]
    at_a: int
    after_a: tuple[int, ...]
    at_b: int
    after_b: tuple[int, ...]
    at_c: int
    after_c: tuple[int, ...]


def _reading(which: int, free: Loop, depth: Loop, is_first: bool) -> Reading:
    if depth.steps[which] == 1:
        leading, operation = max(free.steps[which], depth.size), TRANSPOSED if is_first else AS_IS
    else:
        leading, operation = max(depth.steps[which], free.size), AS_IS if is_first else TRANSPOSED
    return Reading(which, operation, narrow(leading))


def _calls(batch: list[Loop], starts: Array) -> tuple[tuple[int, ...], list[tuple[int, Any]]]:
    """The steps of the longest batch axis, and each call's count of matrices and offsets."""
    *outer, longest = [Loop(1, (0, 0, 0)), *sorted(batch)]
    steps = np.array([own.steps for own in (*outer, longest)], np.int64)
    indices = itertools.product(
        *(range(own.size) for own in outer), range(0, longest.size, MAX_BATCH)
    )
    return longest.steps, [
        (min(MAX_BATCH, longest.size - index[-1]), (starts + index @ steps).tolist())
        for index in indices
    ]


def _side(own: Loop) -> int:
    """The rows or columns of one call. Parts stay aligned."""
    return even_part(own.size, MAX_SIDE, ALIGNED_DEPTH)


class Gemm:
    """``out[..., m, n] = sum over k of left[..., m, k] * right[..., n, k]``.

    One of each array's two matrix axes must have step 1. No call of cuBLAS sums over more than
    ``max_depth``, as it may add all those terms one after another.
    """

    def __init__(
        self,
        dtype: DType,
        sum_dtype: DType,
        sizes: Sizes,
        *layouts: Layout,
        max_depth: int | None = None,
    ) -> None:
        m, n, k = (loop(sizes, axis, layouts) for axis in "mnk")
        batch = merged(loop(sizes, axis, layouts) for axis in sizes if axis not in ("m", "n", "k"))
        if batch and batch[-1].continues(m):
            m = m._replace(size=batch.pop().size * m.size)
        (first, rows), (second, columns) = ((1, n), (0, m)) if n.steps[2] == 1 else ((0, m), (1, n))
        a, b = _reading(first, rows, k, True), _reading(second, columns, k, False)
        leading = narrow(max(columns.steps[2], rows.size))
        depth = even_part(k.size, max_depth, ALIGNED_DEPTH) if max_depth else narrow(k.size)
        own_type, sum_type = DATA_TYPES[dtype.name], DATA_TYPES[sum_dtype.name]
        how = COMPUTE_TYPES[sum_dtype.name], DEFAULT_ALGORITHM
        self._scalars = np.array([1, 0], sum_dtype)  # The pointers name this memory.
        one, zero = (self._scalars[i:].ctypes.data for i in range(2))
        self._swaps, self._calls = a.which == 1, []
        loops, most = (rows, columns, k), (_side(rows), _side(columns), depth)
        cuts = (range(0, own.size, part) for own, part in zip(loops, most, strict=True))
        for corner in itertools.product(*cuts):
            shifts = np.array(corner) @ [own.steps for own in loops]
            steps, calls = _calls(batch, shifts + [layout.start for layout in layouts])
            sides = np.minimum(most, np.subtract([own.size for own in loops], corner)).tolist()
            for count, offsets in calls:
                is_batch = count > 1  # Only the batched function takes steps and a count.
                first_step, second_step, out_step = (
                    [steps[i]] * is_batch for i in (first, second, 2)
                )
                call = Call(
                    "gemmStridedBatchedEx" if is_batch else "gemmEx",
                    (a.operation, b.operation, *sides, one),
                    offsets[first] * dtype.itemsize,
                    (own_type, a.leading, *first_step),
                    offsets[second] * dtype.itemsize,
                    (own_type, b.leading, *second_step, one if corner[2] else zero),
                    offsets[2] * sum_dtype.itemsize,
                    (sum_type, leading, *out_step, *[count] * is_batch, *how),
                )
                self._calls.append(call)

    def __call__(self, left: Array, right: Array, out: Array) -> None:
        cublas, handle = cupy.cuda.cublas, cupy.cuda.get_cublas_handle()
        a, b, c = left.data.ptr, right.data.ptr, out.data.ptr
        if self._swaps:
            a, b = b, a
        for name, head, at_a, after_a, at_b, after_b, at_c, after_c in self._calls:
            getattr(cublas, name)(
                handle, *head, a + at_a, *after_a, b + at_b, *after_b, c + at_c, *after_c
            )
