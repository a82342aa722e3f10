"""Random calls in the form that `oracles` takes."""

import numpy as np

import megarray
from bench.runtimes.networks import bias_for
from tests.support.arrays import random
from tests.support.calls import Call
from tests.support.calls.runtimes import CLAMPS


class Drawer:
    """Makes one runtime's calls on one `kind` of levels, whose sizes grow with `size`.

    With `round_scales`, scales are small multiples of 0.1 or of a power of two, so that many
    results lie on a tie or within round-off of one.
    """

    def __init__(self, rng, rounding, kind, size, round_scales):
        self.rng, self.rounding, self.kind, self.size = rng, rounding, kind, size
        self.unit = rng.choice([0.1, 0.125]) if round_scales else None

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def scale(self, about, count=None):
        if self.unit is None:
            return about * self.rng.uniform(0.5, 2, count)
        power = 2 ** np.round(np.log2(about / self.unit))
        return self.unit * power * self.rng.choice([0.5, 1, 1.5, 2], count)

    def type(self, about):
        zero_point = self.rng.integers(0, 200) - 128 * (self.kind == "qint8")
        return getattr(megarray, self.kind)(self.scale(about), zero_point, rounding=self.rounding)

    def images(self, channels):
        return random(self.rng, (1, self.size, self.size + 1, channels), self.type(0.02))

    def weighted(self, x, name, shape, by_channel=True):
        """A weight, a bias and an epilogue. Small weights give the factors that round twice."""
        is_unsigned = self.kind == "quint8" and (self.rounding == "litert" or self.pick(0, 1))
        if is_unsigned:
            qtype = megarray.quint8(self.scale(0.01), 128 + self.pick(0, 1, -1))
        elif by_channel:
            qtype = megarray.qint8(self.scale(0.01, shape[0]), axis=0)
        else:
            qtype = megarray.qint8(self.scale(0.01))
        reach = self.pick(2, 20, 126)
        levels = self.rng.integers(-reach, reach, shape, endpoint=True) + 128 * is_unsigned
        spread = 60 * reach * np.prod(shape[1:]) ** 0.5
        bias = self.rng.normal(0, spread / 2, shape[0]).astype("int32")
        return {
            name: megarray.QuantizedArray(levels.astype(qtype.dtype), qtype),
            "bias": bias_for(bias, x.qtype, qtype),
            "nonlinear_mode": self.pick("identity", *CLAMPS),
            "out_dtype": self.type(0.02 * 0.01 * spread / 60),
        }

    def _convolution(self, channels, shape, groups):
        x, sides = self.images(channels), self.rng.integers(0, 2, (2, 2)).tolist()
        options = {"stride": self.pick((1, 1), (2, 2)), "dilation": (1, 1), "groups": groups}
        options |= {"padding": tuple(map(tuple, sides)), "format": "NHWC"}
        return Call("conv2d", [x], options | self.weighted(x, "weight", shape))

    def conv(self):
        return self._convolution(8, (20, *self.pick((1, 1), (3, 3)), 8), 1)

    def depthwise(self):
        return self._convolution(24, (24, 3, 3, 1), 24)

    def dead_channels(self):
        """Biases of up to 2^31 whose results lie at a tie, where each bit of the factor counts."""
        x, out_type = self.images(8), self.type(0.02)
        is_unsigned = (self.rounding, self.kind) == ("litert", "quint8")
        scales = self.scale(50 * 2.0**-31, None if is_unsigned else 20)
        qtype = megarray.quint8(scales, 128) if is_unsigned else megarray.qint8(scales, axis=0)
        levels = self.rng.integers(-1, 1, (20, 1, 1, 8), endpoint=True) + 128 * is_unsigned
        factor = x.qtype.scale * np.array(qtype.scale) / out_type.scale
        steps = np.trunc(self.rng.uniform(-1, 1, 20) * (2**31 * factor - 2)) + 0.5
        bias = (steps / factor).astype("int32")
        if self.rounding == "litert":  # Its sums then wrap.
            bias[:2] = -(2**31), 2**31 - 1
        options = {"stride": (1, 1), "dilation": (1, 1), "groups": 1, "padding": ((0, 0), (0, 0))}
        options["weight"] = megarray.QuantizedArray(levels.astype(qtype.dtype), qtype)
        options |= {"bias": bias_for(bias, x.qtype, qtype), "out_dtype": out_type}
        return Call("conv2d", [x], options | {"format": "NHWC"})

    def fully_connected(self):
        x = random(self.rng, (self.size**2, 16), self.type(0.02))
        layer = self.weighted(x, "inp2", (20, 16), by_channel=self.pick(False, True))
        return Call("matmul", [x], layer | {"transpose_b": True})

    def batch_matmul(self):
        x = random(self.rng, (2, self.size**2 // 2, 12), self.type(0.02))
        layer = self.weighted(x, "inp2", (2, 12, 20), by_channel=False)
        options = {key: layer[key] for key in ("inp2", "out_dtype")}
        return Call("matmul", [x], options | {"transpose_b": False})

    def avg_pool(self):
        side = self.pick(2, 3, 4)
        options = {"kernel_size": (side, side), "stride": self.pick((1, 1), (2, 2))}
        options |= {"padding": "same", "mode": "average_count_exclude_padding", "ceil_mode": False}
        if self.rounding == "onnxruntime":
            options["padding"] = tuple(map(tuple, self.rng.integers(0, 2, (2, 2)).tolist()))
            options["mode"] = self.pick(options["mode"], "average")
            options["ceil_mode"] = self.pick(False, True)
        return Call("avg_pool2d", [self.images(20)], options | {"format": "NHWC"})

    def _small_images(self):
        shape = (self.size, *self.pick((2, 2), (2, 3), (3, 3)), 6 * self.size)
        return random(self.rng, shape, self.type(0.02))

    def whole_pool(self):
        x = self._small_images()
        options = {"kernel_size": x.shape[1:3], "stride": (1, 1), "padding": ((0, 0), (0, 0))}
        options |= {"mode": "average", "ceil_mode": False, "format": "NHWC"}
        return Call("avg_pool2d", [x], options)

    def mean(self):
        x = self._small_images()
        return Call("mean", [x], {"axis": (1, 2), "out_dtype": self.pick(x.qtype, self.type(0.01))})

    def add(self):
        options = {"nonlinear_mode": self.pick("identity", *CLAMPS), "out_dtype": self.type(0.04)}
        return Call("add", [self.images(20), self.images(20)], options)

    def quantize(self):
        qtype = self.type(0.02)
        x = (self.rng.integers(-500, 500, (self.size, 8 * self.size)) / 2 * qtype.scale).astype("f")
        x[0, :3] = [np.nan, np.inf, -np.inf] if self.rounding == "onnxruntime" else 0
        return Call("quantize", [x], {"qtype": qtype})


STEPS = [
    *("conv", "depthwise", "dead_channels", "fully_connected", "batch_matmul"),
    *("avg_pool", "whole_pool", "mean", "add", "quantize"),
]
# LiteRT multiplies batches of signed levels only.
LAYERS = [
    (rounding, step, kind)
    for rounding in ("onnxruntime", "litert")
    for step in STEPS
    for kind in ("qint8", "quint8")
    if (rounding, step, kind) != ("litert", "batch_matmul", "quint8")
]


def draw(rng, rounding, step, kind, size, round_scales):
    return getattr(Drawer(rng, rounding, kind, size, round_scales), step)()
