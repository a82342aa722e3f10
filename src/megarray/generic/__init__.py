"""Every operator in the array API, tile by tile. Any plan can run here."""

from importlib import import_module

import numpy as np

from megarray.arrays import Array
from megarray.plans.base import Kernel, Plan


def prepare(plan: Plan) -> Kernel:
    """The array API implementation of ``plan``."""
    run = import_module(f"{__name__}.{plan.family}").prepare(plan)

    def quietly(*operands: Array) -> Array:
        # NaN and overflow are results here, as they are in the tuned kernels.
        with np.errstate(all="ignore"):
            return run(*operands)

    return Kernel(f"generic.{plan.family}", quietly)
