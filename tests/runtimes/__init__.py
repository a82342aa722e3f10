"""The int8 results of ONNX Runtime and LiteRT, which two values of `rounding` reproduce."""

import pytest

from megarray.cpu.targets import current_target

needs_vnni = pytest.mark.skipif(
    current_target().byte_dot_left != "uint8",
    reason="ONNX Runtime's sums saturate on x86 without VNNI, and it rounds otherwise on Arm",
)
