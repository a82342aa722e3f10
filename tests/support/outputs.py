"""Calls with `out=`."""

import numpy as np

import megarray
from tests.support.arrays import AWKWARD
from tests.support.compare import map_values, stored
from tests.support.paths import map_operands

PLACES = ("guard_before", "guard_after", "unaligned", "strided", "negative_stride", "big_endian")


def soiled(like, place="guard_after"):
    """An array of the type of `like` in awkward memory, which holds other values."""
    return map_values(lambda x: AWKWARD[place](np.full(x.shape, 3, x.dtype)), like)


def check_out(path, call, upload, places):
    """Each `out` must come back itself, with the bits that the call gives without one."""
    expected = call.run(path)
    args, kwargs = map_operands(path.put, call.op, call.args, call.kwargs)
    for place in places:
        out = map_values(upload, soiled(expected, place))
        with path.context():
            assert getattr(megarray, call.op)(*args, **kwargs, out=out) is out
        found = path.download(stored(out)).astype(stored(expected).dtype)
        assert found.tobytes() == stored(expected).tobytes(), place
