"""A short way for the commonest call: one image of contiguous float32 xyxy boxes, under IoU.

On a thousand boxes, the general way spends a fifth of its time in Python. Here the options are read
once and remembered. Whatever is unusual, or bad, goes the general way.
"""

import functools
from typing import Any

import numpy as np
from numpy import ndarray

from boxcull import _cpu
from boxcull._inputs.arrays import FLOAT32, ArrayLike, as_numpy, beside, is_tensor
from boxcull._inputs.options import as_limit, as_number
from boxcull._inputs.scores import lowest_passing
from boxcull._rules import Hard, Rule

_INT64 = np.dtype(np.int64)
_MOST_BOXES = 8192  # Beyond it, batches and early stopping start to matter more.
_PLAIN = frozenset({type(None), int, float})
_new = tuple.__new__  # Makes a named tuple at half the usual cost.


def plain_boxes(value: ArrayLike) -> _cpu.Boxes | None:
    if type(value) is ndarray and value.dtype is FLOAT32 and value.flags.c_contiguous:
        shape = value.shape
        if len(shape) == 2 and shape[1] == 4 and shape[0] <= _MOST_BOXES:
            return _new(_cpu.Boxes, (value,))
    return None


def suppress(
    rule: Rule,
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    score_threshold: float | None,
    max_detections: int | None,
) -> _cpu.Result:
    if type(boxes) is not ndarray:
        return _on_tensors(rule, boxes, scores, labels, score_threshold, max_detections)
    shapes = plain_boxes(boxes)
    if shapes is None or type(scores) is not ndarray or scores.dtype is not FLOAT32:
        return None
    shape = scores.shape
    if shape != (len(boxes),) or scores.strides != (4,):
        return None
    if labels is not None and not (
        type(labels) is ndarray
        and labels.dtype is _INT64
        and labels.shape == shape
        and labels.strides == (8,)
    ):
        return None
    # Only values that cannot change may be remembered; a tensor could.
    if type(score_threshold) not in _PLAIN or type(max_detections) not in _PLAIN:
        return None
    run = _runner(rule, score_threshold, max_detections, shape[0] < _cpu.FEW)
    return run(shapes, scores, labels, None)


def _on_tensors(
    rule: Rule, boxes: ArrayLike, scores: ArrayLike, labels: ArrayLike | None, *options: Any
) -> _cpu.Result:
    on_host = is_tensor(boxes) and is_tensor(scores) and boxes.is_cpu
    if not (on_host and scores.itemsize == 4 and boxes.is_contiguous()):
        return None
    labels = as_numpy("labels", labels) if is_tensor(labels) else labels
    result = suppress(rule, as_numpy("boxes", boxes), as_numpy("scores", scores), labels, *options)
    if result is None:
        return None
    picks, final = result
    return beside(boxes, picks), final if type(rule) is Hard else beside(boxes, final)


@functools.lru_cache(maxsize=64, typed=True)
def _runner(
    rule: Rule, score_threshold: float | None, max_detections: int | None, few: bool
) -> _cpu.Runner:
    limit = as_limit("max_detections", max_detections)
    if score_threshold is not None:
        score_threshold = as_number("score_threshold", score_threshold)
    like = _cpu.Boxes(np.empty((0, 4), FLOAT32))
    return _cpu.prepare(
        rule, like, FLOAT32, lowest_passing(score_threshold, FLOAT32), limit, few=few
    )
