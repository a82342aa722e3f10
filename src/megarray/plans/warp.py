"""The plan of ``warp_affine``."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from megarray.plans.resampling import ResamplingPlan, Source

TAPS = {"nearest": 1, "linear": 2, "cubic": 4, "lanczos4": 8}
BORDERS = ("replicate", "reflect", "reflect_101", "wrap", "constant")


@dataclass(frozen=True)
class WarpPlan(ResamplingPlan):
    """Operands: matrices (small), indices (small, or None), and the sources.

    The matrices are (2, 3) or (K, 2, 3) of any real dtype; with ``shared_matrix`` there is one.
    The indices are host int64, in range, and count images through all sources; without them
    output k reads image k, or the only image there is.
    """

    family: ClassVar[str] = "warp"
    op: ClassVar[str] = "warp_affine"
    sources: tuple[Source, ...]
    shared_matrix: bool
    border: str

    def narrowed(self, count: int, source: int, images: int) -> Self:
        return replace(
            super().narrowed(count, source, images),
            sources=(self.sources[source]._replace(images=images),),
            shared_matrix=self.shared_matrix or count == 1,
        )

    @property
    def shares_placement(self) -> bool:
        return self.shared_matrix

    @property
    def taps(self) -> int:
        return TAPS[self.interpolation]
