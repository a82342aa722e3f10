"""Matrices for ``warp_affine``, which map output pixels to input pixels.

Points are (x, y) with pixel centres at integers, and shapes are (height, width). Arguments may be
numbers, lists or arrays, and their leading axes broadcast into a batch. Results are
float64 NumPy arrays; matrices have shape (..., 2, 3).
"""

from typing import Any

import numpy as np

from megarray.arrays import Array
from megarray.dispatch.options import frozen
from megarray.formulas import resampling
from megarray.interop import on_host
from megarray.validation import checks

__all__ = [
    "center_box",
    "compose",
    "crop",
    "invert",
    "map_points",
    "resize",
    "rotation",
    "similarity",
]

Floats = np.ndarray[Any, np.dtype[np.float64]]
Complexes = np.ndarray[Any, np.dtype[np.complex128]]
_ROUND_OFF = 8 * np.finfo(np.float64).eps


def rotation(
    center: Array,
    degrees: Array,
    scale: Array = 1.0,
    *,
    out_center: Array | None = None,
) -> Floats:
    """Turn the picture counter-clockwise about ``center`` and magnify it ``scale`` times.

    ``center`` stays in place, or moves to ``out_center``. The middle of an image is
    ``((width - 1) / 2, (height - 1) / 2)``.

    >>> rotation((1, 1), 90)
    array([[ 0., -1.,  2.],
           [ 1.,  0.,  0.]])
    """
    op = "affine.rotation"
    source = _numbers(op, "center", center, 2)
    target = source if out_center is None else _numbers(op, "out_center", out_center, 2)
    angle, zoom = _numbers(op, "degrees", degrees), _numbers(op, "scale", scale)
    _require(op, "scale", zoom, zoom > 0, "be positive")
    _check_batch(
        op,
        center=source.shape[:-1],
        degrees=angle.shape,
        scale=zoom.shape,
        out_center=target.shape[:-1],
    )
    turn = np.exp(1j * np.radians(angle % 360))
    turn = np.where(angle % 90 == 0, turn.round(), turn)  # Quarter turns must blur nothing.
    return _from_complex(np.asarray(turn / zoom, complex), _complex(source), _complex(target))


def crop(box: Array, out_shape: Array, *, letterbox: bool = False) -> Floats:
    """Stretch ``box``, which is (left, top, right, bottom), over an output of ``out_shape``.

    A box is measured between pixel edges, like a slice: the whole image is (0, 0, width, height).
    With ``letterbox`` the box keeps its proportions and is centred, both to the nearest whole
    pixel, as ``megarray.resize`` places it. The rest of the output then shows what lies around the
    box: the image, or beyond it the warp's border.

    >>> crop([10, 20, 14, 22], (2, 4))
    array([[ 1.,  0., 10.],
           [ 0.,  1., 20.]])
    """
    op = "affine.crop"
    edges, out_size = _numbers(op, "box", box, 4), _size(op, "out_shape", out_shape)
    corner, size = edges[..., :2], edges[..., 2:] - edges[..., :2]
    rule = "be (left, top, right, bottom) with left < right and top < bottom"
    _require(op, "box", edges, (size > 0).all(-1), rule)
    _check_batch(op, box=edges.shape[:-1], out_shape=out_size.shape[:-1])
    return _fit(corner, size, out_size, _switch(op, letterbox))


def resize(in_shape: Array, out_shape: Array, *, letterbox: bool = False) -> Floats:
    """Stretch a whole image so that its outer pixel edges meet the output's, as OpenCV does.

    With ``letterbox`` the image keeps its proportions; a constant border fills the bars.

    >>> resize((4, 8), (2, 2))
    array([[4. , 0. , 1.5],
           [0. , 2. , 0.5]])
    """
    op = "affine.resize"
    size, out_size = _size(op, "in_shape", in_shape), _size(op, "out_shape", out_shape)
    _check_batch(op, in_shape=size.shape[:-1], out_shape=out_size.shape[:-1])
    return _fit(np.zeros(2), size, out_size, _switch(op, letterbox))


