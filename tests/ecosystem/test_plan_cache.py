"""A call's result may not depend on which calls came before it."""

import numpy as np
import pytest

import megarray
from megarray.dispatch.cache import forget_calls, planned
from tests.support.calls.warp import shift

IMAGE = np.ones((2, 2, 3), "float32")


@pytest.fixture(autouse=True)
def empty_cache():
    forget_calls()


def background(value, image=IMAGE):
    return megarray.warp_affine(image, shift(9), 1, "constant", value, interp_mode="nearest")


@pytest.mark.parametrize(
    "equals",
    [
        (0.0, -0.0, 0, False, np.float32(-0.0), np.array(-0.0), [-0.0]),
        (1, True, 1.0, np.uint8(1), np.longdouble(1)),
        ((-0.0, 1, 2), (0.0, True, 2.0), range(3)),
    ],
    ids=["zero", "one", "vector"],
)
def test_options_that_compare_equal_give_the_same_bits_in_any_order(equals):
    results = set()
    for value in equals:
        forget_calls()
        results.add(background(value).tobytes())
    assert len(results) == 1


def test_numbers_that_differ_only_past_a_float_do_not_share_a_plan():
    image = IMAGE.astype("int64")
    for value in 2.0**53, 2**53 + 1, np.int64(2**53 + 3):
        assert background(value, image)[0, 0, 0] == int(value)
    for value in np.float32(0.1), 0.1:
        assert background(value, IMAGE.astype("float64"))[0, 0, 0] == float(value)


def test_a_dtype_and_quantized_types_stored_as_it_do_not_share_a_plan():
    def total(out_dtype):
        return megarray.reduce(np.array([2.5]), "sum", out_dtype=out_dtype)

    assert total(np.dtype("int8")) == 2
    assert total(megarray.qint8(1.0)).values == 3
    assert total(megarray.qint8(1.0, rounding="even")).values == 2
    assert total(megarray.qint4(1.0)).qtype.name == "qint4"


@pytest.mark.parametrize("library", ["list", "numpy", "torch", "torch in a tuple"])
def test_an_option_changed_in_place_takes_effect(library):
    value = [1.0, 2.0, 3.0]
    if library != "list":
        value = pytest.importorskip(library.split()[0]).asarray(value)
    option = tuple(value) if "tuple" in library else value
    assert background(option).tolist() == [[[1, 2, 3]]]
    value[1] = 7
    assert background(option).tolist() == [[[1, 7, 3]]]


def test_every_nan_finds_the_same_plan():
    for nan in [float("nan") for _ in range(5)] + [np.nan, np.float32("nan")]:
        assert np.isnan(background(nan)).all()
    assert planned.cache_info().currsize == 1


def test_an_error_is_not_chained_to_the_caches_own():
    with pytest.raises(TypeError, match="out_dtype") as caught:
        megarray.reduce(IMAGE, "sum", [0], out_dtype="text")
    assert "unhashable" not in str(caught.value.__context__)
