"""Float depthwise layers whose lanes are channels."""

import numpy as np
import pytest

from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.products import check, layer
from tests.support.arrays import random

pytestmark = pytest.mark.usefixtures("guarded_writes")


@pytest.mark.parametrize(
    ("kernel", "stride"), [((3, 3), (1, 1)), ((3, 3), (2, 2)), ((5, 4), (1, 2)), ((1, 7), (2, 1))]
)
def test_every_overhang_of_a_tile(rng, kernel, stride):
    for height, width in zip([1, 2, 3, 6, 7, 2], [4, 5, 7, 8, 13, 1025], strict=True):
        channels, outputs = int(rng.choice([16, 17, 48, 50])), (height, width)
        padding = [tuple(rng.integers(0, k // 2 + 1, 2).tolist()) for k in kernel]
        axes = zip(outputs, stride, kernel, padding, strict=True)
        size = [max(1, (n - 1) * s + k - sum(p)) for n, s, k, p in axes]
        operands = layer(rng, "NHWC", (2, channels, *size), channels, kernel, groups=channels)
        mode = ["cross_correlation", "convolution"][height % 2]
        options = None, stride, tuple(padding), 1, channels, mode
        check("conv2d", "channelwise", *operands, *options, format="NHWC")


def test_a_whole_epilogue(rng):
    inp, weight = layer(rng, "NHWC", (2, 37, 9, 11), 37, (3, 3), groups=37)
    bias, residual = random(rng, 37, "float32"), random(rng, inp.shape, "float32")
    options = {"residual": residual, "nonlinear_mode": "silu", "format": "NHWC"}
    check("conv2d", "channelwise", inp, weight, bias, 1, 1, 1, 37, **options)


def test_padding_is_multiplied_and_nan_stays_in_its_windows(rng):
    inp, weight = layer(rng, "NHWC", (1, 16, 5, 7), 16, (3, 3), groups=16)
    weight[3, 0, 0], inp[0, 0, 6, 5] = np.inf, np.nan
    out = check("conv2d", "channelwise", inp, weight, None, 1, 1, 1, 16, format="NHWC")
    assert np.isnan(out[0, 0, :, 3]).all()
    assert np.isnan(out[..., 5]).sum() == 4
