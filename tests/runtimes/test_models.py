"""Pretrained networks from each runtime's own quantizer have its bits in every layer."""

import numpy as np
import pytest

import megarray
from bench.runtimes import networks
from bench.runtimes.networks import INPUT, run
from tests import reference
from tests.runtimes import needs_vnni
from tests.support.compare import stored

pytestmark = [pytest.mark.slow, pytest.mark.download]
CAT, TABBY_TO_EGYPTIAN = 1, range(281, 286)  # a photo, and the classes of cats


def wraps(layer, inp):
    """Where the sum of a convolution, with its bias, is beyond int32."""
    options = {key: x for key, x in layer.options.items() if key not in ("bias", "out_dtype")}
    sums = reference.conv2d(inp, **options).values.astype("int64") + layer.options["bias"].values
    return sums != sums.astype("int32")


def assert_same_layers(layers, images, theirs):
    """Each layer takes our own last results, except for levels whose sum ONNX Runtime wrapped."""
    for kernels in True, False:
        ours = {INPUT: images}
        for layer in layers:
            with megarray.config_context(kernels=kernels):
                ours = run([layer], ours)
            found = stored(ours[layer.name])
            expected = theirs.get(layer.name, found).reshape(found.shape)
            is_onnx = layer.op == "conv2d" and ours[layer.name].qtype.rounding == "onnxruntime"
            if is_onnx and (found != expected).any():
                wrapped = wraps(layer, ours[layer.inputs[0]])
                assert wrapped.any(axis=(0, 1, 2)).sum() == 1  # a dead channel
                found[wrapped] = expected[wrapped]
            np.testing.assert_array_equal(found, expected, layer.name, strict=True)
    return ours[layers[-1].name]


@needs_vnni
@pytest.mark.parametrize(("network", "convs"), [("mobilenet_v2", 52), ("resnet18", 20)])
def test_onnxruntime(network, convs):
    models = pytest.importorskip("bench.runtimes.onnx_models")
    images = networks.photos()
    layers = models.read(model := models.quantized(getattr(networks, network)(), images[:3]))
    assert sum(layer.op == "conv2d" for layer in layers) == convs
    logits = assert_same_layers(layers, images, models.results(model, layers, images))
    assert logits[CAT].argmax() in TABBY_TO_EGYPTIAN


def test_litert():
    pytest.importorskip("ai_edge_quantizer", reason="LiteRT's quantizer is not installed")
    from bench.runtimes import litert_models as models

    images = networks.photos()
    layers = models.read(model := models.quantized(networks.mobilenet_v2(), images[:3]))
    assert sum(layer.op == "conv2d" for layer in layers) == 52
    for number, image in enumerate(images[:, None]):
        levels = megarray.quantize(image, **layers[0].options).values
        theirs = models.results(model, layers, levels)
        assert len(theirs) == len(layers) - 1
        logits = assert_same_layers(layers, image, theirs)
        assert number != CAT or logits.argmax() in TABBY_TO_EGYPTIAN
