"""Plans of the block DCT and its inverse."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from megarray.arrays import INT64, Array, DType
from megarray.plans.base import Plan
from megarray.plans.encoding import compute_dtype_of


class BlockPlan(Plan):
    dtype: DType  # of the operand
    batch: int
    channels: int  # The image has so many.
    block_rows: int
    block_cols: int
    block: int
    # The mask: for each image channel, its coefficient numbers in order. None selects all.
    selection: tuple[tuple[int, ...], ...] | None

    @property
    def compute_dtype(self) -> DType:
        return compute_dtype_of(self.dtype, self.out_dtype)

    @property
    def selected(self) -> Array:
        """For each coefficient channel, ``image channel * block**2 + coefficient number``."""
        area = self.block**2
        if self.selection is None:
            return np.arange(self.channels * area, dtype=INT64)
        return np.array([c * area + k for c, own in enumerate(self.selection) for k in own], INT64)

    def of_channels(self, cut: slice) -> Self:
        """The plan for some of the image's channels. Its ``out_shape`` means nothing."""
        selection = None if self.selection is None else self.selection[cut]
        return replace(self, channels=cut.stop - cut.start, selection=selection)

    @property
    def offsets(self) -> Sequence[int]:
        """Where each image channel's coefficient channels begin, and where the last end."""
        if self.selection is None:
            return range(0, (self.channels + 1) * self.block**2, self.block**2)
        return [0, *itertools.accumulate(map(len, self.selection))]


class DctPlan(BlockPlan):
    """Operand: NCHW images."""

    family: ClassVar[str] = "dct"
    pack: int  # 1 for NCHW output, 4 for NCHW4


class InverseDctPlan(BlockPlan):
    """Operand: NCHW coefficients. Of a coefficient that the mask repeats, the first counts."""

    family: ClassVar[str] = "idct"

    @property
    def is_empty(self) -> bool:
        return 0 in self.out_shape or (self.selection is not None and not any(self.selection))

    @property
    def origins(self) -> Array:
        """The inverse of ``selected``: the channel that holds each coefficient, or -1."""
        origins = np.full(self.channels * self.block**2, -1, INT64)
        positions, first = np.unique(self.selected, return_index=True)
        origins[positions] = first
        return origins
