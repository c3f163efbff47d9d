"""Rotated boxes and convex quads, with the true area of their intersection, in float64.

There is no list of clipped vertices, and so no special case for edges that touch or coincide. A
polygon is a signed sum of the areas under its edges. The intersection of two is then the signed
sum, over each pair of edges, of the area under both: sixteen terms that vary continuously.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, implements, inlined, step
from boxcull._cpu.shapes.protocol import overlap, take_rows
from boxcull._cpu.shapes.region_overlap import common_size, region_overlap
from boxcull._cpu.simd.memory import load
from boxcull._cpu.simd.vector import (
    Vector,
    absolute,
    broadcast,
    counting_from,
    maximum,
    minimum,
    shuffled,
    total,
    where,
)

_ROW = 10  # Four x and four y, clockwise on screen and measured from a centre; then that centre.
_NOISE = 1e-15  # What rounding can leave of sixteen terms that should cancel.
_NARROWEST = 1e-155  # Below this, a slope could overflow.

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


class Polygons(NamedTuple):
    bounds: Array
    sizes: Array
    vertices: Array
    metric: int

    @property
    def follows_bounds(self) -> bool:
        return False

    def take(self, rows: Array | slice) -> "Polygons":
        return take_rows(self, rows, "bounds", "sizes", "vertices")


def polygons(rows: Array, angle_unit: float, metric: int) -> Polygons:
    """`angle_unit` is in radians, clockwise on screen; or 0 for quads."""
    count = len(rows)
    made = Polygons(
        np.empty((count, 4), rows.dtype), np.empty(count), np.empty((count, _ROW)), metric
    )
    _prepare(np.ascontiguousarray(rows), angle_unit, made)
    return made


@Kernel
def _prepare(rows: Array, angle_unit: float, out: Polygons) -> None:
    epsilon = 2.0**-23 if rows.itemsize == 4 else 2.0**-52
    for i in range(len(rows)):
        row = rows[i]
        x, y = row[0] * 1.0, row[1] * 1.0
        if angle_unit:
            xs, ys = _turn(row[2] * 1.0, row[3] * 1.0, row[4] * angle_unit)
            area, good = row[2] * 1.0 * row[3], row[2] >= 0 and row[3] >= 0
        else:
            xs, ys = (
                (0.0, row[2] - x, row[4] - x, row[6] - x),
                (0.0, row[3] - y, row[5] - y, row[7] - y),
            )
            area = (xs[2] * (ys[3] - ys[1]) - ys[2] * (xs[3] - xs[1])) / 2
            if area < 0:
                area, xs, ys = -area, (0.0, xs[3], xs[2], xs[1]), (0.0, ys[3], ys[2], ys[1])
            good = _is_convex(xs, ys, epsilon * (abs(x) + abs(y)), epsilon)

        out.sizes[i] = area
        for axis in range(2):
            centre, offsets = (y, ys) if axis else (x, xs)
            low = high = offsets[0]
            for corner in range(4):
                offset = out.vertices[i, 4 * axis + corner] = offsets[corner]
                low, high, good = min(low, offset), max(high, offset), good and offset == offset
            out.vertices[i, 8 + axis] = centre
            # Outwards, so that rounded bounds still enclose the shape. Without area, it needs none.
            margin = (abs(centre) + high - low) * 2 * epsilon
            out.bounds[i, axis] = centre + low - margin if good else math.nan
            out.bounds[i, axis + 2] = centre + high + margin if area else out.bounds[i, axis]


@inlined
def _turn(width: float, height: float, angle: float) -> tuple[Any, Any]:
    cos, sin = math.cos(angle), math.sin(angle)
    # Quarter turns are made exact, so that such boxes behave as axis-aligned ones do.
    return _rotated_corners(width, height, cos * (abs(cos) > 1e-15), sin * (abs(sin) > 1e-15))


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
def lies_inside(shapes: Polygons, row: int, others: Polygons, other_row: int) -> bool:
    """Whether each corner of the first is further inside the second than rounding explains."""
    inner, outer = shapes.vertices[row], others.vertices[other_row]
    shift_x, shift_y = inner[8] - outer[8], inner[9] - outer[9]
    for edge in range(4):
        x, y = outer[edge], outer[4 + edge]
        along_x, along_y = outer[edge + 1 & 3] - x, outer[4 + (edge + 1 & 3)] - y
        noise = 10 * _NOISE * (abs(along_x) + abs(along_y)) * (abs(x) + abs(y))
        for corner in range(4):
            to_x, to_y = inner[corner] + shift_x - x, inner[4 + corner] + shift_y - y
            if along_x * to_y - along_y * to_x <= noise:
                return False
    return True


implements(overlap, Polygons)(region_overlap)


@implements(common_size, Polygons)
def _common_area(shapes: Polygons, row: int, others: Polygons, other_row: int) -> float:
    # From the smaller one's centre, so that its few significant digits are not lost.
    if shapes.sizes[row] <= others.sizes[other_row]:
        return _area_under_both(shapes.vertices, row, others.vertices, other_row, shapes.sizes[row])
    return _area_under_both(
        others.vertices, other_row, shapes.vertices, row, others.sizes[other_row]
    )


class _Edges(NamedTuple):
    left: Vector
    right: Vector
    left_y: Vector
    slope: Vector
    sign: Vector  # 1/2 for an edge that runs to the right, and -1/2 for one that runs back.


@step
def _area_under_both(small: Array, i: int, large: Array, j: int, small_area: float) -> float:
    a, b = load(small, i * _ROW), load(large, j * _ROW)
    # Lanes 0 to 3 hold the small polygon's edges, and 4 to 7 the large one's.
    is_small = counting_from(0) < 4
    x = where(is_small, a, shuffled(b, _FIRST_FOUR) + (large[j, 8] - small[i, 8]))
    y = where(is_small, shuffled(a, _LAST_FOUR), b + (large[j, 9] - small[i, 9]))
    next_x, next_y = shuffled(x, _NEXT), shuffled(y, _NEXT)
    onward = x < next_x
    edges = _Edges(
        minimum(x, next_x),
        maximum(x, next_x),
        where(onward, y, next_y),
        (next_y - y) / (next_x - x),
        where(onward, broadcast(0.5), -0.5),
    )

    ours = _some(edges, _FIRST_FOUR)
    area = -total(
        _between(ours, _some(edges, (4, 5, 6, 7, 5, 4, 7, 6)))
        + _between(ours, _some(edges, (6, 7, 4, 5, 7, 6, 5, 4)))
    )
    noise = _NOISE * total(ours.right - ours.left) * total(absolute(y))
    # Shapes that only touch must give exactly 0, and a contained one exactly its own area.
    return 0.0 if area <= noise else small_area if area >= small_area - noise else area


@inlined
def _some(edges: _Edges, pattern: tuple[int, ...]) -> _Edges:
    return _Edges(
        shuffled(edges.left, pattern),
        shuffled(edges.right, pattern),
        shuffled(edges.left_y, pattern),
        shuffled(edges.slope, pattern),
        shuffled(edges.sign, pattern),
    )


@inlined
def _between(a: _Edges, b: _Edges) -> Vector:
    """Half the area between two edges: negative if they run opposite ways.

    The lesser of two heights is their mean less half their gap. The means cancel around closed
    outlines, so only the gap is integrated.
    """
    left = maximum(a.left, b.left)
    width = minimum(a.right, b.right) - left
    left_gap = (a.left_y + (left - a.left) * a.slope) - (b.left_y + (left - b.left) * b.slope)
    right_gap = left_gap + width * (a.slope - b.slope)
    gaps = absolute(left_gap) + absolute(right_gap)
    # Where the edges cross, the gap is two triangles, which is less than the trapezium.
    saved = minimum(left_gap * right_gap / gaps, 0)
    return where(width > _NARROWEST, (gaps + saved * 2) * (width * a.sign * b.sign), 0)
