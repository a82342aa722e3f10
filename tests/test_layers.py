"""The options that ported networks need, against PyTorch in float64."""

import itertools

import numpy as np
import pytest

import megarray
from tests import reference
from tests.support.compare import assert_matches


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


def test_ceil_mode_is_pytorchs(torch, rng):
    functional = torch.nn.functional
    for size, kernel, stride in itertools.product(range(1, 9), range(1, 6), range(1, 5)):
        x = rng.normal(size=(1, 1, size, 7))
        for padding in range(kernel // 2 + 1):
            window, tensor = (kernel, stride, padding), torch.from_numpy(x)
            try:
                largest = functional.max_pool2d(tensor, *window, ceil_mode=True)
            except RuntimeError:
                with pytest.raises(ValueError, match="kernel_size spans"):
                    megarray.max_pool2d(x, *window, ceil_mode=True)
                continue
            cases = [("max_pool2d", (), largest)] + [
                ("avg_pool2d", (mode,), functional.avg_pool2d(tensor, *window, True, counts))
                for mode, counts in [("average", True), ("average_count_exclude_padding", False)]
            ]
            for op, mode, wanted in cases:
                with megarray.config_context(kernels=False):
                    found = getattr(megarray, op)(x, *window, *mode, ceil_mode=True)
                assert_matches(found, wanted.numpy(), atol=1e-14)
                assert_matches(found, getattr(reference, op)(x, *window, *mode, ceil_mode=True))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_named_paddings_are_pytorchs(torch, rng, padding):
    x, w = rng.normal(size=(2, 3, 9, 12)), rng.normal(size=(4, 3, 2, 4))
    wanted = torch.conv2d(*map(torch.from_numpy, (x, w)), padding=padding, dilation=(1, 3))
    found = megarray.conv2d(x, w, padding=padding.upper(), dilation=(1, 3))
    assert_matches(found, wanted.numpy(), atol=1e-13)


@pytest.mark.parametrize("padding", ["full", -1, (1, 1, 1, 1), ((1, 1), (0, -1)), ((1,), 1), None])
def test_a_bad_padding_is_told_the_forms(padding):
    with pytest.raises(ValueError, match=r"max_pool2d: padding .*\(top, bottom\).*'same'"):
        megarray.max_pool2d(np.ones((1, 1, 8, 8)), 3, 1, padding)


def test_images_in_the_other_format_are_told_so():
    x = np.ones((1, 32, 32, 3))
    for call in (
        lambda: megarray.max_pool2d(x, 4),
        lambda: megarray.conv2d(x, np.ones((8, 5, 5, 3))),
        lambda: megarray.conv2d(x, np.ones((8, 3, 5, 5))),
        lambda: megarray.conv2d(x, np.ones((3, 5, 5, 1)), groups=3),
    ):
        with pytest.raises(ValueError, match="if it is NHWC, pass format='NHWC'"):
            call()
    with pytest.raises(ValueError, match=r"if it is \(OC, IC, KH, KW\), transpose it"):
        megarray.conv2d(x, np.ones((8, 3, 5, 5)), format="NHWC")
    with pytest.raises(ValueError, match="has 32 x 3; use a smaller kernel"):
        megarray.max_pool2d(x, 40)
