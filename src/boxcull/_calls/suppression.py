"""`nms`, `soft_nms` and `matrix_nms`."""

from collections.abc import Callable
from typing import Any

from boxcull import _cpu, _gpu
from boxcull._calls import everyday
from boxcull._inputs.arrays import ArrayLike, beside, first_tensor
from boxcull._inputs.boxes import as_boxes
from boxcull._inputs.faults import raise_for_boxes, raise_for_scores
from boxcull._inputs.groups import as_group_ids
from boxcull._inputs.scores import as_scores, in_precision, lowest_passing, precision_of
from boxcull._inputs.settings import Settings, of_matrix_nms, of_nms, of_soft_nms
from boxcull._rules import Hard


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
    options = iou_threshold, box_format, metric, score_threshold, max_detections
    return _suppress(boxes, scores, labels, image_ids, of_nms, options)[0]


def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    decay: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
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
    sigma : positive float
        For Gaussian decay. The smaller it is, the harder the suppression.
    iou_threshold : float from 0 to 1
        For linear decay.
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
    options = decay, sigma, iou_threshold, box_format, metric, score_threshold, max_detections
    return _suppress(boxes, scores, labels, image_ids, of_soft_nms, options)


def matrix_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    decay: str = "gaussian",
    sigma: float = 0.5,
    labels: ArrayLike | None = None,
    image_ids: ArrayLike | None = None,
    box_format: str = "xyxy",
    metric: str = "iou",
    score_threshold: float | None = 0.001,
    max_detections: int | None = None,
) -> tuple[ArrayLike, ArrayLike]:
    """Matrix NMS, from SOLOv2. It is a different rule from Soft-NMS, with the same arguments.

    Each score is multiplied once, by the least `f(overlap) / f(excuse)` over the better-scoring
    boxes of its label and image. A better box's excuse is its own greatest overlap with one better
    still: a box that is probably a duplicate does little harm.

    Parameters
    ----------
    decay : {"gaussian", "linear"}
        `f(x)` is `exp(-x**2 / sigma)` or `1 - x`.
    sigma : positive float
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
    options = decay, sigma, box_format, metric, score_threshold, max_detections
    return _suppress(boxes, scores, labels, image_ids, of_matrix_nms, options)


def _suppress(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    image_ids: ArrayLike | None,
    parse: Callable[..., Settings],
    options: tuple[Any, ...],
) -> tuple[ArrayLike, ArrayLike]:
    """The picks and, unless the rule is hard, their final scores."""
    if found := everyday.suppress(boxes, scores, labels, image_ids, parse, options):
        return found  # type: ignore[no-any-return]

    rule, layout, measure, score_threshold, limit = parse(*options)
    tensor = first_tensor(boxes, scores)
    if tensor is not None and _gpu.serves(tensor, layout):
        on_device = _gpu.suppress(
            rule, boxes, scores, labels, image_ids, layout, measure, score_threshold, limit
        )
        if on_device is not None:
            return on_device

    rows = as_boxes("boxes", boxes, layout)
    values = as_scores(scores, len(rows))
    if labels is not None:
        labels = as_group_ids("labels", labels, len(rows))
    if image_ids is not None:
        image_ids = as_group_ids("image_ids", image_ids, len(rows))
    precision = precision_of(scores, values)
    lowest = lowest_passing(score_threshold, precision)

    shapes = _cpu.as_shapes(rows, layout, measure, True)
    result = _cpu.suppress(rule, shapes, values, labels, image_ids, lowest, limit)
    if result is None:
        raise_for_scores(values, name="scores", negative_is_bad=type(rule) is not Hard)
        raise_for_boxes("boxes", rows, layout, shapes.bounds, among=values >= lowest)
        raise AssertionError("the kernel refused input that passes every check")
    picks, final = result
    if final is None:
        return beside(tensor, picks), None
    return in_precision(beside(tensor, picks), beside(tensor, final), precision, lowest)
