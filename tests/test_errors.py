"""Bad input raises the documented error, which names the operator and the argument."""

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint4, qint8, qint32, quint4, quint8
from tests.support.calls.warp import shift


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def levels(*shape, qtype=None):
    qtype = qtype or qint8(1e-4)
    return QuantizedArray(ones(*shape, dtype="int32" if qtype.name == "qint32" else "int8"), qtype)


WINDOW = {"inp": ones(1, 2, 5, 5), "kernel_size": 3}
VALID = {
    "warp_affine": {"inp": ones(2, 5, 5, 3), "mat": shift(0), "out_shape": (4, 4)},
    "warp_perspective": {"inp": ones(2, 5, 5, 3), "mat": np.eye(3), "out_shape": (4, 4)},
    "remap": {"inp": ones(2, 5, 5, 3), "map_xy": ones(4, 4, 2)},
    "filter2d": {"inp": ones(2, 5, 5, 3), "kernel": ones(3, 3)},
    "resize": {"inp": ones(2, 5, 5, 3), "out_shape": (4, 4)},
    "conv2d": {"inp": ones(1, 4, 5, 5), "weight": ones(6, 4, 3, 3)},
    "conv1d": {"inp": ones(1, 4, 5), "weight": ones(6, 4, 3)},
    "conv_transpose2d": {"inp": ones(1, 4, 5, 5), "weight": ones(4, 6, 3, 3), "stride": 2},
    "conv2d_weight_grad": {**WINDOW, "grad": ones(1, 6, 3, 3)},
    "matmul": {"inp1": ones(2, 3), "inp2": ones(3, 4)},
    "reduce": {"inp": ones(2, 3), "mode": "sum"},
    "im2col": WINDOW,
    "sliding_window": WINDOW,
    "max_pool2d": WINDOW,
    "avg_pool2d": WINDOW,
    "col2im": {"cols": ones(1, 18, 9), "output_size": (5, 5), "kernel_size": 3},
    "dct_channel_select": {"inp": ones(1, 2, 8, 16, dtype="uint8")},
    "idct_channel_select": {"coefficients": ones(1, 64, 1, 1)},
    "qint8": {"scale": 1},
    "qint32": {"scale": 1},
    "quint8": {"scale": 1, "zero_point": 0},
    "quint4": {"scale": 1, "zero_point": 0},
    "QuantizedArray": {"values": ones(3, dtype="int8"), "qtype": qint8(1)},
}
INTEGER_CONV = {"inp": ones(1, 4, 5, 5, dtype="int8"), "weight": ones(6, 4, 3, 3, dtype="int8")}
QUANTIZED_CONV = {"inp": levels(1, 4, 5, 5), "weight": levels(6, 4, 3, 3)}
BAD_WINDOWS = [
    {"inp": ones(2, 5, 5)},
    {"kernel_size": 0},
    {"kernel_size": 6},
    {"kernel_size": (3, 3, 3)},
    {"kernel_size": 2.5},
    {"stride": 0},
    {"padding": -1},
]
BAD_MASKS = [
    {"mask_val": None, "mask_offset": [0, 1, 2]},
    {"mask_offset": None, "mask_val": [0, 1]},
    {"mask_offset": [[0, 1, 2]], "mask_val": [0, 1]},
    {"mask_offset": [1, 1, 2], "mask_val": [0, 1]},
    {"mask_offset": [0, 3, 2], "mask_val": [0, 1]},
    {"mask_offset": [0, 1, 3], "mask_val": [0, 1]},
    {"mask_val": [0, 64], "mask_offset": [0, 1, 2]},
    {"mask_val": [-1, 0], "mask_offset": [0, 1, 2]},
    {"mask_val": [0.5, 1], "mask_offset": [0, 1, 2]},
]

