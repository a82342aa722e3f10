"""The first kernel of a resize: it describes each output, and tells how large the work is.

Python would take longer to look at the boxes and images than a small resize takes.
"""

from typing import Generic, NamedTuple

from megarray.arrays import FLOAT32, FLOAT64, INT64, DType
from megarray.cpu.jit import Int, Lanes, Value
from megarray.cpu.jit.params import store_record, word_count
from megarray.cpu.runtime import Call, program
from megarray.cpu.sample.separable.planes import Runs, Strided, as_runs, exponent, ring_vectors
from megarray.cpu.sample.separable.weights import AxisMap, Filter, centre_of
from megarray.formulas import resampling

RECORDS, BOXES, INDICES, SOURCES = range(4)  # These are the launch's arrays.
FIELD_BITS = 8


class Placement(NamedTuple, Generic[Int]):
    """The start of an output's record. ``Runs`` follow for its image, or for luma and chroma."""

    down: AxisMap[Int]
    across: AxisMap[Int]


def runs_word(component: int) -> int:
    """Where the ``Runs`` of a component start in a record, or where the record ends."""
    return word_count(Placement) + component * word_count(Runs)


class Needs(NamedTuple, Generic[Int]):
    """What a call needs. Its status has a field for each: the exponent of a power of two."""

    nanoseconds: Int
    values: Int  # So many are read or written, whichever pass comes first.
    side: Int  # This is the longest side of an image.
    taps: Int
    ring_vectors: Int
    staged_rows: Int
    chroma_layouts: Int  # It is 2 if some image's u and v differ in their strides.
    copies: Int  # It is 2 if much of an image is read, and its rows would be gathered.


COPIES_SHIFT = FIELD_BITS * Needs._fields.index("copies")  # It is the last field.


def needs_of(status: int) -> Needs[int]:
    fields = status.to_bytes(len(Needs._fields), "little")
    return Needs(*(1 << field for field in fields))


class SurveyParams(NamedTuple, Generic[Int]):
    outputs: Int
    height: Int
    width: Int
    channels: Int
    group: Int  # So many columns are summed together.
    channels_last: Int
    is_list: Int
    last_image: Int
    letterbox: Int


class SurveyVariant(NamedTuple):
    dtype: DType
    filters: tuple[tuple[Filter, Filter], ...]  # Each component has one down and one across.
    dense: bool


