"""The kernels of `merge_tiles`: match boxes where two tiles meet, and join them into objects.

A seam is the strip of the scene that two tiles both see, or the line where they abut. A view is
the part of a box that lies in a seam.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.scratch import FIXED_BYTES, carve
from boxcull._cpu.shapes.boxes import iou_of
from boxcull._cpu.simd.bits import count_ones, trailing_zeros, unsigned
from boxcull._cpu.simd.blocks import gather_block, repeat_box
from boxcull._cpu.simd.memory import load, store
from boxcull._cpu.simd.vector import WIDTH, bits, lane
from boxcull._cpu.sort import BYTES_PER_ROW, sort_by_label, sort_rows
from boxcull._margins import INDEX
from boxcull._ops.grouping import in_groups

# The next three are shares of a tile's size. Real detectors stop short of an edge that cuts an
# object. Overlapping tiles do well with any margin from 1% to 4%; abutting ones need the wider.
_MARGIN = 0.02
_ROUNDING = 0.005  # Edges this close together are the same edge.
FAR = 0.1  # A box that misses its tile by this much is in other coordinates.
# The default margin is at most this share of a box's own size, so that small objects stay whole.
_OWN_SHARE = 0.25
_TOUCHING = 1e-6  # Abutting tiles are taken to overlap by this share, for a box on their edge.
_DOUBT = 0.999  # Ranks a match of an extended box just below an equal one that needs no guess.
_LIGHTEST = 1e-200  # Where no score is positive, the mean is a plain one.


class Tiles(NamedTuple):
    windows: Array  # (T, 4): the part of the scene that each tile sees.
    edges: Array  # The same, but infinite where the scene ends too, since that cuts nothing.
    overlaps: Array  # (T, 4): how far inside each edge the next tile begins.
    margins: Array  # (T, 2): how far short of an edge a cut box may stop, in x and y.
    own_share: float  # The most that a margin can be, in sizes of the box itself.
    starts: Array  # (T + 1,): each tile's first row.


class Views(NamedTuple):
    rows: Array
    boxes: Array  # From the seam's corner, so that float32 is enough.
    is_guess: Array  # Whether the box was extended, or the tiles only abut.
    stops: Array  # (2S,): where the views of each seam's first and second tile end.


class Matches(NamedTuple):
    first: Array  # Views, one from each tile of a seam.
    second: Array
    overlaps: Array


class Objects(NamedTuple):
    leaders: Array  # The best-scoring row of each.
    scores: Array
    boxes: Array
    sources: Array  # The row of its best whole view, or else of its largest piece.
    part_of: Array  # By row: the object whose shape it makes up, alone or as a piece; or -1.


@inlined
def _clearance(box: Array, side: int, tiles: Tiles, tile: int) -> float:
    """How far inside the tile's edge a side lies."""
    inside = box[side] - tiles.edges[tile, side]
    return float(inside if side < 2 else -inside)


@inlined
def _is_cut(box: Array, side: int, tiles: Tiles, tile: int) -> bool:
    """Whether a side lies near or past an edge of the tile, with more of the scene behind it."""
    axis = side & 1
    margin = min(tiles.margins[tile, axis], (box[axis + 2] - box[axis]) * tiles.own_share)
    return bool(_clearance(box, side, tiles, tile) <= margin)


@Kernel
def shift_boxes(boxes: Array, windows: Array, starts: Array) -> None:
    """Move each tile's xyxy boxes into the scene, in place."""
    for tile, window in enumerate(windows):
        for box in boxes[starts[tile] : starts[tile + 1]]:
            for side in range(4):
                box[side] += window[side & 1]


def survey(
    boxes: Array, windows: Array, starts: Array, scenes: Array, margin: float | None
) -> tuple[Tiles, bool]:
    """The tiles' edges and margins, and whether any box's centre lies far outside its tile."""
    count, own_share = len(windows), _OWN_SHARE if margin is None else 1e100
    edges, overlaps, margins = np.empty((count, 4)), np.empty((count, 4)), np.empty((count, 2))
    tiles = Tiles(windows, edges, overlaps, margins, own_share, starts)
    scratch = np.empty((12 + BYTES_PER_ROW) * count + FIXED_BYTES, np.uint8)
    return tiles, _survey(boxes, tiles, scenes, -1.0 if margin is None else margin, scratch)


