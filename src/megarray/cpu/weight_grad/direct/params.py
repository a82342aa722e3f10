"""The parameters of the direct kernel of a weight's gradient. Sizes count elements."""

from typing import Generic, NamedTuple

from megarray.cpu.common.sliding import AxisParams
from megarray.cpu.jit import Int
from megarray.cpu.weight_grad.splits import Cut


class Strides(NamedTuple, Generic[Int]):
    """Those of a stored operand, and the routine that stages it, if any."""

    image: Int
    channel: Int
    row: Int
    pixel: Int
    pitch: Int  # Its pixels are so far apart in scratch, if they go there.
    pack: Int
    ahead: Int  # What lies so far on is prefetched.


class ResultStrides(NamedTuple, Generic[Int]):
    split: Int
    group: Int
    lane: Int
    each_pass: Int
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
    channels: Int  # A group has so many along the lanes.
    passes: Int
    group_vectors: Int  # A group takes so many vectors, or shares one.
    blocks: Cut[Int]
    vectors: Cut[Int]
    vector_sums: Int  # Each vector has so many sums.
    buffers: DirectBuffers[Int]
