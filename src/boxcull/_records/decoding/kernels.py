"""Finds the few anchors of a YOLO head that can pass, decodes them, and maps boxes back."""

import functools
import math
from typing import Any

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.blocks import largest_coordinate
from boxcull._cpu.simd.memory import load_or_zero
from boxcull._cpu.simd.vector import WIDTH, bits, broadcast, maximum, reduce_max

Candidates = tuple[Array, Array, Array, Array]  # Boxes, scores, labels and image ids.

# Quantised models stray a little outside 0 to 1; logits and coordinates stray far.
_LEAST_SCORE, _MOST_SCORE = -0.05, 1.05
_BITS: dict[int, np.dtype[Any]] = {2: np.dtype(np.uint16), 4: np.dtype(np.uint32)}


def promising_anchors(head: Array, classes_first: bool, lowest: float) -> tuple[Array, Array]:
    """The flat places of the anchors that may score `lowest` or are odd, and their float32 rows.

    Floats that are not negative rank as their bits do, so half precision needs no widening. Read as
    unsigned, negative numbers and NaN rank highest, and get looked at.
    """
    head = np.ascontiguousarray(head)
    patterns, shape = head.view(_BITS[head.itemsize]), head.shape
    anchors, channels = (shape[2], shape[1]) if classes_first else shape[1:]
    places, best = np.empty(shape[0] * anchors, np.int64), np.empty(anchors, np.uint32)
    count = _filter(patterns, classes_first, _pattern_below(lowest, head.itemsize), best, places)
    rows = np.empty((count, channels), head.dtype)
    _gather(patterns, classes_first, places, rows.view(patterns.dtype))
    return places[:count], rows if head.itemsize == 4 else rows.astype(np.float32)


@functools.lru_cache(maxsize=64)
def _pattern_below(lowest: float, itemsize: int) -> int:
    """One step down, as rounding to half precision may have gone up."""
    return max(int(np.array(lowest, f"f{itemsize}").view(_BITS[itemsize])) - 1, 1)


@Kernel
def _filter(head: Array, classes_first: bool, floor: int, best: Array, places: Array) -> int:
    anchors, count = len(best), 0
    for image in range(len(head)):
        values = head[image]
        if classes_first:
            last = len(values) - 1
            for anchor in range(anchors):
                best[anchor] = 0
            for first in range(4, last + 1, 4):  # Four streams keep the memory busy.
                a, b = values[first], values[min(first + 1, last)]
                c, d = values[min(first + 2, last)], values[min(first + 3, last)]
                for i in range(anchors):
                    best[i] = max(best[i], max(max(a[i], b[i]), max(c[i], d[i])))
        else:
            for anchor in range(anchors):
                best[anchor] = values[anchor, 4]
        for start in range(0, anchors, WIDTH):
            passing = bits(load_or_zero(best, start) >= floor)
            while passing:
                places[count] = image * anchors + start + trailing_zeros(passing)
                count += 1
                passing &= passing - 1
    return count


@Kernel
def _gather(head: Array, classes_first: bool, places: Array, rows: Array) -> None:
    for i in range(len(rows)):
        image, anchor = divmod(places[i], head.shape[2 if classes_first else 1])
        if classes_first:
            for channel in range(rows.shape[1]):
                rows[i, channel] = head[image, channel, anchor]
        else:
            for channel in range(rows.shape[1]):
                rows[i, channel] = head[image, anchor, channel]


def decode(
    rows: Array,
    places: Array,
    anchors: int,
    has_objectness: bool,
    grid: Array,
    lowest: float,
    multi_label: bool,
) -> Candidates | int:
    """The candidates, or the first bad row. Boxes are relative to `grid` unless that is empty."""
    room = len(rows)
    while True:  # Twice, if anchors have more than one label each.
        out = (
            np.empty((room, 4), np.float32),
            np.empty(room, np.float32),
            np.empty(room, np.int64),
            np.empty(room, np.int64),
        )
        count = _decode(rows, places, anchors, has_objectness, grid, lowest, multi_label, out)
        if count < 0:
            return int(~count)
        if count <= room:
            return out[0][:count], out[1][:count], out[2][:count], out[3][:count]
        room = count


@Kernel
def _decode(
    rows: Array,
    places: Array,
    anchors: int,
    has_objectness: bool,
    grid: Array,
    lowest: float,
    multi_label: bool,
    out: Candidates,
) -> int:
    boxes, scores, labels, image_ids = out
    count, largest = 0, largest_coordinate(boxes) / 4
    for i in range(len(rows)):
        row = rows[i]
        classes = row[5:] if has_objectness else row[4:]
        objectness = row[4] if has_objectness else np.float32(1)
        best = _best_probability(classes)
        if not (best >= 0 and _LEAST_SCORE <= objectness <= _MOST_SCORE):
            return ~i
        if best * objectness < lowest:
            continue

        image, anchor = divmod(places[i], anchors)
        x, y, width, height = row[0] * 1.0, row[1] * 1.0, row[2] * 1.0, row[3] * 1.0
        if len(grid):
            stride = grid[anchor, 2]
            x, y = (x + grid[anchor, 0]) * stride, (y + grid[anchor, 1]) * stride
            width, height = math.exp(width) * stride, math.exp(height) * stride
        if not (abs(x) + abs(y) <= largest and 0 <= width <= largest and 0 <= height <= largest):
            return ~i
        for label in range(len(classes)):
            score = classes[label] * objectness
            if score >= lowest if multi_label else classes[label] == best:
                if count < len(scores):
                    boxes[count, 0], boxes[count, 1] = x - width / 2, y - height / 2
                    boxes[count, 2], boxes[count, 3] = x + width / 2, y + height / 2
                    scores[count], labels[count], image_ids[count] = score, label, image
                count += 1
                if not multi_label:
                    break
    return count


@inlined
def _best_probability(values: Array) -> Any:
    """The greatest of them, or -1 if one is no probability."""
    best, good = broadcast(np.float32(0)), 255
    for start in range(0, len(values), WIDTH):
        some = load_or_zero(values, start)
        best = maximum(some, best)
        good &= bits((some >= _LEAST_SCORE) & (some <= _MOST_SCORE))
    return reduce_max(best) if good == 255 else np.float32(-1)


def to_image(boxes: Array, image_ids: Array, inverses: Array) -> None:
    """Move, scale and clip the boxes in place, each by its image's row of `inverse_letterbox`."""
    _to_image(boxes, image_ids, inverses)


@Kernel
def _to_image(boxes: Array, image_ids: Array, inverses: Array) -> None:
    for i in range(len(boxes)):
        undo = inverses[image_ids[i]]
        for side in range(4):
            axis = side & 1
            boxes[i, side] = min(
                max((boxes[i, side] - undo[axis]) / undo[2 + axis], 0.0), undo[4 + axis]
            )
