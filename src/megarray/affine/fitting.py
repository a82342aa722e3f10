"""Matrices that are fitted to pairs of points."""

from operator import mul
from typing import Any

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
    require,
    rows,
    split,
)
from megarray.arrays import Array, Namespace

MAX_LISTED = 32  # Python sums so many points sooner than NumPy does.
_NO_LINE = "hold four points of which no three lie on a line"


def _pairs(
    op: str, names: tuple[str, str], least: int, most_listed: int, *given: Array
) -> tuple[Any, Any]:
    """Two sets of points: flat lists of x and y if they are few, or else arrays of (..., P, 2)."""
    first, second = rows(given[0], 2, most_listed), rows(given[1], 2, most_listed)
    if first and second and len(first) == len(second) >= 2 * least:
        return first, second
    a, b = (checked(op, name, points, 2) for name, points in zip(names, given, strict=True))
    if min(a.ndim, b.ndim) < 2 or not least <= a.shape[-2] == b.shape[-2]:
        raise ValueError(
            f"{op}: {' and '.join(names)} must hold the same number of points, at least {least}, "
            f"as (..., P, 2); got shapes {a.shape} and {b.shape}"
        )
    check_batch(op, **{names[0]: a.shape[:-2], names[1]: b.shape[:-2]})
    return a, b


def _entries(points: Any) -> Entries:
    return points if type(points) is list else split(points, 2)


def _require(op: str, name: str, points: Any, good: Entry, rule: str) -> None:
    if good is not True and not np.all(good):
        require(op, name, _entries(points), good, rule, 2)


def _spokes(points: Any) -> tuple[Entry, Any]:
    """As complex numbers, the mean of the points and the way from there to each.

    Counting from the first point gives equal points spokes of exactly 0.
    """
    if type(points) is list:
        first, numbers = complex(*points[:2]), iter(points)
        moves = [complex(x, y) - first for x, y in zip(numbers, numbers, strict=False)]
        mean = sum(moves) / len(moves)
        return first + mean, [z - mean for z in moves]
    each = points[..., 0] + 1j * points[..., 1]
    moved = each - each[..., :1]
    means = moved.sum(-1, keepdims=True) / moved.shape[-1]
    return each[..., 0] + means[..., 0], moved - means


def _dot(a: Any, b: Any) -> Entry:
    return sum(map(mul, map(complex.conjugate, a), b)) if type(a) is list else np.vecdot(a, b)


def similarity(landmarks: Array, template: Array) -> Floats:
    """Turn, scale and shift so that ``landmarks`` in the image land on ``template`` in the output.

    Both have shape (..., P, 2). The fit has the least squared error in output pixels, and never
    mirrors.

    >>> similarity([[10, 10], [14, 10]], [[0, 0], [2, 0]])
    array([[ 2.,  0., 10.],
           [ 0.,  2., 10.]])
    """
    op = "affine.similarity"
    found, wanted = _pairs(op, ("landmarks", "template"), 2, MAX_LISTED, landmarks, template)
    (source, spokes), (target, aims) = _spokes(found), _spokes(wanted)
    spread, aimed, agreement = _dot(spokes, spokes).real, _dot(aims, aims).real, _dot(spokes, aims)
    _require(op, "landmarks", found, spread > 0, "hold two different points")
    _require(op, "template", wanted, aimed > 0, "hold two different points")
    rule = "resemble the template, not its mirror image; list the points of both in one order"
    _require(op, "landmarks", found, abs(agreement) > ROUND_OFF * (spread * aimed) ** 0.5, rule)
    factor = spread / agreement
    cos, sin, shift = factor.real, factor.imag, source - factor * target
    xp = SCALARS if type(found) is list else np
    return joined(xp, (cos, -sin, shift.real, sin, cos, shift.imag), 2, 3)


