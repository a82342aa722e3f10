"""Environments that hold another Python: the interpreter from conda-forge, and wheels from pip."""

import os
import shlex
import shutil
import subprocess
import sys

from tests.platforms.requirements import ROOT

WINE_START = """
import _winapi, time
del _winapi.CopyFile2  # Wine 8 lacks it, and shutil can do without.
# Dask waits for the clock to stand still, as Windows' does for 16 ms and Wine's never does.
time.time = lambda: time.time_ns() // 15_625_000 / 64
"""


def need_debian_packages(*names):
    """Install those that are missing, with sudo unless this is root."""
    if not shutil.which("apt-get"):
        return print(f"This needs your system's equivalents of Debian's {', '.join(names)}.")
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ", *names]
    if subprocess.run(query, capture_output=True).stdout.split() != [b"installed"] * len(names):
        apt = [*["sudo"] * (os.geteuid() != 0), "apt-get", "-qq"]
        subprocess.run([*apt, "update"], check=True)
        install = [*apt, "install", "--yes", "--no-install-recommends", *names]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)


class Native:
    """A Python that runs on this machine."""

    conda_options = ()

    def __init__(self, name, conda_packages, requirements):
        self.folder = ROOT / f".venv-{name}"
        self.conda_packages, self.requirements = conda_packages, requirements

    def prepare(self):
        """Make the environment, unless it is whole and was made from the same lists."""
        stamp, recipe = self.folder / "recipe", repr((self.conda_packages, self.requirements))
        if stamp.exists() and stamp.read_text() == recipe:
            return
        if not shutil.which("micromamba"):
            sys.exit("This needs micromamba, to get another Python from conda-forge.")
        if self.folder.exists():
            shutil.rmtree(self.folder)
        print(f"Making {self.folder.name}", flush=True)
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", self.folder]
        options = ["--override-channels", "--channel", "conda-forge", *self.conda_options]
        subprocess.run([*create, *options, *self.conda_packages], check=True)
        self.install()
        # Python finds the checkout through this file, even where a test sets PYTHONPATH.
        source = os.path.relpath(ROOT / "src", self.site_packages)
        (self.site_packages / "megarray.pth").write_text(f"{source}\n")
        stamp.write_text(recipe)

    @property
    def site_packages(self):
        return next(self.folder.glob("lib/python3.*/site-packages")).resolve()

    def install(self):
        self.pip([self.folder / "bin" / "python"])

    def pip(self, python, *options):
        command = [*python, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
        wheels = ["--no-compile", "--only-binary=:all:", *self.requirements]
        subprocess.run([*command, *options, *wheels], check=True)

    def run(self, *arguments):
        """The exit status of this Python."""
        python = self.folder / "bin" / "python"
        return subprocess.call([python, *arguments], cwd=ROOT, env=self.variables())

    def variables(self):
        """With CI=true, a test would fail for want of a package that is left out here."""
        dropped = "CI", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"
        return {name: value for name, value in os.environ.items() if name not in dropped}


class Foreign(Native):
    """A Python for another system, whose wheels this machine's pip unpacks."""

    VERSION = "3.12"
    debian_packages = wheel_platforms = ()

    def __init__(self, name, requirements):
        super().__init__(name, [f"python={self.VERSION}"], requirements)

    def prepare(self):
        need_debian_packages(*self.debian_packages)
        super().prepare()

    def install(self):
        platforms = [f"--platform={name}" for name in self.wheel_platforms]
        place = ["--upgrade", "--target", self.site_packages, "--no-warn-conflicts"]
        self.pip([sys.executable], *platforms, f"--python-version={self.VERSION}", *place)


class Wine(Foreign):
    """Windows' own CPython and wheels, under Wine."""

    conda_options = ("--platform", "win-64")
    debian_packages, wheel_platforms = ("wine", "wine64"), ("win_amd64",)

    def __init__(self, name, requirements):
        # pip reads markers for this system, and so would leave out what only Windows needs.
        super().__init__(name, [*requirements, "colorama"])

    @property
    def site_packages(self):
        return self.folder / "Lib" / "site-packages"

    def install(self):
        super().install()
        (self.folder / "DLLs" / "_wmi.pyd").unlink()  # ``platform`` calls it, and Wine 8 crashes.
        (self.site_packages / "sitecustomize.py").write_text(WINE_START)
        variables = self.variables() | {"WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe="}
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=variables, check=True, **quiet)

    def variables(self):
        return super().variables() | {
            "WINEPREFIX": str(self.folder / "wine"),
            "WINEDEBUG": "-all",
            # Wine 8's C runtime lacks functions that NumPy calls, and Python comes with the real
            # one. Wine's debugger would wait for a click after a crash, and its menu builder would
            # write to the user's desktop.
            "WINEDLLOVERRIDES": "ucrtbase=n;winedbg.exe,winemenubuilder.exe=d",
        }

    def run(self, *arguments):
        # Under Wine 8, Python does not start with a file for a standard stream.
        with subprocess.Popen(
            ["wine", self.folder / "python.exe", *arguments],
            cwd=ROOT,
            env=self.variables(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            while text := process.stdout.read1():
                sys.stdout.buffer.write(text)
                sys.stdout.flush()
        return process.returncode


class Qemu(Foreign):
    """Linux on AArch64, under QEMU. Its own variable ``QEMU_CPU`` names the processor."""

    conda_options = ("--platform", "linux-aarch64")
    debian_packages = "qemu-user", "libc6-arm64-cross", "libstdc++6-arm64-cross"
    wheel_platforms = "manylinux2014_aarch64", "manylinux_2_28_aarch64"

    def install(self):
        super().install()
        # Python takes this script for itself, so the processes that it starts are emulated too.
        (script := self.folder / "bin" / "python").unlink()
        program = shlex.quote(f"{script}{self.VERSION}")
        emulator = 'qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$0"'
        script.write_text(f'#!/bin/sh\nexec {emulator} {program} "$@"\n')
        script.chmod(0o755)

    def variables(self):
        return {"QEMU_CPU": "neoverse-n1"} | super().variables()
