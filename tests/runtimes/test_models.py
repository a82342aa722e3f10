"""Pretrained networks from each runtime's own quantizer have its bits in every layer."""

import numpy as np
import pytest

import megarray
from bench.runtimes import networks
from bench.runtimes.networks import INPUT, run
from tests.runtimes import needs_vnni
from tests.support.compare import stored

pytestmark = [pytest.mark.slow, pytest.mark.download]
CAT, TABBY_TO_EGYPTIAN = 1, range(281, 286)  # a photo, and the classes of cats


def assert_same_layers(layers, images, theirs):
    for kernels in True, False:
        with megarray.config_context(kernels=kernels):
            ours = run(layers, {INPUT: images})
        for name, expected in theirs.items():
            found = stored(ours[name])
            np.testing.assert_array_equal(found, expected.reshape(found.shape), name, strict=True)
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
