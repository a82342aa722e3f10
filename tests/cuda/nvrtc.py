"""Compiling kernels as CuPy does, which needs NVRTC but no GPU or driver."""

import io
import re

from megarray.cuda.sources import OPTIONS

CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


def compile_for(target, code, names):
    """Return PTX for a "compute_" target or a cubin for "sm_", each name's symbol, and the log."""
    from cuda.pathfinder import find_nvidia_header_directory
    from cupy.cuda.compiler import _NVRTCProgram  # the public functions all ask for a driver

    options = (*OPTIONS, *CUPY_OPTIONS, f"-I{find_nvidia_header_directory('cudart')}")
    method = "cubin" if target.startswith("sm_") else "ptx"
    program, log = _NVRTCProgram(code, name_expressions=names, method=method), io.StringIO()
    binary, symbols = program.compile((*options, f"-arch={target}", "--ptxas-options=-v"), log)
    return binary, symbols, log.getvalue()


def local_bytes(log, symbol):
    """A kernel's stack frame, which holds its spills and any array that is not in registers."""
    return int(re.search(rf"properties for {symbol}\n.*?(\d+) bytes stack frame", log)[1])


def parameter_sizes(ptx, symbol):
    declared = re.search(rf"\.entry {symbol}\((.*?)\)", ptx.decode(), re.DOTALL)[1]
    parameters = re.findall(r"\.[bsuf](\d+) [^,\[]*(?:\[(\d+)\])?", declared)
    return [int(bits) // 8 * int(count or 1) for bits, count in parameters]
