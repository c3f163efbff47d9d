"""The overlap of every pair, or of row with row."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import empty

from boxcull._cpu.bitwise import list_set_bits, unsigned
from boxcull._cpu.blocks import (
    bad_lanes,
    block_from,
    read_block,
    repeat_box,
    rows_from,
    write_block,
)
from boxcull._cpu.compiler import Array, Kernel, inlined, step
from boxcull._cpu.lanes import WIDTH, Lanes, bits, lane, maximum, minimum
from boxcull._cpu.loads import store
from boxcull._cpu.scratch import carve, on_stack
from boxcull._cpu.shapes.boxes import extents_shared
from boxcull._cpu.shapes.masks import Masks
from boxcull._cpu.shapes.outlined import pair_overlap
from boxcull._cpu.shapes.polygons import Polygons
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._rules import IOS, IOU

_TILE = 1024  # Columns at a time, so that their boxes stay in the nearest cache.
_TILE_BYTES = _TILE * (4 * 8 + 4) + 256
_OUTLINED = (Polygons, Masks)


def overlaps(a: Shapes, b: Shapes, metric: int, *, paired: bool) -> Array | None:
    """None if a shape is bad."""
    rows, dtype = len(a.bounds), a.bounds.dtype
    out = empty((1, rows) if paired else (rows, len(b.bounds)), dtype)
    variant = type(a), dtype.itemsize
    valid = _kernel_for(a, paired)(variant, paired, _least(metric), a, b, out)
    return None if not valid else out[0] if paired else out


def matrix_filler(like: Shapes, metric: int) -> Callable[[Any, Any, Array], bool]:
    """Fills a matrix from two sets of shapes `like` these, and says whether all were good."""
    fixed, matrix = (False, _least(metric)), empty((0, 0), like.bounds.dtype)
    variant = type(like), like.bounds.itemsize
    kernel = _kernel_for(like, False).entry_point(variant, *fixed, like, like, matrix)
    return functools.partial(kernel, *fixed)


def _kernel_for(shapes: Shapes, paired: bool) -> Kernel:
    return _outlined_matrix if type(shapes) in _OUTLINED and not paired else _overlaps


def _least(metric: int) -> float:
    return 0.0 if metric in (IOU, IOS) else -math.inf


@Kernel
def _overlaps(paired: bool, least: float, a: Shapes, b: Shapes, out: Array) -> bool:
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
        size = _load_tile(table, b.bounds, first)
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


@Kernel
def _outlined_matrix(paired: bool, least: float, a: Shapes, b: Shapes, out: Array) -> bool:
    """List the pairs whose bounds meet, and then measure them with no branch in between."""
    if _any_bad(a.bounds) or _any_bad(b.bounds):
        return False
    table, scratch = carve(on_stack(_TILE_BYTES), 4 * _TILE, b.bounds.dtype)
    meeting, _ = carve(scratch, _TILE + WIDTH, np.uint32)
    for first in range(0, len(b.bounds), _TILE):
        size = _load_tile(table, b.bounds, first)
        for row in range(len(a.bounds)):
            box, line, count = repeat_box(a.bounds, row), out[row, first:], 0
            for at in range(0, size, WIDTH):
                width, height = extents_shared(box, read_block(table, at, box.rows))
                count = list_set_bits(meeting, count, at, bits(minimum(width, height) > 0))
            for at in range(size):
                line[at] = 0
            for at in meeting[:count]:
                if at < size:
                    found = pair_overlap(a, row, b, first + at)
                    line[at] = found if found > 0 else 0
    return True


@inlined
def _load_tile(table: Array, bounds: Array, first: int) -> int:
    size = min(_TILE, len(bounds) - first)
    for at in range(0, size, WIDTH):
        write_block(table, at, block_from(bounds, first + at))
    return size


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
