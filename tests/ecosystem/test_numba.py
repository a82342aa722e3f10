"""Numba and megarray share one LLVM, with its symbols, options and lock."""

from importlib.util import find_spec

import pytest

from tests.support.process import run_python

pytestmark = pytest.mark.skipif(not find_spec("numba"), reason="numba is not installed")


@pytest.mark.parametrize("order", ["ours(); theirs()", "theirs(); ours()", "together()"])
def test_both_compile_and_run_in_one_process(order):
    code = f"""
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np

        def ours():
            import megarray
            from tests.support.kernels import ran

            x = np.arange(3 * 200 * 200).reshape(1, 3, 200, 200) % 61
            far = [[1, 0, 200 * 2**30], [0, 1, 0]]  # Wrapping so far calls the C library.
            with ran() as names:
                for dtype in "u1", "f2", "f4":
                    image = x.astype(dtype)
                    assert (megarray.max_pool2d(image, 1, 2) == x[..., ::2, ::2]).all()
                    same = megarray.warp_affine(image, far, 200, "wrap", format="NCHW")
                    assert (same == x).all()
            assert names and all(name.startswith("cpu.") for name in names), names

        def theirs():
            import numba

            for dtype in "u1", "i4", "f4", "f8":
                total = numba.njit(lambda x: (x % 7.5).sum())
                assert total(np.arange(9, dtype=dtype)) == 28.5

        def together():
            import megarray, numba

            with ThreadPoolExecutor(2) as pool:
                for job in [pool.submit(ours), pool.submit(theirs)]:
                    job.result()

        {order}
        ours()
        print("agreed")
    """
    assert run_python(code, MEGARRAY_THREADS="2") == "agreed"
