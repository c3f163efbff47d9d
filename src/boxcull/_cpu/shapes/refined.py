"""Overlap for shapes that their bounds only enclose: the bounds pick the pairs to measure."""

from typing import Any

from boxcull._cpu.bitwise import trailing_zeros
from boxcull._cpu.blocks import Block
from boxcull._cpu.compiler import inlined
from boxcull._cpu.lanes import Lanes, bits, lane, maximum, minimum, with_lane
from boxcull._rules import IOS


def common_size(shapes: Any, row: int, others: Any, other_row: int) -> float:
    """The area or volume that two shapes share."""
    raise NotImplementedError("only compiled code can call this")


@inlined
def measure_lanes(shapes: Any, a: Block, others: Any, b: Block, chosen: int) -> Lanes:
    """The overlap in the chosen lanes, and 0 in the rest. Shapes have `sizes` and a `metric`."""
    overlaps = a.x1 - a.x1
    while chosen:
        index = trailing_zeros(chosen)
        chosen &= chosen - 1
        row, other_row = lane(a.rows, index), lane(b.rows, index)
        size, other_size = shapes.sizes[row], others.sizes[other_row]
        shared = min(common_size(shapes, row, others, other_row), min(size, other_size))
        overlaps = with_lane(overlaps, index, _ratio(shapes.metric, shared, size, other_size))
    return overlaps


def flat_overlap(shapes: Any, a: Block, others: Any, b: Block, wanted: int, floor: float) -> Lanes:
    """`overlap` for plane shapes, which share no more than their bounds do, nor than either has."""
    width = minimum(a.x2, b.x2) - maximum(a.x1, b.x1)
    height = minimum(a.y2, b.y2) - maximum(a.y1, b.y1)
    meeting, chosen = wanted & bits(minimum(width, height) > 0), 0
    while meeting:
        index = trailing_zeros(meeting)
        meeting &= meeting - 1
        size, other_size = shapes.sizes[lane(a.rows, index)], others.sizes[lane(b.rows, index)]
        most = min(1.0001 * lane(width, index) * lane(height, index), min(size, other_size))
        chosen |= (_ratio(shapes.metric, most, size, other_size) > floor * 0.9999) << index
    return measure_lanes(shapes, a, others, b, chosen)


@inlined
def _ratio(metric: int, shared: float, size: float, other_size: float) -> float:
    return shared / (min(size, other_size) if metric == IOS else size + other_size - shared)
