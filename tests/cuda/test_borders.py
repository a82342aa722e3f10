"""A convolution's border, activation and padding all run in CUDA kernels."""

import pytest

from megarray.composite import bordered
from tests.support.calls.family import Call
from tests.support.kernels import ran


@pytest.mark.parametrize("copy_bytes", [1 << 20, 64], ids=["whole", "in a frame"])
@pytest.mark.parametrize(
    ("border", "format", "channels"),
    [
        ("replicate", "NCHW", 3),
        ("reflect_101", "NHWC", 4),
        pytest.param("reflect", "NHWC", 3, marks=pytest.mark.slow),
        pytest.param("wrap", "NHWC", 2, marks=pytest.mark.slow),
    ],
)
def test_no_step_of_a_bordered_layer_is_left_to_the_array_api(
    gpu, rng, monkeypatch, border, format, channels, copy_bytes
):
    monkeypatch.setattr(bordered, "COPY_BYTES", copy_bytes)
    inp, weight = (
        rng.uniform(-1, 1, shape).astype("float32").transpose(*map("NCHW".index, format))
        for shape in [(2, channels, 21, 19), (channels, 1, 3, 3)]
    )
    options = {"padding": ((2, 0), (1, 3)), "groups": channels, "nonlinear_mode": "gelu"}
    call = Call("conv2d", [inp, weight], options | {"border_mode": border, "format": format})
    with ran() as names:
        call.check(gpu)
    assert set(names) == {"cuda.pad", "cuda.conv.direct"}
