"""supervision's `Detections.with_nms` and `with_soft_nms`, on axis-aligned boxes."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from boxcull._inputs.arrays import FLOAT64, Array
from boxcull._integrations.changes import Changes, UnrecognisedError
from boxcull._ops.suppression import nms, soft_nms
from boxcull.compat._lenient import float32_at_or_below


def accelerate(supervision: Any, changes: Changes) -> None:
    """Swaps two kernels in their table of them, so that all their checks and options still run."""
    dispatch = supervision.detection.overlap._dispatch
    *others, boxes = dispatch._OVERLAP_STRATEGIES
    if boxes.name != "box":
        raise UnrecognisedError("its table of overlap strategies has changed")
    method = "supervision.Detections.with_"
    ours = dataclasses.replace(
        boxes,
        nms_kernel=changes.with_fallback(f"{method}nms", _keep_mask, boxes.nms_kernel),
        soft_nms_kernel=changes.with_fallback(f"{method}soft_nms", _decayed, boxes.soft_nms_kernel),
    )
    changes.set(dispatch, "_OVERLAP_STRATEGIES", (*others, ours))


def _keep_mask(
    boxes: Array,
    scores: Array,
    categories: Array | None,
    iou_threshold: float = 0.5,
    overlap_metric: Any = "IOU",
) -> Array | None:
    if not 0 <= iou_threshold <= 1:
        return None
    order, arguments = _in_their_order(boxes, scores, categories, overlap_metric)
    keep = nms(**arguments, iou_threshold=_effective_threshold(float(iou_threshold)))
    mask = np.zeros(len(order), bool)
    mask[order[keep]] = True
    return mask


def _decayed(
    boxes: Array,
    scores: Array,
    categories: Array | None,
    sigma: float = 0.5,
    overlap_metric: Any = "IOU",
) -> Array:
    order, arguments = _in_their_order(boxes, scores, categories, overlap_metric)
    dtype = np.result_type(boxes, scores, FLOAT64 if categories is None else categories, np.float32)
    arguments["scores"] = arguments["scores"].astype(dtype)
    keep, decayed = soft_nms(**arguments, sigma=sigma, score_threshold=None)
    result = np.zeros(len(order), dtype)
    result[order[keep]] = decayed
    return result


def _in_their_order(
    boxes: Array, scores: Array, categories: Array | None, overlap_metric: Any
) -> tuple[Array, dict[str, Any]]:
    """Sorted as they sort, so that even ties fall the same way, and in float64 as they measure."""
    order = scores.argsort()[::-1]
    return order, {
        "boxes": boxes.take(order, axis=0).astype(FLOAT64, copy=False),
        "scores": scores.take(order),
        "labels": None if categories is None else categories.take(order),
        "metric": overlap_metric.value.lower(),
    }


@functools.lru_cache(maxsize=256)
def _effective_threshold(threshold: float) -> float:
    """The largest overlap that does not suppress, once they have rounded it to float32."""
    below = float32_at_or_below(threshold)
    midpoint = (below + float(np.nextafter(np.float32(below), np.float32(2)))) / 2
    return min(midpoint if np.float32(midpoint) == below else math.nextafter(midpoint, 0), 1.0)
