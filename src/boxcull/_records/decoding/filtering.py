"""Finds the few anchors of a YOLO head that can pass. It is most of a call's time."""

import functools
import math
from typing import Any

import numpy as np
from numpy import empty, zeros

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.simd.bits import count_ones, trailing_zeros
from boxcull._cpu.simd.memory import load, prefetch
from boxcull._cpu.simd.vector import WIDTH, Vector, bits, maximum
from boxcull._inputs.arrays import FLOAT32, INT64, as_numpy, to_device_of
from boxcull._records.decoding.heads import Head
from boxcull._records.decoding.outputs import Output

# Anchors that are read whatever they score. The background shows what kind of head it is.
SAMPLES = 16

_AHEAD = 256  # Anchors to prefetch.
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4)}
unsigned: Any = np.uint64  # Spares the test for a negative index.


def promising_rows(output: Output, head: Head, lowest: float) -> tuple[Array, Array]:
    """The places and rows of the samples, and of the anchors that may score `lowest` or are odd.

    Floats that are not negative rank as their bits do, so half precision needs no widening. Read as
    unsigned, negative numbers and NaN rank highest, and get looked at.
    """
    values, channels_first = output.values, head.channels_first
    if not values.flags.c_contiguous:
        if values.swapaxes(1, 2).flags.c_contiguous:
            values, channels_first = values.swapaxes(1, 2), not channels_first
        values = np.ascontiguousarray(values)
    dtype, patterns = values.dtype, values.view(_UNSIGNED[values.itemsize])
    floor, sign = _pattern_below(lowest, dtype, output.quantization)
    marks = zeros((len(values), head.anchors + 63 >> 6), INT64)  # A bit for each anchor.
    count = _mark(patterns, channels_first, head.last_deciding, floor, sign, marks)
    places, rows = empty(count, INT64), empty((count, head.channels), dtype)
    _gather(patterns, channels_first, marks, places, rows.view(patterns.dtype))
    return places, rows if dtype is FLOAT32 else output.as_real(rows)


@functools.lru_cache(maxsize=64)
def _pattern_below(
    lowest: float, dtype: np.dtype[Any], quantization: tuple[float, float] | None
) -> tuple[int, int]:
    """A bit pattern a step below `lowest`, and the bit to flip to rank integers as unsigned."""
    if quantization is None:
        return max(int(np.array(lowest, dtype).view(_UNSIGNED[dtype.itemsize])) - 1, 1), 0
    (scale, zero_point), sign = quantization, -int(np.iinfo(dtype).min)
    floor = math.ceil(zero_point + min(max(lowest / scale - 1, 0.5), 1 << 16)) + sign
    return min(max(floor, 0), 256**dtype.itemsize - 1), sign


def _sample_place(sample: int, total: int) -> int:
    """Multiples of the golden ratio spread evenly over the rows and columns of any grid."""
    return int((sample + 1) * 0.6180339887498949 % 1 * total)


_compiled_sample_place = inlined(_sample_place)


def sample_places(total: int) -> Array:
    return np.array([_sample_place(i, total) for i in range(SAMPLES if total else 0)], INT64)


@Kernel
def _mark(head: Array, channels_first: bool, last: int, floor: int, sign: int, marks: Array) -> int:
    """Filters by channels 4 to `last`. Returns the number of marks and samples."""
    count, pattern = SAMPLES if marks.size else 0, head.dtype.type
    for image in range(len(head)):
        if channels_first:
            _mark_by_channel(head[image], last, pattern(floor), pattern(sign), marks[image])
        elif last == 4:
            _mark_by_objectness(head[image], pattern(floor), pattern(sign), marks[image])
        else:
            _mark_by_anchor(head[image], last, pattern(floor), pattern(sign), marks[image])
        for word in marks[image]:
            count += count_ones(word)
    return count


