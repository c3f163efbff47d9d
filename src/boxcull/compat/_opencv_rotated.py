"""OpenCV's rotated boxes, of which one that lies inside another overlaps it by 1."""

import math
from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu import batches, pairwise
from boxcull._cpu.engine import Result, prepare
from boxcull._cpu.jit import implements
from boxcull._cpu.shapes.boxes import extents_shared
from boxcull._cpu.shapes.protocol import overlap
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.blocks import Block
from boxcull._cpu.simd.vector import Vector, bits, counting_from, lane, minimum, where
from boxcull._inputs.arrays import FLOAT32, Array, ArrayLike, check_one_per_box
from boxcull._inputs.bad_rows import raise_for_scores
from boxcull._inputs.options import NO_LIMIT
from boxcull._inputs.scores import lowest_passing
from boxcull._rules import IOU, Hard
from boxcull._shapes import FORMATS
from boxcull._shapes.rotated_overlap import Quads, lies_inside, quads
from boxcull.compat import _lenient

_FORMAT = FORMATS["rotated_deg"]
_LARGEST = np.finfo(FLOAT32).max


class OpenCVQuads(NamedTuple):
    """Quads that overlap by their IoU, or by 1 if one lies strictly inside the other."""

    bounds: Array
    quads: Quads

    def take(self, rows: Array | slice) -> "OpenCVQuads":
        taken = self.quads.take(rows)
        return OpenCVQuads(taken.bounds, taken)


@implements(overlap, OpenCVQuads)
def _iou_or_one(
    shapes: OpenCVQuads,
    a: Block,
    others: OpenCVQuads,
    b: Block,
    wanted: int,
    threshold: float,
) -> Vector:
    overlaps = overlap(shapes.quads, a, others.quads, b, wanted, threshold)
    width, height = extents_shared(a, b)
    meeting = wanted & bits(minimum(width, height) > 0)
    while meeting:
        index = trailing_zeros(meeting)
        meeting &= meeting - 1
        own, other = (shapes.quads, lane(a.rows, index)), (others.quads, lane(b.rows, index))
        if lies_inside(*own, *other) or lies_inside(*other, *own):
            overlaps = where(counting_from(0) == index, 1, overlaps)
    return overlaps


def as_rows(bboxes: ArrayLike) -> Array:
    if not hasattr(bboxes, "shape") or bboxes.dtype == object:
        bboxes = list(map(_five_numbers, bboxes))
    return np.asarray(_FORMAT.read("bboxes", bboxes), FLOAT32)


def _five_numbers(box: Any) -> Any:
    if hasattr(box, "center"):
        return (*box.center, *box.size, box.angle)
    return (*box[0], *box[1], box[2]) if len(box) == 3 else box


def _as_shapes(rows: Array) -> OpenCVQuads:
    shapes = quads(rows, math.pi / 180, IOU)
    return OpenCVQuads(shapes.bounds, shapes)


def nms(rows: Array, scores: Array, threshold: float, score_threshold: float) -> Array:
    """Tries the input as it is, so that only the rare call pays to repair it."""
    check_one_per_box("scores", scores, len(rows))

    def suppress(shapes: OpenCVQuads, scores: Array) -> Result:
        engine, score_type = prepare(Hard(threshold), shapes, scores)
        scores, lowest = (
            np.ascontiguousarray(scores, score_type),
            lowest_passing(score_threshold, FLOAT32),
        )
        return batches.suppress(engine, shapes, scores, None, None, lowest, NO_LIMIT)

    result = suppress(_as_shapes(rows), scores)
    if result is None:
        finite = scores.clip(-_LARGEST, _LARGEST)
        raise_for_scores(finite, name="scores", negative_is_bad=False)
        result = suppress(checked(rows, finite > score_threshold), finite)
    assert result is not None
    return result[0]


def checked(rows: Array, among: Array) -> OpenCVQuads:
    """Flipped boxes lose their area. Raises for any other bad one `among` those that matter."""
    rows = _lenient.unflipped("bboxes", rows, "rotated_deg")
    shapes = _as_shapes(rows)
    _FORMAT.raise_for_bad_row("bboxes", rows, shapes.bounds, among)
    return shapes


def overlaps(shapes: OpenCVQuads, one: Array, others: Array) -> Array:
    """Of one row with each of the others, all `checked`."""
    matrix = pairwise.overlaps(shapes.take(one), shapes.take(others), IOU, paired=False)
    assert matrix is not None
    return np.asarray(matrix[0])
