"""Assertions on results, and conversions between arrays of any library and NumPy's."""

import sys

import array_api_compat
import numpy as np

from megarray import QuantizedArray
from tests.reference.numbers import Expected, exactly, is_float, unwrap, within


def stored(x):
    """The array inside a quantized array, or a plain array itself."""
    return x.values if isinstance(x, QuantizedArray) else x


def map_values(function, x):
    """Apply `function` to a plain array or to the values of a quantized one."""
    if isinstance(x, QuantizedArray):
        return QuantizedArray(function(x.values), x.qtype)
    return function(x)


def to_numpy(x):
    """A view of an array of any library, or a copy of one on a GPU."""
    if array_api_compat.is_cupy_array(x):
        return x.get()
    if type(x).__module__.startswith("array_api_strict"):
        return x._array  # the library lets nothing out of its pretend devices
    if str(getattr(x, "dtype", "")) == "torch.bfloat16":
        return x.view(sys.modules["torch"].int16).numpy().view("bfloat16")
    return np.asarray(x)


def assert_same_kind(actual, like):
    """Check that `actual` is an array of the library and the device of `like`."""
    actual, like = stored(actual), stored(like)
    assert array_api_compat.array_namespace(actual) is array_api_compat.array_namespace(like)
    assert array_api_compat.device(actual) == array_api_compat.device(like)


def assert_same_qtype(quant, wanted, shape):
    assert (quant and quant.name) == (wanted and wanted.name)
    if wanted:
        for got, want in zip(quant[1:3], wanted[1:3], strict=True):
            got, want = (
                np.broadcast_to(v.item() if v.size == 1 else v, shape) for v in (got, want)
            )
            np.testing.assert_array_equal(got, want, err_msg="scale or zero point")


def assert_between(actual, expected):
    if is_float(actual.dtype):
        np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected.values), "NaN places")
    wrong = (actual < expected.low) | (actual > expected.high)
    if wrong.any():
        at = tuple(int(i) for i in np.argwhere(wrong)[0])
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} are wrong; the first, at {at}, is {actual[at]} "
            f"for {expected.values[at]} (allowed: {expected.low[at]} to {expected.high[at]})"
        )


def assert_matches(actual, expected, *, atol=0, rtol=0, like=None):
    """Check shape, dtype, quantized type, NaN places and values.

    `expected` is a reference's `Expected`, which carries its own tolerance, or a plain or quantized
    array, to be met within `atol + rtol * abs(expected)`. With `like`, `actual` must also have the
    library and the device of that array.
    """
    if like is not None:
        assert_same_kind(actual, like)
    values, quant = unwrap(map_values(to_numpy, actual))
    if not isinstance(expected, Expected):
        expected = exactly(*unwrap(map_values(to_numpy, expected)))
    if atol or rtol:
        wide = expected.values.astype("float64")
        slack = atol + rtol * np.abs(np.where(np.isfinite(wide), wide, 0))
        expected = expected._replace(low=wide - slack, high=wide + slack)
    assert values.shape == expected.values.shape
    assert to_numpy(stored(actual)).dtype == expected.values.dtype
    assert_same_qtype(quant, expected.quant, values.shape)
    assert_between(values, expected)


def assert_rounded(levels, real, error):
    """Check integers against `sat(rnd(real))`: one off only within `error` of a tie."""
    levels = to_numpy(stored(levels))
    assert_matches(levels, within(np.asarray(real, "float64"), error, levels.dtype))
