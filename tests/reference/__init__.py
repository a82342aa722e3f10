"""Plain float64 and exact-integer NumPy versions of every operator, sharing no code with megarray.

Each takes the arguments of the public function of the same name and returns an `Expected`.
"""

from tests.reference.adjoints import conv2d_weight_grad, conv_transpose2d
from tests.reference.dct import dct_channel_select, idct_channel_select
from tests.reference.filter import filter2d
from tests.reference.layouts import relayout
from tests.reference.numbers import Expected, dequantize, quantize
from tests.reference.products import add, conv1d, conv2d, matmul
from tests.reference.reduction import mean, reduce
from tests.reference.resize import resize
from tests.reference.warp import remap, warp_affine, warp_perspective
from tests.reference.windows import avg_pool2d, col2im, im2col, max_pool2d, sliding_window

__all__ = [
    "Expected",
    "add",
    "avg_pool2d",
    "col2im",
    "conv1d",
    "conv2d",
    "conv2d_weight_grad",
    "conv_transpose2d",
    "dct_channel_select",
    "dequantize",
    "filter2d",
    "idct_channel_select",
    "im2col",
    "matmul",
    "max_pool2d",
    "mean",
    "quantize",
    "reduce",
    "relayout",
    "remap",
    "resize",
    "sliding_window",
    "warp_affine",
    "warp_perspective",
]
