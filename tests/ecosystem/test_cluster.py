"""Dask's distributed scheduler, with two worker processes on loopback."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import megarray
from megarray import config
from megarray.dispatch import backends
from tests.ecosystem import slides
from tests.ecosystem.dask_path import DaskPath, da, dask
from tests.support.calls import case, cases_of
from tests.support.compare import assert_matches

distributed = pytest.importorskip("distributed", reason="Dask's distributed is not installed")

EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_statistics.py"
PYRAMID = EXAMPLE.with_name("dask_pyramid.py")
QUICK = ("crops", "conv_quantized", "matmul_quantized", "reduce_quantized", "dct")
selections = []  # in a worker: (process, kernel, threads) for each chunk


def record_selections():
    select = backends.select

    def recording(plan, place, threads, kernels):
        kernel = select(plan, place, threads, kernels)

        def write(*operands):
            selections.append((os.getpid(), kernel.name, threads))
            kernel.write(*operands)

        return kernel._replace(write=write)

    backends.select = recording


def take_selections():
    return [selections.pop() for _ in range(len(selections))]


def selected_since_last_asked(client):
    return {entry for entries in client.run(take_selections).values() for entry in entries}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with distributed.Client(n_workers=2, threads_per_worker=1, **options) as client:
        client.run(record_selections)
        yield client


@pytest.mark.parametrize(
    "name",
    [n if n.startswith(QUICK) else pytest.param(n, marks=pytest.mark.slow) for n in cases_of(1)],
)
def test_every_family_runs_on_the_cluster(client, name):
    path = DaskPath(scheduler=client)
    path.download = lambda x: np.asarray(x.compute(scheduler=client))
    case(name).check(path)


def test_both_workers_run_tuned_kernels_under_the_callers_settings(client, rng):
    images = rng.random((16, 3, 16, 16), "float32")
    weight = megarray.prepack(rng.random((4, 3, 3, 3), "float32"))

    def layers(x):
        return megarray.conv2d(megarray.warp_affine(x, np.eye(2, 3), 12, format="NCHW"), weight)

    (own_threads,) = {settings.threads for settings in client.run(config.current).values()}
    for settings, backend in ({}, "cpu"), ({"threads": 7}, "cpu"), ({"kernels": False}, "generic"):
        selected_since_last_asked(client)
        with megarray.config_context(**settings):
            result = layers(da.from_array(images, (1, 3, 16, 16)))
        assert_matches(result.compute(scheduler=client), layers(images), rtol=1e-4)
        processes, kernels, counts = map(set, zip(*selected_since_last_asked(client), strict=True))
        assert len(processes - {os.getpid()}) == 2
        assert f"{backend}.warp" in kernels
        assert counts == {settings.get("threads", own_threads)}


def assert_statistics_of_noise(found):
    brightest = np.array([255, 127, 63]) / 255
    np.testing.assert_allclose(found["mean"], brightest / 2, rtol=0.01)
    np.testing.assert_allclose(found["max"], brightest, rtol=0.01)
    # Bilinear weights at random offsets keep two thirds of white noise's deviation.
    np.testing.assert_allclose(found["std"], brightest / 12**0.5 * 2 / 3, rtol=0.05)


def test_the_examples_graph_gives_the_statistics_of_its_noise(client):
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    results = example.statistics(example.turned(example.made_up_images(20)))
    assert_statistics_of_noise(*dask.compute(results, scheduler=client))


@pytest.mark.slow
def test_the_example_gets_through_more_than_its_workers_can_hold():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "take 5.86 GiB; two workers may use 572.20 MiB each" in done.stdout
    assert "100% Completed" in done.stdout
    assert "memory budget" not in done.stderr  # no worker was restarted
    rows = re.findall(r"^(mean|std|min|max) +(.*)$", done.stdout, re.MULTILINE)
    assert_statistics_of_noise({name: np.array(numbers.split(), float) for name, numbers in rows})


def test_tiles_and_the_survey_of_a_map_run_on_the_cluster(client, rng):
    image, map_xy = slides.pattern(range(90), range(80)), rng.uniform(-9, 99, (20, 20, 2))
    calls = (
        lambda x, put: megarray.remap(x, put(map_xy, 10), "wrap", interp_mode="nearest"),
        lambda x, put: megarray.resize(x, 2, out_dtype="float32"),
    )
    for call in calls:
        with dask.config.set({"array.chunk-size": 6000, "scheduler": client}):
            result = call(da.from_array(image, 40).persist(), da.from_array).compute()
        assert_matches(result, call(image, lambda x, _: x), atol=1e-3)


def test_the_pyramid_example_saves_the_levels_of_one_array(client, tmp_path):
    images = pytest.importorskip("PIL.Image")
    example = SimpleNamespace(**runpy.run_path(str(PYRAMID)))
    slide = example.made_up_slide(1100, chunk=400)
    levels = example.pyramid(slide, 30)
    files = [example.saved(level, tmp_path / str(i)) for i, level in enumerate(levels)]
    whole, last, sizes = dask.compute(slide, levels[-1], files, scheduler=client)
    assert [own.size for own in sizes] == [9, 4, 1] and len(list(tmp_path.glob("*/*.jpg"))) == 14
    assert abs(last.astype(int) - example.pyramid(whole, 30)[-1]).max() <= 1
    assert abs(last.astype(int) - np.asarray(images.open(tmp_path / "2" / "0_0.jpg"))).mean() < 5


@pytest.mark.slow
def test_the_pyramid_example_runs_as_a_script(tmp_path):
    command = [sys.executable, PYRAMID, "--side", "3000", "--output", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "100% Completed" in done.stdout and "level 3: 375 x 375, 1 tiles" in done.stdout
    assert len(list(tmp_path.glob("0/*.jpg"))) == 9
