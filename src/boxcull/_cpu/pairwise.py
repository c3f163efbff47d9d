"""The overlap of every pair, or of row with row."""

import math

from numpy import empty

from boxcull._cpu.bitwise import unsigned
from boxcull._cpu.blocks import (
    bad_lanes,
    block_from,
    read_block,
    repeat_box,
    rows_from,
    write_block,
)
from boxcull._cpu.compiler import Array, Kernel, inlined, step
from boxcull._cpu.lanes import WIDTH, Lanes, lane, maximum, store
from boxcull._cpu.scratch import carve, on_stack
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._rules import IOS, IOU

_TILE = 1024  # Columns at a time, so that their boxes stay in the nearest cache.
_TILE_BYTES = _TILE * 4 * 8 + 64
_NEVER_NEGATIVE = (IOU, IOS)


def overlaps(a: Shapes, b: Shapes, metric: int, *, paired: bool) -> Array | None:
    """None if a shape is bad."""
    rows, dtype = len(a.bounds), a.bounds.dtype
    out = empty((1, rows) if paired else (rows, len(b.bounds)), dtype)
    least = 0.0 if metric in _NEVER_NEGATIVE else -math.inf
    if not _overlaps((type(a), dtype.itemsize), a, b, paired, least, out):
        return None
    return out[0] if paired else out


@Kernel
def _overlaps(a: Shapes, b: Shapes, paired: bool, least: float, out: Array) -> bool:
    if _any_bad(a.bounds) or _any_bad(b.bounds):
        return False
    columns = len(b.bounds)
    if paired:
        for start in range(0, columns, WIDTH):
            blocks = block_from(a.bounds, start), block_from(b.bounds, start)
            _write(out, start, maximum(overlap(a, blocks[0], b, blocks[1], 255, least), least))
        return True

    table, _ = carve(on_stack(_TILE_BYTES), 4 * _TILE, b.bounds.dtype)
    for first in range(columns - 1 & -_TILE, -1, -_TILE):
        size = min(_TILE, columns - first)
        for at in range(0, size, WIDTH):
            write_block(table, at, block_from(b.bounds, first + at))
        for row in range(len(a.bounds)):
            box = repeat_box(a.bounds, unsigned(row))
            for at in range(0, size, WIDTH):
                block = read_block(table, at, rows_from(b.bounds, first + at))
                _write(
                    out,
                    row * columns + first + at,
                    maximum(overlap(a, box, b, block, 255, least), least),
                )
    return True


@step
def _any_bad(bounds: Array) -> bool:
    bad = 0
    for start in range(0, len(bounds), WIDTH):
        bad |= bad_lanes(bounds, block_from(bounds, start))
    return bad != 0


@inlined
def _write(out: Array, position: int, values: Lanes) -> None:
    """Values past a row's end land at the start of the next row, which is written later."""
    if position + WIDTH <= out.size:
        store(out, position, values)
    else:
        for i in range(out.size - position):
            out.flat[position + i] = lane(values, i)
