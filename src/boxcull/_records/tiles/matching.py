"""Matches boxes across seams, by their views. A view is the part of a box that lies in a seam."""

from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.scratch import FIXED_BYTES, carve
from boxcull._cpu.shapes.boxes import iou_of
from boxcull._cpu.simd.bits import count_ones, trailing_zeros, unsigned
from boxcull._cpu.simd.blocks import gather_block, repeat_box
from boxcull._cpu.simd.memory import load, store
from boxcull._cpu.simd.vector import WIDTH, bits, lane
from boxcull._cpu.sort import BYTES_PER_ROW, sort_by_label
from boxcull._ops.grouping import group_numbers, in_groups
from boxcull._records.tiles.seams import Tiles, clearance, is_cut, rows_of, seam_size
from boxcull._rounding_margins import INDEX


class Views(NamedTuple):
    rows: Array
    boxes: Array  # From the seam's corner, so that float32 is enough.
    is_guess: Array  # Whether the box was extended, or the tiles only abut.
    stops: Array  # (2S,): where the views of each seam's first and second tile end.


class Matches(NamedTuple):
    first: Array  # Views, one from each tile of a seam.
    second: Array
    overlaps: Array


def view_seams(boxes: Array, tiles: Tiles, seams: Array, threshold: float) -> Views:
    """For each pair of tiles in `seams`, the views of the boxes of one and then of the other."""
    room, stops = 3 * len(boxes) + 1, np.empty(seams.size, np.int64)
    while True:  # Twice, if that guess was too low.
        rows, is_guess = np.empty(room, np.uint32), np.empty(room, np.bool_)
        corners = np.empty((room, 4), np.float32)
        count = _view(boxes, tiles, seams, threshold, Views(rows, corners, is_guess, stops))
        if count < room:
            return Views(rows[:count], corners[:count], is_guess[:count], stops)
        room = count + 1


@Kernel
def _view(boxes: Array, tiles: Tiles, seams: Array, threshold: float, out: Views) -> int:
    count = 0
    for place in range(2 * len(seams)):
        tile, other = seams[place >> 1, place & 1], seams[place >> 1, 1 - (place & 1)]
        a, b = tiles.windows[tile], tiles.windows[other]
        seam = max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
        width, height = seam_size(a, b)
        is_line = min(width, height) <= 0
        for row in rows_of(tiles, tile):
            box = boxes[row]
            count = _add_view(out, count, row, (box[0], box[1], box[2], box[3]), seam, is_line)

        # A box that stops short of the seam's far side may really end there, or may be cut, so it
        # gets a second, extended view. In a wide seam, the gap costs too little IoU to matter.
        axis, out.stops[place] = int(height < width), count
        gaps = tiles.margins[tile, axis] + tiles.margins[other, axis]
        if gaps < min(width, height) * (1 - threshold) / 2:
            continue
        side = axis if a[axis] > b[axis] else axis + 2
        for row in rows_of(tiles, tile):
            box = boxes[row]
            if is_cut(box, side, tiles, tile) and clearance(box, side, tiles, tile) > 0:
                extended = (
                    a[0] if side == 0 else box[0],
                    a[1] if side == 1 else box[1],
                    a[2] if side == 2 else box[2],
                    a[3] if side == 3 else box[3],
                )
                count = _add_view(out, count, row, extended, seam, True)
        out.stops[place] = count
    return count


@inlined
def _add_view(out: Views, count: int, row: int, box: Any, seam: Any, is_guess: bool) -> int:
    """Returns the new count, which goes on rising when `out` is full."""
    x1, x2 = _seen(box[0], box[2], seam[0], seam[2])
    y1, y2 = _seen(box[1], box[3], seam[1], seam[3])
    # Writing every view, and counting only those with an area, is quicker than a branch.
    at = unsigned(min(count, len(out.rows) - 1))
    out.rows[at], out.is_guess[at], view = row, is_guess, out.boxes[at]
    view[0], view[1], view[2], view[3] = x1, y1, x2, y2
    return count + ((x1 < x2) & (y1 < y2))


@inlined
def _seen(low: float, high: float, start: float, stop: float) -> tuple[float, float]:
    """A box's extent in a seam along one axis. Where tiles only abut, it is 1 or 0."""
    if start < stop:
        return max(low, start) - start, min(high, stop) - start
    return 0.0, 1.0 if (low <= start) & (high >= stop) else 0.0


