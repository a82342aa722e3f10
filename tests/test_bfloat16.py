"""What is particular to bfloat16. Its ordinary calls are a family in tests/support/calls."""

import pickle
import re
from pathlib import Path

import array_api_strict
import ml_dtypes
import numpy as np
import pytest

import megarray
from tests import reference
from tests.reference.numbers import nearest_bfloat16
from tests.support.arrays import random
from tests.support.calls import FAMILIES, Maker
from tests.support.calls.bfloat16 import RARE_TYPES, TYPES
from tests.support.compare import assert_matches

B = np.dtype(ml_dtypes.bfloat16)
EVERY = np.arange(2**16, dtype="u2").view(B)
LARGEST = float(ml_dtypes.finfo(B).max)
on_numpy = pytest.mark.paths("tuned", "generic")


def converted(path, x, dtype):
    """The maximum over an axis of one element only converts."""
    return path.call("reduce", x[None], "max", 0, out_dtype=np.dtype(dtype))


def around_every_tie(dtype):
    """Every finite value, the point halfway to the next, and that point's two neighbours."""
    steps = np.append(EVERY[:0x7F80].astype("f8"), 2.0**128)
    ties = ((steps[:-1] + steps[1:]) / 2).astype(dtype)
    near = [np.nextafter(ties, toward) for toward in np.array([0, np.inf], dtype)]
    sizes = np.concatenate([steps[:-1].astype(dtype), ties, *near, [np.inf]], dtype=dtype)
    return np.concatenate([sizes, -sizes])


@on_numpy
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_are_rounded_once_to_even(path, dtype):
    x = around_every_tie(dtype)
    with np.errstate(over="ignore"):
        wanted = nearest_bfloat16(x.astype("f8"))
    np.testing.assert_array_equal(converted(path, x, B).view("u2"), wanted.view("u2"))


@on_numpy
def test_every_value_widens_exactly(path):
    numbers = EVERY[EVERY.view("u2") & 0x7FFF <= 0x7F80]
    wide = converted(path, numbers, "float32")
    np.testing.assert_array_equal(wide.view("u4"), numbers.view("u2").astype("u4") << 16)


@on_numpy
@pytest.mark.filterwarnings("ignore:invalid value")
def test_no_nan_rounds_to_a_number(path):
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0xFF808000] * 9, "u4").view("f4")
    image = nans.reshape(1, 1, -1, 1)
    copied = path.call("resize", image, (1, 36), "nearest", out_dtype=B)
    assert np.isnan(copied).all() and np.isnan(converted(path, nans, B)).all()


@on_numpy
def test_a_border_value_is_rounded_once(path):
    image, value = np.zeros((1, 2, 2, 1), B), 1 + 2.0**-8 + 2.0**-40
    far = [[1, 0, 9], [0, 1, 0]]
    out = path.call("warp_affine", image, far, 2, border_val=value, interp_mode="nearest")
    assert (out == 1 + 2.0**-7).all()


@on_numpy
def test_sums_are_not_made_in_bfloat16(path):
    ones = np.ones((20, 3072), B)  # In bfloat16, 256 + 1 is 256.
    assert (path.call("reduce", ones, "sum", 1) == 3072).all()
    assert (path.call("matmul", ones, ones, transpose_b=True) == 3072).all()


@on_numpy
def test_a_mean_overflows_only_if_it_must(path):
    """Unlike float16, bfloat16 leaves float32 no room."""
    image = np.full((1, 1, 8, 40), LARGEST, B)
    assert (path.call("reduce", image, "mean", 3) == LARGEST).all()
    assert (path.call("avg_pool2d", image, 2) == LARGEST).all()


@pytest.mark.paths("generic")
@pytest.mark.parametrize(
    ("other", "result"),
    [("int8", B), (B, B), ("float16", "f4"), ("int16", "f4"), ("f4", "f4"), ("int32", "f8")],
    ids=str,
)
def test_promotion(path, other, result):
    a, b = np.ones((2, 2), B), np.ones((2, 2), other)
    assert path.call("matmul", a, b).dtype == path.call("matmul", b, a).dtype == result


@pytest.mark.parametrize("dtype", ["bfloat16", ml_dtypes.bfloat16, B, B.newbyteorder(">")], ids=str)
def test_spellings_of_out_dtype(dtype):
    assert megarray.reduce(np.ones((2, 3), "f4"), "sum", 1, out_dtype=dtype).dtype == B


@on_numpy
def test_small_parameters_may_be_bfloat16(path, rng):
    images, kernel = random(rng, (1, 9, 9, 3), "float32"), random(rng, (3, 3), B)
    mat, mean = np.array([[1, 0.25, 0.5], [0, 0.75, 1]], B), np.array([1, 2, 3], B)
    path.check("warp_affine", images, mat, (5, 5), mean=mean, std=mean[1], border_val=mean)
    path.check("resize", images, (5, 5), boxes=np.array([1, 1, 7.5, 8], B))
    path.check("filter2d", images, kernel)
    assert megarray.qint8(mean, axis=0) == megarray.qint8([1, 2, 3], axis=0)
    assert megarray.choose_qtype(kernel) == megarray.choose_qtype(kernel.astype("f4"))
    assert np.array_equal(megarray.affine.invert(mat), megarray.affine.invert(mat.astype("f8")))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_a_library_that_lacks_the_type_says_so(name):
    with pytest.raises(TypeError, match=f"array_api_strict has no {name}; .*out_dtype"):
        megarray.reduce(array_api_strict.ones(3), "sum", out_dtype=name)


def test_a_prepacked_weight_survives_a_pickle(rng):
    a, b = random(rng, (20, 64), B), random(rng, (64, 48), B)
    packed = pickle.loads(pickle.dumps(megarray.prepack(b)))
    assert packed.values.dtype == B
    assert_matches(megarray.matmul(a, packed), reference.matmul(a, b))


@pytest.mark.slow
@pytest.mark.paths("tuned", "generic", "torch")
@pytest.mark.parametrize("like", TYPES | RARE_TYPES)
def test_many_calls(path, rng, like):
    for _ in range(6):
        FAMILIES["bfloat16"].build(Maker(rng, 1, 40), like).check(path)


def test_no_module_takes_numpys_word_for_what_is_a_float():
    """To NumPy, bfloat16 is of kind "V". ``is_float`` and ``kind_of`` know better."""
    asks = re.compile(r'\.kind (==|!=|in|not in) "[a-z]*f[a-z]*"')
    files = Path(megarray.__file__).parent.rglob("*.py")
    assert not [file.name for file in files if asks.search(file.read_text("utf-8"))]
