"""Each way of installing gives a whole package, with nothing but its declared dependencies."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.platforms.requirements import OLDEST_DEPENDENCIES, ROOT

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
SHIPPED = ["pyproject.toml", "README.md", "LICENSE", ".gitignore", "src", "kernels"]

pytestmark = pytest.mark.slow  # and they need a package index


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built(folder, *options):
    run(sys.executable, "-m", "build", *options, "--outdir", folder, ROOT, cwd=folder)
    return folder


def wheel(folder):
    return next(built(folder, "--wheel").glob("*.whl"))


def sdist(folder):
    return next(built(folder, "--sdist").glob("*.tar.gz"))


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    repository = folder / "repository"
    repository.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, repository / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]:
        run(*git, *command, cwd=repository)
    return f"git+{repository.as_uri()}"


def environment(folder, *requirements):
    """The interpreter of a new virtual environment that holds `requirements`."""
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    python = folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    run(*PIP, "--python", python, "install", "--no-compile", *requirements, cwd=folder)
    return python


@pytest.mark.parametrize(
    ("source", "pins"),
    [
        pytest.param(wheel, OLDEST_DEPENDENCIES, id="wheel"),
        pytest.param(sdist, [], id="sdist"),
        pytest.param(git_url, [], id="git"),
    ],
)
def test_an_installed_package_runs_every_family_and_has_all_its_files(tmp_path, source, pins):
    python = environment(tmp_path, source(tmp_path), *pins)
    smoke = shutil.copy(Path(__file__).with_name("smoke.py"), tmp_path)
    found = json.loads(run(python, "-W", "error", smoke, cwd=tmp_path))
    sources = {file.name for file in (ROOT / "kernels" / "cuda").glob("*.cu*")}
    assert Path(found["location"]).is_relative_to(tmp_path)
    assert found["typed"] and found["compiled"]
    assert sources and sources <= set(found["sources"])
    assert "cpu target" in run(python, "-m", "megarray", cwd=tmp_path)


def test_every_option_works_with_the_oldest_dependencies(tmp_path):
    tools = ["pytest", "array-api-strict", "hypothesis"]
    python = environment(tmp_path, wheel(tmp_path), *OLDEST_DEPENDENCIES, *tools)
    run(python, "-m", "pytest", "-q", "tests/test_options.py", "tests/test_errors.py", cwd=ROOT)
