"""Calls on bool arrays whose true bytes are not all 1, as those of PIL's mode "1" are not."""

import numpy as np

from tests import reference
from tests.support.calls.warp import shift
from tests.support.compare import assert_matches

TURN = [[0.8, 0.6, -3], [-0.6, 0.8, 9]]
NEAREST = {"interp_mode": "nearest"}
# The channels of a (2, 20, 80, channels) operand, the operator, and its other arguments.
BOOL_CALLS = {
    **{
        f"{mode} over {axis}": (3, "reduce", [mode, axis], {})
        for mode in ("sum", "sum_sqr", "product", "mean", "min", "max")
        for axis in (None, 0, 3)
    },
    "max as float": (3, "reduce", ["max", 3], {"out_dtype": np.dtype("float32")}),
    "min of nothing else": (1, "reduce", ["min", 3], {"out_dtype": np.dtype("uint8")}),
    **{
        f"warp {name} of {channels}": (channels, "warp_affine", [mat, (18, 70)], NEAREST | options)
        for channels in (1, 3, 5)
        for name, mat, options in [
            ("shifted", shift(1), {"out_dtype": np.dtype("uint8")}),
            ("turned", TURN, {"std": 2.0, "border_val": 1}),
        ]
    },
}


def check_bool_call(path, name):
    channels, op, args, options = BOOL_CALLS[name]
    levels = np.array([0, 1, 2, 4, 128, 255], "uint8")
    data = np.random.default_rng(0).choice(levels, (2, 20, 80, channels))
    result = path.call(op, data.view(bool), *args, **options)
    assert_matches(result, getattr(reference, op)(data != 0, *args, **options))
