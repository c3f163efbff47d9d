"""Overlap for shapes that their bounds only enclose: the bounds pick the pairs to measure.

Such a shape implements `measure`. A region, which has `sizes` and a `metric` that is a ratio of
them, need only implement `common_size`.
"""

import math
from typing import Any

from boxcull._cpu.jit import implements, inlined
from boxcull._cpu.shapes.boxes import extents_shared
from boxcull._cpu.shapes.protocol import overlap
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.blocks import Block
from boxcull._cpu.simd.vector import Vector, bits, counting_from, lane, minimum, where
from boxcull._rounding_margins import INDEX
from boxcull._rules import IOS


def measure(shapes: Any, row: int, others: Any, other_row: int, floor: float, most: float) -> float:
    """One lane of `overlap`, for a pair whose bounds share the area `most`."""
    raise NotImplementedError("only compiled code can call this")


def common_size(shapes: Any, row: int, others: Any, other_row: int) -> float:
    """The area that two regions share."""
    raise NotImplementedError("only compiled code can call this")


def measure_as_regions(kind: type) -> None:
    implements(overlap, kind)(pair_by_pair)
    implements(measure, kind)(measure_regions)


def is_region(shapes: Any) -> bool:
    return hasattr(shapes, "sizes")


def pair_by_pair(shapes: Any, a: Block, others: Any, b: Block, wanted: int, floor: float) -> Vector:
    """A body for `overlap`, which calls `measure` where the bounds meet."""
    width, height = extents_shared(a, b)
    meeting = wanted & bits(minimum(width, height) > 0)
    overlaps = width - width
    while meeting:
        index = trailing_zeros(meeting)
        meeting &= meeting - 1
        most = lane(width, index) / INDEX * lane(height, index)
        found = measure(shapes, lane(a.rows, index), others, lane(b.rows, index), floor, most)
        overlaps = where(counting_from(0) == index, found, overlaps)
    return overlaps


def measure_regions(
    shapes: Any, row: int, others: Any, other_row: int, floor: float, most: float
) -> float:
    """A body for `measure`. Regions share no more than their bounds, which settles most pairs.

    An infinite `most` says that the caller wants every overlap.
    """
    if most == math.inf or ratio(shapes, row, others, other_row, most) > floor * INDEX:
        return ratio(shapes, row, others, other_row, common_size(shapes, row, others, other_row))
    return 0.0


@inlined
def pair_overlap(shapes: Any, row: int, others: Any, other_row: int) -> float:
    return measure(shapes, row, others, other_row, 0.0, math.inf)


@inlined
def ratio(shapes: Any, row: int, others: Any, other_row: int, shared: float) -> float:
    size, other_size = shapes.sizes[row], others.sizes[other_row]
    smaller = min(size, other_size)
    shared = min(shared, smaller)
    return shared / (smaller if shapes.metric == IOS else size + other_size - shared)
