"""NCHW views of NHWC memory, for kernels that would read them one element at a time."""

from megarray.arrays import Array
from megarray.cpu.common.contiguous import FEW_ELEMENTS, MAX_COPIED_BYTES, contiguous


def planar(images: Array) -> Array:
    """A dense copy of images with interleaved channels, unless they are tiny or too large."""
    interleaved = images.strides[3] > abs(images.strides[1]) == images.itemsize
    copied = interleaved and images.size > FEW_ELEMENTS and images.nbytes <= MAX_COPIED_BYTES
    return contiguous(images) if copied else images
