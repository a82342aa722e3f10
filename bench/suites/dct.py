"""The block DCT against NumPy, SciPy and PyTorch, and its inverse against SciPy."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Peer, Setup, Suite, Target, Work, case
from bench.draw import Draw
from bench.layouts import from_nchw, to_levels
from bench.peers import load_torch
from bench.suites.windows import Shape

SCALE = 8.0  # of quantized coefficients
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
    basis = np.kron(basis, basis).astype(real)
    masks = _masks(keep, block)
    bases = [basis[mask] for mask in masks] or [basis]
    filters = [torch.from_numpy(rows).reshape(-1, 1, block, block) for rows in bases]
    blocks = x.reshape(n, c, h // block, block, w // block, block)

    def planes(blocks: Array) -> Array:
        moved = blocks.transpose(0, 1, 3, 5, 2, 4).astype(real, order="C")
        return moved.reshape(n, c, block * block, -1)

    def with_gemm() -> Array:
        columns = planes(blocks)
        if not keep:
            return basis @ columns
        return np.concatenate([rows @ columns[:, i] for i, rows in enumerate(bases)], axis=1)

    def with_scipy() -> Array:
        options = {"norm": "ortho", "overwrite_x": True, "workers": setup.threads}
        full = planes(scipy.fft.dctn(blocks.astype(real), axes=(3, 5), **options))
        if not keep:
            return full
        return np.concatenate([full[:, i, mask] for i, mask in enumerate(masks)], axis=1)

    def with_torch() -> Array:
        image = torch.from_numpy(x).to(filters[0].dtype)
        conv = partial(torch.nn.functional.conv2d, stride=block)
        if not keep:
            return conv(image.reshape(n * c, 1, h, w), filters[0]).contiguous().numpy()
        return torch.cat([conv(image[:, i : i + 1], f) for i, f in enumerate(filters)], 1).numpy()

    yield from {"numpy": with_gemm, "torch": with_torch, "scipy": with_scipy}.items()


@case
def dct(
    setup: Setup, shape: Shape, dtype: str, *, block: int = 8, keep: Keep = (), qint8: bool = False
) -> Contest:
    """``keep`` counts the coefficients of each channel; ``qint8`` asks for quantized NCHW4."""
    n, c, h, w = shape
    x = setup.store(setup.random(shape, dtype, 255))
    out_shape = (n, sum(keep) or c * block**2, h // block, w // block)

    def quantized(run: Call) -> Array:
        levels = to_levels(run(), "int8", SCALE).reshape(out_shape)
        return np.ascontiguousarray(from_nchw(levels, "NCHW4"))

    def peers() -> Iterator[Peer]:
        for name, run in _forward_peers(setup, x, keep, block):
            yield Peer(name, partial(quantized, run) if qint8 else run)

    ours = partial(megarray.dct_channel_select, setup.give(x), *_mask_arguments(keep, block), block)
    if qint8:
        ours = partial(ours, format="NCHW4", out_dtype=megarray.qint8(SCALE))
    work = Work(x.nbytes, math.prod(out_shape) * (1 if qint8 else max(4, x.itemsize)))
    return Contest(ours, peers, work, 0.02 if qint8 else 1e-5)


@case
def idct(setup: Setup, shape: Shape, dtype: str, *, block: int = 8, keep: Keep = ()) -> Contest:
    """``shape`` is the image's."""
    n, c, h, w = shape
    grid = (h // block, w // block)
    x = setup.store(setup.random((n, sum(keep) or c * block**2, *grid), dtype))
    offsets, values = _mask_arguments(keep, block)

    def peers() -> Iterator[Peer]:
        import scipy.fft

        def with_scipy() -> Array:
            full = x
            if keep:
                full = np.zeros((n, c, block**2, *grid), dtype)
                full[:, np.repeat(range(c), keep), values] = x
            blocks = full.reshape(n, c, block, block, *grid).transpose(0, 1, 4, 2, 5, 3)
            image = scipy.fft.idctn(blocks, axes=(3, 5), norm="ortho", workers=setup.threads)
            return image.reshape(shape)

        yield Peer("scipy", with_scipy)

    ours = partial(megarray.idct_channel_select, setup.give(x), offsets, values, block)
    return Contest(ours, peers, Work(x.nbytes, math.prod(shape) * x.itemsize), 1e-5)


def draw_case(draw: Draw) -> Case:
    block, c = draw.pick(8, 8, 8, 2, 4, 16, draw.between(3, 32)), draw.pick(1, 3, 3, 4)
    n, rows, columns = draw.images(draw.elements(6e6) / c / block**2)
    shape = (n, c, rows * block, columns * block)
    keep = draw.pick((), tuple(draw.between(1, block**2) for _ in range(c)))
    if draw.one_in(3):
        return idct(shape, draw.pick("float32", "float32", "float64"), block=block, keep=keep)
    qint8 = (sum(keep) or c * block**2) % 4 == 0 and draw.one_in(2)
    dtype = draw.pick("uint8", "uint8", "float32", "float64")
    return dct(shape, dtype, block=block, keep=keep, qint8=qint8)


FRAME, THUMBNAILS = (1, 3, 1080, 1920), (256, 3, 32, 32)
SUITES = {
    "dct": Suite(
        [
            dct(FRAME, "uint8"),
            dct(FRAME, "uint8", keep=(16, 8, 8)),
            dct(FRAME, "uint8", keep=(16, 8, 8), qint8=True),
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
