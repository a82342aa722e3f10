"""The discrete cosine transform's basis."""

import numpy as np
from numpy.typing import NDArray


def dct_basis(block: int) -> NDArray[np.float64]:
    """The orthonormal DCT-II matrix: a row for each frequency, a column for each sample."""
    frequency, sample = np.ogrid[:block, :block]
    cosines = np.cos(np.pi * (2 * sample + 1) * frequency / (2 * block))
    return np.sqrt(np.where(frequency == 0, 1, 2) / block) * cosines