@inlined
def _find_edges(tiles: Tiles, scenes: Array, side: int, scratch: Array) -> None:
    """Fill in one side of `edges` and `overlaps`, from each scene's outermost tile inward."""
    windows, sign = tiles.windows, 1.0 if side >= 2 else -1.0
    order, scratch = carve(scratch, len(windows), np.uint32)
    ends, scratch = carve(scratch, len(windows), np.float64)
    for tile in range(len(windows)):
        order[tile], ends[tile] = tile, sign * windows[tile, side]
    sort_by_label(order, scenes, ends, scratch)

    outermost, further, next_start = 0, 0, math.inf
    for place, tile in enumerate(order):
        if scenes[tile] != scenes[order[outermost]]:
            outermost, further, next_start = place, place, math.inf
        size = abs(windows[tile, side] - windows[tile, side ^ 2])
        while ends[order[further]] > ends[tile] + size * _ROUNDING:
            next_start = min(next_start, sign * windows[order[further], side ^ 2])
            further += 1
        is_inner = ends[tile] < ends[order[outermost]]
        tiles.edges[tile, side] = windows[tile, side] if is_inner else sign * math.inf
        overlap = ends[tile] - next_start
        if overlap >= -size * _ROUNDING:
            overlap = max(overlap, size * _TOUCHING)
        elif further > outermost:  # The next tile was left out, so it may begin anywhere.
            overlap = math.inf
        tiles.overlaps[tile, side] = overlap


@Kernel
def _survey(boxes: Array, tiles: Tiles, scenes: Array, margin: float, scratch: Array) -> bool:
    is_outside = False
    for side in range(4):
        _find_edges(tiles, scenes, side, scratch)
    for tile, window in enumerate(tiles.windows):
        for axis in range(2):
            size = window[axis + 2] - window[axis]
            tiles.margins[tile, axis] = size * _MARGIN if margin < 0 else margin
        slack = max(window[2] - window[0], window[3] - window[1]) * FAR
        for row in _rows_of(tiles, tile):
            for axis in range(2):
                centre = (boxes[row, axis] + boxes[row, axis + 2]) / 2
                is_outside |= (centre < window[axis] - slack) | (centre > window[axis + 2] + slack)
    return is_outside


def find_seams(tiles: Tiles, scenes: Array) -> Array:
    """(S, 2): the pairs of tiles of one scene that have boxes, and overlap or share an edge."""
    room = 4 * len(scenes)
    scratch = np.empty((12 + BYTES_PER_ROW) * len(scenes) + FIXED_BYTES, np.uint8)
    while True:  # Twice, if that guess was too low.
        seams = np.empty((room, 2), np.int64)
        count = _find_seams(tiles, scenes, scratch, seams)
        if count <= room:
            return seams[:count]
        room = count


@Kernel
def _find_seams(tiles: Tiles, scenes: Array, scratch: Array, out: Array) -> int:
    """Sweep and prune, along the axis on which the tiles reach further."""
    windows = tiles.windows
    order, scratch = carve(scratch, len(windows), np.uint32)
    keys, scratch = carve(scratch, len(windows), np.float64)
    wide = tall = 0.0
    for window in windows:
        wide, tall = wide + abs(window[0] - windows[0, 0]), tall + abs(window[1] - windows[0, 1])
    size, axis = 0, int(tall > wide)
    for tile in range(len(windows)):
        order[size], keys[tile] = tile, -windows[tile, axis]
        size += tiles.starts[tile] < tiles.starts[tile + 1]
    sort_by_label(order[:size], scenes, keys, scratch)

    count = 0
    for i in range(size):
        tile, a = order[i], windows[order[i]]
        slack = (a[axis + 2] - a[axis]) * _ROUNDING
        for other in order[i + 1 : size]:
            b = windows[other]
            if scenes[other] != scenes[tile] or b[axis] > a[axis + 2] + slack:
                break
            width, height = _shared(a, b)
            # Where only corners meet, any two boxes that are cut there would agree.
            is_corner = width <= (a[2] - a[0]) * _MARGIN and height <= (a[3] - a[1]) * _MARGIN
            if min(width, height) >= -slack and not is_corner:
                if count < len(out):
                    out[count, 0], out[count, 1] = min(tile, other), max(tile, other)
                count += 1
    return count


