"""What the code of a store is specialised on."""

from typing import NamedTuple

from megarray.arrays import FLOAT32, INT32, kind_of
from megarray.cpu.epilogue import biases
from megarray.plans.activations import RELU
from megarray.plans.products import Epilogue, ProductPlan
from megarray.quantized import QScheme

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
    splits_bias: bool = False  # A narrow sum takes any bias: see ``biases``.
    long_sums: bool = False  # A sum that joins a split bias may be no float32.

    @staticmethod
    def of(plan: ProductPlan) -> "EpilogueSpec":
        """The spec for scales within ``SAFE_SCALE``."""
        epilogue = plan.epilogue._replace(activation=plan.epilogue.activation.blank)
        if plan.runtime and plan.epilogue.activation.parameters[:1] >= (0,):
            epilogue = epilogue._replace(activation=RELU)  # Its limits do the rest of a clip.
        bias = None if epilogue.bias is None else kind_of(epilogue.bias)
        residual = None if epilogue.residual is None else kind_of(epilogue.residual)
        integer_bias, integer_residual = epilogue.integer_addends
        wide = plan.is_exact and (
            not plan.sums_fit_int32 or (integer_bias and epilogue.full_bias) or integer_residual
        )
        unchecked = residual, bias if epilogue.full_bias or not epilogue.encoding.scaled else None
        finite = plan.is_exact and "f" not in unchecked
        out_scales_vary = isinstance(plan.out_type, QScheme) and plan.out_type.axis is not None
        checks_bias = finite if bias == "f" else plan.is_exact and integer_bias and not wide
        checks_bias = checks_bias and plan.runtime != "litert"  # Its totals wrap.
        return EpilogueSpec(
            epilogue, plan.channel_scales, out_scales_vary, finite, plan.is_exact, wide, checks_bias
        )

    def splitting(self, largest_sum: int) -> "EpilogueSpec | None":
        """The spec for any int32 bias that is nearly as fast as this one, if there is one."""
        epilogue = self.epilogue
        if not (self.checks_bias and (epilogue.bias, epilogue.compute_dtype) == (INT32, FLOAT32)):
            return None
        long_sums = largest_sum > biases.EXACT_SUM
        split = self._replace(checks_bias=False, splits_bias=True, long_sums=long_sums)
        return split if largest_sum <= biases.MAX_SUM else None

    @property
    def careful(self) -> "EpilogueSpec":
        """The slower spec for any scales and any bias."""
        wide = self.wide or (self.exact and self.epilogue.integer_addends[0])
        return self._replace(finite=False, wide=wide, checks_bias=False)
