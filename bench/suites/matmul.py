"""matmul against PyTorch, ONNX Runtime and NumPy's BLAS. Sizes are (M, K, N)."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Suite, Target, Work, case, grouped
from bench.draw import Draw
from bench.peers import Graph, load_torch

ZERO_POINT = 120
ARITHMETICS = {"float16": "float32", "float32": "float32", "int16": "int16"}
ARITHMETICS |= {"int8": "int8", "uint8": "int8"}


def _through_blas(a: Array, b: Array, packed: bool) -> Peer:
    """NumPy in the narrowest float type that gives the right result, if any does."""
    if a.dtype.kind == "f":
        wide, result = np.promote_types(a.dtype, np.float32), a.dtype
    elif a.itemsize == 1:
        exact = a.shape[-1] * np.iinfo(a.dtype).max * np.iinfo(b.dtype).max < 2**24
        wide, result = np.dtype(np.float32 if exact else np.float64), np.dtype(np.int32)
    elif a.itemsize == 2:
        wide, result = np.dtype(np.float64), np.dtype(np.int64)
    else:
        return Peer("numpy", partial(np.einsum, "...ik,...kj->...ij", a, b, dtype=np.int64))
    if wide == a.dtype:
        return Peer("numpy", partial(np.matmul, a, b))
    right = b.astype(wide) if packed else b
    return Peer("numpy", lambda: (a.astype(wide) @ right.astype(wide, copy=False)).astype(result))


def _peers(setup: Setup, a: Array, b: Array, packed: bool) -> Iterator[Peer]:
    torch = load_torch(setup)
    left, right = torch.from_numpy(a), torch.from_numpy(b)
    yield _through_blas(a, b, packed)
    if a.dtype == np.float16:  # NumPy converts it slowly
        wide = right.float() if packed else right
        yield Peer("torch float32", lambda: (left.float() @ wide.float()).half())
    if a.dtype.kind == "f":
        yield Peer("torch", partial(torch.matmul, left, right))
    elif a.ndim == 2 and b.dtype == np.int8 and len(b) > 1 and a.strides != (1, 1):
        # It is wrong at a depth of 1, and on a transposed vector.
        yield Peer("torch", partial(torch._int_mm, left, right))
    if a.dtype.kind == "f" or (a.itemsize == 1 and (a.dtype, b.dtype) != (np.int8, np.uint8)):
        graph = Graph()
        kind = "MatMul" if a.dtype.kind == "f" else "MatMulInteger"
        graph.node(kind, graph.value(a, constant=False), graph.value(b, constant=packed))
        yield from graph.peers(setup)


def _quantized_peers(setup: Setup, a: Array, b: Array, packed: bool) -> Iterator[Peer]:
    """The product of ``a - ZERO_POINT`` and ``b``."""
    plain = _through_blas(a, b, packed).run
    yield Peer("numpy", lambda: plain() - ZERO_POINT * b.sum(0, dtype=np.int32))
    graph = Graph()
    operands = graph.value(a, constant=False), graph.value(b, constant=packed)
    graph.node("MatMulInteger", *operands, graph.value(np.array(ZERO_POINT, np.uint8)))
    yield from graph.peers(setup)


def _left_axes(format: str) -> tuple[int, ...]:
    """From (block of rows, row, block of columns, column) to the order of ``format``."""
    return (0, 2, 1, 3) if format == "MK4_DOT" else (0, 2, 3, 1)


def _in_packs(x: Array, pack: int) -> Array:
    """A right operand or a result, as the MK formats hold it."""
    return np.ascontiguousarray(x.reshape(len(x) // pack, pack, -1).transpose(0, 2, 1))


def _format_peers(setup: Setup, a: Array, b: Array, format: str) -> Iterator[Peer]:
    """Peers have no packed formats, so they unpack into plain matrices and pack their result."""
    blocks, rows = a.transpose(np.argsort(_left_axes(format))), b.transpose(0, 2, 1)
    plain_a, plain_b = blocks.copy(), rows.copy()

    def run(peer: Peer) -> Array:
        plain_a[...], plain_b[...] = blocks, rows
        return _in_packs(np.asarray(peer.run()), b.shape[-1])

    right = plain_b.reshape(-1, b.shape[1])
    for peer in _peers(setup, plain_a.reshape(-1, len(right)), right, packed=False):
        yield Peer(peer.name, partial(run, peer))


@case
def matmul(
    setup: Setup,
    size: tuple[int, int, int],
    dtype: str,
    other: str = "",
    *,
    batch: int = 0,
    transpose: str = "",
    format: str = "default",
    packed: bool = False,
    quantized: bool = False,
) -> Contest:
    """``other`` is the right operand's dtype, if it differs; ``transpose`` holds "a" and "b"."""
    m, k, n = size
    stack = (batch,) if batch else ()
    other = other or dtype

    def operand(name: str, rows: int, columns: int, dtype: str, bound: int | None) -> list[Array]:
        """As it is stored, and as it is multiplied."""
        shape = (columns, rows) if name in transpose else (rows, columns)
        stored = setup.store(setup.random((*stack, *shape), dtype, bound))
        return [stored, stored.mT if name in transpose else stored]

    # Wide integers stay small enough for their sums to fit int64.
    wide = math.isqrt((2**63 - 1) // max(k, 4)) if dtype in ("int32", "int64") else None
    # Seven bits on one side, because the peers' AVX2 kernels saturate on eight.
    our_a, a = operand("a", m, k, dtype, wide)
    our_b, b = operand("b", k, n, other, 63 if other.endswith("int8") else wide)
    options: dict[str, Any] = {f"transpose_{name}": True for name in transpose}
    peers = partial(_quantized_peers if quantized else _peers, setup, a, b, packed)
    if format != "default":
        options["format"], pack = format, 8 if format == "MK8" else 4
        our_a = setup.store(a.reshape(m // pack, pack, -1, pack).transpose(_left_axes(format)))
        our_b = setup.store(_in_packs(b, pack))
        peers = partial(_format_peers, setup, our_a, our_b, format)

    our_a, our_b = setup.give(our_a), setup.give(our_b)
    if quantized:
        our_a = megarray.QuantizedArray(our_a, megarray.quint8(0.1, ZERO_POINT))
        our_b = megarray.QuantizedArray(our_b, megarray.qint8(0.1))
    outputs = max(batch, 1) * m * n
    work = Work(
        a.nbytes + b.nbytes,
        outputs * (a.itemsize if a.dtype.kind == "f" else 4 if a.itemsize == 1 else 8),
        2 * outputs * k,
        ARITHMETICS.get(dtype, "float64"),
    )
    tolerance = {"float16": 5e-3, "float32": 2e-5, "float64": 1e-12}.get(dtype, 0)
    ours = partial(megarray.matmul, our_a, megarray.prepack(our_b) if packed else our_b, **options)
    return Contest(ours, peers, work, tolerance)


def draw_case(draw: Draw) -> Case:
    dtypes = draw.pick(
        *[(name,) for name in ("float16", "float32", "float64", "int8", "uint8", "int16")],
        (draw.pick("uint16", "int32", "int64", "float32", "float32"),),
        ("uint8", "int8"),
        ("int8", "uint8"),
    )
    elements, transpose = draw.elements(1e6), draw.pick("", "", "a", "b", "b", "ab")
    kind = draw.pick("square", "skinny", "skinny", "batched", "format")
    if kind == "batched":
        m, k, n = (draw.between(2, 128) for _ in range(3))
        return matmul(
            (m, k, n), *dtypes, batch=1 + elements // (m * k + k * n), transpose=transpose
        )
    side = elements**0.5
    sizes = [draw.between(side / 3, side * 1.5) for _ in range(3)]
    if kind == "skinny":
        sizes[draw.pick(0, 0, 1, 2)] = draw.between(1, 32)
    m, k, n = sizes
    if kind == "format":
        format = draw.pick("MK4", "MK8", "MK4_DOT")
        return matmul((m + -m % 8, k + -k % 8, n), *dtypes, format=format)
    quantized = dtypes == ("uint8", "int8") and draw.one_in(2)
    return matmul(
        (m, k, n), *dtypes, transpose=transpose, packed=draw.one_in(3), quantized=quantized
    )


QUICK = {
    "float32": [
        matmul((64, 64, 64), "float32"),
        matmul((768, 768, 768), "float32"),
    ],
    "8-bit": [
        matmul((256, 256, 256), "int8"),
        matmul((1024, 1024, 1024), "uint8", "int8"),
        matmul((16, 1024, 1024), "int8"),
        matmul((3136, 64, 24), "uint8", "int8"),
    ],
    "float16": [matmul((512, 512, 512), "float16")],
    "int16": [matmul((500, 500, 500), "int16")],
    "vectors, few rows": [
        matmul((4, 1024, 1024), "float32", transpose="b"),
        matmul((1, 2048, 1000), "uint8", "int8", transpose="b"),
        matmul((2048, 2048, 1), "int8"),
        matmul((1, 2048, 2048), "float16"),
    ],
    "tiny matrices": [
        matmul((3, 3, 3), "float32", batch=10000),
        matmul((16, 16, 16), "float32", batch=1000),
    ],
}
MORE = {
    "float32": [
        matmul((333, 777, 555), "float32"),
        matmul((3136, 64, 256), "float32"),
        matmul((197, 768, 3072), "float32"),
    ],
    "8-bit": [
        matmul((2048, 2048, 2048), "int8"),
        matmul((333, 777, 555), "int8", transpose="b"),
    ],
    "float16": [matmul((197, 768, 3072), "float16", transpose="b")],
    "int16": [matmul((8, 2048, 512), "int16")],
    "vectors, few rows": [matmul((1, 512, 1000), "float32"), matmul((1, 4096, 4096), "int8")],
    "tiny matrices": [
        matmul((100000, 3, 3), "float32"),
        matmul((4, 4, 4), "float32", batch=100000),
        matmul((8, 8, 8), "int8", batch=5000),
    ],
}
SUITES = {
    "matmul": grouped(QUICK, Target(1.8, 0.9), more=MORE),
    "matmul-packed": Suite(
        [
            matmul((m, 1024, 1024), *dtypes, packed=True)
            for dtypes in [("uint8", "int8"), ("float16",), ("float32",)]
            for m in (1, 16, 256)
        ]
    ),
}
