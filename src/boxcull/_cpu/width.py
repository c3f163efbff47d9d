"""How many shapes the brute-force loops take at a time."""

from typing import Any

from numba.core import types
from numba.extending import intrinsic

from boxcull._cpu import target
from boxcull._cpu.shapes.boxes import Boxes
from boxcull._cpu.simd.vector import MAX_WIDTH, WIDTH, VectorType, indices


def lane_count(kind: type, itemsize: int) -> int:
    """Plain boxes fill a register; other shapes are written for `WIDTH`."""
    fits = target.vector_bits() // (8 * itemsize)
    return MAX_WIDTH if kind is Boxes and fits >= MAX_WIDTH else WIDTH


@intrinsic
def lanes_for(_: Any, shapes: Any) -> Any:
    """0, 1, 2 and so on, in each lane that these shapes take."""
    width = lane_count(shapes.instance_class, shapes[0].dtype.bitwidth // 8)
    return VectorType(types.uint32, width)(shapes), lambda *_: indices(range(width))
