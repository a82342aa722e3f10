"""The examples in the public docstrings run as shown."""

import doctest

import numpy as np
import pytest

import megarray

EXAMPLES = [
    example
    for name in megarray.__all__
    for example in doctest.DocTestFinder().find(getattr(megarray, name), name)
    if example.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example(example):
    example.globs = {"np": np, **vars(megarray), **example.globs}
    assert doctest.DocTestRunner().run(example).failed == 0
