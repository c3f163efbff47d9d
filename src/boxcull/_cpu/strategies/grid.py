"""Hard NMS in constant work per box, by hashing the boxes on area, aspect and position.

Two boxes with an IoU above t are alike in area, in aspect and, measured by their own size, in
position. Cut those four axes into cells, and a kept box need sweep only the few cells where a
victim could lie. Kept boxes are unlike one another, so however the input is arranged, only so many
of them can reach any one cell.

Cells that share a hash share a bucket. That costs a few more exact tests and changes no verdict.
"""

from typing import NamedTuple

import numpy as np

from boxcull._cpu.bitwise import leading_zeros, unsigned
from boxcull._cpu.blocks import Block, gather_block, read_block, repeat_box, speck_size, write_block
from boxcull._cpu.compiler import Array, inlined, step
from boxcull._cpu.lanes import WIDTH, bits
from boxcull._cpu.loads import load, prefetch, store
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes, layer_span, overlap
from boxcull._cpu.strategies.cells import (
    STRIP,
    Cells,
    Reach,
    bucket_of,
    cell,
    cut,
    depth_class,
    describe,
    layers_per_unit,
    reach,
    size_class,
)

LOWEST_THRESHOLD = 0.1  # Below it, a box reaches so many cells that the tree is quicker.

_FINEST = 3
_BLOCKS_PER_RUN = 24  # Where runs are longer on average, finer cells are quicker.
_AHEAD = 24  # Boxes are read in order of score, which only we can foresee.


class _Buckets(NamedTuple):
    """The boxes in order of bucket."""

    starts: Array  # Per bucket: its first position.
    places: Array  # Per box, in order of score: its position.
    rows: Array
    table: Array
    dead: Array  # Per block: a bit for each suppressed box.


