"""`NMSBoxes`, `NMSBoxesBatched`, `NMSBoxesRotated` and `softNMSBoxes`, as in `cv2.dnn`.

As there, axis-aligned boxes are x, y, width and height in float64, scores and thresholds are
float32, indices are int32, and an empty result is `()`.
"""

import bisect
import functools
from typing import Any, TypeAlias

import numpy as np

import boxcull
from boxcull._errors import InputError
from boxcull._inputs.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    ArrayLike,
    as_floats,
    as_numpy,
    check_one_per_box,
)
from boxcull._inputs.bad_rows import raise_first_problem
from boxcull._inputs.ids import as_group_ids
from boxcull._inputs.options import as_limit, as_number, as_positive, choose
from boxcull.compat import _lenient, _opencv_rotated

__all__ = [
    "SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN",
    "SOFT_NMSMETHOD_SOFTNMS_LINEAR",
    "NMSBoxes",
    "NMSBoxesBatched",
    "NMSBoxesRotated",
    "SoftNMSMethod_SOFTNMS_GAUSSIAN",
    "SoftNMSMethod_SOFTNMS_LINEAR",
    "softNMSBoxes",
]

SOFT_NMSMETHOD_SOFTNMS_LINEAR = SoftNMSMethod_SOFTNMS_LINEAR = 1
SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN = SoftNMSMethod_SOFTNMS_GAUSSIAN = 2

ArrayOrEmpty: TypeAlias = Array | tuple[()]

_DECAYS: dict[Any, str] = {1: "linear", 2: "gaussian"}
_INT32 = np.dtype(np.int32)


def NMSBoxes(
    bboxes: ArrayLike,
    scores: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1.0,
    top_k: int = 0,
) -> ArrayOrEmpty:
    """The indices of the boxes that score above `score_threshold` and survive, best first.

    A positive `top_k` lets only that many of the best boxes take part. An `eta` below 1 multiplies
    `nms_threshold` after each kept box, while that is above 0.5.

    >>> NMSBoxes([[0, 0, 4, 3], [0, 0, 4, 4], [9, 9, 1, 1]], [0.8, 0.9, 0.6], 0.25, 0.5)
    array([1, 2], dtype=int32)
    """
    return NMSBoxesBatched(bboxes, scores, None, score_threshold, nms_threshold, eta, top_k)


def NMSBoxesBatched(
    bboxes: ArrayLike,
    scores: ArrayLike,
    class_ids: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1.0,
    top_k: int = 0,
) -> ArrayOrEmpty:
    """`NMSBoxes` within each class. `top_k` and `eta` act on all the classes together.

    >>> NMSBoxesBatched([[0, 0, 4, 3], [0, 0, 4, 4]], [0.8, 0.9], [0, 1], 0.25, 0.5)
    array([1, 0], dtype=int32)
    """
    values, min_score = _as_scores(scores, score_threshold, top_k)
    boxes, first = _as_axis_aligned(bboxes), None
    if eta != 1 and as_positive("eta", eta) < 1 and nms_threshold > 0.5:
        boxes = _lenient.unflipped("bboxes", boxes, "xywh")
        first, values, nms_threshold = _adaptive_nms(
            boxes, values, class_ids, min_score, nms_threshold, eta
        )
    keep = _lenient.nms(
        boxes, values, _effective_threshold(nms_threshold), class_ids, "xywh", min_score
    )
    return _as_indices(first, keep)


def NMSBoxesRotated(
    bboxes: ArrayLike,
    scores: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1.0,
    top_k: int = 0,
) -> ArrayOrEmpty:
    """`NMSBoxes` for `((cx, cy), (w, h), degrees)`, `cv2.RotatedRect`s, or rows of five numbers.

    As in OpenCV, a box that lies inside another overlaps it by 1.

    >>> NMSBoxesRotated([((5, 5), (8, 2), 90), ((5, 5), (2, 7), 0)], [0.9, 0.8], 0.25, 0.5)
    array([0], dtype=int32)
    """
    values, min_score = _as_scores(scores, score_threshold, top_k)
    boxes, first = _opencv_rotated.as_rows(bboxes), None
    if eta != 1 and as_positive("eta", eta) < 1 and nms_threshold > 0.5:
        first, values, nms_threshold = _adaptive_nms(
            boxes, values, None, min_score, nms_threshold, eta
        )
    threshold = _at_most_1(nms_threshold)
    return _as_indices(first, _opencv_rotated.nms(boxes, values, threshold, min_score))


