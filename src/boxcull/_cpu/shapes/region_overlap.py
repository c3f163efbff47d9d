"""Overlap for plane shapes that their bounds only enclose: the bounds pick the pairs to measure.

Such shapes have `sizes` and a `metric`, and implement `common_size`.
"""

from typing import Any

from boxcull._cpu.jit import inlined
from boxcull._cpu.shapes.boxes import extents_shared
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.blocks import Block
from boxcull._cpu.simd.vector import Vector, bits, counting_from, lane, minimum, where
from boxcull._margins import INDEX
from boxcull._rules import IOS


def common_size(shapes: Any, row: int, others: Any, other_row: int) -> float:
    """The area that two shapes share."""
    raise NotImplementedError("only compiled code can call this")


def is_region(shapes: Any) -> bool:
    return hasattr(shapes, "sizes")


def region_overlap(
    shapes: Any, a: Block, others: Any, b: Block, wanted: int, floor: float
) -> Vector:
    """The body of `overlap` for these shapes."""
    width, height = extents_shared(a, b)
    meeting = wanted & bits(minimum(width, height) > 0)
    overlaps = width - width
    while meeting:
        index = trailing_zeros(meeting)
        meeting &= meeting - 1
        row, other_row = lane(a.rows, index), lane(b.rows, index)
        # Two shapes share no more than their bounds do, which settles most pairs.
        most = lane(width, index) / INDEX * lane(height, index)
        if _ratio(shapes, row, others, other_row, most) > floor * INDEX:
            found = pair_overlap(shapes, row, others, other_row)
            overlaps = where(counting_from(0) == index, found, overlaps)
    return overlaps


@inlined
def pair_overlap(shapes: Any, row: int, others: Any, other_row: int) -> float:
    return _ratio(shapes, row, others, other_row, common_size(shapes, row, others, other_row))


@inlined
def _ratio(shapes: Any, row: int, others: Any, other_row: int, shared: float) -> float:
    size, other_size = shapes.sizes[row], others.sizes[other_row]
    smaller = min(size, other_size)
    shared = min(shared, smaller)
    return shared / (smaller if shapes.metric == IOS else size + other_size - shared)
