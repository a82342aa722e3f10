"""Border modes, overhanging windows and linear layers on Dask arrays that are cut anywhere."""

from unittest import mock

import pytest

import megarray
from megarray.dispatch import backends, cache
from tests.ecosystem.dask_path import DaskPath, da
from tests.support.arrays import random


@pytest.mark.parametrize("border_mode", ["replicate", "reflect", "reflect_101", "wrap"])
@pytest.mark.parametrize("seed", range(3))
def test_a_border_shows_pixels_of_other_chunks(rng, border_mode, seed):
    x, w = random(rng, (2, 3, 11, 6), "float32"), random(rng, (4, 3, 3, 2), "float32")
    options = {"padding": ((4, 1), (0, 8)), "stride": (2, 1), "border_mode": border_mode}
    DaskPath(seed).check("conv2d", x, w, **options)
    DaskPath(seed).check("conv1d", x[..., 0], w[..., 0], padding=(2, 0), border_mode=border_mode)


@pytest.mark.parametrize("seed", range(4))
def test_only_the_last_tile_overhangs(rng, seed):
    x = random(rng, (1, 1, 12, 16), "quint8")
    DaskPath(seed).check("avg_pool2d", x, 3, 2, 1, "average", ceil_mode=True)


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_layer_is_finished_once(rng, seed):
    a, b, bias, residual = (random(rng, s, "float64") for s in [(2, 7, 9), (9, 5), 5, (2, 7, 5)])
    DaskPath(seed).check("matmul", a, b, bias=bias, residual=residual, nonlinear_mode="tanh")


def test_chunks_of_one_shape_share_a_kernel():
    images = da.ones((7, 1, 4, 4), chunks=(2, 1, 4, 4))
    cache.forget_calls()
    with mock.patch.object(backends, "select", wraps=backends.select) as select:
        assert megarray.im2col(images, 2).compute(scheduler="synchronous").all()
    assert sorted(call.args[0].batch for call in select.call_args_list) == [1, 2]
