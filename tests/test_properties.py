import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.arrays import guarded
from tests.support.calls import FAMILIES, Maker
from tests.support.outputs import check_out
from tests.support.paths import Path
from tests.support.strategies import SETTINGS, awkward_calls

# These options lead to code that the first cases of their families do not reach.
OWN_CODE = [
    ("resize", {"antialias": True, "dtype": "uint8", "interp_mode": "linear"}),
    ("resize_boxes", {"source": "list", "antialias": True}),
    ("resize_alpha", {"interp_mode": "linear"}),
    ("conv_float", {"padding": "same"}),
    ("matmul_layer", {"nonlinear_mode": "gelu", "dtype": "float32"}),
    ("runtime", {"op": "conv2d", "rounding": "litert"}),
    ("runtime", {"op": "avg_pool2d", "rounding": "onnxruntime"}),
]


@pytest.mark.paths("tuned", "generic", "cuda")
@pytest.mark.parametrize("family", FAMILIES)
@SETTINGS
@given(data=st.data())
def test_random_calls_on_awkward_arrays_match_the_reference(path, family, data):
    call = data.draw(awkward_calls(family))
    call.check(path)
    if path.name == "tuned":
        check_out(path, call, lambda x: x, ["guard_before", "guard_after"])


@pytest.mark.parametrize(("family", "options"), OWN_CODE, ids=str)
def test_options_with_code_of_their_own_stay_between_guard_pages(rng, family, options):
    """The quick run on other platforms has this test beside one case of each family."""
    build, choices = FAMILIES[family]
    plain = build(Maker(rng, 7, 24), **{key: own[0] for key, own in choices.items()} | options)
    for side in "before", "after":
        call = plain.map_operands(lambda x, side=side: guarded(x, side))
        call.check(Path())
        check_out(Path(), call, lambda x: x, [f"guard_{side}"])
