"""The CPU suites. Each module also draws cases of its own kind for the sweep."""

from bench.case import Platform
from bench.limits import least_time
from bench.suites import (
    adjoints,
    bfloat16,
    calls,
    conv,
    convert,
    crops,
    dct,
    deformations,
    filters,
    int8,
    layers,
    matmul,
    matrices,
    networks,
    pool,
    reduce,
    resize,
    resize_options,
    resize_rotated,
    resnet,
    startup,
    tiles,
    warp,
    windows,
)
from bench.timing import wall_timer

_MODULES = (
    warp,
    deformations,
    crops,
    matrices,
    resize,
    resize_options,
    resize_rotated,
    filters,
    windows,
    conv,
    adjoints,
    pool,
    layers,
    matmul,
    bfloat16,
    resnet,
    networks,
    int8,
    reduce,
    dct,
    convert,
    calls,
    startup,
    tiles,
)
PLATFORM = Platform(
    suites={name: suite for module in _MODULES for name, suite in module.SUITES.items()},
    timer=wall_timer,
    limit=least_time,
)
