"""Libraries that the array API path cannot run on: the right result in their kind, or an error."""

import array_api_strict
import numpy as np
import pytest

import megarray
from tests.support.calls import case, cases_of
from tests.support.paths import Path, native_copy


class Narrow(Path):
    """A device without 64-bit types."""

    device = array_api_strict.Device("no_x64")

    def upload(self, array):
        if array.dtype.name.endswith("float16") or array.dtype.itemsize == 8:
            pytest.skip(f"this device has no {array.dtype}")
        return array_api_strict.asarray(native_copy(array), device=self.device)


class Jax(Path):
    """Immutable arrays, without 64-bit types by default."""

    def __init__(self):
        self.jax = pytest.importorskip("jax", reason="JAX is not installed")

    def upload(self, array):
        if array.dtype.itemsize == 8:
            pytest.skip(f"JAX has no {array.dtype} by default")
        return self.jax.numpy.asarray(native_copy(array))


@pytest.fixture(params=[Narrow, Jax])
def library(request):
    return request.param()


@pytest.mark.parametrize("name", cases_of(2))
def test_a_call_gives_the_right_result_or_says_that_its_type_is_missing(library, name):
    expected = case(name).run(Path())
    dtype = getattr(expected, "values", expected).dtype
    if dtype.itemsize < 8 and not (dtype.name.endswith("float16") and isinstance(library, Narrow)):
        case(name).check(library)
    else:
        with pytest.raises(TypeError, match=f"the result is {dtype}"):
            case(name).run(library)


def test_a_wide_sum_is_never_narrowed_silently(library):
    x = library.put(np.full(3, 2**31 - 1, "int32"))
    with pytest.raises(TypeError, match=r"sum: the result is int64.*out_dtype"):
        megarray.sum(x)
    assert library.get(megarray.reduce(x, "sum", out_dtype="float32")) == np.float32(3 * 2**31)


def test_a_prepacked_weight_serves_its_library(library):
    eye = library.put(np.eye(3, dtype="float32"))
    result = megarray.matmul(eye, megarray.prepack(eye))
    assert type(result) is type(eye)
    assert np.array_equal(library.get(result), np.eye(3))


def test_jax_gives_wide_results_once_they_are_enabled():
    jax = Jax().jax
    x = jax.numpy.full(3, 2**31 - 1, "int32")
    with pytest.raises(TypeError):
        megarray.sum(x)
    with jax.enable_x64(True):
        assert megarray.sum(x).item() == 3 * (2**31 - 1)


@pytest.mark.parametrize("transform", ["jit", "grad", "vmap"])
def test_jax_transformations_are_a_clear_error(transform):
    jax = Jax().jax
    with pytest.raises(TypeError, match=r"sum: inp .*outside any jit"):
        getattr(jax, transform)(megarray.sum)(jax.numpy.ones((2, 3)))