def softNMSBoxes(
    bboxes: ArrayLike,
    scores: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    top_k: int = 0,
    sigma: float = 0.5,
    method: int = SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN,
) -> tuple[ArrayOrEmpty, ArrayOrEmpty]:
    """The decayed scores that reach `score_threshold`, best first, and their boxes' indices.

    A positive `top_k` caps the result. Only linear decay reads `nms_threshold`.

    >>> softNMSBoxes([[0, 0, 4, 4], [0, 0, 4, 2]], [0.9, 0.8], 0.4, 0.3, method=1)
    (array([0.9, 0.4], dtype=float32), array([0, 1], dtype=int32))
    """
    just_below = _lenient.just_below(as_number("score_threshold", score_threshold))
    values, min_score = _as_scores(scores, just_below, 0)
    boxes = _as_axis_aligned(bboxes)
    decay = choose("method", method, _DECAYS)  # type: ignore[arg-type]
    decayed = functools.partial(
        boxcull.soft_nms,
        decay=decay,
        sigma=sigma if decay == "gaussian" else None,
        iou_threshold=_effective_threshold(nms_threshold) if decay == "linear" else None,
        box_format="xywh",
        score_threshold=min_score,
        max_detections=as_limit("top_k", top_k) if top_k else None,
    )
    try:
        keep, final = decayed(boxes, values)
    except InputError:
        keep, final = decayed(_lenient.unflipped("bboxes", boxes, "xywh"), values)
    return (final, keep.astype(_INT32)) if len(keep) else ((), ())


def _as_scores(scores: ArrayLike, score_threshold: float, top_k: int) -> tuple[Array, float]:
    """The scores, with all but the `top_k` best lowered to the threshold; and the threshold."""
    if type(scores) is not list:
        scores = as_numpy("scores", scores)
    values, min_score = np.asarray(scores, FLOAT32), as_number("score_threshold", score_threshold)
    if top_k and top_k > 0 and values.ndim == 1 and top_k < len(values):
        top_k = as_limit("top_k", top_k)
        least = np.partition(values, -top_k)[-top_k]
        if least > min_score:
            is_out, ties = values < least, (values == least).nonzero()[0]
            is_out[ties[top_k - np.count_nonzero(values > least) :]] = True
            values = np.where(is_out, np.float32(min_score), values)
    return values, min_score


def _as_axis_aligned(bboxes: ArrayLike) -> Array:
    return np.asarray(as_floats("bboxes", bboxes), FLOAT64)


def _as_indices(first: list[int] | None, keep: Array) -> ArrayOrEmpty:
    if first:
        keep = np.concatenate([first, keep])
    return keep.astype(_INT32) if len(keep) else ()


def _adaptive_nms(
    boxes: Array,
    scores: Array,
    labels: ArrayLike | None,
    min_score: float,
    start: float,
    eta: float,
) -> tuple[list[int], Array, float]:
    """Adaptive NMS: pick boxes one by one for as long as `eta` lowers the IoU threshold.

    Returns the picks, the scores with picked and suppressed boxes set to `min_score`, and the last
    threshold. Ordinary NMS does the rest.
    """
    check_one_per_box("scores", scores, len(boxes))
    ids = None if labels is None else as_group_ids("class_ids", labels, len(boxes))
    raise_first_problem("scores", scores, {"is NaN; drop such rows first": np.isnan(scores)})
    live = (scores > min_score).nonzero()[0]
    live = live[np.argsort(-scores[live], kind="stable")]
    shapes = _opencv_rotated.checked(boxes, scores > min_score) if boxes.shape[1] == 5 else None
    first, most, threshold = [], np.zeros(len(live), boxes.dtype), np.float32(start)
    while threshold > 0.5 and len(live):
        pick, live, most = live[:1], live[1:], most[1:]
        first.append(int(pick[0]))
        threshold *= np.float32(eta)
        if shapes is not None:
            found, allowed = _opencv_rotated.overlaps(shapes, pick, live), float(threshold)
        else:
            found = boxcull.iou(boxes[pick], boxes[live], box_format="xywh")[0]
            allowed = _effective_threshold(float(threshold))
        most = np.maximum(most, found if ids is None else found * (ids[live] == ids[pick]))
        live, most = live[most <= allowed], most[most <= allowed]
    left = np.full(len(scores), min_score, FLOAT32)
    left[live] = scores[live]
    return first, left, float(threshold)


def _at_most_1(nms_threshold: float) -> float:
    threshold = as_number("nms_threshold", nms_threshold)
    if threshold < 0:
        raise InputError(f"must be 0 or more, not {threshold:g}", argument="nms_threshold")
    return min(threshold, 1.0)


@functools.lru_cache(maxsize=1024)
def _effective_threshold(nms_threshold: float) -> float:
    """The largest IoU that does not suppress, once OpenCV has rounded `1 - IoU` to float32."""

    def rounded(bits: int) -> np.float32:
        return np.float32(1) - np.float32(1 - np.int64(bits).view(FLOAT64))

    floats_to_1 = range(np.float64(1).view(np.int64) + 1)  # Positive floats sort as their bits do.
    allowed = bisect.bisect_right(floats_to_1, np.float32(_at_most_1(nms_threshold)), key=rounded)
    return float(np.int64(allowed - 1).view(FLOAT64))
