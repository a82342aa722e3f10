"""Random layers against the runtimes themselves. tests/vectors keeps a few for every run."""

import numpy as np
import pytest

import megarray
from tests import reference
from tests.runtimes import layers, needs_vnni, oracles
from tests.support.calls import Call
from tests.support.compare import assert_matches
from tests.support.paths import GenericPath, Path

pytestmark = pytest.mark.slow
PACKAGES = {"onnxruntime": "onnxruntime", "litert": "ai_edge_litert"}
LAYERS = [pytest.param(*x, marks=[needs_vnni] * (x[0] == "onnxruntime")) for x in layers.LAYERS]


def assert_as_the_runtime(call):
    package = PACKAGES[oracles.result_type(call).rounding]
    pytest.importorskip(package, reason=f"{package} is not installed")
    theirs = oracles.computed(call)
    for path in Path(), GenericPath():
        assert_matches(call.run(path).values, theirs)
    assert_matches(getattr(reference, call.op)(*call.args, **call.kwargs).values, theirs)


@pytest.mark.parametrize(("runtime", "step", "kind"), LAYERS)
def test_a_layer_has_the_bits_of_its_runtime(rng, runtime, step, kind):
    for round_scales in False, True, True, True:
        assert_as_the_runtime(layers.draw(rng, runtime, step, kind, 14, round_scales))


@needs_vnni
def test_onnxruntime_adds_single_elements_the_other_way_round(rng):
    grid, found = np.indices((256, 256), "uint8"), 0
    for _ in range(40):
        drawer = layers.Drawer(rng, "onnxruntime", "quint8", 1, round_scales=True)
        a, b = (megarray.QuantizedArray(x, drawer.type(0.02)) for x in grid)
        options = {"out_dtype": drawer.type(0.04)}
        one_way, other = (megarray.add(*pair, **options).values for pair in [(a, b), (b, a)])
        for i, j in np.argwhere(one_way != other)[:2]:
            assert_as_the_runtime(Call("add", [a[i, j : j + 1], b[i, j : j + 1]], options))
            found += 1
    assert found
