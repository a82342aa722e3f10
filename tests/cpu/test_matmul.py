"""Each algorithm of matmul below, at and above its tile, and the choice among them."""

import numpy as np
import pytest

import megarray
from megarray.cpu.targets import current_target
from tests import reference
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.products import check, forced, per_channel
from tests.support.arrays import cropped, make_type, narrowed, random, strided
from tests.support.compare import assert_matches
from tests.support.kernels import ran

pytestmark = pytest.mark.usefixtures("guarded_writes")

TYPES = [
    ("float32", "float32"),
    ("float16", "float16"),
    ("float64", "int8"),
    ("int8", "int8"),
    ("int8", "uint8"),
    ("uint8", "int8"),
    ("uint8", "uint8"),
    ("int16", "int16"),
    ("int16", "uint8"),
    ("uint16", "int8"),
    ("int64", "int32"),
    ("quint8", "quint8"),
]
SIZES = [2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 130]
# The rows that an algorithm takes, and whether it reads a transposed right operand.
ALGORITHMS = {
    "gemm": (range(1, 27), [False, True]),
    "gemv_dot": (range(1, 10), [False, True]),
    "gemv_axpy": (range(1, 5), [False]),
    "small_gemm": (range(1, 19), [False, False, True]),
}
every_type = pytest.mark.parametrize("types", TYPES, ids="-".join)
has_masks = pytest.mark.skipif(
    current_target().vector_bytes < 64, reason="narrower registers hold few whole matrices"
)


def operands(rng, types, m, k, n, transposes=(False, False), batches=((), ())):
    shapes = [(k, m) if transposes[0] else (m, k), (n, k) if transposes[1] else (k, n)]
    arrays = (random(rng, (*b, *s), t) for b, s, t in zip(batches, shapes, types, strict=True))
    return *map(narrowed, arrays), *transposes


@every_type
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_sizes_around_a_tile(rng, algorithm, types):
    rows, turns = ALGORITHMS[algorithm]
    for i, k in enumerate([1, *SIZES]):
        m, n = rows[(i * 7) % len(rows)], rng.choice(SIZES)
        transposes = bool(rng.integers(2)), turns[i % len(turns)]
        check("matmul", algorithm, *operands(rng, types, m, k, n, transposes))


@pytest.mark.parametrize("types", [TYPES[0], TYPES[3], TYPES[7], TYPES[11]], ids="-".join)
@pytest.mark.parametrize(
    ("algorithm", "size"),
    [
        ("gemm", (13, 1700, 70)),
        ("gemm", (2500, 12, 70)),
        ("gemv_dot", (3, 1700, 300)),
        ("gemv_dot", (1001, 300, 1)),
        ("gemv_axpy", (3, 70, 4500)),
        ("small_gemm", (1001, 20, 70)),
        ("small_gemm", (50, 40, 512)),
    ],
    ids=str,
)
def test_work_that_is_cut_into_chunks_and_tasks(rng, algorithm, size, types):
    check("matmul", algorithm, *operands(rng, types, *size))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    "batches", [((5,), (5,)), ((), (2, 3)), ((3, 1), (1, 4)), ((2, 3), (3,)), ((2, 1), (2, 1))]
)
def test_batches_broadcast(rng, algorithm, batches):
    check("matmul", algorithm, *operands(rng, TYPES[0], 3, 9, 20, batches=batches))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_column_has_its_own_scale_and_zero_point(rng, algorithm):
    types = "quint8", per_channel(rng, "quint8", 150, axis=1)
    check("matmul", algorithm, *operands(rng, types, 4, 37, 150), out_dtype=make_type("qint8", 1))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("a", "b"), [(-32768, -32768), (-32768, 32767), (32767, -1)])
