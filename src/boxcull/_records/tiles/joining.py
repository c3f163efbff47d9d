"""Joins matched boxes into objects, and gives each its box and score."""

from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.scratch import FIXED_BYTES, carve
from boxcull._cpu.simd.bits import unsigned
from boxcull._cpu.sort import BYTES_PER_ROW, sort_rows
from boxcull._records.fusion.averaging import LIGHTEST
from boxcull._records.tiles.matching import Matches, Views
from boxcull._records.tiles.seams import Tiles, clearance, is_cut, rows_of

_GUESS_PENALTY = 0.999  # Ranks a match that rests on a guess just below an equal, sure one.


class Objects(NamedTuple):
    leaders: Array  # The best-scoring row of each.
    scores: Array
    boxes: Array
    sources: Array  # The row of its best whole view, or else of its largest piece.
    part_of: Array  # By row: the object whose shape it makes up, alone or as a piece; or -1.


def join_objects(
    matches: Matches, views: Views, boxes: Array, scores: Array, tiles: Tiles
) -> Objects:
    """Join the boxes of matched views, best match first, but never two boxes of one tile."""
    count = len(boxes)
    leaders, sources, part_of = (np.empty(count, np.int64) for _ in range(3))
    out = Objects(leaders, np.empty(count), np.empty((count, 4)), sources, part_of)
    size = (4 + BYTES_PER_ROW) * len(matches.first) + 20 * count + 12 * len(tiles.windows)
    scores = np.ascontiguousarray(scores, np.float64)
    found = _join(matches, views, boxes, scores, tiles, np.empty(size + FIXED_BYTES, np.uint8), out)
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
        for row in rows_of(tiles, tile):
            leader_of[row], ring[row], tile_of[row] = row, row, tile
            tile_bits[row] = 1 << (tile & 63)
    for match in range(len(order)):
        order[match] = match
        for view in matches.first[match], matches.second[match]:
            matches.overlaps[match] *= _GUESS_PENALTY if views.is_guess[view] else 1.0
    sort_rows(order, matches.overlaps, scratch)

    for match in order:
        first = leader_of[views.rows[matches.first[match]]]
        second = leader_of[views.rows[matches.second[match]]]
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
    missed, best = 0b1111, -1
    for row in members:
        tile, cuts, shared = tile_of[row], 0, 0
        for side in range(4):
            cuts |= is_cut(box, side, tiles, tile) << side
            shared |= (clearance(box, side, tiles, tile) < tiles.overlaps[tile, side]) << side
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
            weight = max(scores[row], LIGHTEST)
            for side in range(4):
                move = (boxes[row, side] - box[side]) * (weight / (total + weight))
                box[side] = box[side] + move if total else boxes[row, side]
            total += weight
        out.part_of[row] = at if row == best else -1


@inlined
def _area(box: Array) -> float:
    return float((box[2] - box[0]) * (box[3] - box[1]))
