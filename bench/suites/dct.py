"""The block DCT against NumPy, SciPy and PyTorch, and its inverse against SciPy."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Peer, Setup, Suite, Target, Work, case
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


def _forward_peers(setup: Setup, x: Array, keep: Keep, block: int) -> Iterator[tuple[str, Call]]:
    import scipy.fft

    torch = load_torch(setup)
    n, c, h, w = x.shape
    real = np.float64 if x.dtype == np.float64 else np.float32
    basis = scipy.fft.dct(np.eye(block), axis=0, norm="ortho")
    basis, masks = basis.astype(real), _masks(keep, block)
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
        rows = (blocks.astype(real).reshape(-1, block) @ basis.T).reshape(-1, block, w)
        return selected(planes((basis @ rows).reshape(blocks.shape)))

    if block > MAX_KRONECKER_BLOCK:
        yield from {"numpy": with_two_gemms, "scipy": with_scipy}.items()
        return
    whole = np.kron(basis, basis)
    bases = [whole[mask] for mask in masks] or [whole]
    filters = [torch.from_numpy(rows).reshape(-1, 1, block, block) for rows in bases]

    def with_gemm() -> Array:
        columns = planes(blocks)
        if not keep:
            return whole @ columns
        return np.concatenate([rows @ columns[:, i] for i, rows in enumerate(bases)], axis=1)

    def with_torch() -> Array:
        image = torch.from_numpy(x).to(filters[0].dtype)
        conv = partial(torch.nn.functional.conv2d, stride=block)
        if not keep:
            return conv(image.reshape(n * c, 1, h, w), filters[0]).contiguous().numpy()
        return torch.cat([conv(image[:, i : i + 1], f) for i, f in enumerate(filters)], 1).numpy()

    yield from {"numpy": with_gemm, "torch": with_torch, "scipy": with_scipy}.items()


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

    def peers() -> Iterator[Peer]:
        import scipy.fft

        def with_scipy() -> Array:
            given = full = to_nchw(x, format).astype(real, copy=False)
            if zero_point(dtype):
                given -= zero_point(dtype)
            if keep:
                full = np.zeros((n, c, block**2, *grid), real)
                full[:, np.repeat(range(c), keep), values] = given
            blocks = full.reshape(n, c, block, block, *grid).transpose(0, 1, 4, 2, 5, 3)
            image = scipy.fft.idctn(blocks, axes=(3, 5), norm="ortho", workers=setup.threads)
            return image.reshape(shape)

        yield Peer("scipy", with_scipy)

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
SUITES = {
    "dct": Suite(
        [
            dct(FRAME, "uint8"),
            dct(FRAME, "uint8", keep=(16, 8, 8)),
            dct(FRAME, "uint8", keep=(16, 8, 8), format="NCHW4", out_dtype="qint8"),
            dct((8, 3, 224, 224), "uint8"),
            dct((8, 3, 224, 224), "float32", keep=(44, 10, 10)),
            dct(THUMBNAILS, "uint8"),
            dct(THUMBNAILS, "uint8", keep=(6, 3, 3)),
            dct((1, 1, 720, 1280), "uint8", block=4),
            dct((1, 1, 720, 1280), "uint8", block=16),
        ],
        more=[dct(FRAME, "float32"), dct(FRAME, "uint8", keep=(1, 1, 1))],
        targets=[Target(3, 2)],
    ),
    "idct": Suite(
        [
            idct(FRAME, "float32"),
            idct((8, 3, 224, 224), "float32", keep=(16, 8, 8)),
            idct(THUMBNAILS, "float32"),
            idct((1, 1, 720, 1280), "float32", block=4),
            idct((1, 1, 720, 1280), "float32", block=16),
        ],
        targets=[Target(2, 2)],
    ),
}
