"""What block sizes and the choice of algorithm know about a processor.

Only the row for Zen is measured, on a Zen 5. It is the reference core, in whose nanoseconds kernels
estimate their work. The other rows scale its figures by each design's issue widths and clocks.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

KIB, MIB = 1 << 10, 1 << 20


class Caches(NamedTuple):
    """The bytes of data that one core can keep in each level."""

    l1: int
    l2: int
    l3: int

    @property
    def far(self) -> int:
        """An array of more bytes may come from memory, and repays prefetching."""
        return 2 * self.l2


class Costs(NamedTuple):
    """The time of a step on one register, in multiply-adds of a register."""

    load: float  # A broadcast load that no multiply-add hides takes this long.
    transpose: float
    winograd_point: float  # So does one point's share of a transform.
    memory: float  # So does reading from beyond the second-level cache.
    store: float  # So does finishing a sum and storing it.
    bfloat16_dot: float = 1  # So does ``dot_bfloat16``.


class Tuning(NamedTuple):
    name: str
    cpus: str  # This pattern matches LLVM's names for the row's processors.
    measured: bool
    caches: Caches  # The system's own sizes replace these, where it tells them.
    speed: float  # This is the rate of work on a register, relative to the reference core's.
    costs: Costs
    has_spare_adders: bool = False  # It starts two float adds beside every two multiply-adds.


INTEL_AVX512 = r"skylake-avx512|(cascade|cooper|ice|tiger|rocket)lake.*|.*rapids.*"

# fmt: off
TABLE = (
    Tuning("Zen", r"znver\d+", True,
           Caches(48 * KIB, 1 * MIB, 32 * MIB), 1.0, Costs(0.2, 4, 11, 12, 12), True),
    Tuning("Intel AVX-512", INTEL_AVX512, False,
           Caches(32 * KIB, 1 * MIB, 16 * MIB), 0.7, Costs(0.2, 8, 14, 24, 12, 2)),
    Tuning("Apple", r"apple-.*", False,
           Caches(128 * KIB, 2 * MIB, 8 * MIB), 1.5, Costs(0.4, 4, 11, 4, 12)),
    Tuning("Arm Neoverse", r"aarch64", False,
           Caches(64 * KIB, 1 * MIB, 16 * MIB), 0.8, Costs(0.4, 4, 11, 6, 12)),
    Tuning("Intel AVX2", r".*", False,
           Caches(32 * KIB, 256 * KIB, 8 * MIB), 0.8, Costs(0.2, 6, 12, 12, 12)),
)
# fmt: on


def _system_caches(row: Caches, root: Path) -> Caches:
    """The sizes that Linux lists. Many cores share a last level, so the row's is its limit."""
    sizes = {}
    for folder in root.glob("sys/devices/system/cpu/cpu0/cache/index*"):
        with suppress(OSError, ValueError):
            level, kind, size = (
                (folder / x).read_text().strip() for x in ("level", "type", "size")
            )
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) * KIB
    l1, l2, l3 = (sizes.get(level) or size for level, size in enumerate(row, 1))
    return Caches(l1, min(l2, 2 * MIB), min(l3, row.l3))


def tuning_for(cpu: str, is_arm: bool, root: Path = Path("/")) -> Tuning:
    """The first row that fits the processor that LLVM calls ``cpu``, with this machine's caches."""
    names = (cpu, "aarch64") if is_arm else (cpu,)
    row = next(row for row in TABLE if any(re.fullmatch(row.cpus, name) for name in names))
    return row._replace(caches=_system_caches(row.caches, root))
