"""A plan's epilogue as the ``Epilogue`` of ``epilogue.cuh``, and the arrays that it reads."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import numpy as np

from megarray.arrays import INT32, INT64, Array
from megarray.cuda.arguments import Policy, by_value, encoder, struct
from megarray.cuda.memory import Flag, PerChannel, Table, on_device
from megarray.cuda.sources import instance
from megarray.formulas.epilogue import Scales
from megarray.plans.products import Epilogue, ProductPlan
from megarray.plans.qparams import QParams

# A kernel takes these after its result: the bias, the residual, the table of channels and the
# overflow flag, any of which may be None, and the policy.
EpilogueArguments = tuple[Array, ...]


def _encoder(epilogue: Epilogue, zero_point: int) -> Policy:
    encoding = epilogue.encoding
    if epilogue.compute_dtype is not None:
        return encoder(encoding, epilogue.compute_dtype, zero_point=zero_point)
    return Policy(instance("IntegerEncoder", encoding.dtype), struct(unused=0))


def epilogue_name(epilogue: Epilogue) -> str:
    bias, residual = ("Absent" if x is None else x for x in (epilogue.bias, epilogue.residual))
    if epilogue.encoding.runtime:
        return instance("RuntimeEpilogue", bias, epilogue.encoding.dtype, epilogue.compute_dtype)
    steps = epilogue.integer_addends[1], f"Activation::{epilogue.activation.name}"
    encode = _encoder(epilogue, 0).name
    return instance("Epilogue", bias, residual, *steps, epilogue.checks_range, encode)


def epilogue_value(epilogue: Epilogue, qparams: QParams) -> tuple[Table | None, Array]:
    """Any table of channels, and the struct that ``epilogue_name`` names."""
    dtype = INT64 if epilogue.compute_dtype is None else epilogue.compute_dtype
    scales = Scales() if epilogue.compute_dtype is None else Scales.of(qparams)
    shared, table = PerChannel.of(
        scale=np.asarray(scales.product, dtype),
        out_scale_or_shift=np.asarray(
            scales.shift if epilogue.encoding.runtime else scales.out, dtype
        ),
        zero=np.asarray(qparams.weight_zero_point, INT32),
    )
    if epilogue.encoding.runtime:
        limits = np.array([scales.low, scales.high, scales.out_zero], dtype)
        return table, by_value(struct(shared=shared, limits=limits, left_zero=qparams.zero_point))
    value = struct(
        encode=_encoder(epilogue, scales.out_zero).value,
        shared=shared,
        residual_scale=dtype.type(scales.residual),
        residual_zero=dtype.type(scales.residual_zero),
        parameters=np.array([*epilogue.activation.parameters, 0, 0][:2], dtype),
        left_zero=qparams.zero_point,
        full_bias=epilogue.full_bias,
    )
    return table, by_value(value)


class EpiloguePolicy:
    """The template argument for what follows a sum of products, and its value in each call."""

    def __init__(self, plan: ProductPlan) -> None:
        self._plan, epilogue = plan, plan.epilogue
        self._numbers, self._checks_range = partial(epilogue_value, epilogue), epilogue.checks_range
        self.name = epilogue_name(epilogue)
        self.only_converts = epilogue.is_bare and not (epilogue.checks_range or epilogue.scaled)

    def arguments(
        self, qparams: QParams, bias: Array = None, residual: Array = None
    ) -> AbstractContextManager[EpilogueArguments]:
        """The arguments for one call's launches. Raises afterwards if one of them overflowed."""
        table, value = qparams.derived(self._numbers)
        arrays = on_device(bias), on_device(residual), table and table()
        if self._checks_range:
            return self._checked(arrays, value)
        return nullcontext((*arrays, None, value))

    @contextmanager
    def _checked(self, arrays: tuple[Array, ...], value: Array) -> Iterator[EpilogueArguments]:
        overflowed = Flag(True)
        yield (*arrays, overflowed.array, value)
        if overflowed.is_set():
            raise self._plan.overflow_error(overflowed.array.get().tobytes().index(1))
