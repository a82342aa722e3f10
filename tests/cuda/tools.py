"""What these tests need installed. Users get a skip with the reason, and CI a failure."""

import os
import shutil
import sys

import pytest

FOR_THE_STAND_IN = "a check for machines without a GPU"


def missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def need_emulator():
    if sys.platform != "linux" or not shutil.which("g++"):
        missing("running the CUDA sources on the host needs Linux and g++ 12 or later")


def need_cupy():
    try:
        import cupy
    except ImportError:
        missing("this check needs CuPy, but no GPU: pip install '.[dev]'")
    return cupy


def need_nvrtc():
    cupy = need_cupy()
    from cuda.pathfinder import find_nvidia_header_directory

    try:
        cupy.cuda.nvrtc.getVersion()
        assert find_nvidia_header_directory("cudart"), "no CUDA headers"
    except (AssertionError, ImportError, RuntimeError) as error:
        missing(f"compiling the CUDA sources needs NVRTC: pip install '.[dev]' ({error})")
