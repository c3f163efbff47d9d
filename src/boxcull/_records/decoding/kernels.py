"""Finds the few anchors of a YOLO head that can pass, decodes them, and maps them to the image."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import empty, ndarray, zeros

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.simd.bits import count_ones, trailing_zeros
from boxcull._cpu.simd.blocks import largest_coordinate
from boxcull._cpu.simd.memory import load, load_or_zero, prefetch
from boxcull._cpu.simd.vector import WIDTH, Vector, absolute, bits, maximum, minimum, reduce_max
from boxcull._inputs.arrays import FLOAT32, INT64, as_numpy, to_device_of
from boxcull._records.decoding.heads import (
    CLASS_INDEX,
    CORNERS,
    GRID_OFFSETS,
    OBJECTNESS,
    Head,
)
from boxcull._records.decoding.outputs import Output
from boxcull._records.decoding.scores import LEAST_SCORE, MOST_SCORE, Floors

# Anchors that are read whatever they score. The background shows what kind of head it is.
SAMPLES = 16

_AHEAD = 256  # Anchors to prefetch.
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4)}
_unsigned: Any = np.uint64  # Spares the test for a negative index.
_NO_LETTERBOXES = empty((0, 6))


@dataclass(slots=True)
class Candidates:
    head: Head
    rows: Array  # Of the samples, and then of the anchors that may pass; float32.
    places: Array  # Of those rows, counting through the batch.
    bad_row: int | None  # The first that could not be decoded. There are no candidates then.
    boxes: Array
    scores: Array
    ids: Array  # (3, N or more): labels, image ids and places in `rows`.


def candidates(output: Output, head: Head, floors: Floors, multi_label: bool) -> Candidates:
    find = _promising if type(output.values) is ndarray else _promising_on_device
    places, rows = find(output, head, floors.least)
    rounding = output.quantization[0] if output.quantization else 0.0
    layout = head.boxes, head.scoring, head.anchors, head.first_extra, multi_label
    given = rows, places, layout, head.cells, head.unit, rounding, floors.each, floors.least

    room, columns = len(rows), 5 if head.is_rotated else 4
    while True:  # Twice, if anchors have more than one label each.
        boxes, scores = empty((room, columns), FLOAT32), empty(room, FLOAT32)
        ids = empty((3, room), INT64)
        count = _decode(*given, boxes, scores, ids)
        if count < 0:
            return Candidates(head, rows, places, ~count, boxes[:0], scores[:0], ids)
        if count <= room:
            return Candidates(head, rows, places, None, boxes[:count], scores[:count], ids)
        room = count


# Filtering


def _promising(output: Output, head: Head, lowest: float) -> tuple[Array, Array]:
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
    """Judges by channels 4 to `last`. Returns the number of marks and samples."""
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
        image, anchor = divmod(_unsigned(places[i]), _unsigned(anchors))
        if channels_first:
            for channel in range(rows.shape[1]):
                rows[i, channel] = head[image, channel, anchor]
        else:
            for channel in range(rows.shape[1]):
                rows[i, channel] = head[image, anchor, channel]


def _promising_on_device(output: Output, head: Head, lowest: float) -> tuple[Array, Array]:
    """As `_promising`, so that only those rows cross to the host."""
    by_anchor = output.values.swapaxes(1, 2) if head.channels_first else output.values
    deciding = by_anchor[..., 4 : head.last_deciding + 1]
    least, most = map(output.as_real, deciding.aminmax(dim=2))
    passing = (~((least >= 0) & (most < lowest))).flatten()
    places = np.append(sample_places(len(passing)), as_numpy("raw", passing.nonzero()))
    images, anchors = to_device_of(by_anchor, np.stack(divmod(places, head.anchors)))
    return places, as_numpy("raw", output.as_real(by_anchor[images, anchors]).contiguous())


# Decoding


@Kernel
def _decode(
    rows: Array,
    places: Array,
    layout: tuple[int, int, int, int, bool],
    grid: Array,
    unit: tuple[float, float],
    rounding: float,
    floors: Array,
    least: float,
    boxes: Array,
    scores: Array,
    ids: Array,
) -> int:
    """How many candidates there are, whether or not there was room; or ~ the first bad row."""
    box_kind, scoring, anchors, first_extra, multi_label = layout
    count, largest = 0, largest_coordinate(boxes) / 4
    first_score = 5 if scoring == OBJECTNESS else 4
    scores_end = 5 if scoring == CLASS_INDEX else first_extra
    for i in range(len(rows)):
        row = rows[i]
        # A score is `factor` times one of `classes`, whose labels count from `first_label`.
        classes, first_label = row[first_score:scores_end], 0
        factor = row[4] if scoring == OBJECTNESS else np.float32(1)
        if scoring == CLASS_INDEX:
            if _is_padding(row, rounding):
                row[:] = 0  # As other exports pad, and as the checks expect.
                continue
            if not (-rounding <= row[5] < 2**24 and abs(row[5] - np.rint(row[5])) <= rounding):
                return ~i
            first_label = max(int(np.rint(row[5])), 0)
        best = _best_probability(classes)
        if not (best >= 0 and LEAST_SCORE <= factor <= MOST_SCORE):
            return ~i
        if i < SAMPLES or best * factor < least:
            continue

        image, anchor = divmod(_unsigned(places[i]), _unsigned(anchors))
        box = _box(row, box_kind, grid, anchor, unit, boxes.shape[1] == 5)
        extent = abs(box[0]) + abs(box[1]) + abs(box[2]) + abs(box[3])
        extent += abs(row[2]) + abs(row[3])  # `_box` would hide a size of minus infinity.
        is_good = extent <= largest and _all_within(row[first_extra:], largest)
        for start in range(0, len(classes), WIDTH):
            some = load_or_zero(classes, start)
            passing = bits(some * factor >= least if multi_label else some >= best)
            is_last = passing != 0 and not multi_label  # The first of the best wins a tie.
            while passing:
                j = start + trailing_zeros(passing)
                passing = passing & passing - 1 if multi_label else 0
                score, label = classes[j] * factor, first_label + j
                if score < floors[min(label, len(floors) - 1)]:
                    continue
                if not is_good:
                    return ~i
                if count < len(scores):
                    boxes[count, -1] = row[-1]  # The angle, if there is a column for it.
                    boxes[count, 0], boxes[count, 1], boxes[count, 2], boxes[count, 3] = box
                    scores[count], ids[0, count] = score, label
                    ids[1, count], ids[2, count] = image, i
                count += 1
            if is_last:
                break
    return count


@inlined
def _is_padding(row: Array, rounding: float) -> bool:
    """Exports with NMS in them may fill their spare rows with -1, or put it in the class alone."""
    has_no_class = row[4] <= 0 and abs(row[5] + 1) <= rounding
    has_no_box = row[4] <= 0 and row[0] == row[1] == row[2] == row[3] <= 0
    return bool(has_no_class or (has_no_box and row[4] >= -1 - rounding))


@inlined
def _box(
    row: Array, kind: int, grid: Array, anchor: int, unit: tuple[float, float], is_rotated: bool
) -> tuple[float, float, float, float]:
    """Corners, or centre and size if rotated. Regression can put a size a little below 0."""
    x, y, width, height = row[0] * unit[0], row[1] * unit[1], row[2] * unit[0], row[3] * unit[1]
    if kind == CORNERS:
        return x, y, x if width < x else width, y if height < y else height
    if kind == GRID_OFFSETS:
        stride = grid[anchor, 2]
        x, y = (x + grid[anchor, 0]) * stride, (y + grid[anchor, 1]) * stride
        width, height = math.exp(width) * stride, math.exp(height) * stride
    width, height = 0.0 if width < 0 else width, 0.0 if height < 0 else height
    if is_rotated:
        return x, y, width, height
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


@inlined
def _best_probability(values: Array) -> Any:
    """The greatest of them, or -1 if one is no probability."""
    whole = len(values) - len(values) % WIDTH
    best = worst = sums = load_or_zero(values, whole)  # A NaN may be lost from all but the sum.
    for start in range(0, whole, WIDTH):
        some = load(values, start)
        best, worst, sums = maximum(some, best), minimum(some, worst), sums + some
    good = bits((worst >= LEAST_SCORE) & (best <= MOST_SCORE) & (sums >= -np.inf))
    return reduce_max(best) if good == 255 else np.float32(-1)


@inlined
def _all_within(values: Array, largest: float) -> bool:
    good = 255
    for start in range(0, len(values), WIDTH):
        good &= bits(absolute(load_or_zero(values, start)) <= largest)
    return good == 255


# Mapping to the image


def kept(found: Candidates, keep: Array, letterboxes: Array | None) -> tuple[Array, ...]:
    """The boxes, scores, labels, image ids and extra channels of those candidates.

    Boxes and keypoints are mapped out of their image's row of `letterboxes`, if there are any.
    """
    head, count = found.head, len(keep)
    boxes, scores = found.boxes.take(keep, 0), found.scores.take(keep)
    labels, image_ids = empty(count, INT64), empty(count, INT64)
    extras = empty((count, head.extras), FLOAT32)
    letterboxes = _NO_LETTERBOXES if letterboxes is None else letterboxes
    how = head.per_keypoint, head.unit, letterboxes
    _keep(found.rows, found.ids, keep, *how, boxes, labels, image_ids, extras)
    return boxes, scores, labels, image_ids, extras


@Kernel
def _keep(
    rows: Array,
    ids: Array,
    keep: Array,
    per_keypoint: int,
    unit: tuple[float, float],
    letterboxes: Array,
    boxes: Array,
    labels: Array,
    image_ids: Array,
    extras: Array,
) -> None:
    for i in range(len(keep)):
        k, box, extra = keep[i], boxes[i], extras[i]
        labels[i], image_ids[i] = ids[0, k], ids[1, k]
        source = rows[ids[2, k], rows.shape[1] - len(extra) :]
        for j in range(len(extra)):
            extra[j] = source[j]
        keypoints = range(0, len(extra) if per_keypoint else 0, max(per_keypoint, 1))
        for j in keypoints:
            extra[j], extra[j + 1] = extra[j] * unit[0], extra[j + 1] * unit[1]
        if len(letterboxes):
            letterbox = letterboxes[image_ids[i]]
            if len(box) == 5:
                _move_rotated(box, letterbox)
            else:
                _move_point(box, 0, letterbox)
                _move_point(box, 2, letterbox)
            for j in keypoints:
                _move_point(extra, j, letterbox)


@inlined
def _move_point(values: Array, start: int, letterbox: Array) -> None:
    for axis in range(2):
        moved = (values[start + axis] - letterbox[axis]) / letterbox[2 + axis]
        values[start + axis] = min(max(moved, 0.0), letterbox[4 + axis])


@inlined
def _move_rotated(box: Array, letterbox: Array) -> None:
    """Unequal scales make a parallelogram. The rectangle keeps its area and its longer axis."""
    scale_x, scale_y = letterbox[2], letterbox[3]
    box[0], box[1] = (box[0] - letterbox[0]) / scale_x, (box[1] - letterbox[1]) / scale_y
    longer, growth = 2 if box[2] >= box[3] else 3, 1 / scale_x
    if scale_x != scale_y:
        direction = box[4] + (longer - 2) * math.pi / 2
        cos, sin = math.cos(direction), math.sin(direction)
        x, y = cos / scale_x, sin / scale_y
        growth = math.hypot(x, y)
        box[4] += math.atan2(cos * y - sin * x, cos * x + sin * y)
    box[longer] *= growth
    box[5 - longer] /= scale_x * scale_y * growth
