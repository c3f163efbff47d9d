"""Hard NMS in constant work per box, with a spatial hash on area, aspect and position.

Two boxes with an IoU above t are alike in area, in aspect and, measured by their own size, in
position. Cut those four axes into cells, and a kept box need sweep only the few cells where such
a box could lie. Kept boxes are unlike one another, so however the input is arranged, only so many
of them can reach any one cell.

Cells that share a hash share a bucket. That costs a few more exact tests and changes no answer.
"""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, inlined, step
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes, layer_span, overlap
from boxcull._cpu.simd.bits import bits_to_float, float_to_bits, leading_zeros, unsigned
from boxcull._cpu.simd.blocks import (
    Block,
    gather_block,
    read_block,
    repeat_box_like,
    tiny_area,
    write_block,
)
from boxcull._cpu.simd.memory import load_like, prefetch, store
from boxcull._cpu.simd.vector import (
    MAX_WIDTH,
    WIDTH,
    Vector,
    bits,
    broadcast_like,
    maximum,
    minimum,
    width_of,
)
from boxcull._cpu.width import lanes_for
from boxcull._rounding_margins import INDEX

LOWEST_THRESHOLD = 0.1  # Below it, a box reaches so many cells that the BVH is quicker.

_FINEST = 3
_BLOCKS_PER_RUN = 24  # Where runs are longer on average, finer cells are quicker.
_AHEAD = 24  # Boxes are read in order of score, so they are prefetched.

STRIP = 256  # So many cells side by side get buckets side by side, and are swept as one run.

# A float's leading bits are its logarithm, at most 0.087 octaves short.
_OCTAVE_BITS = 20
_OCTAVE = 1 << _OCTAVE_BITS
_LOG_ONE = 1023 * _OCTAVE
_LOG_ERROR = 0.18  # In a sum or difference of two of them.
_SAMPLE = 32

Reach = tuple[int, int, float]


class Cells(NamedTuple):
    """The origins are logarithms."""

    area_origin: int
    aspect_origin: int
    shift: int  # An area class spans 1 << shift, and an aspect class twice that.
    x_origin: int
    y_origin: int
    salt: np.uint64
    hash_shift: np.uint64


class _Buckets(NamedTuple):
    """The boxes in order of bucket."""

    starts: Array  # Per bucket: its first position.
    places: Array  # Per box, in order of score: its position.
    rows: Array
    table: Array
    dead: Array  # Per block: a bit for each suppressed box.
    lanes: Vector  # The blocks are this wide.


