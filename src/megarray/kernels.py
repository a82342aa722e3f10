"""Makes a checkout's ``kernels/`` folder importable. The wheel holds the folder itself instead."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[2] / "kernels")]
