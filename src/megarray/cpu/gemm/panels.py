"""The right operand as panels: how it is cut, and packing it, ahead of a product or within it."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from megarray.arrays import Array, DType
from megarray.cpu.common.buffers import CACHE_LINE, aligned_empty
from megarray.cpu.gemm.arithmetic import UINT8, Arithmetic, panel_registers
from megarray.cpu.gemm.microkernel import multiply
from megarray.cpu.gemm.numbers import Numbers
from megarray.cpu.gemm.packing import pack_columns, pack_rows
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, Launch, traced_quickly
from megarray.cpu.targets import current_target
from megarray.plans.products import Factor, ProductPlan
from megarray.sizes import ceil_div, even_part

WIDEST_PANEL = 64  # columns


class Matrices(NamedTuple):
    """So many ``stacked`` C-contiguous matrices. Each of ``groups`` has its own output channels."""

    stacked: int
    groups: int
    depth: int
    columns: int
    transposed: bool  # stored as (columns, depth)


def panel_numbers(arithmetic: Arithmetic, columns: int) -> dict[str, int]:
    """Cut ``columns`` into panels of about equal width, and compile their microkernels."""
    target = current_target()
    lanes = target.vector_bytes // arithmetic.lane.itemsize
    width = even_part(columns, panel_registers(target) // arithmetic.limbs * lanes, lanes)
    usual, last = (
        ceil_div(count, lanes) * arithmetic.limbs for count in (width, (columns - 1) % width + 1)
    )
    return {
        "columns": columns,
        "panels": ceil_div(columns, width),
        "panel_columns": width,
        "pitch": usual * target.vector_bytes,
        "last_pitch": last * target.vector_bytes,
        "multiply": multiply.address(arithmetic, usual),
        "last_multiply": multiply.address(arithmetic, last),
    }


class Panel:
    """One panel of one matrix, in a kernel that is bound to ``panel_numbers``."""

    def __init__(self, xp: Lanes, n: Numbers, matrix: Value, group: Value, number: Value) -> None:
        is_last = number == n.panels - 1
        self.matrix, self.first = matrix, number * n.panel_columns
        self.channel = group * n.columns + self.first
        self.columns = xp.minimum(n.panel_columns, n.columns - self.first)
        self.pitch = xp.where(is_last, n.last_pitch, n.pitch)
        self.multiply = xp.where(is_last, n.last_multiply, n.multiply)
        self.place = matrix * n.panels + number  # among all packed panels


def pack_chunk(
    xp: Lanes, n: Numbers, out: Pointer, source: Pointer, zeros: Pointer, panel: Panel, chunk: Value
) -> None:
    """Pack part of a panel's depth, in a kernel that is bound to ``Packer.numbers``."""
    first = chunk * n.chunk_depth
    start = panel.matrix * n.matrix_bytes + panel.first * n.column_bytes + first * n.depth_bytes
    pack_rows(
        xp,
        n.pack,
        panel=out,
        pitch=panel.pitch,
        source=source + start,
        stride=n.pack_stride,
        columns=panel.columns,
        depth=xp.minimum(n.chunk_depth, n.depth - first),
        zeros=zeros + panel.channel * n.zero_step,
        left_zero=n.left_zero,
    )


@traced_quickly
def pack_all(xp: Lanes, call: Call) -> None:
    n, (packed, source, zeros) = Numbers(call), (call.array(i, UINT8) for i in range(3))
    with call.tasks() as task:
        place = task // n.chunks
        matrix = place // n.panels
        panel = Panel(xp, n, matrix, matrix % n.groups, place % n.panels)
        pack_chunk(xp, n, packed + task * n.chunk_bytes, source, zeros, panel, task % n.chunks)


def zero_points(factor: Factor, dtype: DType, offset: int = 0) -> Array:
    """Each column's zero point plus ``offset``, or the one of all; readable a panel further."""
    zeros = np.atleast_1d(factor.zero_point) + offset
    return np.concatenate([zeros, np.full(WIDEST_PANEL, zeros[-1])]).astype(dtype)


class Packer:
    """Packs ``matrices`` as (matrix, panel, chunk of depth, word, column)."""

    def __init__(
        self, plan: ProductPlan, arithmetic: Arithmetic, matrices: Matrices, threads: int
    ) -> None:
        count, groups, depth, columns, transposed = matrices
        dtype, numbers = plan.right.dtype, panel_numbers(arithmetic, columns)
        words = ceil_div(depth, arithmetic.word)
        square = current_target().vector_bytes // arithmetic.lane.itemsize
        chunk_words = even_part(words, arithmetic.chunk_words, square)
        chunks = ceil_div(words, chunk_words)
        chunk_bytes = (chunk_words + arithmetic.keeps_zero_points) * numbers["pitch"]
        left_zero = arithmetic.kept_zero(plan.left)
        self.zeros = zero_points(plan.right, dtype)
        self.numbers = numbers | {
            "groups": groups,
            "depth": depth,
            "words": words,
            "chunks": chunks,
            "chunk_words": chunk_words,
            "chunk_depth": chunk_words * arithmetic.word,
            "chunk_bytes": chunk_bytes,
            "matrix_bytes": depth * columns * dtype.itemsize,
            "column_bytes": (depth if transposed else 1) * dtype.itemsize,
            "depth_bytes": (1 if transposed else columns) * dtype.itemsize,
            "pack_stride": (depth if transposed else columns) * dtype.itemsize,
            "pack": (pack_columns if transposed else pack_rows).address(arithmetic, dtype),
            "zero_step": isinstance(plan.right.zero_point, tuple) * dtype.itemsize,
            "left_zero": left_zero,
        }
        tasks = count * numbers["panels"] * chunks
        self.nbytes = tasks * chunk_bytes
        self.key = repr((arithmetic, matrices, left_zero))
        self._launch: Callable[[], Launch] = cache(
            lambda: pack_all().bind(
                tasks=tasks, nanoseconds=self.nbytes / 30, threads=threads, **self.numbers
            )
        )

    def __call__(self, values: Array) -> Array:
        """All panels of the C-contiguous ``values``."""
        packed = aligned_empty((self.nbytes + 4 * CACHE_LINE,), UINT8)
        self._launch()(packed, values, self.zeros)
        return packed
