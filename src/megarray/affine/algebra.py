"""Joining and inverting matrices, and taking points and boxes through them."""

import numpy as np

from megarray.affine.entries import (
    ROUND_OFF,
    SCALARS,
    Entries,
    Entry,
    Floats,
    check_batch,
    checked,
    joined,
    matrix,
    namespace,
    require,
    size,
)
from megarray.arrays import Array, Namespace

_LAST_ROW = 0.0, 0.0, 1.0


def compose(first: Array, *others: Array) -> Floats:
    """One matrix that warps as ``first`` would, followed by each of the ``others``.

    It is 3 x 3 if any of them is.

    >>> compose(crop([10, 20, 14, 24], (4, 4)), resize((4, 4), (2, 2)))
    array([[ 2. ,  0. , 10.5],
           [ 0. ,  2. , 20.5]])
    """
    op = "affine.compose"
    names = [f"matrix {i}" for i in range(1, len(others) + 2)]
    mats = [matrix(op, name, mat) for name, mat in zip(names, (first, *others), strict=False)]
    xp, result = namespace(op, names, *[mat[0] for mat in mats]), mats[0]
    for mat in mats[1:]:
        a, b, c, d, e, f, g, h, i = mat if len(mat) == 9 else (*mat, *_LAST_ROW)
        left, result = iter(result if len(result) >= len(mat) else (*result, *_LAST_ROW)), []
        for x, y, z in zip(left, left, left, strict=False):
            result += x * a + y * d + z * g, x * b + y * e + z * h, x * c + y * f + z * i
    return joined(xp, result, len(result) // 3, 3)


def invert(mat: Array) -> Floats:
    """The opposite mapping. It converts matrices from and to OpenCV's input-to-output ones.

    >>> invert([[2, 0, 4], [0, 2, 6]])
    array([[ 0.5,  0. , -2. ],
           [ 0. ,  0.5, -3. ]])
    """
    op = "affine.invert"
    entries = matrix(op, "mat", mat)
    a, b, c, d, e, f, g, h, i = entries if len(entries) == 9 else (*entries, *_LAST_ROW)
    adjugate = [
        e * i - f * h,
        c * h - b * i,
        b * f - c * e,
        f * g - d * i,
        a * i - c * g,
        c * d - a * f,
    ]
    determinant = a * adjugate[0] + b * adjugate[3]
    terms = abs(a * e * i) + abs(b * d * i)
    if len(entries) == 9:
        adjugate += d * h - e * g, b * g - a * h, a * e - b * d
        determinant = determinant + c * adjugate[6]
        terms = terms + abs(a * f * h) + abs(b * f * g) + abs(c * d * h) + abs(c * e * g)
    regular = abs(determinant) > ROUND_OFF / 2 * terms
    require(op, "mat", entries, regular, "not be singular, which flattens the plane to a line", 3)
    inverse = [entry / determinant for entry in adjugate]
    return joined(namespace(op, ("mat",), a), inverse, len(entries) // 3, 3)


def _batch_namespace(op: str, entry: Entry, name: str, items: Floats) -> Namespace:
    if type(entry) is float:
        return SCALARS
    check_batch(op, **{"mat": entry.shape, name: items.shape[:-2]})
    return np


def _applied(xp: Namespace, items: Floats, entries: Entries) -> Floats:
    """``items @ linear + offset``. ``entries`` are the rows of ``linear``, and then ``offset``."""
    width = items.shape[-1]
    full = joined(xp, entries, width + 1, len(entries) // (width + 1))
    out: Floats = items @ full[..., :width, :]
    out += full[..., width, :] if items.ndim == 1 else full[..., width:, :]
    return out


def _homogeneous(xp: Namespace, entries: Entries, points: Floats) -> Floats:
    return _applied(xp, points, [*entries[0::3], *entries[1::3], *entries[2::3]])


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _projected(points: Floats) -> Floats:
    return points[..., :2] / points[..., 2:]


def map_points(mat: Array, points: Array) -> Floats:
    """Where ``points`` of a warp's output lie in its input. For the other way, ``invert`` first.

    ``points`` is one (x, y), or has shape (..., P, 2): P points for each matrix. A point on the
    horizon of a 3 x 3 matrix is not finite.

    >>> map_points(crop([10, 20, 14, 22], (2, 4)), [[0, 0], [3, 1]])
    array([[10., 20.],
           [13., 21.]])
    """
    op = "affine.map_points"
    entries, xy = matrix(op, "mat", mat), _items(op, "points", points, 2)
    mapped = _homogeneous(_batch_namespace(op, entries[0], "points", xy), entries, xy)
    return mapped if len(entries) == 6 else _projected(mapped)


def map_boxes(mat: Array, boxes: Array, *, clip_to: Array | None = None) -> Floats:
    """The bounding boxes, in a warp's input, of ``boxes`` in its output, such as detections.

    A box is (left, top, right, bottom) between pixel edges, as for ``crop``. ``boxes`` is one box,
    or has shape (..., B, 4): B boxes for each matrix. ``clip_to`` is the shape of an image to clip
    the results to. A box that meets the horizon of a 3 x 3 matrix has infinite edges. To map from
    input to output, ``invert`` the matrix first.

    >>> map_boxes(resize((4, 8), 16, letterbox=True), [2, 3, 16, 8], clip_to=(4, 8))
    array([1., 0., 8., 2.])
    """
    op = "affine.map_boxes"
    entries, edges = matrix(op, "mat", mat), _items(op, "boxes", boxes, 4)
    xp = _batch_namespace(op, entries[0], "boxes", edges)
    out = (_affine_boxes if len(entries) == 6 else _projected_boxes)(xp, entries, edges)
    if clip_to is None:
        return out
    width, height = size(op, "clip_to", clip_to)
    if type(width) is float:
        return np.minimum(np.maximum(out, 0.0), (width, height, width, height))
    check_batch(op, clip_to=width.shape, boxes=out.shape[: -2 if edges.ndim > 1 else -1])
    limits = joined(np, (width, height, width, height), *(1, 4)[edges.ndim == 1 :])
    return np.minimum(np.maximum(out, 0.0), limits)


def _items(op: str, name: str, items: Array, width: int) -> Floats:
    """Points or boxes, which may be missing (NaN). An empty list holds none."""
    if type(items) in (list, tuple) and not items:
        return np.empty((0, width))
    return checked(op, name, items, width, finite=False)


def _affine_boxes(xp: Namespace, entries: Entries, edges: Floats) -> Floats:
    """An entry's sign says which of two opposite edges gives the lower coordinate."""
    a, b, c, d, e, f = entries
    ap, bp, dp, ep = a * (a > 0), b * (b > 0), d * (d > 0), e * (e > 0)
    an, bn, dn, en = a - ap, b - bp, d - dp, e - ep
    x, y = c + 0.5 * (1 - a - b), f + 0.5 * (1 - d - e)  # Edges are half a pixel from centres.
    rows = [ap, dp, an, dn, bp, ep, bn, en, an, dn, ap, dp, bn, en, bp, ep]
    return _applied(xp, edges, [*rows, x, y, x, y])


def _projected_boxes(xp: Namespace, entries: Entries, edges: Floats) -> Floats:
    count = edges.shape[-2] if edges.ndim > 1 else 1
    corners = edges[..., [0, 1, 2, 1, 0, 3, 2, 3]].reshape(*edges.shape[:-2], 4 * count, 2) - 0.5
    mapped = _homogeneous(xp, entries, corners)
    mapped = mapped.reshape(*mapped.shape[:-2], *edges.shape[-2:-1], 4, 3)
    points, w = _projected(mapped) + 0.5, mapped[..., 2:]
    is_unbounded = (w.min(-2) <= 0) & (w.max(-2) >= 0)
    bounds = np.concatenate([points.min(-2), points.max(-2)], axis=-1)
    return np.where(is_unbounded, (-np.inf, -np.inf, np.inf, np.inf), bounds)
