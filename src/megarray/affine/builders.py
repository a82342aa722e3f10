"""Matrices from a few numbers: shifts, flips, turns, shears and boxes."""

import math

import numpy as np

from megarray.affine.entries import (
    ROUND_OFF,
    Entries,
    Entry,
    Floats,
    joined,
    namespace,
    number,
    require,
    size,
    vector,
)
from megarray.arrays import Array, Namespace
from megarray.dispatch.options import frozen
from megarray.formulas import resampling
from megarray.interop import on_host
from megarray.validation import checks

_RADIAN = math.pi / 180
_DIRECTIONS = {"horizontal": (1, 0), "vertical": (0, 1), "both": (1, 1)}


def translation(offset: Array) -> Floats:
    """Move the picture right and down by ``offset``, which is (x, y).

    >>> translation((3, -1))
    array([[ 1.,  0., -3.],
           [ 0.,  1.,  1.]])
    """
    op = "affine.translation"
    x, y = vector(op, "offset", offset, 2)
    return joined(namespace(op, ("offset",), x), (1.0, 0.0, -x, 0.0, 1.0, -y), 2, 3)


def flip(shape: Array, direction: str = "horizontal", *, where: Array = True) -> Floats:
    """Mirror an image of ``shape``. ``direction`` is "horizontal", "vertical" or "both".

    Where the bool ``where`` is False the matrix changes nothing, as random flips of a batch need.

    >>> flip((4, 8))
    array([[-1.,  0.,  7.],
           [ 0.,  1.,  0.]])
    """
    op = "affine.flip"
    width, height = size(op, "shape", shape)
    across, down = _DIRECTIONS[checks.option(op, "direction", direction, _DIRECTIONS)]
    if type(where) in (bool, np.bool_):
        chosen: Entry = float(where)
    elif (flags := on_host(op, "where", where)).dtype == bool:
        chosen = (flags != 0).astype(float)
    else:
        raise TypeError(f"{op}: where must be a bool or an array of them, got {flags.dtype}")
    x, y = across * chosen, down * chosen
    entries = 1 - 2 * x, 0.0, x * (width - 1), 0.0, 1 - 2 * y, y * (height - 1)
    return joined(namespace(op, ("shape", "where"), width, chosen), entries, 2, 3)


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
    x, y = vector(op, "center", center, 2)
    out_x, out_y = (x, y) if out_center is None else vector(op, "out_center", out_center, 2)
    angle, zoom = number(op, "degrees", degrees), number(op, "scale", scale)
    require(op, "scale", (zoom,), zoom > 0, "be positive")
    xp = namespace(op, ("center", "degrees", "scale", "out_center"), x, angle, zoom, out_x)
    turn = xp.exp(1j * (angle % 360 * _RADIAN))
    cos, sin = turn.real, turn.imag
    if (is_quarter := angle % 90 == 0) is not False:  # Quarter turns must blur nothing.
        cos, sin = (xp.where(is_quarter, xp.round(part), part) for part in (cos, sin))
    cos, sin = cos / zoom, sin / zoom
    return _about(xp, (cos, -sin, sin, cos), x, y, out_x, out_y)


def shear(center: Array, degrees_x: Array, degrees_y: Array = 0.0) -> Floats:
    """Slant the picture about ``center``, as torchvision's ``affine`` does.

    Upright lines lean right by ``degrees_x``, and then level ones rise to the right by
    ``degrees_y``. Both lie between -90 and 90.

    >>> shear((0, 2), 45)
    array([[ 1.,  1., -2.],
           [ 0.,  1.,  0.]])
    """
    op = "affine.shear"
    x, y = vector(op, "center", center, 2)
    lean, rise = number(op, "degrees_x", degrees_x), number(op, "degrees_y", degrees_y)
    xp = namespace(op, ("center", "degrees_x", "degrees_y"), x, lean, rise)
    across, down = _slope(xp, op, "degrees_x", lean), _slope(xp, op, "degrees_y", rise)
    return _about(xp, (1 + across * down, across, down, 1.0), x, y, x, y)


