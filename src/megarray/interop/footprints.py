"""The bytes that an array covers, on any device."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from megarray.arrays import Array, Shape
from megarray.strides import dense_strides

# NumPy decides any two ordinary views well within this, and else takes them to overlap.
MAX_OVERLAP_WORK: Any = 1 << 16


@dataclass(frozen=True)
class Footprint:
    """NumPy can compare two of these, but must never read one: the address may be a GPU's."""

    address: int
    shape: Shape
    strides: Shape
    itemsize: int

    @staticmethod
    def of(x: Array, address: int) -> "Footprint":
        return Footprint(address, x.shape, x.strides, x.dtype.itemsize)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"|V{self.itemsize}"}
        return {"version": 3, "data": (self.address, True), **layout}

    def is_dense(self, alignment: int | None) -> bool:
        """Whether it is in C order, and starts on ``alignment`` or else on a whole element."""
        pairs = zip(self.shape, self.strides, dense_strides(self.shape, self.itemsize), strict=True)
        in_order = all(size == 1 or stride == dense for size, stride, dense in pairs)
        return in_order and self.address % (alignment or self.itemsize) == 0

    def overlaps(self, other: "Footprint") -> bool:
        if 0 in self.shape or 0 in other.shape:
            return False
        return bool(np.may_share_memory(self, other, MAX_OVERLAP_WORK))

    def overlaps_itself(self) -> bool:
        """Two indices of one byte first differ on some axis, where one may be taken for 0."""
        if 0 in self.shape or self.is_dense(1):
            return False
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            inner, strides = self.shape[axis + 1 :], self.strides[axis:]
            first = Footprint(self.address, (1, *inner), strides, self.itemsize)
            if first.overlaps(
                Footprint(self.address + stride, (size - 1, *inner), strides, self.itemsize)
            ):
                return True
        return False
