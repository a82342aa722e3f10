"""The block DCT and its inverse against matrix products in NumPy, and against SciPy and PyTorch."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Peer, Setup, Target, Work, case, grouped
from bench.draw import Draw
from bench.elements import (
    FLOATS,
    INTEGERS,
    QUANTIZED,
    element_type,
    noise,
    operand,
    rounded,
    stored,
    zero_point,
)
from bench.layouts import from_nchw, to_nchw
from bench.peers import load_torch
from bench.suites.windows import Shape

SCALE = 8.0  # of quantized coefficients
MAX_KRONECKER_BLOCK = 32  # beyond it, a matrix for whole blocks is too large to compete
Keep = tuple[int, ...]


def _masks(keep: Keep, block: int) -> list[Array]:
    """For each channel, so many of the lowest frequencies."""
    lowest_first = np.argsort(np.add.outer(range(block), range(block)).ravel(), kind="stable")
    return [lowest_first[:count] for count in keep]


def _mask_arguments(keep: Keep, block: int) -> tuple[Any, Any]:
    if not keep:
        return None, None
    return np.cumsum([0, *keep]), np.concatenate(_masks(keep, block))


def _basis(block: int, real: Any) -> Array:
    import scipy.fft

    return scipy.fft.dct(np.eye(block), axis=0, norm="ortho").astype(real)


def _swap_rows(x: Array, outer: int, inner: int, block: int) -> Array:
    """Transpose (outer, inner) matrices whose elements are rows of a block, a row at a time."""
    rows = np.ascontiguousarray(x).reshape(-1, block).view(f"V{block * x.itemsize}")
    return rows.reshape(-1, outer, inner).mT.copy().view(x.dtype)


def _forward_peers(setup: Setup, x: Array, keep: Keep, block: int) -> Iterator[tuple[str, Call]]:
    import scipy.fft

    torch = load_torch(setup)
    n, c, h, w = x.shape
    real = np.float64 if x.dtype == np.float64 else np.float32
    basis, masks = _basis(block, real), _masks(keep, block)
    blocks = x.reshape(n, c, h // block, block, w // block, block)

    def planes(blocks: Array) -> Array:
        moved = blocks.transpose(0, 1, 3, 5, 2, 4).astype(real, order="C")
        return moved.reshape(n, c, block * block, -1)

    def selected(full: Array) -> Array:
        if not keep:
            return full
        return np.concatenate([full[:, i, mask] for i, mask in enumerate(masks)], axis=1)

    def with_scipy() -> Array:
        options = {"norm": "ortho", "overwrite_x": True, "workers": setup.threads}
        return selected(planes(scipy.fft.dctn(blocks.astype(real), axes=(3, 5), **options)))

    def with_two_gemms() -> Array:
        columns = basis @ x.astype(real, order="C", copy=False).reshape(n * c, -1, block, w)
        rows = columns.transpose(0, 2, 1, 3).reshape(n * c, block, -1, block)
        return selected((basis @ rows.mT).reshape(n, c, block * block, -1))

    yield from {"numpy two gemms": with_two_gemms, "scipy": with_scipy}.items()
    if block > MAX_KRONECKER_BLOCK:
        return
    whole = np.kron(basis, basis)
    bases = [whole[mask] for mask in masks] or [whole]
    filters = [torch.from_numpy(rows).reshape(-1, 1, block, block) for rows in bases]

    def with_gemm() -> Array:
        flat = _swap_rows(x, block, w // block, block).astype(real, copy=False)
        columns = flat.reshape(n, c, -1, block * block).mT
        if not keep:
            return whole @ columns
        return np.concatenate([rows @ columns[:, i] for i, rows in enumerate(bases)], axis=1)

    def with_torch() -> Array:
        image = torch.from_numpy(x).to(filters[0].dtype)
        conv = partial(torch.nn.functional.conv2d, stride=block)
        if not keep:
            return conv(image.reshape(n * c, 1, h, w), filters[0]).contiguous().numpy()
        return torch.cat([conv(image[:, i : i + 1], f) for i, f in enumerate(filters)], 1).numpy()

    yield from {"numpy gemm": with_gemm, "torch": with_torch}.items()


def _inverse_peers(
    setup: Setup, load: Call, shape: Shape, real: Any, keep: Keep, block: int
) -> Iterator[Peer]:
    """``load`` gives the coefficients as real numbers, in NCHW."""
    import scipy.fft

    n, c, h, w = shape
    grid, basis, masks = (h // block, w // block), _basis(block, real), _masks(keep, block)

    def every_coefficient() -> Array:
        if not keep:
            return load().reshape(n * c, block, block, -1)
        full = np.zeros((n, c, block**2, *grid), real)
        full[:, np.repeat(range(c), keep), np.concatenate(masks)] = load()
        return full.reshape(n * c, block, block, -1)

    def with_scipy() -> Array:
        blocks = every_coefficient().reshape(-1, block, block, *grid).transpose(0, 3, 1, 4, 2)
        return scipy.fft.idctn(blocks, axes=(2, 4), norm="ortho", workers=setup.threads)

    def with_two_gemms() -> Array:
        """BLAS reads each operand where it lies, so nothing is transposed in memory."""
        rows = (every_coefficient().mT @ basis).reshape(n * c, block, -1, w)
        return basis.T @ rows.transpose(0, 2, 1, 3)

    yield from (Peer("numpy two gemms", with_two_gemms), Peer("scipy", with_scipy))
    if block > MAX_KRONECKER_BLOCK:
        return
    whole, starts = np.kron(basis, basis), np.cumsum([0, *keep])
    bases = [whole[mask] for mask in masks]

    def with_gemm() -> Array:
        given = load().reshape(n, -1, math.prod(grid))
        flat = np.empty((n, c, math.prod(grid), block**2), real)
        if not keep:
            np.matmul(given.reshape(n, c, block**2, -1).mT, whole, out=flat)
        for i, rows in enumerate(bases):
            np.matmul(given[:, starts[i] : starts[i + 1]].mT, rows, out=flat[:, i])
        return _swap_rows(flat, grid[1], block, block)

    yield Peer("numpy gemm", with_gemm)


@case
def dct(
    setup: Setup,
    shape: Shape,
    dtype: str,
    *,
    block: int = 8,
    keep: Keep = (),
    format: str = "NCHW",
    out_dtype: str | None = None,
) -> Contest:
    """``keep`` counts the coefficients of each channel."""
    n, c, h, w = shape
    x = setup.store(setup.random(shape, dtype, 255))
    out_shape = (n, sum(keep) or c * block**2, h // block, w // block)
    out = out_dtype or ("float64" if dtype == "float64" else "float32")

    def finished(run: Call) -> Array:
        values = rounded(run() / SCALE, out) if out in QUANTIZED else run()
        return np.ascontiguousarray(from_nchw(values.reshape(out_shape), format), stored(out))

    def peers() -> Iterator[Peer]:
        for name, run in _forward_peers(setup, x, keep, block):
            yield Peer(name, partial(finished, run))

    ours = partial(megarray.dct_channel_select, setup.give(x), *_mask_arguments(keep, block), block)
    if out_dtype or format != "NCHW":
        ours = partial(ours, format=format, out_dtype=element_type(out, SCALE))
    work = Work(x.nbytes, math.prod(out_shape) * stored(out).itemsize)
    return Contest(ours, peers, work, 0.02 if out in (*QUANTIZED, "float16") else 1e-5)


@case
def idct(
    setup: Setup, shape: Shape, dtype: str, *, block: int = 8, keep: Keep = (), format: str = "NCHW"
) -> Contest:
    """``shape`` is the image's."""
    n, c, h, w = shape
    grid, real = (h // block, w // block), np.dtype("float64" if dtype == "float64" else "float32")
    x = setup.store(from_nchw(noise(setup, (n, sum(keep) or c * block**2, *grid), dtype), format))
    offsets, values = _mask_arguments(keep, block)

    def load() -> Array:
        given = to_nchw(x, format).astype(real, copy=False)
        return given - real.type(zero_point(dtype)) if zero_point(dtype) else given

    peers = partial(_inverse_peers, setup, load, shape, real, keep, block)
    ours = partial(megarray.idct_channel_select, operand(setup, x, dtype), offsets, values, block)
    return Contest(ours, peers, Work(x.nbytes, math.prod(shape) * real.itemsize), 1e-5)


def draw_case(draw: Draw) -> Case:
    block, c = draw.pick(8, 8, 8, 2, 4, 16, draw.between(3, 256)), draw.pick(1, 3, 3, 4)
    n, rows, columns = draw.images(draw.elements(6e6) / c / block**2)
    shape = (n, c, rows * block, columns * block)
    keep = draw.pick((), tuple(draw.between(1, block**2) for _ in range(c)))
    format = draw.pick("NCHW", "NCHW" if (sum(keep) or c * block**2) % 4 else "NCHW4")
    if draw.one_in(3):
        dtype = draw.pick(*FLOATS, draw.pick(*INTEGERS), draw.pick(*QUANTIZED))
        return idct(shape, dtype, block=block, keep=keep, format=format)
    out_dtype = draw.pick(None, None, draw.pick(*FLOATS), draw.pick(*QUANTIZED))
    dtype = draw.pick("uint8", draw.pick(*FLOATS))
    return dct(shape, dtype, block=block, keep=keep, format=format, out_dtype=out_dtype)


FRAME, THUMBNAILS = (1, 3, 1080, 1920), (256, 3, 32, 32)
SAMPLES, HD = (8, 3, 224, 224), (1, 1, 720, 1280)
FORWARD = {
    "8 x 8": [dct(x, t) for x in (FRAME, SAMPLES, THUMBNAILS) for t in ("uint8", "float32")],
    "masks, other blocks": [
        dct(FRAME, "uint8", keep=(16, 8, 8)),
        dct(FRAME, "uint8", keep=(16, 8, 8), format="NCHW4", out_dtype="qint8"),
        dct(FRAME, "uint8", keep=(1, 1, 1)),
        dct(SAMPLES, "float32", keep=(44, 10, 10)),
        dct(THUMBNAILS, "uint8", keep=(6, 3, 3)),
        dct(HD, "uint8", block=4),
        dct(HD, "uint8", block=16),
    ],
}
INVERSE = {
    "8 x 8": [idct(x, "float32") for x in (FRAME, SAMPLES, THUMBNAILS)],
    "masks, other blocks": [
        idct(SAMPLES, "float32", keep=(16, 8, 8)),
        idct(HD, "float32", block=4),
        idct(HD, "float32", block=16),
    ],
}
SUITES = {"dct": grouped(FORWARD, Target(3, 2)), "idct": grouped(INVERSE, Target(2, 2))}