def _slope(xp: Namespace, op: str, name: str, angle: Entry) -> Entry:
    require(op, name, (angle,), abs(angle) < 90, "lie between -90 and 90")
    return xp.where(abs(angle) == 45, angle / 45, xp.tan(angle * _RADIAN))


def _about(
    xp: Namespace, linear: Entries, x: Entry, y: Entry, out_x: Entry, out_y: Entry
) -> Floats:
    """The matrix with a ``linear`` part, under which (out_x, out_y) shows (x, y)."""
    a, b, c, d = linear
    return joined(xp, (a, b, x - (a * out_x + b * out_y), c, d, y - (c * out_x + d * out_y)), 2, 3)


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
    left, top, right, bottom = edges = vector(op, "box", box, 4)
    out_size = size(op, "out_shape", out_shape)
    rule = "be (left, top, right, bottom) with left < right and top < bottom"
    require(op, "box", edges, (left < right) & (top < bottom), rule)
    xp = namespace(op, ("box", "out_shape"), left, out_size[0])
    return _fit(xp, op, (left, top, right - left, bottom - top), out_size, letterbox)


def resize(in_shape: Array, out_shape: Array, *, letterbox: bool = False) -> Floats:
    """Stretch a whole image so that its outer pixel edges meet the output's, as OpenCV does.

    With ``letterbox`` the image keeps its proportions; a constant border fills the bars.

    >>> resize((4, 8), (2, 2))
    array([[4. , 0. , 1.5],
           [0. , 2. , 0.5]])
    """
    op = "affine.resize"
    (width, height), out_size = size(op, "in_shape", in_shape), size(op, "out_shape", out_shape)
    xp = namespace(op, ("in_shape", "out_shape"), width, out_size[0])
    return _fit(xp, op, (0.0, 0.0, width, height), out_size, letterbox)


def _fit(xp: Namespace, op: str, box: Entries, out_size: Entries, letterbox: bool) -> Floats:
    (left, top, width, height), (out_width, out_height) = box, out_size
    across, down = (0.0, out_width), (0.0, out_height)
    if letterbox is True or (
        letterbox is not False and checks.flag(op, "letterbox", frozen(op, letterbox))
    ):
        across = resampling.letterbox(xp, width, height, out_width, out_height)
        down = resampling.letterbox(xp, height, width, out_height, out_width)
    a, x = _stretch(left, width, out_width, *across)
    d, y = _stretch(top, height, out_height, *down)
    return joined(xp, (a, 0.0, x, 0.0, d, y), 2, 3)


def _stretch(edge: Entry, length: Entry, outputs: Entry, first: Entry, shown: Entry) -> Entries:
    """The step and offset of an axis, on which ``shown`` outputs from ``first`` on show a box."""
    step = length / shown
    # An output midway between two pixels reads the later one, which round-off must not undo.
    nudge = ROUND_OFF / 2 * (abs(edge) + step * outputs + 1) * (step * 2.0**16 % 1 != 0)
    return step, edge + (0.5 - first) * step - 0.5 + nudge


def center_box(in_shape: Array, short_side: Array, out_shape: Array) -> Floats:
    """The box that torchvision's ``Resize(short_side)`` and then ``CenterCrop(out_shape)`` show.

    It is (left, top, right, bottom), for the ``boxes`` of ``megarray.resize`` or for ``crop``.

    >>> center_box((512, 1024), 256, 224)
    array([288.,  32., 736., 480.])
    """
    op = "affine.center_box"
    sides, out_size = size(op, "in_shape", in_shape), size(op, "out_shape", out_shape)
    short = number(op, "short_side", short_side)
    require(op, "short_side", (short,), short >= 1, "be at least 1")
    xp = namespace(op, ("in_shape", "short_side", "out_shape"), sides[0], short, out_size[0])
    starts, stops = [], []
    for side, outputs in zip(sides, out_size, strict=True):
        resized = xp.maximum(xp.floor(short * side / xp.minimum(*sides)), 1.0)
        spare = (resized - outputs) / 2
        start = xp.where(spare < 0, xp.ceil(spare), xp.round(spare))
        starts.append(start * side / resized)
        stops.append((start + outputs) * side / resized)
    return joined(xp, starts + stops, 4)
