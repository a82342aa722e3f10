"""Integer arithmetic for cutting work into parts."""

from megarray.cpu.buffers import CACHE_LINE


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def round_up(total: int, multiple: int) -> int:
    return total + -total % multiple


def even_part(size: int, most: int, multiple: int = 1) -> int:
    """The length, a ``multiple``, of equal parts of about ``most`` or less that cover ``size``."""
    units = ceil_div(size, multiple)
    return ceil_div(units, ceil_div(units, max(1, most // multiple))) * multiple


def floor_power(n: int) -> int:
    """The largest power of two up to ``n``, and at least 1."""
    return 1 << max(n.bit_length() - 1, 0)


def odd_lines(nbytes: int) -> int:
    """A stride of at least ``nbytes`` that spreads what it separates over all of a cache's sets."""
    return (ceil_div(nbytes, CACHE_LINE) | 1) * CACHE_LINE
