"""Whether a head contradicts `input_hw`. A wrong size would move every box.

A head with other levels or anchors than the usual ones must pass, so it is not enough that the
number of anchors is unexpected: the boxes must also show another size.
"""

import functools
import math

import numpy as np

from boxcull._cpu.jit import Array, Kernel
from boxcull._errors import Option
from boxcull._inputs.arrays import FLOAT32, as_numpy
from boxcull._records.decoding import grids
from boxcull._records.decoding.candidates import Candidates
from boxcull._records.decoding.filtering import SAMPLES, sample_places
from boxcull._records.decoding.heads import (
    CLASS_INDEX,
    CORNERS,
    GRID_OFFSETS,
    OBJECTNESS,
    Claim,
    Head,
)
from boxcull._records.decoding.outputs import Output
from boxcull._records.decoding.summary import Problem, Summary, centred_box, centred_boxes
from boxcull._records.letterbox import Size

_FEWEST_ANCHORS = 256  # In a smaller input, one box reaches most cells.
_MOST_STRAYS = 2  # Rows that may contradict the true size.
_FURTHEST = 6  # Cells from an anchor to its box's centre.
_MARGIN = 8  # Pixels by which a box may start beyond the input.
_COMPARED = 256  # Anchors, in each comparison with those below them.
_ALIKE = 0.6  # YOLOX-Nano's `_vertical_change` is 0.3 to 0.55.


def size_fault(output: Output, found: Candidates, claim: Claim, summary: Summary) -> Problem | None:
    head, input_hw = found.head, found.head.input_hw
    if input_hw is None or input_hw == (1, 1):  # That size asks for fractions.
        return None
    if head.scoring == CLASS_INDEX:
        return _outside_fault(found, summary, input_hw)
    if not summary.is_dense or head.anchors <= _FEWEST_ANCHORS:
        return None  # Rows that were padded or filtered are no pyramid.
    if head.boxes == GRID_OFFSETS:
        return _offset_fault(output, head.anchors, input_hw)

    shape, is_corners = (len(output.values), head.anchors), head.boxes == CORNERS
    _, own_cells = _sampled_cells(input_hw, shape, claim.normalized)
    if _first_fit(found.rows, is_corners, own_cells) >= 0:
        return None
    sizes, other_cells = _sampled_cells(None, shape, claim.normalized)
    if (fit := _first_fit(found.rows, is_corners, other_cells)) >= 0:
        # Fractions are the same at every size of one aspect ratio.
        is_alike = math.isclose(sizes[fit][0] * input_hw[1], sizes[fit][1] * input_hw[0])
        return None if claim.normalized and is_alike else _other_size(input_hw, sizes[fit])
    if _count_shows_other_size(head, summary, input_hw, is_possible=len(own_cells) > 0):
        return _fault(f"its {head.anchors} anchors are not those of", input_hw)
    return _outside_fault(found, summary, input_hw)


def _fault(evidence: str, input_hw: Size, hint: str = "check input_hw") -> Problem:
    size = f"{input_hw[0]:g} high and {input_hw[1]:g} wide"
    return Problem(f": {evidence} an input {size}; {hint}", layouts=())


def _other_size(input_hw: Size, true_hw: Size) -> Problem:
    fault = _fault("its anchors are not those of", input_hw, "it fits ")
    return fault._replace(guess=Option("input_hw", true_hw))


# Each box lies at its anchor


@functools.lru_cache(maxsize=256)
def _sampled_cells(
    input_hw: Size | None, shape: tuple[int, int], normalized: bool
) -> tuple[list[Size], Array]:
    """For each grid at that size, or at any: its size, and each sample's cell as cx, cy, w, h."""
    batch, anchors = shape
    possible = grids.grids_at(input_hw, anchors) if input_hw else grids.known_grids(anchors)
    samples = sample_places(batch * anchors) % anchors
    cells = np.empty((len(possible), SAMPLES, 4))
    for grid, out in zip(possible, cells, strict=True):
        (column, row, stride), (height, width) = grid.locate(samples).T, grid.input_hw
        out.T[:] = (column + 0.5) * stride, (row + 0.5) * stride, stride, stride
        if normalized:
            out /= width, height, width, height
    return [grid.input_hw for grid in possible], cells


