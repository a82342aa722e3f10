"""Proof of which kernels a call ran."""

from contextlib import contextmanager
from unittest import mock

from megarray.dispatch import backends
from megarray.dispatch.cache import forget_calls


@contextmanager
def ran():
    """Yield a list that collects the name of each kernel as it runs."""
    names = []
    select = backends.select

    def select_recording(*args, **kwargs):
        kernel = select(*args, **kwargs)

        def write(*operands, **options):
            names.append(kernel.name)
            return kernel.write(*operands, **options)

        return kernel._replace(write=write)

    forget_calls()
    try:
        with mock.patch.object(backends, "select", select_recording):
            yield names
    finally:
        forget_calls()
