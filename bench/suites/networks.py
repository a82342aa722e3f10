"""Frozen PyTorch models, against ONNX Runtime and OpenVINO, and against eager PyTorch."""

import copy
import hashlib
import importlib
import importlib.util
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import platformdirs

from bench import AVX2_ONLY
from bench.case import Array, Case, Contest, Lacking, Peer, Setup, Suite, Target, case
from bench.peers import load_torch

CONVOLUTIONAL = (
    *("resnet18", "resnet50", "regnety_008", "mobilenetv2_100", "mobilenetv3_large_100"),
    *("efficientnet_b0", "unet"),
)
OTHERS = "convnext_tiny", "vit_small_patch16_224"
IMAGE = (3, 224, 224)


def _require(*packages: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise Lacking(f"{package} is not installed; `make bench-networks` installs it")


@lru_cache(len(CONVOLUTIONAL) + len(OTHERS))
def _models(name: str, dtype: str = "float32") -> tuple[Any, Any]:
    """A network and its frozen form."""
    import torch

    from bench.suites.networks_models import network
    from megarray.torch import freeze

    _require("timm")
    model = network(name).to(getattr(torch, dtype))
    return model, freeze(model, torch.zeros(1, *IMAGE, dtype=getattr(torch, dtype)))


def onnx_file(name: str, model: Any) -> Path:
    """The model as ONNX, which is kept in the user's cache folder under a hash of its weights."""
    import torch

    digest = hashlib.sha256(f"{torch.__version__} {model}".encode())
    for value in model.state_dict().values():
        digest.update(value.numpy().tobytes())
    file = platformdirs.user_cache_path("megarray-bench") / f"{name}-{digest.hexdigest()[:16]}.onnx"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(".part")
        with warnings.catch_warnings(action="ignore"):  # The newer exporter needs more packages.
            torch.onnx.export(
                *(model, (torch.zeros(1, *IMAGE),), str(unfinished)),
                input_names=["images"],
                dynamic_axes={"images": {0: "batch"}},
                dynamo=False,
            )
        unfinished.replace(file)
    return file


def load_openvino() -> Any:
    """OpenVINO, which falls back on a stub when it cannot import its telemetry package."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module("openvino")


def runtimes(file: Path, images: Array, threads: int) -> Iterator[Peer]:
    """Both runtimes in float32, compiled for this very shape."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_free_dimension_override_by_name("batch", len(images))
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    yield Peer("onnxruntime", lambda: session.run(None, {"images": images})[0])

    core = load_openvino().Core()
    model = core.read_model(file)
    model.reshape(images.shape)
    hints = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    hints["INFERENCE_NUM_THREADS"] = str(threads)
    request = core.compile_model(model, "CPU", hints).create_infer_request()
    yield Peer("openvino", lambda: request.infer([images], True, True)[0])


@case
def frozen(setup: Setup, name: str, *, batch: int) -> Contest:
    """All three take NCHW images, as the exported model does."""
    _require("openvino")
    if AVX2_ONLY:
        raise Lacking("ONNX Runtime cannot be held to AVX2")
    torch, (model, ours) = load_torch(setup), _models(name)
    images = setup.random((batch, *IMAGE), "float32", 2)
    peers = partial(runtimes, onnx_file(name, model), images, setup.threads)
    return Contest(partial(ours, torch.from_numpy(images)), peers, tolerance=1e-4)


@case
def channels_last(setup: Setup, name: str, *, batch: int) -> Contest:
    torch, (model, ours) = load_torch(setup), _models(name)
    images = torch.from_numpy(setup.random((batch, *IMAGE), "float32", 2))
    images = images.contiguous(memory_format=torch.channels_last)
    eager = torch.inference_mode()(copy.deepcopy(model).to(memory_format=torch.channels_last))
    peer = Peer("torch", partial(eager, images))
    return Contest(partial(ours, images), lambda: [peer], tolerance=1e-4)


@case
def bfloat16(setup: Setup, name: str, *, batch: int) -> Contest:
    """The peer is our own float32 network."""
    torch, (_, wide), (_, narrow) = load_torch(setup), _models(name), _models(name, "bfloat16")
    images = torch.from_numpy(setup.random((batch, *IMAGE), "float32", 2))
    rounded, peer = images.bfloat16(), Peer("our float32", partial(wide, images))
    return Contest(lambda: narrow(rounded).float(), lambda: [peer], tolerance=0.03)


def _suite(make: Any, names: tuple[str, ...], target: Target) -> Suite:
    cases: list[Case] = [make(name, batch=batch) for name in names for batch in (1, 8)]
    return Suite(cases[:1], cases[1:], [target])


SUITES = {
    "networks": _suite(frozen, CONVOLUTIONAL, Target(1.3, 0.95)),
    "networks-eager": _suite(channels_last, CONVOLUTIONAL + OTHERS, Target(2, 1.3)),
    "networks-bfloat16": _suite(bfloat16, ("resnet50",), Target(1.6)),
}
