"""The traced kernels of the block DCT and its inverse."""

import numpy as np
import pytest
import scipy.fft

import megarray
from megarray.cpu.runtime import launch
from megarray.formulas.dct import dct, dct_basis, inverse_dct
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.writes import set_caches, unaligned_results  # noqa: F401
from tests.support.arrays import AWKWARD, awkward, guarded, make_type, random
from tests.support.kernels import ran
from tests.support.paths import Path

pytestmark = pytest.mark.usefixtures("guarded_writes")

# Batches and grids of blocks: around a vector, several images in a strip, and several strips.
GRIDS = [(1, 1, 1), (37, 1, 1), (9, 3, 5), (2, 4, 4), (1, 1, 17), (1, 33, 1), (2, 9, 23)]


def check(operator, x, *options, **keywords):
    with ran() as names:
        Path().check(f"{operator}_channel_select", x, *options, **keywords)
    assert names == [f"cpu.{operator}"]


def mask(selection):
    offsets = np.cumsum([0, *map(len, selection)]).tolist()
    return offsets, [int(number) for numbers in selection for number in numbers]


@pytest.mark.parametrize("block", range(1, 34))
def test_the_factored_transforms_match_scipy(rng, block):
    x = rng.normal(size=(block, 3))
    expected = scipy.fft.dct(x, axis=0, norm="ortho")
    for reach in range(1, block + 1):
        assert np.allclose(dct(dct_basis(block)[:reach], list(x)), expected[:reach], 0, 1e-13)
    assert np.allclose(inverse_dct(dct_basis(block), list(expected)), x, 0, 1e-13)


@pytest.mark.parametrize(
    ("dtype", "block"),
    [
        *[("uint8", block) for block in (1, 2, 3, 4, 7, 8, 12, 16, 18, 32)],
        *[("float16", block) for block in (3, 6, 9)],
        *[("float32", block) for block in (3, 5, 8)],
        *[("float64", block) for block in (2, 5)],
    ],
)
def test_blocks_of_any_size_on_any_grid(rng, dtype, block):
    for n, rows, cols in GRIDS:
        x = random(rng, (n, 2, rows * block, cols * block), dtype)
        check("dct", guarded(x, "after"), block_size=block)


@pytest.mark.parametrize(
    ("dtype", "block"),
    [
        *[("float32", block) for block in (1, 3, 4, 5, 8, 14)],
        *[("float64", 7), ("float16", 8), ("int8", 2), ("uint32", 4), ("int64", 3)],
    ],
)
def test_inverse_of_any_size_on_any_grid(rng, dtype, block):
    for n, rows, cols in GRIDS:
        x = random(rng, (n, 2 * block**2, rows, cols), dtype)
        check("idct", guarded(x, "after"), block_size=block)


@pytest.mark.parametrize(("dtype", "block"), [("uint8", 35), ("float32", 64), ("float64", 37)])
def test_blocks_too_large_to_unroll(rng, dtype, block):
    x = guarded(random(rng, (1, 2, 3 * block, 7 * block), dtype), "after")
    options = *mask([[0, block * block - 1], [block + 9, 3]]), block
    check("dct", x, block_size=block)
    check("dct", x, *options)
    check("idct", random(rng, (1, 4, 3, 7), dtype), *options)


def test_float64_is_rounded_once_to_float16():
    x = np.full((1, 1, 1, 1), 1 + 2.0**-11 + 2.0**-40)
    with ran() as names:
        assert megarray.dct_channel_select(x, block_size=1, out_dtype="f2").item() == 1 + 2.0**-10
    assert names == ["cpu.dct"]


def test_each_coefficient_alone(rng):
    x = random(rng, (1, 64, 16, 72), "uint8")
    check("dct", x, *mask([[number] for number in range(64)]))


