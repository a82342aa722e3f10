"""The same call under other scales and zero points."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np

from megarray import QuantizedArray, QuantizedType
from megarray.dispatch import backends
from megarray.dispatch import cache as calls
from tests.reference.adjoints import swapped_weight
from tests.reference.numbers import LEVELS
from tests.reference.products import scale_product
from tests.support.calls import CASES, case


def map_types(function, call):
    def visit(x):
        if isinstance(x, list):
            return [*map(visit, x)]
        if isinstance(x, QuantizedArray):
            return QuantizedArray(x.values, function(x.qtype))
        return function(x) if isinstance(x, QuantizedType) else x

    return call._replace(
        args=visit(call.args), kwargs={k: visit(v) for k, v in call.kwargs.items()}
    )


def is_quantized(call):
    types = []
    map_types(lambda qtype: types.append(qtype) or qtype, call)
    return bool(types)


def quantized_cases(count):
    """Up to `count` names, spread over each family, of cases that have a quantized type."""
    families = {}
    for name in CASES:
        if "qint" in str(CASES[name][1]) or "quint" in str(CASES[name][1]):
            families.setdefault(name.split("-")[0], []).append(name)
    picked = (names[:: -(-len(names) // count)] for names in families.values())
    return [name for names in picked for name in names if is_quantized(case(name))]


def signed(call):
    """The same real values in signed types, which then have zero points."""

    def visit(x):
        if isinstance(x, list):
            return [*map(visit, x)]
        qtype = getattr(x, "qtype", x)
        if not isinstance(qtype, QuantizedType) or qtype.low:
            return x
        middle = (qtype.high + 1) // 2
        zeros = np.subtract(qtype.zero_point, middle)
        own = replace(qtype, name=qtype.name.replace("u", ""), zero_point=zeros)
        if x is qtype:
            return own
        return QuantizedArray((x.values.astype("int16") - middle).astype("int8"), own)

    return call._replace(
        args=visit(call.args), kwargs={k: visit(v) for k, v in call.kwargs.items()}
    )


def each(function, numbers):
    """Free-threaded Python never frees the ufunc that `np.vectorize` would make."""
    return np.reshape([*map(function, np.ravel(numbers).tolist())], np.shape(numbers))


def rescaled(call, rng):
    """Numbers that were equal stay so, and zero points of 0 and 128 are kept."""

    @cache
    def scale(old):
        return old * rng.uniform(0.7, 1.4)

    @cache
    def zero_point(old, name):
        if old in (0, 128):
            return old
        return rng.choice(np.setdiff1d(range(1, LEVELS[name][2] + 1), [128]))

    def retyped(qtype):
        scales = each(scale, qtype.scale)
        zeros = each(lambda old: zero_point(old, qtype.name), qtype.zero_point)
        return QuantizedType(qtype.name, scales, zeros, qtype.axis, qtype.rounding)

    call = map_types(retyped, call)
    if isinstance(bias := call.kwargs.get("bias"), QuantizedArray):
        inp, weight = call.args[:2]
        if call.op == "conv_transpose2d":
            weight = swapped_weight(weight, call.kwargs["format"], call.kwargs["groups"])
        scales = scale_product(inp, weight).reshape(np.shape(bias.qtype.scale))
        bias.qtype = QuantizedType("qint32", scales, 0, bias.qtype.axis, "away")
    return call


@contextmanager
def nothing_prepared():
    """Nothing inside may be validated, prepared or bound to a kernel."""
    misses, refuse = calls.planned.cache_info().misses, {"side_effect": AssertionError("prepared")}
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(backends, "select", **refuse))
        stack.enter_context(mock.patch("megarray.cpu.runtime.launch.Program.bind", **refuse))
        yield
    assert calls.planned.cache_info().misses == misses


def check_rescaled(path, call, rng):
    """A plan that was prepared for `call` must be right under other numbers, and then again."""
    calls.forget_calls()  # A call that is kept whole may have outlived its plan.
    first = call.check(path)
    with nothing_prepared():
        for _ in range(2):
            rescaled(call, rng).check(path)
        again = call.check(path)
    np.testing.assert_array_equal(getattr(again, "values", again), getattr(first, "values", first))
