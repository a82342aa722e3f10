"""A frozen model as its user sees it."""

import copy
import doctest
import os
import pickle
import subprocess
import sys
import warnings
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import megarray
from megarray.cpu.runtime import launch, team
from megarray.torch import batches, freeze, steps, threads
from tests.ecosystem.freezing import (
    Model,
    assert_close,
    calls,
    chain,
    checked,
    conv,
    images,
    in_float64,
)

Pair = namedtuple("Pair", "first second")


@pytest.fixture(autouse=True)
def seeded_without_kernels():
    with torch.random.fork_rng([]), megarray.config_context(kernels=False):
        torch.manual_seed(0)
        yield


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with megarray.config_context(kernels=True, threads=2):
        yield
    torch.set_num_threads(before)


def block():
    return chain(conv(), nn.BatchNorm2d(4), nn.ReLU(True), nn.GroupNorm(2, 4))


def gated(m, x):
    y = m.a(x).relu()
    return torch.cat([y * m.b(y.mean((2, 3), keepdim=True)).sigmoid()] * 2, 1)


def test_importing_megarray_does_not_import_pytorch():
    code = "import sys, megarray; assert not {'torch', 'megarray.torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_example_in_the_docstring():
    (example,) = doctest.DocTestFinder().find(freeze)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("example", [1, 3])
def test_any_batch_size_and_image_size_work(example):
    frozen = freeze(model := block(), images(example))
    for x in images(1), images(2), images(7), torch.randn(1, 4, 9, 5), torch.randn(3, 4, 2, 11):
        assert_close(frozen(x), in_float64(model, x))


@pytest.mark.parametrize("example", [1, 2])
def test_code_that_tells_one_sample_from_several_is_followed(example):
    def squeezing(m, x):
        y = m.a(x).mean((2, 3), keepdim=True).squeeze()
        return -y[None] if y.dim() == 1 else y

    frozen = freeze(model := Model(squeezing, a=conv()), images(example))
    for x in images(1), images(5):
        assert_close(frozen(x), in_float64(model, x))


def test_sizes_that_the_trace_does_not_hold_for_are_refused():
    model = Model(lambda m, x: m.a(x) if x.shape[2] % 2 == 0 and len(x) < 9 else x, a=conv())
    frozen = checked(model, images())
    assert_close(frozen(x := images(2, 6)), in_float64(model, x))
    for x in images(2, 5), images(9), torch.ones(2, 3, 4, 4):
        with pytest.raises(ValueError, match=r"shape \(2, 4, 4, 4\) does not hold for"):
            frozen(x)


def test_nested_and_keyword_arguments_and_results():
    def nested(m, pair, *, scale, extra, absent=None):
        first = m.a(pair[0]) * scale
        return {"pair": Pair(first, [first, pair[1] - extra["y"]]), "none": absent, "n": len(first)}

    def arguments(batch):
        return {"scale": 2.0, "absent": None, "extra": {"y": images(batch)}}

    model, x = Model(nested, a=conv()), images()
    frozen = checked(model, (x, x), **arguments(2))
    pair, kwargs = (images(1), images(1)), dict(reversed(arguments(1).items()))
    assert_close(frozen(pair, **kwargs), in_float64(model, pair, **kwargs))
    with pytest.raises(ValueError, match=r"was frozen as 2\.0, got 3\.0"):
        frozen(pair, **kwargs | {"scale": 3.0})
    with pytest.raises(TypeError, match="must be arranged as the example's"):
        frozen(pair)


def test_the_model_is_neither_changed_nor_shared():
    def counting(m, x):
        m.count += 1
        return m.body(x)

    model, x = Model(counting, body=block(), count=0), images()
    state, expected = copy.deepcopy(model.state_dict()), in_float64(model, x)
    frozen = freeze(model, x)
    assert model.count == 0
    for name, value in model.state_dict().items():
        assert torch.equal(value, state[name])
        value.zero_()
    assert_close(frozen(x), expected)


def test_results_belong_to_the_caller():
    model = Model(lambda m, x: (m.a(x), m.a.bias, m.a.bias.expand(len(x), 4)), a=conv())
    frozen, x = freeze(model, images()), images()
    first = frozen(x)
    for result in frozen(images()):
        result.zero_()
    assert_close(first, in_float64(model, x))
    assert_close(frozen(x), in_float64(model, x))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_result_has_the_layout_that_the_example_gave(layout):
    x = images().contiguous(memory_format=layout)
    frozen = freeze(model := chain(conv()), x)
    assert frozen(x).is_contiguous(memory_format=layout)
    strided = images(size=8)[:, :, ::2, 1::2].transpose(1, 2)
    assert_close(frozen(strided), in_float64(model, strided))


def test_an_input_is_written_only_by_a_call_and_as_the_model_would():
    model, x = chain(nn.ReLU(True), conv()), images()
    original, expected = x.clone(), in_float64(model, x)
    frozen = freeze(model, x)
    assert torch.equal(x, original)
    assert_close(frozen(x), expected)
    assert torch.equal(x, original.relu())


def test_hooks_are_traced():
    model = block()
    model[0].register_forward_hook(lambda module, inputs, output: output.abs())
    model.register_forward_pre_hook(lambda module, inputs: (inputs[0] + 1,))
    model.register_forward_hook(lambda module, inputs, output: -output)
    checked(model, images())


def test_equal_weights_are_kept_once():
    frozen = freeze(chain(shared := conv(bias=False), shared), images())
    kept = [x for variant in frozen._variants for x in variant.program.constants.values()]
    assert len(kept) == 4 and len(set(map(id, kept))) == 1


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float16, 3e-3), (torch.bfloat16, 2e-2)]
)
def test_other_float_types_stay_as_they_are(dtype, tolerance):
    model, x = Model(gated, a=conv(), b=conv(1)).to(dtype), images(1).to(dtype)
    frozen = freeze(model, x)
    assert calls(frozen) == {"conv2d": 2, "mean": 1, "elementwise": 1, "concatenate": 1}
    assert frozen(x).dtype == dtype
    assert_close(frozen(x), in_float64(model, x), tolerance)


