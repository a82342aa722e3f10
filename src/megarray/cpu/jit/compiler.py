"""From a traced function to machine code."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from megarray.cache import cached
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.values import Value
from megarray.cpu.llvm_thread import on_llvm_thread
from megarray.cpu.loader import ENTRY, PRELUDE, elf_triple, load, machine
from megarray.cpu.targets import Target, current_target, current_tuning

Body = Callable[..., Value | None]

QUICK_PASSES = (
    "sroa",
    "simplify_cfg",
    "new_gvn",
    "instruction_combine",
    "loop_rotate",
    "simplify_cfg",
)


def trace(body: Body, parameters: Sequence[ir.Type], target: Target) -> str:
    """The IR of a function that returns ``body(xp, *its arguments)``, an int64, or else 0."""
    module = ir.Module()
    module.triple = elf_triple(target.triple)
    function = ir.Function(module, ir.FunctionType(ir.IntType(64), parameters), ENTRY)
    function.attributes.add("nounwind")
    # The first block holds only stack slots, which may be added at any time.
    slots, start = function.append_basic_block(), function.append_basic_block()
    ir.IRBuilder(slots).branch(start)
    xp = Lanes(ir.IRBuilder(start), target)
    result = body(xp, *function.args)
    xp.builder.ret(xp.index(0 if result is None else result).ir)
    return f"{module}\n{PRELUDE}"


def _passes(builder: llvm.PassBuilder, quick: bool) -> llvm.ModulePassManager:
    if not quick:
        return builder.getModulePassManager()
    manager = llvm.create_new_module_pass_manager()
    for name in QUICK_PASSES:
        getattr(manager, f"add_{name}_pass")()
    return manager


def translate(source: str, target: Target, quick: bool = False, *, assembly: bool = False) -> Any:
    """Optimise IR into an object file's bytes, or into assembly text to read."""
    generator = machine(target.triple, target.cpu, target.flags)
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.data_layout = str(generator.target_data)
        module.verify()
        with llvm.create_pass_builder(generator, options) as passes:
            with _passes(passes, quick) as manager:
                manager.run(module, passes)
        return generator.emit_assembly(module) if assembly else generator.emit_object(module)


def _setting(target: Target) -> tuple[Any, ...]:
    """All outside megarray's source that tracing and compiling can depend on."""
    versions = llvmlite.__version__, llvm.llvm_version_info, np.__version__, sys.version
    layouts = object.__basicsize__, tuple.__basicsize__, CACHE_LINE
    return *versions, *layouts, *target[:3], sorted(target.features), current_tuning()


class Code:
    """Machine code at ``address``, for as long as this object lives.

    ``key`` names all that tells ``body`` from others, and has the code kept on disk. The code must
    then hold no address of this process.
    """

    def __init__(
        self, body: Body, parameters: Sequence[ir.Type], quick: bool = False, key: str | None = None
    ) -> None:
        target = current_target()
        key = key and f"{key} {quick} {_setting(target)}"

        def build() -> int:
            image = cached(key, lambda: translate(trace(body, parameters, target), target, quick))
            return load(image, target.triple, self)

        self.address = on_llvm_thread(build)
