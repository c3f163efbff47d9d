"""Decodes the rows of a YOLO head into candidates, and maps the kept ones to the image."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import empty, ndarray

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.blocks import largest_coordinate
from boxcull._cpu.simd.memory import load, load_or_zero
from boxcull._cpu.simd.vector import WIDTH, absolute, bits, maximum, minimum, reduce_max
from boxcull._inputs.arrays import FLOAT32, INT64
from boxcull._records.decoding.filtering import (
    SAMPLES,
    promising_rows,
    promising_rows_on_device,
    unsigned,
)
from boxcull._records.decoding.heads import CLASS_INDEX, CORNERS, GRID_OFFSETS, OBJECTNESS, Head
from boxcull._records.decoding.outputs import Output
from boxcull._records.decoding.thresholds import LEAST_SCORE, MOST_SCORE, Thresholds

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


def find_candidates(
    output: Output, head: Head, thresholds: Thresholds, multi_label: bool
) -> Candidates:
    find = promising_rows if type(output.values) is ndarray else promising_rows_on_device
    places, rows = find(output, head, thresholds.least)
    rounding = output.quantization[0] if output.quantization else 0.0
    layout = head.boxes, head.scoring, head.anchors, head.first_extra, multi_label
    given = rows, places, layout, head.cells, head.unit, rounding, thresholds.each, thresholds.least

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


@Kernel
def _decode(
    rows: Array,
    places: Array,
    layout: tuple[int, int, int, int, bool],
    grid: Array,
    unit: tuple[float, float],
    rounding: float,
    thresholds: Array,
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

        image, anchor = divmod(unsigned(places[i]), unsigned(anchors))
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
                if score < thresholds[min(label, len(thresholds) - 1)]:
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
    last = max(len(values) - WIDTH, 0)
    best = worst = sums = load_or_zero(values, last)  # A NaN may be lost from all but the sum.
    for start in range(0, last, WIDTH):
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
