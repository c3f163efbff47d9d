"""What other tools take and `boxcull.nms` refuses: flipped boxes, and thresholds outside [0, 1]."""

import functools
from typing import Any

import numpy as np

import boxcull
from boxcull._errors import InputError
from boxcull._inputs.arrays import Array, ArrayLike, as_floats, first_tensor, to_device_of
from boxcull._shapes import FORMATS


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    labels: ArrayLike | None = None,
    box_format: str = "xyxy",
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> Any:
    """Tries the input as it is, so that only the rare call pays to repair it."""
    try:
        return boxcull.nms(
            boxes,
            scores,
            iou_threshold,
            labels=labels,
            box_format=box_format,
            score_threshold=score_threshold,
            max_detections=max_detections,
        )
    except InputError:
        pass
    rows = unflipped("boxes", boxes, box_format)
    if iou_threshold < 0:  # Every pair overlaps by more, so any one box can stand for all.
        rows[:, :4], rows[:, 4:], iou_threshold = (0, 0, 1, 1), 0, 0.0
    values = as_floats("scores", scores)
    largest = np.finfo(values.dtype).max
    keep = boxcull.nms(
        rows,
        values.clip(-largest, largest),
        min(iou_threshold, 1.0),
        labels=labels,
        box_format=box_format,
        score_threshold=score_threshold,
        max_detections=max_detections,
    )
    return to_device_of(first_tensor(boxes, scores), keep)


@functools.lru_cache(maxsize=256)
def float32_at_or_below(threshold: float) -> float:
    """For tools that compare a float32 IoU with the threshold unrounded, as torchvision does."""
    nearest = np.float32(min(max(threshold, -1), 1))
    return float(np.nextafter(nearest, np.float32(-1)) if float(nearest) > threshold else nearest)


@functools.lru_cache(maxsize=256)
def just_below(threshold: float) -> float:
    """For tools that act at a float32 threshold itself: whatever reaches that is above this."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def unflipped(name: str, boxes: ArrayLike, box_format: str) -> Array:
    """A copy in which flipped boxes have no area, and so overlap nothing."""
    rows: Array = FORMATS[box_format].read(name, boxes).copy()
    ends = rows[:, 2:4]
    # Not an end at minus infinity, which is still to be refused.
    np.maximum(ends, rows[:, :2] if box_format == "xyxy" else 0, out=ends, where=np.isfinite(ends))
    return rows
