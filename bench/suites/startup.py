"""What a new process pays before its first result, with an empty and with a warm cache."""

import atexit
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import numpy as np

import megarray
import megarray.cpu
from bench.case import Array, Case, Contest, Lacking, Peer, Setup, Suite, Target, Work, case
from bench.suites import resnet
from bench.suites.conv import conv
from bench.suites.crops import crops
from bench.suites.dct import dct
from bench.suites.matmul import matmul
from bench.suites.reduce import reduce
from bench.suites.resize import antialias
from bench.suites.warp import warp
from bench.suites.windows import im2col
from bench.timing import wall_timer

ROOT = Path(__file__).parents[2]
COLD, WARM = "cold", "warm"

# These are large enough to take the kernels that real work takes.
FIRST = [
    warp((1, 256, 256, 3), "uint8", "linear", "replicate"),
    warp((1, 256, 256, 4), "float32", "lanczos4", "reflect"),
    crops(2, 112),
    antialias((375, 500, 3), (224, 224), "uint8", "linear"),
    im2col((1, 16, 56, 56), "float32", kernel=3, padding=1),
    conv((1, 64, 28, 28), "float32", "NHWC", out=64, kernel=3),
    conv((1, 64, 28, 28), "int8", "NHWC", out=64, kernel=3),
    matmul((256, 256, 256), "int8"),
    reduce("sum", (500, 500), "float32", axis=(0,)),
    dct((1, 3, 256, 256), "uint8"),
]

# Each script gets a folder and a thread count, and writes its result's bytes.
PHOTO = """
import sys, numpy as np, megarray
from PIL import Image
photo = np.asarray(Image.open(sys.argv[1] + "/photo.jpg"))
small = megarray.resize(photo, (360, 640), antialias=False)
Image.fromarray(small).save(sys.argv[1] + "/small.jpg", quality=95)
sys.stdout.buffer.write(small.tobytes())
"""
PHOTO_BY_OPENCV = """
import sys, cv2
cv2.setNumThreads(int(sys.argv[2]))
small = cv2.resize(cv2.imread(sys.argv[1] + "/photo.jpg"), (640, 360))
cv2.imwrite(sys.argv[1] + "/small.jpg", small)
sys.stdout.buffer.write(small.tobytes())
"""
NETWORK = """
import sys, numpy as np
from safetensors.numpy import load_file
from examples.resnet import ResNet18
network = ResNet18(load_file(sys.argv[1] + "/resnet.safetensors"))
sys.stdout.buffer.write(network(np.load(sys.argv[1] + "/images.npy")).tobytes())
"""
NETWORK_BY_ONNXRUNTIME = """
import sys, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1] + "/resnet.onnx", options)
images = np.load(sys.argv[1] + "/images.npy").transpose(0, 3, 1, 2).copy()
sys.stdout.buffer.write(session.run(None, {session.get_inputs()[0].name: images})[0].tobytes())
"""
# The parent makes no call, so the worker of every epoch starts from nothing. It times the second.
LOADER = """
import sys, time, numpy as np, torch
from PIL import Image
{transform}
class Photos:
    def __len__(self):
        return 16
    def __getitem__(self, index):
        return transform(np.asarray(Image.open(sys.argv[1] + "/sample.jpg")))
loader = torch.utils.data.DataLoader(Photos(), 16, num_workers=1, multiprocessing_context="fork")
for epoch in range(2):
    start = time.perf_counter()
    for batch in loader:
        seconds = time.perf_counter() - start
sys.stdout.buffer.write(np.float32([seconds, *batch[0].flatten()]).tobytes())
"""
TRANSFORM = """
import megarray
def transform(photo):
    matrix = megarray.affine.crop([[40, 20, 440, 340]], (224, 224))
    return megarray.warp_affine(photo, matrix, (224, 224), mean=128, std=64, out_format="NCHW")[0]
"""
TRANSFORM_BY_OPENCV = """
import cv2
cv2.setNumThreads(1)
def transform(photo):
    crop = cv2.resize(photo[20:340, 40:440], (224, 224))
    return ((crop.astype(np.float32) - 128) / 64).transpose(2, 0, 1)
"""


