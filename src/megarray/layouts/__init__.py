"""Memory layouts, and the copies that bring the rare ones to the common kernels."""

from megarray.layouts.copies import permuted, relaid, relaid_images, reshaped_result
from megarray.layouts.formats import LAYOUTS, PLAIN, layout_sizes
from megarray.layouts.weights import plain_filters

__all__ = [
    "LAYOUTS",
    "PLAIN",
    "layout_sizes",
    "permuted",
    "plain_filters",
    "relaid",
    "relaid_images",
    "reshaped_result",
]
