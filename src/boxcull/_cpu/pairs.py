"""The pairs of shapes that overlap, without the matrix."""

from typing import NamedTuple

import numpy as np

from boxcull._cpu.bitwise import trailing_zeros
from boxcull._cpu.blocks import repeat_box
from boxcull._cpu.compiler import Array, Kernel, inlined
from boxcull._cpu.lanes import WIDTH, bits, lane
from boxcull._cpu.scratch import FIXED_BYTES
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._cpu.strategies import neighbours, nodes
from boxcull._cpu.strategies.neighbours import Neighbours, block_at, blocks_of, lay_out, runs_near
from boxcull._memory import check_pairs_fit

Pairs = tuple[Array, Array, Array]  # A row, another row, and their overlap.


class _Listing(NamedTuple):
    askers: Array
    others: Array
    values: Array
    is_found: Array  # By row; empty if a row may be found many times.


def close_pairs(
    shapes: Shapes, stops: Array, asking: Array, threshold: float, *, first_only: bool = False
) -> Pairs:
    """For each `asking` row in turn, the others of its group that it overlaps by over `threshold`.

    Groups lie one after another and end at `stops`. With `first_only`, each of the others is listed
    once, with the first row that finds it.
    """
    count, itemsize = len(asking), shapes.bounds.itemsize
    scratch = np.empty(count * nodes.bytes_per_box(itemsize) + FIXED_BYTES, np.uint8)
    rows = np.arange(count, dtype=np.uint32)
    limits = threshold, threshold if shapes.follows_bounds else 0.0, neighbours.TREE_FROM
    room, is_found = (
        (count, np.zeros(count, bool)) if first_only else (4 * count, np.zeros(0, bool))
    )
    while True:  # Twice, if that guess was too low.
        out = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
        listing = _Listing(*out, is_found)
        variant = type(shapes), itemsize
        found = _find(variant, shapes, rows, stops, asking, *limits, scratch, listing)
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
    out: _Listing,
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
    out: _Listing,
    found: int,
) -> int:
    """Returns the new count, which goes on rising when `out` is full."""
    askers, others, values, is_found = out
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
                other = group.rows[position + index]
                if len(is_found):
                    if is_found[other]:
                        continue
                    is_found[other] = True
                if found < len(askers):
                    askers[found], others[found], values[found] = row, other, lane(overlaps, index)
                found += 1
    return found
