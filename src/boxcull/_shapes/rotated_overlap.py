"""Rotated boxes and convex quads, with the true area of their intersection, in float64."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ascontiguousarray, empty

from boxcull._cpu.jit import Array, Kernel, implements, inlined, step
from boxcull._cpu.shapes.boxes import extents_shared
from boxcull._cpu.shapes.protocol import (
    epsilon_of,
    overlap,
    take_rows,
    write_shape,
    write_shapes,
    write_span,
)
from boxcull._cpu.shapes.region_overlap import common_size, measure, measure_regions, pair_by_pair
from boxcull._cpu.simd.bits import float_to_bits
from boxcull._cpu.simd.blocks import Block
from boxcull._cpu.simd.memory import gather_columns, load
from boxcull._cpu.simd.vector import (
    Vector,
    absolute,
    bits,
    counting_from,
    maximum,
    minimum,
    shuffled,
    total,
    where,
)
from boxcull._geometry import LARGEST_COORDINATE
from boxcull._rounding_margins import INDEX
from boxcull._rules import IOS
from boxcull._shapes.area_by_edges import NOISE, area_term, edges_between, reordered, snapped

# A shape's row of the table holds four x and four y, clockwise on screen and measured from its
# centre. The rest is a rectangle around that centre, for the quick rejection test.
_X, _Y, _COS, _SIN, _HALF_WIDTH, _HALF_HEIGHT, _AREA = range(8, 15)
_ROW = 16
_VOTERS = 32
_TURN_FROM = 1024  # With fewer shapes, turning the axes costs more than it saves.
_TURN_WITHIN = LARGEST_COORDINATE[4] / 4

_FIRST_FOUR, _LAST_FOUR = (0, 1, 2, 3) * 2, (4, 5, 6, 7) * 2
_NEXT = (1, 2, 3, 0, 5, 6, 7, 4)


def rotated_corners(width: Any, height: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    """The four x and four y, from the centre: top left first, then clockwise, before turning."""
    along_x, along_y = width / 2 * cos, width / 2 * sin
    down_x, down_y = -height / 2 * sin, height / 2 * cos
    return (
        (-along_x - down_x, along_x - down_x, along_x + down_x, down_x - along_x),
        (-along_y - down_y, along_y - down_y, along_y + down_y, down_y - along_y),
    )


_rotated_corners = inlined(rotated_corners)


class Quads(NamedTuple):
    bounds: Array
    sizes: Array
    table: Array
    angle_unit: float  # In radians, clockwise on screen; or 0 for rows of corners.
    axis: tuple[float, float]  # The direction of the bounds' x axis.
    metric: int

    def take(self, rows: Array | slice) -> "Quads":
        return take_rows(self, rows, "bounds", "sizes", "table")


def blank_quads(count: int, dtype: Any, angle_unit: float, metric: int) -> Quads:
    bounds, table = empty((count, 4), dtype), empty((count, _ROW))
    # A third of the time of `Quads(...)`, which shows in a small call.
    return tuple.__new__(Quads, (bounds, empty(count), table, angle_unit, (1.0, 0.0), metric))


def quads(rows: Array, angle_unit: float, metric: int, *, any_axis: bool = False) -> Quads:
    """With `any_axis`, bounds follow the way that most shapes lie, which suits lines of text."""
    made, rows = blank_quads(len(rows), rows.dtype, angle_unit, metric), ascontiguousarray(rows)
    if any_axis and len(rows) >= _TURN_FROM:
        voters = made.take(slice(_VOTERS))
        write_shapes(voters, rows[:: len(rows) // _VOTERS][:_VOTERS].copy())
        made = made._replace(axis=_tightest_axis(voters.table, rows))
    _writer(rows.dtype)(made, rows)
    return made


@functools.cache
def _writer(dtype: np.dtype[Any]) -> Callable[[Quads, Array], None]:
    return write_shapes.entry_point(blank_quads(0, dtype, 0.0, 0), empty((0, 8), dtype))


@Kernel
def _tightest_axis(voters: Array, rows: Array) -> tuple[float, float]:
    """That of the voter along which the bounds are smallest, if it shrinks them by a third."""
    best, least = (1.0, 0.0), math.inf
    for choice in range(-1, len(voters)):
        x, y = (1.0, 0.0) if choice < 0 else (voters[choice, _COS], voters[choice, _SIN])
        area = 0.0
        for i in range(len(voters)):
            cos, sin = voters[i, _COS], voters[i, _SIN]
            cos, sin = abs(cos * x + sin * y), abs(sin * x - cos * y)
            width, height = voters[i, _HALF_WIDTH], voters[i, _HALF_HEIGHT]
            area += (width * cos + height * sin) * (width * sin + height * cos)
        if area < least:
            best, least = (x, y), area * 2 / 3 if choice < 0 else area
    if best[1]:
        for value in rows.flat:
            if abs(value) > _TURN_WITHIN:  # Turning could move it across the limit on coordinates.
                return 1.0, 0.0
    return best


@implements(write_shape, Quads)
def _write_quad(shapes: Quads, row: int, values: Array) -> None:
    given, entry = values[row], shapes.table[row]
    if shapes.angle_unit:
        angle = given[4] * shapes.angle_unit
        set_rectangle(entry, given[0] * 1.0, given[1] * 1.0, given[2] * 1.0, given[3] * 1.0, angle)
    else:
        _set_corners(entry, given)
    write_bounds(shapes, row)


@inlined
def set_rectangle(
    entry: Array, x: float, y: float, width: float, height: float, angle: float
) -> None:
    """Fill a row of the table. A bad shape's area is NaN."""
    cos, sin = math.cos(angle), math.sin(angle)
    # Quarter turns are made exact, so that such boxes behave as axis-aligned ones do.
    cos, sin = cos * (abs(cos) > 1e-15), sin * (abs(sin) > 1e-15)
    (entry[0], entry[1], entry[2], entry[3]), ys = _rotated_corners(width, height, cos, sin)
    entry[4], entry[5], entry[6], entry[7] = ys
    entry[_X], entry[_Y], entry[_COS], entry[_SIN] = x, y, cos, sin
    entry[_HALF_WIDTH], entry[_HALF_HEIGHT] = width / 2, height / 2
    entry[_AREA] = width * height if width >= 0 and height >= 0 and cos == cos else math.nan


