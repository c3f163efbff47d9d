"""Which detection found which object, by COCO's rule.

hotcoco knows the rule too, but it measures every pair in an image, which a large scene cannot
afford without COCO's cap on detections. Here only the pairs that overlap are ever seen.
"""

import dataclasses

import numpy as np

from boxcull._evaluation.alignment import Found, Objects
from boxcull._evaluation.coco_matching import NO_MATCH, Claims, claim
from boxcull._inputs.arrays import Array, ArrayLike
from boxcull._ops.grouping import in_groups

COCO_CAP = 100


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
    (partner,), (overlap,), _ = claims(found, objects, judged, [iou_threshold])
    rows = np.flatnonzero(partner != NO_MATCH)
    is_true, is_missed = np.zeros(len(passes), bool), ~objects.iscrowd
    is_true[rows], is_missed[partner[rows]] = ~objects.iscrowd[partner[rows]], False
    is_false = judged & (partner == NO_MATCH)
    return Matching(is_true, is_false, passes & ~is_true & ~is_false, partner, overlap, is_missed)


def claims(found: Found, objects: Objects, among: Array, iou_thresholds: ArrayLike) -> Claims:
    """With a column for each detection. Only those `among` the mask take part."""
    count = len(objects.boxes)
    order, stops = in_groups(
        count + len(among),
        [np.r_[objects.labels, found.labels], np.r_[objects.images, found.images]],
        np.r_[np.full(count, np.inf), found.scores],
        np.r_[np.ones(count, bool), among],
    )
    boxes = np.vstack([objects.boxes, found.boxes]).take(order, axis=0)
    is_crowd = np.r_[objects.iscrowd, np.zeros(len(among), bool)][order]
    partners, overlaps, closest = claim(boxes, order < count, is_crowd, stops, iou_thresholds)

    def by_detection(values: Array, otherwise: float) -> Array:
        placed = np.full((*values.shape[:-1], count + len(among)), otherwise, values.dtype)
        placed[..., order] = values
        return placed[..., count:]

    things = np.where(partners == NO_MATCH, NO_MATCH, order[partners])
    return Claims(
        by_detection(things, NO_MATCH), by_detection(overlaps, 0), by_detection(closest, 0)
    )
