"""The kernels of `merge_tiles`: what two tiles both see, and the objects that matches make."""

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined

Views = tuple[Array, Array, Array]  # A box's row, its seam, and the part of it that lies there.


def views_of_seams(
    boxes: Array, starts: Array, windows: Array, seams: Array, margin: float
) -> Views:
    """For each pair of tiles in `seams`, the boxes of both that reach the part which they share.

    Tile t has the float64 boxes from `starts[t]` to `starts[t + 1]`. Each view's seam is its place
    in `seams.ravel()`, which also tells the two tiles apart.
    """
    room = 2 * len(boxes)
    while True:  # Twice, if that guess was too low.
        out = np.empty(room, np.int64), np.empty(room, np.int64), np.empty((room, 4))
        count = _view(boxes, starts, windows, seams, margin, *out)
        if count <= room:
            return out[0][:count], out[1][:count], out[2][:count]
        room = count


@Kernel
def _view(
    boxes: Array,
    starts: Array,
    windows: Array,
    seams: Array,
    margin: float,
    rows: Array,
    places: Array,
    views: Array,
) -> int:
    count = 0
    for place in range(2 * len(seams)):
        tile, other = seams[place >> 1, place & 1], seams[place >> 1, 1 - (place & 1)]
        left, top = (
            max(windows[tile, 0], windows[other, 0]),
            max(windows[tile, 1], windows[other, 1]),
        )
        right = min(windows[tile, 2], windows[other, 2])
        bottom = min(windows[tile, 3], windows[other, 3])
        for row in range(starts[tile], starts[tile + 1]):
            x1, x2 = _seen(boxes[row, 0], boxes[row, 2], left, right, margin)
            if x1 < x2:
                y1, y2 = _seen(boxes[row, 1], boxes[row, 3], top, bottom, margin)
                if y1 < y2:
                    if count < len(rows):
                        rows[count], places[count] = row, place
                        views[count, 0], views[count, 1] = x1, y1
                        views[count, 2], views[count, 3] = x2, y2
                    count += 1
    return count


@inlined
def _seen(low: float, high: float, start: float, stop: float, margin: float) -> tuple[float, float]:
    """A box's extent within the shared part, along one axis; empty if it does not get there."""
    if stop - start <= margin:  # The tiles only abut, so all that counts is to reach the seam.
        near = min(margin, (high - low) / 4)
        reaches = low <= max(start, stop) + near and high >= min(start, stop) - near
        return 0.0, 1.0 if reaches else 0.0
    low, high = max(low, start), min(high, stop)
    if low >= high:
        return 0.0, 0.0
    # Sides near an edge are drawn outwards, so that a detector's error cannot part two slivers.
    return low - max(start + margin - low, 0.0), high + max(high + margin - stop, 0.0)


def join_objects(
    matches: tuple[Array, Array],
    boxes: Array,
    scores: Array,
    tile_of: Array,
    windows: Array,
    margin: float,
) -> tuple[Array, Array]:
    """Join the matched rows in order, unless that would give an object two boxes from one tile.

    Returns the best-scoring row of each object, in rising order, and its outline.
    """
    count = len(boxes)
    owners, ring, outlines = np.arange(count), np.arange(count), np.empty_like(boxes)
    _link(*matches, scores, tile_of, np.full(len(windows), -1), owners, ring)
    leaders = np.flatnonzero(owners == np.arange(count))
    _outline(leaders, ring, boxes, scores, tile_of, windows, margin, outlines)
    return leaders, outlines[: len(leaders)]


@Kernel
def _link(
    a: Array, b: Array, scores: Array, tile_of: Array, marks: Array, owners: Array, ring: Array
) -> None:
    """`ring` leads from each row of an object to the next, and round again."""
    for match in range(len(a)):
        first, second = owners[a[match]], owners[b[match]]
        if first == second:
            continue
        if _outranks(scores, second, first):
            first, second = second, first
        _mark(first, match, tile_of, ring, marks)
        if not _mark(second, match, tile_of, ring, marks):
            row = second
            while owners[row] != first:
                owners[row], row = first, ring[row]
            ring[first], ring[second] = ring[second], ring[first]


@inlined
def _outranks(scores: Array, row: int, other: int) -> bool:
    return scores[row] > scores[other] or (scores[row] == scores[other] and row < other)


@inlined
def _mark(owner: int, mark: int, tile_of: Array, ring: Array, marks: Array) -> bool:
    """Mark the tiles of an object, and return whether any had that mark already."""
    row, clash, done = owner, False, False
    while not done:
        clash |= marks[tile_of[row]] == mark
        marks[tile_of[row]], row = mark, ring[row]
        done = row == owner
    return clash


@Kernel
def _outline(
    leaders: Array,
    ring: Array,
    boxes: Array,
    scores: Array,
    tile_of: Array,
    windows: Array,
    margin: float,
    out: Array,
) -> None:
    """The best box that is missing nothing behind a cut side; if there is none, the union."""
    for i in range(len(leaders)):
        leader = row = leaders[i]
        union = out[i]
        for side in range(4):
            union[side] = boxes[leader, side]
        if ring[leader] == leader:
            continue
        while ring[row] != leader:
            row = ring[row]
            for axis in range(2):
                union[axis] = min(union[axis], boxes[row, axis])
                union[axis + 2] = max(union[axis + 2], boxes[row, axis + 2])

        row, best, done = leader, -1, False
        while not done:
            is_whole = True
            for side in range(4):
                is_short = abs(union[side] - boxes[row, side]) > margin
                is_whole &= not (is_short and _is_cut(boxes, row, windows, tile_of, side, margin))
            if is_whole and (best < 0 or _outranks(scores, row, best)):
                best = row
            row = ring[row]
            done = row == leader
        for side in range(4 if best >= 0 else 0):
            if not _is_cut(boxes, best, windows, tile_of, side, margin):
                union[side] = boxes[best, side]


@inlined
def _is_cut(
    boxes: Array, row: int, windows: Array, tile_of: Array, side: int, margin: float
) -> bool:
    inside = boxes[row, side] - windows[tile_of[row], side]
    return (inside if side < 2 else -inside) <= margin
