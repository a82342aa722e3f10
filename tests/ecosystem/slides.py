"""Images that count which of their chunks are read, and what tasks hold."""

import numpy as np

from tests.ecosystem.dask_path import da, dask


def pattern(rows, cols, channels=3):
    """Pixels that depend on their place alone, so that any part of a huge image can be made."""
    y, x, c = np.ix_(rows, cols, range(channels))
    return (y * 7 + x * 13 + c * 101 + (y // 5) * (x // 3)).astype(np.uint8)


class Slide:
    """An (H, W, 3) image of `pattern` that takes no memory. `reads` lists the chunks read."""

    dtype, ndim = np.dtype("uint8"), 3

    def __init__(self, size, chunk):
        self.shape, self.chunk, self.reads = (*size, 3), chunk, []
        self.array = da.from_array(
            self, (chunk, chunk, 3), name=False, meta=np.empty((0, 0, 0), "u1")
        )

    def __getitem__(self, key):
        rows, cols = (range(size)[cut] for size, cut in zip(self.shape, key[:2], strict=False))
        self.reads.append((rows.start // self.chunk, cols.start // self.chunk))
        return pattern(rows, cols)

    def chunks_read(self, result):
        """The values of `result`, and the chunks that it took. None may be read twice."""
        self.reads.clear()
        values = computed(result)
        assert len(self.reads) == len(set(self.reads))
        return values, set(self.reads)


def computed(x):
    return np.asarray(x.compute(scheduler="synchronous"))


def most_bytes_in_a_task(x):
    """The largest total of the arrays that one task gets and makes, when `x` is computed."""
    sizes, needs, totals = {}, {}, []

    def nbytes(value):
        return sum(map(nbytes, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)

    def before(key, graph, state):
        needs[key] = set(state["dependencies"][key])

    def after(key, value, *_):
        sizes[key] = nbytes(value)
        totals.append(sum(sizes.get(own, 0) for own in {key, *needs[key]}))

    with dask.callbacks.Callback(pretask=before, posttask=after):
        dask.compute(*x.to_delayed().flat, scheduler="synchronous")
    return max(totals)
