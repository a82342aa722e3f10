"""Plans of the block DCT and its inverse."""

from dataclasses import dataclass
from typing import ClassVar

from megarray.arrays import DType
from megarray.plans.base import Plan
from megarray.plans.encoding import real_dtype


@dataclass(frozen=True)
class BlockPlan(Plan):
    dtype: DType  # of the operand
    batch: int
    channels: int  # of the image
    block_rows: int
    block_cols: int
    block: int
    # The mask: for each image channel, its coefficient numbers in order. None selects all.
    selection: tuple[tuple[int, ...], ...] | None

    @property
    def real(self) -> DType:
        return real_dtype(self.dtype, self.out_dtype)

    @property
    def selected(self) -> list[int]:
        """For each coefficient channel, ``image channel * block**2 + coefficient number``."""
        area = self.block**2
        if self.selection is None:
            return list(range(self.channels * area))
        return [c * area + k for c, numbers in enumerate(self.selection) for k in numbers]


@dataclass(frozen=True)
class DctPlan(BlockPlan):
    """Operand: NCHW images."""

    family: ClassVar[str] = "dct"
    pack: int  # 1 for NCHW output, 4 for NCHW4


@dataclass(frozen=True)
class InverseDctPlan(BlockPlan):
    """Operand: NCHW coefficients. Of a coefficient that the mask repeats, the first counts."""

    family: ClassVar[str] = "idct"

    @property
    def is_empty(self) -> bool:
        return 0 in self.out_shape or (self.selection is not None and not any(self.selection))

    @property
    def origins(self) -> list[int]:
        """The inverse of ``selected``: the channel that holds each coefficient, or -1."""
        origins = [-1] * (self.channels * self.block**2)
        for channel, position in reversed(list(enumerate(self.selected))):
            origins[position] = channel
        return origins
