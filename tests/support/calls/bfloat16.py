"""Calls of the other families with bfloat16 among their types.

They are one family, with one case for each operator, because every case is a kernel to compile.
"""

import pytest

from tests.support.calls.family import FAMILIES, family

B = "bfloat16"
FACTORS = [(B, B, None)] * 4 + [(B, B, "float32"), (B, "float32", B), (B, "float16", None)]
OWN_TYPE, EITHER_END = {"dtype": [B]}, {"dtype": [B, "uint8"], "out_dtype": [B]}
PIXELS = {"pixels": [(B, 3, "NHWC"), (B, 1, "NCHW")]}
# These values replace a family's own.
TYPES = {
    "matmul_layer": OWN_TYPE,
    "conv_float": {"types": [*FACTORS, ("uint8", B, None)]},
    "pool": OWN_TYPE,
    "matmul_float": {"types": [*FACTORS, ("int16", B, None)]},
    "matmul_quantized": {"out_dtype": [B]},
    "conv_transposed": {"types": FACTORS},
    "weight_grad": {"types": FACTORS},
    "reduce_float": OWN_TYPE,
    "reduce_converting": {"types": [(B, "float32"), ("float64", B), ("int8", B), (B, "qint8")]},
    "unfold": OWN_TYPE,
    "fold": OWN_TYPE,
    "quantize": OWN_TYPE,
    "relayout": OWN_TYPE,
    "dct": EITHER_END,
    "idct": OWN_TYPE,
    "warp": OWN_TYPE,
    "crops": EITHER_END,
    "remap": PIXELS | {"maps": [B, "float32"]},
    "perspective": PIXELS,
    "antialias": PIXELS,
    "resize": OWN_TYPE,
    "resize_boxes": EITHER_END,
    "filter2d": OWN_TYPE,
}
# Only a slow test makes these.
RARE_TYPES = {
    "conv_signals": {"types": FACTORS},
    "conv_integer": {"types": [("uint8", "int8", B)]},
    "matmul_packed": OWN_TYPE,
    "matmul_integer": {"types": [("int8", "int8", B), ("int64", "int64", B)]},
    "matmul_quantized_layer": {"out_dtype": [B, "quint8"], "bias_type": [B]},
    "add": {"types": [("qint8", "quint8", B)]},
    "resize_alpha": OWN_TYPE,
    "filter2d_types": {"dtype": [B, "uint8", "quint8"], "out_dtype": [B, "int16"]},
}


@family(like=list(TYPES))
def bfloat16(make, like):
    pytest.importorskip("ml_dtypes")  # It gives NumPy the name. The GPU check installs nothing.
    build, options = FAMILIES[like]
    choices = (options | (TYPES | RARE_TYPES)[like]).items()
    return build(make, **{key: own[make.rng.integers(len(own))] for key, own in choices})
