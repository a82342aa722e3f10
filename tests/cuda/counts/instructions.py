"""The machine instructions that NVRTC makes of a kernel for an H100."""

import re
import shutil
import subprocess
import tempfile
from functools import cache
from importlib import metadata
from typing import NamedTuple

from tests.cuda.nvrtc import compile_for

OPCODE = re.compile(r"^\s+/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)", re.MULTILINE)
FLOAT64 = re.compile(r"D(ADD|MUL|FMA|SETP|MNMX)|.*\.(F64|RCP64H|RSQ64H)")


class Instructions(NamedTuple):
    """As they stand in the code: a loop's body counts once, and so does a branch never taken."""

    total: int
    float64: int
    registers: int


@cache
def find_nvdisasm():
    try:
        files = metadata.files("nvidia-cuda-nvdisasm")
    except metadata.PackageNotFoundError:
        return shutil.which("nvdisasm")
    return next(file.locate() for file in files if file.name == "nvdisasm")


@cache
def count_instructions(code, name):
    cubin, symbols, log = compile_for("sm_90", code, [name])
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin + b"\0")  # CuPy strips the last byte, as if it ended a string.
        file.flush()
        listing = subprocess.check_output([find_nvdisasm(), "-c", file.name], text=True)
    (listing,) = (own for own in listing.split(".section") if f".text.{symbols[name]}," in own)
    opcodes = [opcode for opcode in OPCODE.findall(listing) if opcode != "NOP"]
    registers = int(re.search(rf"for {symbols[name]}\n.*\n.*Used (\d+) registers", log)[1])
    return Instructions(len(opcodes), sum(bool(FLOAT64.match(x)) for x in opcodes), registers)