# Each entry changes a valid call. Its first key is the argument that the message must name.
BAD_VALUES = {
    "warp_affine": [
        {"inp": ones(5)},
        {"inp": ones(1, 1, 5, 5, 3)},
        {"inp": ones(1, 0, 5, 3)},
        {"inp": ones(1, 5, 1, 5, 3), "format": "NHWCD4"},
        {"inp": []},
        {"inp": [ones(5, 5, 3), ones(5, 5, 4)]},
        {"mat": ones(3, 3)},
        {"mat": ones(3, 2, 3)},
        {"mat": ones(6)},
        {"out_shape": (4, -1)},
        {"out_shape": (4, 4, 3)},
        {"out_shape": (4.5, 4)},
        {"border_mode": "transparent"},
        {"border_mode": "isolated"},
        {"border_mode": 1},
        {"interp_mode": "area"},
        {"format": "HWCN"},
        {"out_format": "HWCN"},
        {"out_format": "NCHW4"},
        {"border_val": (1, 2)},
        {"border_val": np.nan, "inp": ones(2, 5, 5, 3, dtype="uint8")},
        {"border_val": np.inf, "inp": levels(2, 5, 5, 3)},
        {"mean": [1, 2]},
        {"std": [1, 2, 3, 4]},
        {"mat_idx": [0, 2], "mat": ones(2, 2, 3)},
        {"mat_idx": [-1, 0], "mat": ones(2, 2, 3)},
        {"mat_idx": [0, 1, 1], "mat": ones(2, 2, 3)},
        {"mat_idx": [[0, 1]], "mat": ones(2, 2, 3)},
        {"device": "tpu"},
        {"mat": 1e30 * ones(2, 3), "antialias": True},
        {"interp_mode": "lanczos3"},
    ],
    "warp_perspective": [
        {"inp": ones(5)},
        {"mat": ones(2, 3)},
        {"mat": ones(3, 3, 3)},
        {"out_shape": (4, -1)},
        {"interp_mode": "area"},
        {"mat_idx": [0, 2]},
    ],
    "remap": [
        {"inp": ones(5)},
        {"map_xy": ones(4, 2)},
        {"map_xy": ones(2, 4, 4)},
        {"map_xy": ones(3, 4, 4, 2)},
        {"map_xy": (ones(4, 4), ones(4, 1))},
        {"map_xy": (ones(4), ones(4))},
        {"map_xy": (ones(4, 4, 2, dtype="int16"), ones(4, 4, dtype="uint16"))},
        {"border_mode": "transparent"},
        {"map_idx": [0, 2]},
        {"map_idx": [0, 1, 1], "map_xy": ones(2, 4, 4, 2)},
    ],
    "filter2d": [
        {"inp": ones(5)},
        {"inp": ones(2, 0, 5, 3)},
        {"inp": [ones(5, 5, 3), ones(5, 6, 3)]},
        {"kernel": ones(3)},
        {"kernel": (1, 1)},
        {"kernel": ones(3, 3, 3)},
        {"kernel": ones(0, 3)},
        {"kernel": (ones(3), ones(3, 3))},
        {"kernel": (ones(3), [])},
        {"border_mode": "transparent"},
        {"border_val": (1, 2)},
        {"border_val": np.nan, "inp": ones(2, 5, 5, 3, dtype="uint8")},
        {"format": "HWCN"},
        {"device": "tpu"},
    ],
    "resize": [
        {"inp": ones(5)},
        {"inp": ones(1, 1, 5, 5, 3)},
        {"inp": ones(1, 5, 1, 5, 3), "format": "NHWCD4"},
        {"out_shape": (4, -1)},
        {"out_shape": (4.5, 4)},
        {"boxes": [[0, 0, 1, 1], [0, 0, 1]]},
        {"box_idx": [-1, 0]},
        {"box_idx": [[0, 1]]},
        {"format": "HWCN"},
        {"out_format": "NCHW4"},
        {"border_val": (1, 2)},
        {"border_val": np.nan, "inp": ones(2, 5, 5, 3, dtype="uint8")},
        {"device": "tpu"},
    ],
    "conv_transpose2d": [
        {"inp": ones(4, 5, 5)},
        {"inp": ones(1, 4, 0, 5)},
        {"weight": ones(6, 4, 3, 3)},
        {"weight": ones(4, 6, 3)},
        {"weight": ones(4, 6, 0, 3)},
        {"weight": levels(4, 6, 3, 3, qtype=qint8([1] * 4, axis=0)), "inp": levels(1, 4, 5, 5)},
        {"groups": 3},
        {"stride": 0},
        {"padding": 6},
        {"padding": "full"},
        {"output_padding": 2},
        {"output_padding": -1},
        {"output_padding": 1, "padding": "same"},
        {"output_padding": 1, "output_size": 12},
        {"output_size": (11, 13)},
        {"output_size": 8, "padding": "same"},
        {"bias": ones(4)},
        {"residual": ones(1, 6, 5, 5)},
        {"nonlinear_mode": "softmax"},
        {"format": "NCHW4"},
    ],
    "conv2d_weight_grad": [
        *BAD_WINDOWS,
        {"grad": ones(6, 3, 3)},
        {"grad": ones(2, 6, 3, 3)},
        {"grad": ones(1, 6, 5, 5)},
        {"groups": 3},
        {"groups": 2, "grad": ones(1, 5, 3, 3)},
        {"format": "NCHW4"},
    ],
    "conv2d": [
        {"inp": ones(4, 5, 5)},
        {"weight": ones(6, 4, 3)},
        {"weight": ones(6, 3, 3, 3)},
        {"weight": ones(6, 4, 6, 3)},
        {"weight": ones(6, 4, 0, 3)},
        {"weight": ones(3, 2, 2, 3, 3), "groups": 2},
        {"weight": levels(6, 4, 3, 3, qtype=qint8([1] * 4, axis=1)), "inp": levels(1, 4, 5, 5)},
        {"groups": 0},
        {"groups": 3},
        {"groups": 4, "weight": ones(6, 1, 3, 3)},
        {"stride": 0},
        {"stride": (1, 1, 1)},
        {"padding": (0, -1)},
        {"dilation": 0},
        {"dilation": 3},
        {"bias": ones(5)},
        {"bias": ones(1, 1, 1, 3)},
        {"bias": levels(6, qtype=qint32(1.001e-8)), **QUANTIZED_CONV},
        {"residual": ones(1, 6, 1, 1)},
        {"conv_mode": "flip"},
        {"compute_mode": "float16"},
        {"nonlinear_mode": "mish"},
        {"nonlinear_mode": "sigmoid", **INTEGER_CONV},
        {"format": "NHWCD4"},
        {"border_mode": "transparent"},
        {"border_mode": "wrap", "inp": ones(1, 4, 0, 5), "padding": 2},
    ],
    "conv1d": [
        {"inp": ones(1, 4, 1, 5)},
        {"weight": ones(6, 4, 1, 3)},
        {"weight": ones(6, 3, 3)},
        {"weight": ones(6, 4, 6)},
        {"weight": levels(6, 4, 3, qtype=qint8([1] * 3, axis=-1)), "inp": levels(1, 4, 5)},
        {"groups": 3},
        {"stride": (1, 1)},
        {"padding": (1, 1, 1)},
        {"dilation": 0},
        {"bias": ones(1, 6, 1, 1)},
        {"residual": ones(1, 6, 1, 3)},
        {"border_mode": "zero"},
        {"format": "NCHW"},
    ],
    "matmul": [
        {"bias": ones(2, 4)},
        {"bias": ones(1, 1, 4)},
        {"residual": ones(4)},
        {"nonlinear_mode": "mish"},
        {"inp1": ones()},
        {"inp2": ones(4, 4)},
        {"inp2": ones(2)},
        {"inp2": ones(3, 3, 4), "inp1": ones(2, 2, 3)},
        {"inp2": levels(3, 4, qtype=qint8([1] * 3, axis=0)), "inp1": levels(2, 3)},
        {"inp1": ones(2, 2, 8, 8), "inp2": ones(2, 5, 4), "format": "MK4"},
        {"inp2": ones(3, 5, 4), "inp1": ones(2, 2, 4, 4), "format": "MK4"},
        {"compute_mode": "float16"},
        {"format": "MK2"},
    ],
    "reduce": [
        {"mode": "median"},
        {"axis": 2},
        {"axis": -3},
        {"axis": (1, -1)},
        {"inp": ones(0, 3), "mode": "min"},
        {"inp": ones(0, 3), "mode": "max", "axis": 0},
    ],
    "im2col": [*BAD_WINDOWS, {"dilation": 0}, {"dilation": 3}],
    "sliding_window": BAD_WINDOWS,
    "max_pool2d": [*BAD_WINDOWS, {"padding": 3}, {"format": "HWCN"}],
    "avg_pool2d": [{"padding": (0, 3)}, {"mode": "median"}],
    "col2im": [{"cols": ones(18, 9)}, {"cols": ones(1, 17, 9)}, {"output_size": (5, 6)}],
    "dct_channel_select": [
        {"inp": ones(2, 8, 16)},
        {"inp": ones(1, 2, 8, 12)},
        {"block_size": 0},
        {"block_size": 3},
        {"format": "HWCN"},
        {"format": "NCHW4", "mask_offset": [0, 1, 2], "mask_val": [0, 1]},
        {"mask_offset": [0, 2], "mask_val": [0, 1]},
        *BAD_MASKS,
    ],
    "idct_channel_select": [
        {"coefficients": ones(1, 63, 1, 1)},
        {"coefficients": ones(64, 1, 1)},
        {"mask_val": [0, 1], "mask_offset": [0, 2]},
    ],
    "qint8": [
        *({"scale": scale} for scale in (0, -1, np.nan, np.inf, 1e-50, 1e50, [1, 2])),
        {"scale": [1, 0], "axis": 0},
        {"rounding": "up"},
    ],
    "qint32": [{"scale": 0}],
    "quint8": [
        *({"zero_point": zero_point} for zero_point in (-1, 256, 1.5)),
        {"zero_point": [1, 2, 3], "scale": [1, 2], "axis": 0},
    ],
    "quint4": [{"zero_point": 16}],
    "QuantizedArray": [
        {"qtype": qint8([1, 2], axis=0)},
        {"qtype": qint8([1, 2, 3], axis=1)},
        {"values": np.array([8], "int8"), "qtype": qint4(1)},
        {"values": np.array([16], "uint8"), "qtype": quint4(1, 0)},
    ],
}
BAD_TYPES = {
    "warp_perspective": [{"mat": ones(3, 3, dtype="complex64")}, {"mat": None}],
    "remap": [
        {"map_xy": None},
        {"map_xy": ones(4, 4, 2, dtype="bool")},
        {"map_xy": levels(4, 4, 2)},
        {"map_xy": (ones(4, 4), None)},
        {"map_xy": (ones(4, 4), levels(4, 4))},
    ],
    "warp_affine": [
        {"antialias": "yes"},
        {"inp": ones(2, 5, 5, 3, dtype="int64")},
        {"inp": ones(2, 5, 5, 3, dtype="bool")},
        {"inp": ones(2, 5, 5, 3, dtype="complex64")},
        {"inp": [ones(5, 5, 3), ones(5, 5, 3, dtype="uint8")]},
        {"mat": ones(2, 3, dtype="complex64")},
        {"out_dtype": "complex64"},
        {"out_dtype": qint8([1, 2, 3], axis=3)},
    ],
    "filter2d": [
        {"inp": ones(2, 5, 5, 3, dtype="bool")},
        {"inp": ones(2, 5, 5, 3, dtype="complex64")},
        {"kernel": ones(3, 3, dtype="complex64")},
        {"kernel": levels(3, 3)},
        {"kernel": None},
        {"out_dtype": "complex64"},
        {"out_dtype": qint8([1, 2, 3], axis=3)},
    ],
    "resize": [
        {"inp": ones(2, 5, 5, 3, dtype="bool")},
        {"inp": ones(2, 5, 5, 3, dtype="complex64")},
        {"boxes": ones(4, dtype="bool")},
        {"alpha": "last"},
        {"out_dtype": "complex64"},
        {"out_dtype": qint8([1, 2, 3], axis=3)},
    ],
    "conv_transpose2d": [
        {"weight": levels(4, 6, 3, 3)},
        {"inp": ones(1, 4, 5, 5, dtype="complex64")},
        {"out_dtype": "int32"},
    ],
    "conv2d_weight_grad": [
        {"inp": levels(1, 2, 5, 5)},
        {"grad": ones(1, 6, 3, 3, dtype="int8")},
        {"grad": None},
        {"out_dtype": "int32"},
    ],
    "conv2d": [
        {"inp": levels(1, 4, 5, 5)},
        {"weight": levels(6, 4, 3, 3)},
        {"inp": levels(1, 4, 5, 5, qtype=qint8([1] * 4, axis=1)), "weight": levels(6, 4, 3, 3)},
        {"inp": ones(1, 4, 5, 5, dtype="complex64")},
        {"bias": ones(6), **INTEGER_CONV},
        {"residual": ones(1, 6, 3, 3), **INTEGER_CONV},
        {"bias": ones(6, dtype="int32"), **QUANTIZED_CONV},
        {"bias": levels(6, qtype=qint32(1))},
        {"out_dtype": "int32"},
        {"out_dtype": "int32", **QUANTIZED_CONV},
    ],
    "matmul": [
        {"inp1": levels(2, 3)},
        {"inp2": levels(3, 4), "inp1": ones(2, 3, dtype="int8")},
        {"inp1": levels(2, 3, qtype=qint32(1)), "inp2": levels(3, 4)},
        {"inp1": ones(2, 3, dtype="complex64")},
        {"inp2": "matrix"},
        {"out_dtype": "int32"},
        {"out_dtype": qint8(1)},
        {"out_dtype": "no such type"},
        {"out_dtype": qint8(1), "inp1": ones(2, 3, dtype="int8"), "inp2": ones(3, 4, dtype="int8")},
        {"out_dtype": "int32", "inp1": levels(2, 3), "inp2": levels(3, 4)},
    ],
    "reduce": [
        {"inp": ones(2, 3, dtype="complex64")},
        {"inp": np.array([1, None])},
        {"inp": None},
        {"out_dtype": None, "inp": levels(2, 3), "mode": "sum_sqr"},
        {"out_dtype": None, "inp": levels(2, 3), "mode": "product"},
    ],
    "im2col": [{"inp": ones(1, 2, 5, 5, dtype=object)}],
    "max_pool2d": [{"inp": ones(1, 2, 5, 5, dtype="complex64")}],
    "avg_pool2d": [{"inp": ones(1, 2, 5, 5, dtype="int64")}],
    "dct_channel_select": [{"inp": ones(1, 2, 8, 8, dtype="complex64")}],
    "QuantizedArray": [
        {"values": ones(3)},
        {"values": ones(3, dtype="int8"), "qtype": quint8(1, 0)},
        {"qtype": np.dtype("int8")},
    ],
}


