"""The pairs of shapes that overlap, without the matrix."""

from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.scratch import FIXED_BYTES
from boxcull._cpu.shapes.protocol import Shapes, follows_bounds, overlap
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.blocks import repeat_box
from boxcull._cpu.simd.vector import WIDTH, bits, lane
from boxcull._cpu.strategies import bvh, neighbours
from boxcull._cpu.strategies.neighbours import Neighbours, block_at, blocks_of, lay_out, runs_near
from boxcull._memory import most_pairs, too_many_pairs

Pairs = tuple[Array, Array, Array]  # A row, another row, and their overlap.


class Search(NamedTuple):
    """For listing a row's neighbours: the others of its group that it overlaps enough."""

    rows: Array
    threshold: float
    least_iou: float
    tree_from: int
    neighbours: Array  # These two receive the list.
    overlaps: Array
    scratch: Array


class _Listing(NamedTuple):
    askers: Array
    others: Array
    overlaps: Array
    is_found: Array  # By row; empty if a row may be found many times.


def new_search(shapes: Shapes, threshold: float) -> Search:
    count, itemsize = len(shapes.bounds), shapes.bounds.itemsize
    return Search(
        np.arange(count, dtype=np.uint32),
        threshold,
        threshold if follows_bounds(shapes) else 0.0,
        neighbours.TREE_FROM,
        np.empty(count, np.uint32),
        np.empty(count),
        np.empty(count * bvh.bytes_per_box(itemsize) + FIXED_BYTES, np.uint8),
    )


def close_pairs(
    shapes: Shapes, stops: Array, asking: Array, threshold: float, *, first_only: bool = False
) -> Pairs:
    """For each `asking` row in turn, the others of its group that it overlaps by over `threshold`.

    Groups lie one after another and end at `stops`. With `first_only`, each of the others is listed
    once, with the first row that finds it.
    """
    search = new_search(shapes, threshold)
    is_found = np.zeros(len(asking) if first_only else 0, bool)
    room = len(asking) * (1 if first_only else 4)
    most = max(room, 1 << 20)  # Counting stops here, so that a refusal is quick.
    while True:  # Again, if a guess was too low.
        out = _Listing(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room), is_found)
        found = _find(shapes, search, stops, asking, most, out)
        if found <= room:
            return out.askers[:found], out.others[:found], out.overlaps[:found]
        if found <= most:
            room = found
        elif most < (limit := most_pairs()):
            most = limit
        else:
            raise too_many_pairs(most)


@Kernel
def _find(
    shapes: Shapes, search: Search, stops: Array, asking: Array, most: int, out: _Listing
) -> int:
    """Returns the number of pairs. Counting goes on past the end of `out`, up to `most`."""
    found = start = 0
    for stop in stops:
        rows, start = search.rows[start:stop], stop
        if len(rows) < 2:
            continue
        group, _ = lay_out(shapes, rows, search.tree_from, search.scratch)
        for row in rows:
            for i in range(list_neighbours(shapes, search, group, row) if asking[row] else 0):
                neighbour = search.neighbours[i]
                if len(out.is_found):
                    if out.is_found[neighbour]:
                        continue
                    out.is_found[neighbour] = True
                if found < len(out.askers):
                    out.askers[found], out.others[found] = row, neighbour
                    out.overlaps[found] = search.overlaps[i]
                found += 1
            if found > most:
                return found
    return found


@inlined
def list_neighbours(shapes: Shapes, search: Search, group: Neighbours, row: int) -> int:
    """Returns their number."""
    box, count = repeat_box(shapes.bounds, row), 0
    for run in runs_near(group, shapes.bounds, row, search.least_iou):
        for position in blocks_of(group, run, group.size):
            block = block_at(group, position)
            wanted = (1 << min(group.size - position, WIDTH)) - 1 & ~bits(block.rows == row)
            overlaps = overlap(shapes, box, shapes, block, wanted, search.threshold)
            close = bits(overlaps > search.threshold) & wanted
            while close:
                index = trailing_zeros(close)
                close &= close - 1
                search.neighbours[count] = group.rows[position + index]
                search.overlaps[count] = lane(overlaps, index)
                count += 1
    return count
