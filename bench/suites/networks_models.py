"""The networks that the ``networks`` suite and the tests of ``freeze`` share."""

import importlib
import sys
from typing import Any

import torch
from torch import nn


def load_timm() -> Any:
    """timm imports torchvision, whose wheel on PyPI needs a CUDA build of PyTorch.

    Beside a CPU build, that import fails for want of two operators that no model here calls.
    """
    try:
        importlib.import_module("torchvision")
    except RuntimeError:
        for name in "nms", "qnms":
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{name}", schema)
        for name in [name for name in sys.modules if name.startswith("torchvision.")]:
            del sys.modules[name]
    return importlib.import_module("timm")


def _block(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in inputs, outputs:
        conv = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """A U-Net of four levels, which grows by transposed convolutions or by interpolation."""

    def __init__(self, width: int = 16, bilinear: bool = False) -> None:
        super().__init__()
        widths = [width << level for level in range(5)]
        self.down = nn.ModuleList(map(_block, [3, *widths], widths))
        self.grow, self.up = nn.ModuleList(), nn.ModuleList()
        for n in reversed(widths[:-1]):
            upsample = nn.Upsample(scale_factor=2, mode="bilinear")
            self.grow.append(upsample if bilinear else nn.ConvTranspose2d(2 * n, n, 2, 2))
            self.up.append(_block((3 if bilinear else 2) * n, n))
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for grow, block, skip in zip(self.grow, self.up, reversed(skips[:-1]), strict=True):
            x = block(torch.cat([skip, grow(x)], 1))
        return self.head(x)


@torch.no_grad()
def randomised(model: nn.Module) -> nn.Module:
    """``model`` in eval mode, with norms and layer scales that differ by channel.

    New models have scales of 0 or 1e-6 at the ends of their blocks, which would hide any error.
    """
    for module in model.modules():
        if getattr(module, "running_var", None) is not None:
            module.get_buffer("running_mean").normal_(0, 0.1)
            module.get_buffer("running_var").uniform_(0.5, 1.5)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.1)
        elif parameter.ndim == 1:
            parameter.uniform_(0.4, 1)
    return model.eval()


@torch.no_grad()
def _calibrated(model: nn.Module) -> nn.Module:
    """Give batch norms nearly the statistics of their inputs, or a deep network forgets its own."""
    norms = [x for x in model.modules() if isinstance(x, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1
    if norms:
        model(torch.randn(3, 3, 224, 224) * torch.tensor([0.5, 1, 2]).view(3, 1, 1, 1))
    for norm in norms:
        variance = norm.get_buffer("running_var")
        variance += variance.mean() * torch.rand_like(variance) / 4 + 1e-4
    return model.eval()


def network(name: str) -> nn.Module:
    """A U-Net or one of timm's architectures, with the same random weights each time."""
    timm = None if name.startswith("unet") else load_timm()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = timm.create_model(name) if timm else UNet(bilinear="bilinear" in name)
        return _calibrated(randomised(model))
