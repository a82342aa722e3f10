"""Pooling, reductions and resizes of bfloat16, against PyTorch. Shapes are (N, C, H, W).

The sweep also draws the layers of ``bfloat16`` from here.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Case, Contest, Peer, Setup, Work, case
from bench.draw import Draw
from bench.layouts import from_nchw, to_nchw
from bench.peers import load_torch
from bench.suites import bfloat16 as layers
from bench.suites.windows import Shape

TOLERANCE = 0.02  # PyTorch rounds to 8 bits between its passes.


def _calls(torch: Any, op: str, format: str, size: int) -> tuple[partial[Any], Callable[..., Any]]:
    """Our call in ``format``, and PyTorch's for NCHW."""
    functional = torch.nn.functional
    if op == "resize":
        theirs = partial(functional.interpolate, size=size, mode="bilinear", antialias=True)
        return partial(megarray.resize, out_shape=size, format=format), theirs
    if op.endswith("pool2d"):
        window = {"kernel_size": size, "stride": 2}
        ours = partial(getattr(megarray, op), **window, format=format)
        return ours, partial(getattr(functional, op), **window)
    mode, axes = op.split("_")
    ours = partial(getattr(megarray, mode), axis=tuple(map(format.index, axes)), keepdims=True)
    reduction = torch.amax if mode == "max" else getattr(torch, mode)
    return ours, partial(reduction, dim=[*map("NCHW".index, axes)], keepdim=True)


@case
def bfloat16(setup: Setup, op: str, shape: Shape, format: str, *, size: int = 0) -> Contest:
    """``op`` is a function, or a reduction and its axes, as "mean_HW". ``size`` is its one size."""
    import ml_dtypes

    torch = load_torch(setup)
    values = (setup.random(shape, "float32") + 1).astype(ml_dtypes.bfloat16)
    x = setup.store(from_nchw(values, format))
    tensor = torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    planes = torch.from_numpy(to_nchw(x.view(np.int16), format)).view(torch.bfloat16)
    ours, theirs = _calls(torch, op, format, size)
    axes = [*map("NCHW".index, format)]

    def view(result: Any) -> Array:
        return result.float().numpy()

    def peers() -> Iterator[Peer]:
        yield Peer(
            "torch float32",
            lambda: theirs(planes.float()).bfloat16().permute(axes).contiguous(),
            view,
        )
        if op != "resize":  # It antialiases no bfloat16.
            yield Peer("torch", lambda: theirs(planes).permute(axes).contiguous(), view)

    written = ours(x).nbytes
    return Contest(
        partial(ours, tensor if setup.inputs == "torch" else x),
        peers,
        Work(x.nbytes, written),
        TOLERANCE,
    )


def _draw_layer(draw: Draw) -> Case:
    c, out, kernel = draw.between(3, 512), draw.between(3, 512), draw.pick(1, 1, 3, 3, 5)
    n, h, w = draw.images(draw.elements(1e6) / max(c, out, c * out * kernel**2 / 500), kernel)
    format, groups = draw.pick("NHWC", "NHWC", "NCHW"), draw.pick(1, 1, 1, c)
    window: dict[str, Any] = {"kernel": kernel, "stride": draw.pick(1, 1, 2), "groups": groups}
    layer = draw.pick(
        layers.conv((n, c, h, w), format, out=out if groups == 1 else c, **window),
        layers.matmul((n * h * w, c * kernel, out * kernel), packed=draw.one_in(2)),
    )
    return Case(f"bfloat16 {layer.name}", layer.build, is_dense=True)


def draw_case(draw: Draw) -> Case:
    if draw.one_in(2):
        return _draw_layer(draw)
    op = draw.pick("max_pool2d", "avg_pool2d", "resize", "mean_HW", "sum_NHW", "max_C", "mean_C")
    c = draw.pick(1, 3, 4) if op == "resize" else draw.between(1, 512)
    n, h, w = draw.images(draw.elements(2e6) / c, least=5)
    size = draw.between(4, 2 * h) if op == "resize" else draw.pick(2, 3, 5) * op.endswith("2d")
    return bfloat16(op, (n, c, h, w), draw.pick("NCHW", "NHWC"), size=size)
