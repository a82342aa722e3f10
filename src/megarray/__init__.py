"""Image and neural-network operators that give one right answer on every device."""

from megarray import affine
from megarray.config import config_context, set_config
from megarray.devices import DeviceError
from megarray.ops.add import add
from megarray.ops.adjoints import conv2d_weight_grad, conv_transpose2d
from megarray.ops.conv import conv2d
from megarray.ops.conv1d import conv1d
from megarray.ops.dct import dct_channel_select, idct_channel_select
from megarray.ops.filter import filter2d
from megarray.ops.layouts import relayout
from megarray.ops.matmul import matmul
from megarray.ops.placement import prepack, to_device
from megarray.ops.pool import avg_pool2d, max_pool2d
from megarray.ops.quantization import choose_qtype, dequantize, quantize
from megarray.ops.reduce import max, mean, min, prod, reduce, sum
from megarray.ops.remap import remap
from megarray.ops.resize import resize
from megarray.ops.warp import warp_affine, warp_perspective
from megarray.ops.windows import col2im, im2col, sliding_window
from megarray.quantized import QuantizedArray, QuantizedType, qint4, qint8, qint32, quint4, quint8
from megarray.report import show_config
from megarray.yuv import YUVImage

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "QuantizedArray",
    "QuantizedType",
    "YUVImage",
    "add",
    "affine",
    "avg_pool2d",
    "choose_qtype",
    "col2im",
    "config_context",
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
    "max",
    "max_pool2d",
    "mean",
    "min",
    "prepack",
    "prod",
    "qint4",
    "qint8",
    "qint32",
    "quantize",
    "quint4",
    "quint8",
    "reduce",
    "relayout",
    "remap",
    "resize",
    "set_config",
    "show_config",
    "sliding_window",
    "sum",
    "to_device",
    "warp_affine",
    "warp_perspective",
]