@inlined
def _mark_by_channel(values: Array, last: int, floor: int, sign: int, marks: Array) -> None:
    """Reading is nearly all the work. Four streams keep the memory busy, and little is written."""
    anchors, quarter = values.shape[1], last // 4
    whole = anchors - anchors % (2 * WIDTH)
    for first in range(4, 4 + quarter):
        a, b = values[first], values[min(first + quarter, last)]
        c, d = values[min(first + 2 * quarter, last)], values[min(first + 3 * quarter, last)]
        for at in range(0, whole, 2 * WIDTH):
            ahead = min(at + _AHEAD, anchors - 1)
            for stream in a, b, c, d:
                prefetch(stream, ahead)
            low, high = _most(a, b, c, d, at, sign), _most(a, b, c, d, at + WIDTH, sign)
            if bits(maximum(low, high) >= floor):
                passing = bits(low >= floor) | bits(high >= floor) << WIDTH
                marks[at >> 6] |= passing << (at & 63)
    for at in range(whole, anchors):
        for channel in range(4, last + 1):
            marks[at >> 6] |= (values[channel, at] ^ sign >= floor) << (at & 63)


@inlined
def _most(a: Array, b: Array, c: Array, d: Array, at: int, sign: int) -> Vector:
    most = maximum(load(a, at) + sign, load(b, at) + sign)
    return maximum(most, maximum(load(c, at) + sign, load(d, at) + sign))


@inlined
def _mark_by_anchor(values: Array, last: int, floor: int, sign: int, marks: Array) -> None:
    pattern = values.dtype.type
    for at in range(len(values)):
        scores, most = values[at, 4 : last + 1], pattern(0)
        for i in range(len(scores)):
            most = max(most, pattern(scores[i] ^ sign))
        marks[at >> 6] |= (most >= floor) << (at & 63)


@inlined
def _mark_by_objectness(values: Array, floor: int, sign: int, marks: Array) -> None:
    """It reads one value of each row, a stride too long for the hardware to prefetch in time."""
    pattern, last_start = values.dtype.type, max(len(values) - 64, 0)
    for word in range(len(marks)):
        rows, ahead = values[64 * word : 64 * word + 64], values[min(64 * word + 64, last_start) :]
        for i in range(len(rows)):
            prefetch(ahead, i * values.shape[1] + 4)
            if pattern(rows[i, 4] ^ sign) >= floor:
                marks[word] |= 1 << i


@Kernel
def _gather(head: Array, channels_first: bool, marks: Array, places: Array, rows: Array) -> None:
    anchors, count = head.shape[2 if channels_first else 1], min(SAMPLES, len(places))
    for sample in range(count):
        places[sample] = _compiled_sample_place(sample, len(head) * anchors)
    for image in range(len(head)):
        for start in range(0, anchors, 64):
            passing = marks[image, start >> 6]
            while passing:
                places[count] = image * anchors + start + trailing_zeros(passing)
                count += 1
                passing &= passing - 1
    for i in range(count):
        image, anchor = divmod(unsigned(places[i]), unsigned(anchors))
        if channels_first:
            for channel in range(rows.shape[1]):
                rows[i, channel] = head[image, channel, anchor]
        else:
            for channel in range(rows.shape[1]):
                rows[i, channel] = head[image, anchor, channel]


def promising_rows_on_device(output: Output, head: Head, lowest: float) -> tuple[Array, Array]:
    """As `promising_rows`, so that only those rows cross to the host."""
    by_anchor = output.values.swapaxes(1, 2) if head.channels_first else output.values
    deciding = by_anchor[..., 4 : head.last_deciding + 1]
    least, most = map(output.as_real, deciding.aminmax(dim=2))
    passing = (~((least >= 0) & (most < lowest))).flatten()
    places = np.append(sample_places(len(passing)), as_numpy("raw", passing.nonzero()))
    images, anchors = to_device_of(by_anchor, np.stack(divmod(places, head.anchors)))
    return places, as_numpy("raw", output.as_real(by_anchor[images, anchors]).contiguous())
