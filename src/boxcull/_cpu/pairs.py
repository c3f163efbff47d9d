"""The pairs of shapes that overlap, without the matrix; and objects linked from such pairs."""

import numpy as np

from boxcull._cpu.bitwise import trailing_zeros
from boxcull._cpu.blocks import repeat_box
from boxcull._cpu.compiler import Array, Kernel, inlined
from boxcull._cpu.lanes import WIDTH, bits, lane
from boxcull._cpu.scratch import FIXED_BYTES
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._cpu.strategies import neighbours
from boxcull._cpu.strategies.neighbours import Neighbours, block_at, blocks_of, lay_out, runs_near
from boxcull._memory import check_pairs_fit

Pairs = tuple[Array, Array, Array]  # A row, another row, and their overlap.


def close_pairs(shapes: Shapes, stops: Array, asking: Array, threshold: float) -> Pairs:
    """For each `asking` row in turn, the others of its group that it overlaps by over `threshold`.

    Groups lie one after another and end at `stops`.
    """
    count, itemsize = len(asking), shapes.bounds.itemsize
    scratch = np.empty(count * neighbours.bytes_per_box(itemsize) + FIXED_BYTES, np.uint8)
    rows = np.arange(count, dtype=np.uint32)
    limits = threshold, threshold if shapes.follows_bounds else 0.0, neighbours.TREE_FROM
    room = 4 * count
    while True:  # Twice, if that guess was too low.
        out = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
        found = _find((type(shapes), itemsize), shapes, rows, stops, asking, *limits, scratch, out)
        if found <= room:
            return out[0][:found], out[1][:found], out[2][:found]
        check_pairs_fit(found)
        room = found


@Kernel
def _find(
    shapes: Shapes,
    rows: Array,
    stops: Array,
    asking: Array,
    threshold: float,
    least_iou: float,
    tree_from: int,
    scratch: Array,
    out: Pairs,
) -> int:
    found = start = 0
    for stop in stops:
        if stop - start > 1:
            group, _ = lay_out(shapes.bounds, rows[start:stop], tree_from, scratch)
            for row in rows[start:stop]:
                if asking[row]:
                    found = _add_pairs(shapes, group, row, threshold, least_iou, out, found)
        start = stop
    return found


@inlined
def _add_pairs(
    shapes: Shapes,
    group: Neighbours,
    row: int,
    threshold: float,
    least_iou: float,
    out: Pairs,
    found: int,
) -> int:
    """Returns the new count, which goes on rising when `out` is full."""
    askers, others, values = out
    box = repeat_box(shapes.bounds, row)
    for run in runs_near(group, shapes.bounds, row, least_iou):
        for position in blocks_of(group, run, group.size):
            block = block_at(group, position)
            wanted = (1 << min(group.size - position, WIDTH)) - 1 & ~bits(block.rows == row)
            overlaps = overlap(shapes, box, shapes, block, wanted, threshold)
            close = bits(overlaps > threshold) & wanted
            while close:
                index = trailing_zeros(close)
                close &= close - 1
                if found < len(askers):
                    askers[found], others[found] = row, group.rows[position + index]
                    values[found] = lane(overlaps, index)
                found += 1
    return found


def link(a: Array, b: Array, tile_of: Array, tiles: int) -> Array:
    """Join the pairs in order, unless that would give an object two rows from one tile.

    Returns, for each row, the lowest row of its object.
    """
    owners, ring = np.arange(len(tile_of)), np.arange(len(tile_of))
    _link(None, a, b, tile_of, np.full(tiles, -1), owners, ring)
    return owners


@Kernel
def _link(a: Array, b: Array, tile_of: Array, marks: Array, owners: Array, ring: Array) -> None:
    """`ring` leads from each row of an object to the next, and round again."""
    for pair in range(len(a)):
        first, second = min(owners[a[pair]], owners[b[pair]]), max(owners[a[pair]], owners[b[pair]])
        if first == second:
            continue
        _mark(first, pair, tile_of, ring, marks)
        if not _mark(second, pair, tile_of, ring, marks):
            row = second
            while owners[row] != first:
                owners[row], row = first, ring[row]
            ring[first], ring[second] = ring[second], ring[first]


@inlined
def _mark(owner: int, mark: int, tile_of: Array, ring: Array, marks: Array) -> bool:
    """Mark the tiles of an object, and return whether any had that mark already."""
    row, clash, done = owner, False, False
    while not done:
        clash |= marks[tile_of[row]] == mark
        marks[tile_of[row]], row = mark, ring[row]
        done = row == owner
    return clash