def center_box(in_shape: Array, short_side: Array, out_shape: Array) -> Floats:
    """The box that torchvision's ``Resize(short_side)`` and then ``CenterCrop(out_shape)`` show.

    It is (left, top, right, bottom), for the ``boxes`` of ``megarray.resize`` or for ``crop``.

    >>> center_box((512, 1024), 256, 224)
    array([288.,  32., 736., 480.])
    """
    op = "affine.center_box"
    size, out_size = _size(op, "in_shape", in_shape), _size(op, "out_shape", out_shape)
    short = _numbers(op, "short_side", short_side)
    _require(op, "short_side", short, short >= 1, "be at least 1")
    _check_batch(
        op, in_shape=size.shape[:-1], short_side=short.shape, out_shape=out_size.shape[:-1]
    )
    resized = np.floor(short[..., None] * size / size.min(-1, keepdims=True))
    spare = (resized - out_size) / 2
    start = (
        np.where(spare < 0, np.ceil(spare), np.round(spare)) + 0.0
    )  # This clears negative zeros.
    edges = [edge * size / resized for edge in (start, start + out_size)]
    return np.concatenate(edges, axis=-1)


def similarity(landmarks: Array, template: Array) -> Floats:
    """Turn, scale and shift so that ``landmarks`` in the image land on ``template`` in the output.

    Both have shape (..., P, 2). The fit has the least squared error in output pixels, and never
    mirrors.

    >>> similarity([[10, 10], [14, 10]], [[0, 0], [2, 0]])
    array([[ 2.,  0., 10.],
           [ 0.,  2., 10.]])
    """
    op = "affine.similarity"
    found, wanted = _numbers(op, "landmarks", landmarks, 2), _numbers(op, "template", template, 2)
    if min(found.ndim, wanted.ndim) < 2 or not 2 <= found.shape[-2] == wanted.shape[-2]:
        raise ValueError(
            f"{op}: landmarks and template must hold the same number of points, at least two, "
            f"as (..., P, 2); got shapes {found.shape} and {wanted.shape}"
        )
    _check_batch(op, landmarks=found.shape[:-2], template=wanted.shape[:-2])
    for name, points in (("landmarks", found), ("template", wanted)):
        distinct = (points != points[..., :1, :]).any((-2, -1))
        _require(op, name, points, distinct, "hold two different points")
    source, target = _complex(found.mean(-2)), _complex(wanted.mean(-2))
    spokes = _complex(found) - source[..., None]
    products = spokes.conj() * (_complex(wanted) - target[..., None])
    agreement = products.sum(-1)
    fits = abs(agreement) > _ROUND_OFF * abs(products).sum(-1)
    rule = "resemble the template, not its mirror image; list the points of both in one order"
    _require(op, "landmarks", np.broadcast_to(found, (*products.shape, 2)), fits, rule)
    return _from_complex((abs(spokes) ** 2).sum(-1) / agreement, source, target)


def compose(first: Array, *others: Array) -> Floats:
    """One matrix that warps as ``first`` would, followed by each of the ``others``.

    >>> compose(crop([10, 20, 14, 24], (4, 4)), resize((4, 4), (2, 2)))
    array([[ 2. ,  0. , 10.5],
           [ 0. ,  2. , 20.5]])
    """
    op = "affine.compose"
    named = {f"matrix {i}": mat for i, mat in enumerate((first, *others), 1)}
    mats = {name: _numbers(op, name, mat, 2, 3) for name, mat in named.items()}
    _check_batch(op, **{name: mat.shape[:-2] for name, mat in mats.items()})
    result = np.eye(2, 3)
    for mat in mats.values():
        result = result[..., :2] @ mat + result * [0, 0, 1]
    return result


def invert(mat: Array) -> Floats:
    """The opposite mapping. It converts matrices from and to OpenCV's input-to-output ones.

    >>> invert([[2, 0, 4], [0, 2, 6]])
    array([[ 0.5,  0. , -2. ],
           [ 0. ,  0.5, -3. ]])
    """
    op = "affine.invert"
    full = _numbers(op, "mat", mat, 2, 3)
    a, b, c, d = (full[..., row, column] for row, column in np.ndindex(2, 2))
    regular = abs(a * d - b * c) > _ROUND_OFF * abs(a * d)
    _require(op, "mat", full, regular, "not be singular, which flattens the plane to a line")
    linear = np.linalg.inv(full[..., :2])
    return (
        np.concatenate([linear, -linear @ full[..., 2:]], axis=-1) + 0.0
    )  # This clears negative zeros.


