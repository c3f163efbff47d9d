"""The overlap of every pair, or of row with row."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import empty

from boxcull._cpu.jit import Array, Kernel, inlined, step
from boxcull._cpu.scratch import carve, on_stack
from boxcull._cpu.shapes.boxes import extents_shared
from boxcull._cpu.shapes.protocol import Fields, Shapes, overlap
from boxcull._cpu.shapes.region_overlap import is_region, pair_overlap
from boxcull._cpu.simd.bits import list_set_bits, unsigned
from boxcull._cpu.simd.blocks import (
    bad_lanes,
    block_from,
    gather_block,
    read_block,
    repeat_box,
    repeat_box_like,
    write_block,
)
from boxcull._cpu.simd.memory import store, store_first
from boxcull._cpu.simd.vector import WIDTH, Vector, bits, counting_from, maximum, minimum, width_of
from boxcull._cpu.threads import map_on_threads, thread_limit
from boxcull._cpu.width import lanes_for
from boxcull._rules import CIOU, DIOU, GIOU

Fill = Callable[[Fields, Fields, Array], bool]

_BAND = 1 << 22  # Overlaps for a thread to take at a time: about half a millisecond.
_TILE = 1024  # Columns at a time, so that their boxes stay in the nearest cache.
_TILE_BYTES = _TILE * (4 * 8 + 4) + 256
_KERNELS: dict[tuple[Any, ...], Fill] = {}


def overlaps(a: Shapes, b: Shapes, metric: int, paired: bool = False) -> Array | None:
    """None if a shape is bad."""
    rows, dtype = len(a.bounds), a.bounds.dtype
    out = empty((1, rows) if paired else (rows, len(b.bounds)), dtype)
    return None if not prepare(a, metric, paired)(a, b, out) else out[0] if paired else out


def prepare(like: Shapes, metric: int, paired: bool) -> Fill:
    """Fills a matrix, or one row if `paired`, from shapes like these. False if one is bad."""
    variant = type(like), like.bounds.dtype, metric, paired
    if (fill := _KERNELS.get(variant)) is None:
        kernel = _region_matrix if is_region(like) and not paired else _overlaps
        fixed = paired, -math.inf if metric in (GIOU, DIOU, CIOU) else 0.0
        compiled = kernel.entry_point(*fixed, like, like, empty((0, 0), like.bounds.dtype))
        fill = _KERNELS[variant] = functools.partial(compiled, *fixed)
    return fill


def overlaps_on_threads(a: Shapes, b: Shapes, metric: int) -> Array | None:
    """As `overlaps`, for a large matrix, in bands of rows."""
    fill, out = prepare(a, metric, False), empty((len(a.bounds), len(b.bounds)), a.bounds.dtype)
    height = max(_BAND // out.shape[1], 64)
    bands = [slice(start, start + height) for start in range(0, len(out), height)]
    filled = map_on_threads(lambda band: fill(a.take(band), b, out[band]), bands, thread_limit())
    return out if all(filled) else None


@Kernel
def _overlaps(paired: bool, least: float, a: Shapes, b: Shapes, out: Array) -> bool:
    if _any_bad(a.bounds) or _any_bad(b.bounds):
        return False
    columns = len(b.bounds)
    if paired:
        for start in range(0, columns, WIDTH):
            blocks = block_from(a.bounds, start), block_from(b.bounds, start)
            found = maximum(overlap(a, blocks[0], b, blocks[1], 255, least), least)
            store_first(out, start, found, columns - start)
        return True

    table, _ = carve(on_stack(_TILE_BYTES), 4 * _TILE, b.bounds.dtype)
    lanes = lanes_for(a)
    for first in range(0, columns, _TILE):
        size = _load_tile(table, b.bounds, first, lanes)
        for row in range(len(a.bounds)):
            box, line = repeat_box_like(a.bounds, row, lanes), row * columns + first
            for at in range(0, size, width_of(lanes)):
                block = read_block(table, at, minimum(lanes + (first + at), columns - 1))
                found = maximum(overlap(a, box, b, block, 255, least), least)
                if at + width_of(lanes) <= size:
                    store(out, line + at, found)
                else:
                    store_first(out, line + at, found, size - at)
    return True


@Kernel
def _region_matrix(paired: bool, least: float, a: Shapes, b: Shapes, out: Array) -> bool:
    """List the pairs whose bounds meet, and then measure them with no branch in between."""
    if _any_bad(a.bounds) or _any_bad(b.bounds):
        return False
    table, scratch = carve(on_stack(_TILE_BYTES), 4 * _TILE, b.bounds.dtype)
    meeting, _ = carve(scratch, _TILE + WIDTH, np.uint32)
    for first in range(0, len(b.bounds), _TILE):
        size = _load_tile(table, b.bounds, first, counting_from(0))
        for row in range(len(a.bounds)):
            box, line, count = repeat_box(a.bounds, row), out[row, first:], 0
            for at in range(0, size, WIDTH):
                width, height = extents_shared(box, read_block(table, at, box.rows))
                count = list_set_bits(meeting, count, at, bits(minimum(width, height) > 0))
            for at in range(size):
                line[at] = 0
            for at in meeting[:count]:
                if at < size:
                    found = pair_overlap(a, unsigned(row), b, unsigned(first + at))
                    line[at] = found if found > 0 else 0
    return True


@inlined
def _load_tile(table: Array, bounds: Array, first: int, lanes: Vector) -> int:
    size = min(_TILE, len(bounds) - first)
    for at in range(0, size, width_of(lanes)):
        write_block(table, at, gather_block(bounds, minimum(lanes + (first + at), len(bounds) - 1)))
    return size


@step
def _any_bad(bounds: Array) -> bool:
    bad = 0
    for start in range(0, len(bounds), WIDTH):
        bad |= bad_lanes(bounds, block_from(bounds, start))
    return bad != 0
