"""Running one chosen algorithm of conv2d or matmul, between guard pages."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import megarray
from megarray.cpu import algorithms
from megarray.cpu.runtime import Retry
from tests import reference
from tests.support.arrays import guarded, make_type, random
from tests.support.compare import assert_matches, stored
from tests.support.kernels import ran
from tests.support.paths import map_operands


@contextmanager
def forced(op, algorithm):
    """Make every call inside use one entry of its table, and prove that it did."""
    token = algorithms.forced.set(algorithm)
    try:
        with ran() as names:
            yield
    finally:
        algorithms.forced.reset(token)
    assert set(names) == {f"cpu.{op.removesuffix('2d')}.{algorithm}"}


def check(op, algorithm, *args, **kwargs):
    """Compare with the reference. Guard pages, threads and prepacking must not change a bit."""
    results = []
    with forced(op, algorithm):
        for side, threads in ("before", 1), ("after", 3):
            safe, options = map_operands(partial(guarded, side=side), op, args, kwargs)
            with megarray.config_context(threads=threads):
                results.append(getattr(megarray, op)(*safe, **options))
        inp, weight, *rest = args
        results.append(getattr(megarray, op)(inp, megarray.prepack(weight), *rest, **kwargs))
    assert_matches(results[0], getattr(reference, op)(*args, **kwargs))
    for other in results[1:]:
        np.testing.assert_array_equal(stored(other), stored(results[0]))
    return results[0]


def per_channel(rng, name, channels, axis):
    """A quantized type with a scale, and if it is unsigned a zero point, for each channel."""
    options = {"zero_point": rng.integers(0, 256, channels)} if name == "quint8" else {}
    return make_type(name, rng.uniform(0.01, 0.02, channels), axis=axis, **options)


def layer(rng, format, shape, outputs, kernel, types=("float32", "float32"), groups=1):
    """Images of (N, C, H, W) ``shape`` and their filters, laid out for ``format``."""
    shapes = shape, (outputs, shape[1] // groups, *kernel)
    if format == "NHWC":
        shapes = [(n, h, w, c) for n, c, h, w in shapes]
    return [random(rng, size, kind) for size, kind in zip(shapes, types, strict=True)]


def worst_error(algorithm, inp, weight):
    """The largest error of an NHWC layer, as a share of its filter's norm times its window's."""
    inp, weight = np.float32(inp), np.float32(weight)
    with forced("conv2d", algorithm):
        out = megarray.conv2d(inp, weight, format="NHWC")
    windows = np.moveaxis(sliding_window_view(np.float64(inp), weight.shape[1:3], (1, 2)), 3, -1)
    windows, filters = (
        windows.reshape(*out.shape[:3], -1),
        np.float64(weight).reshape(len(weight), -1),
    )
    norms = np.linalg.norm(windows, axis=-1)[..., None] * np.linalg.norm(filters, axis=-1)
    return (np.abs(out - windows @ filters.T) / norms).max()


@contextmanager
def redone_blocks():
    """Yield a list that collects how many blocks each call flags."""
    counts, run = [], Retry.run

    def counting(self, *arrays):
        if not self.flags:
            return run(self, *arrays)
        self.fast(*arrays, flags := np.zeros(self.flags, "u1"))
        counts.append(int(flags.sum()))
        return run(self, *arrays)

    with mock.patch.object(Retry, "run", counting):
        yield counts