def match_views(
    views: Views, tiles: Tiles, seams: Array, ids: list[Array], threshold: float
) -> Matches:
    """The views, from both tiles of a seam and of equal `ids`, whose IoU is above `threshold`."""
    room = len(views.rows)
    scratch = np.empty((13 + BYTES_PER_ROW) * room + FIXED_BYTES, np.uint8)
    groups = _one_id(ids, tiles.starts[-1])[views.rows]
    # A view's partners are capped, which keeps a stack of duplicates linear. Few reach the cap.
    most = 16 if threshold >= 0.5 else 64
    while True:  # Twice, if the tiles were not suppressed.
        first, second = np.empty(room, np.uint32), np.empty(room, np.uint32)
        out = Matches(first, second, np.empty(room, np.float32))
        count = _match(views, groups, tiles.windows, seams, threshold, most, scratch, out)
        if count <= room:
            return Matches(first[:count], second[:count], out.overlaps[:count])
        room = count


def _one_id(ids: list[Array], count: int) -> Array:
    """A number for each combination of label and image."""
    if len(ids) < 2:
        return ids[0] if ids else np.zeros(count, np.int64)
    return group_numbers(*in_groups(count, ids))


@Kernel
def _match(
    views: Views,
    groups: Array,
    windows: Array,
    seams: Array,
    threshold: float,
    most: int,
    scratch: Array,
    out: Matches,
) -> int:
    """Sweep and prune along each seam. Returns a count that goes on rising when `out` is full."""
    size = len(views.rows)
    order, scratch = carve(scratch, size, np.uint32)
    keys, scratch = carve(scratch, size, np.float32)
    partners, scratch = carve(scratch, size, np.uint8)
    # For each tile of a seam, a stack of the views that the sweep may still be within.
    stacks, scratch = carve(scratch, size + WIDTH, np.uint32)
    count = stop = 0
    for seam in range(len(seams)):
        start, middle, stop = stop, views.stops[2 * seam], views.stops[2 * seam + 1]
        width, height = seam_size(windows[seams[seam, 0]], windows[seams[seam, 1]])
        sweep = _Sweep(views.boxes, partners, unsigned(width < height), threshold, most)
        for view in range(np.uint64(start), np.uint64(stop)):
            order[view] = stacks[view] = view
            keys[view], partners[view] = -views.boxes[view, sweep.axis], 0
        store(stacks, stop, 0)
        sort_by_label(order[start:stop], groups, keys, scratch)

        first_top, second_top, group = start, middle, 0
        for view in order[start:stop]:
            if groups[view] != group:
                first_top, second_top, group = start, middle, groups[view]
            is_first = view < middle
            bottom, top = (middle, second_top) if is_first else (start, first_top)
            top, count = _match_in_stack(sweep, view, stacks, bottom, top, count, out)
            stacks[unsigned(first_top if is_first else second_top)] = view
            first_top, second_top = (first_top + 1, top) if is_first else (top, second_top + 1)
    return count


class _Sweep(NamedTuple):
    boxes: Array
    partners: Array  # How many each view has.
    axis: int
    threshold: float
    most: int


@inlined
def _match_in_stack(
    sweep: _Sweep, view: int, stack: Array, bottom: int, top: int, count: int, out: Matches
) -> tuple[int, int]:
    """List a view's matches in the other tile's stack. Returns its new top, and the new count."""
    boxes, axis, share = sweep.boxes, sweep.axis, sweep.threshold * INDEX
    box, position = repeat_box(boxes, view), boxes[view, axis]
    at, passed = bottom + (top - bottom + WIDTH - 1 & -WIDTH), 0
    while at > bottom and sweep.partners[view] < sweep.most:
        at -= WIDTH
        block, wanted = gather_block(boxes, load(stack, at)), (1 << min(top - at, WIDTH)) - 1
        low, high = (block.y1, block.y2) if axis else (block.x1, block.x2)
        passed += count_ones(wanted & ~bits(high - position > (high - low) * share))
        overlaps = iou_of(box, block)
        close = bits(overlaps > sweep.threshold) & wanted
        while close and sweep.partners[view] < sweep.most:
            index = trailing_zeros(close)
            close &= close - 1
            other = stack[unsigned(at + index)]
            if sweep.partners[other] == sweep.most:
                passed += 1
                continue
            if count < len(out.first):
                out.first[count], out.second[count] = other, view
                out.overlaps[count] = lane(overlaps, index)
            count += 1
            sweep.partners[view] += 1
            sweep.partners[other] += 1
    if passed < WIDTH or 2 * passed < top - at:  # Removing them would not pay yet.
        return top, count
    kept = at
    for other in stack[at:top]:
        stack[unsigned(kept)] = other
        start, stop = boxes[other, axis], boxes[other, axis + unsigned(2)]
        kept += (stop - position > (stop - start) * share) & (sweep.partners[other] < sweep.most)
    return kept, count
