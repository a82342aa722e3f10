"""Whole networks on the tuned kernels, to 1e-4 of the norm of their float64 result."""

import importlib.util
import sys

import pytest
import torch
from skimage import data
from torch import nn

import megarray
from bench.suites.networks_models import load_timm, network, randomised
from megarray.torch import freeze
from tests.ecosystem.freezing import assert_close, calls, in_float64

pytestmark = pytest.mark.slow
# The image size of each. Those at 96 take other sizes too.
ARCHITECTURES = {
    **dict.fromkeys(["resnet18", "resnet26d", "resnext26ts", "seresnet18", "regnety_002"], 96),
    **dict.fromkeys(["mobilenetv2_050", "mobilenetv3_small_050", "mobilenetv4_conv_small"], 96),
    **dict.fromkeys(["efficientnet_b0", "ghostnet_050"], 96),
    **dict.fromkeys(["densenet121", "repvgg_a0", "nf_regnet_b0", "dla34", "convnext_atto"], 96),
    **dict.fromkeys(["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "levit_128s"], 224),
    "tf_efficientnet_lite0": 224,
}
LAYERS = {"conv1d*", "conv2d*", "conv_transpose2d*", "linear*"}


def needs(package):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed; see docs/freeze.md")


def check(model, example, *others):
    frozen = freeze(model, example)
    assert not LAYERS & set(calls(frozen))
    for x in example, *others:
        actual, expected = frozen(x), in_float64(model, x)
        assert_close(actual, expected, 1e-4)
        # Biases may be most of a random network's result, and hide what becomes of its input.
        assert_close(actual.diff(dim=0), expected.diff(dim=0), 1e-3)
    for batch in 1, 2, 17, 256:
        frozen._variant([example[:1].expand(batch, *example.shape[1:])])
    return frozen


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def photos():
    batch = megarray.resize([data.chelsea(), data.coffee()], 224, mean=128, std=64)
    return torch.from_numpy(batch).permute(0, 3, 1, 2)


@pytest.mark.parametrize(("name", "size"), ARCHITECTURES.items())
def test_an_architecture_from_timm(name, size):
    needs("timm")
    other = size if size == 224 else 128
    check(network(name), noise(1, 3, size, size), noise(3, 3, size, other))


@pytest.mark.parametrize("name", ["unet", "unet-bilinear"])
def test_a_unet(name):
    check(network(name), noise(2, 3, 64, 64), noise(1, 3, 48, 80))


def test_a_transformer_from_pytorch():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    check(randomised(nn.TransformerEncoder(layer, 2)), noise(1, 5, 32), noise(3, 9, 32))


@pytest.mark.download
def test_a_pretrained_resnet50():
    needs("timm")
    model, x = load_timm().create_model("resnet50.a1_in1k", pretrained=True).eval(), photos()
    found = calls(check(model, x, x[:1]))
    assert found == {"conv2d": 53, "max_pool2d": 1, "mean": 1, "flatten": 1, "matmul": 1}


@pytest.mark.download
def test_a_pretrained_vit(monkeypatch):
    needs("transformers")
    needs("timm")
    load_timm()  # transformers imports torchvision too.
    monkeypatch.setitem(sys.modules, "kernels", None)  # It would take our folder for its package.
    from transformers import ViTForImageClassification

    name, x = "google/vit-base-patch16-224", photos()
    model = ViTForImageClassification.from_pretrained(name, use_kernels=False)
    frozen = freeze(model.eval(), pixel_values=x[:1])
    assert calls(frozen)["matmul"] == 73
    assert_close(frozen(pixel_values=x).logits, in_float64(model, x).logits, 1e-4)
