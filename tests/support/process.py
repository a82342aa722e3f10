"""Running code in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap


def run_python(code, **variables):
    """Return what `code` prints, with no megarray or OpenMP settings but those in `variables`.

    The disk cache is off unless they name a folder.
    """
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MEGARRAY_", "OMP_"))}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=inherited | {"MEGARRAY_CACHE": "off"} | variables,
        capture_output=True,
        text=True,
        timeout=900,  # This only ends a hang. Under QEMU, a sound process can take minutes.
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
