"""int8 matmul, and float32 conv2d without TF32 on either side."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import cupy

import megarray
from bench.case import Array, Contest, Peer, Setup, Suite, Target, Work, case
from bench.cuda.gpu import load_torch, put, tensor


@case
def matmul_int8(setup: Setup, side: int, peer: str, *, transpose_b: bool = False) -> Contest:
    a, b = (put(setup.random((side, side), "int8")) for _ in range(2))

    def peers() -> Iterator[Peer]:
        if peer == "cupy":  # its result wraps in int8, so only its time counts
            yield Peer(peer, partial(cupy.matmul, a, b))
        else:
            right = tensor(b).T if transpose_b else tensor(b)
            yield Peer(peer, partial(load_torch()._int_mm, tensor(a), right), tolerance=0)

    def exact() -> Array:
        left, right = (x.get().astype("float64") for x in (a, b))
        return cupy.matmul(put(left), put(right.T if transpose_b else right))

    return Contest(partial(megarray.matmul, a, b, transpose_b=transpose_b), peers, expected=exact)


@case
def conv(
    setup: Setup, shape: tuple[int, ...], out: int, kernel: int, *, stride: int = 1, groups: int = 1
) -> Contest:
    """NCHW, with a bias."""
    shapes = shape, (out, shape[1] // groups, kernel, kernel), (out,)
    images, weight, bias = (put(setup.random(own, "float32")) for own in shapes)
    options: dict[str, Any] = {"stride": stride, "padding": kernel // 2, "groups": groups}
    ours = partial(megarray.conv2d, images, weight, bias, **options)
    tensors = map(tensor, (images, weight, bias))
    cudnn = partial(load_torch().nn.functional.conv2d, *tensors, **options)
    work = Work(images.nbytes, ours().nbytes) if groups > 1 else Work()
    return Contest(ours, lambda: [Peer("torch", cudnn)], work, 1e-4)


CUPY = [matmul_int8(4096, "cupy")]
TORCH = [matmul_int8(4096, "torch"), matmul_int8(4096, "torch", transpose_b=True)]
DENSE = [
    conv((32, 3, 224, 224), 64, 7, stride=2),
    conv((32, 64, 56, 56), 64, 3),
    conv((32, 128, 28, 28), 256, 3, stride=2),
    conv((32, 256, 14, 14), 256, 3),
    conv((32, 256, 56, 56), 64, 1),
]
DEPTHWISE = [
    conv((64, 32, 112, 112), 32, 3, groups=32),
    conv((64, 144, 56, 56), 144, 3, stride=2, groups=144),
    conv((64, 240, 28, 28), 240, 5, groups=240),
]
SUITES = {
    "matmul": Suite(
        CUPY + TORCH, targets=[Target(10, 10, "cupy", CUPY), Target(0.9, 0.9, "torch", TORCH)]
    ),
    "conv": Suite(
        DENSE + DEPTHWISE,
        targets=[Target(0.7, None, "dense", DENSE), Target(1.2, None, "depthwise", DEPTHWISE)],
    ),
}