@Kernel
def _first_fit(rows: Array, is_corners: bool, cells: Array) -> int:
    """The first grid in which the samples' boxes reach their own cells, or -1."""
    for grid in range(len(cells)):
        strays = 0
        for i in range(SAMPLES):
            x, y, width, height = centred_box(rows[i], is_corners)
            cell, half = cells[grid, i], max(abs(width), abs(height)) / 2  # It may be rotated.
            is_near_x = abs(x - cell[0]) <= min(half, _FURTHEST * cell[2]) + cell[2]
            is_near_y = abs(y - cell[1]) <= min(half, _FURTHEST * cell[3]) + cell[3]
            strays += not (is_near_x and is_near_y)
        if strays <= _MOST_STRAYS:
            return grid
    return -1


# In whatever order they come, the boxes spread over the input


def _count_shows_other_size(
    head: Head, summary: Summary, input_hw: Size, *, is_possible: bool
) -> bool:
    """Whether the boxes cover the area that a usual pyramid of so many anchors has.

    An unusual one may have as many at `input_hw`. Then the boxes must also leave most of it empty.
    """
    covered, usual = summary.reach_x * summary.reach_y, grids.cell_counts(input_hw)
    cells = [head.anchors, head.anchors / 3] if head.scoring == OBJECTNESS else [head.anchors]
    if set(cells) & set(usual) or (is_possible and covered > 0.4 * math.prod(input_hw)):
        return False
    # Strides of 8, 16 and 32 give 16 + 4 + 1 cells to each square of 32 pixels.
    areas = [count / 21 * 32**2 for count in cells if count % 21 == 0]
    return any(0.6 * area < covered < 1.1 * area for area in areas)


def _outside_fault(found: Candidates, summary: Summary, input_hw: Size) -> Problem | None:
    height, width = input_hw
    if summary.reach_x <= width + _MARGIN and summary.reach_y <= height + _MARGIN:
        return None
    boxes = centred_boxes(found)
    starts = boxes[:, :2] - abs(boxes[:, 2:]) / 2
    outside = (starts > (width + _MARGIN, height + _MARGIN)).any(axis=1)
    strays = np.unique(found.places[: len(boxes)][outside])  # A sample may also have passed.
    return _fault("its boxes lie outside", input_hw) if len(strays) > _MOST_STRAYS else None


# Offsets do not say where their anchors are, but each is like the one below it


def _offset_fault(output: Output, anchors: int, input_hw: Size) -> Problem | None:
    """An input that is turned, or another of the same area, has as many anchors."""
    xs = output.values[0, : 3 * _COMPARED, 0]
    if xs.dtype is not FLOAT32:
        xs = as_numpy("raw", output.as_real(xs))
    claimed = _vertical_change(xs, math.ceil(input_hw[1] / 8))
    if claimed < _ALIKE:
        return None
    # The narrowest comes first, as anchors two rows apart are somewhat alike too.
    for size in sorted(grids.usual_inputs(anchors), key=lambda size: size[1]):
        if _vertical_change(xs, int(size[1]) // 8) < _ALIKE * claimed:
            return _other_size(input_hw, size)
    return None


@functools.partial(Kernel, strided=True)
def _vertical_change(values: Array, columns: int) -> float:
    """How much values differ from those below them, against those a little to either side.

    It is about 1 unless the rows have that many columns, or if there is too little to tell.
    """
    below = beside = 0.0
    for i in range(min(_COMPARED, len(values) - columns - 3) * (columns > 3)):
        value, under = values[i], i + columns
        below += abs(value - values[under])
        beside += (abs(value - values[under - 3]) + abs(value - values[under + 3])) / 2
    return below / beside if beside > _COMPARED / 10 else 1.0
