"""Results that go through shared memory, because their rows start inside a sector."""

import numpy as np
import pytest

import megarray
from megarray.dispatch.cache import forget_calls
from tests.cuda.gpu import view_of
from tests.cuda.test_images import TO_TENSOR, VIDEO, launches, slowly
from tests.support.arrays import random
from tests.support.calls import Call
from tests.support.compare import assert_matches

HALF_TENSOR = {**TO_TENSOR, "out_dtype": np.dtype("float16")}
SLANT = [[0.11, 0.3, 2], [-0.02, 0.9, 7]]
MARGIN, UNTOUCHED = 64, 0xA5


def check_staged(gpu, monkeypatch, call):
    """It matches the reference, keeps the bits of direct stores, and writes nothing but `out`."""
    staged = call.check(gpu)
    name = gpu.machine and launches(gpu.machine)[-1]
    with monkeypatch.context() as patch:
        for module in "sample.store", "windows":
            patch.setattr(f"megarray.cuda.{module}.wastes_sectors", lambda *_: False)
        forget_calls()
        direct = call.run(gpu)
    forget_calls()
    assert not gpu.machine or name != launches(gpu.machine)[-1]
    assert staged.tobytes() == direct.tobytes()

    # The first is written in place, from the middle of a sector, and the second by a copy.
    for offset in 16, staged.itemsize:
        expected = np.full(staged.nbytes + MARGIN, UNTOUCHED, "uint8")
        buffer = gpu.put(expected)
        if gpu.machine:
            gpu.machine.reversed = offset == 16
        out = view_of(buffer, offset, staged.shape, staged.dtype)
        getattr(megarray, call.op)(gpu.put(call.args[0]), *call.args[1:], **call.kwargs, out=out)
        expected[offset : offset + staged.nbytes] = np.frombuffer(staged.tobytes(), "uint8")
        assert_matches(buffer, expected)


@pytest.mark.parametrize("size", [(5, 259), slowly((37, 299)), slowly((35, 41)), slowly((3, 1))])
@pytest.mark.parametrize("op", ["warp_affine", "resize"])
@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (3, {}),
        slowly(1, {}),
        slowly(2, {}),
        slowly(3, HALF_TENSOR),
        slowly(3, {"out_dtype": np.dtype("int16")}),
        slowly(8, {"out_format": "NCHW"}),
        slowly(3, {"interp_mode": "nearest"}),
        slowly(3, {"antialias": True, "interp_mode": "cubic"}),
    ],
)
def test_images_of_odd_width(gpu, rng, monkeypatch, op, size, channels, options):
    if size[0] > 32:  # Tiles are then as tall as in a large job, and a block makes both images.
        monkeypatch.setattr("megarray.cuda.sample.tiles.BUSY_THREADS", 1)
        monkeypatch.setattr("megarray.cuda.resize.BUSY_BLOCKS", 1)
    forget_calls()
    images = random(rng, (2, 44, 50, channels), "uint8")
    args = [images, size] if op == "resize" else [images, SLANT, size]
    check_staged(gpu, monkeypatch, Call(op, args, options))


@pytest.mark.slow
def test_a_letterbox_of_video_with_bands_that_show_nothing(gpu, rng, monkeypatch):
    monkeypatch.setattr("megarray.cuda.resize.BUSY_BLOCKS", 1)
    forget_calls()
    frames = megarray.YUVImage.from_nv12(random(rng, (2, 12, 90), "uint8"), **VIDEO)
    gpu.check("resize", frames, (39, 131), letterbox=True, border_val=114)


@pytest.mark.parametrize(
    ("dtype", "size", "kernel", "padding", "stride"),
    [
        ("float32", (7, 7), 3, 1, 1),  # Several planes fill a block.
        ("uint8", (28, 28), 4, 0, 4),  # Several lines fill a block.
        ("uint8", (38, 34), 2, 1, 2),  # A line takes several blocks.
        slowly("uint8", (224, 224), 16, 0, 16),
        slowly("uint8", (6, 6), 3, 1, 1),
        slowly("float16", (10, 6), (2, 3), 1, 1),
        slowly("float16", (53, 57), 3, 2, 3),
        slowly("float32", (21, 224), (3, 32), 0, (3, 32)),
        slowly("float64", (3, 3), 3, 1, 1),
        slowly("float64", (22, 32), (2, 32), 0, (2, 32)),
        slowly("uint8", (4, 4), 4, 0, 4),
    ],
)
@pytest.mark.parametrize("is_busy", [True, slowly(False)])
def test_im2col_of_few_windows(
    gpu, rng, monkeypatch, dtype, size, kernel, padding, stride, is_busy
):
    if is_busy:
        monkeypatch.setattr("megarray.cuda.windows.BUSY_THREADS", 1)
    forget_calls()
    call = Call("im2col", [random(rng, (1, 7, *size), dtype), kernel, padding, stride], {})
    check_staged(gpu, monkeypatch, call)
