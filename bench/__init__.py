"""Benchmarks: megarray's public calls against the libraries that do the same work."""

import os

# Each library reads its variable once, as it loads, so this must precede every other import.
AVX2_ONLY = os.environ.get("MEGARRAY_CPU") == "haswell"
if AVX2_ONLY:
    os.environ.update(
        ATEN_CPU_CAPABILITY="avx2",
        FBGEMM_ENABLE_INSTRUCTIONS="AVX2",
        MKL_ENABLE_INSTRUCTIONS="AVX2",
        NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR",
        ONEDNN_MAX_CPU_ISA="AVX2",
        OPENBLAS_CORETYPE="Haswell",
        OPENCV_CPU_DISABLE="AVX512-SKX,AVX512-CLX,AVX_VNNI",
        OPENCV_IPP="avx2",
    )
