"""`nms`, `soft_nms` and `matrix_nms`."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ascontiguousarray, ndarray

from boxcull import _gpu
from boxcull._cpu import batches
from boxcull._cpu.engine import prepare
from boxcull._cpu.shapes.boxes import as_shapes
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._inputs.arrays import Array, ArrayLike, first_tensor, in_graph, to_device_of, viewed
from boxcull._inputs.bad_rows import raise_for_scores
from boxcull._inputs.ids import as_group_ids
from boxcull._inputs.scores import SUBNORMAL, as_scores, in_precision, lowest_passing, precision_of
from boxcull._ops.nms_settings import Settings, of_matrix_nms, of_nms, of_soft_nms, warn_of_unused
from boxcull._rules import Hard, least_overlap

# Options of these types can key a cache. A tensor, say, could change once it was there.
_IMMUTABLE = frozenset({float, int, str, type(None), np.float32, np.float64, np.int64})


def nms(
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
) -> ArrayLike:
    """Non-maximum suppression.

    Visits the boxes by falling score, the lower index first in a tie, and drops each one whose
    overlap with a kept box of the same label and image is strictly greater than `iou_threshold`.

    Parameters
    ----------
    boxes : array or tensor of N shapes
    scores : array or tensor of shape (N,)
    iou_threshold : float from 0 to 1
    labels, image_ids : N integers or strings, in any order, optional
    box_format, metric : str
        The kind of shape and the measure of overlap, as in `iou`. "diou" gives DIoU-NMS.
    score_threshold : float, optional
        Only boxes that score strictly more take part.
    max_detections : int, optional
        The most boxes to return for each image, counted after suppression.

    Returns
    -------
    int64 array or tensor
        Indices into `boxes`, by image id and then by falling score.

    Examples
    --------
    >>> boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]
    >>> nms(boxes, [0.8, 0.9, 0.3])
    array([1, 2])
    >>> nms(boxes, [0.8, 0.9, 0.3], labels=["cat", "dog", "cat"], score_threshold=0.5)
    array([1, 0])
    """
    call = of_nms, iou_threshold, box_format, metric, score_threshold, max_detections
    return _suppress(boxes, scores, labels, image_ids, call)[0]


def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    decay: str = "gaussian",
    sigma: float | None = None,
    iou_threshold: float | None = None,
    labels: ArrayLike | None = None,
    image_ids: ArrayLike | None = None,
    box_format: str = "xyxy",
    metric: str = "iou",
    score_threshold: float | None = 0.001,
    max_detections: int | None = None,
) -> tuple[ArrayLike, ArrayLike]:
    """Soft-NMS: lower the scores of overlapping boxes, where `nms` would drop them.

    Takes the best remaining box, decays the scores of the others of its label and image, and
    repeats. The arguments that it shares with `nms` mean the same; scores must not be negative.

    Parameters
    ----------
    decay : {"gaussian", "linear"}
        Multiply by `exp(-overlap**2 / sigma)`, or by `1 - overlap` where the overlap is strictly
        greater than `iou_threshold`.
    sigma : positive float, optional
        For Gaussian decay; by default 0.5. The smaller it is, the harder the suppression.
    iou_threshold : float from 0 to 1, optional
        For linear decay; by default 0.3.
    score_threshold : float or None
        A box stays only while its decayed score is strictly greater.

    Returns
    -------
    indices : int64 array or tensor
        Indices into `boxes`, by image id and then by falling decayed score.
    scores : array or tensor
        The decayed scores of those boxes, in the precision of `scores`.

    Examples
    --------
    >>> boxes = [[0, 0, 10, 10], [0, 0, 10, 5], [20, 20, 30, 30]]
    >>> soft_nms(boxes, [0.9, 0.8, 0.5], decay="linear")
    (array([0, 2, 1]), array([0.9, 0.5, 0.4]))
    """
    warn_of_unused(decay, sigma, iou_threshold)
    cap = max_detections
    call = of_soft_nms, decay, sigma, iou_threshold, box_format, metric, score_threshold, cap
    return _suppress(boxes, scores, labels, image_ids, call)


def matrix_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    decay: str = "gaussian",
    sigma: float | None = None,
    labels: ArrayLike | None = None,
    image_ids: ArrayLike | None = None,
    box_format: str = "xyxy",
    metric: str = "iou",
    score_threshold: float | None = 0.001,
    max_detections: int | None = None,
) -> tuple[ArrayLike, ArrayLike]:
    """Matrix NMS, from SOLOv2. It is a different rule from Soft-NMS, with the same arguments.

    Each score is multiplied once, by the least `f(overlap) / f(compensation)` over the
    better-scoring boxes of its label and image. A box's compensation IoU is its own greatest
    overlap with a better one, so a box that is probably a duplicate decays others little.

    Parameters
    ----------
    decay : {"gaussian", "linear"}
        `f(x)` is `exp(-x**2 / sigma)` or `1 - x`.
    sigma : positive float, optional
        As in `soft_nms`. SOLOv2's code multiplies by its sigma, so its 2.0 is our 0.5.

    Returns
    -------
    indices, scores
        As from `soft_nms`.

    Examples
    --------
    >>> boxes = [[0, 0, 10, 10], [0, 0, 10, 5], [0, 0, 10, 4]]
    >>> matrix_nms(boxes, [0.9, 0.8, 0.5], decay="linear")
    (array([0, 1, 2]), array([0.9, 0.4, 0.2]))
    """
    warn_of_unused(decay, sigma)
    call = of_matrix_nms, decay, sigma, box_format, metric, score_threshold, max_detections
    return _suppress(boxes, scores, labels, image_ids, call)


def _suppress(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    image_ids: ArrayLike | None,
    call: tuple[Any, ...],
) -> tuple[ArrayLike, ArrayLike]:
    """The kept indices and, unless the rule is hard, their final scores.

    `call` is a function that makes `Settings`, followed by the options that it takes.
    """
    tensor = None if type(boxes) is type(scores) is ndarray else first_tensor(boxes, scores)
    if tensor is not None and in_graph():
        from boxcull._ops import torch_graphs

        return torch_graphs.suppress(boxes, scores, labels, image_ids, *call)

    try:
        checked = _remembered(*call)
    except TypeError:  # An option, such as a 0-d array, cannot be hashed.
        checked = None
    settings, box_format, metric, least, limit, plans = checked or _check(*call)
    if tensor is not None:
        if tensor.is_cuda:
            on_device = _gpu.suppress(boxes, scores, labels, image_ids, *settings)
            if on_device is not None:
                return on_device
            boxes, scores, labels, image_ids = _gpu.to_host(boxes, scores, labels, image_ids)
        boxes, scores, labels = viewed(boxes), viewed(scores), viewed(labels)

    rows = box_format.read("boxes", boxes)
    count = len(rows)
    values = as_scores(scores, count)
    if labels is not None:
        labels = as_group_ids("labels", labels, count)
    if image_ids is not None:
        image_ids = as_group_ids("image_ids", image_ids, count)
    if not box_format.columns:
        box_format.check_images(rows, image_ids)
    shapes = box_format.to_fields(rows, metric, least)

    precision = values.dtype if values is scores else precision_of(scores, values)
    key = shapes[0].dtype, precision, SUBNORMAL > 0
    if (plan := plans.get(key)) is None:
        plan = plans[key] = _make_plan(settings, as_shapes(shapes), values, precision)
    engine, score_type, lowest = plan

    values = ascontiguousarray(values, score_type)
    result = batches.suppress(engine, shapes, values, labels, image_ids, lowest, limit)
    if result is None:
        raise_for_scores(values, name="scores", negative_is_bad=type(settings.rule) is not Hard)
        box_format.raise_for_bad_row("boxes", rows, shapes[0], among=values >= lowest)
        raise AssertionError("the kernel refused input that passes every check")

    keep, final = result
    if final is None:
        return keep if tensor is None else to_device_of(tensor, keep), None
    if tensor is None:
        return result if precision is score_type else in_precision(keep, final, precision, lowest)
    from_numpy = sys.modules["torch"].from_numpy
    keep, final = in_precision(from_numpy(keep), from_numpy(final), precision, lowest)
    return (keep, final) if tensor.is_cpu else _gpu.to_device(tensor, keep, final)


@functools.lru_cache(maxsize=256, typed=True)
def _remembered(parse: Callable[..., Settings], *options: Any) -> Any:
    return _check(parse, *options) if _IMMUTABLE.issuperset(map(type, options)) else None


def _check(parse: Callable[..., Settings], *options: Any) -> Any:
    """The settings, those of them that every call needs, and a place to keep their plans."""
    settings = parse(*options)
    rule, box_format, metric, _, limit = settings
    return settings, box_format, metric, least_overlap(rule), limit, {}


def _make_plan(settings: Settings, shapes: Shapes, scores: Array, precision: Any) -> Any:
    """The engine, the dtype that it takes scores in, and the least score that passes.

    They follow from the options and the dtypes, and finding them would double a small call's time.
    """
    engine, score_type = prepare(settings.rule, shapes, scores)
    return engine, score_type, lowest_passing(settings.score_threshold, precision)
