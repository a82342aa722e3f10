"""Proof of which kernels a call ran."""

from contextlib import contextmanager
from unittest import mock

from megarray.dispatch import backends
from megarray.dispatch import calls as dispatch


@contextmanager
def ran():
    """Yield a list that collects the name of each kernel as it runs."""
    names = []
    select = backends.select

    def select_recording(*args, **kwargs):
        kernel = select(*args, **kwargs)

        def run(*operands, **options):
            names.append(kernel.name)
            return kernel.run(*operands, **options)

        return kernel._replace(run=run)

    dispatch.prepared.cache_clear()
    try:
        with mock.patch.object(backends, "select", select_recording):
            yield names
    finally:
        dispatch.prepared.cache_clear()
