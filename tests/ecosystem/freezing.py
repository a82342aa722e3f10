"""What the tests of `freeze` share. Eager PyTorch in float64 is the reference."""

import copy
from collections import Counter

import torch
from torch import nn
from torch.utils import _pytree as pytree

from bench.suites.networks_models import randomised
from megarray.torch import freeze

CONVERSIONS = {"to_array", "to_tensor", "transpose", "laid_out", "detached_from"}


class Model(nn.Module):
    """`function(self, ...)` as a module in eval mode with these parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)
        randomised(self)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def chain(*layers):
    return randomised(nn.Sequential(*layers))


def conv(kernel=3, **options):
    """It keeps the shape of `images()`, whose channels, rows and columns are easy to confuse."""
    return nn.Conv2d(4, 4, kernel, **{"padding": kernel // 2, **options})


def images(batch=2, size=4):
    return torch.randn(batch, 4, size, size)


def calls(frozen):
    """How often the frozen model calls each function, besides conversions."""
    functions = [step.function for step in frozen._variants[0].program.steps]
    names = [x.split(".")[1] + "*" if isinstance(x, str) else x.__name__ for x in functions]
    return dict(Counter(name for name in names if name not in CONVERSIONS))


def in_float64(model, *args, **kwargs):
    def widened(x):
        return x.detach().double().clone() if x.is_floating_point() else x.clone()

    args, kwargs = pytree.tree_map_only(torch.Tensor, widened, (args, kwargs))
    with torch.no_grad():
        return copy.deepcopy(model).double()(*args, **kwargs)


def assert_close(actual, expected, tolerance=1e-5):
    assert pytree.tree_structure(actual) == pytree.tree_structure(expected)
    for x, y in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        if not isinstance(y, torch.Tensor):
            assert x == y
            continue
        assert x.shape == y.shape
        assert (x.double() - y).norm() <= tolerance * y.double().norm()


def checked(model, *args, **kwargs):
    """The frozen model, once it has given the right result for its example."""
    frozen, expected = freeze(model, *args, **kwargs), in_float64(model, *args, **kwargs)
    assert_close(frozen(*args, **kwargs), expected)
    return frozen
