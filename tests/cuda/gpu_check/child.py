"""One process of a stage: `child FOLDER LAST_START gpu|stand-in JOB ARGUMENT...`.

It appends each outcome to FOLDER/outcomes at once, so that a crash or a kill loses none.
"""

import json
import runpy
import sys
from contextlib import ExitStack, suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("numpy", "torch", "llvmlite", "array-api-compat", "pytest", "dask")


class Child:
    """Each public method is a job, and returns the exit status."""

    def __init__(self, folder, last_start, is_rehearsal):
        self.folder, self.last_start, self.is_rehearsal = folder, last_start, is_rehearsal

    def _report(self, name, kind, reason=""):
        with (self.folder / "outcomes").open("a", encoding="utf-8") as file:
            print(json.dumps([name, kind, reason]), file=file)

    def probe(self):
        try:
            import cupy

            runtime = cupy.cuda.runtime
            name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
            assert cupy.arange(4).sum().get() == 6
        except Exception as error:  # CuPy has no one type for a missing driver, GPU or compiler
            return self._report("GPU", "skipped", f"CuPy cannot use a GPU: {error!r}")
        packages = {"cupy": cupy.__version__}
        for package in PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                packages[package] = metadata.version(package)
        return self._report("GPU", "passed", json.dumps({"name": name, "packages": packages}))

    def smoke(self):
        from tests.cuda.gpu_check import smoke

        if not (self.is_rehearsal and find_spec("torch")):
            return smoke.run(self._report)
        from tests.cuda.emulator import pytorch, standin

        with pytorch.install(standin.machine):
            return smoke.run(self._report)

    def config(self):
        runpy.run_module("megarray", run_name="__main__")
        return self._report("python -m megarray", "passed")

    def pytest(self, index, count, *selection):
        import pytest

        from tests.cuda.gpu_check.plugin import Share

        options = ["-q", "--device=cuda", "--tb=short", "--maxfail=30", "-pno:cacheprovider"]
        options += ["--continue-on-collection-errors", f"--basetemp={self.folder / 'pytest'}"]
        options += ["-p_hypothesis_pytestplugin"] * bool(find_spec("hypothesis"))
        share = Share(int(index), int(count), self.last_start, self._report)
        status = pytest.main([*options, *selection], [share])
        return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status

    def bench(self, *arguments):
        from bench.__main__ import main

        if not self.is_rehearsal:
            return main(["--device=cuda", *arguments])
        from tests.cuda.small_bench import rehearsal

        with rehearsal():
            return main(["--device=cuda", "--quick", *arguments])


def main(folder, last_start, hardware, job, *arguments):
    child = Child(Path(folder), float(last_start), hardware == "stand-in")
    with ExitStack() as stack:
        if child.is_rehearsal:
            from tests.cuda.emulate import emulated_cupy

            stack.enter_context(emulated_cupy(child.folder, runner_in=child.folder.parent))
        if job not in ("probe", "config"):
            from megarray.dispatch import backends

            # The CPU kernels are not on trial, and Numba may hold llvmlite at another release.
            del backends.TUNED["numpy"]
        return getattr(child, job)(*arguments)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
