"""A kernel's values as a table for one way to sum, and the worst error that summing them can make.

Sums are ``offset`` plus the weighted pixels, and errors are in their units.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, INT32, Array, DType, is_float
from megarray.cpu.filter.arithmetic import FIXED, PAIRS, centre_of

ONE = 2**15  # This is a weight of 1 in ``FIXED``.
PEAK = 255 * 128  # No pixel is larger there.


class Weighted(NamedTuple):
    """A sum over pixels of ``dtype``, none of them beyond ``magnitude``, and its output levels.

    ``passes`` are the vectors down and across, or one (KH, KW) kernel.
    """

    passes: Sequence[Array]
    offset: float
    dtype: DType
    magnitude: float
    is_whole: bool  # Every pixel, and any border value, is a level of ``dtype``.
    scale: float
    zero_point: float


Candidates = Iterator[tuple[Array, float]]  # Each is a table and its error.


def _norm(x: Array) -> float:
    return float(np.abs(x).sum())


def _power_above(x: float) -> float:
    return 2.0 ** math.frexp(x)[1]


def _boxes(passes: Sequence[Array]) -> list[bool]:
    return [len(passes) == 2 and bool((x == x[0]).all()) for x in (passes[0], passes[-1])]


def _floats(wanted: Weighted, sums: DType) -> Candidates:
    passes, offset = [x.T.ravel() for x in wanted.passes], wanted.offset
    # An offset of -0.0 changes nothing, where 0.0 would change a sum of -0.0.
    head = [offset or -0.0, 1, wanted.scale, wanted.zero_point, *_boxes(wanted.passes)]
    table = np.concatenate([head, *passes]).astype(sums)
    partial_sums = [np.abs(x).cumsum() for x in passes]
    peak, unit = wanted.magnitude * math.prod(x[-1] for x in partial_sums), np.finfo(sums).epsneg
    # Each partial sum is rounded. So are the weights, the products, the border and the ending.
    roundings = 4 + sum(x.sum() / (x[-1] or 1) + 2 for x in partial_sums)
    error = float(unit * (peak * roundings + abs(offset) * (len(passes[0]) + 4)))
    # Whole numbers are exact while they are small.
    is_small = max(peak, wanted.magnitude * partial_sums[-1][-1]) + abs(offset) < 0.25 / unit
    if is_small and wanted.is_whole and offset % 1 == 0 and not any((x % 1).any() for x in passes):
        error = float(4 * unit * (peak + abs(offset))) * (wanted.scale != 1)
    # Neither a border value nor the first pass may overflow, however small the result.
    is_safe = wanted.magnitude * max(partial_sums[-1][-1], 1) < math.sqrt(np.finfo(sums).max)
    yield table, error if is_safe else math.inf


def _pairs(wanted: Weighted) -> Candidates:
    (kernel,), centre = wanted.passes, centre_of(wanted.dtype, PAIRS)
    norm, offset = _norm(kernel), wanted.offset + centre * float(kernel.sum())
    # No weight may pass int16, and no sum int32, however they round.
    least = max(np.abs(kernel).max() / (ONE - 1), norm / max(2**24 - kernel.size, 1), 2.0**-40)
    for unit in _power_above(least), least:
        whole = np.zeros((len(kernel), kernel.shape[1] + kernel.shape[1] % 2), np.int16)
        whole[:, : kernel.shape[1]] = rounded = np.rint(kernel / unit)
        head = np.array([offset, unit, wanted.scale, wanted.zero_point, 0, 0], FLOAT32).view(INT32)
        error = 128 * _norm(kernel - rounded * unit) + 2.0**-21 * (128 * norm + abs(offset))
        yield np.concatenate([head, whole.view(INT32).T.ravel()]), error


def _fractions(weights: Array) -> Array:
    return np.clip(np.rint(weights * ONE), 1 - ONE, ONE - 1)


def _roundings(fractions: Array, grain: int) -> tuple[float, int]:
    """The rounding error of a pass over multiples of ``grain``, and the grain of its sums."""
    products = fractions.astype(np.int64) * grain
    shared = int(np.bitwise_or.reduce(products)) | ONE * ONE
    return np.count_nonzero(products % ONE) / 2, max((shared & -shared) // ONE, 1)


def _fixed(wanted: Weighted) -> Candidates:
    """The pass across gains at most 1, and the pass down a power of two, which a shift undoes."""
    down, across = wanted.passes
    offset = wanted.offset + centre_of(wanted.dtype, FIXED) * float(down.sum() * across.sum()) + 0.5
    norms, slack = (_norm(down), _norm(across)), 1 - 2.0**-20
    if not (0 < norms[0] * norms[1] < 256 and abs(offset) < ONE):
        return
    # Whole weights stay exact under a power of two, and others lose least without one.
    gains = [_power_above(max(norms[1] * slack, np.abs(across).max())), norms[1]]
    if 1 < len(across) < 8 and _boxes(wanted.passes)[1]:  # See ``Group.short_box``.
        gains.insert(0, abs(across[0]) * 128 / (128 // len(across)))
    for gain in gains:
        first = _fractions(across / gain)
        first_error, grain = _roundings(first, 128)
        first_peak = PEAK * _norm(first) / ONE + first_error
        growth = _power_above(max(norms[0] * norms[1] * slack, np.abs(down).max() * gain, 2.0**-7))
        for scale in growth, 2 * growth:
            second, unit = _fractions(down * (gain / scale)), scale / 256
            second_error, _ = _roundings(second, grain)
            start = math.floor((offset - round(offset)) / unit)
            peak = first_peak * _norm(second) / ONE + second_error + abs(start)
            if unit <= 1 and max(first_peak, peak, peak * unit + abs(offset) + 2) < ONE:
                break
        else:
            continue
        error = _norm(first * (gain / ONE) - across) * norms[0]
        error += _norm(second * (scale / ONE) - down * gain) * _norm(first) / ONE
        error *= PEAK / 256
        error += unit * (first_error * _norm(second) / ONE + second_error)
        head = [start, -math.log2(unit), 0, round(offset), *_boxes([second, first])]
        yield np.concatenate([head, second, first]).astype(np.int16).repeat(2), error


def candidates(wanted: Weighted, sums: DType) -> Candidates:
    if is_float(sums):
        return _floats(wanted, sums)
    if not math.isfinite(sum(map(_norm, wanted.passes)) + wanted.offset):
        return iter(())
    return _fixed(wanted) if sums == FIXED else _pairs(wanted)
