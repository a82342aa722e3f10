"""The kernels on processors other than this one."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.process import run_python

ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 processors")
LESSER = pytest.mark.parametrize(("cpu", "nbytes"), [("haswell", 32), ("x86-64", 16)])


@ON_X86
@LESSER
def test_every_family_on_a_lesser_target(cpu, nbytes):
    code = """
        from functools import partial
        from megarray.cpu.targets import current_target
        from tests.support.arrays import guarded
        from tests.support.calls import case, cases_of
        from tests.support.compare import map_values
        from tests.support.kernels import ran
        from tests.support.paths import Path

        guard = partial(guarded, side="after")
        with ran() as names:
            for name in cases_of(4):
                case(name).map_operands(partial(map_values, guard)).check(Path())
        families = {name.split(".")[1] for name in names if name.startswith("cpu.")}
        print(current_target().vector_bytes, *sorted(families))
    """
    vector_bytes, *families = run_python(code, MEGARRAY_CPU=cpu).split()
    assert int(vector_bytes) <= nbytes
    assert (
        " ".join(families) == "conv convert dct fold idct matmul permute pool reduce warp windows"
    )


@pytest.mark.slow
@ON_X86
@LESSER
def test_all_kernel_tests_on_a_lesser_target(cpu, nbytes):
    folder = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", folder, f"--ignore={__file__}"]
    subprocess.run(command, env=os.environ | {"MEGARRAY_CPU": cpu}, check=True)


def test_every_family_compiles_for_aarch64():
    code = """
        import llvmlite.binding as llvm
        import megarray
        from megarray.cpu.runtime import launch
        from megarray.cpu.targets import detection as targets
        from megarray.cpu.jit import compiler
        from tests.support.calls import case, cases_of

        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        arm, assembly = targets.named_target("aarch64-unknown-linux-gnu", "neoverse-n1"), []

        def compile_only(self, body, parameters, quick=False):
            source = compiler.trace(body, parameters, arm)
            assembly.append(compiler.translate(source, arm, quick, assembly=True))
            self.address = 1

        targets._detected_target = lambda: arm
        compiler.Code.__init__ = compile_only
        launch.Launch.run = lambda *arrays: 0
        for call in map(case, cases_of(2)):
            getattr(megarray, call.op)(*call.args, **call.kwargs)
        print(len(assembly), "sdot" in "".join(assembly), "fmla" in "".join(assembly))
    """
    compiled, *has_instructions = run_python(code).split()
    assert int(compiled) > 30
    assert has_instructions == ["True", "True"]
