"""3-D boxes with a yaw, as lidar detectors give them: a rotated box, raised along z."""

import math
from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, implements, inlined
from boxcull._cpu.shapes.protocol import overlap, take_rows, write_shape, write_shapes, write_span
from boxcull._cpu.shapes.region_overlap import common_size, measure, pair_by_pair, ratio
from boxcull._inputs.bad_rows import Problems
from boxcull._rounding_margins import INDEX
from boxcull._shapes.base import BoxFormat, columns_of
from boxcull._shapes.cuboids import LARGEST_3D, largest_3d
from boxcull._shapes.rotated_overlap import Quads, blank_quads, set_rectangle, write_bounds


class Prisms(NamedTuple):
    bounds: Array  # Those of `bases`.
    sizes: Array
    depths: Array  # (N, 4): bounds along z in columns 0 and 2; the centre and the height between.
    bases: Quads
    metric: int

    def take(self, rows: Array | slice) -> "Prisms":
        bases = self.bases.take(rows)
        return take_rows(self._replace(bounds=bases.bounds, bases=bases), rows, "sizes", "depths")


class PrismFormat(BoxFormat):
    largest = LARGEST_3D

    def to_shapes(self, rows: Array, metric: int, threshold: float | None = None) -> Prisms:
        bases = blank_quads(len(rows), rows.dtype, 1.0, metric)
        made = Prisms(bases.bounds, np.empty(len(rows)), np.empty_like(bases.bounds), bases, metric)
        write_shapes(made, np.ascontiguousarray(rows))
        return made

    def problems(self, columns: Array, bounds: Array) -> Problems:
        hint = f"its columns are {', '.join(self.headings)}"
        return {f"has a negative side; {hint}": (columns[3:6] < 0).any(axis=0)}

    def converted(self, xp: Any, rows: Any, source: BoxFormat) -> Any:
        if source.name == self.name:
            return super().converted(xp, rows, source)
        ends = source.extent_3d(xp, rows)
        centre = [(ends[axis] + ends[axis + 3]) / 2 for axis in range(3)]
        sides = [ends[axis + 3] - ends[axis] for axis in range(3)]
        return xp.stack([*centre, *sides, xp.zeros_like(ends[0])], 1)

    def extent_3d(self, xp: Any, rows: Any) -> tuple[Any, ...]:
        x, y, z, length, width, height, yaw = columns_of(rows)
        cos, sin = abs(xp.cos(yaw)), abs(xp.sin(yaw))
        dx, dy, dz = (length * cos + width * sin) / 2, (length * sin + width * cos) / 2, height / 2
        return x - dx, y - dy, z - dz, x + dx, y + dy, z + dz

    def rectangle(self, xp: Any, rows: Any, angle_unit: float) -> tuple[Any, ...]:
        """The bird's-eye view."""
        x, y, _, length, width, _, yaw = columns_of(rows)
        return x, y, length, width, yaw / angle_unit


@implements(write_shape, Prisms)
def _write_prism(shapes: Prisms, row: int, values: Array) -> None:
    box, depths, largest = values[row], shapes.depths[row], largest_3d(shapes.bounds)
    z, height = box[2] * 1.0, box[5] * 1.0
    x, y, length, width = box[0] * 1.0, box[1] * 1.0, box[3] * 1.0, box[4] * 1.0
    set_rectangle(shapes.bases.table[row], x, y, length, width, box[6] * 1.0)
    write_bounds(shapes.bases, row)
    write_span(shapes.depths, row, 0, z, -height / 2, height / 2)
    depths[1], depths[3], shapes.sizes[row] = z, height, shapes.bases.sizes[row] * height
    good = height >= 0
    for column in range(6):
        good &= abs(box[column]) <= largest
    if not good:
        shapes.bounds[row, 0] = math.nan


implements(overlap, Prisms)(pair_by_pair)


@implements(measure, Prisms)
def _measure(
    shapes: Prisms, row: int, others: Prisms, other_row: int, floor: float, most: float
) -> float:
    height = _shared_height(shapes.depths, row, others.depths, other_row)
    if height > 0 and ratio(shapes, row, others, other_row, most * height) > floor * INDEX:
        area = common_size(shapes.bases, row, others.bases, other_row)
        return ratio(shapes, row, others, other_row, area * height)
    return 0.0


@inlined
def _shared_height(a: Array, i: int, b: Array, j: int) -> float:
    ours, theirs = a[i, 3] * 1.0, b[j, 3] * 1.0
    return min(ours, theirs, (ours + theirs) / 2 - abs(a[i, 1] * 1.0 - b[j, 1]))
