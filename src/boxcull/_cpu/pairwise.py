"""The overlap of every pair, or of row with row."""

import math

import numpy as np

from boxcull._cpu.bitwise import unsigned
from boxcull._cpu.blocks import Block, bad_lanes, gather_block, read_block, repeat_box, write_block
from boxcull._cpu.compiler import Array, Kernel, inlined
from boxcull._cpu.lanes import WIDTH, Lanes, counting_from, maximum, minimum, store
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._rules import IOS, IOU


def overlaps(a: Shapes, b: Shapes, metric: int, *, paired: bool) -> Array | None:
    """None if a box is bad."""
    rows, columns, dtype = len(a.bounds), len(b.bounds), a.bounds.dtype
    size = rows if paired else rows * columns
    out = np.empty(size + WIDTH, dtype)  # The last store may run past the end.
    table = np.empty(0 if paired else 4 * (columns + WIDTH), dtype)
    least = 0.0 if metric in (IOU, IOS) else -math.inf
    if not _overlaps((type(a), dtype), a, b, bool(paired), least, table, out):
        return None
    return out[:size] if paired else out[:size].reshape(rows, columns)


@Kernel
def _overlaps(a: Shapes, b: Shapes, paired: bool, least: float, table: Array, out: Array) -> bool:
    rows, columns = len(a.bounds), len(b.bounds)
    bad = 0
    for start in range(0, rows, WIDTH):
        bad |= bad_lanes(a.bounds, _block_from(a.bounds, start))
    for start in range(0, columns, WIDTH):
        block = _block_from(b.bounds, start)
        bad |= bad_lanes(b.bounds, block)
        if bad:
            return False
        if paired:
            found = overlap(a, _block_from(a.bounds, start), b, block, 255, least)
            store(out, start, maximum(found, least))
        else:
            write_block(table, start, block)
    if not paired:
        for row in range(rows):
            box = repeat_box(a.bounds, unsigned(row))
            for start in range(0, columns, WIDTH):
                block = read_block(table, start, _rows_from(b.bounds, start))
                found = overlap(a, box, b, block, 255, least)
                # A row's last store spills into the next row, which is written afterwards.
                store(out, row * columns + start, maximum(found, least))
    return bad == 0


@inlined
def _rows_from(bounds: Array, start: int) -> Lanes:
    """Eight rows in a run; the last row stands in for any past the end."""
    return minimum(counting_from(start), len(bounds) - 1)


@inlined
def _block_from(bounds: Array, start: int) -> Block:
    return gather_block(bounds, _rows_from(bounds, start))
