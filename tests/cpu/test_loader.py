"""Object files run the same, whichever linker puts them into memory."""

import ctypes
import json
import os
import sys
from textwrap import dedent

import pytest

from megarray.cpu import linker, loader
from megarray.cpu.jit import compiler
from megarray.cpu.llvm_thread import on_llvm_thread
from megarray.cpu.targets import current_target
from tests.support.process import run_python

ONLY_MCJIT = "from megarray.cpu import loader; loader.link = lambda *_: None\n"
BOTH = pytest.mark.parametrize("choice", ["", ONLY_MCJIT], ids=["default", "mcjit"])
NOT_EMULATED = pytest.mark.skipif("QEMU_CPU" in os.environ, reason="the memory is an emulator's")
OWN_LINKER = pytest.mark.skipif(
    not linker.can_link(current_target().triple), reason="MCJIT is the only linker here"
)

# Each has a function's body, what else its module holds, and the results for 0, 1 and 2.
CONSTANTS = (
    "%at = getelementptr i64, ptr @table, i64 %x \n %y = load i64, ptr %at \n ret i64 %y",
    "@table = private constant [3 x i64] [i64 7, i64 -1, i64 40], align 256",
    [7, -1, 40],
)
LIBRARY = (
    "%at = getelementptr i8, ptr @text, i64 %x \n %y = call i64 @strlen(ptr %at) \n ret i64 %y",
    '@text = private constant [4 x i8] c"abc\\00" \n declare i64 @strlen(ptr)',
    [3, 2, 1],
)
JUMP_TABLE = (
    "switch i64 %x, label %b0 ["
    + " ".join(f"i64 {n}, label %b{n}" for n in range(1, 9))
    + "]"
    + "".join(f"\nb{n}: %y{n} = sdiv i64 {100 * n}, %x \n ret i64 %y{n}" for n in range(1, 9))
    + "\nb0: ret i64 5",
    "",
    [5, 100, 100],
)
VARIABLE = (
    "%y = atomicrmw add ptr @total, i64 %x seq_cst \n ret i64 %y",
    "@total = internal global i64 4",
    [4, 4, 5],
)
ADDRESSES = (
    "%at = getelementptr ptr, ptr @table, i64 %x \n %p = load ptr, ptr %at \n"
    "%y = load i64, ptr %p \n ret i64 %y",
    "@a = private constant i64 8 \n @b = private constant i64 9 \n"
    "@table = private constant [3 x ptr] [ptr @a, ptr @b, ptr @a]",
    [8, 9, 8],
)


class Owner: ...


@pytest.mark.parametrize(
    ("body", "rest", "results", "is_simple"),
    [
        pytest.param(*CONSTANTS, True, id="constants"),
        pytest.param(*LIBRARY, True, id="library"),
        pytest.param(*JUMP_TABLE, True, id="jump table"),
        pytest.param(*VARIABLE, False, id="variable"),
        pytest.param(*ADDRESSES, False, id="addresses"),
    ],
)
def test_what_the_small_linker_cannot_do_goes_to_mcjit(body, rest, results, is_simple):
    target, owner = current_target(), Owner()
    source = f"""
        target triple = "{loader.elf_triple(target.triple)}"
        define i64 @{loader.ENTRY}(i64 %x) nounwind {{ {body} }}
        {rest}
        {loader.PRELUDE}
    """
    image = on_llvm_thread(lambda: compiler.translate(source, target, quick=True))
    is_linked = linker.link(image, target.triple, loader.ENTRY, owner) is not None
    assert is_linked == (is_simple and linker.can_link(target.triple))
    address = on_llvm_thread(lambda: loader.load(image, target.triple, owner))
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)
    assert [function(x) for x in range(3)] == results


@OWN_LINKER
def test_every_family_gives_the_same_bits_with_each_linker_alone(tmp_path):
    code = "import json, tests.ecosystem.workload as w; print(json.dumps(w.digests()))"
    never_mcjit = "from megarray.cpu import loader; del loader._load_with_mcjit\n"
    own, by_mcjit = (
        json.loads(run_python(choice + code, MEGARRAY_CACHE=str(tmp_path), MEGARRAY_THREADS="3"))
        for choice in (never_mcjit, ONLY_MCJIT)
    )
    assert own and own == by_mcjit


@BOTH
@NOT_EMULATED
def test_code_is_unloaded_once_nothing_holds_it(choice):
    code = """
        import psutil
        from megarray.cpu import loader
        from megarray.cpu.jit import compiler
        from megarray.cpu.targets import current_target

        class Owner: ...

        target, sizes = current_target(), []
        image = compiler.translate(compiler.trace(lambda xp: None, [], target), target)
        for _ in range(2):
            for _ in range(1000):
                loader.load(image, target.triple, Owner())
            sizes.append(psutil.Process().memory_info().rss)
        print(sizes[1] - sizes[0])
    """
    pytest.importorskip("psutil")
    assert (
        int(run_python(choice + dedent(code))) < 2**20
    )  # Each that stayed would hold at least a page.


@BOTH
@NOT_EMULATED
@pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux places mappings")
def test_kernels_link_when_free_pages_lie_gigabytes_apart(choice):
    code = """
        import mmap, numpy as np, megarray

        megarray.sum(np.ones(9))
        pages, walls = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000)], []
        for _ in range(40):
            walls.append(mmap.mmap(-1, 1 << 32, mmap.MAP_PRIVATE, prot=0))
            pages += [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(520)]
        for page in pages[3519::520]:
            page.close()
        for dtype in "uint8", "int8", "float32":
            print(megarray.quantize(np.full(99, 3, dtype), megarray.qint8(0.5)).values[0])
    """
    assert run_python(choice + dedent(code)).split() == ["6", "6", "6"]
