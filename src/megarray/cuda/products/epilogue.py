"""A plan's epilogue as the ``Epilogue`` of ``epilogue.cuh``, and the arrays that it reads."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from megarray.arrays import INT32, INT64, Array
from megarray.cuda.arguments import Policy, encoder, struct
from megarray.cuda.memory import Flag, PerChannel, on_device
from megarray.cuda.sources import instance
from megarray.formulas.epilogue import Scales
from megarray.plans.activations import IDENTITY
from megarray.plans.products import Epilogue, ProductPlan

# Bias, residual, the table of channels and the overflow flag. Any may be None.
Addends = tuple[Array, Array, Array, Array]


def _encoder(epilogue: Epilogue, zero_point: int) -> Policy:
    encoding = epilogue.encoding
    if epilogue.real is not None:
        return encoder(encoding, epilogue.real, zero_point=zero_point)
    return Policy(instance("IntegerEncoder", encoding.dtype), struct(unused=0))


class Ending:
    """What follows a sum of products."""

    def __init__(self, plan: ProductPlan) -> None:
        self._plan, epilogue, scales = plan, plan.epilogue, Scales.of(plan)
        if epilogue.real is None:
            scales = Scales()
        real = INT64 if epilogue.real is None else epilogue.real
        self._channels = PerChannel(
            scale=np.asarray(scales.product, real),
            out_scale=np.asarray(scales.out, real),
            zero=np.asarray(plan.right.zero_point, INT32),
        )
        encode = _encoder(epilogue, scales.out_zero)
        addends = ("Absent" if x is None else x for x in (epilogue.bias, epilogue.residual))
        steps = epilogue.integer_addends[1], f"Activation::{epilogue.activation.name}"
        self.name = instance("Epilogue", *addends, *steps, epilogue.checks_range, encode.name)
        self.value = struct(
            encode=encode.value,
            shared=self._channels.shared,
            residual_scale=real.type(scales.residual),
            residual_zero=real.type(scales.residual_zero),
            full_bias=epilogue.full_bias,
        )
        self.only_converts = (
            epilogue.bias is None
            and epilogue.residual is None
            and epilogue.activation == IDENTITY
            and not (epilogue.checks_range or epilogue.scaled)
        )

    @contextmanager
    def addends(self, bias: Array = None, residual: Array = None) -> Iterator[Addends]:
        """The arrays for one call's launches. Raises afterwards if one of them overflowed."""
        table, overflowed = self._channels.table, Flag(self._plan.epilogue.checks_range)
        yield on_device(bias), on_device(residual), table and table(), overflowed.array
        if overflowed.is_set():
            raise self._plan.overflow_error(overflowed.array.get().tobytes().index(1))
