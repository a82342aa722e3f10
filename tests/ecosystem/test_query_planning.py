"""Dask's query planning, which is chosen before `dask.array` is imported and so needs a process."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import megarray
from tests.ecosystem.dask_path import DaskPath, da, dask
from tests.support.calls import case, cases_of
from tests.support.compare import assert_matches

pytestmark = pytest.mark.skipif(not hasattr(da, "array_expr_enabled"), reason="Dask is too old")


def check_a_pipeline():
    def pipeline(x):
        packed = megarray.warp_affine(-x, np.eye(2, 3), 8, out_format="NCHW4")
        levels = megarray.quantize(packed[None], megarray.qint8(0.5)).reshape(16, 16)
        weight = megarray.prepack(megarray.to_device(levels, "cpu"))
        return -megarray.matmul(levels, weight, out_dtype="float32")

    x = np.arange(400, dtype="float32").reshape(10, 10, 4) % 7
    result = pipeline(da.from_array(x, 5))
    assert type(result) is da.Array and da.array_expr_enabled()
    for own in result, result.persist(), *dask.persist(result):
        assert_matches(own.compute(), pipeline(x))
    with pytest.raises(TypeError, match=r"warp_affine: .*compute\(\)"):
        megarray.warp_affine(x, np.eye(2, 3), 2, mean=da.ones(4))


def check_every_family():
    for name in cases_of(1):
        case(name).check(DaskPath())


@pytest.mark.parametrize(
    "check", [check_a_pipeline, pytest.param(check_every_family, marks=pytest.mark.slow)]
)
def test_calls_work_on_expressions(check):
    done = subprocess.run(
        [sys.executable, "-c", f"import {__name__} as tests; tests.{check.__name__}()"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
