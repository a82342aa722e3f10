"""Every operator fills an `out=` of its result's kind, and refuses any other."""

import inspect
import tracemalloc

import array_api_strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import megarray
from megarray import QuantizedArray, qint8, quint8
from tests.support.arrays import read_only
from tests.support.calls import CASES, Call, case, cases_of
from tests.support.calls.warp import shift
from tests.support.compare import stored
from tests.support.outputs import PLACES, check_out, soiled
from tests.support.paths import GenericPath, Path, StrictPath, TorchPath

QUICK = cases_of(2)
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in CASES if name not in QUICK]


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def ramp(*shape, dtype="float32"):
    return (np.arange(np.prod(shape)) % 61).astype(dtype).reshape(shape)


def test_every_operator_takes_out():
    functions = [getattr(megarray, name) for name in megarray.__all__]
    parameters = [inspect.signature(f).parameters for f in functions if inspect.isfunction(f)]
    operators = [p for p in parameters if {"inp", "inp1", "a", "cols", "coefficients"} & {*p}]
    assert len(operators) == 27 and all(p["out"].default is None for p in operators)


@pytest.mark.parametrize("path_kind", [Path, GenericPath])
@pytest.mark.parametrize("name", [*QUICK, *SLOW])
def test_numpy_arrays_in_any_memory_are_filled(name, path_kind):
    check_out(path_kind(), case(name), lambda x: x, PLACES)


@pytest.mark.parametrize("name", QUICK)
def test_tensors_are_filled(name):
    path = TorchPath()
    check_out(path, case(name), path.shared, ["guard_after", "strided"])


class StrictOnCpu(StrictPath):
    device = array_api_strict.Device("CPU_DEVICE")

    def upload(self, array):
        return array_api_strict.asarray(array, dtype=self.dtype(array.dtype), device=self.device)


class StrictElsewhere(StrictOnCpu):
    device = array_api_strict.Device("device1")


@pytest.mark.parametrize("path_kind", [StrictOnCpu, StrictElsewhere])
@pytest.mark.parametrize("name", cases_of(1))
def test_array_api_arrays_are_filled(name, path_kind):
    check_out(path := path_kind(), case(name), path.upload, ["guard_after", "strided"])


def warp(inp, **options):
    return Call("warp_affine", [inp, shift(0.5), (3, 5)], options)


SEVERAL_STEPS = {
    "conv": Call("conv2d", [ramp(2, 1, 5, 5, 4), ones(4, 1, 3, 3, 4)], {"format": "NCHW4"}),
    "matmul": Call("matmul", [ramp(2, 1, 4, 4), ramp(1, 3, 4)], {"format": "MK4"}),
    "pool by packs": Call("max_pool2d", [ramp(2, 3, 4, 4, 4), 2], {"format": "NCHW4"}),
    "pool by copies": Call("avg_pool2d", [ramp(2, 4, 2, 4, 4), 2], {"format": "NHWCD4"}),
    "warp of one pack": warp(ramp(2, 4, 1, 4, 4), format="NHWCD4"),
    "warp to one pack": warp(ramp(4, 6, 6), format="NCHW", out_format="NHWCD4"),
    "warp of one image": warp(ramp(4, 4, 8), out_format="NCHW4"),
    "filter of packs": Call("filter2d", [ramp(1, 2, 4, 4, 4), ([1, 2], [3])], {"format": "NCHW4"}),
    "resize of one pack": Call("resize", [ramp(2, 4, 1, 4, 4), (3, 5)], {"format": "NHWCD4"}),
    "resize of a box": Call(
        "resize", [ramp(4, 4, 8), 3], {"boxes": (0, 1, 3, 4), "out_format": "NCHW4"}
    ),
    "idct": Call("idct_channel_select", [ramp(1, 1, 3, 3, 4)], {"block_size": 2}),
}


@pytest.mark.parametrize("name", SEVERAL_STEPS)
def test_an_operator_of_several_steps_checks_out_against_its_own_arguments(name):
    call = SEVERAL_STEPS[name]
    check_out(Path(), call, lambda x: x, PLACES)
    function, (inp, *rest), shape = getattr(megarray, call.op), call.args, call.run(Path()).shape
    with pytest.raises(ValueError, match=rf"^{call.op}: out must have") as caught:
        function(inp, *rest, **call.kwargs, out=ones(*shape).ravel())
    assert str(shape) in str(caught.value)
    memory = np.resize(inp, 1000)
    inp, out = memory[: inp.size].reshape(inp.shape), memory[: np.prod(shape)].reshape(shape)
    with pytest.raises(ValueError, match=rf"^{call.op}: out overlaps (inp|coefficients)"):
        function(inp, *rest, **call.kwargs, out=out)


