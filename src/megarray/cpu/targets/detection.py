"""Finding out which processor this is."""

import os
import re
from functools import cache

import llvmlite.binding as llvm

from megarray.cpu.llvm_thread import on_llvm_thread
from megarray.cpu.targets.capabilities import Target
from megarray.cpu.targets.tuning import Tuning, tuning_for

# LLVM does not say what a named processor can do. Compiling these shows most of it.
_PROBE = """
define <16 x float> @probe(<16 x half> %x, <16 x float> %y) {
  %wide = fpext <16 x half> %x to <16 x float>
  %product = fmul contract <16 x float> %wide, %y
  %sum = fadd contract <16 x float> %product, %y
  ret <16 x float> %sum
}
define <64 x i8> @bytes(<64 x i8> %x, <64 x i8> %y) {
  %sum = add <64 x i8> %x, %y
  ret <64 x i8> %sum
}
"""
_EVIDENCE = {
    "f16c": "vcvtph2ps",
    "fma": "vfmadd",
    "avx": "%ymm",
    "avx2": "vpaddb\t%[yz]mm",
    "avx512f": "%zmm",
    "avx512bw": "vpaddb\t%zmm",
}
_WITH_DOT_PRODUCT = {
    "avx512vnni": "cascadelake|cooperlake|icelake.*|(tiger|rocket)lake|.*rapids.*|znver[4-9]",
    "avxvnni": "(alder|raptor|meteor|arrow|lunar|panther)lake.*|sierraforest",
    "dotprod": "neoverse.*|cortex-(a55|a7[5-8]|x).*|apple-(m|a1[3-9]).*",
}


@cache
def machine(triple: str, cpu: str, flags: str) -> llvm.TargetMachine:
    """LLVM's code generator for a target."""
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=flags, opt=2, reloc="pic", codemodel="small"
    )


def _dot_products(cpu: str) -> set[str]:
    return {name for name, cpus in _WITH_DOT_PRODUCT.items() if re.fullmatch(cpus, cpu)}


def named_target(triple: str, cpu: str, flags: str = "") -> Target:
    """The target that LLVM knows as ``cpu``, with the changes in ``flags``."""
    probe = llvm.parse_assembly(_PROBE)
    probe.triple = triple
    assembly = machine(triple, cpu, flags).emit_assembly(probe)
    features = {name for name, sign in _EVIDENCE.items() if re.search(sign, assembly)}
    features |= _dot_products(cpu)
    absent = {flag[1:] for flag in flags.split(",") if flag.startswith("-")}
    return Target(triple, cpu, flags, frozenset(features - absent))


def _detected_target() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, host = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if cpu := os.environ.get("MEGARRAY_CPU", "").strip().lower():
        # Whatever the name, use nothing that the host lacks. LLVM aborts on an unknown x86 name
        # unless it is told that it has 64 bits.
        flags = [f"-{name}" for name, present in host.items() if not present]
        return named_target(triple, cpu, ",".join(flags + ["+64bit"] * triple.startswith("x86")))
    cpu, features = llvm.get_host_cpu_name(), {name for name in host if host[name]}
    features |= _dot_products(cpu) - set(host)  # on Arm, LLVM asks the host about few features
    return Target(triple, cpu, host.flatten(), frozenset(features))


@cache
def current_target() -> Target:
    """This processor, or the lesser one that ``MEGARRAY_CPU`` names."""
    return on_llvm_thread(_detected_target)


@cache
def current_tuning() -> Tuning:
    """This processor's row of the table. A lesser instruction set changes no cache and no cost."""
    return tuning_for(on_llvm_thread(llvm.get_host_cpu_name), current_target().is_arm)
