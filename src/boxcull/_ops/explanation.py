"""`explain`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from boxcull._cpu.pairs import close_pairs
from boxcull._inputs.arrays import Array, ArrayLike, as_numpy, first_tensor, to_device_of
from boxcull._inputs.ids import as_group_ids
from boxcull._inputs.scores import as_scores, lowest_passing, precision_of
from boxcull._ops.grouping import in_groups, places_in_image
from boxcull._ops.nms_settings import Settings, of_nms
from boxcull._ops.suppression import nms
from boxcull._rules import METRIC_TITLES

_REASONS = np.array(["low_score", "suppressed", "over_cap", "kept"], object)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What `nms` did with every box. Printed, it is a sentence for each.

    Attributes
    ----------
    keep : what `nms` returns
    reason : N strings
        "kept", "suppressed", "low_score" (not above `score_threshold`) or "over_cap" (it survived,
        but `max_detections` better boxes of its image did too).
    suppressed_by : N indices
        The best surviving box that overlaps this one too much, or -1.
    overlap : N numbers
        The overlap with that box, or 0.
    """

    keep: ArrayLike
    reason: Array
    suppressed_by: ArrayLike
    overlap: ArrayLike
    scores: Array
    settings: Settings

    def sentence(self, index: int, name: Callable[[int], str] = "box {}".format) -> str:
        """What became of one box. `name` says what to call the box at an index."""
        reason, score, settings = self.reason[index], self.scores[index], self.settings
        called = name(index)
        subject = f"{called[:1].upper()}{called[1:]}, with score {score:.6g},"
        if reason == "kept":
            return f"{subject} is kept."
        if reason == "low_score":
            return f"{subject} is not above the score threshold of {settings.score_threshold:g}."
        if reason == "over_cap":
            return f"{subject} survives, but is over the cap of {settings.limit}."
        other, threshold = int(self.suppressed_by[index]), settings.rule.threshold
        overlap = _apart_from(float(self.overlap[index]), threshold)
        return (
            f"{subject} is suppressed by {name(other)}, with score {self.scores[other]:.6g}: "
            f"their {METRIC_TITLES[settings.metric]} of {overlap} is above {threshold:g}."
        )

    def __str__(self) -> str:
        return "\n".join(map(self.sentence, range(len(self.reason))))

    def __repr__(self) -> str:
        counts = {reason: np.count_nonzero(self.reason == reason) for reason in _REASONS[::-1]}
        return f"Explanation({', '.join(f'{reason}={n}' for reason, n in counts.items() if n)})"


def explain(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    labels: ArrayLike | None = None,
    image_ids: ArrayLike | None = None,
    box_format: str = "xyxy",
    metric: str = "iou",
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> Explanation:
    """Say what `nms`, given the same arguments, does with each box and why.

    Returns
    -------
    Explanation
        With `keep`, and for every box its `reason`, `suppressed_by` and `overlap`.

    Examples
    --------
    >>> boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]
    >>> print(explain(boxes, [0.8, 0.9, 0.1], score_threshold=0.25))
    Box 0, with score 0.8, is suppressed by box 1, with score 0.9: their IoU of 0.818 is above 0.5.
    Box 1, with score 0.9, is kept.
    Box 2, with score 0.1, is not above the score threshold of 0.25.
    """
    settings = of_nms(iou_threshold, box_format, metric, score_threshold, max_detections)
    rule, shape_format, metric_code, score_threshold, limit = settings
    rows = shape_format.read("boxes", boxes)
    values = as_scores(scores, len(rows))
    groups = {"labels": labels, "image_ids": image_ids}
    ids = {k: as_group_ids(k, v, len(rows)) for k, v in groups.items() if v is not None}
    options: dict[str, Any] = {"box_format": box_format, "metric": metric, **ids}
    found = nms(rows, scores, rule.threshold, score_threshold=score_threshold, **options)
    survivors = as_numpy("survivors", found)

    images = ids["image_ids"][survivors] if "image_ids" in ids else np.zeros(len(survivors))
    keep = survivors[places_in_image(images) < limit]
    stage = (values >= lowest_passing(score_threshold, precision_of(scores, values))).astype(
        np.uint8
    )
    stage[survivors], stage[keep] = 2, 3

    order, stops = in_groups(len(rows), list(ids.values()), values, among=stage > 0)
    shapes = shape_format.to_shapes(rows, metric_code, rule.threshold).take(order)
    better, worse, overlaps = close_pairs(
        shapes, stops, stage[order] > 1, rule.threshold, first_only=True
    )
    suppressed_by, overlap = np.full(len(rows), -1), np.zeros(len(rows), shapes.bounds.dtype)
    suppressed_by[order[worse]], overlap[order[worse]] = order[better], overlaps

    tensor = first_tensor(boxes, scores)
    return Explanation(
        to_device_of(tensor, keep),
        _REASONS[stage],
        to_device_of(tensor, suppressed_by),
        to_device_of(tensor, overlap),
        values.copy(),
        settings,
    )


def _apart_from(overlap: float, threshold: float) -> str:
    """With three digits, or as many as it takes to show that it is the greater."""
    shown = (f"{overlap:.{digits}g}" for digits in range(3, 18))
    return next((text for text in shown if float(text) > threshold), repr(overlap))
