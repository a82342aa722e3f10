"""The ways a call can run, behind one interface that takes and returns NumPy arrays."""

import inspect
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import array_api_strict
import numpy as np
import pytest

import megarray
from tests import reference
from tests.support.arrays import read_only
from tests.support.compare import assert_matches, assert_same_kind, map_values, stored, to_numpy

SMALL_PARAMETERS = {
    *("mat", "mat_idx", "map_idx", "boxes", "box_idx", "kernel"),
    *("border_val", "mean", "std", "mask_offset", "mask_val"),
}


def is_operand(value):
    return isinstance(stored(value), np.ndarray)


def map_operands(function, op, args, kwargs):
    """Return a call's arguments with `function` applied to each large NumPy or quantized array."""

    def visit(name, value):
        if name in SMALL_PARAMETERS:
            return value
        if isinstance(value, list) or (name == "map_xy" and isinstance(value, tuple)):
            return type(value)(visit(name, item) for item in value)
        if isinstance(value, megarray.YUVImage):
            coding = {key: getattr(value, key) for key in ("standard", "full_range", "siting")}
            return megarray.YUVImage(*map(function, (value.y, value.u, value.v)), **coding)
        return function(value) if is_operand(value) else value

    names = inspect.signature(getattr(megarray, op)).parameters
    return (
        [visit(name, value) for name, value in zip(names, args, strict=False)],
        {name: visit(name, value) for name, value in kwargs.items()},
    )


def native_copy(array):
    return np.array(array, array.dtype.newbyteorder("="), order="C")


class Path:
    """NumPy arrays on the tuned kernels. Other paths override the first four methods."""

    name = "tuned"
    may_sync = False  # set by a test whose call has to read values back, as an overflow check does

    def upload(self, array):
        return read_only(array)

    def download(self, array):
        return to_numpy(array)

    def dtype(self, dtype):
        """This library's own name for a NumPy dtype."""
        return dtype

    def context(self):
        """What is in force during a call."""
        return nullcontext()

    def put(self, x):
        return map_values(self.upload, x)

    def get(self, x):
        return map_values(self.download, x)

    def call(self, op, *args, **kwargs):
        """Run `megarray.<op>` on this path and return the result in NumPy.

        Also checks that the result is of this path's library and device, and that the operands
        are unchanged and share no memory with it.
        """
        moved = []

        def move(operand):
            moved.append((stored(operand), self.put(operand)))
            return moved[-1][1]

        args, kwargs = map_operands(move, op, args, kwargs)
        if isinstance(kwargs.get("out_dtype"), np.dtype):
            kwargs["out_dtype"] = self.dtype(kwargs["out_dtype"])
        with self.context():
            result = getattr(megarray, op)(*args, **kwargs)
        assert_same_kind(result, self.upload(np.zeros(1, "float32")))
        result = self.get(result)
        for original, operand in moved:
            after = self.download(stored(operand))
            assert not np.may_share_memory(stored(result), after), "the result aliases an operand"
            assert np.array_equal(after, original, equal_nan=True), "an operand was changed"
        return result

    def check(self, op, *args, **kwargs):
        """Like `call`, and compare the result with the reference's."""
        result = self.call(op, *args, **kwargs)
        assert_matches(result, getattr(reference, op)(*args, **kwargs))
        return result


class GenericPath(Path):
    name = "generic"

    def context(self):
        return megarray.config_context(kernels=False)


class StrictPath(Path):
    """Only what the array API promises, on a pretend device that traps reading values back."""

    name = "strict"

    def upload(self, array):
        return array_api_strict.asarray(
            read_only(native_copy(array)),
            dtype=self.dtype(array.dtype),
            device=array_api_strict.Device("device1"),
        )

    def dtype(self, dtype):
        if dtype.name in ("float16", "bfloat16"):
            pytest.skip(f"the array API has no {dtype.name}")
        return getattr(array_api_strict, dtype.name)

    @contextmanager
    def context(self):
        def trap(*args, **kwargs):
            raise AssertionError("this would make the host wait for a GPU")

        array_type = type(array_api_strict.asarray(0))
        with ExitStack() as stack:
            stack.enter_context(
                array_api_strict.ArrayAPIStrictFlags(
                    boolean_indexing=False, data_dependent_shapes=False
                )
            )
            stack.enter_context(mock.patch.object(array_api_strict, "clip", trap))
            for method in [] if self.may_sync else ["bool", "float", "int", "index", "iter"]:
                stack.enter_context(mock.patch.object(array_type, f"__{method}__", trap))
            yield


class TorchPath(Path):
    name = "torch"

    def __init__(self):
        self.torch = pytest.importorskip("torch", reason="PyTorch is not installed")

    def upload(self, array):
        return self.shared(native_copy(array))

    def shared(self, array):
        """A tensor on the memory of `array`."""
        if array.dtype.name == "bfloat16":
            return self.torch.from_numpy(array.view("int16")).view(self.torch.bfloat16)
        return self.torch.from_numpy(array)

    def dtype(self, dtype):
        return getattr(self.torch, dtype.name)


class CudaPath(Path):
    name = "cuda"

    def upload(self, array):
        return megarray.to_device(native_copy(array), "cuda")


PATHS = {path.name: path for path in (Path, GenericPath, StrictPath, TorchPath, CudaPath)}
