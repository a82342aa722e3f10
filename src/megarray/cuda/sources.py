"""The text of a kernel file, and the names of its template instances."""

import re
from functools import cache
from importlib.resources import files

import numpy as np

from megarray.cuda.rendering import rendered

# Fused only where a source says fma(), which keeps coordinates and quantized results exact.
OPTIONS = ("--std=c++17", "--fmad=false")
INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def _with_headers(file: str, texts: dict[str, str]) -> dict[str, str]:
    text = files("megarray.kernels.cuda").joinpath(file).read_text("utf-8")
    for header in INCLUDE.findall(text):
        _with_headers(header, texts)
    if file not in texts:
        own = rendered(INCLUDE.sub("", text), before="".join(texts.values()))
        texts[file] = f'#line 1 "{file}"\n{own}'
    return texts


@cache
def source(file: str) -> str:
    """``file`` after its headers, with formulas defined. CuPy's disk cache sees only this text."""
    return "".join(_with_headers(file, {}).values())


def instance(template: str, *arguments: object) -> str:
    """``template<arguments>`` in C++. The sources know each dtype by its NumPy name."""
    spelt = (str(a).lower() if isinstance(a, bool | np.bool_) else str(a) for a in arguments)
    return f"{template}<{', '.join(spelt)}>"