LEVELS = QuantizedArray(ramp(1, 8, 512, 512, dtype="uint8"), quint8(0.5, 3))
IMAGES = ramp(1, 8, 256, 256)
LARGE = {
    "warp": Call("warp_affine", [ramp(9, 9, 4), shift(0), (400, 400)], {"out_format": "NHWCD4"}),
    "conv": Call("conv2d", [ramp(1, 256, 256, 4), ones(16, 1, 1, 4)], {"format": "NHWC"}),
    "blas": Call("matmul", [ramp(200, 800), ramp(200, 800)], {"transpose_a": True}),
    "int8 matmul": Call("matmul", [ramp(800, 16, dtype="i1"), ramp(16, 800, dtype="i1")], {}),
    "pool": Call("max_pool2d", [ramp(1, 2, 256, 256, 4), 2, 1], {"format": "NCHW4"}),
    "im2col": Call("im2col", [IMAGES, 2], {}),
    "col2im": Call("col2im", [ramp(1, 8 * 4, 255**2), 256, 2], {}),
    "sum": Call("sum", [IMAGES, 0], {}),
    "dct": Call("dct_channel_select", [IMAGES], {}),
    "idct": Call("idct_channel_select", [ramp(1, 64, 96, 96)], {}),
    "quantize": Call("quantize", [ramp(1 << 21), qint8(1)], {}),
    "dequantize": Call("dequantize", [LEVELS], {}),
    "relayout": Call("relayout", [IMAGES, "NCHW", "NCHW4"], {}),
}


