"""Calls whose plans have unequal paddings, which no public argument gives yet."""

import itertools
from contextlib import contextmanager
from unittest import mock

import numpy as np

from megarray.dispatch.cache import forget_calls
from megarray.validation import checks
from tests import reference
from tests.reference.windows import as_columns, windows
from tests.support.compare import assert_matches, map_values, stored

# Each is ((top, bottom), (left, right)).
PADDINGS = [((0, 1), (0, 1)), ((2, 0), (0, 2)), ((0, 0), (2, 1)), ((1, 2), (0, 0))]


@contextmanager
def padded_by(padding):
    """Give every window that is planned inside these paddings."""
    axes = checks.window_axes

    def uneven(*args, **kwargs):
        pairs = zip(axes(*args, **kwargs), padding, strict=True)
        return [axis._replace(before=before, after=after) for axis, (before, after) in pairs]

    forget_calls()
    try:
        with mock.patch.object(checks, "window_axes", uneven):
            yield
    finally:
        forget_calls()


def pad(x, padding, format="NCHW", fill=None):
    widths = [dict(zip("HW", padding, strict=True)).get(axis, (0, 0)) for axis in format]
    if fill is None:
        fill = x.qtype.zero_point if hasattr(x, "qtype") else 0
    return map_values(lambda values: np.pad(values, widths, constant_values=fill), x)


def check_padded(path, padding, op, x, *args, **kwargs):
    """Compare with the reference on images that are padded beforehand."""
    with padded_by(padding):
        found = path.call(op, x, *args, **kwargs)
    format = kwargs.get("format", "NCHW")
    padded = pad(x, padding, format, fill=stored(x).min() if op == "max_pool2d" else None)
    assert_matches(found, getattr(reference, op)(padded, *args, **kwargs))


def check_pooling(path, padding, x, kernel, stride, format):
    check_padded(path, padding, "max_pool2d", x, kernel, stride, format=format)
    check_padded(path, padding, "avg_pool2d", x, kernel, stride, mode="average", format=format)
    with padded_by(padding):
        found = path.call("avg_pool2d", x, kernel, stride, format=format)
    planes = np.moveaxis(stored(x), format.index("C"), 1).astype("float64")
    means = np.nanmean(windows(pad(planes, padding, fill=np.nan), kernel, 0, stride), (4, 5))
    error = np.abs(np.moveaxis(stored(found), format.index("C"), 1) - means).max()
    assert error <= (1e-6 if stored(x).dtype.kind == "f" else 0.5)


def check_windows(path, padding, x, kernel, stride, dilation=1):
    geometry = {"stride": stride, "dilation": dilation}
    for op in "im2col", "sliding_window":
        check_padded(path, padding, op, x, kernel, **geometry)
    padded = pad(stored(x), padding)
    cols = as_columns(windows(padded.astype("float32") + 1, kernel, 0, stride, dilation))
    with padded_by(padding):
        found = path.call("col2im", cols, x.shape[2:], kernel, **geometry)
    inside = [
        slice(before, before + n) for (before, _), n in zip(padding, x.shape[2:], strict=True)
    ]
    whole = reference.col2im(cols, padded.shape[2:], kernel, **geometry)
    assert_matches(found, whole.map(lambda sums: sums[(..., *inside)]))


def check_all_windows(path, padding, make):
    """`make(shape)` gives images. Some windows tile them, or would without their padding."""
    for kernel, stride, dilation in (3, 1, 1), (2, 2, 1), (1, 1, 1), ((3, 1), 1, 2), (3, (2, 5), 1):
        check_windows(path, padding, make((2, 2, 6, 8)), kernel, stride, dilation)


def check_all_pooling(path, padding, make):
    shapes = {"NCHW": (1, 2, 6, 19), "NHWC": (1, 6, 6, 40)}
    for format, (kernel, stride) in itertools.product(shapes, [(3, 2), (3, 3), (6, 1)]):
        check_pooling(path, padding, make(shapes[format]), kernel, stride, format)
