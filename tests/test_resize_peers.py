"""resize against Pillow, PyTorch and OpenCV, on a photo."""

from importlib.resources import files

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import megarray
from megarray import YUVImage, affine

PILLOW = {
    "linear": Image.Resampling.BILINEAR,
    "cubic": Image.Resampling.BICUBIC,
    "lanczos3": Image.Resampling.LANCZOS,
}
SHAPES = pytest.mark.parametrize("out_shape", [(37, 59), (200, 700)], ids=str)
pytestmark = pytest.mark.paths("tuned", "generic")


@pytest.fixture(scope="module")
def photo():
    """It is 300 x 451."""
    return np.asarray(Image.open(str(files("skimage") / "data" / "chelsea.png")))


def pillow_on_floats(image, out_shape, interp_mode, box=None):
    planes = (Image.fromarray(plane) for plane in np.float32(image).transpose(2, 0, 1))
    return np.dstack([x.resize(out_shape[::-1], PILLOW[interp_mode], box) for x in planes])


@SHAPES
@pytest.mark.parametrize("interp_mode", PILLOW)
@pytest.mark.parametrize("box", [None, (20.5, 3, 400, 280.25)])
def test_pillow(path, photo, box, interp_mode, out_shape):
    expected = pillow_on_floats(photo, out_shape, interp_mode, box)
    floats = path.call("resize", np.float32(photo), out_shape, interp_mode, boxes=box)
    assert_allclose(floats, expected, atol=1e-3)
    levels = path.call("resize", photo, out_shape, interp_mode, boxes=box)
    assert_allclose(levels, expected.clip(0, 255), atol=0.75)


@pytest.mark.parametrize("interp_mode", ["linear", "cubic"])
def test_the_evaluation_transform_in_one_call(path, photo, interp_mode):
    expected = pillow_on_floats(photo, (128, 192), interp_mode)[8:120, 40:152]
    box = affine.center_box(photo.shape[:2], 128, 112)
    out = path.call(
        "resize", photo, 112, interp_mode, boxes=box, mean=120, std=60, out_format="NCHW"
    )
    assert_allclose(out * 60 + 120, expected.transpose(2, 0, 1), atol=0.3)


@SHAPES
@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("interp_mode", ["linear", "cubic"])
def test_pytorch(path, photo, interp_mode, antialias, out_shape):
    torch = pytest.importorskip("torch")
    batch = np.float32(photo).transpose(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(
        torch.from_numpy(batch).double(), out_shape, mode=f"bi{interp_mode}", antialias=antialias
    )
    out = path.call("resize", batch, out_shape, interp_mode, antialias=antialias, format="NCHW")
    assert_allclose(out, expected, atol=1e-3)


@pytest.mark.parametrize("interp_mode", ["linear", "cubic", "lanczos4", "area"])
def test_opencv(path, photo, interp_mode):
    flag, image = getattr(cv2, f"INTER_{interp_mode.upper()}"), np.float32(photo)
    out = path.call("resize", image, (37, 59), interp_mode, antialias=False)
    assert_allclose(out, cv2.resize(image, (59, 37), interpolation=flag), atol=0.01)


def test_pillows_alpha(path, photo):
    image = np.dstack([photo, photo[::-1, :, 0] // 2 + 128])
    expected = Image.fromarray(image).resize((59, 37), PILLOW["linear"])
    assert_allclose(path.call("resize", image, (37, 59), alpha=True), np.float32(expected), atol=4)


def test_opencvs_blob(path, photo):
    expected = cv2.dnn.blobFromImages([np.float32(photo)], 1 / 58, (59, 37), (9, 8, 7), swapRB=True)
    options = {"antialias": False, "mean": (9, 8, 7), "std": 58, "out_format": "NCHW"}
    out = path.call("resize", [photo[..., ::-1]], (37, 59), **options)
    assert_allclose(out * 58, expected * 58, atol=0.25)


def test_nearest_is_opencvs_exact_one(path, photo):
    expected = cv2.resize(photo, (59, 36), interpolation=cv2.INTER_NEAREST_EXACT)
    assert_array_equal(path.call("resize", photo, (36, 59), "nearest"), expected)


def test_a_video_frame_is_the_photo_that_it_was_made_from(path, photo):
    frame = cv2.cvtColor(photo[:, :450], cv2.COLOR_RGB2YUV_I420)
    image = YUVImage.from_i420(frame, standard="bt601", full_range=False)
    difference = np.float32(path.call("resize", image, 50)) - megarray.resize(photo[:, :450], 50)
    assert np.abs(difference).mean() < 0.7
