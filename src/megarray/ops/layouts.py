"""``relayout``."""

from megarray.arrays import Array
from megarray.dispatch import call
from megarray.layouts.copies import RELAYOUT
from megarray.tensors import torch_aware


@torch_aware(RELAYOUT)
def relayout(
    inp: Array, src_format: str, dst_format: str, *, out: Array = None, device: str | None = None
) -> Array:
    """Copy a batch of images from one memory layout to another.

    The layouts are NCHW, NHWC, NHWCD4 (N, H, C/4, W, 4), and (N, C/p, H, W, p) with p = 4 for
    NCHW4 and NCHW44, 8 for NCHW88 and 32 for NCHW32. Any dtype or quantized type is kept.

    >>> relayout(np.zeros((1, 8, 5, 6)), "NCHW", "NCHW4").shape
    (1, 2, 5, 6, 4)
    """
    return call(RELAYOUT, ("relayout", "inp", src_format, dst_format), (inp,), out, device)
