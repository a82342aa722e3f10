"""A type checker sees a wrong or missing kernel parameter, on either side of a launch."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import megarray

pytest.importorskip("mypy")

KERNEL = """
from typing import Generic, NamedTuple

from megarray.cpu.jit import Int, Lanes, Value
from megarray.cpu.runtime import Call, NoParams, Work, program

class RowParams(NamedTuple, Generic[Int]):
    width: Int
    pitch: Int

@program(RowParams[int])
def kernel(xp: Lanes, call: Call, p: RowParams[Value], lanes: int) -> None:
    p.width + p.pitch
    p.height  # attr-defined

work = Work(1, 1.0)
kernel(8).bind(RowParams(width=1, pitch=2), work, 1)
kernel(8).bind(RowParams(width=1), work, 1)  # call-arg
kernel(8).bind(RowParams(width=1, pitch=2, height=3), work, 1)  # call-arg
kernel(8).bind(RowParams(width=1.5, pitch=2), work, 1)  # arg-type
kernel(8).bind(NoParams(), work, 1)  # arg-type
kernel("8")  # arg-type
"""


def test_mypy_rejects_each_wrong_line_and_no_other(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    # Leaving out other packages' types makes this quick.
    options = ["--follow-imports=silent", "--no-site-packages", "--ignore-missing-imports"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "kernel.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(Path(megarray.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    lines = enumerate(KERNEL.splitlines(), 1)
    expected = {(str(n), line.partition("# ")[2]) for n, line in lines if "#" in line}
    found = re.findall(r"^kernel.py:(\d+): error: .*\[(.*)\]$", done.stdout, re.MULTILINE)
    assert set(found) == expected, done.stdout + done.stderr
