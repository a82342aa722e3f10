"""The examples, run as their users run them."""

import contextlib
import importlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

import megarray
from tests.support.process import run_python

CLEAR_PHOTOS = {"chelsea.png": "cat", "coffee.png": "espresso", "motorcycle_left.png": "moped"}
REAL_PHOTOS = [
    *CLEAR_PHOTOS,
    "astronaut.png",
    "camera.png",
    "coins.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "retina.jpg",
    "rocket.jpg",
]


@pytest.fixture
def example(monkeypatch):
    """Imports a script of examples/ with its folder on the path, as running it does."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module


@pytest.fixture
def classify(example):
    pytest.importorskip("torch")
    return example("classify")


def test_every_kind_of_file_reads_as_the_same_picture(example, rng, tmp_path):
    grey = rng.integers(0, 256, (6, 9), np.uint8)
    grey[0] = 255
    picture = Image.fromarray(grey)
    see_through = np.stack([grey, np.full_like(grey, 255)], axis=-1)
    see_through[0] = 0
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    variants = {
        "grey.png": (picture, {}),
        "rgb.bmp": (picture.convert("RGB"), {}),
        "palette.gif": (picture.convert("P"), {}),
        "cmyk.tif": (picture.convert("CMYK"), {}),
        "alpha.png": (Image.fromarray(see_through).convert("RGBA"), {}),
        "deep.png": (Image.fromarray(grey * np.uint16(257)), {}),
        "deep.pgm": (Image.fromarray(grey * np.uint16(257)), {}),
        "big-endian.tif": (Image.fromarray((grey * np.uint16(257)).astype(">u2")), {}),
        "float.tif": (Image.fromarray(grey / np.float32(255)), {}),
        "turned.png": (Image.fromarray(np.rot90(grey)), {"exif": turned}),
        "turned.tif": (Image.fromarray(np.rot90(grey)), {"exif": turned}),
    }
    for name, (image, options) in variants.items():
        image.save(tmp_path / name, **options)
        actual = example("photos").read(tmp_path / name)
        assert_array_equal(actual, np.stack([grey] * 3, axis=-1), name, strict=True)


@pytest.mark.parametrize("shape", [(300, 451), (1500, 1001), (100, 60)])
def test_fit_matches_pillows_antialiased_central_crop(example, shape):
    photos = example("photos")
    photo = Image.open(photos.sample("chelsea.png")).resize(shape[::-1])
    h, w = shape
    half = min(shape) / 2
    box = (w / 2 - half, h / 2 - half, w / 2 + half, h / 2 + half)
    expected = np.asarray(photo.resize((96, 96), box=box), float)
    assert abs(photos.fit(np.asarray(photo), (96, 96))[0] - expected).max() <= 2


@pytest.mark.parametrize("size", [None, (1, 1), (3000, 5), (301, 777)])
def test_demo_draws_every_family(example, tmp_path, capsys, size):
    demo, arguments = example("demo"), ["--output", str(tmp_path / "sheet.png")]
    if size:
        Image.new("RGB", size, (200, 90, 30)).save(tmp_path / "plain.png")
        arguments.append(str(tmp_path / "plain.png"))
    demo.main(arguments)
    printed = capsys.readouterr().out
    for family in ("resize", "warp_affine", "conv2d", "matmul", "reduce", "dct_channel_select"):
        assert f"\n{family} " in printed
    top_row = np.asarray(Image.open(tmp_path / "sheet.png"))[demo.GAP + 50]
    photo, warped = (top_row[demo.GAP + i * (demo.SIDE + demo.GAP) :][: demo.SIDE] for i in (0, 1))
    if size:
        assert (photo == (200, 90, 30)).all() and (warped == photo).all()
    else:
        assert photo.std() > 20 and abs(warped - photo.astype(int)).mean() > 10


@pytest.mark.parametrize(
    ("name", "message"),
    [("none.png", "No such file"), ("text.png", "not an image"), ("cut.png", "truncated")],
)
def test_demo_explains_an_unreadable_file(example, tmp_path, name, message):
    (tmp_path / "text.png").write_text("hello")
    (tmp_path / "cut.png").write_bytes(example("photos").sample("coffee.png").read_bytes()[:9000])
    with pytest.raises(SystemExit, match=f"cannot read .*{name}: .*{message}"):
        example("demo").main([str(tmp_path / name), "--output", str(tmp_path / "sheet.png")])
    assert not (tmp_path / "sheet.png").exists()


def test_demo_never_overwrites_the_photo(example, tmp_path):
    path = tmp_path / "photo.png"
    Image.new("RGB", (4, 4)).save(path)
    with pytest.raises(SystemExit, match="would overwrite"):
        example("demo").main([str(path), "--output", str(path)])
    assert Image.open(path).size == (4, 4)


def torch_logits(state, images):
    """ResNet-18 as published, with its batch norms in place."""
    import torch
    from torch.nn import functional

    p = {name: torch.tensor(values) for name, values in state.items()}

    def conv(x, name, norm, stride, padding):
        x = functional.conv2d(x, p[f"{name}.weight"], None, stride, padding)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(p[f"{norm}.{part}"] for part in parts))

    x = torch.tensor(images).permute(0, 3, 1, 2)
    x = functional.max_pool2d(conv(x, "conv1", "bn1", 2, 3).relu(), 3, 2, 1)
    for stage, block in np.ndindex(4, 2):
        at, stride = f"layer{stage + 1}.{block}.", 2 if stage and not block else 1
        y = conv(x, at + "conv1", at + "bn1", stride, 1).relu()
        y = conv(y, at + "conv2", at + "bn2", 1, 1)
        x = (
            y + (conv(x, at + "downsample.0", at + "downsample.1", 2, 0) if stride > 1 else x)
        ).relu()
    return functional.linear(x.mean((2, 3)), p["fc.weight"], p["fc.bias"]).numpy()


def test_random_network_matches_pytorch_in_float32_and_nearly_in_int8(classify, example, rng):
    resnet = example("resnet")
    state, images = resnet.random_state(rng), rng.normal(size=(2, 64, 80, 3)).astype(np.float32)
    expected = torch_logits(state, images)
    assert_allclose(resnet.ResNet18(state)(images), expected, atol=1e-3)

    network = resnet.ResNet18(state, images)
    levels = megarray.quantize(images, network.input_type)
    assert resnet.features(network.convs, levels).values.dtype == np.uint8
    assert np.linalg.norm(network(levels) - expected) < 0.05 * np.linalg.norm(expected)


def test_int8_keeps_the_bias_of_a_filter_that_is_nearly_zero(example, rng):
    resnet = example("resnet")
    state, images = resnet.random_state(rng), rng.normal(size=(1, 32, 32, 3)).astype(np.float32)
    state["bn1.weight"][:2], state["bn1.bias"][:2] = (1e-8, 0), 2
    input_type, convs = resnet.quantize(dict(resnet.fold_batch_norm(state)), images)
    out = convs["conv1"](megarray.quantize(images, input_type))
    assert_allclose(megarray.dequantize(out)[..., :2], 2, atol=out.qtype.scale / 2)


def test_classify_runs_from_a_folder(classify, example, rng, tmp_path, capsys):
    from safetensors.numpy import save_file

    state, photo = example("resnet").random_state(rng), example("photos").sample("coffee.png")
    arguments = [str(photo), "--model", str(tmp_path), "--labels", str(tmp_path)]
    save_file({"fc.bias": state["fc.bias"]}, tmp_path / "model.safetensors")
    with pytest.raises(SystemExit, match="not a ResNet-18"):
        classify.main(arguments)

    save_file(state, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"id2label": {"1": "c1"}}')
    with pytest.raises(SystemExit, match=r"config\.json must .* every class from 0"):
        classify.main(arguments)

    (tmp_path / "config.json").write_text(
        json.dumps({"id2label": {i: f"c{i}" for i in range(1000)}})
    )
    classify.main(arguments)
    best = np.argsort(-torch_logits(state, classify.prepare(photo))[0])[:5]
    labels = [line.split()[-1] for line in capsys.readouterr().out.splitlines()[1:]]
    assert labels == [f"c{index}" for index in best]


@pytest.mark.download
def test_trained_logits_match_pytorch_on_real_photos(classify, example):
    state = classify.load_file(classify.fetch(classify.MODEL, "model.safetensors"))
    images = np.concatenate([classify.prepare(example("photos").sample(n)) for n in CLEAR_PHOTOS])
    network = classify.load_network(classify.MODEL, int8=False, device="cpu")
    assert_allclose(network(images), torch_logits(state, images), atol=1e-3, rtol=0)


def evaluation_transform(photo, as_floats):
    """Pillow's cubic resize to a shorter side of 235, and then the central 224 x 224."""
    h, w = (235 * side // min(photo.shape[:2]) for side in photo.shape[:2])
    parts = np.float32(photo).transpose(2, 0, 1) if as_floats else [photo]
    resized = np.dstack(
        [Image.fromarray(x).resize((w, h), Image.Resampling.BICUBIC) for x in parts]
    )
    return resized[round((h - 224) / 2) :, round((w - 224) / 2) :][:224, :224]


@pytest.mark.parametrize("name", ["chelsea.png", "retina.jpg", "page.png"])
def test_the_evaluation_transform_is_pillows_on_floats(classify, example, name):
    photos = example("photos")
    levels = classify.prepare(photos.sample(name))[0] * photos.STD + photos.MEAN
    expected = evaluation_transform(photos.read(photos.sample(name)), as_floats=True)
    assert_allclose(levels, expected, atol=0.3, rtol=0)


@pytest.mark.download
def test_the_top_class_is_the_one_that_pillows_transform_gives(classify, example):
    photos = example("photos")
    network = classify.load_network(classify.MODEL, int8=False, device="cpu")
    for path in map(photos.sample, REAL_PHOTOS):
        levels = evaluation_transform(photos.read(path), as_floats=False)
        expected = network(np.float32((levels[None] - np.array(photos.MEAN)) / photos.STD))
        assert network(classify.prepare(path)).argmax() == expected.argmax(), path


@pytest.mark.download
def test_int8_gives_the_float_networks_top_label(classify, example, capsys):
    def top_labels(*options):
        classify.main([*(str(example("photos").sample(name)) for name in CLEAR_PHOTOS), *options])
        return [line.partition("%  ")[2] for line in capsys.readouterr().out.splitlines()[1::6]]

    in_float = top_labels()
    assert all(word in label for word, label in zip(CLEAR_PHOTOS.values(), in_float, strict=True))
    assert top_labels("--int8") == in_float


@pytest.fixture
def augment(example):
    pytest.importorskip("torch").manual_seed(0)
    return example("augment")


def installed_pipelines(augment, side):
    pipelines = [augment.LIBRARIES["megarray"](side)]
    for make in list(augment.LIBRARIES.values())[1:]:
        with contextlib.suppress(ImportError, RuntimeError):
            pipelines.append(make(side))
    return pipelines


def test_masks_and_boxes_follow_their_images_in_each_installed_library(augment):
    samples = [augment.annotated(np.zeros((*size, 3), "uint8")) for size in [(90, 140), (201, 160)]]
    for sample in samples:
        sample.image[:] = 60 * sample.mask[..., None]
    for collate in installed_pipelines(augment, 64):
        images, masks, boxes, labels = collate(samples * 20)
        assert images.shape == (40, 3, 64, 64) and masks.shape == (40, 64, 64)
        levels = images.numpy().transpose(0, 2, 3, 1) * augment.STD + augment.MEAN
        assert (abs(levels - 60 * masks.numpy()[..., None]) < 1).mean() > 0.85
        flips = set()
        for mask, own_boxes, own_labels in zip(masks.numpy(), boxes, labels, strict=True):
            found = dict(zip(own_labels.tolist(), own_boxes.tolist(), strict=True))
            for label in range(1, 5):
                y, x = np.nonzero(mask == label)
                if x.size and min(np.ptp(x), np.ptp(y)) > 2:
                    drawn = x.min(), y.min(), x.max() + 1, y.max() + 1
                    assert_allclose(found[label], drawn, atol=1)
            if {1, 2} <= found.keys():
                flips.add(found[1][0] > found[2][0])
        assert flips == {False, True}


@pytest.mark.parametrize("workers", [[], pytest.param(["--workers", "2"], marks=pytest.mark.slow)])
def test_augment_prints_a_line_for_each_library(augment, tmp_path, workers):
    Image.new("RGB", (50, 40)).save(photo := tmp_path / "photo.png")
    arguments = [str(photo), "--images", "10", "--batch", "4", "--side", "16", *workers]
    code = f"import sys; sys.path.append({str(Path(augment.__file__).parent)!r}); import augment; "
    lines = run_python(f"{code}augment.main({arguments})").splitlines()
    assert re.fullmatch(r"megarray +[1-9]\d* images/s", lines[0])
    for name, line in zip(augment.LIBRARIES, lines, strict=True):
        assert re.fullmatch(rf"{name} +(\d+ images/s|skipped: .*)", line)


def test_augment_explains_an_unreadable_file(augment, tmp_path):
    with pytest.raises(SystemExit, match=r"cannot read .*none\.png"):
        augment.main([str(tmp_path / "none.png")])


@pytest.fixture
def train_digits(example):
    pytest.importorskip("sklearn")
    return example("train_digits")


def test_the_digit_network_learns(train_digits, pytestconfig, capsys):
    assert train_digits.main(["--epochs", "5", "--device", pytestconfig.getoption("device")]) > 0.95
    assert "epoch 5" in capsys.readouterr().out


def test_the_digit_networks_gradients_are_the_slopes_of_its_loss(train_digits, rng):
    parameters = [x.astype("float64") for x in train_digits.initial_parameters(rng)]
    images, targets = rng.random((3, 8, 8, 1)), np.eye(10)[[1, 5, 7], None, None]
    direction = [1e-7 * rng.standard_normal(x.shape) for x in parameters]

    def loss(sign):
        moved = [x + sign * step for x, step in zip(parameters, direction, strict=True)]
        scores = train_digits.forward(moved, images)[-1]
        return np.mean(np.log(np.exp(scores).sum(3)) - (scores * targets).sum(3))

    slope = sum(map(np.vdot, train_digits.gradients(parameters, images, targets), direction))
    assert_allclose(slope, (loss(1) - loss(-1)) / 2, rtol=1e-5)
