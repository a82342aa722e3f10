"""Every operator in the array API, tile by tile. Any plan can run here."""

from importlib import import_module

import numpy as np

from megarray.plans.base import Kernel, Plan


def prepare(plan: Plan) -> Kernel:
    """The array API implementation of ``plan``."""
    write = import_module(f"{__name__}.{plan.family}").prepare(plan)
    # NaN and overflow are results here, as they are in the tuned kernels.
    return Kernel(f"generic.{plan.family}", np.errstate(all="ignore")(write))
