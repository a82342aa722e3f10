"""What an instruction set can do. Kernels ask these questions, and never which set it is."""

from typing import NamedTuple

import numpy as np

from megarray.arrays import DType


class Target(NamedTuple):
    """The instruction set that kernels are compiled for."""

    triple: str
    cpu: str
    flags: str  # This is LLVM's feature string.
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def description(self) -> str:
        return f"{self.cpu}, {8 * self.vector_bytes}-bit vectors"

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    def lanes(self, dtype: DType) -> int:
        """How many elements of ``dtype`` fill a register."""
        return self.vector_bytes // dtype.itemsize

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def register_tile(self) -> tuple[int, int]:
        """The rows (MR) of a product's widest tile of sums, and the registers across it."""
        return 6, self.registers // 8

    @property
    def vector_constraint(self) -> str:
        """The letter that asks for a vector register in inline assembly."""
        return "v" if self.is_x86 else "w"

    @property
    def mask_constraint(self) -> str:
        """The same for a mask register, or nothing if there are none."""
        return "^Yk" if self.has_mask_registers else ""

    @property
    def has_mask_registers(self) -> bool:
        """Whether a condition is a bit for each lane, and a masked store is as quick as any."""
        return self.vector_bytes == 64

    def masks(self, itemsize: int) -> bool:
        """Whether loads and stores can skip elements of this size in one instruction."""
        return self.has_mask_registers or (self.vector_bytes == 32 and itemsize >= 4)

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @property
    def converts_float16(self) -> bool:
        return not self.is_x86 or "f16c" in self.features

    @property
    def extremes_keep_nan(self) -> bool:
        """Whether one instruction gives a minimum or maximum that is NaN if either operand is."""
        return not self.is_x86

    @property
    def blends_broadcasts(self) -> bool:
        """Whether broadcast loads and blends fill a register sooner than loads into its lanes."""
        return self.vector_bytes > 16

    @property
    def has_pair_dot(self) -> bool:
        """Whether pairs of int16 are multiplied and added faster than int32 are multiplied."""
        return self.is_x86

    @property
    def has_vnni(self) -> bool:
        return ("avx512vnni" if self.vector_bytes == 64 else "avxvnni") in self.features

    @property
    def byte_dot_left(self) -> DType | None:
        """The type of the bytes that ``dot_bytes`` multiplies by int8, if it exists here."""
        if self.has_vnni:
            return np.dtype(np.uint8)
        return np.dtype(np.int8) if "dotprod" in self.features else None

    @property
    def has_bfloat16_dot(self) -> bool:
        """Whether ``dot_bfloat16`` exists. Arm's BFDOT does not count: it rounds sums to odd."""
        return self.vector_bytes == 64 and "avx512bf16" in self.features

    @property
    def bfloat16_roundings(self) -> list[str]:
        """The intrinsics, if any, that round one register of 16 float32 to bfloat16, and two."""
        names = ("ne", "ne2") if self.has_bfloat16_dot else ()
        return [f"llvm.x86.avx512bf16.cvt{name}ps2bf16.512" for name in names]

    @property
    def blas_is_tuned_for_small(self) -> bool:
        """Whether OpenBLAS has kernels here that multiply small matrices without packing them."""
        return self.vector_bytes == 64

    @property
    def beats_blas(self) -> bool:
        """Whether our blocked product is known to be as fast as OpenBLAS's on large floats."""
        return self.vector_bytes == 64
