"""Rotated boxes and convex quads, with the true area of their intersection, in float64."""

import math
from typing import Any, NamedTuple

import numpy as np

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
from boxcull._margins import INDEX
from boxcull._rules import IOS
from boxcull._shapes.edges import NOISE, area_term, edges_between, reordered, snapped

_ROW = 10  # Four x and four y, clockwise on screen and measured from a centre; then that centre.
_VOTERS = 32
_TURN_FROM = 256  # With fewer shapes, turning the axes costs more than it saves.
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
    vertices: Array
    # A rotated rectangle around each, for the quick rejection test.
    placings: Array  # The centre, and the cosine and sine of the angle.
    extents: Array  # Half the width, half the height, the shape's area, and padding.
    angle_unit: float  # In radians, clockwise on screen; or 0 for rows of corners.
    axis: tuple[float, float]  # The direction of the bounds' x axis.
    metric: int

    @property
    def follows_bounds(self) -> bool:
        return False

    def take(self, rows: Array | slice) -> "Quads":
        return take_rows(self, rows, "bounds", "sizes", "vertices", "placings", "extents")


def blank_quads(count: int, dtype: Any, angle_unit: float, metric: int) -> Quads:
    tables = np.empty((count, _ROW)), np.empty((count, 4)), np.empty((count, 4))
    return Quads(
        np.empty((count, 4), dtype), np.empty(count), *tables, angle_unit, (1.0, 0.0), metric
    )


