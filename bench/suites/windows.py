"""im2col, sliding_window and col2im against PyTorch and NumPy. Shapes are (N, C, H, W)."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Suite, Target, Work, case, grouped
from bench.draw import Draw
from bench.elements import FLOATS, INTEGERS, QUANTIZED, noise, operand, zero_point
from bench.peers import load_torch

Shape = tuple[int, int, int, int]


def out_size(shape: Shape, kernel: int, stride: int, padding: int, dilation: int = 1) -> list[int]:
    return [(n + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1 for n in shape[2:]]


def taps_inside(
    size: int, outputs: int, kernel: int, stride: int, padding: int, dilation: int = 1
) -> int:
    """How many taps of all windows along one axis are not padding."""
    places = np.add.outer(np.arange(outputs) * stride, np.arange(kernel) * dilation) - padding
    return int(np.count_nonzero((places >= 0) & (places < size)))


def _window_view(
    x: Array, kernel: int, stride: int, padding: int, dilation: int, fill: int
) -> Array:
    if padding:
        x = np.pad(
            x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill
        )
    windows = sliding_window_view(
        x, (dilation * (kernel - 1) + 1,) * 2, axis=(2, 3), writeable=True
    )
    return windows[:, :, ::stride, ::stride, ::dilation, ::dilation]


@case
def im2col(
    setup: Setup,
    shape: Shape,
    dtype: str,
    *,
    kernel: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    windows_last: bool = False,
) -> Contest:
    """With ``windows_last``, the call is sliding_window."""
    x = setup.store(noise(setup, shape, dtype))
    view = partial(_window_view, x, kernel, stride, padding, dilation, zero_point(dtype))
    order = range(6) if windows_last else (0, 1, 4, 5, 2, 3)

    def peers() -> Iterator[Peer]:
        yield Peer("numpy", lambda: view().transpose(order).copy())
        torch = load_torch(setup)
        copy = partial(torch.clone, memory_format=torch.contiguous_format)
        yield Peer("torch view", lambda: copy(torch.from_numpy(view().transpose(order))))
        if x.dtype.kind == "f" and not windows_last:  # unfold takes no integers
            unfold = torch.nn.functional.unfold
            yield Peer(
                "torch", partial(unfold, torch.from_numpy(x), kernel, dilation, padding, stride)
            )

    operator = megarray.sliding_window if windows_last else megarray.im2col
    ours = partial(
        operator,
        operand(setup, x, dtype),
        kernel,
        padding=padding,
        stride=stride,
        dilation=dilation,
    )
    written = view().nbytes
    return Contest(ours, peers, Work(min(x.nbytes, written), written))


@case
def col2im(
    setup: Setup,
    shape: Shape,
    dtype: str,
    *,
    kernel: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
) -> Contest:
    n, c, h, w = shape
    rows, columns = out_size(shape, kernel, stride, padding, dilation)
    cols = setup.store(
        setup.random((n, c * kernel**2, rows * columns), dtype, None if dtype in FLOATS else 100)
    )
    options: dict[str, Any] = {"padding": padding, "stride": stride, "dilation": dilation}

    def with_numpy() -> Array:
        """One strided addition for each tap, or one copy if windows do not overlap."""
        total = dtype if dtype in FLOATS else np.int64
        out = np.zeros((n, c, h + 2 * padding, w + 2 * padding), total)
        windows = _window_view(out, kernel, stride, 0, dilation, 0).transpose(0, 1, 4, 5, 2, 3)
        taps = cols.reshape(windows.shape)
        if stride > dilation * (kernel - 1):
            windows[...] = taps
        else:
            for i, j in np.ndindex(kernel, kernel):
                place = windows[:, :, i, j]
                np.add(place, taps[:, :, i, j], out=place, dtype=total)
        return np.ascontiguousarray(out[:, :, padding : padding + h, padding : padding + w])

    def peers() -> Iterator[Peer]:
        yield Peer("numpy", with_numpy)
        torch = load_torch(setup)
        fold = partial(torch.nn.functional.fold, output_size=(h, w), kernel_size=kernel, **options)
        tensor = torch.from_numpy(cols)
        if dtype in FLOATS:
            yield Peer("torch", partial(fold, tensor))
        else:  # fold takes no integers
            yield Peer("torch", lambda: fold(tensor.float()).long())

    ours = partial(megarray.col2im, setup.give(cols), (h, w), kernel, **options)
    work = Work(cols.nbytes, n * c * h * w * (cols.itemsize if dtype in FLOATS else 8))
    return Contest(
        ours, peers, work, 2 * kernel * float(np.finfo(dtype).eps) if dtype in FLOATS else 0
    )


def draw_case(draw: Draw) -> Case:
    kernel, c = draw.between(2, 16), draw.between(1, 128)
    stride = draw.pick(1, 2, kernel, draw.between(1, kernel))
    padding, dilation = draw.pick(0, kernel // 2), draw.pick(1, 1, 1, 2)
    pixels = draw.elements(4e6) * stride**2 / (c * kernel**2)
    n, h, w = draw.images(pixels, least=dilation * kernel)
    dtype = draw.pick(*FLOATS, "uint8", draw.pick(*INTEGERS))
    window: dict[str, Any] = {
        "kernel": kernel,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
    }
    if draw.one_in(3):
        return col2im((n, c, h, w), dtype, **window)
    dtype = draw.pick("bool", *QUANTIZED) if draw.one_in(5) else dtype
    return im2col((n, c, h, w), dtype, **window, windows_last=draw.one_in(2))


# Shape, kernel, stride and padding.
WINDOWS = [
    ((1, 64, 56, 56), 3, 1, 1),
    ((1, 256, 14, 14), 3, 1, 1),
    ((8, 512, 7, 7), 3, 1, 1),
    ((4, 32, 57, 61), 3, 2, 1),
    ((1, 3, 224, 224), 7, 2, 3),
    ((1, 1, 480, 640), 5, 1, 0),
    ((2, 3, 227, 227), 11, 4, 0),
    ((1, 3, 512, 512), 8, 8, 0),
    ((1, 1, 256, 256), 16, 4, 0),
    ((8, 3, 224, 224), 16, 16, 0),
    ((4, 3, 224, 224), 14, 14, 0),
]

QUICK = {
    "float32": [im2col(x, "float32", kernel=k, stride=s, padding=p) for x, k, s, p in WINDOWS],
    "narrow types, sliding_window": [
        *(im2col(x, "uint8", kernel=k, stride=s, padding=p) for x, k, s, p in WINDOWS[::3]),
        im2col((1, 16, 64, 64), "float16", kernel=3, padding=2, dilation=2),
        im2col((1, 32, 56, 56), "float32", kernel=3, padding=1, windows_last=True),
        im2col((4, 3, 224, 224), "uint8", kernel=16, stride=16, windows_last=True),
    ],
}
MORE = {
    "float32": [
        im2col((8, 64, 56, 56), "float32", kernel=3, padding=1),
        im2col((1, 1, 300, 300), "float32", kernel=16),
    ],
    "narrow types, sliding_window": [im2col((1, 3, 1080, 1920), "uint8", kernel=4, stride=3)],
}
SUITES = {
    "im2col": grouped(QUICK, Target(2, 1.0), more=MORE),
    "col2im": Suite(
        [col2im(x, "float32", kernel=k, stride=s, padding=p) for x, k, s, p in WINDOWS],
        targets=[Target(2, 2)],
    ),
}
