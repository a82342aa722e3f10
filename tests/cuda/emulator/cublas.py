"""cublasGemmEx and its batched form, with the rules of the cuBLAS manual as assertions.

The signatures are those of CuPy's `cupy.cuda.cublas`.
"""

import ctypes

import numpy as np
from numpy.lib.stride_tricks import as_strided

HANDLE = 0xCB1A5
DATA_TYPES = {0: "float32", 1: "float64", 2: "float16", 3: "int8", 10: "int32", 14: "bfloat16"}
# (compute type, type of A and B, type of C), from the manual's table of supported types.
SUPPORTED = {
    (68, "float16", "float32"),
    (68, "bfloat16", "float32"),
    (68, "float32", "float32"),
    (70, "float64", "float64"),
    (72, "int8", "int32"),
}


class Cublas:
    def __init__(self, machine):
        self.machine = machine

    def matrices(self, pointer, dtype, shape, leading, step, transposed=False):
        """A batch of column-major matrices, of `shape` after any transposition."""
        count, rows, columns = shape
        rows, columns = (columns, rows) if transposed else (rows, columns)
        assert rows <= leading < 2**31, "a leading dimension is too small, or not an int"
        assert pointer % dtype.itemsize == 0
        if dtype.kind == "i":
            assert all(n * dtype.itemsize % 16 == 0 for n in (leading, step)) and pointer % 16 == 0
        strides = [n * dtype.itemsize for n in (step, 1, leading)]
        offset = pointer - self.machine.base
        stored = self.machine.memory.view(offset, (count, rows, columns), dtype, strides)
        return stored.mT if transposed else stored

    def gemmEx(
        self, handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta,
        C, Ctype, ldc, computeType, algo,
    ):  # fmt: skip
        self.gemmStridedBatchedEx(
            handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B, Btype, ldb, 0, beta,
            C, Ctype, ldc, 0, 1, computeType, algo,
        )  # fmt: skip

    def gemmStridedBatchedEx(
        self, handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb,
        strideB, beta, C, Ctype, ldc, strideC, batchCount, computeType, algo,
    ):  # fmt: skip
        assert (handle, algo, Atype) == (HANDLE, -1, Btype) and {transa, transb} <= {0, 1}
        assert all(0 < size < 2**31 for size in (m, n, k, batchCount))
        dtype, out_dtype = (np.dtype(DATA_TYPES[code]) for code in (Atype, Ctype))
        assert (computeType, dtype.name, out_dtype.name) in SUPPORTED
        if dtype == "int8":
            assert (transa, transb, m % 4, k % 4) == (1, 0, 0, 0), "not for integer tensor cores"
        factors = b"".join(ctypes.string_at(x, out_dtype.itemsize) for x in (alpha, beta))
        one, adds = np.frombuffer(factors, out_dtype).tolist()
        assert one == 1 and adds in (0, 1)

        a = self.matrices(A, dtype, (batchCount, m, k), lda, strideA, transa)
        b = self.matrices(B, dtype, (batchCount, k, n), ldb, strideB, transb)
        c = self.matrices(C, out_dtype, (batchCount, m, n), ldc, strideC)
        self.machine.log("gemm", dtype.name)
        if not self.machine.computes:
            return
        assert not overlaps_itself(c), "the matrices of C overlap"
        wide = "float64" if dtype == "int8" else out_dtype
        with np.errstate(all="ignore"):
            product = a.astype(wide) @ b.astype(wide)
            c[...] = c + product if adds else product


def overlaps_itself(array):
    steps = [stride // array.itemsize for stride in array.strides]
    marks = np.zeros(np.dot(np.subtract(array.shape, 1), steps) + 1, bool)
    as_strided(marks, array.shape, steps)[...] = True
    return marks.sum() < array.size
