"""The operators that memory binds: im2col, the DCT, reductions, pooling and add."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Contest, Lacking, Peer, Setup, Work, case
from bench.cuda.gpu import against_copy, load_torch, put, tensor
from megarray.formulas.dct import dct_basis

SHARE_OF_COPY = 0.7
ZIGZAG = [0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5]


@case
def im2col(setup: Setup, shape: tuple[int, ...], kernel: int, *, stride: int = 1) -> Contest:
    images = put(setup.random(shape, "float32"))
    options: dict[str, Any] = {"padding": kernel // 2 * (stride < kernel), "stride": stride}
    ours = partial(megarray.im2col, images, kernel, **options)

    def peers() -> Iterator[Peer]:
        unfold = load_torch().nn.functional.unfold
        yield Peer("torch", partial(unfold, tensor(images), kernel, **options))

    return Contest(ours, peers, Work(images.nbytes, ours().nbytes))


@case
def dct(setup: Setup, shape: tuple[int, ...], dtype: str, *, masked: bool = False) -> Contest:
    """Three channels. The mask keeps 16, 8 and 8 coefficients."""
    images = put(setup.random(shape, dtype))
    offsets, numbers = [0, 16, 24, 32], ZIGZAG + ZIGZAG[:8] * 2
    mask = (offsets, numbers) if masked else (None, None)
    ours = partial(megarray.dct_channel_select, images, *mask)

    def peers() -> Iterator[Peer]:
        functional = load_torch().nn.functional
        filters = np.kron(np.eye(3), np.kron(dct_basis(8), dct_basis(8))).astype("float32")
        if masked:
            filters = filters[np.repeat([0, 64, 128], np.diff(offsets)) + numbers]
        weight, x = tensor(put(filters.reshape(-1, 3, 8, 8))), tensor(images)
        yield Peer("torch", lambda: functional.conv2d(x.float(), weight, stride=8))

    return Contest(ours, peers, Work(images.nbytes, ours().nbytes), 1e-5)


@case
def reduce(setup: Setup, shape: tuple[int, ...], dtype: str, axis: tuple[int, ...]) -> Contest:
    x = put(setup.random(shape, dtype))
    wide = "float64" if dtype.startswith("float") else "int64"

    def peers() -> Iterator[Peer]:
        yield Peer("cupy", lambda: x.sum(axis))
        with suppress(Lacking):
            yield Peer("torch", partial(load_torch().sum, tensor(x), axis))

    exact = partial(x.sum, axis, dtype=wide)
    work = Work(x.nbytes, x.nbytes // math.prod(shape[a] for a in axis))
    return Contest(partial(megarray.sum, x, axis), peers, work, 1e-3, exact)


@case
def pool(setup: Setup, shape: tuple[int, ...], mode: str, kernel: int, stride: int) -> Contest:
    """float32 NCHW. A kernel of 0 is the whole image."""
    images, name = put(setup.random(shape, "float32")), f"{mode}_pool2d"
    window = (kernel, stride) if kernel else (shape[2:],)
    ours = partial(getattr(megarray, name), images, *window)

    def peers() -> Iterator[Peer]:
        theirs = getattr(load_torch().nn.functional, name if kernel else f"adaptive_{name}")
        yield Peer("torch", partial(theirs, tensor(images), *(window if kernel else [1])))

    return Contest(ours, peers, Work(images.nbytes, ours().nbytes), 1e-4)


@case
def add(setup: Setup, shape: tuple[int, ...]) -> Contest:
    """qint8. PyTorch has no such sum on a GPU, and takes it through float32."""
    levels, scales = [put(setup.random(shape, "int8")) for _ in range(2)], (0.0371, 0.0513, 0.0862)
    a, b = map(megarray.QuantizedArray, levels, map(megarray.qint8, scales))

    def peers() -> Iterator[Peer]:
        x, y = map(tensor, levels)

        def run() -> Any:
            total = (x * (scales[0] / scales[2])).add_(y, alpha=scales[1] / scales[2])
            return total.round_().clamp_(-128, 127).to(x.dtype)

        yield Peer("torch", run)

    ours = partial(megarray.add, a, b, out_dtype=megarray.qint8(scales[2]))
    return Contest(ours, peers, Work(2 * levels[0].nbytes, levels[0].nbytes), 2e-3)


_suite = partial(against_copy, share=SHARE_OF_COPY)
SUITES = {
    "im2col": _suite(
        [
            im2col((32, 64, 56, 56), 3),
            im2col((64, 3, 224, 224), 7, stride=2),
            im2col((256, 3, 224, 224), 16, stride=16),
            im2col((1024, 32, 16, 16), 3),
            im2col((1, 3, 1081, 1921), 5),
        ],
        mean=2,
    ),
    "dct": _suite(
        [
            dct((16, 3, 1080, 1920), "uint8"),
            dct((32, 3, 1080, 1920), "uint8", masked=True),
            dct((256, 3, 224, 224), "float32"),
        ]
    ),
    "reduce": _suite(
        [
            reduce((48, 1080, 1920, 3), "uint8", (0, 1, 2)),
            reduce((16, 1080, 1920, 3), "float32", (0, 1, 2)),
            reduce((16, 3, 1080, 1920), "float32", (0, 2, 3)),
            reduce((100_000, 1000), "float32", (0,)),
            reduce((100_000_001,), "float32", (0,)),
        ]
    ),
    "pool": _suite(
        [
            pool((64, 64, 112, 112), "max", 3, 2),
            pool((64, 64, 112, 112), "avg", 2, 2),
            pool((16, 3, 1080, 1920), "avg", 120, 120),
            pool((16, 3, 1080, 1920), "avg", 0, 0),
            pool((512, 2048, 7, 7), "avg", 0, 0),
        ]
    ),
    "add": _suite([add((256, 256, 56, 56))]),
}
