"""The layouts of a batch of images."""

from megarray.arrays import Shape

# Each layout's axes, with "C" for packs of channels and "p" for the channels of a pack.
LAYOUTS = {
    "NCHW": ("NCHW", 1),
    "NHWC": ("NHWC", 1),
    "NHWCD4": ("NHCWp", 4),
    "NCHW4": ("NCHWp", 4),
    "NCHW44": ("NCHWp", 4),
    "NCHW88": ("NCHWp", 8),
    "NCHW32": ("NCHWp", 32),
}
PLAIN = ("NCHW", "NHWC")


def layout_sizes(op: str, name: str, shape: Shape, format: str) -> dict[str, int]:
    """N, C, H and W of an array in ``format``."""
    axes, pack = LAYOUTS[format]
    if len(shape) != len(axes) or (pack > 1 and shape[-1] != pack):
        wanted = ", ".join(axes).replace("C", f"C/{pack}" if pack > 1 else "C")
        raise ValueError(
            f"{op}: {name} must have shape ({wanted.replace('p', str(pack))}) "
            f"for format {format}, got {shape}"
        )
    sizes = {axis: shape[axes.index(axis)] for axis in "NCHW"}
    return {**sizes, "C": sizes["C"] * pack}