def test_the_largest_int16_products_are_exact(algorithm, a, b):
    with forced("matmul", algorithm):
        out = megarray.matmul(np.full((4, 1000), a, "int16"), np.full((1000, 20), b, "int16"))
    np.testing.assert_array_equal(out, np.full((4, 20), 1000 * a * b), strict=True)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_byte_sums_beyond_32_bits_are_exact_or_raise(algorithm):
    a, b = np.full((3, 40_000), 255, "uint8"), np.full((40_000, 5), 255, "uint8")
    with forced("matmul", algorithm):
        np.testing.assert_array_equal(megarray.matmul(a, b, out_dtype="int64"), 40_000 * 255**2)
        with pytest.raises(OverflowError, match="matmul"):
            megarray.matmul(a, b)


@pytest.mark.parametrize("doublings", [0, 1])
def test_int16_dot_products_are_exact_up_to_float64_s_limit_and_past_it(doublings):
    line = np.full(1 << 23 + doublings, -32768, "int16")
    line[0] = 1
    with forced("matmul", "gemv_dot"):
        assert megarray.matmul(line, line) == 2 ** (53 + doublings) - 2**30 + 1


@has_masks
@pytest.mark.parametrize("types", [TYPES[0], TYPES[1], TYPES[7], TYPES[11]], ids="-".join)
def test_tiny_matrices(rng, types):
    for m, k, n in (3, 3, 3), (4, 4, 4), (1, 2, 2), (101, 3, 2), (17, 2, 4):
        check("matmul", "tiny_gemm", *operands(rng, types, m, k, n, batches=((7,), (7,))))
    check("matmul", "tiny_gemm", *operands(rng, types, 2, 3, 2, (True, True), ((3, 1), (1, 4))))
    check("matmul", "tiny_gemm", *operands(rng, types, 30_001, 3, 3))


@pytest.mark.parametrize("size", [(1, 40, 90), (90, 40, 1), (3, 90, 2), (170, 100, 170)], ids=str)
@pytest.mark.parametrize("types", [TYPES[0], TYPES[5]], ids="-".join)
def test_views_give_the_same_product(rng, size, types):
    a, b, *_ = operands(rng, types, *size)
    for left in a, np.asfortranarray(a), cropped(a):
        for right in b, np.asfortranarray(b), strided(b), megarray.prepack(np.asfortranarray(b)):
            assert_matches(megarray.matmul(left, right), reference.matmul(a, b))


LARGE_FLOATS = "cpu.matmul.gemm" if current_target().beats_blas else "generic.matmul"


@pytest.mark.parametrize(
    ("size", "dtype", "transposes", "name"),
    [
        ((100, 100, 100), "int8", (False, False), "cpu.matmul.gemm"),
        ((1, 300, 300), "int8", (False, False), "cpu.matmul.gemv_axpy"),
        ((300, 300, 1), "int8", (True, False), "cpu.matmul.gemv_axpy"),
        ((300, 300, 1), "int8", (False, False), "cpu.matmul.gemv_dot"),
        ((2, 300, 300), "float32", (False, True), "cpu.matmul.gemv_dot"),
        ((16, 16, 16), "float32", (False, False), "cpu.matmul.small_gemm"),
        pytest.param((3, 3, 3), "float32", (False, False), "cpu.matmul.tiny_gemm", marks=has_masks),
        ((900, 100, 3), "float32", (True, False), "generic.matmul"),
        ((600, 600, 600), "float16", (False, False), "cpu.matmul.gemm"),
        ((600, 600, 600), "float32", (True, False), "generic.matmul"),
        ((600, 600, 600), "float32", (False, False), LARGE_FLOATS),
        ((200, 200, 200), "int64", (False, True), "cpu.matmul.gemm"),
    ],
    ids=str,
)
def test_the_shape_picks_the_algorithm(rng, size, dtype, transposes, name):
    with ran() as names:
        megarray.matmul(*operands(rng, (dtype, dtype), *size, transposes))
    assert names == [name]


@pytest.mark.parametrize(("depth", "dtype"), [(300, "float32"), (777, "float32"), (400, "float64")])
def test_few_rows_get_the_same_bits_from_a_large_matrix_s_panels(rng, depth, dtype):
    left, right = random(rng, (7, depth), dtype), random(rng, (depth, 1030), dtype)
    check("matmul", "small_gemm", left, right)
    megarray.matmul(left, packed := megarray.prepack(right))
    assert "contiguous" not in packed.forms
