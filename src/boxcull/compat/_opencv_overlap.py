"""Polygons under OpenCV's rule: IoU, but 1 where one lies inside the other without touching it."""

from typing import NamedTuple

from boxcull._cpu.jit import Array, implements
from boxcull._cpu.shapes.boxes import extents_shared
from boxcull._cpu.shapes.protocol import overlap
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.blocks import Block
from boxcull._cpu.simd.vector import Vector, bits, counting_from, lane, minimum, where
from boxcull._shapes.convex import Polygons, lies_inside


class Nesting(NamedTuple):
    bounds: Array
    polygons: Polygons

    @property
    def follows_bounds(self) -> bool:
        return False

    def take(self, rows: Array | slice) -> "Nesting":
        return nesting(self.polygons.take(rows))


def nesting(polygons: Polygons) -> Nesting:
    return Nesting(polygons.bounds, polygons)


@implements(overlap, Nesting)
def _iou_or_one(
    shapes: Nesting, a: Block, others: Nesting, b: Block, wanted: int, floor: float
) -> Vector:
    overlaps = overlap(shapes.polygons, a, others.polygons, b, wanted, floor)
    width, height = extents_shared(a, b)
    meeting = wanted & bits(minimum(width, height) > 0)
    while meeting:
        index = trailing_zeros(meeting)
        meeting &= meeting - 1
        own, other = (shapes.polygons, lane(a.rows, index)), (others.polygons, lane(b.rows, index))
        if lies_inside(*own, *other) or lies_inside(*other, *own):
            overlaps = where(counting_from(0) == index, 1, overlaps)
    return overlaps
