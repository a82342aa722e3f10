"""Gather the pure-Python wheels that a GPU machine may lack. This needs pip and a network.

The check unpacks into a temporary folder those that the machine has not, or has too old.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FOLDER = ROOT / ".gpu-wheels"
ADVICE = "`make gpu-wheels` gathers pure-Python packages beforehand"
# pip cannot follow their dependencies here, since NumPy and Dask's PyYAML are compiled.
NAMES = (
    *("array-api-compat", "array-api-strict", "platformdirs"),
    *("pytest", "iniconfig", "packaging", "pluggy", "pygments"),
    *("dask", "click", "cloudpickle", "fsspec", "locket", "partd", "toolz"),
    *("importlib-metadata", "zipp"),  # for Dask on Python 3.11
)
ANY_MACHINE = "--only-binary=:all: --platform=any --implementation=py --python-version=3.11"


def requirement(name):
    """`name` with the least version that pyproject.toml allows, if it sets one."""
    found = re.search(
        rf'"({re.escape(name)}>=[\d.]+)', (ROOT / "pyproject.toml").read_text("utf-8")
    )
    return found[1] if found else name


def _release(version):
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def is_installed(name):
    """Whether this Python has a recent enough release of a distribution."""
    least = requirement(name).partition(">=")[2]
    try:
        return bool(find_spec(name.replace("-", "_"))) and (
            _release(metadata.version(name)) >= _release(least)
        )
    except metadata.PackageNotFoundError:
        return False


def is_importable(module, site):
    return bool(find_spec(module) or PathFinder.find_spec(module, [str(site)]))


def unpack(folder, site):
    """Unpack into `site` the wheels that this Python needs, and return their names."""
    needed = [
        wheel
        for wheel in sorted(folder.glob("*.whl"))
        if not is_installed(wheel.name.partition("-")[0].lower().replace("_", "-"))
    ]
    for wheel in needed:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    return [wheel.name for wheel in needed]


def gather(folder):
    """Leave one version of each wheel in `folder`, which a failed download does not change."""
    with tempfile.TemporaryDirectory() as fresh:
        download = ["-m", "pip", "download", "--quiet", "--no-deps", "--dest", fresh]
        command = [sys.executable, *download, *ANY_MACHINE.split(), *map(requirement, NAMES)]
        if status := subprocess.call(command):
            return status
        folder.mkdir(parents=True, exist_ok=True)
        for wheel in list(Path(fresh).iterdir()):
            for older in folder.glob(f"{wheel.name.partition('-')[0]}-*.whl"):
                older.unlink()
            shutil.move(wheel, folder)
    sizes = [wheel.stat().st_size for wheel in folder.glob("*.whl")]
    print(f"{len(sizes)} wheels, {sum(sizes) / 2**20:.1f} MiB, in {folder}")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python3 -m tests.cuda.gpu_check.wheels", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER, help="default: %(default)s")
    sys.exit(gather(parser.parse_args().folder))
