"""A network that has run once takes another small batch without compiling."""

from unittest import mock

import numpy as np
import pytest

import megarray
from megarray.cpu.runtime.launch import Program
from tests.support.arrays import random
from tests.support.kernels import ran


@pytest.mark.parametrize("format", ["NHWC", "NCHW"])
def test_a_new_small_batch_needs_no_new_kernel(rng, format):
    def array(*shape):
        return random(rng, [dict(zip("NCHW", shape, strict=True))[a] for a in format], "float32")

    layers = [(array(64, 3, 7, 7), 2), (array(64, 64, 3, 3), 1), (array(256, 64, 1, 1), 1)]
    head = random(rng, (256, 1000), "float32")

    def programs(batch):
        with mock.patch.object(Program, "bind", autospec=True, side_effect=Program.bind) as bind:
            x = array(batch, 3, 57, 59)
            for weight, stride in layers:
                x = megarray.conv2d(x, megarray.prepack(weight), None, stride, 1, format=format)
            x = megarray.mean(x, (format.index("H"), format.index("W")))
            logits = megarray.matmul(x, head)
            again = megarray.matmul(x, head.T.copy(), transpose_b=True)
        np.testing.assert_allclose(logits, again, atol=1e-3 * np.abs(logits).max())
        return {call.args[0] for call in bind.call_args_list}

    with ran():
        first = programs(1)
        assert first
        for batch in 2, 3, 4:
            assert programs(batch) <= first
