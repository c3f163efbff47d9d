"""What the checks know of a head: a few background anchors, and the first few that pass."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.simd.memory import load_or_zero
from boxcull._cpu.simd.vector import WIDTH, broadcast, maximum, reduce_max
from boxcull._errors import Option
from boxcull._records.decoding.candidates import Candidates
from boxcull._records.decoding.filtering import SAMPLES
from boxcull._records.decoding.heads import CORNERS, LAYOUTS, TASKS

EVIDENCE = 2 * SAMPLES  # Rows.
SURELY_PIXELS = 8  # No score, normalized coordinate or offset from a grid cell is larger.
FAINT = 0.003  # Without objectness, most anchors' best class score is below this.


class Problem(NamedTuple):
    text: str
    guess: str | Option = ""  # Said only if no other options fit.
    layouts: tuple[str, ...] = (*LAYOUTS,)  # Those that would explain it.
    tasks: tuple[str, ...] = (*TASKS,)


@dataclass(slots=True)
class Summary:
    """Enough to pass a usual head at once. Rows whose boxes are all zeros are padding."""

    boxes: int
    inverted: int  # Boxes with a negative size, or none.
    sampled_boxes: int
    classified: int  # Samples whose best class after channel 4 is not faint.
    reach_x: float  # The largest centres.
    reach_y: float
    least_centre: float  # Or 0.
    largest_size: float
    least_extra: float
    most_first_extra: float
    confidence_error: float  # How far from 0.5 the furthest keypoint confidence is.

    @property
    def is_dense(self) -> bool:
        """As a network's own output is. One that was filtered or padded has no background."""
        return self.sampled_boxes >= 0.75 * SAMPLES

    @property
    def has_busy_background(self) -> bool:
        return self.classified > SAMPLES / 2

    @property
    def is_small(self) -> bool:
        return self.reach_x <= SURELY_PIXELS and self.reach_y <= SURELY_PIXELS


def _centred_box(row: Array, is_corners: bool) -> tuple[Any, Any, Any, Any]:
    a, b, c, d = row[0] * 1.0, row[1] * 1.0, row[2] * 1.0, row[3] * 1.0
    return ((a + c) / 2, (b + d) / 2, c - a, d - b) if is_corners else (a, b, c, d)


centred_box = inlined(_centred_box)


def centred_boxes(found: Candidates) -> Array:
    """cx, cy, w, h of each row of the evidence."""
    return np.column_stack(_centred_box(found.rows[:EVIDENCE].T, found.head.boxes == CORNERS))


def summarize(found: Candidates) -> Summary:
    head = found.head
    is_corners = head.boxes == CORNERS
    return Summary(*_summarize(found.rows, is_corners, head.first_extra, head.per_keypoint))


@Kernel
def _summarize(rows: Array, is_corners: bool, first_extra: int, per_keypoint: int) -> Any:
    """The fields of a `Summary`."""
    boxes = inverted = sampled_boxes = classified = 0
    reach_x = reach_y = least_centre = largest_size = 0.0
    least_extra = most_first = confidence_error = 0.0
    for i in range(min(len(rows), EVIDENCE)):
        row = rows[i]
        x, y, width, height = centred_box(row, is_corners)
        if x == y == width == height == 0:
            continue
        boxes += 1
        inverted += width < 0 or height < 0 or width == height == 0
        reach_x, reach_y = max(reach_x, abs(x)), max(reach_y, abs(y))
        least_centre = min(least_centre, min(x, y))
        largest_size = max(largest_size, max(width, height))
        if i < SAMPLES:
            classes, best = row[5:first_extra], broadcast(np.float32(0))
            for start in range(0, len(classes), WIDTH):
                best = maximum(load_or_zero(classes, start), best)
            sampled_boxes += 1
            classified += int(reduce_max(best) > FAINT)
        if first_extra < len(row):
            most_first = max(most_first, row[first_extra])
        if per_keypoint == 0:
            for channel in range(first_extra, len(row)):
                least_extra = min(least_extra, row[channel])
        elif per_keypoint == 3:
            for channel in range(first_extra + 2, len(row), 3):
                confidence_error = max(confidence_error, abs(row[channel] - 0.5))
    counts = boxes, inverted, sampled_boxes, classified
    extents = reach_x, reach_y, least_centre, largest_size
    return *counts, *extents, least_extra, most_first, confidence_error
