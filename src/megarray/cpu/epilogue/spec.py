"""What the code of a store is specialised on."""

from typing import NamedTuple

import numpy as np

from megarray.formulas.epilogue import Scales
from megarray.plans.products import Epilogue, ProductPlan

# With scales within this factor of 1, no step of a quantized epilogue leaves float32's range.
SAFE_SCALE = 2.0**30


class EpilogueSpec(NamedTuple):
    """All that shapes the code of a store."""

    epilogue: Epilogue
    channel_scales: bool  # The sum has a scale for each channel.
    channel_out_scales: bool  # The result has the same ones.
    finite: bool  # No value is NaN or infinite, even when divided by the result's scale.
    exact: bool  # The sums are integers, whatever type holds them.
    wide: bool  # Integers are added to a sum in 64 bits.
    checks_bias: bool  # ``finite`` or a narrow sum relies on a small bias, so others ask for REDO.

    @staticmethod
    def of(plan: ProductPlan) -> "EpilogueSpec":
        epilogue, scales = plan.epilogue, Scales.of(plan)
        bias = None if epilogue.bias is None else epilogue.bias.kind
        residual = None if epilogue.residual is None else epilogue.residual.kind
        integer_bias, integer_residual = epilogue.integer_addends
        wide = plan.is_exact and (
            not plan.sums_fit_int32 or (integer_bias and epilogue.full_bias) or integer_residual
        )
        largest = max(
            np.max(scales.product), scales.residual, np.max(scales.out), 1 / np.min(scales.out)
        )
        unchecked = residual, bias if epilogue.full_bias or not epilogue.encoding.scaled else None
        finite = plan.is_exact and "f" not in unchecked and bool(largest < SAFE_SCALE)
        scales_vary, out_scales_vary = (isinstance(x, tuple) for x in (scales.product, scales.out))
        checks_bias = finite if bias == "f" else plan.is_exact and integer_bias and not wide
        return EpilogueSpec(
            epilogue, scales_vary, out_scales_vary, finite, plan.is_exact, wide, checks_bias
        )

    @property
    def for_any_bias(self) -> "EpilogueSpec":
        """The slower spec for a bias that this one reports."""
        if self.epilogue.integer_addends[0]:
            return self._replace(wide=True, checks_bias=False)
        return self._replace(finite=False, checks_bias=False)