def peak_share(call):
    """What a call with `out=` allocates, as a share of the size of its result."""
    function = getattr(megarray, call.op)
    out = function(*call.args, **call.kwargs)
    tracemalloc.start()
    function(*call.args, **call.kwargs, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / stored(out).nbytes


@pytest.mark.parametrize("name", LARGE)
def test_a_contiguous_out_is_written_without_a_temporary(name):
    assert peak_share(LARGE[name]) < 0.05


def test_the_last_permutation_of_a_packed_format_writes_straight_into_out():
    call = Call("matmul", [ramp(200, 1, 4, 4), ramp(1, 800, 4)], {"format": "MK4"})
    assert 1 <= peak_share(call) < 1.1  # This is the plain product.


X = ramp(2, 3)
BAD = {
    "shape": (ones(3, 1), ValueError, r"the result's shape, \(3,\); got \(3, 1\)"),
    "dtype": (ones(3, dtype="f8"), TypeError, "type, float32; got float64"),
    "quantized": (QuantizedArray(ones(3, dtype="i1"), qint8(1)), TypeError, r"got qint8\(1\)"),
    "read-only": (read_only(ones(3)), ValueError, "read-only"),
    "self-overlapping": (as_strided(ones(3), (3,), (2,)), ValueError, "share memory"),
    "input": (X[1], ValueError, "overlaps inp"),
    "list": ([1.0] * 3, TypeError, "got list"),
    "masked": (np.ma.array(ones(3)), TypeError, "masked"),
    "prepacked": (megarray.prepack(ones(3)), TypeError, "got Prepacked"),
    "library": (array_api_strict.asarray(ones(3)), TypeError, "got a array_api_strict array"),
}


@pytest.mark.parametrize("name", BAD)
def test_an_unfit_out_is_refused_and_unchanged(name):
    out, error, message = BAD[name]
    before = repr(out)
    with pytest.raises(error, match=rf"^sum: out .*{message}"):
        megarray.sum(X, 0, out=out)
    assert repr(out) == before


@pytest.mark.parametrize("qtype", [None, qint8(0.25), qint8(0.5, rounding="even")])
def test_a_quantized_result_needs_an_out_of_its_very_type(qtype):
    out = ones(2, 3, dtype="int8")
    with pytest.raises(TypeError, match=r"quantize: out must be a QuantizedArray .* qint8\(0.5\)"):
        megarray.quantize(X, qint8(0.5), out=QuantizedArray(out, qtype) if qtype else out)
    assert (out == 1).all()


def test_small_prepacked_and_big_endian_operands_must_not_overlap_either():
    memory, weight = ones(1, 6, 1, 1), megarray.prepack(ones(6, 1, 1, 1))
    with pytest.raises(ValueError, match="out overlaps bias"):
        megarray.conv2d(ones(1, 1, 1, 1), weight, memory.ravel(), out=memory)
    with pytest.raises(ValueError, match="out overlaps residual"):
        megarray.conv2d(ones(1, 1, 1, 1), weight, residual=memory, out=memory)
    with pytest.raises(ValueError, match="out overlaps weight"):
        megarray.conv2d(ones(1, 1, 1, 1), weight, out=weight.stored.reshape(memory.shape))
    with pytest.raises(ValueError, match="out overlaps mat;"):
        megarray.warp_affine(X, memory.reshape(2, 3), (2, 3), out=memory.reshape(2, 3))
    with pytest.raises(ValueError, match="out overlaps inp"):
        megarray.sum(memory.view(">f4"), (), out=memory)
    indices, labels = np.zeros((1, 1, 1), "int64"), X.astype("int64")
    with pytest.raises(ValueError, match="out overlaps mat_idx"):
        megarray.warp_affine(
            labels, shift(0), 1, interp_mode="nearest", mat_idx=indices[0, 0], out=indices
        )


def test_an_out_that_only_interleaves_with_the_input_is_filled():
    memory = ramp(4, 6)
    expected = memory[:, ::2].copy()
    megarray.sum(memory[:, ::2], (), out=memory[:, 1::2])
    assert (memory[:, ::2] == expected).all() and (memory[:, 1::2] == expected).all()


STEPS = st.tuples(*[st.integers(-7, 7)] * 3)


@settings(derandomize=True, database=None, deadline=None)
@given(steps=STEPS, source_steps=STEPS, start=st.integers(-9, 9))
def test_out_is_refused_exactly_if_it_shares_an_element(steps, source_steps, start):
    memory, shape = np.arange(100), (2, 3, 2)
    out, x = (
        as_strided(memory[50 + at :], shape, [8 * step for step in own])
        for at, own in ((0, steps), (start, source_steps))
    )
    places, expected = set(out.flat), x.copy()
    if len(places) < out.size or places & set(x.flat):
        with pytest.raises(ValueError, match=r"share memory|overlaps inp"):
            megarray.max(x, (), out=out)
        assert (memory == np.arange(100)).all()
    else:
        assert (megarray.max(x, (), out=out) == expected).all()


def test_an_empty_or_scalar_out_and_a_memory_map_are_taken(tmp_path):
    for x, axis, out in (ones(2, 0), 0, ones(0)), (X, None, ones()):
        assert megarray.sum(x, axis, out=out) is out and (out == 15).all()
    mapped = np.memmap(tmp_path / "sums", "float32", "w+", shape=(3,))
    assert megarray.sum(X, 0, out=mapped) is mapped and mapped.tolist() == [3, 5, 7]


def test_an_overflow_is_raised_through_any_out():
    for place in "guard_after", "strided":
        with pytest.raises(OverflowError):
            megarray.sum(np.full((4, 2), 2**62), 0, out=soiled(np.zeros(2, "int64"), place))


@pytest.mark.parametrize("step", [1, 2])
def test_autograd_sees_that_a_tensor_was_written(step):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    out = torch.ones(3 * step)[::step]
    loss = (torch.ones(3, requires_grad=True) * out).sum()
    megarray.sum(torch.asarray(X), 0, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        out = torch.ones(3 * step)[::step]
        assert megarray.sum(torch.asarray(X), 0, out=out).tolist() == [3, 5, 7]


def test_an_unfit_tensor_is_refused_and_keeps_its_version():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    x = torch.asarray(X.copy())
    for inp, out, error, message in [
        (x, torch.ones(3, requires_grad=True), ValueError, "requires grad"),
        (x, torch.ones(1).expand(3), ValueError, "share memory"),
        (x, x[0], ValueError, "overlaps inp"),
        (x, torch.ones(4), ValueError, "shape"),
        (X, torch.ones(3), TypeError, "got a torch array"),
    ]:
        with torch.no_grad(), pytest.raises(error, match=f"^sum: out .*{message}"):
            megarray.sum(inp, 0, out=out)
        assert out._version == 0
    with pytest.raises(TypeError, match="got a numpy array"):
        megarray.sum(x, 0, out=ones(3))


def test_dask_arrays_are_refused_on_either_side():
    da = pytest.importorskip("dask.array", reason="Dask is not installed")
    for inp, out in (da.from_array(X), ones(3)), (X, da.ones(3, dtype="float32")):
        with pytest.raises(TypeError, match=r"^sum: out .*Dask"):
            megarray.sum(inp, 0, out=out)


def test_an_array_without_64_bit_types_is_filled_and_an_immutable_one_refused():
    device = array_api_strict.Device("no_x64")
    x, out = (array_api_strict.asarray(x, device=device) for x in (X, ones(3)))
    assert megarray.sum(x, 0, out=out) is out and np.from_dlpack(out).tolist() == [3, 5, 7]
    jnp = pytest.importorskip("jax.numpy", reason="JAX is not installed")
    with pytest.raises(TypeError, match=r"^sum: out .*immutable"):
        megarray.sum(jnp.asarray(X), 0, out=jnp.ones(3))
