"""Feature pyramids: how many anchors an input has, and where each lies."""

import functools
import math

import numpy as np

from boxcull._inputs.arrays import Array
from boxcull._records.letterbox import Size

_STRIDES = (8, 16, 32), (8, 16, 32, 64)


def square_input(anchors: int) -> Size:
    side = 32 * math.isqrt(anchors // 21)
    return side, side


def is_anchor_count(count: int) -> bool:
    """Three levels of a feature pyramid have 16 + 4 + 1 cells for each of the coarsest's."""
    return count % 21 == 0 or count % 85 == 0


def cell_counts(input_hw: Size) -> list[int]:
    """For a pyramid of three levels, and of four."""
    return [sum(math.prod(_cells(input_hw, stride)) for stride in some) for some in _STRIDES]


@functools.lru_cache(maxsize=16)
def yolox_grid(input_hw: Size, anchors: int) -> Array:
    """(anchors, 3): each anchor's column, row and stride."""
    levels = []
    for stride in _STRIDES[cell_counts(input_hw).index(anchors)]:
        row, column = np.indices(_cells(input_hw, stride)).reshape(2, -1)
        levels.append(np.column_stack([column, row, np.full(len(row), stride)]))
    return np.concatenate(levels, dtype=np.float32)


def _cells(input_hw: Size, stride: int) -> tuple[int, int]:
    return math.ceil(input_hw[0] / stride), math.ceil(input_hw[1] / stride)
