"""The flat road of a repeated GPU call, `out=`, and graph capture, on the stand-in."""

import gc
import sys
from functools import partial
from unittest import mock

import numpy as np
import pytest

import megarray
from megarray import DeviceError, QuantizedArray, prepack, qint8, to_device
from megarray.dispatch import calls, values_of
from megarray.dispatch.cache import forget_calls
from tests.support.calls import case, cases_of
from tests.support.calls.warp import shift
from tests.support.compare import assert_matches
from tests.support.kernels import ran

X = np.arange(8, dtype="float32").reshape(2, 4)


@pytest.fixture
def cupy(emulated):
    return sys.modules["cupy"]


@pytest.fixture
def long_road():
    with mock.patch.object(calls, "_call_anywhere", wraps=calls._call_anywhere) as spy:
        yield spy


def ones(*shape):
    return to_device(np.ones(shape, "float32"), "cuda")


def test_every_kernel_writes_out_in_place_on_the_flat_road(cupy, emulated, machine, long_road):
    seen = set()
    for name in cases_of(4):
        call = case(name).map_operands(emulated.put)
        run = partial(getattr(megarray, call.op), *call.args, **call.kwargs)
        with machine.dry_run(), ran() as kernels:
            out = run()
            is_one_kernel = len(kernels) == 1 and kernels[0].startswith("cuda.")
            if not is_one_kernel or type(values_of(out)) is not cupy.ndarray:
                continue
            seen.add(kernels[0].split(".")[1])
            long_road.reset_mock()
            run()
            assert call.op not in [own.args[0].name for own in long_road.call_args_list], name
            with mock.patch.object(cupy.ndarray, "__setitem__", side_effect=AssertionError(name)):
                assert run(out=out) is out
    families = {"warp", "windows", "fold", "pool", "conv", "matmul", "reduce", "dct", "convert"}
    assert seen >= families | {"resize", "filter"}


@pytest.mark.parametrize("device", [None, "cuda", "auto", "cuda:0"])
def test_the_flat_road_gives_the_same_results(cupy, long_road, device):
    x, out, qtype = to_device(X, "cuda"), ones(2, 4).astype("int8"), qint8(0.5)
    megarray.quantize(x, qtype)
    long_road.reset_mock()
    assert_matches(megarray.quantize(x, qtype, device=device).values, (2 * X).astype("int8"))
    megarray.quantize(x, qtype, out=QuantizedArray(out, qtype), device=device)
    assert_matches(out, (2 * X).astype("int8"))
    assert not long_road.called


def test_a_host_weight_takes_the_flat_road_only_where_a_device_is_named(cupy, long_road):
    inp, weight = ones(1, 1, 1, 1), prepack(np.full((1, 1, 1, 1), 3, "float32"))
    megarray.conv2d(inp, weight, [1.0], device="cuda")
    long_road.reset_mock()
    assert megarray.conv2d(inp, weight, [2.0], device="cuda").get() == 5
    assert not long_road.called
    with pytest.raises(ValueError, match="inp is on cuda:0 and weight is on cpu"):
        megarray.conv2d(inp, weight, [2.0])


def test_a_repeated_call_still_goes_where_it_should(cupy):
    x, other = to_device(X, "cuda"), to_device(X, "cuda:1")
    assert [megarray.sum(own, 1).device.id for own in (x, other, x, other)] == [0, 1, 0, 1]
    assert megarray.sum(x, 1, device="cuda:1").device.id == 1
    assert type(megarray.sum(x, 1, device="cpu")) is np.ndarray
    megarray.matmul(x, ones(4, 2))
    with pytest.raises(ValueError, match="inp1 is on cuda:0 and inp2 is on cpu"):
        megarray.matmul(x, np.ones((4, 2), "float32"))


def test_a_repeated_call_still_checks_out(cupy):
    memory = to_device(np.arange(16, dtype="float32"), "cuda")
    x = memory[:8].reshape(2, 4)
    for out in memory[8:10], memory[9:11], memory[12::2]:  # aligned, unaligned and strided
        assert_matches(megarray.sum(x, 1, out=out), X.sum(1))
    with pytest.raises(ValueError, match="out overlaps inp"):
        megarray.sum(x, 1, out=memory[4:6])
    with pytest.raises(ValueError, match="out must have the result's shape"):
        megarray.sum(x, 1, out=ones(3))
    with pytest.raises(TypeError, match="out must be an array of the result's type"):
        megarray.sum(x, 1, out=ones(2).astype("int32"))
    with pytest.raises(ValueError, match="out is on cuda:1"):
        megarray.sum(x, 1, out=to_device(ones(2), "cuda:1"))


def captured(cupy, action):
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        try:
            result = action()
        finally:
            graph = stream.end_capture()
    return result, graph


def test_a_graph_outlives_the_tables_and_scratch_of_its_calls(cupy):
    image = ones(280, 256)

    def action():
        return megarray.sum(megarray.warp_affine(image, shift(0), (280, 256)))

    action()
    total, graph = captured(cupy, action)
    forget_calls()
    gc.collect()
    image[...] = 2
    graph.launch()
    assert total.get() == 2 * 280 * 256


def test_a_private_pool_keeps_its_own_memory(cupy):
    x, pool = ones(70001), cupy.get_default_memory_pool()
    before = len(megarray.devices.KEPT_FOR_GRAPHS)
    with cupy.cuda.using_allocator(lambda size: pool.malloc(size)):
        captured(cupy, lambda: megarray.sum(x))
    assert len(megarray.devices.KEPT_FOR_GRAPHS) == before


@pytest.mark.parametrize("cause", ["cuBLAS", "D2H", "H2D"])
def test_what_a_graph_cannot_hold_is_refused_and_spoils_nothing(cupy, cause):
    a, wide = to_device(np.ones((4, 16), "int8"), "cuda"), ones(4).astype("int64")
    weight = prepack(to_device(np.ones((16, 4), "int8"), "cuda"))
    action, expected = {
        "cuBLAS": (lambda: megarray.matmul(a, weight), 16),
        "D2H": (lambda: megarray.sum(wide), 4),
        "H2D": (lambda: megarray.sum(X, device="cuda"), 28),
    }[cause]
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        with pytest.raises(
            DeviceError, match=f"(sum|matmul): this call cannot be captured.*{cause}"
        ):
            action()
        stream.end_capture()
        assert (action().get() == expected).all()


def test_a_weight_keeps_no_form_that_a_graph_has_yet_to_make(cupy):
    weight = prepack(ones(4, 1, 1, 1, 4))
    convolve = partial(megarray.conv2d, ones(1, 1, 2, 2, 4), weight, format="NCHW4")
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        convolve()
        stream.end_capture()
    assert not weight.forms
    assert (convolve().get() == 4).all() and weight.forms
