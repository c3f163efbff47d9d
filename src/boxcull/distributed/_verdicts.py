"""Hard NMS on one part of a scene, which says only what the other parts cannot change.

A box is *kept* for certain if it is not exposed and all its better rivals are dropped for certain.
It is *dropped* for certain if such a box suppresses it. Any other box stays *open*.

The open boxes of all the parts are a smaller problem of the same kind, because a box that must
still be suppressed has its suppressor among them. To keep that true, a kept box stays open if it
suppresses a visitor, whose own part may not know of it.
"""

import numpy as np

from boxcull import _cpu
from boxcull._cpu.bitwise import trailing_zeros
from boxcull._cpu.blocks import repeat_box
from boxcull._cpu.compiler import Array, Kernel, inlined
from boxcull._cpu.engine import suppress_images
from boxcull._cpu.lanes import WIDTH, bits
from boxcull._cpu.scratch import FIXED_BYTES, carve
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._cpu.strategies import neighbours, nodes
from boxcull._cpu.strategies.neighbours import Neighbours, block_at, blocks_of, lay_out, runs_near
from boxcull._formats import XYXY
from boxcull._inputs.options import NO_LIMIT
from boxcull._rules import Hard
from boxcull.distributed._cuts import EXPOSED, VISITOR

OPEN, KEPT, DROPPED = range(3)


def judge(corners: Array, stops: Array, marks: Array, threshold: float, metric: int) -> Array:
    """Each box's verdict. Groups lie one after another, best box first, and end at `stops`."""
    count, itemsize = len(corners), corners.itemsize
    shapes = _cpu.as_shapes(corners, XYXY, metric)
    # Equal scores leave the order as it is. One thread: Dask has given the other cores their work.
    alike = np.zeros(count, corners.dtype)
    result = suppress_images(Hard(threshold), shapes, alike, None, stops, 0.0, NO_LIMIT)
    if result is None:
        raise ValueError("frame changed between two readings; persist it first")
    survives = np.zeros(count, bool)
    survives[result[0]] = True

    # Nothing suppresses a box without area, nor any box at a threshold of 1.
    exposed = (marks & EXPOSED > 0) & (threshold < 1)
    exposed[exposed] = (corners[exposed, :2] < corners[exposed, 2:]).all(axis=1)
    if not exposed.any():
        return np.where(survives, KEPT, DROPPED).astype(np.uint8)

    verdicts = np.full(count, OPEN, np.uint8)
    scratch = np.empty(count * (nodes.bytes_per_box(itemsize) + 4) + FIXED_BYTES, np.uint8)
    rows, hopeful, visits = np.arange(count, dtype=np.uint32), survives & ~exposed, marks & VISITOR
    limits = threshold, threshold if shapes.follows_bounds else 0.0, neighbours.TREE_FROM
    variant = type(shapes), itemsize
    _confirm(variant, shapes, rows, stops, hopeful, visits, *limits, scratch, verdicts)
    return verdicts


@Kernel
def _confirm(
    shapes: Shapes,
    rows: Array,
    stops: Array,
    hopeful: Array,
    visits: Array,
    threshold: float,
    least_iou: float,
    tree_from: int,
    scratch: Array,
    verdicts: Array,
) -> None:
    """Only boxes that survive here can be kept for certain, so no others ask for their rivals."""
    rivals, scratch = carve(scratch, len(rows), np.uint32)
    start = 0
    for stop in stops:
        group, _ = lay_out(shapes.bounds, rows[start:stop], tree_from, scratch)
        for row in rows[start:stop]:
            if hopeful[row]:
                count = _list_rivals(shapes, group, row, threshold, least_iou, rivals)
                _decide(row, rivals[:count], visits, verdicts)
        start = stop


@inlined
def _decide(row: int, rivals: Array, visits: Array, verdicts: Array) -> None:
    for rival in rivals:
        if rival < row and verdicts[rival] != DROPPED:
            return
    verdicts[row] = KEPT
    for rival in rivals:
        if verdicts[rival] != DROPPED and visits[rival]:
            verdicts[row] = OPEN
        verdicts[rival] = DROPPED


@inlined
def _list_rivals(
    shapes: Shapes, group: Neighbours, row: int, threshold: float, least_iou: float, rivals: Array
) -> int:
    box, count = repeat_box(shapes.bounds, row), 0
    for run in runs_near(group, shapes.bounds, row, least_iou):
        for position in blocks_of(group, run, group.size):
            block = block_at(group, position)
            wanted = (1 << min(group.size - position, WIDTH)) - 1 & ~bits(block.rows == row)
            close = (
                bits(overlap(shapes, box, shapes, block, wanted, threshold) > threshold) & wanted
            )
            while close:
                rivals[count] = group.rows[position + trailing_zeros(close)]
                close &= close - 1
                count += 1
    return count
