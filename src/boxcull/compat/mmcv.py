"""`nms`, `batched_nms`, `soft_nms`, `nms_rotated`, `box_iou_rotated` and `nms3d`, as in `mmcv.ops`.

As there, `dets` are the kept boxes with their scores as a last column, and angles are in radians.
Where mmcv's CPU and CUDA kernels differ, these follow the CPU's.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import boxcull
from boxcull._errors import InputError, warn
from boxcull._inputs.arrays import (
    ArrayLike,
    as_floats,
    first_tensor,
    in_graph,
    is_tensor,
    to_device_of,
)
from boxcull._inputs.options import as_number, choose
from boxcull.compat import _lenient

__all__ = ["batched_nms", "box_iou_rotated", "nms", "nms3d", "nms_rotated", "soft_nms"]

_Picks: TypeAlias = tuple[ArrayLike, ArrayLike]  # The kept indices, and their scores.


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> tuple[ArrayLike, ArrayLike]:
    """The `dets` and indices of the xyxy boxes that survive, by falling score.

    An `offset` of 1 counts both end pixels. `score_threshold` and `max_num` act only if positive.

    >>> nms(np.array([[0.0, 0, 4, 3], [0, 0, 4, 4]]), np.array([0.8, 0.9]), 0.5)
    (array([[0. , 0. , 4. , 4. , 0.9]]), array([1]))
    """
    return _dets(boxes, *_nms(boxes, scores, None, iou_threshold, offset, score_threshold, max_num))


def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
) -> tuple[ArrayLike, ArrayLike]:
    """As `nms`, with decayed scores. `method` is "linear", "gaussian" or "naive", which is hard.

    An IoU that equals `iou_threshold` counts. A score that equals `min_score` stays, and so does
    the best box, whatever its score.

    >>> soft_nms(np.array([[0.0, 0, 4, 4], [0, 0, 4, 2]]), np.array([0.9, 0.8]), 0.5)[0][:, 4]
    array([0.9, 0.4])
    """
    picks = _soft_nms(boxes, scores, None, iou_threshold, sigma, min_score, method, offset)
    return _dets(boxes, *picks)


def batched_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    idxs: ArrayLike,
    nms_cfg: dict[str, Any] | None,
    class_agnostic: bool = False,
) -> tuple[ArrayLike, ArrayLike]:
    """Within each of the classes `idxs`, the call that `nms_cfg` describes. None only sorts.

    Its "type" is "nms", "soft_nms" or "nms_rotated", and its other keys are that call's arguments.

    >>> boxes, config = np.array([[0.0, 0, 4, 3], [0, 0, 4, 4]]), {"iou_threshold": 0.5}
    >>> batched_nms(boxes, np.array([0.8, 0.9]), np.array([0, 1]), config)[1]
    array([1, 0])
    """
    if nms_cfg is None:
        is_torch = is_tensor(scores)
        order = (
            scores.argsort(descending=True, stable=True)
            if is_torch
            else (-scores).argsort(kind="stable")
        )
        return _dets(boxes, order, scores[order])
    options = dict(nms_cfg)
    options.pop("split_thr", None)  # It bounds mmcv's memory, and changes no answer.
    kind = options.pop("type", "nms")
    suppress = choose("nms_cfg['type']", getattr(kind, "__name__", kind), _TYPES)
    labels = None if options.pop("class_agnostic", class_agnostic) else idxs
    return _dets(boxes, *suppress(boxes, scores, labels, **options))


def nms_rotated(
    dets: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    labels: ArrayLike | None = None,
    clockwise: bool = True,
) -> tuple[ArrayLike, ArrayLike]:
    """As `nms`, for rows of cx, cy, w, h and angle. An IoU that equals the threshold suppresses.

    As in mmcv, `labels` keep no classes apart, and no boxes give `(dets, None)`.

    >>> nms_rotated(np.array([[0, 0, 8, 2, 1.57], [0, 0, 2, 7, 0]]), np.array([0.9, 0.8]), 0.5)[1]
    array([0])
    """
    if dets.shape[0] == 0:
        return dets, None
    if labels is not None and (labels != labels[0]).any():
        warn(
            "as in mmcv, nms_rotated lets boxes of different labels suppress each other; to keep "
            "them apart, call batched_nms with nms_cfg={'type': 'nms_rotated', ...}"
        )
    return _dets(dets, *_nms_rotated(dets, scores, None, iou_threshold, clockwise))


def box_iou_rotated(
    bboxes1: ArrayLike,
    bboxes2: ArrayLike,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> ArrayLike:
    """The (N, M) overlaps of rotated boxes, or (N,) if `aligned`. There is no gradient.

    The `mode` "iof" divides the intersection by the area of the box in `bboxes1`.

    >>> box_iou_rotated(np.array([[0.0, 0, 4, 2, 0]]), np.array([[0.0, 0, 4, 4, 0]]), "iof")
    array([[1.]])
    """
    is_iof = choose("mode", mode, {"iou": False, "iof": True})
    metric = "ios" if is_iof else "iou"
    measure = functools.partial(
        boxcull.iou, box_format="rotated_rad", metric=metric, paired=aligned
    )
    a = _turned_clockwise(as_floats("bboxes1", bboxes1), clockwise)
    b = _turned_clockwise(as_floats("bboxes2", bboxes2), clockwise)
    try:
        overlaps = measure(a, b)
    except InputError:
        a = _lenient.unflipped("bboxes1", a, "rotated_rad")
        b = _lenient.unflipped("bboxes2", b, "rotated_rad")
        overlaps = measure(a, b)
    if is_iof:
        own, other = a[:, 2] * a[:, 3], b[:, 2] * b[:, 3]
        own = own if aligned else own[:, None]
        overlaps *= np.minimum(own, other) / np.where(own > 0, own, 1)
    return to_device_of(first_tensor(bboxes1, bboxes2), overlaps)


def nms3d(boxes: ArrayLike, scores: ArrayLike, iou_threshold: float) -> ArrayLike:
    """The indices that survive among rows of x, y, z, length, width, height and yaw.

    As in mmcv, overlap is that of the bird's-eye view, so z and the height play no part.

    >>> nms3d(np.array([[0.0, 0, 0, 4, 2, 1, 0], [0, 0, 9, 4, 2, 1, 0]]), np.array([0.8, 0.9]), 0.5)
    array([1])
    """
    if boxes.shape[1:] != (7,):
        raise InputError(f"must have shape (N, 7), not {tuple(boxes.shape)}", argument="boxes")
    threshold = as_number("iou_threshold", iou_threshold)
    return _lenient.nms(boxes[:, [0, 1, 3, 4, 6]], scores, threshold, None, "rotated_rad")


def _nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> _Picks:
    keep = _lenient.nms(
        _with_offset(boxes, offset),
        scores,
        as_number("iou_threshold", iou_threshold),
        labels,
        score_threshold=score_threshold if score_threshold > 0 else None,
        max_detections=max_num if max_num > 0 else None,
    )
    return keep, scores[keep]


def _soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
    max_num: int = -1,
) -> _Picks:
    reached = _lenient.just_below(as_number("iou_threshold", iou_threshold))
    decays: dict[str, dict[str, Any]] = {
        "naive": {},
        "linear": {"decay": "linear", "iou_threshold": min(max(reached, 0), 1)},
        "gaussian": {"sigma": sigma},
    }
    decay, boxes = choose("method", method, decays), _with_offset(boxes, offset)
    shared: dict[str, Any] = {
        "labels": labels,
        "score_threshold": _lenient.just_below(min_score) if min_score > 0 else None,
        "max_detections": max_num if max_num > 0 else None,
    }
    if decay:
        decayed = functools.partial(boxcull.soft_nms, scores=scores, **decay, **shared)
        try:
            keep, final = decayed(boxes=boxes)
        except InputError:
            keep, final = decayed(boxes=_lenient.unflipped("boxes", boxes, "xyxy"))
    else:
        keep = _lenient.nms(boxes, scores, reached, **shared)
        final = scores[keep]
    if not (is_tensor(keep) and in_graph()) and len(keep) == 0 and len(scores):
        keep = scores.argmax()[None]
        final = scores[keep]
    return keep, final


def _nms_rotated(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    iou_threshold: float,
    clockwise: bool = True,
    max_num: int = -1,
) -> _Picks:
    keep = _lenient.nms(
        _turned_clockwise(boxes, clockwise),
        scores,
        _lenient.just_below(as_number("iou_threshold", iou_threshold)),
        labels,
        "rotated_rad",
        max_detections=max_num if max_num > 0 else None,
    )
    return keep, scores[keep]


_TYPES: dict[str, Callable[..., _Picks]] = {
    "nms": _nms,
    "soft_nms": _soft_nms,
    "nms_rotated": _nms_rotated,
}


def _with_offset(boxes: ArrayLike, offset: int) -> ArrayLike:
    if offset not in (0, 1):
        raise InputError(f"must be 0 or 1, not {offset!r}", argument="offset")
    return _joined(boxes[:, :2], boxes[:, 2:] + 1) if offset else boxes


def _turned_clockwise(boxes: ArrayLike, is_clockwise: bool) -> ArrayLike:
    return boxes if is_clockwise else _joined(boxes[:, :4], -boxes[:, 4:])


def _dets(boxes: ArrayLike, keep: ArrayLike, scores: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    kept = boxes.index_select(0, keep) if is_tensor(boxes) else boxes[keep]
    return _joined(kept, scores[:, None]), keep


def _joined(left: ArrayLike, right: ArrayLike) -> ArrayLike:
    return (sys.modules["torch"] if is_tensor(left) else np).hstack([left, right])
