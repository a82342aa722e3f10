"""One call of each kernel family against the reference, with neither pytest nor other extras."""

import traceback
from functools import partial

import numpy as np

import megarray
from tests import reference
from tests.support.arrays import random
from tests.support.compare import assert_matches
from tests.support.kernels import ran

TURN = [[0.9, 0.2, 1.3], [-0.2, 0.9, 4.7]]
# An operator, the shapes and dtypes of its arrays, and its other arguments.
CALLS = {
    "warp": ("warp_affine", [((2, 24, 32, 3), "uint8")], (TURN, (16, 20))),
    "im2col": ("im2col", [((1, 2, 9, 9), "float32")], (3,)),
    "conv2d": ("conv2d", [((1, 16, 9, 9), "float32"), ((8, 16, 3, 3), "float32")], ()),
    "int8 matmul": ("matmul", [((20, 40), "int8"), ((40, 12), "int8")], ()),
    "pooling": ("max_pool2d", [((1, 2, 8, 8), "float32")], (2,)),
    "reduction": ("reduce", [((3000, 3), "uint8")], ("sum", 0)),
    "DCT": ("dct_channel_select", [((1, 3, 16, 16), "uint8")], ()),
}


def check_call(op, operands, others):
    arrays = [random(np.random.default_rng(0), *operand) for operand in operands]
    with ran() as names:
        result = getattr(megarray, op)(*arrays, *others, device="cuda")
    assert names and names[0].startswith("cuda."), f"it ran on {names}"
    assert_matches(result.get(), getattr(reference, op)(*arrays, *others))


def check_tensor():
    """Returns why it cannot run, if it cannot."""
    try:
        import torch
    except ImportError:
        return "PyTorch is not installed"
    if not torch.cuda.is_available():
        return "this PyTorch has no CUDA"
    total = megarray.sum(torch.arange(1000).to("cuda:0"))
    assert total.is_cuda and total.item() == 499500
    return None


def run(report):
    checks = {name: partial(check_call, *call) for name, call in CALLS.items()}
    for name, check in (checks | {"CUDA tensor": check_tensor}).items():
        report(name, "started")
        try:
            lack = check()
        except Exception as error:
            traceback.print_exc()
            report(name, "failed", repr(error)[:500])
        else:
            print(f"{name}: {lack or 'right'}")
            report(name, "skipped" if lack else "passed", lack or "")
