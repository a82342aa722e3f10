"""The examples in the public docstrings run as shown."""

import doctest

import numpy as np
import pytest

import megarray

EXAMPLES = [
    example
    for module in (megarray, megarray.affine)
    for name in module.__all__
    for example in doctest.DocTestFinder().find(getattr(module, name), name)
    if example.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example(example):
    module = megarray.affine if "affine" in example.globs["__name__"] else megarray
    example.globs = {"np": np, **vars(module), **example.globs}
    assert doctest.DocTestRunner().run(example).failed == 0
