"""Machine code as a built-in function of Python, whose call is 0.5 us quicker than with ctypes."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir

from megarray.arrays import INT64
from megarray.cache.keys import spell
from megarray.cpu.jit.compiler import Code
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.values import ADDRESS, Value, ir_type

# A kernel takes its job, its arrays, the scratch array, the task counters and a thread number.
KERNEL_ARGUMENTS = [ADDRESS] * 4 + [ir_type(INT64)]
# It takes a job, a tuple of arrays and the scratch array, and returns a status.
Builtin = Callable[[bytes, tuple[Any, ...], Any], int]

METH_FASTCALL = 0x80
# A built-in is bound to these words. Python's functions lie elsewhere in each process, so cached
# code cannot hold their addresses.
CODE, FOURTH_ARGUMENT, SAVE_THREAD, RESTORE_THREAD, NEW_INT = range(5)
_FUNCTIONS = "PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLongLong"


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's stable C API."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@cache
def api_address(name: str) -> int | None:
    return ctypes.cast(python_api(name, None), ctypes.c_void_p).value


def keep_forever(x: object) -> None:
    """Have ``x`` outlive module teardown, since native code may still use it then."""
    python_api("Py_IncRef", None, ctypes.py_object)(x)


def _contents(packed: Pointer) -> Pointer:
    """The words in a ``bytes`` object, whose basic size counts a closing zero."""
    return packed.skip(bytes.__basicsize__ - 1)


def call_bound(xp: Lanes, bound: ir.Value, arguments: ir.Value, count: ir.Value) -> Value:
    """Call the bound code without the GIL."""
    words, given = _contents(Pointer(xp, bound, INT64)), Pointer(xp, arguments, INT64)
    job, arrays, scratch = (given.follow(position, INT64) for position in range(3))
    fourth = words.follow(FOURTH_ARGUMENT, INT64)
    thread = xp.call_address(words.load(SAVE_THREAD))
    status = xp.call_address(words.load(CODE), _contents(job), arrays, scratch, fourth, xp.index(0))
    xp.call_address(words.load(RESTORE_THREAD), thread)
    return xp.call_address(words.load(NEW_INT), status)


@cache
def _maker() -> Callable[[bytes], Builtin]:
    code = Code(call_bound, [ADDRESS, ADDRESS, ir_type(INT64)], quick=True, key=spell(call_bound))
    definition = _MethodDef(b"kernel", code.address, METH_FASTCALL, None)
    keep_forever((code, definition))
    new = python_api(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return lambda words: new(ctypes.addressof(definition), words, None)


def as_builtin(code: Code, fourth_argument: int = 0) -> Builtin:
    """``code``, which takes ``KERNEL_ARGUMENTS``. The caller keeps it alive, and has SETUP_LOCK."""
    return _maker()(struct.pack("5Q", code.address, fourth_argument, *map(api_address, _FUNCTIONS)))
