"""Pickles are calls of public names on plain data, and old ones still open."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import megarray
from tests.support.arrays import random
from tests.support.compare import assert_matches

VALUES = np.array([[1, 2], [5, 8]], "uint8")
PER_COLUMN = megarray.quint8([0.5, 0.25], [3, 4], axis=1, rounding="even")


def things():
    levels = megarray.QuantizedArray(VALUES, PER_COLUMN)
    return {
        "type": megarray.qint4(0.1),
        "array": levels,
        "weight": megarray.prepack(VALUES.astype("float32")),
        "quantized weight": megarray.prepack(levels),
    }


def assert_are_the_things(found):
    assert {found["type"]: "found by its hash"}[megarray.qint4(0.1)]
    assert found["array"].qtype == PER_COLUMN
    assert_matches(found["array"].values, VALUES)
    eye = np.eye(2, dtype="float32")
    assert_matches(megarray.matmul(eye, found["weight"]), VALUES.astype("float32"))
    eye = megarray.quantize(eye, megarray.qint8(1))
    real = megarray.matmul(eye, found["quantized weight"], out_dtype="float32")
    assert real.tolist() == [[-1, -0.5], [1, 1]]


class PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("megarray.") and (
            module != "megarray" or name in megarray.__all__
        )
        return super().find_class(module, name)


def test_a_pickle_of_the_first_release_opens():
    """Never regenerate this file: users have pickles like it."""
    with Path(__file__).with_name("release_0_1.pickle").open("rb") as file:
        assert_are_the_things(PublicNamesOnly(file).load())


def runtime_things():
    by_channel = megarray.qint8([0.5, 0.25], [-128, 7], axis=1, rounding="litert")
    return {
        "types": [megarray.quint8(0.1, 3, rounding="onnxruntime"), megarray.qint4(0.5, -8)],
        "array": megarray.QuantizedArray(VALUES.astype("int8"), by_channel),
    }


def test_a_pickle_of_signed_zero_points_and_the_runtimes_roundings_opens():
    """Never regenerate this file either."""
    data, expected = Path(__file__).with_name("runtime_types.pickle").read_bytes(), runtime_things()
    for own in data, pickle.dumps(expected):
        found = PublicNamesOnly(io.BytesIO(own)).load()
        assert found["types"] == expected["types"]
        assert found["array"].qtype == expected["array"].qtype
        assert megarray.dequantize(found["array"]).tolist() == [[64.5, -1.25], [66.5, 0.25]]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_names_only_what_is_public(protocol):
    data = pickle.dumps(things(), protocol)
    assert_are_the_things(PublicNamesOnly(io.BytesIO(data)).load())
    assert b"_hash" not in data and b"forms" not in data


def test_a_deep_copy_shares_nothing():
    original = things()
    copied = copy.deepcopy(original)
    assert_are_the_things(copied)
    assert not np.shares_memory(copied["array"].values, original["array"].values)


def test_packed_forms_stay_behind(rng):
    weight = megarray.prepack(random(rng, (16, 16, 3, 3), "float32"))
    before = pickle.dumps(weight)
    megarray.conv2d(random(rng, (1, 16, 12, 12), "float32"), weight)
    assert weight.forms
    assert pickle.dumps(weight) == before


def test_torch_loads_quantized_tensors_without_running_unknown_code():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    file = io.BytesIO()
    torch.save(megarray.QuantizedArray(torch.tensor(VALUES), PER_COLUMN), file)
    file.seek(0)
    with torch.serialization.safe_globals([megarray.QuantizedArray, megarray.QuantizedType]):
        loaded = torch.load(file, weights_only=True)
    assert (loaded.qtype, loaded.values.tolist()) == (PER_COLUMN, VALUES.tolist())
