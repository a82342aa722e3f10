"""megarray for whole PyTorch models. Unlike ``megarray`` itself, this imports PyTorch."""

import megarray.tensors.library  # noqa: F401  # Saved programs need the custom operators.
from megarray.torch.frozen import FrozenModule, freeze

__all__ = ["FrozenModule", "freeze"]