@cache
def _folder() -> Path:
    """A place for inputs, bytecode and the warm cache, so that the user's cache stays out of it."""
    folder = tempfile.mkdtemp(prefix="megarray-bench-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _run(code: str, state: str, threads: int = 1) -> bytes:
    env = os.environ | {
        "MEGARRAY_CACHE": str(_folder() / "kernels") if state == WARM else "off",
        "MEGARRAY_THREADS": str(threads),
        "PYTHONDONTWRITEBYTECODE": "",  # An installed package has its bytecode.
        "PYTHONPYCACHEPREFIX": str(_folder() / "bytecode"),
    }
    command = [sys.executable, "-c", code, str(_folder()), str(threads)]
    return subprocess.check_output(command, cwd=ROOT, env=env)


def _array(code: str, state: str, threads: int, dtype: str) -> Array:
    return np.frombuffer(_run(code, state, threads), dtype)


def _seconds(code: str, state: str) -> float:
    return float(_run(code, state))


def first_call_cost(index: int) -> float:
    """How much longer a first call takes than a second, in a process that ran another kernel."""
    for module in walk_packages(megarray.cpu.__path__, "megarray.cpu."):
        import_module(module.name)
    megarray.max_pool2d(np.zeros((1, 1, 4, 4), np.int16), 2)
    call = FIRST[index].build(Setup(1, np.random.default_rng(0))).ours
    return max(wall_timer(call, 1) - wall_timer(call, 1), 1e-6)


def _first_call(index: int, state: str) -> Case:
    """A warm one may take 5 ms, and a twentieth of a cold one."""
    code = f"import {__name__} as startup; print(startup.first_call_cost({index}))"

    def build(setup: Setup) -> Contest:
        # The run that fills the cache is a cold one.
        shutil.rmtree(_folder() / "kernels", ignore_errors=True)
        allowed = min(0.005, _seconds(code, WARM) / 20) if state == WARM else 0.3
        once, contest = partial(_seconds, code, state), FIRST[index].build(setup)
        return replace(contest, peers=tuple, work=Work(), allowed=allowed, time_once=once)

    return Case(f"first {state} {FIRST[index].name}", build)


def _import(setup: Setup) -> Contest:
    code = "import numpy, timeit; print(timeit.timeit('import megarray', number=1))"
    return Contest(lambda: megarray.__name__, allowed=0.06, time_once=partial(_seconds, code, COLD))


def _save_photo(name: str, size: tuple[int, int]) -> None:
    from PIL import Image
    from skimage import data

    Image.fromarray(data.astronaut()).resize(size).save(_folder() / name, quality=90)


@case
def photo_script(setup: Setup, state: str) -> Contest:
    """A whole process reads a 1080p JPEG, shrinks it and writes it. Ours uses Pillow's codec."""
    _save_photo("photo.jpg", (1920, 1080))
    run = partial(_array, state=state, threads=setup.threads, dtype="uint8")
    peer = Peer("opencv", partial(run, PHOTO_BY_OPENCV), lambda bgr: bgr.reshape(-1, 3)[:, ::-1])
    return Contest(partial(run, PHOTO), lambda: [peer], tolerance=0.01)


@case
def resnet_script(setup: Setup, state: str) -> Contest:
    """A whole process loads ResNet-18 and classifies an image. Only ours folds its batch norms."""
    from safetensors.numpy import save_file

    weights = resnet.example.random_state(setup.rng)
    images = setup.random((1, 224, 224, 3), "float32", 2)
    save_file(weights, _folder() / "resnet.safetensors")
    np.save(_folder() / "images.npy", images)
    (_folder() / "resnet.onnx").write_bytes(resnet.onnx_graph(weights, images).model())
    run = partial(_array, state=state, threads=setup.threads, dtype="float32")
    peer = Peer("onnxruntime", partial(run, NETWORK_BY_ONNXRUNTIME))
    return Contest(partial(run, NETWORK), lambda: [peer], tolerance=1e-4)


@case
def first_batch(setup: Setup, state: str) -> Contest:
    """A forked DataLoader's worker decodes, crops and normalises 16 photos of 500 x 375."""
    if "fork" not in multiprocessing.get_all_start_methods():
        raise Lacking("this system cannot fork")
    _save_photo("sample.jpg", (500, 375))
    ours, theirs = (
        partial(_array, LOADER.format(transform=transform), state, 1, "float32")
        for transform in (TRANSFORM, TRANSFORM_BY_OPENCV)
    )
    peer = Peer("opencv+numpy", lambda: theirs()[1:], time_once=lambda: float(theirs()[0]))
    return Contest(
        lambda: ours()[1:], lambda: [peer], tolerance=0.02, time_once=lambda: float(ours()[0])
    )


IMPORT = [Case("import megarray", _import)]
CALLS = {state: [_first_call(i, state) for i in range(len(FIRST))] for state in (COLD, WARM)}
PROCESSES = [photo_script, resnet_script, first_batch]
SUITES = {
    "startup": Suite(
        [*IMPORT, *CALLS[WARM], *(make(WARM) for make in PROCESSES)],
        [*CALLS[COLD], *(make(COLD) for make in PROCESSES)],
        [
            Target(worst=1, label="import", only=IMPORT),
            *(Target(worst=1, label=f"{state} calls", only=CALLS[state]) for state in CALLS),
            Target(worst=1 / 1.6, label="warm photo", only=[photo_script(WARM)]),
            Target(worst=1, label="warm resnet", only=[resnet_script(WARM)]),
        ],
    )
}
