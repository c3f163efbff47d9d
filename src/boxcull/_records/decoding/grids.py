"""Feature pyramids: how many anchors an input has, and where each lies."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from boxcull._inputs.arrays import Array
from boxcull._records.letterbox import Size

_USUAL_STRIDES = (8, 16, 32), (8, 16, 32, 64)
_KNOWN_STRIDES = *_USUAL_STRIDES, (4, 8, 16, 32), (16, 32)  # Also the "P2" and "tiny" models.
_EVERY_STRIDE = 4, 8, 16, 32, 64, 128
_MOST_PER_CELL = 9
_LONGEST = 10  # The aspect ratio of an input that is looked for.


class Grid(NamedTuple):
    """Anchors are listed by level, then by their place in a cell, then by row and column."""

    input_hw: Size
    strides: tuple[int, ...]
    per_cell: int

    def locate(self, anchors: Array) -> Array:
        """(N, 3): the column, row and stride of each of those anchors."""
        rows, columns = np.transpose([_level(self.input_hw, stride) for stride in self.strides])
        starts = np.cumsum([0, *(rows * columns * self.per_cell)])
        level = starts.searchsorted(anchors, "right") - 1
        row, column = divmod(anchors - starts[level], columns[level])
        return np.column_stack([column, row % rows[level], np.take(self.strides, level)])


def grids_at(input_hw: Size, anchors: int) -> list[Grid]:
    """Every pyramid, however unusual, that has so many anchors at that size."""
    found = []
    for levels in range(1, len(_EVERY_STRIDE) + 1):
        for strides in itertools.combinations(_EVERY_STRIDE, levels):
            per_cell, rest = divmod(anchors, _cell_count(input_hw, strides))
            if not rest and per_cell <= _MOST_PER_CELL:
                found.append(Grid(input_hw, strides, per_cell))
    return found


def known_grids(anchors: int) -> list[Grid]:
    """The published pyramids at every size that gives so many anchors, the usual ones first."""
    found = []
    for strides, per_cell in itertools.product(_KNOWN_STRIDES, (1, 3)):
        side = strides[-1]
        squares, spare = divmod(anchors, per_cell * _cell_count((side, side), strides))
        for rows in range(1, 0 if spare else squares + 1):
            columns, rest = divmod(squares, rows)
            if not rest and max(rows / columns, columns / rows) <= _LONGEST:
                found.append(Grid((rows * side, columns * side), strides, per_cell))
    return found


@functools.lru_cache(maxsize=16)
def usual_inputs(anchors: int) -> list[Size]:
    """The sizes at which a usual pyramid has so many cells."""
    return [grid.input_hw for grid in known_grids(anchors) if anchors in cell_counts(grid.input_hw)]


@functools.lru_cache(maxsize=16)
def yolox_cells(input_hw: Size, anchors: int) -> Array:
    """`Grid.locate` of all its anchors."""
    strides = _USUAL_STRIDES[cell_counts(input_hw).index(anchors)]
    return Grid(input_hw, strides, 1).locate(np.arange(anchors)).astype(np.float32)


def square_input(anchors: int) -> Size:
    side = 32 * math.isqrt(anchors // 21)
    return side, side


def is_anchor_count(count: int) -> bool:
    """Three levels of a feature pyramid have 16 + 4 + 1 cells for each of the coarsest's."""
    return count % 21 == 0 or count % 85 == 0


def cell_counts(input_hw: Size) -> list[int]:
    """For the usual pyramids, of three levels and of four."""
    return [_cell_count(input_hw, strides) for strides in _USUAL_STRIDES]


def _cell_count(input_hw: Size, strides: tuple[int, ...]) -> int:
    return sum(math.prod(_level(input_hw, stride)) for stride in strides)


def _level(input_hw: Size, stride: int) -> tuple[int, int]:
    return math.ceil(input_hw[0] / stride), math.ceil(input_hw[1] / stride)
