"""Axis-aligned 3-D boxes. Their bounds are their shadows on one of the three planes.

Two boxes never overlap more than their shadows do, so the 2-D indexes serve them as they are.
"""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.blocks import Block
from boxcull._cpu.compiler import Array, Kernel, implements, step
from boxcull._cpu.lanes import Lanes, bits
from boxcull._cpu.shapes.boxes import area_of, intersection
from boxcull._cpu.shapes.protocol import overlap, take_rows
from boxcull._cpu.shapes.refined import common_size, measure_lanes
from boxcull._formats import LARGEST_COORDINATE_3D
from boxcull._rules import IOU

_VOTERS = 32


class Cuboids(NamedTuple):
    bounds: Array
    sizes: Array
    corners: Array
    metric: int

    @property
    def follows_bounds(self) -> bool:
        return self.metric == IOU

    def take(self, rows: Array | slice) -> "Cuboids":
        return take_rows(self, rows, "bounds", "sizes", "corners")


def cuboids(rows: Array, metric: int, *, any_plane: bool) -> Cuboids:
    """Sets that are measured against each other must share a plane: leave `any_plane` off."""
    count, dtype = len(rows), rows.dtype
    made = Cuboids(
        np.empty((count, 4), dtype), np.empty(count, dtype), np.ascontiguousarray(rows), metric
    )
    _prepare(rows.itemsize, made, any_plane, LARGEST_COORDINATE_3D[rows.itemsize])
    return made


@Kernel
def _prepare(out: Cuboids, any_plane: bool, largest: float) -> None:
    boxes = out.corners
    unseen = _least_telling_axis(boxes) if any_plane and len(boxes) else 2
    u, v = (1 if unseen == 0 else 0), (1 if unseen == 2 else 2)
    for i in range(len(boxes)):
        good = True
        for axis in range(3):
            low, high = boxes[i, axis], boxes[i, axis + 3]
            good &= (-largest <= low) & (low <= high) & (high <= largest)
        size = (
            (boxes[i, 3] - boxes[i, 0]) * (boxes[i, 4] - boxes[i, 1]) * (boxes[i, 5] - boxes[i, 2])
        )
        out.sizes[i] = size
        out.bounds[i, 0], out.bounds[i, 1] = boxes[i, u], boxes[i, v] if good else math.nan
        # A box without volume casts no shadow.
        out.bounds[i, 2], out.bounds[i, 3] = boxes[i, u + 3 if size else u], boxes[i, v + 3]


@step
def _least_telling_axis(boxes: Array) -> int:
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


@implements(overlap, Cuboids)
def _overlap(
    a_set: Cuboids, a: Block, b_set: Cuboids, b: Block, wanted: int, floor: float
) -> Lanes:
    shared = intersection(a, b)
    least = floor * 0.99995 if a_set.metric == IOU else 0.0
    chosen = wanted & bits(shared > (area_of(a) + area_of(b) - shared) * least)
    return measure_lanes(a_set, a, b_set, b, chosen)


@implements(common_size, Cuboids)
def _common_volume(shapes: Cuboids, row: int, others: Cuboids, other_row: int) -> float:
    a, b = shapes.corners, others.corners
    volume = a.dtype.type(1)
    for axis in range(3):
        low = max(a[row, axis], b[other_row, axis])
        volume *= max(min(a[row, axis + 3], b[other_row, axis + 3]), low) - low
    return volume
