"""``show_config``."""

import platform
from importlib import import_module

from megarray import config, devices
from megarray.locks import SETUP_LOCK

PACKAGES = ("megarray", "numpy", "array-api-compat", "llvmlite")


def _cuda() -> str:
    if problem := devices.cuda_problem():
        return f"not usable: {problem}; {devices.INSTALL_HINT}"
    import cupy

    runtime = cupy.cuda.runtime
    names = [
        runtime.getDeviceProperties(i)["name"].decode() for i in range(runtime.getDeviceCount())
    ]
    return f"{', '.join(names)} (CuPy {cupy.__version__})"


def show_config() -> None:
    """Print versions, the CPU target, the settings, the cache, and why CUDA is or is not usable."""
    with SETUP_LOCK:
        versions = {name: import_module(name.replace("-", "_")).__version__ for name in PACKAGES}
        from megarray import cache
        from megarray.cpu.targets import current_target

    settings = config.current()
    rows = {
        **versions,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "cpu target": current_target().description,
        "threads": settings.threads,
        "kernels": "on" if settings.kernels else "off",
        "cache": cache.describe(),
        "device": settings.device or "where the data is",
        "cuda": _cuda(),
    }
    for name, value in rows.items():
        print(f"{name:<18}{value}")