@step
def _set_corners(entry: Array, given: Array) -> None:
    x = entry[_X] = (given[0] * 1.0 + given[4]) / 2
    y = entry[_Y] = (given[1] * 1.0 + given[5]) / 2
    xs, ys = entry[:4], entry[4:8]
    for corner in range(4):
        xs[corner], ys[corner] = given[2 * corner] - x, given[2 * corner + 1] - y
    area = ((xs[2] - xs[0]) * (ys[3] - ys[1]) - (ys[2] - ys[0]) * (xs[3] - xs[1])) / 2
    if area < 0:
        xs[1], ys[1], xs[3], ys[3] = xs[3], ys[3], xs[1], ys[1]
    epsilon = epsilon_of(given)
    is_convex = _is_convex(xs, ys, epsilon * (abs(x) + abs(y)), epsilon)
    entry[_AREA] = abs(area) if is_convex else math.nan

    # The rectangle lies along the longer of the first corner's two sides.
    is_first = abs(xs[1] - xs[0]) + abs(ys[1] - ys[0]) >= abs(xs[3] - xs[0]) + abs(ys[3] - ys[0])
    dx, dy = xs[1 if is_first else 3] - xs[0], ys[1 if is_first else 3] - ys[0]
    length = math.sqrt(dx * dx + dy * dy)
    cos, sin = (dx / length, dy / length) if length > 1e-150 else (1.0, 0.0)
    (left, right), (top, bottom) = _span(entry, cos, sin), _span(entry, -sin, cos)
    entry[_COS], entry[_SIN] = cos, sin
    entry[_HALF_WIDTH], entry[_HALF_HEIGHT] = max(-left, right), max(-top, bottom)


@inlined
def write_bounds(shapes: Quads, row: int) -> None:
    """Finish a shape whose row of the table is filled."""
    entry, (cos, sin) = shapes.table[row], shapes.axis
    area = shapes.sizes[row] = entry[_AREA]
    # What rounding can do to a point as it is turned.
    blur = (abs(entry[_X]) + abs(entry[_Y]) + entry[_HALF_WIDTH] + entry[_HALF_HEIGHT]) * NOISE * 4
    entry[_HALF_WIDTH] += blur
    entry[_HALF_HEIGHT] += blur
    blur = blur if sin else 0.0
    for axis in range(2):
        low, high = _span(entry, cos, sin)
        centre = entry[_X] * cos + entry[_Y] * sin
        write_span(shapes.bounds, row, axis, centre, low - blur, high + blur)
        cos, sin = -sin, cos
    if not area > 0:  # Bounds without width meet nothing, and a NaN marks a bad shape.
        shapes.bounds[row, 2] = shapes.bounds[row, 0] = shapes.bounds[row, 0] + area


@inlined
def _span(entry: Array, cos: float, sin: float) -> tuple[float, float]:
    """The least and greatest of the four corners along a direction."""
    low, high = math.inf, -math.inf
    for corner in range(4):
        place = entry[corner] * cos + entry[4 + corner] * sin
        low, high = min(low, place), max(high, place)
    return low, high


