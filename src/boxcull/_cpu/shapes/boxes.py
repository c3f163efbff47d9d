"""Axis-aligned boxes under the five metrics."""

import math
from typing import Any, NamedTuple, cast

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from boxcull._cpu.jit import Array, implements, inlined
from boxcull._cpu.shapes.protocol import Fields, Shapes, layer_span, overlap, take_rows
from boxcull._cpu.simd.blocks import Block
from boxcull._cpu.simd.vector import WIDTH, Vector, lane, maximum, minimum, with_lane
from boxcull._rules import DIOU, GIOU, IOS


class Boxes(NamedTuple):
    """Boxes under plain IoU: a kind of its own, so that the common call compiles nothing else."""

    bounds: Array

    @property
    def follows_bounds(self) -> bool:
        return True

    def take(self, rows: Array | slice) -> "Boxes":
        return take_rows(self, rows, "bounds")


class MeasuredBoxes(NamedTuple):
    """Boxes under one of the other metrics."""

    bounds: Array
    angles: Array  # (N, 1): those of the diagonals. Only CIoU reads them.
    metric: int

    @property
    def follows_bounds(self) -> bool:
        return self.metric != IOS

    def take(self, rows: Array | slice) -> "MeasuredBoxes":
        return take_rows(self, rows, "bounds", "angles")


def diagonal_angles(corners: Array) -> Array:
    with np.errstate(all="ignore"):  # The engine reports bad rows.
        sides = corners[:, 2:] - corners[:, :2] + 0.0
        # In float64, so that the result does not hang on a library's float32 shortcuts.
        angles: Array = np.arctan2(sides[:, :1], sides[:, 1:], dtype=np.float64)
    return angles.astype(corners.dtype)


def as_shapes(fields: Fields) -> Shapes:
    """The named tuple that `fields` is, or that it stands for."""
    if type(fields) is not tuple:
        return cast(Shapes, fields)
    return Boxes(*fields) if len(fields) == 1 else MeasuredBoxes(*fields)


@intrinsic
def is_plain(_: Any, shapes: Any) -> Any:
    """Whether the shapes are `Boxes`: a constant that LLVM folds."""
    answer = shapes.instance_class is Boxes
    return types.boolean(shapes), lambda context, *_: context.get_constant(types.boolean, answer)


@inlined
def area_of(boxes: Block) -> Vector:
    return (boxes.x2 - boxes.x1) * (boxes.y2 - boxes.y1)


@inlined
def extents_shared(a: Block, b: Block) -> tuple[Vector, Vector]:
    """The width and height of the intersection; negative along an axis where there is a gap."""
    return minimum(a.x2, b.x2) - maximum(a.x1, b.x1), minimum(a.y2, b.y2) - maximum(a.y1, b.y1)


@inlined
def intersection(a: Block, b: Block) -> Vector:
    """Where the boxes lie apart this is 0 or negative: for most uses one clamp is enough."""
    width, height = extents_shared(a, b)
    return maximum(width, 0) * height


@inlined
def iou_of(a: Block, b: Block) -> Vector:
    """Negative or NaN, as well as 0, where the boxes share no area."""
    shared = intersection(a, b)
    return shared / (area_of(a) + area_of(b) - shared)


@implements(layer_span, Boxes)
@implements(layer_span, MeasuredBoxes)
def _flat(shapes: Shapes, row: int) -> tuple[float, float]:
    return 0.0, 0.0


@implements(overlap, Boxes)
def _iou(shapes: Boxes, a: Block, others: Boxes, b: Block, wanted: int, floor: float) -> Vector:
    return iou_of(a, b)


@implements(overlap, MeasuredBoxes)
def _other_metric(
    shapes: MeasuredBoxes, a: Block, others: MeasuredBoxes, b: Block, wanted: int, floor: float
) -> Vector:
    shared, area_a, area_b = maximum(intersection(a, b), 0), area_of(a), area_of(b)
    if shapes.metric == IOS:
        return _ratio(shared, minimum(area_a, area_b))

    union = area_a + area_b - shared
    iou = _ratio(shared, union)
    hull_width = maximum(a.x2, b.x2) - minimum(a.x1, b.x1)
    hull_height = maximum(a.y2, b.y2) - minimum(a.y1, b.y1)
    if shapes.metric == GIOU:
        hull = hull_width * hull_height
        return iou - _ratio(hull - union, hull)

    dx = ((a.x1 - b.x1) + (a.x2 - b.x2)) * 0.5
    dy = ((a.y1 - b.y1) + (a.y2 - b.y2)) * 0.5
    diou = iou - _ratio(dx * dx + dy * dy, hull_width * hull_width + hull_height * hull_height)
    if shapes.metric == DIOU:
        return diou

    turn = dx
    for i in range(WIDTH):
        ours, theirs = shapes.angles[lane(a.rows, i), 0], others.angles[lane(b.rows, i), 0]
        turn = with_lane(turn, i, ours - theirs)
    mismatch = turn * turn * (4 / math.pi**2)
    return diou - _ratio(mismatch, 1 - iou + mismatch) * mismatch


@inlined
def _ratio(part: Vector, whole: Vector) -> Vector:
    """A share that is never negative, and 0 for 0 / 0."""
    return maximum(part / whole, 0)
