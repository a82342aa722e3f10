"""The parameters and the variant of ``direct``'s kernel. Sizes count elements."""

from typing import Generic, NamedTuple

from megarray.arrays import DType
from megarray.cpu.common.sliding import AxisParams
from megarray.cpu.jit import Int
from megarray.cpu.weight_grad.splits import Cut


class Strides(NamedTuple, Generic[Int]):
    """Those of a stored operand, and the routine that transposes it, if any."""

    image: Int
    channel: Int
    row: Int
    pixel: Int
    transpose: Int
    ahead: Int  # The next block is so far on.


class ResultStrides(NamedTuple, Generic[Int]):
    split: Int
    output: Int
    input: Int
    tap: Int


class DirectBuffers(NamedTuple, Generic[Int]):
    zeros: Int  # These stand in for a row of the padding.
    images: Int
    grads: Int
    sums: Int


class DirectParams(NamedTuple, Generic[Int]):
    rows: AxisParams[Int]
    cols: AxisParams[Int]
    images: Strides[Int]
    grads: Strides[Int]
    out: ResultStrides[Int]
    groups: Int
    inputs: Int  # A group has so many, as it has ``outputs``.
    outputs: Int
    group_vectors: Int  # A group takes so many vectors, or shares one.
    blocks: Cut[Int]
    vectors: Cut[Int]
    vector_sums: Int  # Each vector has so many sums.
    grad_pitch: Int  # A transposed pixel of the gradient has so many elements.
    buffers: DirectBuffers[Int]


class DirectVariant(NamedTuple):
    images: DType
    grads: DType
    total: DType
    out: DType
    planar: bool
    groups: int  # So many share a vector.
    picks: tuple[int, ...]  # Each lane's gradient lies so many channels after the first lane's.
    height: int  # A tile has so many rows of taps, and ``width`` columns.
    width: int
    fresh: int  # So many of those columns are new at each pixel.
    fresh_rows: int  # So many of those rows are new at each row of pixels.
