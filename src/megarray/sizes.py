"""Integer arithmetic for cutting work into parts."""


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def round_up(total: int, multiple: int) -> int:
    return total + -total % multiple


def even_part(size: int, most: int, multiple: int = 1) -> int:
    """The length, a ``multiple``, of equal parts of about ``most`` or less that cover ``size``."""
    units = ceil_div(size, multiple)
    return ceil_div(units, ceil_div(units, max(1, most // multiple))) * multiple


def even_cuts(size: int, most: int, multiple: int = 1) -> list[range]:
    """The parts of ``even_part``."""
    step = even_part(size, most, multiple)
    return [range(start, min(start + step, size)) for start in range(0, size, step)]


def floor_power(n: int) -> int:
    """The largest power of two up to ``n``, and at least 1."""
    return 1 << max(n.bit_length() - 1, 0)


def power_of_two(n: int) -> int:
    """The least power of two that is at least ``n``."""
    return 1 << (n - 1).bit_length()
