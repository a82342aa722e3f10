"""Finding out which processor this is."""

import os
import re
from functools import cache

import llvmlite.binding as llvm
from numpy._core._multiarray_umath import __cpu_features__

from megarray.cpu.llvm_thread import on_llvm_thread
from megarray.cpu.loader import elf_triple, machine
from megarray.cpu.targets.capabilities import Target
from megarray.cpu.targets.tuning import Tuning, tuning_for

# LLVM does not say what a named processor can do. Compiling these shows it.
_PROBE = """
define <16 x float> @floats(<16 x half> %x, <16 x float> %y, ptr %counter) {
  %wide = fpext <16 x half> %x to <16 x float>
  %product = fmul contract <16 x float> %wide, %y
  %sum = fadd contract <16 x float> %product, %y
  %count = atomicrmw add ptr %counter, i64 1 acq_rel
  ret <16 x float> %sum
}
define <64 x i8> @bytes(<64 x i8> %x, <64 x i8> %y) {
  %sum = add <64 x i8> %x, %y
  ret <64 x i8> %sum
}
define i32 @mixed_dot(<64 x i8> %x, <64 x i8> %y) {
  %a = zext <64 x i8> %x to <64 x i32>
  %b = sext <64 x i8> %y to <64 x i32>
  %products = mul <64 x i32> %a, %b
  %sum = call i32 @llvm.vector.reduce.add.v64i32(<64 x i32> %products)
  ret i32 %sum
}
define i32 @signed_sum(<16 x i8> %x) {
  %a = sext <16 x i8> %x to <16 x i32>
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %a)
  ret i32 %sum
}
"""
_EVIDENCE = {
    "f16c": "vcvtph2ps",
    "fma": "vfmadd",
    "ssse3": "%ymm",  # Every processor with AVX has it.
    "avx": "%ymm",
    "avx2": "vpaddb\t.*%[yz]mm",
    "avx512f": "%zmm",
    "avx512bw": "vpaddb\t.*%zmm",
    "avx512vnni": "vpdpbusd\t.*%zmm",
    "avxvnni": "{vex}\tvpdpbusd",
    "dotprod": "\tsdot",
}
# LLVM gives a name that it does not know no features at all, so its code calls a helper for
# the atomic addition on x86, and for all floats on Arm.
_SIGN_OF_UNKNOWN = "__atomic|\tbl\t"


def named_target(triple: str, cpu: str, flags: str = "") -> Target:
    """The target that LLVM knows as ``cpu``, with the changes in ``flags``."""
    is_x86 = triple.startswith("x86")
    flags += ",+64bit" * is_x86  # LLVM aborts on an unknown x86 name without this.
    with llvm.parse_assembly(_PROBE) as probe:
        probe.triple = elf_triple(triple)
        is_name = re.fullmatch("(?!help$)[a-z][a-z0-9_.-]*", cpu)
        assembly = machine(triple, cpu, flags).emit_assembly(probe) if is_name else ""
    if not assembly or re.search(_SIGN_OF_UNKNOWN, assembly):
        examples = "'haswell' or 'x86-64'" if is_x86 else "'neoverse-n1' or 'generic'"
        raise ValueError(
            f"MEGARRAY_CPU must be LLVM's name for a 64-bit processor of this kind, such as "
            f"{examples}, got {cpu!r}; unset it to use this machine's own"
        )
    features = {name for name, sign in _EVIDENCE.items() if re.search(sign, assembly)}
    return Target(triple, cpu, flags, frozenset(features))


def host_features(triple: str) -> dict[str, bool]:
    """Whether kernels may use each feature that the system tells of, by LLVM's names."""
    features = dict(llvm.get_host_cpu_features())
    if not triple.startswith("x86"):
        # LLVM asks the system about few of Arm's features, and guesses the rest from a name.
        # NumPy asks about this one. Kernels are written for NEON, so SVE stays out of them.
        features = {name: on for name, on in features.items() if not name.startswith("sve")}
        features |= {"dotprod": __cpu_features__.get("ASIMDDP", False), "sve": False}
    return features


def _flags(features: dict[str, bool]) -> str:
    return ",".join("-+"[features[name]] + name for name in sorted(features))


def _detected_target() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = host_features(triple := llvm.get_process_triple())
    if cpu := os.environ.get("MEGARRAY_CPU", "").strip().lower():
        # Whatever the name, kernels use nothing that the host lacks.
        return named_target(triple, cpu, _flags({name: False for name in host if not host[name]}))
    present = frozenset(name for name in host if host[name])
    return Target(triple, llvm.get_host_cpu_name(), _flags(host), present)


@cache
def current_target() -> Target:
    """This processor, or the lesser one that ``MEGARRAY_CPU`` names."""
    return on_llvm_thread(_detected_target)


@cache
def current_tuning() -> Tuning:
    """This processor's row of the table. A lesser instruction set changes no cache and no cost."""
    return tuning_for(on_llvm_thread(llvm.get_host_cpu_name), current_target().is_arm)
