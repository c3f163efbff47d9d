"""OpenCV's rule for rotated boxes: one that lies inside another overlaps it by 1."""

import numpy as np

import boxcull
from boxcull import _cpu
from boxcull._formats import ROTATED_DEG
from boxcull._inputs.arrays import Array
from boxcull._rules import IOS
from boxcull.compat import _lenient

_NEARLY_ALL = 0.999


def overlaps(box: Array, others: Array) -> Array:
    """Of one (1, 5) box with each of the others."""
    found = boxcull.iou(box, others, box_format="rotated_deg")[0]
    meeting = found.nonzero()[0]
    found[meeting[_nested(box, others[meeting])]] = 1
    return np.asarray(found)


def nms(boxes: Array, scores: Array, threshold: float, floor: float) -> Array:
    """Suppress by IoU, bar the boxes that nest with a better kept one, and repeat until it settles.

    A box's fate hangs only on better boxes, so each round is right further down the ranking than
    the last. Two or three are usual.
    """
    keep: Array = _lenient.nms(boxes, scores, threshold, None, "rotated_deg", floor)
    if len(keep) < 2 or threshold >= 1:
        return keep
    rows = (scores > floor).nonzero()[0]
    if len(rows) < len(scores):
        boxes, scores, keep = boxes[rows], scores[rows], rows.searchsorted(keep)
    shapes, stops = _cpu.as_shapes(boxes, ROTATED_DEG, IOS), np.array([len(rows)])
    barred = np.zeros(len(rows), bool)
    while True:
        is_kept = np.zeros(len(rows), bool)
        is_kept[keep] = True
        kept, other, _ = _cpu.close_pairs(shapes, stops, is_kept, _NEARLY_ALL)
        before, barred = barred, np.zeros(len(rows), bool)
        if len(kept):
            own, rival = scores[kept], scores[other]
            is_better = np.where(kept < other, own >= rival, own > rival)
            barred[other[is_better & _nested(boxes[kept], boxes[other])]] = True
        if not (barred != before)[is_kept | before].any():
            return rows[keep]
        allowed = (~barred).nonzero()[0]
        keep = allowed[
            _lenient.nms(boxes[allowed], scores[allowed], threshold, None, "rotated_deg")
        ]


def _nested(a: Array, b: Array) -> Array:
    """Row by row, whether one lies inside the other without touching its edges."""
    is_a_smaller = (a[:, 2] * a[:, 3] < b[:, 2] * b[:, 3])[:, None]
    x, y, width, height, angle = np.where(is_a_smaller, a, b).T.astype(np.float64)
    outer_x, outer_y, outer_width, outer_height, outer_angle = np.where(is_a_smaller, b, a).T
    # As complex numbers, in the outer box's own frame.
    offset = 2 * (x - outer_x + 1j * (y - outer_y)) * np.exp(-1j * np.deg2rad(outer_angle))
    turn = np.deg2rad(angle - outer_angle)
    cos, sin = abs(np.cos(turn)), abs(np.sin(turn))
    fits_along = abs(offset.real) + width * cos + height * sin < outer_width
    return np.asarray(fits_along & (abs(offset.imag) + width * sin + height * cos < outer_height))