def perspective(points: Array, out_points: Array) -> Floats:
    """The 3 x 3 matrix under which ``points`` of the image land on ``out_points`` in the output.

    Both have shape (..., P, 2). Four pairs are met exactly. More are fitted by the normalised
    direct linear transform, which does not reject outliers. The last entry is 1, unless it is 0.

    >>> perspective([[0, 0], [2, 0], [2, 1], [0, 2]], [[0, 0], [1, 0], [1, 1], [0, 1]])
    array([[4., 0., 0.],
           [0., 2., 0.],
           [1., 0., 1.]])
    """
    op = "affine.perspective"
    found, wanted = _pairs(op, ("points", "out_points"), 4, 4, points, out_points)
    xp: Namespace = SCALARS if type(found) is list else np
    if xp is SCALARS or found.shape[-2] == 4:
        entries = _through_four(op, _entries(found), _entries(wanted))
    else:
        entries = split(_least_squares(op, found, wanted), 2)
    last = xp.where(entries[8] == 0, 1.0, entries[8])
    return joined(xp, [entry / last for entry in entries], 3, 3)


def _barycentric(op: str, name: str, points: Entries) -> Entries:
    """The weights of the first three points that make the fourth, but for a common factor."""
    x0, y0, x1, y1, x2, y2, x3, y3 = points
    x0, y0, x1, y1, x2, y2 = x0 - x3, y0 - y3, x1 - x3, y1 - y3, x2 - x3, y2 - y3
    u, v, w = x1 * y2 - x2 * y1, x2 * y0 - x0 * y2, x0 * y1 - x1 * y0
    # The points themselves may be rounded, by an amount that grows with their distance from 0.
    wide, high = abs(x0) + abs(x1) + abs(x2), abs(y0) + abs(y1) + abs(y2)
    noise = ROUND_OFF * ((wide + abs(x3)) * high + (high + abs(y3)) * wide)
    apart = (abs(u) > noise) & (abs(v) > noise) & (abs(w) > noise) & (abs(u + v + w) > noise)
    require(op, name, points, apart, _NO_LINE, 2)
    return u, v, w


def _through_four(op: str, found: Entries, wanted: Entries) -> Entries:
    """Each of three points is weighted by the output's distance from the line of the other two."""
    own, others = _barycentric(op, "points", found), _barycentric(op, "out_points", wanted)
    u, v, w = own[0] / others[0], own[1] / others[1], own[2] / others[2]
    x0, y0, x1, y1, x2, y2, _, _ = wanted
    a0, a1, a2 = u * (y1 - y2), v * (y2 - y0), w * (y0 - y1)
    b0, b1, b2 = u * (x2 - x1), v * (x0 - x2), w * (x1 - x0)
    c0, c1, c2 = -a0 * x1 - b0 * y1, -a1 * x2 - b1 * y2, -a2 * x0 - b2 * y0
    entries: list[Entry] = []
    for p, q, r in found[0:6:2], found[1:6:2], (1.0, 1.0, 1.0):
        entries += p * a0 + q * a1 + r * a2, p * b0 + q * b1 + r * b2, p * c0 + q * c1 + r * c2
    return entries


def _normalised(op: str, name: str, points: Floats) -> tuple[Floats, Floats]:
    """Homogeneous points about 0 at a root-mean-square size of 1, and the matrix back from them."""
    mean, spokes = _spokes(points)
    unit = np.sqrt(_dot(spokes, spokes).real / (2 * spokes.shape[-1]))
    _require(op, name, points, unit > 0, _NO_LINE)
    spokes = spokes / unit[..., None]
    back = joined(np, (unit, 0.0, mean.real, 0.0, unit, mean.imag, 0.0, 0.0, 1.0), 3, 3)
    return joined(np, (spokes.real, spokes.imag, 1.0), 3), back


def _least_squares(op: str, found: Floats, wanted: Floats) -> Floats:
    source, to_image = _normalised(op, "points", found)
    target, to_output = _normalised(op, "out_points", wanted)
    source, target = np.broadcast_arrays(source, target)
    zeros = np.zeros_like(target)
    across = np.concatenate([target, zeros, -source[..., :1] * target], axis=-1)
    down = np.concatenate([zeros, target, -source[..., 1:2] * target], axis=-1)
    equations = np.concatenate([across, down], axis=-2)
    _, sizes, directions = np.linalg.svd(equations, full_matrices=False)
    fit = directions[..., -1, :].reshape(*sizes.shape[:-1], 3, 3)
    _require(op, "out_points", wanted, sizes[..., 7] > 1e-12 * sizes[..., 0], _NO_LINE)
    _require(op, "points", found, abs(np.linalg.det(fit)) > 1e-12, _NO_LINE)
    return to_image @ fit @ np.linalg.inv(to_output)