@pytest.mark.parametrize(
    ("format", "out_dtype"),
    [
        *[("NCHW", name) for name in ("float32", "quint8", "qint32")],
        *[("NCHW4", name) for name in ("float32", "float16", "qint8")],
    ],
)
def test_random_masks(rng, format, out_dtype):
    for n, rows, cols in GRIDS * 2:
        counts = rng.choice([0, 1, 1, 2, 7, 70], 7)
        counts[-1] += 4 - counts.sum() % 4
        selection = [rng.integers(0, rng.choice([1, 12, 64]), count) for count in counts]
        x = guarded(random(rng, (n, 7, rows * 8, cols * 8), "uint8"), "before")
        check("dct", x, *mask(selection), format=format, out_dtype=make_type(out_dtype, 3.0))
        offsets, distinct = mask([dict.fromkeys(numbers) for numbers in selection])
        check("idct", random(rng, (n, len(distinct), rows, cols), "float32"), offsets, distinct)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_one_mask_for_all_channels(rng, count):
    options = mask([[9, 0, 63, 4][:count]] * 8)
    check("dct", random(rng, (3, 8, 16, 24), "uint8"), *options, format="NCHW4")
    check("idct", random(rng, (3, 8 * count, 2, 3), "float32"), *options)


def test_the_first_of_a_repeated_coefficient_counts():
    coefficients = np.array([8, 80], "float32").reshape(1, 2, 1, 1)
    assert np.allclose(megarray.idct_channel_select(coefficients, [0, 2], [0, 0]), 1)


def test_a_new_scale_compiles_nothing(rng, monkeypatch):
    x = random(rng, (1, 1, 8, 40), "uint8")
    check("dct", x, out_dtype=megarray.quint8(3.0, 100))
    monkeypatch.setattr(launch, "Program", None)
    check("dct", x, out_dtype=megarray.quint8(7.0, 0))


def test_new_masks_and_shapes_compile_nothing(rng, monkeypatch):
    megarray.dct_channel_select(np.zeros((1, 1, 8, 8), "uint8"), [0, 1], [0])
    monkeypatch.setattr(launch, "Program", None)
    for count in range(1, 20):
        x = random(rng, (1, 1, 8, 8 * count), "uint8")
        check("dct", x, *mask([rng.integers(0, 64, count)]))


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_arrays(rng, kind):
    check("dct", awkward(random(rng, (2, 3, 24, 152), "uint8"), kind))
    check("idct", awkward(random(rng, (2, 64, 3, 19), "float32"), kind))


@pytest.mark.usefixtures("unaligned_results")
@pytest.mark.parametrize("l3", [0, 1 << 25], ids=["streamed", "cached"])
def test_unaligned_results(rng, set_caches, l3):  # noqa: F811
    set_caches(l3=l3)
    check("dct", random(rng, (1, 4, 24, 56), "uint8"), format="NCHW4", out_dtype="float16")
    check("dct", random(rng, (1, 1, 8 * 45, 8 * 51), "uint8"))
    check("idct", random(rng, (1, 64, 5, 41), "float32"))


def test_nan_stays_in_its_block():
    x = np.ones((1, 1, 16, 24), "float32")
    x[0, 0, 9, 17] = np.nan
    coefficients = megarray.dct_channel_select(x)
    assert np.argwhere(np.isnan(coefficients).any(axis=1)).tolist() == [[0, 1, 2]]
    assert np.isnan(megarray.idct_channel_select(coefficients)).sum() == 64


def test_results_do_not_depend_on_the_threads(rng):
    x, found = random(rng, (2, 3, 200, 328), "float32"), []
    for threads in 1, 2, 5:
        with megarray.config_context(threads=threads):
            coefficients = megarray.dct_channel_select(x)
            found.append((coefficients, megarray.idct_channel_select(coefficients)))
    assert all(np.array_equal(a, b) for pair in found for a, b in zip(pair, found[0], strict=True))


@pytest.mark.parametrize("size", [16, 96])
def test_views_of_interleaved_channels(rng, size):
    check("dct", guarded(random(rng, (1, size, size, 3), "uint8"), "after").transpose(0, 3, 1, 2))
