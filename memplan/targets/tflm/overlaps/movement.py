"""Kernels that copy elements.

Some copy with `memcpy`, which may work in any order. What one call reads must then be clear of what
it writes, or be the very same bytes.
"""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from memplan.formats.tflite.graph import Shape
from memplan.targets.tflm.kernels.base import Call
from memplan.targets.tflm.overlaps.base import SafeDistance, expect, first_input

_MOST_RANK = 5
_MOST_RESIZED = 0xFFFF


def reshape(call: Call) -> Iterator[SafeDistance]:
    """One `memcpy`."""
    expect(call.input().elements == call.output().elements)
    yield SafeDistance(first_input(call), 0, 0)


def expand_dims(call: Call) -> Iterator[SafeDistance]:
    expect(call.input().elements == call.output().elements)
    yield SafeDistance(first_input(call), 0)


def pad(call: Call) -> Iterator[SafeDistance]:
    """Element by element."""
    yield SafeDistance(first_input(call), pad_distances(call)[1])


def pad_distances(call: Call) -> tuple[int, int]:
    """How many bytes further on the input's first and last elements are in the output."""
    x, y, paddings = call.input(), call.output(), call.integers(1)
    before, after = paddings[::2], paddings[1::2]
    expect(call.input(1).type == "int32" and len(x.shape) <= _MOST_RANK and min(paddings) >= 0)
    expect(y.shape == tuple(map(sum, zip(before, x.shape, after, strict=True))))
    last = [start + size - 1 for start, size in zip(before, x.shape, strict=True)]
    distances = _index(before, y.shape), _index(last, y.shape) - (x.elements - 1)
    return distances[0] * x.element_bytes, distances[1] * x.element_bytes


def plain_slice(call: Call) -> Iterator[SafeDistance]:
    """Element by element."""
    x, begins, sizes = call.input(), call.integers(1), call.integers(2)
    expect(call.input(1).type == call.input(2).type)
    places = []
    for begin, size, extent in zip(begins, sizes, x.shape, strict=True):
        places.append(range(begin, extent if size == -1 else begin + size))
        expect(begin >= 0 and places[-1].stop <= extent)
    first, _ = _ends(call, places)
    yield SafeDistance(first_input(call), -first * x.element_bytes)


def strided_slice(call: Call) -> Iterator[SafeDistance]:
    """A `memcpy` for each run along the last axis, unless that has a stride."""
    x, options = call.input(), call.options
    expect(not (options["ellipsis_mask"] or options["new_axis_mask"] or options["offset"]))
    expect(all(call.input(position).type == "int32" for position in (1, 2, 3)))
    bounds = zip(x.shape, *(call.integers(position) for position in (1, 2, 3)), strict=True)
    places = []
    for axis, (extent, begin, end, stride) in enumerate(bounds):
        expect(stride > 0)
        start = None if options["begin_mask"] >> axis & 1 else begin
        is_shrunk = options["shrink_axis_mask"] >> axis & 1
        stop = None if is_shrunk or options["end_mask"] >> axis & 1 else end
        along = range(extent)[start:stop:stride]
        places.append(along[:1] if is_shrunk else along)
    first, last = _ends(call, places)
    number, in_place = first_input(call), -first * x.element_bytes
    if places[-1].step > 1:
        yield SafeDistance(number, in_place)
        return
    if last - first + 1 == call.output().elements:
        yield SafeDistance(number, in_place, in_place)
    yield SafeDistance(number, in_place + len(places[-1]) * x.element_bytes)


def _ends(call: Call, places: Sequence[range]) -> tuple[int, int]:
    """The indices in the input of a slice's first and last elements."""
    shape = call.input().shape
    expect(0 < len(shape) <= _MOST_RANK and prod(map(len, places)) == call.output().elements)
    first, last = (_index([along[end] for along in places], shape) for end in (0, -1))
    return first, last


def gather(call: Call) -> Iterator[SafeDistance]:
    """For each place along the axes before the gathered one, a `memcpy` for each index in turn."""
    x, indices = call.input(), call.integers(1)
    axis = range(len(x.shape))[call.options["axis"]]
    rounds, extent = prod(x.shape[:axis]), x.shape[axis]
    copied = x.nbytes // (rounds * extent)
    expect(call.input(1).type == "int32" and not call.options["batch_dims"])
    expect(0 <= min(indices) <= max(indices) < extent)
    expect(call.output().nbytes == rounds * len(indices) * copied)
    # How much further on a copy is in the output than in the input, in the first and last rounds.
    distances = {place - index for place, index in enumerate(indices)}
    distances |= {distance + (rounds - 1) * (len(indices) - extent) for distance in distances}
    number, in_place = first_input(call), max(distances) * copied
    if len(distances) == 1:
        yield SafeDistance(number, in_place, in_place)
    yield SafeDistance(number, in_place + copied)


def concatenation(call: Call) -> Iterator[SafeDistance]:
    """For each place along the axes before the joined one, a `memcpy` from each input in turn."""
    y = call.output()
    axis = range(len(y.shape))[call.options["axis"]]
    rounds = prod(y.shape[:axis])
    inputs = [call.model.tensors[number] for number in call.node.inputs]
    others = y.shape[:axis], y.shape[axis + 1 :]
    expect(all((x.shape[:axis], x.shape[axis + 1 :]) == others for x in inputs))
    expect(all(x.type == y.type for x in inputs) and sum(x.nbytes for x in inputs) == y.nbytes)
    place, clear = 0, {}
    for number, x in zip(call.node.inputs, inputs, strict=True):
        if rounds == 1:
            yield SafeDistance(number, place, place)
        place += x.nbytes // rounds
        # Its last copy is the closest. For an input that is given twice, that is the later one.
        clear[number] = (rounds - 1) * (y.nbytes - x.nbytes) // rounds + place
    yield from (SafeDistance(number, least) for number, least in clear.items())


def resize(call: Call) -> Iterator[SafeDistance]:
    """Pixel by pixel, the nearest neighbour with a `memcpy`."""
    x, y = call.input(), call.output()
    batches, height, width, channels = x.shape
    expect(y.shape == (batches, *call.integers(1), channels) and len(y.shape) == len(x.shape))
    expect(max(x.shape + y.shape) <= _MOST_RESIZED)
    _, new_height, new_width, _ = y.shape
    rows = np.arange(new_height) * new_width - _lowest_sources(height, new_height) * width
    columns = np.arange(new_width) - _lowest_sources(width, new_width)
    by_batch = max((batches - 1) * (new_height * new_width - height * width), 0)
    pixels = by_batch + int(rows.max()) + int(columns.max()) + 1
    yield SafeDistance(first_input(call), pixels * channels * x.element_bytes)


def _lowest_sources(size: int, new_size: int) -> np.typing.NDArray[np.int64]:
    """The lowest place that each new one may read, however corners and centres are aligned."""
    places = np.arange(new_size)
    by_edges, by_centres = places * size / new_size, (places + 0.5) * size / new_size - 0.5
    by_corners = places * (size - 1) / max(new_size - 1, 1)
    # The integer kernel rounds its step to 10 binary places, and the others to a float's 24 digits.
    rounding = (places + 2) / 2**11 + size / 2**20
    lowest = np.floor(np.minimum.reduce([by_edges, by_centres, by_corners]) - rounding)
    return np.array(np.clip(lowest, 0, size - 1), np.int64)


def _index(place: Sequence[int], shape: Shape) -> int:
    index = 0
    for along, extent in zip(place, shape, strict=True):
        index = index * extent + along
    return index