def map_points(mat: Array, points: Array) -> Floats:
    """Where ``points`` of a warp's output lie in its input. For the other way, ``invert`` first.

    ``points`` is one (x, y), or has shape (..., P, 2): P points for each matrix.

    >>> map_points(crop([10, 20, 14, 22], (2, 4)), [[0, 0], [3, 1]])
    array([[10., 20.],
           [13., 21.]])
    """
    op = "affine.map_points"
    full, xy = _numbers(op, "mat", mat, 2, 3), _numbers(op, "points", points, 2, finite=False)
    _check_batch(op, mat=full.shape[:-2], points=xy.shape[:-2])
    return xy @ full[..., :2].mT + (full[..., 2] if xy.ndim == 1 else full[..., None, :, 2])


def _switch(op: str, letterbox: bool) -> bool:
    return checks.flag(op, "letterbox", frozen(op, letterbox))


def _fit(corner: Floats, size: Floats, out_size: Floats, letterbox: bool) -> Floats:
    start, shown = 0.0, out_size
    if letterbox:
        start, shown = resampling.letterbox(
            np, size, size[..., ::-1], out_size, out_size[..., ::-1]
        )
    step = size / shown
    offset = corner + (0.5 - start) * step - 0.5
    # An output midway between two pixels reads the later one, which round-off must not undo.
    nudge = _ROUND_OFF / 2 * (abs(corner) + step * out_size + 1)
    offset = offset + np.where(step * 2.0**16 % 1 == 0, 0, nudge)
    return np.concatenate([step[..., None] * np.eye(2), offset[..., None]], axis=-1)


def _complex(points: Floats) -> Complexes:
    return np.asarray(points[..., 0] + 1j * points[..., 1])


def _from_complex(factor: Complexes, source: Complexes, target: Complexes) -> Floats:
    """The matrix of ``z -> factor * (z - target) + source``."""
    columns = np.stack(np.broadcast_arrays(factor, 1j * factor, source - factor * target), axis=-1)
    return np.stack([columns.real, columns.imag], axis=-2) + 0.0  # This clears negative zeros.


def _numbers(op: str, name: str, value: Array, *tail: int, finite: bool = True) -> Floats:
    """``value`` as float64, with a shape that ends in ``tail``."""
    array = on_host(op, name, value)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{op}: {name} must be real numbers, got {value!r}")
    batch = array.ndim - len(tail)
    if array.shape[batch:] != tail:
        wanted = ", ".join(map(str, tail))
        raise ValueError(f"{op}: {name} must have shape (..., {wanted}), got {array.shape}")
    if finite:
        each = tuple(range(batch, array.ndim))
        _require(op, name, array, np.isfinite(array).all(each), "be finite")
    return array.astype(np.float64)


def _size(op: str, name: str, shape: Array) -> Floats:
    """(width, height) from a shape, which may be one number for a square."""
    sides = _numbers(op, name, shape)
    sides = _numbers(op, f"{name} (height, width)", sides if sides.ndim else [sides, sides], 2)
    _require(op, name, sides, (sides > 0).all(-1), "be positive")
    return sides[..., ::-1]


def _require(op: str, name: str, values: Floats, good: Array, rule: str) -> None:
    """Raise for the first member of the batch that is not ``good``."""
    if not np.all(good):
        index = np.argwhere(np.logical_not(good))[0].tolist()
        where = f" at index {index}" if index else ""
        raise ValueError(f"{op}: {name} must {rule}; got {values[tuple(index)].tolist()}{where}")


def _check_batch(op: str, **batches: tuple[int, ...]) -> None:
    try:
        np.broadcast_shapes(*batches.values())
    except ValueError:
        got = ", ".join(f"{shape} for {name}" for name, shape in batches.items())
        raise ValueError(f"{op}: batch shapes must be equal or broadcast, got {got}") from None