@step
def spatial_hash(
    shapes: Shapes, rows: Array, threshold: float, limit: int, salt: int, scratch: Array
) -> int:
    """Visit `rows` in order and move the survivors to the front, until `limit` survive.

    Coarse cells are quickest on real scenes. Where they prove crowded, the boxes still in play are
    hashed again into finer ones. Returns the number of survivors.
    """
    size = len(rows)
    hash_bits = 64 - leading_zeros(2 * size | 1)
    starts, scratch = carve(scratch, (1 << hash_bits) + STRIP, np.uint32)
    places, scratch = carve(scratch, size, np.uint32)
    placed, scratch = carve(scratch, size + MAX_WIDTH, np.uint32)
    table, scratch = carve(scratch, 4 * (size + MAX_WIDTH), shapes.bounds.dtype)
    dead, scratch = carve(scratch, size // WIDTH + 1, np.uint32)
    buckets = _Buckets(starts, places, placed, table, dead, lanes_for(shapes))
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
        prefetch(bounds, 4 * rows[unsigned(minimum(i + _AHEAD, len(rows) - 1))])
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
    store(buckets.rows, len(rows), broadcast_like(rows[0], buckets.lanes))
    for i in range(len(rows)):
        place = unsigned(starts[places[i]] - 1)
        starts[places[i]] = place
        places[i] = place
        buckets.rows[place] = rows[i]
    width = width_of(buckets.lanes)
    for block in range((len(rows) + width - 1) // width):
        some = load_like(buckets.rows, block * width, buckets.lanes)
        write_block(buckets.table, block * width, gather_block(bounds, some))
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
    # A subnormal area is rounded so coarsely that the true IoU may be a sixth of ours.
    usual, for_tiny = reach(threshold * INDEX), reach(threshold / 6)
    kept = unsettled = 0
    credit = 2 * len(rows)  # In blocks swept.
    for i in range(len(rows)):
        prefetch(bounds, 4 * rows[unsigned(minimum(i + _AHEAD, len(rows) - 1))])
        place, width = buckets.places[i], unsigned(width_of(buckets.lanes))
        if buckets.dead[place // width] >> place % width & 1:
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
            how_far = usual if area > tiny_area(bounds) else for_tiny
            credit += _sweep_around(shapes, row, threshold, how_far, cells, buckets)
    return kept, unsettled


@inlined
def _sweep_around(
    shapes: Shapes, row: int, threshold: float, how_far: Reach, cells: Cells, buckets: _Buckets
) -> int:
    """Mark what a kept box suppresses. Returns by how many blocks its runs were under budget."""
    z, depth = layer_span(shapes, row)
    _, _, slack = how_far
    ratio, gap = 1 + slack, depth * slack + abs(z) * 1e-15 if depth else 0.0
    thinnest, thickest = (
        (depth_class(depth / ratio), depth_class(depth * ratio)) if depth else (0, 0)
    )
    saved = 0
    for thickness in range(thinnest, thickest + 1):
        nearest, furthest = cells_around(z, gap, layers_per_unit(thickness))
        for layer in range(nearest, furthest + 1):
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
    areas = classes_around(area, area_reach, shift)
    aspects = classes_around(aspect, aspect_reach, shift + 1)

    box, saved = repeat_box_like(shapes.bounds, row, buckets.lanes), 0
    for area_class in areas:
        for aspect_class in aspects:
            kind, per_x, per_y = size_class(cells, area_class, aspect_class)
            left, right = cells_around(x, gap_x, per_x)
            line, bottom = cells_around(y, gap_y, per_y)
            column = left
            while line <= bottom:
                last = minimum(right, column | STRIP - 1)
                first = bucket_of(cells, kind, column, line, layer)
                saved += _sweep_run(shapes, box, threshold, buckets, first, last - column + 1)
                column, line = (left, line + 1) if last == right else (last + 1, line)
    return saved


@inlined
def _sweep_run(
    shapes: Shapes, box: Block, threshold: float, buckets: _Buckets, first: int, count: int
) -> int:
    """Mark the suppressed boxes in `count` adjacent buckets, and return the budget left."""
    width = width_of(buckets.lanes)
    start = buckets.starts[first] // width
    stop = (buckets.starts[unsigned(first + count)] + width - 1) // width
    for at in range(start, stop):
        block = read_block(
            buckets.table, at * width, load_like(buckets.rows, at * width, buckets.lanes)
        )
        dead = buckets.dead[unsigned(at)]
        overlaps = overlap(shapes, box, shapes, block, 255 ^ dead, threshold)
        buckets.dead[unsigned(at)] = dead | bits(overlaps > threshold)
    return _BLOCKS_PER_RUN - (stop - start) * (width // WIDTH)


# The cells. Area and aspect are cut into classes on a log scale, and each class has cells of its
# own size. Every step from a coordinate to a cell is monotonic, so a range of boxes maps into a
# range of cells whatever the rounding.


@step
def cut(
    bounds: Array, rows: Array, threshold: float, fineness: int, salt: int, hash_bits: int
) -> Cells:
    """Put the average box in the middle of a class, from where it reaches no other."""
    shift = _OCTAVE_BITS + 2 - fineness
    area = aspect = 0
    for i in range(_SAMPLE):
        _, _, _, _, its_area, its_aspect = describe(bounds, rows[i * len(rows) // _SAMPLE])
        area, aspect = area + its_area, aspect + its_aspect
    area, aspect = area // _SAMPLE, aspect // _SAMPLE
    # A cell is twice as tall as that box, and more where a low threshold lets boxes reach further.
    # It is an eighth as wide as that, since cells side by side cost no extra run.
    lines = int(2 * _OCTAVE * (fineness - 1 - math.log2(maximum(1 / threshold - 1, 1))))
    columns = lines + 2 * _OCTAVE * 3
    return Cells(
        area - (1 << shift - 1),
        aspect - (1 << shift),
        shift,
        4 * _LOG_ONE - 2 * _OCTAVE - area - aspect + columns,
        4 * _LOG_ONE - 2 * _OCTAVE - area + aspect + lines,
        np.uint64(salt),
        np.uint64(64 - hash_bits),
    )


@inlined
def reach(threshold: float) -> Reach:
    """How far a suppressed box can differ in log area, log aspect and doubled centre per side."""
    ratio = 1 / threshold
    # Aspects differ most when two boxes cross: one is wider, the other as much taller.
    area, aspect = math.log2(ratio), 2 * math.log2((1 + ratio) / 2)
    return int((area + _LOG_ERROR) * _OCTAVE), int((aspect + _LOG_ERROR) * _OCTAVE), ratio - 1


@inlined
def describe(bounds: Array, row: int) -> tuple[float, float, float, float, int, int]:
    """Twice the centre, the sides, and the logarithms of area and aspect."""
    x1, y1 = bounds[row, 0] * 1.0, bounds[row, 1] * 1.0
    x2, y2 = bounds[row, 2] * 1.0, bounds[row, 3] * 1.0
    width, height = x2 - x1 + 1e-290, y2 - y1 + 1e-290
    log_width, log_height = float_to_bits(width) >> 32, float_to_bits(height) >> 32
    return x1 + x2, y1 + y2, width, height, log_width + log_height, log_width - log_height


@inlined
def size_class(cells: Cells, area_class: int, aspect_class: int) -> tuple[int, float, float]:
    """A number for the class, and its cells per unit of x and of y."""
    area, aspect = area_class << cells.shift, aspect_class << cells.shift + 1
    return (
        (area_class << 16) + aspect_class << 32,
        bits_to_float(cells.x_origin - area - aspect << 31),
        bits_to_float(cells.y_origin - area + aspect << 31),
    )


@inlined
def depth_class(depth: float) -> int:
    """Along a third axis, classes span eight octaves. Typical shapes, and flat ones, are in 0."""
    return (float_to_bits(depth + 1e-250) >> 52) - 1017 >> 3 if depth else 0


@inlined
def layers_per_unit(depth_class: int) -> float:
    return bits_to_float(1023 - 8 * depth_class << 52)


@inlined
def cell(position: float) -> int:
    """A whole number that rises by one per unit of `position`; the addition does the rounding."""
    return float_to_bits(maximum(position, -(2.0**51)) + 1.5 * 2.0**52)


@inlined
def cells_around(centre: float, gap: float, per_unit: float) -> tuple[int, int]:
    return cell((centre - gap) * per_unit), cell((centre + gap) * per_unit)


@inlined
def classes_around(logarithm: int, gap: int, shift: int) -> range:
    return range(logarithm - gap >> shift, (logarithm + gap >> shift) + 1)


@inlined
def bucket_of(cells: Cells, kind: int, column: int, line: int, layer: int) -> int:
    mixed = (
        np.uint64(kind ^ column & -STRIP) * cells.salt
        + np.uint64(line) * np.uint64(0x9E37_79B9_7F4A_7C15)
        + np.uint64(layer) * np.uint64(0xC2B2_AE3D_27D4_EB4F)
    )
    strip = (mixed ^ mixed >> np.uint64(32)) * cells.salt >> cells.hash_shift
    return unsigned(unsigned(strip) + (column & STRIP - 1))