@inlined
def _is_convex(xs: Any, ys: Any, blur: float, epsilon: float) -> bool:
    """Whether no corner turns the wrong way by more than rounding explains."""
    convex = True
    for corner in range(4):
        in_x, in_y = xs[corner] - xs[corner - 1 & 3], ys[corner] - ys[corner - 1 & 3]
        out_x, out_y = xs[corner + 1 & 3] - xs[corner], ys[corner + 1 & 3] - ys[corner]
        length = abs(in_x) + abs(in_y) + abs(out_x) + abs(out_y)
        convex &= in_x * out_y - in_y * out_x >= -2 * length * (blur + epsilon * length)
    return convex


@step
def lies_inside(shapes: Quads, row: int, others: Quads, other_row: int) -> bool:
    """Whether each corner of the first is further inside the second than rounding explains."""
    inner, outer = shapes.table[row], others.table[other_row]
    shift_x, shift_y = inner[_X] - outer[_X], inner[_Y] - outer[_Y]
    for edge in range(4):
        x, y = outer[edge], outer[4 + edge]
        along_x, along_y = outer[edge + 1 & 3] - x, outer[4 + (edge + 1 & 3)] - y
        noise = 10 * NOISE * (abs(along_x) + abs(along_y)) * (abs(x) + abs(y))
        for corner in range(4):
            to_x, to_y = inner[corner] + shift_x - x, inner[4 + corner] + shift_y - y
            if along_x * to_y - along_y * to_x <= noise:
                return False
    return True


implements(measure, Quads)(measure_regions)
_pair_by_pair = inlined(pair_by_pair)


@implements(overlap, Quads)
def _overlap(shapes: Quads, a: Block, others: Quads, b: Block, wanted: int, floor: float) -> Vector:
    width, height = extents_shared(a, b)
    wanted &= bits(minimum(width, height) > 0)
    if wanted:
        wanted &= _may_exceed(shapes, a.rows, others, b.rows, floor)
    return _pair_by_pair(shapes, a, others, b, wanted, floor)


@inlined
def _may_exceed(
    shapes: Quads, rows: Vector, others: Quads, other_rows: Vector, floor: float
) -> int:
    """The lanes whose overlap may be above `floor`, by the separating axes of the first.

    Along those axes, the box around the second bounds the shared area; exactly, if it is parallel.
    """
    x, y, cos, sin = _gather(shapes.table, rows, _X)
    other_x, other_y, other_cos, other_sin = _gather(others.table, other_rows, _X)
    width, height, size, _ = _gather(shapes.table, rows, _HALF_WIDTH)
    other_width, other_height, other_size, _ = _gather(others.table, other_rows, _HALF_WIDTH)
    dx, dy = other_x - x, other_y - y
    same = absolute(cos * other_cos + sin * other_sin)
    turned = absolute(cos * other_sin - sin * other_cos)
    along = _shared(width, other_width * same + other_height * turned, dx * cos + dy * sin)
    across = _shared(height, other_width * turned + other_height * same, dy * cos - dx * sin)
    most, smaller = along * across, minimum(size, other_size)
    whole = smaller if shapes.metric == IOS else size + other_size - minimum(most, smaller)
    return bits(most > whole * (floor * INDEX))


@inlined
def _gather(table: Array, rows: Vector, column: int) -> Any:
    """Four columns, from `column` on."""
    doubled = rows + rows
    return gather_columns(table, doubled + doubled + column // 4)


@inlined
def _shared(half: Vector, other_half: Vector, distance: Vector) -> Vector:
    """The length that two intervals share."""
    apart = half + other_half - absolute(distance)
    return maximum(minimum(apart, minimum(half, other_half) * 2), 0)


@implements(common_size, Quads)
def _common_area(shapes: Quads, row: int, others: Quads, other_row: int) -> float:
    # From the smaller one's centre, so that its few significant digits are not lost.
    a, b = shapes.table[row], others.table[other_row]
    # Compared as integers, so that the loads need not wait behind the last pair's arithmetic.
    small, large = (a, b) if float_to_bits(a[_AREA]) <= float_to_bits(b[_AREA]) else (b, a)
    return _area_under_both(small, large)


@inlined
def _area_under_both(small: Array, large: Array) -> float:
    a, b = load(small, 0), load(large, 0)
    # Lanes 0 to 3 hold the small polygon's edges, and 4 to 7 the large one's.
    is_small = counting_from(0) < 4
    x = where(is_small, a, shuffled(b, _FIRST_FOUR) + (large[_X] - small[_X]))
    y = where(is_small, shuffled(a, _LAST_FOUR), b + (large[_Y] - small[_Y]))
    edges = edges_between(x, y, shuffled(x, _NEXT), shuffled(y, _NEXT))
    ours = reordered(edges, _FIRST_FOUR)
    area = total(
        area_term(ours, reordered(edges, (4, 5, 6, 7, 5, 4, 7, 6)))
        + area_term(ours, reordered(edges, (6, 7, 4, 5, 7, 6, 5, 4)))
    )
    return snapped(area, small[_AREA], NOISE * total(ours.right - ours.left) * total(absolute(y)))
