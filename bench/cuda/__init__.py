"""The CUDA suites, against CuPy and PyTorch on the same GPU."""

from bench.case import Platform
from bench.cuda import images, layers, products, streaming, warp
from bench.cuda.gpu import event_timer, hardware, least_time, to_host

PLATFORM = Platform(
    suites=warp.SUITES | images.SUITES | streaming.SUITES | products.SUITES | layers.SUITES,
    timer=event_timer,
    limit=least_time,
    to_host=to_host,
    hardware=hardware,
)
