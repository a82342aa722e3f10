"""Every operator's CUDA kernels against the references."""

from functools import cache

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from tests.cuda.edges import EDGES, edge
from tests.cuda.gpu import HostToGpu
from tests.support.calls import CASES, FAMILIES, case
from tests.support.compare import assert_matches, stored
from tests.support.paths import GenericPath
from tests.support.strategies import SETTINGS, awkward_calls
from tests.test_same_bits import QUANTIZED

PRODUCTS = ("conv1d", "conv2d", "conv_transpose2d", "matmul")
IMAGES = ("warp", "crops", "perspective", "remap", "antialias", "resize", "filter2d")
# For these families, drawing each call twice costs less than building each variant alone.
MANY_VARIANTS = (*IMAGES, "conv", "dct", "pool", "reduce", "weight")
QUICK_RANDOM_IMAGES = ("crops", "remap", "resize_boxes", "filter2d_types")


def with_every_value(family):
    """A few of a family's cases, in which each option still takes all of its values."""
    unmet = {name: {*map(str, own[1].items())} for name, own in CASES.items() if own[0] is family}
    while any(unmet.values()):
        yield (name := max(unmet, key=lambda name: len(unmet[name])))
        unmet = {other: own - unmet[name] for other, own in unmet.items()}


# Each case of an image operator is a kernel of its own to build.
SLOW_CASES = {name for name in CASES if name.startswith(IMAGES)}.difference(
    *(with_every_value(family) for name, family in FAMILIES.items() if name.startswith(IMAGES))
)
SLOW_FAMILIES = {name for name in FAMILIES if name.startswith(IMAGES)} - {*QUICK_RANDOM_IMAGES}


def marked(names, slow):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


@pytest.fixture(scope="module")
def rehearse(gpu):
    """Given a name, rehearses all cases and edges that start with the same word."""

    @cache
    def rehearse_all(word, is_slow):
        names = [name for name in CASES if (name in SLOW_CASES) == is_slow]
        gpu.rehearse(case(name) for name in names if name.startswith(word))
        gpu.rehearse(edge(name) for name in EDGES if name.startswith(word))

    return lambda name: rehearse_all(name.replace("-", "_").split("_")[0], name in SLOW_CASES)


def may_be_generic(call):
    """Whether this is one of the calls that docs/cuda.md leaves to the array API path."""
    if call.op not in PRODUCTS:
        return call.op == "relayout"
    dtypes = [stored(x).dtype for x in call.args[:2]]
    if all(dtype.kind in "biu" for dtype in dtypes):
        return max(dtype.itemsize for dtype in dtypes) > 1
    is_bare = not {"bias", "residual"} & {*call.kwargs}
    return call.op == "matmul" and is_bare and dtypes not in (["float16"] * 2, ["bfloat16"] * 2)


def set_order(gpu, backwards):
    """Half of all calls run blocks and threads last to first, which shows missing barriers."""
    if gpu.machine:
        gpu.machine.reversed = backwards


@pytest.mark.parametrize("name", marked(CASES, SLOW_CASES))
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


@pytest.mark.parametrize("family", marked(FAMILIES, SLOW_FAMILIES))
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
