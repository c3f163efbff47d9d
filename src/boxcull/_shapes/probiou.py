"""ProbIoU (Llerena et al., 2021): one less the Hellinger distance between two Gaussians.

Each rotated box stands for the Gaussian with its mean and covariance.
"""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, implements
from boxcull._cpu.shapes.protocol import overlap, take_rows, write_shape, write_shapes, write_span
from boxcull._cpu.shapes.region_overlap import measure, pair_by_pair
from boxcull._rounding_margins import INDEX

_LEAST_COEFFICIENT = 2.0**-55  # Below this Bhattacharyya coefficient, ProbIoU rounds to 0.


class Gaussians(NamedTuple):
    bounds: Array
    boxes: Array  # cx, cy, w, h, and the cosine and sine of the angle.
    angle_unit: float
    farthest: float  # The Bhattacharyya distance beyond which no overlap matters.

    def take(self, rows: Array | slice) -> "Gaussians":
        return take_rows(self, rows, "bounds", "boxes")


def gaussians(rows: Array, angle_unit: float, threshold: float) -> Gaussians:
    least, count = threshold * INDEX, len(rows)
    farthest = -math.log(max(least * (2 - least) - _LEAST_COEFFICIENT * 8, _LEAST_COEFFICIENT))
    made = Gaussians(np.empty((count, 4), rows.dtype), np.empty((count, 6)), angle_unit, farthest)
    write_shapes(made, np.ascontiguousarray(rows))
    return made


@implements(write_shape, Gaussians)
def _write_gaussian(shapes: Gaussians, row: int, values: Array) -> None:
    box, angle = shapes.boxes[row], values[row, 4] * shapes.angle_unit
    for column in range(4):
        box[column] = values[row, column]
    width, height, cos, sin = box[2], box[3], math.cos(angle), math.sin(angle)
    box[4], box[5] = cos, sin
    for axis in range(2):
        # The distance is at least dx² / 4(σ₁² + σ₂²), and a box's variance is its side² / 12.
        half = math.sqrt(((width * cos) ** 2 + (height * sin) ** 2) * shapes.farthest / 3)
        half = half if width >= 0 and height >= 0 else math.nan
        write_span(shapes.bounds, row, axis, box[axis], -half, half)
        cos, sin = sin, cos


implements(overlap, Gaussians)(pair_by_pair)


@implements(measure, Gaussians)
def _probiou(
    shapes: Gaussians, row: int, others: Gaussians, other_row: int, floor: float, most: float
) -> float:
    """Written as sums of squares along the boxes' own axes, so that slivers lose no digits."""
    a, b = shapes.boxes[row], others.boxes[other_row]
    unit = 1 / max(a[2], a[3], b[2], b[3])  # Fourth powers of these cannot overflow.
    dx, dy = (b[0] - a[0]) * unit, (b[1] - a[1]) * unit
    w1, h1, w2, h2 = a[2] * unit, a[3] * unit, b[2] * unit, b[3] * unit
    cos, sin = a[4] * b[4] + a[5] * b[5], a[4] * b[5] - a[5] * b[4]
    # The determinant of the summed covariances is `matched`, plus what makes the boxes differ.
    matched = 4 * (w1 * h1) * (w2 * h2)
    determinant = matched + (
        (w1 * h1 - w2 * h2) ** 2
        + ((w1 * h2 - w2 * h1) * cos) ** 2
        + ((w1 * w2 - h1 * h2) * sin) ** 2
    )
    spread = (h1 * (dx * a[4] + dy * a[5])) ** 2 + (w1 * (dy * a[4] - dx * a[5])) ** 2
    spread += (h2 * (dx * b[4] + dy * b[5])) ** 2 + (w2 * (dy * b[4] - dx * b[5])) ** 2
    distance = 3 * spread / determinant
    if not (distance < shapes.farthest and matched > 0):
        return 0.0
    return 1 - math.sqrt(1 - math.sqrt(matched / determinant) * math.exp(-distance))
