"""The other libraries, loaded on first use and held to the run's thread count."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import megarray
from bench import AVX2_ONLY
from bench.case import Array, Call, Peer, Setup


def load_torch(setup: Setup) -> Any:
    import torch

    torch.set_num_threads(setup.threads)
    return torch


def load_opencv(setup: Setup) -> Any:
    import cv2

    cv2.setNumThreads(setup.threads)
    return cv2


def without_kernels(call: Call) -> Array:
    """The values that megarray's array API path gives, to judge a call that no peer can."""
    with megarray.config_context(kernels=False):
        result = call()
    return result.values if isinstance(result, megarray.QuantizedArray) else result


class Graph:
    """An ONNX graph under construction. Values go by name; the last one made is the output."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.inputs: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}

    def value(self, array: Array, *, constant: bool = True) -> str:
        """Name an array. ONNX Runtime packs constants ahead of the first run."""
        name = f"array{len(self.inputs) + len(self.constants)}"
        (self.constants if constant else self.inputs)[name] = array
        return name

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        from onnx import helper

        name = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def image(self, array: Array, format: str) -> str:
        """An NCHW or NHWC input, as NCHW. ONNX Runtime fuses the transposes with its own."""
        name = self.value(array, constant=False)
        return name if format == "NCHW" else self.node("Transpose", name, perm=[0, 3, 1, 2])

    def finish_image(self, name: str, format: str) -> None:
        """Make the last value, which is NCHW, the output in ``format``."""
        if format == "NHWC":
            self.node("Transpose", name, perm=[0, 2, 3, 1])

    def peers(self, setup: Setup) -> Iterator[Peer]:
        """ONNX Runtime on this graph, unless peers are held to AVX2: it has no such switch."""
        if AVX2_ONLY:
            return
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = setup.threads
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(self.model(), options, ["CPUExecutionProvider"])
        outputs, inputs = list(self.nodes[-1].output), self.inputs
        yield Peer("onnxruntime", lambda: session.run(outputs, inputs)[0])

    def model(self) -> bytes:
        from onnx import helper, numpy_helper

        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        ]
        output = helper.make_empty_tensor_value_info(self.nodes[-1].output[0])
        constants = [numpy_helper.from_array(x, name) for name, x in self.constants.items()]
        graph = helper.make_graph(self.nodes, "peer", inputs, [output], constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def window_attributes(kernel: int, stride: int, padding: int) -> Mapping[str, Sequence[int]]:
    """A square window as ONNX spells it."""
    return {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
