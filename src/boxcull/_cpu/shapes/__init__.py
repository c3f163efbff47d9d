"""What the engine knows of a shape: an axis-aligned box around it, and its overlap with another."""

import numpy as np

from boxcull._cpu.compiler import Array
from boxcull._cpu.conversion import convert
from boxcull._cpu.shapes.boxes import Boxes, measured
from boxcull._cpu.shapes.cuboids import cuboids
from boxcull._cpu.shapes.masks import masks
from boxcull._cpu.shapes.polygons import polygons
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._formats import INTERVAL, MASK, UPRIGHT, XYXY, XYZXYZ
from boxcull._rules import IOU


def as_shapes(rows: Array, box_format: int, metric: int, alone: bool = False) -> Shapes:
    """A bad row gets bad bounds, which the kernels notice if that row matters.

    `alone` promises that the shapes will be measured only against each other.
    """
    if box_format in UPRIGHT:
        if box_format != XYXY or not rows.flags.c_contiguous:
            rows, _ = convert(rows, box_format, XYXY)
    elif box_format == INTERVAL:
        rows = _as_boxes_of_height_one(rows)
    elif box_format == XYZXYZ:
        return cuboids(rows, metric, any_plane=alone)
    elif box_format == MASK:
        return masks(rows, metric)
    else:
        return polygons(rows, box_format, metric)
    return Boxes(rows) if metric == IOU else measured(rows, metric)


def _as_boxes_of_height_one(intervals: Array) -> Array:
    boxes = np.ones((len(intervals), 4), intervals.dtype)
    boxes[:, 0], boxes[:, 1], boxes[:, 2] = intervals[:, 0], 0, intervals[:, 1]
    return boxes
