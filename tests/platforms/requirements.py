"""What pyproject.toml asks to have installed."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
DEPENDENCIES = PROJECT["dependencies"]
OLDEST_DEPENDENCIES = [entry.partition(",")[0].replace(">=", "==") for entry in DEPENDENCIES]


def extra(name):
    """An extra's requirements, with those of the extras that it names."""
    for entry in PROJECT["optional-dependencies"][name]:
        if own := re.fullmatch(r"megarray\[(.*)\]", entry):
            for other in own[1].split(","):
                yield from extra(other)
        else:
            yield entry
