"""The parameters of direct convolution's kernel. Sizes count words."""

from typing import Generic, NamedTuple

from megarray.cpu.common.sliding import ImageParams
from megarray.cpu.conv.direct.variant import Sizes
from megarray.cpu.jit import Int


class StagedTile(NamedTuple, Generic[Int]):
    pitch: Int
    plane_pitch: Int
    reach: Int  # A row has so many more pixels than its windows step over.
    extra_rows: Int


class DirectParams(NamedTuple, Generic[Int]):
    image: ImageParams[Int]
    sizes: Sizes[Int]
    staged: StagedTile[Int]
    plane_size: Int
    scratch_words: Int
    tap_count: Int
    weight_pitch: Int
    by_pixel: Int
    full_series: Int  # So many series of rows are whole, and the rest have one row fewer.
    advance: Int  # Each strip starts so many channels after the last.
    prefetches: Int
    out_prefetch_distance: Int