def test_copies_and_pickles_give_the_same_results():
    frozen, x = freeze(Model(lambda m, x: {"y": m.a(x)}, a=block()), images()), images(1)
    with warnings.catch_warnings(action="error"):
        copies = copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen))
    for other in copies:
        assert_close(other(x), frozen(x), 0)


def test_the_modes_of_pytorch_make_no_difference():
    model, x = Model(lambda m, x: m.a(x @ x), a=conv()), images()
    with torch.inference_mode(), torch.autocast("cpu"):
        frozen = freeze(model, x.clone())
        inside = frozen(x.clone().requires_grad_())
    assert_close(inside, in_float64(model, x))
    assert_close(frozen.train().double()(x), inside, 0)


def test_a_large_batch_is_cut_only_where_samples_do_not_mix(monkeypatch):
    monkeypatch.setattr(batches, "PIECE_BYTES", 2 * images(1).nbytes)
    x = images(5)
    for function, pieces in [
        (lambda m, x: m.a(x).abs() * x, 3),
        (lambda m, x: m.a(x) - x.mean(0), 1),
        (lambda m, x: m.a(x).softmax(0), 1),
        (lambda m, x: m.a(x) / x.shape[0], 1),
        (lambda m, x: nn.functional.batch_norm(x, None, None, training=True), 1),
    ]:
        frozen = checked(Model(function, a=conv(1)), x)
        assert batches.piece_count(frozen._variants[0].piece_elements, x) == pieces


def test_kernels_run_on_the_threads_of_pytorch_and_callers_may_overlap(two_threads, monkeypatch):
    monkeypatch.setattr(steps, "LARGE", 0)
    model = Model(gated, a=nn.Conv2d(32, 32, 1), b=nn.Conv2d(32, 32, 1))
    inputs = list(torch.randn(4, 2, 32, 64, 64))
    frozen, jobs = freeze(model, inputs[0]), []
    monkeypatch.setattr(launch, "borrowed_team", lambda x: jobs.append(x) or team.borrowed_team(x))
    results = [frozen(x) for x in inputs]
    assert bool(jobs) == (threads.pytorch_team() is not None) == (sys.platform == "linux")
    assert_close(results, [in_float64(model, x) for x in inputs])
    with megarray.config_context(threads=1):
        assert_close(frozen(inputs[0]), results[0], 0)

    def call(x):
        with megarray.config_context(threads=2):
            return frozen(x)

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(call, inputs * 4)), results * 4, 0)


def test_a_smaller_team_or_a_forked_one_is_not_borrowed(two_threads, monkeypatch):
    with megarray.config_context(threads=3):
        assert threads.pytorch_team() is None
    monkeypatch.setattr(threads, "_IMPORTED_BY", os.getppid())
    assert threads.pytorch_team() is None


def test_models_that_cannot_be_frozen_say_why():
    partly = block()
    partly[1].train()
    stateful = Model(lambda m, x: x + m.total.add_(1), total=nn.Buffer(torch.zeros(())))
    for model, message in [
        (block().train(), "model is in training mode"),
        (partly, r"model\.1 is in training mode"),
        (block().to("meta"), r"model\.0\.weight is on meta"),
        (nn.LazyConv2d(4, 1).eval(), "is not initialised"),
        (Model(lambda m, x: x if x.sum() > 0 else -x), "control flow depends on the values"),
        (Model(lambda m, x: torch.from_numpy(x.numpy())), "model cannot be traced"),
        (stateful, "it changes model.total"),
    ]:
        with pytest.raises(ValueError, match=f"^freeze: .*{message}"):
            freeze(model, images())
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module"):
        freeze(torch.relu, images())
    with pytest.raises(TypeError, match="example_inputs must hold a tensor"):
        freeze(block())
    with pytest.raises(TypeError, match=r"input 0 must be a tensor.*got ndarray"):
        freeze(block(), images().numpy())


@pytest.mark.filterwarnings("ignore")
def test_inputs_that_cannot_be_taken_say_why():
    frozen = freeze(block(), images().requires_grad_())
    for x in images().double(), images()[0], images().numpy():
        with pytest.raises(TypeError, match=r"input 0 must be a torch\.float32 tensor with 4 axes"):
            frozen(x)
    with pytest.raises(ValueError, match="must be a dense tensor on the CPU"):
        frozen(images().to("meta"))
    with pytest.raises(ValueError, match="input 0 requires grad"):
        frozen(images().requires_grad_())
    with pytest.raises(TypeError, match="is being traced"):
        torch.jit.trace(frozen, images())
    with pytest.raises(TypeError, match="is being traced"):
        torch.export.export(frozen, (images(),))


@pytest.mark.slow
def test_a_frozen_model_runs_inside_a_compiled_one():
    frozen, x = freeze(model := block(), images()), images()
    compiled = torch.compile(lambda x: frozen(x * 2) + 1, backend="eager")
    assert_close(compiled(x), in_float64(model, x * 2) + 1)


@pytest.mark.slow
def test_both_branches_of_a_cond_are_kept():
    def branching(m, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.a(x),))

    frozen, x = freeze(model := Model(branching, a=conv()), images()), images()
    for own in frozen, pickle.loads(pickle.dumps(frozen)):
        assert_close(
            [own(x.abs()), own(-x.abs())], [model.a(x.abs()).sin(), model.a(-x.abs()).cos()]
        )
