"""NVRTC compiles what the launch code asks for, on each architecture."""

import re
from collections import defaultdict
from importlib.resources import files

import pytest

from megarray.cuda.sources import source
from tests.cuda.edges import EDGES, edge
from tests.cuda.emulator.machine import Machine
from tests.cuda.emulator.standin import install
from tests.cuda.gpu import Gpu
from tests.cuda.nvrtc import compile_for, local_bytes, parameter_sizes
from tests.cuda.tools import need_emulator, need_nvrtc
from tests.support.calls import CASES, case

FILES = sorted(f.name for f in files("megarray.kernels.cuda").iterdir() if f.name.endswith(".cu"))
ARCHITECTURES = ["sm_75", "sm_80", "sm_90"]
PTX = "compute_75"
TARGETS = [*ARCHITECTURES, PTX]
IMAGES = ("filter.cu", "resize.cu", "warp.cu")
EXTENTS = ["cover", pytest.param("all", marks=pytest.mark.slow)]
pytestmark = pytest.mark.xdist_group("nvrtc")


@pytest.fixture(scope="module")
def launched(request, tmp_path_factory):
    """For each source, every instance that the cases launch, with the sizes of its arguments."""
    if request.config.getoption("--device") == "cuda":
        pytest.skip("a check for machines without a GPU")
    need_emulator()
    need_nvrtc()
    machine, found = Machine(tmp_path_factory.mktemp("kernels")), defaultdict(dict)
    with install(machine):
        Gpu(machine).rehearse([*map(case, CASES), *map(edge, EDGES)])
    machine.stop()
    for (code, name), sizes in machine.signatures.items():
        found[code][name] = sizes
    return found


def choices(name):
    """The (template, position, value) of each template argument in a name, at any depth."""
    found, open_templates, word = set(), [], None
    for token in re.findall(r"[\w:]+|[<>]", name):
        if token == "<":
            open_templates.append([word, 0])
        elif token == ">":
            open_templates.pop()
        else:
            word = token
            if open_templates:
                found.add((*open_templates[-1], word))
                open_templates[-1][1] += 1
    return found


def cover(names):
    """A few of `names`, in which each template parameter still takes all of its values."""
    unmet, chosen = {name: choices(name) for name in names}, []
    while any(unmet.values()):
        chosen.append(max(unmet, key=lambda name: len(unmet[name])))
        met = unmet[chosen[-1]]
        unmet = {name: own - met for name, own in unmet.items()}
    return chosen


def instances(launched, file, extent, target):
    """The image kernels are slow to compile, so each target takes a share of their cover."""
    names = list(launched[source(file)])
    if extent == "all":
        return names
    return cover(names)[TARGETS.index(target) :: len(TARGETS)] if file in IMAGES else cover(names)


def test_the_cases_reach_every_kernel_and_every_mode(launched):
    text = "".join(map(source, FILES))
    wanted = set(re.findall(r"__global__ void __launch_bounds__\(.+?\)\s+(\w+)\(", text))
    for name, values in re.findall(r"enum class (\w+) \{(.*?)\}", text):
        wanted |= {f"{name}::{value.strip()}" for value in values.split(",")}
    used = {word for names in launched.values() for word in re.findall(r"[\w:]+", " ".join(names))}
    assert len(wanted) > len(FILES) and wanted - used == set()


@pytest.mark.parametrize("extent", EXTENTS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("file", FILES)
def test_kernels_compile_without_warnings_or_spills(launched, file, architecture, extent):
    names = instances(launched, file, extent, architecture)
    _, symbols, log = compile_for(architecture, source(file), names)
    assert symbols and "warning" not in log, log
    assert [name for name, symbol in symbols.items() if local_bytes(log, symbol)] == []


@pytest.mark.parametrize("extent", EXTENTS)
@pytest.mark.parametrize("file", FILES)
def test_launch_arguments_have_the_sizes_of_the_parameters(launched, file, extent):
    ptx, symbols, _ = compile_for(PTX, source(file), instances(launched, file, extent, PTX))
    given = {name: launched[source(file)][name] for name in symbols}
    assert given and given == {name: parameter_sizes(ptx, s) for name, s in symbols.items()}
