"""Layers and products that a plain blocked product is bad at."""

from bench.case import Case, Target, grouped
from bench.suites.conv import Layers, conv
from bench.suites.matmul import matmul

PADDED: Layers = [
    ((1, 256, 33, 33), {"out": 128, "kernel": 3, "dilation": 12}),
    ((2, 128, 14, 14), {"out": 128, "kernel": 3, "dilation": 6}),
    ((1, 24, 64, 64), {"out": 40, "kernel": 5, "dilation": 12}),
    ((4, 64, 12, 12), {"out": 64, "kernel": 11}),
    ((8, 96, 7, 7), {"out": 96, "kernel": 7}),
]
FEW_OUTPUTS: Layers = [
    ((1, 320, 14, 14), {"out": 320, "kernel": 3, "groups": 20}),
    ((1, 128, 56, 56), {"out": 128, "kernel": 3, "stride": 2, "groups": 8}),
    ((2, 208, 14, 14), {"out": 208, "kernel": 3, "groups": 26}),
    ((1, 60, 40, 40), {"out": 60, "kernel": 5, "groups": 3}),
    ((1, 64, 56, 56), {"out": 12, "kernel": 5}),
    ((1, 37, 56, 56), {"out": 14, "kernel": 5}),
]
SHORT_SUMS: Layers = [
    ((1, 16, 112, 112), {"out": 96, "kernel": 1}),
    ((1, 24, 56, 56), {"out": 144, "kernel": 1}),
    ((1, 3, 112, 112), {"out": 128, "kernel": 3}),
    ((1, 8, 56, 56), {"out": 256, "kernel": 2}),
]
FEW_ROWS = [(6, 1024, 1024), (12, 768, 3072), (24, 2048, 1000), (8, 4096, 512)]


def _cases(layers: Layers) -> list[Case]:
    return [conv(x, "float32", format, **own) for x, own in layers for format in ("NHWC", "NCHW")]


SUITES = {
    "product-corners": grouped(
        {
            "mostly padding": _cases(PADDED),
            "few outputs": _cases(FEW_OUTPUTS),
            "short sums": _cases(SHORT_SUMS),
            "few rows": [
                matmul(size, "float32", transpose=transpose, packed=packed)
                for size in FEW_ROWS
                for transpose, packed in (("", False), ("", True), ("b", False), ("b", True))
            ],
        },
        Target(1.0, 0.9),
    )
}
