"""Axis-aligned 3-D boxes. Their bounds are their projections on one of the three planes.

Two boxes never overlap more than their projections do, so the 2-D indexes serve them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, implements, inlined, step
from boxcull._cpu.shapes.boxes import area_of, extents_shared
from boxcull._cpu.shapes.protocol import layer_span, overlap, take_rows, write_shape, write_shapes
from boxcull._cpu.simd.blocks import Block
from boxcull._cpu.simd.memory import gather_columns
from boxcull._cpu.simd.vector import Vector, bits, maximum, minimum, where
from boxcull._inputs.bad_rows import Problems
from boxcull._rounding_margins import PROJECTION
from boxcull._rules import IOU
from boxcull._shapes.base import BoxFormat, columns_of

LARGEST_3D = {4: 1e12, 8: 1e100}  # By bytes per number, so that no sum of volumes overflows.
_LARGEST_32, _LARGEST_64 = LARGEST_3D[4], LARGEST_3D[8]
_VOTERS = 32
_LAYER = 6  # In doubled centres: three typical depths.


class Cuboids(NamedTuple):
    bounds: Array
    depths: Array  # (N, 4): the low end along `depth_axis`, the volume, the high end, padding.
    depth_axis: int
    layers_per_unit: float
    metric: int

    @property
    def follows_bounds(self) -> bool:
        return self.metric == IOU

    def take(self, rows: Array | slice) -> "Cuboids":
        return take_rows(self, rows, "bounds", "depths")


class CuboidFormat(BoxFormat):
    largest = LARGEST_3D

    def to_shapes(self, rows: Array, metric: int, threshold: float | None = None) -> Cuboids:
        rows, (bounds, depths) = np.ascontiguousarray(rows), np.empty((2, len(rows), 4), rows.dtype)
        # Two sets that are compared must share their plane.
        depth_axis, layers_per_unit = _choose_layers(rows, threshold is not None)
        made = Cuboids(bounds, depths, depth_axis, layers_per_unit, metric)
        write_shapes(made, rows)
        return made

    def reach(self, rows: Array, metric: int, threshold: float) -> Array:
        return self.to_shapes(rows, metric).bounds

    def areas(self, rows: Array) -> Array:
        return np.subtract(rows[:, 3:], rows[:, :3], dtype=np.float64).prod(axis=1)

    def converted(self, xp: Any, rows: Any, source: BoxFormat) -> Any:
        return xp.stack(source.extent_3d(xp, rows), 1)

    def extent_3d(self, xp: Any, rows: Any) -> tuple[Any, ...]:
        return columns_of(rows)

    def problems(self, columns: Array, bounds: Array) -> Problems:
        return {
            f"has {axis}2 < {axis}1; are its last three numbers sizes?": columns[i + 3] < columns[i]
            for i, axis in enumerate("xyz")
        }


@implements(write_shape, Cuboids)
def _project(shapes: Cuboids, row: int, values: Array) -> None:
    box, bounds, depths, w = values[row], shapes.bounds[row], shapes.depths[row], shapes.depth_axis
    u, v = (1 if w == 0 else 0), (1 if w == 2 else 2)
    largest, good, volume = largest_3d(shapes.bounds), True, values.dtype.type(1)
    for axis in range(3):
        low, high = box[axis], box[axis + 3]
        good &= (-largest <= low) & (low <= high) & (high <= largest)
        volume *= high - low
    # A box without volume gets a projection without area.
    bounds[0], bounds[2] = box[u], box[u + 3 if volume else u]
    bounds[1], bounds[3] = box[v] if good else math.nan, box[v + 3]
    depths[0], depths[1], depths[2] = box[w], volume, box[w + 3]


@inlined
def largest_3d(bounds: Array) -> float:
    return _LARGEST_32 if bounds.itemsize == 4 else _LARGEST_64


@Kernel
def _choose_layers(boxes: Array, any_plane: bool) -> tuple[int, float]:
    """The depth axis, and the spatial hash's layers for each unit of it."""
    axis = _least_separating_axis(boxes) if any_plane and len(boxes) else 2
    log_depth = 0.0
    for voter in range(_VOTERS if len(boxes) else 0):
        i = voter * len(boxes) // _VOTERS
        log_depth += math.log(boxes[i, axis + 3] - boxes[i, axis] + 1e-100) / _VOTERS
    return axis, math.exp(-log_depth) / _LAYER


@step
def _least_separating_axis(boxes: Array) -> int:
    """The axis along which sampled pairs most often lie closest, measured in their own size."""
    x_votes = y_votes = 0
    for voter in range(1, _VOTERS + 1):
        a, b = voter * 2_654_435_761 % len(boxes), voter * voter * 40_503 % len(boxes)
        closest, choice = math.inf, 2
        for axis in range(3):
            span = max(boxes[a, axis + 3], boxes[b, axis + 3]) - min(boxes[a, axis], boxes[b, axis])
            apart = span / (boxes[a, axis + 3] - boxes[a, axis])
            if apart <= closest:
                closest, choice = apart, axis
        x_votes += choice == 0
        y_votes += choice == 1
    return 0 if 2 * x_votes > _VOTERS else 1 if 2 * y_votes > _VOTERS else 2


@implements(layer_span, Cuboids)
def _layer_span(shapes: Cuboids, row: int) -> tuple[float, float]:
    low, high = shapes.depths[row, 0] * 1.0, shapes.depths[row, 2]
    return (low + high) * shapes.layers_per_unit, (high - low) * shapes.layers_per_unit


@implements(overlap, Cuboids)
def _overlap(
    shapes: Cuboids, a: Block, others: Cuboids, b: Block, wanted: int, floor: float
) -> Vector:
    width, height = extents_shared(a, b)
    projection = maximum(width, 0) * height
    # Each view of two boxes overlaps at least as much as they do. Holding both views to that, just
    # above what the indexes allow for, makes all strategies agree even where volumes underflow.
    least = floor * PROJECTION if shapes.metric == IOU else 0.0
    near = projection > (area_of(a) + area_of(b) - projection) * least
    if bits(near) & wanted == 0:
        return projection - projection

    a_low, a_volume, a_high, _ = gather_columns(shapes.depths, a.rows)
    b_low, b_volume, b_high, _ = gather_columns(others.depths, b.rows)
    depth = minimum(a_high, b_high) - maximum(a_low, b_low)
    near = near & (depth > (maximum(a_high, b_high) - minimum(a_low, b_low)) * least)
    # Always x times y, then times z, so that rounding does not depend on the plane.
    shared = where(
        near, projection * depth if shapes.depth_axis == 2 else width * depth * height, 0
    )
    if shapes.metric == IOU:
        return shared / (a_volume + b_volume - shared)
    return shared / minimum(a_volume, b_volume)
