"""PyTorch tensors on the CPU. The `torch` path of the other tests checks their values."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

import megarray
from megarray.dispatch import backends
from megarray.dispatch.cache import forget_calls
from megarray.plans.base import Kernel
from tests.support.calls import case, cases_of
from tests.support.calls.warp import shift
from tests.support.compare import assert_matches
from tests.support.kernels import ran
from tests.support.paths import Path, TorchPath

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

QINT8 = megarray.qint8(0.5)


@pytest.fixture
def layer(rng):
    """The images, weight and bias of a convolution."""
    shapes = (2, 4, 6, 6), (8, 4, 3, 3), (8,)
    return [torch.from_numpy(rng.normal(size=shape).astype("float32")) for shape in shapes]


@pytest.mark.parametrize("name", cases_of(2))
def test_tensors_run_the_kernels_that_numpy_arrays_do_and_give_the_same_bits(name):
    with ran() as for_arrays:
        expected = case(name).run(Path())
    with ran() as for_tensors:
        assert_matches(case(name).run(TorchPath()), expected)
    assert for_tensors == for_arrays


@pytest.mark.parametrize("other", [1, [0.0]], ids=["flat road", "general road"])
def test_a_kernel_reads_the_tensors_own_memory_and_writes_the_results(other):
    seen = []

    def run(out, qparams, images, *rest):
        seen.extend([images, out])

    images = torch.ones(6, 1, 2, 2)[::2]
    bias = None if other == 1 else tuple(other)
    forget_calls()
    with mock.patch.object(backends, "select", lambda *args: Kernel("spy", run)):
        result = megarray.conv2d(images, torch.ones(1, 1, 1, 1), bias)
    forget_calls()
    assert (seen[0].ctypes.data, seen[0].strides[0]) == (images.data_ptr(), 32)
    assert result.data_ptr() == seen[1].ctypes.data


def test_a_reduction_of_a_large_tensor_allocates_no_copy():
    tensor = torch.ones(1 << 24)
    megarray.max(tensor)
    tracemalloc.start()
    megarray.max(tensor)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tensor.nbytes / 8


def test_large_operands_decide_the_kind_of_the_result(layer):
    images, weight, bias = layer
    expected = torch.nn.functional.conv2d(*layer).numpy()
    for operands, kind in [
        ((images, weight.numpy(), bias.tolist()), torch.Tensor),
        ((images.numpy(), weight, bias), torch.Tensor),
        ((images, megarray.prepack(weight.numpy()), bias), torch.Tensor),
        ((images.numpy(), weight.numpy(), bias), np.ndarray),
        ((images.numpy(), megarray.prepack(weight), bias), np.ndarray),
    ]:
        for settings in {}, {"device": "cpu"}, {"device": "CPU"}, {"kernels": False}:
            with megarray.config_context(**settings):
                result = megarray.conv2d(*operands)
            assert type(result) is kind
            assert_matches(result, expected, atol=1e-4)


def test_every_small_parameter_may_be_a_tensor(rng):
    images = [rng.integers(0, 255, (5 + i, 7, 3), "uint8") for i in range(2)]
    parameters = {
        "mat": np.array([shift(0.5), shift(-2), shift(1)]),
        "out_shape": np.array([4, 6]),
        "border_val": np.array([1.0, 2, 3]),
        "mat_idx": np.array([1, 0, 1]),
        "mean": np.array(100.0),
        "std": np.array([50.0, 60, 70]),
    }
    expected = megarray.warp_affine(images, **parameters)
    result = megarray.warp_affine(
        [torch.tensor(image) for image in images],
        **{name: torch.tensor(value) for name, value in parameters.items()},
        out_dtype=torch.float32,
        device=torch.device("cpu"),
    )
    assert_matches(result, expected, like=torch.ones(1))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.to(memory_format=torch.channels_last),
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: x.transpose(2, 3)[:, 1:, ::2],
        lambda x: torch.complex(x, x).conj().imag,
        lambda x: x.clone().share_memory_(),
        lambda x: x.as_subclass(type("Image", (torch.Tensor,), {})),
    ],
    ids=["channels last", "expanded", "strided", "negated lazily", "shared", "subclass"],
)
def test_views_give_what_their_copies_give(layer, view):
    images = view(layer[0])
    copy = np.array(images.tolist(), "float32")
    assert_matches(megarray.im2col(images, 2), megarray.im2col(copy, 2))


def test_a_lazily_conjugated_tensor_is_read_as_its_values():
    image = torch.tensor([[1 + 2j, 3 - 4j]]).conj()
    result = megarray.warp_affine(image, shift(0), (1, 2), interp_mode="nearest")
    assert result.tolist() == [[1 - 2j, 3 + 4j]]


@pytest.mark.parametrize("position", range(3))
def test_any_operand_that_requires_grad_is_refused_unless_grad_is_off(layer, position):
    expected = megarray.conv2d(*layer)
    layer[position] = torch.nn.Parameter(layer[position])
    name = ("inp", "weight", "bias")[position]
    with pytest.raises(ValueError, match=f"conv2d: {name} requires grad.*detach.*no_grad"):
        megarray.conv2d(*layer)
    for grad_off in torch.no_grad, torch.inference_mode:
        with grad_off():
            result = megarray.conv2d(*layer)
        assert type(result) is torch.Tensor and not result.requires_grad
        assert torch.equal(result, expected)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: megarray.warp_affine(np.ones((4, 4)), x, (2, 2)),
        lambda x: megarray.warp_affine(np.ones((4, 4, 3)), shift(0), (2, 2), mean=x[0]),
        lambda x: megarray.warp_affine([torch.ones(2, 3), x], shift(0), (2, 2)),
        lambda x: megarray.quantize(x, QINT8),
        megarray.prepack,
        megarray.choose_qtype,
    ],
    ids=["mat", "mean", "list", "quantize", "prepack", "choose_qtype"],
)
def test_no_other_way_in_cuts_a_graph(use):
    with pytest.raises(ValueError, match="requires grad"):
        use(torch.ones(2, 3, requires_grad=True))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_and_function_transforms_are_refused():
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(ValueError, match="requires grad"):
        megarray.sum(forward_ad.make_dual(torch.ones(3), torch.ones(3)))
    with pytest.raises(TypeError, match=r"sum: inp .* vmap"):
        torch.vmap(megarray.sum)(torch.ones(2, 3))


@pytest.mark.parametrize(
    ("tensor", "error", "message"),
    [
        (torch.ones(3, dtype=torch.float8_e5m2), TypeError, "float8_e5m2; use float32"),
        (torch.eye(3).to_sparse(), TypeError, "dense"),
        (torch.ones(3, device="meta"), ValueError, "meta.*device='cpu'"),
    ],
    ids=["float8", "sparse", "another device"],
)
def test_a_tensor_that_no_kernel_can_read_is_a_clear_error(tensor, error, message):
    with pytest.raises(error, match=f"sum: inp .*{message}"):
        megarray.sum(tensor)


def test_prepack_copies_a_tensor(layer):
    images, weight, _ = layer
    expected, packed = megarray.conv2d(images, weight), megarray.prepack(weight)
    weight.zero_()
    assert_matches(megarray.conv2d(images, packed), expected, atol=1e-4, like=images)


def test_to_device_leaves_a_tensor_that_is_there_alone():
    parameter = torch.nn.Parameter(torch.ones(3))
    assert megarray.to_device(parameter, "cpu") is parameter
    levels = megarray.quantize(torch.ones(3), QINT8)
    assert megarray.to_device(levels, "cpu").values.data_ptr() == levels.values.data_ptr()


def test_quantization_round_trip_stays_in_tensors(layer):
    weight = layer[1]
    qtype = megarray.choose_qtype(weight, "quint4", axis=0)
    assert qtype == megarray.choose_qtype(weight.numpy(), "quint4", axis=0)
    levels = megarray.QuantizedArray(megarray.quantize(weight, qtype).values, qtype)
    assert_matches(megarray.dequantize(levels), weight, atol=max(qtype.scale) / 2, like=weight)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Dynamo detected")
def test_torch_compile_runs_a_call_that_is_no_node_between_its_graphs(layer):
    graphs, (images, *parameters) = [], layer
    host_images = images.numpy()  # A node's first argument must be a tensor.

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def network(weight, bias):
        return megarray.conv2d(host_images, weight.sin(), bias).cos()

    forget_calls()
    assert torch.equal(torch.compile(network, backend=backend)(*parameters), network(*parameters))
    assert [len(graph.graph.nodes) for graph in graphs] == [3, 3]  # input, sin or cos, output


class Crops(torch.utils.data.Dataset):
    """Large enough for threads, and with a prepacked weight that workers have to receive."""

    def __init__(self):
        self.weight = megarray.prepack(torch.linspace(-1, 1, 108).reshape(4, 3, 3, 3))

    def __len__(self):
        return 4

    def __getitem__(self, index):
        image = torch.arange(3 * 300 * 300).reshape(1, 3, 300, 300).to(torch.uint8)
        with megarray.config_context(threads=2):
            crop = megarray.warp_affine(image, shift(index / 3), 256, format="NCHW", std=255)
            return megarray.conv2d(crop, self.weight)


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_dataloader_workers_give_what_the_parent_does(start):
    crops = Crops()
    expected = torch.stack([crops[index] for index in range(len(crops))])
    loader = torch.utils.data.DataLoader(
        crops, 2, num_workers=2 if start == "fork" else 1, multiprocessing_context=start, timeout=90
    )
    assert torch.equal(torch.cat(list(loader)), expected)


def test_bfloat16_tensors_keep_their_type_and_their_checks():
    x = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)
    out = torch.empty(2, dtype=torch.bfloat16)
    assert megarray.sum(x, 1, out=out) is out and out.tolist() == [3, 12]
    assert megarray.reduce(x.float(), "sum", 1, out_dtype=torch.bfloat16).equal(out)
    assert megarray.matmul(x, megarray.prepack(x.T)).equal(x @ x.T)
    with pytest.raises(ValueError, match="sum: inp requires grad"):
        megarray.sum(x.requires_grad_(), 1)
    with torch.no_grad():
        assert megarray.sum(x, 1).equal(out)
