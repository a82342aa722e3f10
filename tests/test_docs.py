"""The manual's examples run as shown, and its links lead somewhere."""

import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import megarray

ROOT = Path(__file__).parents[1]
PAGES = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def without_types(function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return inspect.Signature(parameters)


@PAGES
def test_sessions_print_what_is_shown(page):
    names = {"np": np, "megarray": megarray}
    session = doctest.DocTestParser().get_doctest(
        "\n".join(blocks(page, "pycon")), names, page.name, None, 0
    )
    assert doctest.DocTestRunner().run(session).failed == 0


@PAGES
def test_programs_run_and_signatures_are_the_real_ones(page, tmp_path):
    for block in blocks(page, "python"):
        signatures = re.findall(r"^(\w+)(\(.*?\))$", block, re.M | re.S)
        if re.match(r"\w+\(", block):
            for name, parameters in signatures:
                shown = eval(f"lambda {parameters[1:-1]}: None".replace("\n", " "))
                assert inspect.signature(shown) == without_types(getattr(megarray, name))
            continue
        for package in re.findall(r"^(?:import|from) (\w+)", block, re.M):
            if package in {"torch", "skimage", "dask", "onnx", "onnxruntime"}:
                pytest.importorskip(package)
        if "__main__" in block:  # Its workers may have to import it.
            (script := tmp_path / "program.py").write_text(block, "utf-8")
            subprocess.run([sys.executable, script], check=True)
        else:
            exec(block, {})


@PAGES
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
