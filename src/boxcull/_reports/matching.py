"""Which detection found which object, by COCO's rule.

hotcoco knows the rule too, but it measures every pair in an image, which a large scene cannot
afford without COCO's cap on detections. Here only the pairs that overlap are ever seen.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from boxcull import _cpu
from boxcull._calls.grouping import in_groups
from boxcull._formats import XYWH, XYXY, recast
from boxcull._inputs.arrays import Array
from boxcull._reports.alignment import Found, Objects
from boxcull._rules import IOS

NO_MATCH = -1
COCO_CAP = 100
_EXACT = 1 - 1e-10  # What COCO asks for in place of an IoU of 1, which rounding could deny.


class Pairs(NamedTuple):
    """Detections and the objects that they could match, in the order in which they get to ask."""

    rows: Array
    objects: Array
    overlaps: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Matching:
    """Each detection's fate, and each object's. `evaluate` describes the fields."""

    is_true: Array
    is_false: Array
    is_ignored: Array
    match: Array
    overlap: Array
    is_missed: Array


def match(
    found: Found, objects: Objects, iou_threshold: float, score_threshold: float | None = None
) -> Matching:
    passes = found.passes(score_threshold)
    judged = passes & found.is_listed
    pairs = rival_pairs(found, objects, judged, iou_threshold)
    rows, matched, overlaps = settle(pairs, objects.iscrowd, iou_threshold)

    partner, overlap = np.full(len(passes), NO_MATCH), np.zeros(len(passes))
    partner[rows], overlap[rows] = matched, overlaps
    is_true, is_missed = np.zeros(len(passes), bool), ~objects.iscrowd
    is_true[rows], is_missed[matched] = ~objects.iscrowd[matched], False
    is_false = judged & (partner == NO_MATCH)
    return Matching(is_true, is_false, passes & ~is_true & ~is_false, partner, overlap, is_missed)


def rival_pairs(found: Found, objects: Objects, among: Array, least_overlap: float) -> Pairs:
    """The pairs of one label and image that overlap by `least_overlap`, and perhaps some others."""
    rows, count = np.flatnonzero(among), len(objects.boxes)
    ids = [np.r_[objects.labels, found.labels[rows]], np.r_[objects.images, found.images[rows]]]
    order, stops = in_groups(count + len(rows), ids)
    boxes = np.vstack([objects.boxes, found.boxes[rows]])[order]
    shapes = _cpu.as_shapes(np.stack(recast(XYWH, XYXY, *boxes.T), axis=1), XYXY, IOS)
    # Neither of COCO's measures exceeds the intersection over the smaller box, but for rounding.
    askers, others, _ = _cpu.close_pairs(shapes, stops, order < count, least_overlap * 0.999)
    askers, others = order[askers], order[others]
    things, rows = askers[others >= count], rows[others[others >= count] - count]

    in_crowd = objects.iscrowd[things]
    overlaps = _coco_overlaps(found.boxes[rows], objects.boxes[things], in_crowd)
    # The better score asks first. It prefers an object to a crowd, then the closer, then the later.
    turns = np.lexsort((-things, -overlaps, in_crowd, rows, -found.scores[rows]))
    return Pairs(rows[turns], things[turns], overlaps[turns])


def settle(pairs: Pairs, iscrowd: Array, iou_threshold: float) -> Pairs:
    """The pairs that match. An object is matched once, and a crowd any number of times."""
    close = np.flatnonzero(pairs.overlaps >= min(iou_threshold, _EXACT))
    things = pairs.objects[close]
    asks = close.tolist(), pairs.rows[close].tolist(), things.tolist(), iscrowd[things].tolist()
    granted, taken, served = [], set(), None
    for pair, row, thing, is_crowd in zip(*asks, strict=True):
        if row != served and (is_crowd or thing not in taken):
            granted.append(pair)
            taken.add(thing)
            served = row
    kept = np.array(granted, np.int64)
    return Pairs(*(column[kept] for column in pairs))


def _coco_overlaps(boxes: Array, true_boxes: Array, in_crowd: Array) -> Array:
    """IoU, or the share of a box inside a crowd, in COCO's own steps so that ties fall alike."""
    (start, size), (true_start, true_size) = np.hsplit(boxes, 2), np.hsplit(true_boxes, 2)
    sides = np.minimum(start + size, true_start + true_size) - np.maximum(start, true_start)
    common, area, true_area = (s[:, 0] * s[:, 1] for s in (sides, size, true_size))
    overlaps: Array = common / np.where(in_crowd, area, area + true_area - common)
    return overlaps
