"""megarray for whole PyTorch models. Unlike ``megarray`` itself, this imports PyTorch."""

from megarray.torch.frozen import FrozenModule, freeze

__all__ = ["FrozenModule", "freeze"]
