"""A filter's kernel as two vectors, one down and one across, where it has rank one."""

import numpy as np

from megarray.arrays import Array, DType


def factored(kernel: Array) -> tuple[Array, Array]:
    """Vectors whose outer product is ``kernel``, if that has rank one."""
    row, col = divmod(int(np.abs(kernel).argmax()), kernel.shape[1])
    return kernel[:, col] / (kernel[row, col] or 1), kernel[row]


def separated(
    kernel: Array, magnitude: float | None, compute_dtype: DType
) -> tuple[tuple[Array, Array], float]:
    """A host kernel's vectors, and how far their sums may be from its own.

    Pixels are at most ``magnitude``. Without one, the error is 0 if each weight is kept to the
    round-off of ``compute_dtype``, and is otherwise infinite.
    """
    vectors = factored(kernel)
    residue = np.abs(kernel - np.outer(*vectors))
    if magnitude is not None:
        return vectors, float(residue.sum() * magnitude)
    limits = np.finfo(compute_dtype)
    is_kept = (residue <= 4 * limits.eps * np.abs(kernel) + limits.tiny).all()
    return vectors, 0 if is_kept else np.inf
