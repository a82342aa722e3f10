"""The discrete cosine transform: its basis, and the same transform factored into butterflies.

Even rows of the basis are symmetric and odd rows antisymmetric, so each needs only the sums or the
differences of mirrored samples. The even rows are a transform of half the length, which is factored
in turn. Length 8 takes 14 additions and 22 multiply-adds in place of 64.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray

from megarray.arrays import Array

Basis = NDArray[np.float64]


def dct_basis(block: int) -> Basis:
    """The orthonormal DCT-II matrix: a row for each frequency, a column for each sample."""
    basis, angles = np.empty((block, block)), np.pi * (2 * np.arange(block) + 1)
    # One call for all of the largest basis would hold off Ctrl-C for a second.
    for frequency in range(block):
        norm = np.sqrt((2 if frequency else 1) / block)
        basis[frequency] = norm * np.cos(angles * frequency / (2 * block))
    return basis


def _product(matrix: Basis, terms: Sequence[Array]) -> list[Array]:
    return [
        reduce(add, (term * weight for term, weight in zip(terms, row, strict=True)))
        for row in matrix.tolist()
    ]


def dct(basis: Basis, samples: Sequence[Array]) -> list[Array]:
    """``basis @ samples``, where ``basis`` is the first rows of a ``dct_basis``."""
    half, has_middle = divmod(len(samples), 2)
    if not half:
        return _product(basis, samples)
    mirrored = list(zip(samples[:half], reversed(samples), strict=False))
    sums = [a + b for a, b in mirrored] + [samples[half]] * has_middle
    out = [None] * len(basis)
    out[0::2] = (_product if has_middle else dct)(basis[0::2, : len(sums)], sums)
    out[1::2] = _product(basis[1::2, :half], [a - b for a, b in mirrored])
    return out


def _transposed_product(matrix: Basis, terms: Sequence[Array]) -> list[Array]:
    return _product(matrix.T, terms)


def inverse_dct(basis: Basis, coefficients: Sequence[Array]) -> list[Array]:
    """``basis.T @ coefficients``: the steps of ``dct`` backwards."""
    half, has_middle = divmod(basis.shape[1], 2)
    if len(basis) == 1:
        return _transposed_product(basis, coefficients)
    inverse = _transposed_product if has_middle else inverse_dct
    even = inverse(basis[0::2, : half + has_middle], coefficients[0::2])
    odd = _transposed_product(basis[1::2, :half], coefficients[1::2])
    pairs = list(zip(even, odd, strict=False))
    return [a + b for a, b in pairs] + even[half:] + [a - b for a, b in reversed(pairs)]