@step
def grid(
    shapes: Shapes, rows: Array, threshold: float, limit: int, salt: int, scratch: Array
) -> int:
    """Visit `rows` in order and move the survivors to the front, until `limit` survive.

    Coarse cells are quickest on real scenes. Where they prove crowded, the boxes still in play are
    hashed again into finer ones. Returns the number of survivors.
    """
    size = len(rows)
    hash_bits = 64 - leading_zeros(size >> 1 | 1)
    starts, scratch = carve(scratch, (1 << hash_bits) + STRIP, np.uint32)
    places, scratch = carve(scratch, size, np.uint32)
    placed, scratch = carve(scratch, size + WIDTH, np.uint32)
    table, scratch = carve(scratch, 4 * (size + WIDTH), shapes.bounds.dtype)
    dead, scratch = carve(scratch, size // WIDTH + 1, np.uint32)
    buckets = _Buckets(starts, places, placed, table, dead)
    total = 0
    for fineness in range(_FINEST + 1):
        left = rows[total : total + size]
        cells = cut(shapes.bounds, left, threshold, fineness, salt, hash_bits)
        _fill(buckets, cells, shapes, left)
        kept, size = _visit(
            shapes, left, threshold, limit - total, cells, buckets, fineness < _FINEST
        )
        total += kept
        if size == 0:
            break
    return total


@step
def _fill(buckets: _Buckets, cells: Cells, shapes: Shapes, rows: Array) -> None:
    """A counting sort by bucket."""
    bounds, starts, places = shapes.bounds, buckets.starts, buckets.places
    for bucket in range(len(starts)):
        starts[bucket] = 0
    for i in range(len(rows)):
        prefetch(bounds, 4 * rows[unsigned(min(i + _AHEAD, len(rows) - 1))])
        x, y, _, _, area, aspect = describe(bounds, rows[i])
        z, depth = layer_span(shapes, rows[i])
        thickness = depth_class(depth)
        layer = cell(z * layers_per_unit(thickness)) + (thickness << 32)
        kind, per_x, per_y = size_class(
            cells,
            area - cells.area_origin >> cells.shift,
            aspect - cells.aspect_origin >> cells.shift + 1,
        )
        places[i] = bucket_of(cells, kind, cell(x * per_x), cell(y * per_y), layer)
    for i in range(len(rows)):
        starts[places[i]] += 1
    total = 0
    for bucket in range(len(starts)):
        total += starts[bucket]
        starts[bucket] = total
    store(buckets.rows, len(rows), rows[0])
    for i in range(len(rows)):
        place = unsigned(starts[places[i]] - 1)
        starts[places[i]] = place
        places[i] = place
        buckets.rows[place] = rows[i]
    for block in range((len(rows) + WIDTH - 1) // WIDTH):
        position = block * WIDTH
        write_block(buckets.table, position, gather_block(bounds, load(buckets.rows, position)))
        buckets.dead[block] = 0


@step
def _visit(
    shapes: Shapes,
    rows: Array,
    threshold: float,
    limit: int,
    cells: Cells,
    buckets: _Buckets,
    may_stop: bool,
) -> tuple[int, int]:
    """Move the survivors to the front, followed by any boxes that crowding left unsettled.

    Returns the two counts.
    """
    bounds = shapes.bounds
    # A speck's area is rounded so coarsely that its true IoU may be a sixth of ours.
    usual, for_specks = reach(threshold * 0.9999), reach(threshold / 6)
    kept = unsettled = 0
    credit = 2 * len(rows)  # In blocks swept.
    for i in range(len(rows)):
        prefetch(bounds, 4 * rows[unsigned(min(i + _AHEAD, len(rows) - 1))])
        place = buckets.places[i]
        if buckets.dead[unsigned(place >> 3)] >> (place & 7) & 1:
            continue
        row = rows[kept + unsettled] = rows[i]
        if may_stop and credit < 0:
            unsettled += 1
            continue
        kept += 1
        if kept == limit:
            break
        area = (bounds[row, 2] - bounds[row, 0]) * (bounds[row, 3] - bounds[row, 1])
        if area > 0:
            how_far = usual if area > speck_size(bounds) else for_specks
            credit += _sweep_around(shapes, row, threshold, how_far, cells, buckets)
    return kept, unsettled


@inlined
def _sweep_around(
    shapes: Shapes, row: int, threshold: float, how_far: Reach, cells: Cells, buckets: _Buckets
) -> int:
    """Mark the victims of a kept box. Returns by how many blocks its runs were under budget."""
    z, depth = layer_span(shapes, row)
    ratio, gap = 1 + how_far[2], depth * how_far[2] + abs(z) * 1e-15 if depth else 0.0
    thinnest, thickest = (
        (depth_class(depth / ratio), depth_class(depth * ratio)) if depth else (0, 0)
    )
    saved = 0
    for thickness in range(thinnest, thickest + 1):
        per_z = layers_per_unit(thickness)
        for layer in range(cell((z - gap) * per_z), cell((z + gap) * per_z) + 1):
            saved += _sweep_layer(
                shapes, row, threshold, how_far, cells, buckets, layer + (thickness << 32)
            )
    return saved


@inlined
def _sweep_layer(
    shapes: Shapes,
    row: int,
    threshold: float,
    how_far: Reach,
    cells: Cells,
    buckets: _Buckets,
    layer: int,
) -> int:
    area_reach, aspect_reach, gap = how_far
    x, y, width, height, area, aspect = describe(shapes.bounds, row)
    # The second terms cover the rounding of the centres.
    gap_x, gap_y = width * gap + abs(x) * 1e-15, height * gap + abs(y) * 1e-15
    area, aspect, shift = area - cells.area_origin, aspect - cells.aspect_origin, cells.shift
    areas = range(area - area_reach >> shift, (area + area_reach >> shift) + 1)
    aspects = range(aspect - aspect_reach >> shift + 1, (aspect + aspect_reach >> shift + 1) + 1)

    box, saved = repeat_box(shapes.bounds, row), 0
    for area_class in areas:
        for aspect_class in aspects:
            kind, per_x, per_y = size_class(cells, area_class, aspect_class)
            left, right = cell((x - gap_x) * per_x), cell((x + gap_x) * per_x)
            line, bottom = cell((y - gap_y) * per_y), cell((y + gap_y) * per_y)
            column = left
            while line <= bottom:
                last = min(right, column | STRIP - 1)
                first = bucket_of(cells, kind, column, line, layer)
                blocks = _sweep_run(shapes, box, threshold, buckets, first, last - column + 1)
                saved += _BLOCKS_PER_RUN - blocks
                column, line = (left, line + 1) if last == right else (last + 1, line)
    return saved


@inlined
def _sweep_run(
    shapes: Shapes, box: Block, threshold: float, buckets: _Buckets, first: int, count: int
) -> int:
    """Mark the victims in `count` adjacent buckets, and return how many blocks that took."""
    start, stop = buckets.starts[first] >> 3, buckets.starts[unsigned(first + count)] + 7 >> 3
    for at in range(start, stop):
        block = read_block(buckets.table, at * WIDTH, load(buckets.rows, at * WIDTH))
        dead = buckets.dead[unsigned(at)]
        overlaps = overlap(shapes, box, shapes, block, 255 ^ dead, threshold)
        buckets.dead[unsigned(at)] = dead | bits(overlaps > threshold)
    return stop - start
