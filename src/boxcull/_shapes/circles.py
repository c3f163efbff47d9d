"""Circles. They also stand for points that must keep a distance: twice the radius."""

import math
from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, implements, inlined
from boxcull._cpu.shapes.protocol import take_rows, write_shape, write_shapes, write_span
from boxcull._cpu.shapes.region_overlap import common_size, measure_as_regions
from boxcull._inputs.bad_rows import Problems
from boxcull._shapes.base import BoxFormat, box_corners, columns_of, uniform_scale, xy

_RING_POINTS = 64


class Circles(NamedTuple):
    bounds: Array
    sizes: Array
    circles: Array
    metric: int

    def take(self, rows: Array | slice) -> "Circles":
        return take_rows(self, rows, "bounds", "sizes", "circles")


class CircleFormat(BoxFormat):
    def to_shapes(self, rows: Array, metric: int, threshold: float | None = None) -> Circles:
        count = len(rows)
        bounds = np.empty((count, 4), rows.dtype)
        made = Circles(bounds, np.empty(count), np.empty((count, 3)), metric)
        write_shapes(made, np.ascontiguousarray(rows))
        return made

    def problems(self, columns: Array, bounds: Array) -> Problems:
        return {"has a negative radius": columns[2] < 0}

    def transformed(
        self, name: str, rows: Array, scale: Any, shift: Any, image_hw: Any = None
    ) -> Array:
        radii = rows[:, 2:] * uniform_scale(name, scale, "polygon")
        return np.hstack([rows[:, :2] * xy(scale) + xy(shift), radii], dtype=rows.dtype)

    def converted(self, xp: Any, rows: Any, source: BoxFormat) -> Any:
        return xp.stack(source.circle(xp, rows), 1)

    def circle(self, xp: Any, rows: Any) -> tuple[Any, ...]:
        return columns_of(rows)

    def extent(self, xp: Any, rows: Any) -> tuple[Any, ...]:
        x, y, radius = columns_of(rows)
        return x - radius, y - radius, x + radius, y + radius

    def corners(self, xp: Any, rows: Any) -> tuple[Any, Any]:
        return box_corners(xp, *self.extent(xp, rows))

    def rectangle(self, xp: Any, rows: Any, angle_unit: float) -> tuple[Any, ...]:
        x, y, radius = columns_of(rows)
        return x, y, 2 * radius, 2 * radius, xp.zeros_like(x)

    def ring(self, xp: Any, rows: Any) -> Any:
        x, y, radius = (column[:, None] for column in columns_of(rows))
        turns = xp.cumsum(xp.ones_like(xp.tile(x, (1, _RING_POINTS))), 1) - 1
        angles = turns * (math.tau / _RING_POINTS)
        return xp.stack([x + radius * xp.cos(angles), y + radius * xp.sin(angles)], 2)


@implements(write_shape, Circles)
def _write_circle(shapes: Circles, row: int, values: Array) -> None:
    radius = shapes.circles[row, 2] = values[row, 2] * 1.0
    shapes.sizes[row] = math.pi * radius * radius
    for axis in range(2):
        centre = shapes.circles[row, axis] = values[row, axis] * 1.0
        write_span(shapes.bounds, row, axis, centre, -radius, radius if radius >= 0 else math.nan)


measure_as_regions(Circles)


@implements(common_size, Circles)
def _common_area(shapes: Circles, row: int, others: Circles, other_row: int) -> float:
    a, b = shapes.circles[row], others.circles[other_row]
    small, large = min(a[2], b[2]), max(a[2], b[2])
    distance = math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2)
    together, difference = large + small, large - small
    if distance >= together:
        return 0.0
    if distance <= difference:
        return min(shapes.sizes[row], others.sizes[other_row])
    # Heron's formula gives half the common chord, which keeps its digits as the circles part.
    half_chord = math.sqrt((together - distance) * (together + distance)) / (2 * distance)
    half_chord *= math.sqrt((distance - difference) * (distance + difference))
    lean = together * difference / distance
    return _segment(large, (distance + lean) / 2, half_chord) + _segment(
        small, (distance - lean) / 2, half_chord
    )


@inlined
def _segment(radius: float, to_chord: float, half_chord: float) -> float:
    angle = math.atan2(half_chord, to_chord)
    if angle > 0.02:
        return radius * radius * angle - to_chord * half_chord
    square = angle * angle  # That difference would cancel, so take its series.
    return radius * radius * angle * square * (2 / 3 - square * (2 / 15 - square * (4 / 315)))
