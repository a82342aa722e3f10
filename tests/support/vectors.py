"""Recorded calls with their results from MegEngine, OpenCV, SciPy, PyTorch and int8 runtimes.

The tables from MegEngine's own tests are not ours to publish. They are read from beside the
repository, where they are present.
"""

import json
import pathlib
from typing import Any, NamedTuple

import numpy as np

import megarray
from tests.support.compare import assert_matches, stored

TESTS = pathlib.Path(__file__).parents[1]
TABLES = TESTS.parents[1] / "shared" / "vectors"
FILES = {file.stem: file for file in (*TESTS.glob("vectors/*.npz"), *TABLES.glob("*_table_*.npz"))}
NAMES = sorted(FILES)


class Vector(NamedTuple):
    op: str
    args: list
    kwargs: dict
    expected: Any
    atol: float
    rtol: float

    def check(self, path):
        # Only the values can tell whether a bias fits 32 bits.
        biased = self.op == "quantize" or (self.op == "conv2d" and len(self.args) == 3)
        path.may_sync = biased and stored(self.expected).dtype == "int32"
        actual = path.call(self.op, *self.args, **self.kwargs)
        assert_matches(actual, self.expected, atol=self.atol, rtol=self.rtol)


def decode(item, arrays):
    if isinstance(item, list):
        return tuple(decode(part, arrays) for part in item)
    if not isinstance(item, dict):
        return item
    if "dtype" in item:
        return np.dtype(item["dtype"])
    if "qtype" not in item:
        return arrays[item["array"]]
    name, *parameters = item["qtype"]
    qtype = getattr(megarray, name)(*parameters, **item.get("keywords", {}))
    return megarray.QuantizedArray(arrays[item["array"]], qtype) if "array" in item else qtype


def load(name):
    with np.load(FILES[name], allow_pickle=False) as arrays:
        case = json.loads(str(arrays["case"]))
        return Vector(
            case["op"],
            [decode(item, arrays) for item in case["args"]],
            {key: decode(item, arrays) for key, item in case["kwargs"].items()},
            decode(case["expected"], arrays),
            case["atol"],
            case["rtol"],
        )
