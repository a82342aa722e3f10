import numpy as np

from tests.reference.layouts import PACK
from tests.support.calls.family import Call, family
from tests.support.calls.warp import images, typical_value
from tests.support.compare import map_values

BORDERS = ["reflect_101", "reflect", "replicate", "wrap", "constant"]
FORMS = ["pair", "outer", "dense"]


def random_kernel(rng, size, form, weights="blur"):
    """A "blur" sums to 1, a "signed" kernel to anything, and a "whole" one holds small integers."""

    def draw(*shape):
        if weights == "whole":
            return rng.integers(-2, 3, shape)
        x = rng.uniform(-1 if weights == "signed" else 0.1, 1, shape)
        return x if weights == "signed" else x / x.sum()

    if form == "dense":
        return draw(*size)
    pair = draw(size[0]), draw(size[1])
    return pair if form == "pair" else np.outer(*pair)


@family(
    dtype=["uint8", "int8", "uint16", "int32", "float16", "float32", "float64", "quint8"],
    border_mode=BORDERS,
    form=FORMS,
    weights=["blur", "signed", "whole"],
    size=[(3, 3), (1, 4), (9, 2)],
    format=["NHWC", "NCHW", "NHWCD4"],
    channels=[1, 3, 4],
)
def filter2d(make, dtype, form, weights, size, format, channels, **options):
    count, channels = make.between(1, 2), channels * PACK.get(format, 1)
    inp = images(make, count, channels, (make.extent(), make.extent()), dtype, format)
    options.update(format=format, border_val=typical_value(inp))
    return Call("filter2d", [inp, random_kernel(make.rng, size, form, weights)], options)


@family(
    dtype=["uint8", "int16", "float32", "quint8", "qint4"],
    out_dtype=[None, "float32", "int16", "qint8"],
    source=["image", "plane", "list"],
    form=["pair", "dense"],
)
def filter2d_types(make, dtype, out_dtype, source, form):
    batch = images(make, 2, 3, (make.extent(), make.extent()), dtype, "NHWC")
    cuts = {"image": [0], "plane": [(0, ..., 0)], "list": [0, 1]}[source]
    inp, typical = (
        [map_values(lambda x, cut=cut: x[cut], batch) for cut in cuts],
        typical_value(batch),
    )
    options = {"out_dtype": make.type(out_dtype, 4 * typical)}
    if source != "plane":
        options["border_val"] = tuple(typical * make.rng.uniform(0.5, 1.5, 3))
    kernel = random_kernel(make.rng, (3, 3), form, "signed")
    return Call("filter2d", [inp if source == "list" else inp[0], kernel], options)