@pytest.mark.parametrize(
    ("error", "op", "changes"),
    [
        pytest.param(error, op, changes, id=f"{error.__name__}-{op}-{next(iter(changes))}")
        for error, table in [(ValueError, BAD_VALUES), (TypeError, BAD_TYPES)]
        for op, entries in table.items()
        for changes in entries
    ],
)
def test_a_bad_argument_is_named(error, op, changes):
    with pytest.raises(error, match=rf"^{op}: .*\b{next(iter(changes))}\b"):
        getattr(megarray, op)(**VALID[op] | changes)


@pytest.mark.paths("generic")
@pytest.mark.parametrize("op", [op for op in VALID if "inp" in VALID[op] or op == "matmul"])
def test_the_calls_that_are_spoilt_above_are_valid(path, op):
    path.check(op, **VALID[op])


@pytest.mark.parametrize(
    ("error", "op", "args", "named"),
    [
        (ValueError, "relayout", [ones(1, 6, 2, 2), "NCHW", "NCHW4"], "multiple"),
        (ValueError, "relayout", [ones(1, 6, 2, 2), "NCHW", "HWCN"], "HWCN"),
        (ValueError, "relayout", [ones(1, 1, 2, 2, 8), "NCHW4", "NCHW"], "inp"),
        (ValueError, "quantize", [ones(3), qint8([1, 2], axis=0)], "qtype"),
        (TypeError, "quantize", [ones(3), "int8"], "qtype"),
        (TypeError, "quantize", [ones(3, dtype="complex64"), qint8(1)], "complex64"),
        (TypeError, "dequantize", [ones(3, dtype="int8")], "QuantizedArray"),
        (TypeError, "prepack", ["weight"], "weight"),
    ],
)
def test_a_bad_conversion_says_what_is_wrong(error, op, args, named):
    with pytest.raises(error, match=f"^{op}: .*{named}"):
        getattr(megarray, op)(*args)


def test_an_unknown_option_lists_those_that_work():
    with pytest.raises(ValueError, match=r"nearest.*linear.*cubic.*lanczos4"):
        megarray.warp_affine(**VALID["warp_affine"], interp_mode="bilinear")
