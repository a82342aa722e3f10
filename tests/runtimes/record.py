"""Record small layers from the runtimes in tests/vectors: `python -m tests.runtimes.record`."""

import json
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from megarray import QuantizedArray, QuantizedType
from tests.runtimes import layers, oracles
from tests.support.paths import GenericPath
from tests.support.rescaling import map_types
from tests.support.vectors import TESTS

# Each runtime's quantizer gives one kind of levels, and its package has this name.
RUNTIMES = {"onnxruntime": ("quint8", "onnxruntime"), "litert": ("qint8", "ai-edge-litert")}
SIZE, TRIES = 5, 40


def encode(item, arrays):
    """The inverse of `tests.support.vectors.decode`."""
    if isinstance(item, QuantizedArray):
        return encode(item.values, arrays) | encode(item.qtype, arrays)
    if isinstance(item, np.ndarray):
        arrays[key := f"array{len(arrays)}"] = item
        return {"array": key}
    if isinstance(item, QuantizedType):
        numbers = [item.scale] if item.name == "qint32" else [item.scale, item.zero_point]
        keywords = {"axis": item.axis, "rounding": item.rounding}
        return {"qtype": [item.name, *numbers], "keywords": keywords}
    return item


def distinction(call, levels):
    """How many of the runtime's `levels` a type that only breaks ties its way would miss."""
    plain = map_types(lambda qtype: replace(qtype, rounding=qtype.scheme.ties), call)
    return int((plain.run(GenericPath()).values != levels).sum())


def record(runtime, step):
    """Keep the one of several calls that shows the most of the runtime's own rounding."""
    (kind, package), rng, arrays = RUNTIMES[runtime], np.random.default_rng(0), {}
    calls = [layers.draw(rng, runtime, step, kind, SIZE, round_scales=True) for _ in range(TRIES)]
    call, levels = max(((x, oracles.computed(x)) for x in calls), key=lambda x: distinction(*x))
    case = {
        "op": call.op,
        "args": [encode(x, arrays) for x in call.args],
        "kwargs": {key: encode(x, arrays) for key, x in call.kwargs.items()},
        "expected": encode(QuantizedArray(levels, oracles.result_type(call)), arrays),
        "atol": 0,
        "rtol": 0,
        "source": f"{package} {version(package)}",
    }
    file = TESTS / "vectors" / f"{runtime}_{step}.npz"
    np.savez_compressed(file, case=json.dumps(case), **arrays)
    print(f"{file.name}: {distinction(call, levels)} of {levels.size} levels are the runtime's own")


if __name__ == "__main__":
    for runtime in RUNTIMES:
        for step in layers.STEPS:
            record(runtime, step)
