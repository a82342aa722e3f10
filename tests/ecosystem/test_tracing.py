"""Under PyTorch's tracers, transforms, modes and subclasses, a call is right or raises."""

import io

import numpy as np
import pytest

import megarray
from megarray.dispatch.cache import forget_calls
from tests.support.calls.warp import shift

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGE, FILTERS = np.arange(48, dtype="f4").reshape(4, 4, 3), np.ones((3, 1, 1, 1), "f4")
X = torch.tensor([[1.0, 0, 1], [0, 1, 2]])


def warp(mat=None, **options):
    return megarray.warp_affine(IMAGE, shift(1) if mat is None else mat, 4, **options)


def levels(x):
    return megarray.QuantizedArray(x.to(torch.int8), megarray.qint8(1))


# Each takes a (2, 3) tensor.
USES = {
    "inp": megarray.sum,
    "named device": lambda x: megarray.sum(x, device="CPU"),
    "image list": lambda x: megarray.warp_affine([x, x], shift(1), 2),
    "quantized": lambda x: megarray.dequantize(levels(x)),
    "packed format": lambda x: megarray.max_pool2d(
        x[:, :2].reshape(1, 1, 1, 1, 4), 1, format="NCHW4"
    ),
    "mat": warp,
    "entry of mat": lambda x: warp([[1, 0, x[0, 2]], [0, 1, 0]]),
    "mat_idx": lambda x: warp(mat_idx=x[0, 1:2].long()),
    "bias": lambda x: megarray.conv2d(FILTERS[:1], FILTERS, x[0]),
    "mean": lambda x: warp(mean=x[0]),
    "entry of mean": lambda x: warp(mean=(x[0, 0], 0, 0)),
    "option": lambda x: megarray.sum(IMAGE, x[0, 0].long()),
    "prepack": lambda x: megarray.matmul(IMAGE[..., :2], megarray.prepack(x)),
    "choose_qtype": lambda x: np.float32(megarray.choose_qtype(x).scale),
    "scale": lambda x: np.float32(megarray.qint8(x.max()).scale),
    "affine": megarray.affine.invert,
}


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def faked(function):
    with FakeTensorMode() as mode:
        return function(mode.from_tensor(X))


TRACERS = {
    "jit.trace": lambda f: torch.jit.trace(f, X, check_trace=False),
    "make_fx": lambda f: make_fx(f)(X),
    "make_fx before dispatch": lambda f: make_fx(f, pre_dispatch=True)(X),
    "make_fx fake": lambda f: make_fx(f, tracing_mode="fake")(X),
    "make_fx symbolic": lambda f: make_fx(f, tracing_mode="symbolic")(X),
    "export": lambda f: torch.export.export(Module(f), (X,), strict=False),
    "onnx": lambda f: torch.onnx.export(Module(f), (X,), io.BytesIO(), dynamo=False),
    "fake mode": faked,
    "functionalize": lambda f: torch.func.functionalize(f)(X),
    "vmap": lambda f: torch.func.vmap(f)(X[None]),
    "grad": lambda f: torch.func.grad(f)(X),
    "jvp": lambda f: torch.func.jvp(f, (X,), (X,)),
}


# These tracers record a custom operator for a call whose first argument is a tensor.
RECORDERS = [name for name in TRACERS if name.startswith(("make_fx", "export", "fake"))]
RECORDED = ["inp", "named device", "image list", "quantized", "packed format"]


@pytest.mark.parametrize("use", RECORDED)
@pytest.mark.parametrize("tracer", RECORDERS)
def test_a_recorded_call_follows_its_input(tracer, use):
    traced = TRACERS[tracer](lambda x: USES[use](x))
    if tracer == "fake mode":
        assert traced.shape == USES[use](X).shape
    else:
        replay = traced.module() if tracer == "export" else traced
        assert torch.equal(replay(X + 2), USES[use](X + 2))


@pytest.mark.parametrize(
    ("tracer", "use"),
    [(t, use) for t in TRACERS for use in USES if t not in RECORDERS or use not in RECORDED],
)
def test_any_other_traced_tensor_is_refused_in_any_argument(tracer, use):
    USES[use](X)  # so that the plan is cached
    with pytest.raises(TypeError, match=r"^[\w.]+: [\w ]+ is a tensor .*call megarray outside"):
        TRACERS[tracer](lambda x: torch.as_tensor(USES[use](x)))


@pytest.mark.parametrize("use", ["inp", "image list", "mat", "entry of mat", "mean", "scale"])
def test_a_symbolic_trace_is_refused(use):
    with pytest.raises(TypeError, match="is a tensor that is being traced"):
        torch.fx.symbolic_trace(Module(USES[use]))


def test_a_functional_tensor_is_refused_after_its_transform_too():
    escaped = []
    torch.func.functionalize(lambda x: escaped.append(x + 1) or x)(X)
    with pytest.raises(TypeError, match=r"sum: inp is a tensor of a torch\.func transform"):
        megarray.sum(escaped[0])


@pytest.mark.parametrize("tracer", ["jit.trace", "make_fx"])
def test_what_needs_no_tensors_values_may_be_traced(tracer):
    def function(x):
        return megarray.to_device(x, "cpu") * torch.from_numpy(megarray.sum(np.ones(3, "f4")))

    assert torch.equal(TRACERS[tracer](function)(X + 1), (X + 1) * 3)


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.functionalize])
@pytest.mark.parametrize("device", [None, "CPU"], ids=["shortcut", "general road"])
def test_a_transform_may_use_the_result_for_a_tensor_that_it_does_not_follow(transform, device):
    assert torch.equal(transform(lambda y: y * megarray.sum(X, device=device))(X + 1), (X + 1) * 5)


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("mode", [Watching, lambda: torch.device("cpu"), torch.inference_mode])
@pytest.mark.parametrize("use", USES)
def test_a_mode_that_records_nothing_changes_nothing(mode, use):
    expected = USES[use](X)
    with mode():
        assert np.array_equal(USES[use](X), expected)


class Doubled(torch.Tensor):
    """Its memory holds half of each value."""

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise AssertionError("megarray is not to ask")


def test_a_subclass_that_defines_its_own_values_is_refused():
    for tensor in (
        torch.Tensor._make_subclass(Doubled, X),
        torch.Tensor._make_wrapper_subclass(Doubled, X.shape),
        torch.masked.masked_tensor(X, X > 0),
    ):
        for use in megarray.sum, megarray.prepack, warp:
            with pytest.raises(TypeError, match=r"is a \w+, whose __torch_dispatch__"):
                use(tensor)


@pytest.mark.slow
@pytest.mark.parametrize("use", USES)
def test_torch_compile_gives_each_input_its_own_result(use):
    torch.compiler.reset()
    forget_calls()
    compiled = torch.compile(lambda x: USES[use](x + 0), backend="aot_eager")
    for x in X, X * torch.tensor([2, 2, 3]):
        assert np.array_equal(compiled(x), USES[use](x))
