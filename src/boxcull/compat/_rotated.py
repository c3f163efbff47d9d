"""OpenCV's rotated boxes, of which one that lies inside another overlaps it by 1."""

from typing import Any

import numpy as np

from boxcull import _cpu
from boxcull._cpu.shapes.nesting import Nesting, nesting
from boxcull._cpu.shapes.polygons import polygons
from boxcull._formats import ROTATED_DEG
from boxcull._inputs.arrays import FLOAT32, Array, ArrayLike, check_one_per_box
from boxcull._inputs.boxes import as_boxes
from boxcull._inputs.faults import raise_for_boxes, raise_for_scores
from boxcull._inputs.options import NO_LIMIT
from boxcull._inputs.scores import lowest_passing
from boxcull._rules import IOU, Hard
from boxcull.compat import _lenient

_LARGEST = np.finfo(FLOAT32).max


def as_rows(bboxes: ArrayLike) -> Array:
    if not hasattr(bboxes, "shape") or bboxes.dtype == object:
        bboxes = list(map(_five_numbers, bboxes))
    return as_boxes("bboxes", bboxes, ROTATED_DEG).astype(FLOAT32, copy=False)


def _five_numbers(box: Any) -> Any:
    if hasattr(box, "center"):
        return (*box.center, *box.size, box.angle)
    return (*box[0], *box[1], box[2]) if len(box) == 3 else box


def _as_shapes(rows: Array) -> Nesting:
    return nesting(polygons(rows, ROTATED_DEG, IOU))


def nms(rows: Array, scores: Array, threshold: float, floor: float) -> Array:
    """Tries the input as it is, so that only the rare call pays for mending it."""
    check_one_per_box("scores", scores, len(rows))
    rule, rest = Hard(threshold), (None, None, lowest_passing(floor, FLOAT32), NO_LIMIT)
    result = _cpu.suppress(rule, _as_shapes(rows), scores, *rest)
    if result is None:
        finite = scores.clip(-_LARGEST, _LARGEST)
        raise_for_scores(finite, name="scores", negative_is_bad=False)
        result = _cpu.suppress(rule, checked(rows, finite > floor), finite, *rest)
    assert result is not None
    return result[0]


def checked(rows: Array, among: Array) -> Nesting:
    """Flipped boxes lose their area. Raises for any other bad one `among` those that matter."""
    rows = _lenient.unflipped("bboxes", rows, "rotated_deg")
    shapes = _as_shapes(rows)
    raise_for_boxes("bboxes", rows, ROTATED_DEG, shapes.bounds, among)
    return shapes


def overlaps(shapes: Nesting, one: Array, others: Array) -> Array:
    """Of one row with each of the others, all `checked`."""
    matrix = _cpu.overlaps(shapes.take(one), shapes.take(others), IOU, paired=False)
    assert matrix is not None
    return np.asarray(matrix[0])
