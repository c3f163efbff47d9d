"""The geometry of the tiles: which edges can cut an object, and which tiles meet in a seam.

A seam is the strip of the scene that two tiles both see, or the line where they abut.
"""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.scratch import FIXED_BYTES, carve
from boxcull._cpu.sort import BYTES_PER_ROW, sort_by_label

# The next four are shares of a tile's size. Real detectors stop short of an edge that cuts an
# object. Overlapping tiles do well with any margin from 1% to 4%; abutting ones need the wider.
_MARGIN = 0.02
_ROUNDING = 0.005  # Edges this close together are the same edge.
_TOUCHING = 1e-6  # Abutting tiles count as overlapping by this much, so a box can reach the next.
FAR = 0.1  # A box that misses its tile by this much is in other coordinates.
# The default margin is at most this share of a box's own size, so that small objects stay whole.
_OWN_SHARE = 0.25


class Tiles(NamedTuple):
    windows: Array  # (T, 4): the part of the scene that each tile sees.
    edges: Array  # The same, but infinite where the scene ends too, since that cuts nothing.
    overlaps: Array  # (T, 4): how far inside each edge the next tile begins.
    margins: Array  # (T, 2): how far short of an edge a cut box may stop, in x and y.
    own_share: float  # The most that a margin can be, in sizes of the box itself.
    starts: Array  # (T + 1,): each tile's first row.
    scenes: Array  # (T,)


@inlined
def rows_of(tiles: Tiles, tile: int) -> range:
    return range(np.uint64(tiles.starts[tile]), np.uint64(tiles.starts[tile + 1]))


@inlined
def seam_size(a: Array, b: Array) -> tuple[float, float]:
    """The width and height of the intersection; negative along an axis where there is a gap."""
    return min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])


@inlined
def clearance(box: Array, side: int, tiles: Tiles, tile: int) -> float:
    """How far inside the tile's edge a side lies."""
    inside = box[side] - tiles.edges[tile, side]
    return float(inside if side < 2 else -inside)


@inlined
def is_cut(box: Array, side: int, tiles: Tiles, tile: int) -> bool:
    """Whether a side lies near or past an edge of the tile, with more of the scene behind it."""
    axis = side & 1
    margin = min(tiles.margins[tile, axis], (box[axis + 2] - box[axis]) * tiles.own_share)
    return bool(clearance(box, side, tiles, tile) <= margin)


@Kernel
def shift_boxes(boxes: Array, windows: Array, starts: Array) -> None:
    """Move each tile's xyxy boxes into the scene, in place."""
    for tile, window in enumerate(windows):
        for box in boxes[starts[tile] : starts[tile + 1]]:
            for side in range(4):
                box[side] += window[side & 1]


def measure_tiles(
    boxes: Array, windows: Array, starts: Array, scenes: Array, margin: float | None
) -> tuple[Tiles, bool]:
    """The tiles' edges and margins, and whether any box's centre lies far outside its tile."""
    count, own_share = len(windows), _OWN_SHARE if margin is None else 1e100
    edges, overlaps, margins = np.empty((count, 4)), np.empty((count, 4)), np.empty((count, 2))
    tiles = Tiles(windows, edges, overlaps, margins, own_share, starts, scenes)
    return tiles, _measure(boxes, tiles, -1.0 if margin is None else margin, _scratch(tiles))


def _scratch(tiles: Tiles) -> Array:
    """Enough to sort the tiles."""
    return np.empty((12 + BYTES_PER_ROW) * len(tiles.windows) + FIXED_BYTES, np.uint8)


@inlined
def _find_edges(tiles: Tiles, side: int, scratch: Array) -> None:
    """Fill in one side of `edges` and `overlaps`, from each scene's outermost tile inward."""
    windows, scenes, sign = tiles.windows, tiles.scenes, 1.0 if side >= 2 else -1.0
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
def _measure(boxes: Array, tiles: Tiles, margin: float, scratch: Array) -> bool:
    is_outside = False
    for side in range(4):
        _find_edges(tiles, side, scratch)
    for tile, window in enumerate(tiles.windows):
        for axis in range(2):
            size = window[axis + 2] - window[axis]
            tiles.margins[tile, axis] = size * _MARGIN if margin < 0 else margin
        slack = max(window[2] - window[0], window[3] - window[1]) * FAR
        for row in rows_of(tiles, tile):
            for axis in range(2):
                centre = (boxes[row, axis] + boxes[row, axis + 2]) / 2
                is_outside |= (centre < window[axis] - slack) | (centre > window[axis + 2] + slack)
    return is_outside


def find_seams(tiles: Tiles) -> Array:
    """(S, 2): the pairs of tiles of one scene that have boxes, and overlap or share an edge."""
    room = 4 * len(tiles.windows)
    while True:  # Twice, if that guess was too low.
        seams = np.empty((room, 2), np.int64)
        count = _find_seams(tiles, _scratch(tiles), seams)
        if count <= room:
            return seams[:count]
        room = count


@Kernel
def _find_seams(tiles: Tiles, scratch: Array, out: Array) -> int:
    """Sweep and prune, along the axis on which the tiles reach further."""
    windows, scenes = tiles.windows, tiles.scenes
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
            width, height = seam_size(a, b)
            # Where only corners meet, any two boxes that are cut there would agree.
            is_corner = width <= (a[2] - a[0]) * _MARGIN and height <= (a[3] - a[1]) * _MARGIN
            if min(width, height) >= -slack and not is_corner:
                if count < len(out):
                    out[count, 0], out[count, 1] = min(tile, other), max(tile, other)
                count += 1
    return count
