"""The formats of rotated boxes and of quads. `rotated_overlap.py` measures their overlap."""

from typing import Any

import numpy as np

from boxcull._cpu.shapes.protocol import Shapes
from boxcull._inputs.arrays import Array
from boxcull._inputs.bad_rows import Problems
from boxcull._rules import PROBIOU
from boxcull._shapes.base import BoxFormat, columns_of, negative_sizes, uniform_scale, xy
from boxcull._shapes.probiou import gaussians
from boxcull._shapes.rotated_overlap import quads, rotated_corners


class _ConvexFormat(BoxFormat):
    angle_unit = 0.0

    def to_shapes(self, rows: Array, metric: int, threshold: float | None = None) -> Shapes:
        if metric == PROBIOU:
            return gaussians(rows, self.angle_unit, threshold or 0.0)
        return quads(rows, self.angle_unit, metric, any_axis=threshold is not None)

    def reach(self, rows: Array, metric: int, threshold: float) -> Array:
        return self.to_shapes(rows, metric, threshold if metric == PROBIOU else None).bounds

    def extent(self, xp: Any, rows: Any) -> tuple[Any, ...]:
        xs, ys = self.corners(xp, rows)
        return xp.amin(xs, 1), xp.amin(ys, 1), xp.amax(xs, 1), xp.amax(ys, 1)


class RotatedFormat(_ConvexFormat):
    """cx, cy, w, h and an angle, of which one unit is `angle_unit` radians clockwise on screen."""

    metrics = {**BoxFormat.metrics, "probiou": PROBIOU}  # noqa: RUF012
    is_rectangle = True

    def __init__(self, name: str, headings: str, angle_unit: float) -> None:
        super().__init__(name, headings)
        self.angle_unit = angle_unit

    def transformed(
        self, name: str, rows: Array, scale: Any, shift: Any, image_hw: Any = None
    ) -> Array:
        centres = rows[:, :2] * xy(scale) + xy(shift)
        sides = rows[:, 2:4] * uniform_scale(name, scale, "quad")
        return np.hstack([centres, sides, rows[:, 4:]], dtype=rows.dtype)

    def problems(self, columns: Array, bounds: Array) -> Problems:
        return negative_sizes(columns[2], columns[3])

    def corners(self, xp: Any, rows: Any) -> tuple[Any, Any]:
        return rectangle_corners(xp, *self.rectangle(xp, rows, 1.0))

    def rectangle(self, xp: Any, rows: Any, angle_unit: float) -> tuple[Any, ...]:
        *box, angle = columns_of(rows)
        return *box, angle * (self.angle_unit / angle_unit)

    def converted(self, xp: Any, rows: Any, source: BoxFormat) -> Any:
        return xp.stack(source.rectangle(xp, rows, self.angle_unit), 1)


class QuadFormat(_ConvexFormat):
    other_row_shapes = ((4, 2),)

    def transformed(
        self, name: str, rows: Array, scale: Any, shift: Any, image_hw: Any = None
    ) -> Array:
        return (rows * np.tile(xy(scale), 4) + np.tile(xy(shift), 4)).astype(rows.dtype)

    def problems(self, columns: Array, bounds: Array) -> Problems:
        in_range = (abs(columns) <= self.largest[bounds.itemsize]).all(axis=0)
        problem = "is concave or crosses itself; give its corners in order around it"
        return {problem: np.isnan(bounds[:, 0]) & in_range}

    def corners(self, xp: Any, rows: Any) -> tuple[Any, Any]:
        return rows[:, ::2], rows[:, 1::2]

    def rectangle(self, xp: Any, rows: Any, angle_unit: float) -> tuple[Any, ...]:
        *box, angle = _min_area_rectangle(xp, *self.corners(xp, rows))
        return *box, angle / angle_unit

    def converted(self, xp: Any, rows: Any, source: BoxFormat) -> Any:
        return xp.stack(source.corners(xp, rows), 2).reshape(-1, 8)


def rectangle_corners(xp: Any, *rectangles: Any) -> tuple[Any, Any]:
    x, y, width, height, angle = rectangles
    xs, ys = rotated_corners(width, height, xp.cos(angle), xp.sin(angle))
    return x[:, None] + xp.stack(xs, 1), y[:, None] + xp.stack(ys, 1)


def _min_area_rectangle(xp: Any, xs: Any, ys: Any) -> tuple[Any, ...]:
    """Rotating calipers. The first edge wins a near tie, so a rectangle keeps its width."""
    x0, y0 = xs[:, 0], ys[:, 0]
    xs, ys = xs - x0[:, None], ys - y0[:, None]
    angles = xp.arctan2(xp.roll(ys, -1, 1) - ys, xp.roll(xs, -1, 1) - xs)
    cos, sin = xp.cos(angles), xp.sin(angles)
    # (N, edge, corner): each corner's place along and across each edge.
    along = cos[:, :, None] * xs[:, None] + sin[:, :, None] * ys[:, None]
    across = cos[:, :, None] * ys[:, None] - sin[:, :, None] * xs[:, None]
    (width, u), (height, v) = (
        (xp.amax(place, 2) - xp.amin(place, 2), (xp.amax(place, 2) + xp.amin(place, 2)) / 2)
        for place in (along, across)
    )
    areas = width * height
    is_tight = areas <= xp.amin(areas, 1)[:, None] * 1.0001
    is_first_tight = is_tight & (xp.cumsum(is_tight, 1) == 1)
    per_edge = (u * cos - v * sin, u * sin + v * cos, width, height, angles)
    x, y, width, height, angle = ((values * is_first_tight).sum(1) for values in per_edge)
    return x0 + x, y0 + y, width, height, angle