def view_seams(boxes: Array, tiles: Tiles, seams: Array, threshold: float) -> Views:
    """For each pair of tiles in `seams`, the views of the boxes of one and then of the other."""
    room = 3 * len(boxes) + 1
    while True:  # Twice, if that guess was too low.
        views = Views(
            np.empty(room, np.uint32),
            np.empty((room, 4), np.float32),
            np.empty(room, np.bool_),
            np.empty(seams.size, np.int64),
        )
        count = _view(boxes, tiles, seams, threshold, views)
        if count < room:
            return Views(
                views.rows[:count], views.boxes[:count], views.is_guess[:count], views.stops
            )
        room = count + 1


@Kernel
def _view(boxes: Array, tiles: Tiles, seams: Array, threshold: float, out: Views) -> int:
    count = 0
    for place in range(2 * len(seams)):
        tile, other = seams[place >> 1, place & 1], seams[place >> 1, 1 - (place & 1)]
        a, b = tiles.windows[tile], tiles.windows[other]
        seam = max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
        width, height = _shared(a, b)
        is_line = min(width, height) <= 0
        for row in _rows_of(tiles, tile):
            box = boxes[row]
            count = _add_view(out, count, row, (box[0], box[1], box[2], box[3]), seam, is_line)

        # A box that stops short of the seam's far side may really end there, or may be cut, so it
        # gets a second, extended view. In a wide seam, the gap costs too little IoU to matter.
        axis, out.stops[place] = int(height < width), count
        gaps = tiles.margins[tile, axis] + tiles.margins[other, axis]
        if gaps < min(width, height) * (1 - threshold) / 2:
            continue
        side = axis if a[axis] > b[axis] else axis + 2
        for row in _rows_of(tiles, tile):
            box = boxes[row]
            if _is_cut(box, side, tiles, tile) and _clearance(box, side, tiles, tile) > 0:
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
def _rows_of(tiles: Tiles, tile: int) -> range:
    return range(np.uint64(tiles.starts[tile]), np.uint64(tiles.starts[tile + 1]))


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
        out = Matches(
            np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room, np.float32)
        )
        count = _match(views, groups, tiles.windows, seams, threshold, most, scratch, out)
        if count <= room:
            return Matches(out.first[:count], out.second[:count], out.overlaps[:count])
        room = count


def _one_id(ids: list[Array], count: int) -> Array:
    """A number for each combination of label and image."""
    if len(ids) < 2:
        return ids[0] if ids else np.zeros(count, np.int64)
    order, stops = in_groups(count, ids)
    numbers = np.empty(count, np.int64)
    numbers[order] = stops.repeat(np.diff(stops, prepend=0))
    return numbers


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
        width, height = _shared(windows[seams[seam, 0]], windows[seams[seam, 1]])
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
            top, count = _meet(sweep, view, stacks, bottom, top, count, out)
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
def _meet(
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


@inlined
def _shared(a: Array, b: Array) -> tuple[float, float]:
    """The width and height of the intersection; negative along an axis where there is a gap."""
    return min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])


@inlined
def _area(box: Array) -> float:
    return float((box[2] - box[0]) * (box[3] - box[1]))


def join_objects(
    matches: Matches, views: Views, boxes: Array, scores: Array, tiles: Tiles
) -> Objects:
    """Join the boxes of matched views, best match first, but never two boxes of one tile."""
    count = len(boxes)
    leaders, sources, part_of = (np.empty(count, np.int64) for _ in range(3))
    out = Objects(leaders, np.empty(count), np.empty((count, 4)), sources, part_of)
    size = (
        (4 + BYTES_PER_ROW) * len(matches.first)
        + 20 * count
        + 16 * len(tiles.windows)
        + FIXED_BYTES
    )
    scores = np.ascontiguousarray(scores, np.float64)
    found = _join(matches, views, boxes, scores, tiles, np.empty(size, np.uint8), out)
    return Objects(leaders[:found], out.scores[:found], out.boxes[:found], sources[:found], part_of)


