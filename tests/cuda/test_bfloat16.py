"""bfloat16's own conversions and products. `test_calls` has every operator in that type."""

import numpy as np
import pytest

import megarray
from megarray.dispatch.cache import forget_calls
from tests.cuda.emulator import standin
from tests.support.compare import assert_matches

B = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)


def test_a_store_rounds_once_and_ties_to_even(gpu):
    """Between 1 and 2 the last place is 2^-7. Through float32, the third value would be a tie."""
    values = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-40, -1 - 2**-8, 1e39, -np.inf, np.nan]
    expected = np.array([1, 1 + 2**-6, 1 + 2**-7, -1, np.inf, -np.inf, np.nan], "float32")
    stored = megarray.reduce(gpu.put(np.array(values)[:, None]), "sum", 1, out_dtype=B)
    np.testing.assert_array_equal(gpu.get(stored).astype("float32"), expected)


@pytest.mark.parametrize(("capability", "given"), [("80", ["bfloat16"]), ("75", [])])
def test_cublas_gets_bfloat16_only_where_it_can_multiply_it(
    emulated, machine, monkeypatch, capability, given
):
    monkeypatch.setattr(standin.Device, "compute_capability", capability)
    forget_calls()
    machine.events.clear()
    x = emulated.put(np.full((3, 3), 3, B))
    assert_matches(megarray.matmul(x, x), np.full((3, 3), 27, B))
    assert [event.name for event in machine.events if event.kind == "gemm"] == given
    forget_calls()