def quads(rows: Array, angle_unit: float, metric: int, *, any_axis: bool = False) -> Quads:
    """With `any_axis`, bounds follow the way that most shapes lie, which suits lines of text."""
    made, rows = blank_quads(len(rows), rows.dtype, angle_unit, metric), np.ascontiguousarray(rows)
    if any_axis and len(rows) >= _TURN_FROM:
        voters = made.take(slice(_VOTERS))
        write_shapes(voters, rows[:: len(rows) // _VOTERS][:_VOTERS].copy())
        made = made._replace(axis=_tightest_axis(voters.placings, voters.extents, rows))
    write_shapes(made, rows)
    return made


Polygons, polygons = Quads, quads


@Kernel
def _tightest_axis(placings: Array, extents: Array, rows: Array) -> tuple[float, float]:
    """That of the voter along which the bounds are smallest, if it shrinks them by a third."""
    best, least = (1.0, 0.0), math.inf
    for choice in range(-1, len(placings)):
        x, y = (1.0, 0.0) if choice < 0 else (placings[choice, 2], placings[choice, 3])
        area = 0.0
        for i in range(len(placings)):
            cos, sin = placings[i, 2], placings[i, 3]
            cos, sin = abs(cos * x + sin * y), abs(sin * x - cos * y)
            width, height = extents[i, 0], extents[i, 1]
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
    given = values[row]
    x, y = given[0] * 1.0, given[1] * 1.0
    if shapes.angle_unit:
        angle = given[4] * shapes.angle_unit
        write_rectangle(shapes, row, x, y, given[2] * 1.0, given[3] * 1.0, angle)
        return
    xs = 0.0, given[2] - x, given[4] - x, given[6] - x
    ys = 0.0, given[3] - y, given[5] - y, given[7] - y
    area = (xs[2] * (ys[3] - ys[1]) - ys[2] * (xs[3] - xs[1])) / 2
    if area < 0:
        area, xs, ys = -area, (0.0, xs[3], xs[2], xs[1]), (0.0, ys[3], ys[2], ys[1])
    epsilon = epsilon_of(values)
    good = _is_convex(xs, ys, epsilon * (abs(x) + abs(y)), epsilon)
    _write_corners(shapes, row, x, y, xs, ys, area, good)

    side = 1 if xs[1] ** 2 + ys[1] ** 2 >= xs[3] ** 2 + ys[3] ** 2 else 3
    length = math.sqrt(xs[side] ** 2 + ys[side] ** 2)
    cos, sin = (xs[side] / length, ys[side] / length) if length > 1e-150 else (1.0, 0.0)
    (left, right), (top, bottom) = _span(xs, ys, cos, sin), _span(xs, ys, -sin, cos)
    along, across = (left + right) / 2, (top + bottom) / 2
    x, y = x + along * cos - across * sin, y + along * sin + across * cos
    _write_enclosure(shapes, row, x, y, cos, sin, right - left, bottom - top)


@inlined
def write_rectangle(
    shapes: Quads, row: int, x: float, y: float, width: float, height: float, angle: float
) -> None:
    cos, sin = math.cos(angle), math.sin(angle)
    # Quarter turns are made exact, so that such boxes behave as axis-aligned ones do.
    cos, sin = cos * (abs(cos) > 1e-15), sin * (abs(sin) > 1e-15)
    xs, ys = _rotated_corners(width, height, cos, sin)
    _write_corners(shapes, row, x, y, xs, ys, width * height, width >= 0 and height >= 0)
    _write_enclosure(shapes, row, x, y, cos, sin, width, height)


@inlined
def _write_corners(
    shapes: Quads, row: int, x: float, y: float, xs: Any, ys: Any, area: float, good: bool
) -> None:
    shapes.sizes[row], vertices = area, shapes.vertices[row]
    vertices[8], vertices[9] = x, y
    for corner in range(4):
        vertices[corner], vertices[4 + corner] = xs[corner], ys[corner]
        good &= xs[corner] + ys[corner] == xs[corner] + ys[corner]
    cos, sin = shapes.axis
    blur = (abs(x) + abs(y)) * NOISE if sin else 0.0
    for axis in range(2):
        low, high = _span(xs, ys, cos, sin)
        write_span(shapes.bounds, row, axis, x * cos + y * sin, low - blur, high + blur)
        cos, sin = -sin, cos
    if not good:
        shapes.bounds[row, 0] = math.nan
    elif area == 0:  # It can meet nothing.
        shapes.bounds[row, 2] = shapes.bounds[row, 0]


@inlined
def _write_enclosure(
    shapes: Quads, row: int, x: float, y: float, cos: float, sin: float, width: float, height: float
) -> None:
    placing, extent = shapes.placings[row], shapes.extents[row]
    blur = (abs(x) + abs(y) + width + height) * 10 * NOISE
    placing[0], placing[1], placing[2], placing[3] = x, y, cos, sin
    extent[0], extent[1], extent[2] = width / 2 + blur, height / 2 + blur, shapes.sizes[row]


@inlined
def _span(xs: Any, ys: Any, cos: float, sin: float) -> tuple[float, float]:
    """The least and greatest of four corners along a direction."""
    a, b = xs[0] * cos + ys[0] * sin, xs[1] * cos + ys[1] * sin
    c, d = xs[2] * cos + ys[2] * sin, xs[3] * cos + ys[3] * sin
    return min(a, b, c, d), max(a, b, c, d)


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
    inner, outer = shapes.vertices[row], others.vertices[other_row]
    shift_x, shift_y = inner[8] - outer[8], inner[9] - outer[9]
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
        wanted &= may_exceed(shapes, a.rows, others, b.rows, floor)
    return _pair_by_pair(shapes, a, others, b, wanted, floor)


@inlined
def may_exceed(shapes: Quads, rows: Vector, others: Quads, other_rows: Vector, floor: float) -> int:
    """The lanes whose overlap may be above `floor`, by the separating axes of the first.

    Along those axes, the box around the second bounds the shared area; exactly, if it is parallel.
    """
    x, y, cos, sin = gather_columns(shapes.placings, rows)
    other_x, other_y, other_cos, other_sin = gather_columns(others.placings, other_rows)
    width, height, size, _ = gather_columns(shapes.extents, rows)
    other_width, other_height, other_size, _ = gather_columns(others.extents, other_rows)
    dx, dy = other_x - x, other_y - y
    same = absolute(cos * other_cos + sin * other_sin)
    turned = absolute(cos * other_sin - sin * other_cos)
    along = _shared(width, other_width * same + other_height * turned, dx * cos + dy * sin)
    across = _shared(height, other_width * turned + other_height * same, dy * cos - dx * sin)
    most, smaller = along * across, minimum(size, other_size)
    whole = smaller if shapes.metric == IOS else size + other_size - minimum(most, smaller)
    return bits(most > whole * (floor * INDEX))


@inlined
def _shared(half: Vector, other_half: Vector, distance: Vector) -> Vector:
    """The length that two intervals share."""
    apart = half + other_half - absolute(distance)
    return maximum(minimum(apart, minimum(half, other_half) * 2), 0)


@implements(common_size, Quads)
def _common_area(shapes: Quads, row: int, others: Quads, other_row: int) -> float:
    # From the smaller one's centre, so that its few significant digits are not lost.
    if shapes.sizes[row] <= others.sizes[other_row]:
        return _area_under_both(shapes.vertices, row, others.vertices, other_row, shapes.sizes[row])
    return _area_under_both(
        others.vertices, other_row, shapes.vertices, row, others.sizes[other_row]
    )


@step
def _area_under_both(small: Array, i: int, large: Array, j: int, small_area: float) -> float:
    a, b = load(small, i * _ROW), load(large, j * _ROW)
    # Lanes 0 to 3 hold the small polygon's edges, and 4 to 7 the large one's.
    is_small = counting_from(0) < 4
    x = where(is_small, a, shuffled(b, _FIRST_FOUR) + (large[j, 8] - small[i, 8]))
    y = where(is_small, shuffled(a, _LAST_FOUR), b + (large[j, 9] - small[i, 9]))
    edges = edges_between(x, y, shuffled(x, _NEXT), shuffled(y, _NEXT))
    ours = reordered(edges, _FIRST_FOUR)
    area = total(
        area_term(ours, reordered(edges, (4, 5, 6, 7, 5, 4, 7, 6)))
        + area_term(ours, reordered(edges, (6, 7, 4, 5, 7, 6, 5, 4)))
    )
    return snapped(area, small_area, NOISE * total(ours.right - ours.left) * total(absolute(y)))
