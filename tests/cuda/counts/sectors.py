"""From a launch's trace to the sectors that its warps touch."""

from typing import NamedTuple

import numpy as np

SECTOR = 32
WIDEST_ACCESS = 16
TABLE_BYTES = 1 << 17  # Loads from arrays up to this size stay in the L1 cache, and are left out.


class Sectors(NamedTuple):
    """One launch, scaled up from its sample. The last five fields are in bytes."""

    blocks: int
    threads: float  # Those that store, or load from more than a table.
    read: int  # The size of the arrays that it loads from.
    loaded: float  # The sectors of each load instruction of each warp.
    fetched: float  # The distinct sectors that each block loads.
    written: float  # The bytes of each store instruction of each warp.
    stored: float  # Their sectors.


def instructions(accesses):
    """Cut accesses into the pieces that one instruction can move. Gives a row for each piece."""
    size = accesses["size"].astype(int)
    width = np.gcd(size, WIDEST_ACCESS)
    pieces = size // width
    rows, width = np.repeat(accesses, pieces), np.repeat(width, pieces)
    piece = np.arange(len(rows)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    request = rows["request"].astype(int) * pieces.max(initial=1) + piece
    return rows, np.unique(request, return_inverse=True)[1], rows["offset"] + piece * width, width


def distinct(groups, values):
    """The index of one row for each different pair. Values are below 2^35."""
    return np.unique(groups.astype(int) << 35 | values, return_index=True)[1]


def count_sectors(trace, table_bytes=TABLE_BYTES):
    starts, sizes = np.array(sorted(trace.arrays.items())).T
    array = np.searchsorted(starts, trace.accesses["offset"], "right") - 1
    stores = trace.accesses["stores"] == 1
    loads = ~stores & (sizes[array] > table_bytes)
    working, scale = trace.accesses[loads | stores], trace.blocks / trace.sampled

    rows, request, offset, _ = instructions(trace.accesses[loads])
    loaded, fetched = (len(distinct(by, offset // SECTOR)) for by in (request, rows["block"]))
    _, request, offset, width = instructions(trace.accesses[stores])
    return Sectors(
        blocks=trace.blocks,
        threads=scale * len(distinct(working["block"], working["thread"])),
        read=int(sizes[np.unique(array[loads])].sum()),
        loaded=scale * SECTOR * loaded,
        fetched=scale * SECTOR * fetched,
        written=scale * width[distinct(request, offset)].sum(),
        stored=scale * SECTOR * len(distinct(request, offset // SECTOR)),
    )
