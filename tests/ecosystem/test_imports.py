"""Imports go one way."""

import ast
import graphlib
from pathlib import Path

import pytest

import megarray

PACKAGE = Path(megarray.__file__).parent

# A part of the package may import itself and the parts in later rows, but not its neighbours.
LAYERS = [
    ["__main__", "torch"],
    ["__init__"],
    ["ops", "report", "affine"],
    ["tensors"],
    ["layouts", "yuv"],
    ["dispatch", "validation"],
    ["lazy"],
    ["cpu", "cuda", "composite"],
    ["generic"],
    ["formulas"],
    ["pickles", "plans", "prepacked"],
    ["quantized"],
    ["axes"],
    ["interop", "cache"],
    ["devices", "config", "strides"],
    ["arrays", "locks", "kernels", "sizes"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
# Only these parts may import each library that `import megarray` must not load.
USERS = {
    "llvmlite": {"cpu"},
    "ml_dtypes": {"arrays"},
    "dask": {"lazy", "interop"},
    "cupy": {"cuda", "devices", "interop", "report"},
    "torch": {"interop", "tensors", "torch"},
}


def name_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {name_of(file): file for file in PACKAGE.rglob("*.py")}


def imported_by(module):
    """Every module that `module` imports, in functions too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in MODULES else node.module


def part_of(module):
    return [*module.split("."), "__init__"][1]


@pytest.mark.parametrize("part", sorted(set(map(part_of, MODULES))))
def test_a_part_imports_only_the_layers_below_it(part):
    assert part in DEPTH, "give it a place in LAYERS"
    for module in (module for module in MODULES if part_of(module) == part):
        for target in imported_by(module):
            library = target.partition(".")[0]
            assert part in USERS.get(library, [part]), f"{module} imports {library}"
            if library == "megarray" and part_of(target) != part:
                assert DEPTH[part_of(target)] > DEPTH[part], f"{module} imports {target}"


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: set(imported_by(module)) for module in MODULES}
    assert set(MODULES) <= set(graphlib.TopologicalSorter(graph).static_order())
