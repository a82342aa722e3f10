"""Which calls `freeze` fuses, and that the rest keep their meaning. A star marks PyTorch's."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import megarray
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


@pytest.fixture(autouse=True)
def seeded_without_kernels(monkeypatch):
    """The graph is under test here. Compiling and a second trace would be most of the cost."""
    monkeypatch.setattr("megarray.torch.frozen._other_batches", lambda tensors: ())
    with torch.random.fork_rng([]), megarray.config_context(kernels=False):
        torch.manual_seed(0)
        yield


def model_of(function):
    return Model(
        function,
        a=conv(),
        b=conv(1, bias=False),
        valid=conv(padding=0),
        norm=nn.BatchNorm2d(4, eps=0.1),
        plain_norm=nn.BatchNorm2d(4, affine=False),
        batch_norm=nn.BatchNorm2d(4, track_running_stats=False),
        linear=nn.Linear(4, 4),
        gamma=nn.Parameter(torch.empty(4)),
        matrix=nn.Parameter(torch.randn(4, 4)),
    )


def convnext_block(m, x):
    inner = m.linear(m.a(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    return (inner * m.gamma.reshape(1, -1, 1, 1) + x).permute(0, 2, 3, 1).relu()


def squeeze_excite(m, x):
    y = m.a(x)
    return y * m.b(y.mean((2, 3), keepdim=True)).sigmoid()


def gate_with_a_later_user(m, x):
    y = m.a(x)
    return y * m.b(F.adaptive_avg_pool2d(y, 1)), y


def gate_with_an_earlier_view(m, x):
    y = m.a(x)
    return y[:, :2], y * m.b(x)


def in_place(m, x):
    y = m.norm(m.a(x))
    y += x
    return F.dropout(y.relu_(), training=False)


def write_through_a_view(m, x):
    y = m.norm(m.a(x))
    y[:, :2].relu_()
    return m.b(y)


def write_under_a_view(m, x):
    view = (y := m.a(x)).flatten(2)
    y.relu_()
    return view


def write_through_dropout(m, x):
    y = m.a(x)
    return F.dropout(y, training=False).relu_(), F.dropout(y + 1, training=False)


def write_to_a_private_view(m, x):
    return m.a(x)[:, :4, :].permute(0, 2, 3, 1).relu_()


def write_after_a_use(m, x):
    z = m.b(y := m.a(x))
    return y.relu_(), z


def without_grad(m, x):
    with torch.no_grad():
        return m.a(x).relu()


CONV, TWO = {"conv2d": 1}, {"conv2d": 2}
CASES = {
    "block": (lambda m, x: F.relu(x + m.norm(m.a(x))), CONV),
    "two norms": (lambda m, x: m.plain_norm(m.norm(m.b(x))), CONV),
    "two branches": (lambda m, x: (m.norm(m.a(x)) + m.b(x)).relu(), TWO),
    "shared conv": (lambda m, x: m.plain_norm(m.a(m.norm(m.a(x)))), TWO),
    "constants": (lambda m, x: torch.sub(m.a(x) * 3 / m.gamma[:, None, None], 2, alpha=3), CONV),
    "constant first": (lambda m, x: torch.sub(m.gamma.view(4, 1, 1), m.a(x), alpha=2), CONV),
    "standardised": (lambda m, x: F.conv2d(x, F.normalize(m.a.weight), padding="same"), CONV),
    "convnext": (convnext_block, {"conv2d": 1, "matmul": 1}),
    "matrix": (lambda m, x: F.gelu(x @ m.matrix + m.gamma + x), {"matmul": 1}),
    "lone norm": (lambda m, x: m.norm(m.a(x).relu()).relu(), TWO),
    "norm after residual": (lambda m, x: m.norm(m.a(x) + x), TWO),
    "norm across a linear": (lambda m, x: m.norm(m.linear(x)), {"matmul": 1, "conv2d": 1}),
    "pad": (lambda m, x: m.valid(F.pad(x, (0, 1, 2, 3))), CONV),
    "pad with two users": (lambda m, x: (m.valid(y := F.pad(x, (2, 1))), y), {**CONV, "pad*": 1}),
    "pad with a value": (lambda m, x: m.valid(F.pad(x, (1, 1), value=2)), {**CONV, "pad*": 1}),
    "crop": (lambda m, x: m.valid(F.pad(x, (-1, 1))), {**CONV, "pad*": 1}),
    "pad of channels": (lambda m, x: m.valid(F.pad(x, (0, 0, 0, 0, 1, -1))), {**CONV, "pad*": 1}),
    "two users": (lambda m, x: (m.norm(y := m.a(x)), y), TWO),
    "doubled": (lambda m, x: (y := m.a(x)) + y, {**CONV, "elementwise": 1}),
    "alpha": (lambda m, x: torch.add(x, m.a(x), alpha=2), {**CONV, "add*": 1}),
    "scale of columns": (lambda m, x: m.a(x) * m.gamma, {**CONV, "mul*": 1}),
    "divisor": (lambda m, x: m.gamma[:, None, None] / m.a(x).sigmoid(), {**CONV, "div*": 1}),
    "broadcast": (lambda m, x: m.a(x) + x[:, :1], {**CONV, "slice*": 1, "add*": 1}),
    "residual last": (lambda m, x: m.a(x).relu() + x, {**CONV, "add*": 1}),
    "two activations": (lambda m, x: m.a(x).tanh().sigmoid(), {**CONV, "sigmoid*": 1}),
    "tanh gelu": (lambda m, x: F.gelu(m.a(x), approximate="tanh"), {**CONV, "gelu*": 1}),
    "batch statistics": (lambda m, x: m.batch_norm(m.a(x)), {**CONV, "batch_norm*": 1}),
    "squeeze-excite": (squeeze_excite, {**TWO, "mean": 1, "elementwise": 1}),
    "gate with a later user": (gate_with_a_later_user, None),
    "gate with an earlier view": (gate_with_an_earlier_view, None),
    "head": (
        lambda m, x: m.linear(F.adaptive_avg_pool2d(m.a(x), 1).flatten(1)),
        {**CONV, "mean": 1, "flatten": 1, "matmul": 1},
    ),
    "joins": (
        lambda m, x: [torch.cat([y := m.a(x), y], axis) for axis in (0, 1, -1)],
        {"conv2d": 3, "concatenate": 3},
    ),
    "in place": (in_place, CONV),
    "write through a view": (write_through_a_view, None),
    "write under a view": (write_under_a_view, None),
    "write through dropout": (write_through_dropout, None),
    "write to a private view": (write_to_a_private_view, CONV),
    "write after a use": (write_after_a_use, {**TWO, "relu*": 1}),
    "without grad": (without_grad, CONV),
    "view": (lambda m, x: m.a(x).contiguous().view(-1, 64), {**CONV, "reshape*": 1}),
    "strides": (lambda m, x: m.a(x).as_strided((3, 5), (7, 2)), None),
    "computed weight": (lambda m, x: F.conv2d(x, x), {"conv2d*": 1}),
    "no batch": (lambda m, x: m.a(x[0]), {"select*": 1, "conv2d*": 1}),
    "mask": (lambda m, x: m.linear(x[x[..., 0] > 0]), None),
}


@pytest.mark.parametrize("name", CASES)
def test_a_graph_keeps_its_meaning(name):
    function, expected = CASES[name]
    found = calls(checked(model_of(function), images(1)))
    assert expected is None or found == expected


def test_every_activation_is_fused():
    activations = [
        *(nn.ReLU(), nn.ReLU6(), nn.Sigmoid(), nn.Hardsigmoid(), nn.Hardswish(True), nn.SiLU()),
        *(nn.GELU(), nn.Tanh(), nn.LeakyReLU(0.3, True), nn.Hardtanh(-2, 0.5), F.relu6),
        *(lambda x: x.clamp(min=0.2), lambda x: x.clamp(max=0.2), lambda x: x * x.sigmoid()),
    ]
    model = Model(lambda m, x: [f(m.a(x)) for f in activations], a=conv(1))
    assert calls(checked(model, 9 * images(1))) == {"conv2d": len(activations)}


def test_every_padding_mode_is_fused():
    modes = "zeros", "reflect", "replicate", "circular"
    model = chain(*(conv(padding=(1, 2), padding_mode=mode) for mode in modes))
    assert calls(checked(model, images(1))) == {"conv2d": 4}


def test_pads_that_depend_on_the_size_are_fused():
    def same(m, x):
        height, width = x.shape[2:]
        return m.a(F.pad(x, (width % 2, 1, height % 2, 1)))

    model = Model(same, a=conv(stride=2, padding=0))
    frozen = checked(model, images(size=8))
    assert "pad*" not in calls(frozen)
    assert_close(frozen(x := torch.randn(2, 4, 9, 6)), in_float64(model, x))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions_of_every_kind_are_fused():
    model = chain(
        *(nn.Conv2d(4, 6, (2, 4), padding="same", dilation=(3, 1), groups=2), nn.BatchNorm2d(6)),
        *(nn.ConvTranspose2d(6, 4, 3, (2, 3), 1, (1, 2), 2), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.Flatten(2), nn.Conv1d(4, 6, 3, 2, 2, padding_mode="reflect"), nn.BatchNorm1d(6)),
        *(nn.Conv1d(6, 6, 2, padding=1, dilation=2, groups=3), nn.SiLU()),
    )
    found = calls(checked(model, images(1)))
    assert found == {"conv2d": 1, "conv_transpose2d": 1, "flatten*": 1, "conv1d": 2}


def test_pools_keep_their_options():
    def pools(m, x):
        return (
            *(F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1, ceil_mode=True)),
            *(F.avg_pool2d(x, (3, 2), 2, 1, True, counts) for counts in (True, False)),
            *(F.max_pool2d(x, 2, dilation=2), F.avg_pool2d(x, 2, divisor_override=3)),
        )

    found = calls(checked(Model(pools), images(1, 6)))
    assert found == {"max_pool2d": 2, "avg_pool2d": 2, "max_pool2d*": 1, "avg_pool2d*": 1}


def test_a_scale_that_would_overflow_the_weights_is_not_folded():
    model = Model(lambda m, x: m.a(x) * 1000, a=conv(bias=False)).half()
    model.a.weight.data *= 1000
    frozen = megarray.torch.freeze(model, x := images().half() / 1000)
    assert calls(frozen) == {"conv2d": 1, "mul*": 1}
    assert_close(frozen(x), in_float64(model, x), 2e-3)
