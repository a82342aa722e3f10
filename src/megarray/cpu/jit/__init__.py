"""The tracer: Python functions of SIMD registers that become machine code."""

from megarray.cpu.jit.lanes import Lanes, Variable
from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.params import Int, preload
from megarray.cpu.jit.values import Value

__all__ = ["Int", "Lanes", "Pointer", "Value", "Variable", "preload"]
