"""Every operator's CUDA kernels against the references."""

from functools import cache

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from megarray import YUVImage
from tests.cuda.edges import EDGES, edge
from tests.cuda.gpu import HostToGpu
from tests.support.calls import CASES, FAMILIES, case
from tests.support.compare import assert_matches, stored
from tests.support.paths import GenericPath
from tests.support.strategies import SETTINGS, awkward_calls
from tests.test_same_bits import QUANTIZED

PRODUCTS = ("conv1d", "conv2d", "conv_transpose2d", "matmul")
# For these families, drawing each call twice costs less than building each variant alone.
MANY_VARIANTS = ("warp", "crops", "conv", "dct", "pool", "reduce", "weight")


@pytest.fixture(scope="module")
def rehearse(gpu):
    """Given a name, rehearses all cases and edges that start with the same word."""

    @cache
    def rehearse_all(word):
        gpu.rehearse(case(name) for name in CASES if name.startswith(word))
        gpu.rehearse(edge(name) for name in EDGES if name.startswith(word))

    return lambda name: rehearse_all(name.replace("-", "_").split("_")[0])


def may_be_generic(call):
    """Whether this is one of the calls that docs/cuda.md leaves to the array API path."""
    if call.op not in PRODUCTS:
        first = call.args[0][0] if isinstance(call.args[0], list) else call.args[0]
        is_other_warp = call.op in ("warp_perspective", "remap") or call.kwargs.get("antialias")
        return (
            call.op in ("relayout", "resize", "filter2d")
            or is_other_warp
            or isinstance(first, YUVImage)
        )
    dtypes = [stored(x).dtype for x in call.args[:2]]
    if all(dtype.kind in "biu" for dtype in dtypes):
        return max(dtype.itemsize for dtype in dtypes) > 1
    is_bare = not {"bias", "residual"} & {*call.kwargs}
    return call.op == "matmul" and is_bare and dtypes not in (["float16"] * 2, ["bfloat16"] * 2)


def set_order(gpu, backwards):
    """Half of all calls run blocks and threads last to first, which shows missing barriers."""
    if gpu.machine:
        gpu.machine.reversed = backwards


@pytest.mark.parametrize("name", CASES)
def test_common_case(gpu, rehearse, name):
    rehearse(name)
    set_order(gpu, len(name) % 2)
    call = case(name)
    gpu.check_kernel(call, "" if may_be_generic(call) else "cuda.")


@pytest.mark.parametrize("name", EDGES)
def test_edge(gpu, rehearse, name):
    rehearse(name)
    set_order(gpu, len(name) % 2)
    gpu.check_kernel(edge(name), EDGES[name][0])


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_products_have_the_bits_of_the_array_api_path(gpu, rehearse, name):
    rehearse(name)
    assert_matches(case(name).run(gpu), case(name).run(GenericPath()))


@pytest.mark.parametrize("family", FAMILIES)
def test_random_calls_on_awkward_arrays(request, gpu, family):
    """Big-endian, read-only and memory-mapped arrays can only reach a GPU from the host."""

    @seed(request.config.getoption("hypothesis_seed") or 0)
    @SETTINGS
    @given(call=awkward_calls(family), from_host=st.booleans(), backwards=st.booleans())
    def for_each_call(action, call, from_host, backwards):
        set_order(gpu, backwards)
        action(HostToGpu(gpu.machine) if from_host else gpu, call)

    if family.startswith(MANY_VARIANTS):
        for_each_call(lambda path, call: path.rehearse([call]))
    for_each_call(lambda path, call: call.check(path))
