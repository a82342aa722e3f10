"""The porting page's rows for SciPy and Pillow, as it writes them."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import megarray

PAGE = (Path(__file__).parents[1] / "docs/porting.md").read_text("utf-8")
SCIPY = PAGE.partition("## From SciPy")[2].partition("\n## ")[0]
ROWS = re.findall(r"^\| `(\w+\(x.*?)`.*?\| `(.*?)`", SCIPY, re.M)
OURS = vars(megarray) | {"np": np}


@pytest.fixture(autouse=True)
def _without_compiling():
    with megarray.config_context(kernels=False):
        yield


@pytest.mark.parametrize(("theirs", "ours"), ROWS, ids=[row[0].split("(")[0] for row in ROWS])
def test_a_scipy_call_and_its_replacement_agree(rng, theirs, ours):
    g = np.exp(-0.5 * (np.arange(-6, 7) / 1.5) ** 2)
    rows, cols = rng.uniform(-3, 20, (2, 5, 6))
    names = {
        "x": rng.random((14, 18)),
        "h": 14,
        "w": 18,
        "k": rng.random((3, 5)),
        "sigma": 1.5,
        "g": g / g.sum(),
        "n": 4,
        "degrees": 25,
        "z": 1.5,
        "shape": (9, 11),
        "m": rng.random((2, 2)),
        "shift": np.array([-1.5, 2]),
        "rows": rows,
        "cols": cols,
    }
    expected = eval(theirs, vars(ndimage) | names)
    np.testing.assert_allclose(eval(ours, OURS | names), expected, atol=1e-9)


def test_pillows_rotation_and_its_replacement_agree_inside_the_picture(rng):
    (ours,) = re.findall(r"^\| `im.rotate.*?\| `(.*?)`", PAGE, re.M)
    im = Image.fromarray(rng.random((20, 26), np.float32))
    found = eval(ours, OURS | {"im": im, "w": 26, "h": 20, "degrees": 25})
    expected = np.asarray(im.rotate(25, Image.Resampling.BILINEAR))
    np.testing.assert_allclose(found[6:-6, 6:-6], expected[6:-6, 6:-6], atol=1e-5)
