"""A plan's epilogue as the ``Epilogue`` of ``epilogue.cuh``, and the arrays that it reads."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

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


class EpiloguePolicy:
    """The template argument for what follows a sum of products, and its value in each call."""

    def __init__(self, plan: ProductPlan) -> None:
        self._plan, epilogue = plan, plan.epilogue
        addends = ("Absent" if x is None else x for x in (epilogue.bias, epilogue.residual))
        steps = epilogue.integer_addends[1], f"Activation::{epilogue.activation.name}"
        encode = _encoder(epilogue, 0).name
        self.name = instance("Epilogue", *addends, *steps, epilogue.checks_range, encode)
        self._checks_range = epilogue.checks_range
        self.only_converts = epilogue.is_bare and not (epilogue.checks_range or epilogue.scaled)

    def _numbers(self, qparams: QParams) -> tuple[Table | None, Array]:
        epilogue = self._plan.epilogue
        compute_dtype = INT64 if epilogue.compute_dtype is None else epilogue.compute_dtype
        scales = Scales() if epilogue.compute_dtype is None else Scales.of(qparams)
        shared, table = PerChannel.of(
            scale=np.asarray(scales.product, compute_dtype),
            out_scale=np.asarray(scales.out, compute_dtype),
            zero=np.asarray(qparams.weight_zero_point, INT32),
        )
        value = struct(
            encode=_encoder(epilogue, scales.out_zero).value,
            shared=shared,
            residual_scale=compute_dtype.type(scales.residual),
            residual_zero=compute_dtype.type(scales.residual_zero),
            parameters=np.array([*epilogue.activation.parameters, 0, 0][:2], compute_dtype),
            left_zero=qparams.zero_point,
            full_bias=epilogue.full_bias,
        )
        return table, by_value(value)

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