@Kernel
def _join(
    matches: Matches,
    views: Views,
    boxes: Array,
    scores: Array,
    tiles: Tiles,
    scratch: Array,
    out: Objects,
) -> int:
    """A disjoint-set forest of depth one. `ring` leads from each row of an object to the next."""
    leader_of, scratch = carve(scratch, len(boxes), np.uint32)
    ring, scratch = carve(scratch, len(boxes), np.uint32)
    tile_of, scratch = carve(scratch, len(boxes), np.uint32)
    # By leader: a bit for each tile of its object, modulo 64. It settles most matches at once.
    tile_bits, scratch = carve(scratch, len(boxes), np.int64)
    marks, scratch = carve(scratch, len(tiles.windows), np.int64)
    members, scratch = carve(scratch, len(tiles.windows), np.uint32)
    order, scratch = carve(scratch, len(matches.first), np.uint32)
    for tile in range(len(marks)):
        marks[tile] = -1
        for row in _rows_of(tiles, tile):
            leader_of[row], ring[row], tile_of[row] = row, row, tile
            tile_bits[row] = 1 << (tile & 63)
    for match in range(len(order)):
        order[match] = match
        for view in matches.first[match], matches.second[match]:
            matches.overlaps[match] *= _DOUBT if views.is_guess[view] else 1.0
    sort_rows(order, matches.overlaps, scratch)

    for match in order:
        first, second = (
            leader_of[views.rows[matches.first[match]]],
            leader_of[views.rows[matches.second[match]]],
        )
        if tile_bits[first] & tile_bits[second]:
            if first == second or len(marks) <= 64:
                continue
            _mark(first, match, tile_of, ring, marks)
            if _mark(second, match, tile_of, ring, marks):
                continue
        if _outranks(scores, second, first):
            first, second = second, first
        row = second
        while leader_of[row] != first:
            leader_of[row], row = first, ring[row]
        ring[first], ring[second] = ring[second], ring[first]
        tile_bits[first] |= tile_bits[second]

    found = 0
    for leader in range(len(boxes)):
        if leader_of[leader] == leader:
            members[0], size = leader, 1
            while ring[members[size - 1]] != leader:
                members[size], size = ring[members[size - 1]], size + 1
            _describe(members[:size], boxes, scores, tile_of, tiles, found, out)
            found += 1
    return found


@inlined
def _outranks(scores: Array, row: int, other: int) -> bool:
    return bool((scores[row] > scores[other]) | (scores[row] == scores[other]) & (row < other))


@inlined
def _mark(leader: int, mark: int, tile_of: Array, ring: Array, marks: Array) -> bool:
    """Mark the tiles of an object, and return whether any had that mark already."""
    row, clash, done = leader, False, False
    while not done:
        clash |= marks[tile_of[row]] == mark
        marks[tile_of[row]], row = mark, ring[row]
        done = row == leader
    return clash


@inlined
def _describe(
    members: Array, boxes: Array, scores: Array, tile_of: Array, tiles: Tiles, at: int, out: Objects
) -> None:
    """An object is the mean of the boxes whose tiles see all of it, or else the union of all."""
    leader = largest = members[0]
    box = out.boxes[unsigned(at)]
    for side in range(4):
        box[side] = boxes[leader, side]
    for row in members[1:]:
        largest = row if _area(boxes[row]) > _area(boxes[largest]) else largest
        for axis in range(2):
            box[axis] = min(box[axis], boxes[row, axis])
            box[axis + 2] = max(box[axis + 2], boxes[row, axis + 2])

    # A bit for each side of the union that is cut, though the next tile should have seen it.
    missed, best = 15, -1
    for row in members:
        tile, cuts, shared = tile_of[row], 0, 0
        for side in range(4):
            cuts |= _is_cut(box, side, tiles, tile) << side
            shared |= (_clearance(box, side, tiles, tile) < tiles.overlaps[tile, side]) << side
        missed &= cuts & shared
        out.part_of[row] = at if cuts else -1
        if not cuts and (best < 0 or _outranks(scores, row, best)):
            best = row
    out.leaders[at], out.sources[at] = leader, largest if best < 0 else best
    # Half of a fragment's score is taken, so that it ranks below whole objects.
    out.scores[at] = scores[leader] - (abs(scores[leader]) / 2 if missed else 0.0)
    if best < 0 or len(members) == 1:
        out.part_of[leader] = at
        return

    total = 0.0
    for row in members:
        if out.part_of[row] < 0:  # A running mean, so that views which agree stay exact.
            weight = max(scores[row], _LIGHTEST)
            for side in range(4):
                move = (boxes[row, side] - box[side]) * (weight / (total + weight))
                box[side] = box[side] + move if total else boxes[row, side]
            total += weight
        out.part_of[row] = at if row == best else -1
