"""Python sees signals, and so Ctrl-C, all through the calls that are hardest to cut up."""

import signal

import pytest

from tests.support.process import run_python


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a POSIX system")
@pytest.mark.parametrize(
    "call",
    [
        "dct_channel_select(np.ones((1, 3, 4096, 4096), 'u1'), block_size=4096)",
        "idct_channel_select(np.ones((1, 3, 1, 1)), [0, 1, 2, 3], [0, 5, 9], 4096)",
        "resize(np.broadcast_to(np.ones((10**5, 3), 'u1'), (2 * 10**5, 10**5, 3)), 16)",
        "warp_affine(np.ones((9, 9), 'f4'), [[60, 9, 0], [9, 60, 0]], 400, antialias=True)",
        "prod(np.broadcast_to(np.full(10**5, np.nan), (10**4, 10**5)))",
    ],
    ids=["largest dct", "largest idct", "widest resize", "widest warp", "product in order"],
)
def test_signals_are_seen_every_second(call):
    code = f"""
        import signal, time, megarray, numpy as np
        seen = [time.monotonic()]
        signal.signal(signal.SIGALRM, lambda *_: seen.append(time.monotonic()))
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        megarray.{call}
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(np.diff([*seen, time.monotonic()]).max())
    """
    assert float(run_python(code)) < 1