def _image(
    xp: Lanes, call: Call, p: SurveyParams[Value], array: Value, number: Value
) -> Strided[Value]:
    axes, channels_last = call.ndim(array), p.channels_last != 0
    rows = xp.where(channels_last, axes // 4, axes - 2)
    channel_axis = xp.where(channels_last, axes - 1, xp.maximum(rows - 1, 0))
    return Strided(
        call.array(array, xp.uint8).address + number * call.stride(array, 0),
        call.extent(array, rows),
        call.extent(array, rows + 1),
        p.channels,
        call.stride(array, rows),
        call.stride(array, rows + 1),
        xp.where(p.channels > 1, call.stride(array, channel_axis), 0),
    )


def _first_from(xp: Lanes, axis: AxisMap[Value], position: Value) -> Value:
    """The first output whose centre is not before ``position``, or the end of those shown."""
    low, high = xp.variable(axis.first), xp.variable(axis.stop)
    with xp.when(centre_of(xp, axis, axis.first) >= position):
        high.value = axis.first
    with xp.when(centre_of(xp, axis, axis.stop - 1) < position):
        low.value = axis.stop
    with xp.repeat(lambda: low.value < high.value):
        middle = low.value + high.value >> 1
        is_before = centre_of(xp, axis, middle) < position
        low.value = xp.where(is_before, middle + 1, low.value)
        high.value = xp.where(is_before, high.value, middle)
    return low.value


def _placement(
    xp: Lanes, call: Call, p: SurveyParams[Value], output: Value, image: Strided[Value]
) -> Placement[Value]:
    sizes, outputs = (
        [xp.astype(x, FLOAT64) for x in pair] for pair in (image[1:3], (p.height, p.width))
    )
    zero = xp.constant(0, FLOAT64)
    box = xp.stack(FLOAT64, 4)
    for i, edge in enumerate((zero, zero, *sizes[::-1])):
        box.store(i, edge)
    with xp.when(call.extent(BOXES, 0) > 0):
        box.copy_from(call.array(BOXES, FLOAT64) + 4 * output, 4)
    starts = box.load(1), box.load(0)
    lengths, axes = (box.load(3) - starts[0], box.load(2) - starts[1]), []
    for own, other in (0, 1), (1, 0):
        boxed = resampling.letterbox(xp, lengths[own], lengths[other], outputs[own], outputs[other])
        before = xp.astype(xp.where(p.letterbox != 0, boxed[0], 0.0), INT64)
        shown = xp.where(p.letterbox != 0, boxed[1], outputs[own])
        start, length, count = (x.view(INT64) for x in (starts[own], lengths[own], shown))
        axis = AxisMap(start, length, count, before, before, before + xp.astype(shown, INT64))
        first, stop = (_first_from(xp, axis, edge) for edge in (zero, sizes[own]))
        axes.append(axis._replace(first=first, stop=stop))
    return Placement(*axes)


def _window(xp: Lanes, kind: Filter, axis: AxisMap[Value], size: Value, outputs: Value) -> Value:
    """The most pixels that so many neighbouring outputs read."""
    others = xp.astype(xp.maximum(outputs - 1, 0), FLOAT64) * kind.step(axis)
    pixels = others + kind.most_taps(xp, axis, size) + 2.0
    return xp.astype(xp.minimum(pixels, xp.astype(size, FLOAT64)), INT64)


@program(SurveyParams[int], quick=True)
def survey(xp: Lanes, call: Call, p: SurveyParams[Value], variant: SurveyVariant) -> None:
    components, lanes = len(variant.filters), xp.lanes(FLOAT32)
    needs = {name: xp.variable(xp.constant(1, FLOAT64)) for name in Needs._fields}

    def need(name: str, amount: Value) -> None:
        most = needs[name]
        most.value = xp.maximum(most.value, xp.astype(amount, FLOAT64))

    with xp.loop(0, p.outputs) as output:
        number = xp.variable(xp.minimum(output, p.last_image))
        with xp.when(call.extent(INDICES, 0) > 0):
            number.value = call.array(INDICES, INT64).load(output)
        array = SOURCES + xp.where(p.is_list != 0, number.value, 0) * (2 * components - 1)
        within = xp.where(p.is_list != 0, 0, number.value)
        images = [_image(xp, call, p, array + i, within) for i in range(2 * components - 1)]
        if components > 1:
            luma, u, v = images
            images = [luma, u._replace(channels=xp.index(2), channel_stride=v.address - u.address)]
            is_alike = (u.row_stride == v.row_stride) & (u.pixel_stride == v.pixel_stride)
            need("chroma_layouts", xp.where(is_alike, 1, 2))
        record = call.array(RECORDS, INT64) + output * runs_word(components)
        y, x = placement = _placement(xp, call, p, output, images[0])
        store_record(record, placement)
        need("side", xp.maximum(images[0].height, images[0].width))
        for component, (image, (down, across)) in enumerate(
            zip(images, variant.filters, strict=True)
        ):
            window = _window(xp, across, x, image.width, p.group)
            runs = as_runs(xp, image, variant.dtype, window, variant.dense)
            store_record(record + runs_word(component), runs)
            taps = down.most_taps(xp, y, image.height), across.most_taps(xp, x, image.width)
            need("taps", xp.maximum(*taps))
            need(
                "ring_vectors",
                xp.astype(runs.rings, FLOAT64) * xp.astype(ring_vectors(runs), FLOAT64),
            )
            need("staged_rows", _window(xp, down, y, image.height, xp.index(lanes)))
            height, width, read = (
                xp.astype(n, FLOAT64)
                for n in (p.height, p.width, _window(xp, across, x, image.width, x.stop - x.first))
            )
            depth = xp.astype(_window(xp, down, y, image.height, y.stop - y.first), FLOAT64)
            area = xp.minimum(depth, height * taps[0]) * xp.minimum(read, width * taps[1])
            needs["values"].value += (area + height * width) * xp.astype(image.channels, FLOAT64)
            is_much = 8.0 * area > xp.astype(image.height * image.width, FLOAT64)
            need("copies", xp.where(is_much & (runs.gathered != 0), 2, 1))
            read += float(lanes)
            row = read * (0.03 + 0.005 * variant.dtype.itemsize * taps[0])
            row += width * (0.03 + 0.01 * taps[1])
            rows = xp.astype(image.channels * xp.maximum(p.height, lanes), FLOAT64)
            needs["nanoseconds"].value += 200.0 + rows * row * (16 / lanes)
    for field, most in enumerate(needs.values()):
        call.report(exponent(xp, most.value) << FIELD_BITS * field)
