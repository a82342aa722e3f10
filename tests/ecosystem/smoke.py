"""Run with an installed megarray, away from the checkout: all five families on tuned kernels."""

import json
import sys
from importlib.resources import files

import ml_dtypes
import numpy as np

import megarray

image = np.arange(2 * 16 * 16, dtype="uint8").reshape(1, 2, 16, 16)
ones = np.ones((16, 16), "int8")
shifted = megarray.warp_affine(image, [[1, 0, 1], [0, 1, 0]], (16, 15), format="NCHW")
np.testing.assert_array_equal(shifted, image[..., 1:])
sums = megarray.conv2d(image.astype("float32"), np.ones((1, 2, 1, 1), "float32"))
np.testing.assert_array_equal(sums[:, 0], image.sum(1))
np.testing.assert_array_equal(megarray.matmul(image, ones)[..., 0], image.sum(-1))
np.testing.assert_array_equal(megarray.sum(image, (2, 3)), image.sum((2, 3)))
coefficients = megarray.dct_channel_select(image)
np.testing.assert_allclose(coefficients[0, 0, 0, 0], image[0, 0, :8, :8].sum() / 8, rtol=1e-5)
# Tracing runs on another thread, and rounds this type's constants by NumPy 2's rules of promotion.
halves = ones.astype(ml_dtypes.bfloat16)
layer = megarray.matmul(halves, halves, bias=halves[0], nonlinear_mode="relu")
np.testing.assert_array_equal(layer.astype("float32"), 17)

print(
    json.dumps(
        {
            "location": megarray.__file__,
            "typed": (files("megarray") / "py.typed").is_file(),
            "sources": sorted(file.name for file in files("megarray.kernels.cuda").iterdir()),
            "compiled": "llvmlite" in sys.modules,
        }
    )
)
