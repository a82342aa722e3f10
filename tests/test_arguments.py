"""Arguments that look like something that they are not give the right result, or an error."""

from collections import deque

import numpy as np
import pytest
from PIL import Image

import megarray
from megarray import QuantizedArray, affine, qint8
from tests.support.bools import BOOL_CALLS, check_bool_call
from tests.support.calls.warp import row_image, shift
from tests.support.compare import assert_matches
from tests.support.kernels import ran

IMAGE = np.ones((1, 2, 4, 4), "float32")


class Wrapper:
    """What NumPy can read only through `__array__`, as a netCDF variable."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [20, 20]),
        ({"border_val": 114}, [20, 114]),
        ({"border_val": 0}, [20, 0]),
        ({"border_val": [7]}, [20, 7]),
        ({"border_mode": "constant"}, [20, 0]),
        ({"border_mode": "replicate", "border_val": 114}, [20, 20]),
        ({"border_mode": "wrap", "border_val": 114}, [20, 10]),
    ],
    ids=str,
)
def test_a_border_value_without_a_mode_means_constant(path, options, expected):
    result = path.check("warp_affine", row_image([10, 20], "uint8"), shift(1), (1, 2), **options)
    assert result.ravel().tolist() == expected


@pytest.mark.parametrize("sequence", [list, tuple, deque])
@pytest.mark.parametrize("kind", [Image.fromarray, Wrapper, memoryview])
@pytest.mark.parametrize("heights", [(4, 4, 4), (4, 5, 6)])
def test_a_sequence_of_grey_array_likes_is_a_list_of_images(rng, sequence, kind, heights):
    images = [rng.integers(0, 255, (height, 3), "uint8") for height in heights]
    listed, expected = sequence(map(kind, images)), np.stack([image[:4] for image in images])
    assert_matches(megarray.warp_affine(listed, shift(0), (4, 3)), expected)
    assert_matches(megarray.warp_affine(listed, shift(0), (4, 3), mat_idx=[2]), expected[2:])


def test_nested_numbers_are_one_image_unless_an_array_stands_among_them():
    rows = [[1.0, 2.0], [3.0, 4.0]]
    assert megarray.warp_affine(rows, shift(0), 2).tolist() == rows
    assert megarray.warp_affine([rows, np.array(rows)], shift(0), 2).tolist() == [rows, rows]


def test_mat_idx_counts_the_images_of_an_array_like_batch():
    batch = np.arange(2.0).reshape(2, 1, 1, 1)
    assert megarray.warp_affine(Wrapper(batch), shift(0), 1, mat_idx=[1]).item() == 1


@pytest.mark.parametrize("name", BOOL_CALLS)
def test_any_byte_but_zero_is_a_true_bool(path, name):
    with ran() as names:
        check_bool_call(path, name)
    assert path.name != "tuned" or all(name.startswith("cpu.") for name in names)


def test_a_bilevel_pil_image_holds_ones():
    image = Image.new("1", (40, 2), 1)
    converted = megarray.warp_affine(image, shift(0), (2, 40), interp_mode="nearest", std=1)
    assert_matches(converted, np.ones((2, 40), "float32"))
    assert megarray.sum(image) == 80
    assert megarray.choose_qtype(image) == qint8(1 / 127)


def masked(*shape, dtype="float32"):
    return np.ma.masked_array(np.ones(shape, dtype), mask=True)


MASKED_USES = {
    "inp": lambda wrap: megarray.sum(wrap(masked(3))),
    "in a list": lambda wrap: megarray.sum([np.ones(3), wrap(masked(3))]),
    "deep in a list": lambda wrap: megarray.sum(deque([([1, 1, 1], wrap(masked(3)))])),
    "one element": lambda wrap: megarray.sum([[1.0, wrap(np.ma.masked)]]),
    "image list": lambda wrap: megarray.warp_affine([wrap(masked(2, 2))], shift(0), 2),
    "mat": lambda wrap: megarray.warp_affine(IMAGE, wrap(masked(2, 3)), 2),
    "row of mat": lambda wrap: megarray.warp_affine(IMAGE, [[1, 0, 0], wrap(masked(3))], 2),
    "mat_idx": lambda wrap: megarray.warp_affine(
        IMAGE, shift(0), 2, mat_idx=wrap(masked(1, dtype=int) - 1)
    ),
    "mean": lambda wrap: megarray.warp_affine(IMAGE, shift(0), 2, mean=wrap(masked(4))),
    "in mean": lambda wrap: megarray.warp_affine(IMAGE, shift(0), 2, mean=[wrap(np.ma.masked)]),
    "bias": lambda wrap: megarray.conv2d(IMAGE, IMAGE, wrap(masked(1))),
    "packed format": lambda wrap: megarray.max_pool2d(
        wrap(masked(1, 1, 2, 2, 4)), 2, format="NCHW4"
    ),
    "coefficients": lambda wrap: megarray.idct_channel_select(wrap(masked(1, 64, 1, 1))),
    "prepack": lambda wrap: megarray.prepack(wrap(masked(3))),
    "to_device": lambda wrap: megarray.to_device(wrap(masked(3)), "cpu"),
    "choose_qtype": lambda wrap: megarray.choose_qtype(wrap(masked(3))),
    "scale": lambda wrap: qint8(wrap(masked(3)), axis=0),
    "affine": lambda wrap: affine.invert(wrap(masked(2, 3))),
}


@pytest.mark.parametrize("use", MASKED_USES)
@pytest.mark.parametrize("wrap", [lambda x: x, Wrapper], ids=["bare", "behind __array__"])
def test_a_mask_is_never_dropped(use, wrap):
    with pytest.raises(TypeError, match=r"^[\w.]+: .* is a masked array.*filled"):
        MASKED_USES[use](wrap)


def test_quantized_values_may_not_be_masked():
    with pytest.raises(TypeError, match="QuantizedArray: values is a masked array"):
        QuantizedArray(masked(3, dtype="int8"), qint8(1))


def test_no_dask_chunk_loses_its_mask():
    da = pytest.importorskip("dask.array")
    declared = da.ma.masked_equal(da.ones(4, chunks=2), 1)
    for use in megarray.sum, megarray.prepack, lambda x: megarray.to_device(x, "cpu"):
        with pytest.raises(TypeError, match="masked array"):
            use(declared)
    hidden = da.ones(4, chunks=2).map_blocks(np.ma.masked_equal, 1, meta=np.empty(0))
    with pytest.raises(TypeError, match="sum: inp is a masked array"):
        megarray.sum(hidden).compute(scheduler="synchronous")


def test_a_list_that_holds_itself_is_no_array():
    endless = []
    endless += [endless, endless]
    with pytest.raises(ValueError, match="sum: inp must be an array or a regular list"):
        megarray.sum(endless)


@pytest.mark.parametrize("value", [np.float32, np.dtype("f4"), "float32", "False", 2, np.ones(999)])
@pytest.mark.parametrize("name", ["transpose_a", "transpose_b", "letterbox"])
def test_a_switch_takes_nothing_but_true_or_false(name, value):
    packed = np.ones((1, 1, 4, 4)), np.ones((1, 1, 4))
    uses = [
        lambda switch: megarray.matmul(np.ones(2), np.eye(2), **switch),
        lambda switch: megarray.matmul(*packed, format="MK4", **switch),
    ]
    if name == "letterbox":
        uses = [
            lambda switch: affine.resize(4, 2, **switch),
            lambda switch: affine.crop([0, 0, 4, 4], 2, **switch),
        ]
    for use in uses:
        with pytest.raises(
            TypeError, match=rf"^[\w.]+: {name} must be True or False, got .{{1,60}}$"
        ):
            use({name: value})
        for true in 1, np.True_, np.array(True):
            assert_matches(use({name: true}), use({name: True}))


def test_booleans_are_neither_an_axis_of_scales_nor_coefficient_numbers():
    with pytest.raises(ValueError, match="qint8: axis must be an integer"):
        qint8([1, 2], axis=True)
    for wanted in [True, False], np.array([True, False]):
        with pytest.raises(ValueError, match=r"^dct_channel_select: mask_val .* booleans"):
            megarray.dct_channel_select(IMAGE[:, :1], [0, 2], wanted, 4)
        with pytest.raises(ValueError, match=r"^idct_channel_select: mask_val .* booleans"):
            megarray.idct_channel_select(IMAGE, [0, 2], wanted, 4)


ODD_TYPES = ["float8_e5m2", "float8_e4m3fn", "int4", "float4_e2m1fn"]
NUMPY_ODD_TYPES = ["longdouble", "clongdouble", "m8[s]", "V4", "f4,f4", "U1"]
INPUT_USES = [
    megarray.sum,
    megarray.choose_qtype,
    lambda x: megarray.quantize(x, qint8(1)),
    lambda x: megarray.matmul(x, IMAGE),
    lambda x: megarray.conv2d(IMAGE, x),
    lambda x: megarray.conv2d(IMAGE, IMAGE, x[0, 0, 0, :1]),
    lambda x: megarray.conv2d(IMAGE, IMAGE, residual=x[:, :1, :1, :1]),
    lambda x: megarray.max_pool2d(x, 2),
    lambda x: megarray.col2im(x[:, 0], 3, 2),
    lambda x: megarray.dct_channel_select(x, block_size=2),
    lambda x: megarray.idct_channel_select(x, block_size=1),
    lambda x: megarray.warp_affine(x, shift(0), 2),
    lambda x: megarray.warp_affine(x, shift(0), 2, interp_mode="nearest", out_dtype="float32"),
    lambda x: megarray.warp_affine(IMAGE, x[0, 0, :2, :3], 2),
]
OUT_DTYPE_USES = [
    lambda dtype: megarray.reduce(IMAGE, "sum", out_dtype=dtype),
    lambda dtype: megarray.matmul(IMAGE, IMAGE, out_dtype=dtype),
    lambda dtype: megarray.conv2d(IMAGE, IMAGE, out_dtype=dtype),
    lambda dtype: megarray.dct_channel_select(IMAGE, block_size=2, out_dtype=dtype),
    lambda dtype: megarray.warp_affine(IMAGE, shift(0), 2, out_dtype=dtype),
]


@pytest.fixture(params=ODD_TYPES + NUMPY_ODD_TYPES)
def odd(request):
    if request.param in ODD_TYPES:
        return np.dtype(getattr(pytest.importorskip("ml_dtypes"), request.param))
    if np.dtype(request.param) in ("float64", "complex128"):
        pytest.skip("this machine's long double is a double")
    return np.dtype(request.param)


def test_an_odd_dtype_is_refused_before_any_kernel(odd):
    with ran() as names:
        for use, x in [
            *((use, np.zeros(IMAGE.shape, odd)) for use in INPUT_USES),
            *((use, odd) for use in OUT_DTYPE_USES),
        ]:
            with pytest.raises(TypeError, match=r"^\w+: \w+ (must|has unsupported dtype)"):
                use(x)
    assert names == []


@pytest.mark.parametrize("out_dtype", ["i4,(", "(2,-1)f4", 0.5, np.floating, qint8])
def test_what_names_no_dtype_is_a_type_error(out_dtype):
    with pytest.raises(TypeError, match="reduce: out_dtype must be"):
        megarray.reduce(IMAGE, "sum", out_dtype=out_dtype)


@pytest.mark.parametrize("dtype", ["longdouble", "clongdouble"])
def test_long_doubles_can_be_moved(dtype):
    x = (np.arange(32, dtype=dtype) / 3).reshape(IMAGE.shape)
    assert np.array_equal(megarray.relayout(x, "NCHW", "NHWC"), x.transpose(0, 2, 3, 1))
    assert np.array_equal(megarray.im2col(x, 1), x.reshape(1, 2, 16))
    assert np.array_equal(megarray.warp_affine(x, shift(0), (2, 4), interp_mode="nearest"), x)
