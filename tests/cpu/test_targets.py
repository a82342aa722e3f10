"""The kernels on processors other than this one."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from megarray.cpu.targets import detection
from megarray.cpu.targets.tuning import KIB, MIB, TABLE, Caches, tuning_for
from tests.support.process import run_python

ON_X86 = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 processors"
)
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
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
    expected = """add conv conv_transpose convert dct filter fold idct matmul pad permute pool
        reduce resize warp weight_grad windows"""
    assert families == expected.split()


@pytest.mark.slow
@ON_X86
@LESSER
def test_all_kernel_tests_on_a_lesser_target(cpu, nbytes):
    folder = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", folder, f"--ignore={__file__}"]
    subprocess.run(command, env=os.environ | {"MEGARRAY_CPU": cpu}, check=True)


def test_every_family_compiles_for_apples_processors():
    code = """
        import re, llvmlite.binding as llvm
        from megarray.cpu.common import buffers

        buffers.CACHE_LINE = 128

        import megarray
        from megarray.cpu.runtime import launch
        from megarray.cpu.targets import detection as targets
        from megarray.cpu.jit import compiler
        from tests.support.calls import case, cases_of

        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        arm, assembly = targets.named_target("arm64-apple-darwin24.0.0", "apple-m1"), []

        def compile_only(self, body, parameters, quick=False, key=None):
            source = compiler.trace(body, parameters, arm)
            assembly.append(compiler.translate(source, arm, quick, assembly=True))
            self.address = 1

        targets._detected_target = lambda: arm
        compiler.Code.__init__ = compile_only
        launch.Launch.run = lambda *arrays: 0
        for call in map(case, cases_of(2)):
            getattr(megarray, call.op)(*call.args, **call.kwargs)
        text = "".join(assembly)
        print(len(assembly), *(bool(re.search(x, text)) for x in ("sdot", "fmla", r"\\b[wx]18\\b")))
        print(*set(re.findall(r"\\tbl\\t(\\w+)", text)))
    """
    compiled, has_dot, has_fma, uses_x18, *called = run_python(code).split()
    assert int(compiled) > 30
    assert (has_dot, has_fma, uses_x18) == ("True", "True", "False")
    assert set(called) <= {"memcpy", "memmove", "memset", "fmod", "fmodf"}


@pytest.fixture
def all_targets():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@pytest.mark.parametrize(
    ("triple", "cpu", "flags", "nbytes", "dot"),
    [
        (X86, "x86-64", "", 16, None),
        (X86, "haswell", "", 32, None),
        (X86, "alderlake", "", 32, "uint8"),
        (X86, "skylake-avx512", "", 64, None),
        (X86, "cascadelake", "", 64, "uint8"),
        (X86, "znver4", "-avx512f", 32, None),
        (X86, "znver5", "-avx512f", 32, "uint8"),
        ("x86_64-pc-windows-msvc", "znver4", "", 64, "uint8"),
        (ARM, "cortex-a72", "", 16, None),
        (ARM, "neoverse-n1", "-dotprod", 16, None),
        *((ARM, cpu, "", 16, "int8") for cpu in ["cortex-a710", "ampere1", "grace", "oryon-1"]),
    ],
)
def test_a_named_processor_has_its_own_features(all_targets, triple, cpu, flags, nbytes, dot):
    target = detection.named_target(triple, cpu, flags)
    assert (target.vector_bytes, str(target.byte_dot_left)) == (nbytes, str(dot))
    assert ("ssse3" in target.features) == (nbytes > 16)


@pytest.mark.parametrize("triple", [X86, ARM])
@pytest.mark.parametrize("cpu", ["hasswell", "avx2", "native", "help", "i386", "x86-64,+avx", "é"])
def test_an_unknown_processor_is_refused(all_targets, triple, cpu):
    with pytest.raises(ValueError, match="MEGARRAY_CPU must be") as error:
        detection.named_target(triple, cpu)
    assert repr(cpu) in str(error.value)


def test_a_call_names_a_wrong_megarray_cpu_and_works_once_it_is_unset():
    code = """
        import os, numpy as np, megarray
        try:
            megarray.sum(np.ones(9))
        except ValueError as error:
            print(error)
        del os.environ["MEGARRAY_CPU"]
        print(megarray.sum(np.ones(9)))
    """
    message, total = run_python(code, MEGARRAY_CPU="hasswell").splitlines()
    assert message.startswith("MEGARRAY_CPU must be") and "'hasswell'" in message
    assert total == "9.0"


@pytest.mark.parametrize("cpu", ["generic", "neoverse-v2"])
@pytest.mark.parametrize("has_dot", [False, True])
def test_arms_dot_product_follows_the_system_and_not_the_name(monkeypatch, cpu, has_dot):
    monkeypatch.delenv("MEGARRAY_CPU", raising=False)
    monkeypatch.setattr(llvm, "get_process_triple", lambda: ARM)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: cpu)
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: {"neon": True, "sve2": True})
    monkeypatch.setattr(detection, "__cpu_features__", {"ASIMDDP": has_dot})
    target = detection._detected_target()
    assert (target.byte_dot_left is not None) == has_dot
    assert target.flags == "-+"[has_dot] + "dotprod,+neon,-sve"


@pytest.mark.parametrize(
    ("system", "machine", "nbytes"),
    [("darwin", "arm64", "128"), ("darwin", "x86_64", "64"), ("linux", "aarch64", "64")],
)
def test_only_apples_processors_have_long_cache_lines(system, machine, nbytes):
    code = f"""
        import importlib, platform, sys
        from megarray.cpu.common import buffers
        sys.platform, platform.machine = {system!r}, lambda: {machine!r}
        print(importlib.reload(buffers).CACHE_LINE)
    """
    assert run_python(code) == nbytes


@pytest.mark.parametrize(
    ("cpu", "is_arm", "name"),
    [
        ("znver2", False, "Zen"),
        ("icelake-server", False, "Intel AVX-512"),
        ("graniterapids-d", False, "Intel AVX-512"),
        ("skylake", False, "Intel AVX2"),
        ("generic", False, "Intel AVX2"),
        ("apple-m3", True, "Apple"),
        ("generic", True, "Arm Neoverse"),
        ("oryon-1", True, "Arm Neoverse"),
    ],
)
def test_a_processor_gets_its_row_whole_where_the_system_lists_no_caches(
    tmp_path, cpu, is_arm, name
):
    (row,) = (row for row in TABLE if row.name == name)
    assert tuning_for(cpu, is_arm, tmp_path) == row


@pytest.mark.parametrize(
    ("listed", "caches"),
    [
        (
            "1 Data 32K, 1 Instruction 64K, 2 Unified 512K, 3 Unified 4096K",
            (32 * KIB, 512 * KIB, 4 * MIB),
        ),
        ("2 Unified 16384K, 3 Unified 393216K", (48 * KIB, 2 * MIB, 32 * MIB)),
        ("1 Data 0K, 2 Unified large, 3 Unified 8192K, 4 Unified 9K", (48 * KIB, MIB, 8 * MIB)),
    ],
    ids=["as listed", "shared levels are capped", "nonsense is passed over"],
)
def test_the_systems_cache_sizes_replace_the_rows(tmp_path, listed, caches):
    for index, words in enumerate(listed.split(", ")):
        folder = tmp_path / f"sys/devices/system/cpu/cpu0/cache/index{index}"
        folder.mkdir(parents=True)
        for name, word in zip(["level", "type", "size"], words.split(), strict=True):
            (folder / name).write_text(word + "\n")
    assert tuning_for("znver5", False, tmp_path).caches == Caches(*caches)
