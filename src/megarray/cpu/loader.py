"""The form of an object file, and putting one into memory.

Every system gets position-independent ELF and LLVM's MCJIT, so all of them share one way to link.
LLVM's newer linker, JITLink, is missing on Windows, and llvmlite calls it experimental.
"""

import weakref
from functools import cache

import llvmlite.binding as llvm

ENTRY = "entry"
# The linker reaches the C library through a table of addresses, for which llvmlite reserves no
# room and then aborts. This byte, which every module holds, reserves a writable page for it.
PRELUDE = "@room_for_addresses = global i8 0\n"

# Only the LLVM thread may free an engine. Each reads its object file in place, so that stays too.
_retired: list[tuple[llvm.ExecutionEngine, bytes]] = []


def elf_triple(triple: str) -> str:
    """A triple for ELF with the system's calling convention. Apple's is Linux's, for int64s."""
    if "-apple-" in triple:
        return triple.partition("-")[0] + "-unknown-linux-gnu"
    return triple + "-elf" if "-windows-" in triple else triple


def _new_machine(triple: str, cpu: str = "", flags: str = "") -> llvm.TargetMachine:
    return llvm.Target.from_triple(elf_triple(triple)).create_target_machine(
        cpu=cpu, features=flags, opt=2, reloc="pic", codemodel="small"
    )


@cache
def machine(triple: str, cpu: str, flags: str) -> llvm.TargetMachine:
    """LLVM's code generator for a target."""
    if triple.startswith(("arm64-apple", "aarch64-apple")):
        flags += ",+reserve-x18"  # macOS may overwrite this register at any time.
    return _new_machine(triple, cpu, flags)


def load(image: bytes, triple: str, owner: object) -> int:
    """The address of an object file's ``ENTRY`` while ``owner`` lives. This needs LLVM's thread."""
    while _retired:
        _retired.pop()[0].close()
    # An engine frees all its code at once, so each file gets its own. llvmlite's memory manager
    # maps code and constants together, where LLVM's aborts if 2 GiB happen to lie between them.
    with llvm.parse_assembly("") as placeholder:
        engine = llvm.create_mcjit_compiler(placeholder, _new_machine(triple), use_lmm=True)
        engine.remove_module(placeholder)  # Compiling even an empty module takes a millisecond.
    engine.add_object_file(llvm.ObjectFileRef.from_data(image))
    engine.finalize_object()
    weakref.finalize(owner, _retired.append, (engine, image)).atexit = False
    return engine.get_function_address(ENTRY)
