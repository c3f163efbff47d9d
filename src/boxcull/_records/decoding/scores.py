"""`from_scores` and `from_detr`, for models that give boxes and class scores apart."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import (
    FLOAT32,
    Array,
    ArrayLike,
    as_floats,
    as_numpy,
    cast_to,
    first_tensor,
    to_device_of,
)
from boxcull._inputs.options import as_limit, choose
from boxcull._inputs.scores import precision_of
from boxcull._inputs.units import are_normalized
from boxcull._ops.grouping import by_image_then_score, places_in_image
from boxcull._records.decoding.thresholds import (
    LEAST_SCORE,
    MOST_SCORE,
    USUAL_THRESHOLD,
    Thresholds,
    as_thresholds,
)
from boxcull._records.detections import Detections
from boxcull._records.letterbox import as_sizes
from boxcull._shapes import FORMATS, as_format

_ENOUGH_QUERIES = 16  # To tell from the logits which activation they were trained for.


def from_scores(
    boxes: ArrayLike,
    class_scores: ArrayLike,
    *,
    box_format: str = "xyxy",
    score_threshold: Any = USUAL_THRESHOLD,
    multi_label: bool = False,
    classes: Iterable[int] | None = None,
) -> Detections:
    """Make candidates of any model's boxes and class scores. Suppress them with `.nms()`.

    Parameters
    ----------
    boxes : array or tensor of shape (N, 4), or (N, C, 4) for a box for each class
        Other formats have their own number of columns.
    class_scores : array or tensor of shape (N, C)
        Probabilities, without a column for the background. For a batch, both arguments have a
        further axis in front.
    box_format : str
        As in `iou`.
    score_threshold, multi_label, classes
        As in `from_yolo`.

    Returns
    -------
    Detections
        With class indices as labels and places in the batch as image ids, by image and then by
        falling score.

    Examples
    --------
    >>> found = from_scores([[0, 0, 4, 4], [5, 5, 9, 9]], [[0.1, 0.2], [0.3, 0.9]])
    >>> found.boxes, found.labels
    (array([[5., 5., 9., 9.]]), array([1]))
    """
    shapes, tensor = as_format(box_format), first_tensor(boxes, class_scores)
    if not shapes.columns:
        problem = f"must be one row of numbers, which {box_format!r} is not; build Detections"
        raise InputError(problem, argument="box_format")
    scores, rows = as_floats("class_scores", class_scores), as_floats("boxes", boxes)
    precision = precision_of(class_scores, scores)
    if scores.shape == rows.shape == (0,):
        scores, rows = scores.reshape(0, 1), rows.reshape(0, shapes.columns)
    if scores.ndim not in (2, 3) or not scores.shape[-1]:
        raise InputError(f"must have shape (N, C), not {scores.shape}", argument="class_scores")
    shared, apart = (*scores.shape[:-1], shapes.columns), (*scores.shape, shapes.columns)
    if rows.shape not in (shared, apart):
        problem = f"must have shape {shared} or {apart} to match class_scores, not {rows.shape}"
        raise InputError(problem, argument="boxes")
    if (bad := ~((scores >= LEAST_SCORE) & (scores <= MOST_SCORE))).any():
        problem = f"has the score {scores[bad][0]:g}; if these are logits, pass their probabilities"
        raise InputError(problem, argument="class_scores", row=int(np.argwhere(bad)[0, -2]))

    thresholds = as_thresholds(score_threshold, classes, precision)
    places = _passing(scores if scores.ndim == 3 else scores[None], thresholds, multi_label)
    at = places[3 - scores.ndim :]
    chosen = rows[at[: rows.ndim - 1]]
    shapes.checked_bounds(lambda row: f"boxes: row {places[1][row]}", chosen)
    fields = [to_device_of(tensor, v) for v in (chosen, scores[at], places[2], places[0])]
    fields[1] = cast_to(fields[1], precision) if precision.itemsize < 4 else fields[1]
    return Detections(*fields, box_format=box_format)


def from_detr(
    logits: ArrayLike,
    boxes: ArrayLike,
    *,
    activation: str,
    score_threshold: Any = USUAL_THRESHOLD,
    max_detections: int | None = 300,
    image_hw: ArrayLike | None = None,
    classes: Iterable[int] | None = None,
) -> Detections:
    """Turn the output of a DETR-like model into final detections. They need no suppression.

    Parameters
    ----------
    logits : array or tensor of shape (batch, queries, classes)
    boxes : array or tensor of shape (batch, queries, 4)
        cx, cy, w, h, as fractions of the image.
    activation : {"softmax", "sigmoid"}
        With "softmax", as in DETR, the last class is "no object", and each query gives its best
        other class. With "sigmoid", as in RT-DETR, Deformable DETR and D-FINE, every class of
        every query competes, so a query may give several.
    score_threshold, classes
        As in `from_yolo`.
    max_detections : int or None
        For each image.
    image_hw : (height, width), or one for each image, optional
        Without it the boxes stay normalized. They are never clipped.

    Returns
    -------
    Detections
        As from `from_yolo`.

    Examples
    --------
    >>> logits, boxes = [[[-9, 4, 0], [-9, -9, 9]]], [[[0.5, 0.5, 0.25, 0.5]] * 2]
    >>> found = from_detr(logits, boxes, activation="softmax", image_hw=(100, 200))
    >>> found.boxes, found.labels
    (array([[ 75.,  25., 125.,  75.]], dtype=float32), array([1]))
    """
    is_softmax = choose("activation", activation, {"softmax": True, "sigmoid": False})
    limit, tensor = as_limit("max_detections", max_detections), first_tensor(logits, boxes)
    logits, boxes = _as_queries(logits, boxes, is_softmax)
    with np.errstate(over="ignore"):
        odds = np.exp(logits - logits.max(axis=2, keepdims=True) if is_softmax else -logits)
    scores = odds[..., :-1] / odds.sum(axis=2, keepdims=True) if is_softmax else 1 / (1 + odds)

    images, queries, labels = _passing(
        scores, as_thresholds(score_threshold, classes), not is_softmax
    )
    is_kept = places_in_image(images) < limit
    images, queries, labels = images[is_kept], queries[is_kept], labels[is_kept]
    corners = FORMATS["cxcywh"].convert_to(
        FORMATS["xyxy"], lambda row: f"boxes: query {queries[row]}", boxes[images, queries]
    )
    if image_hw is not None:
        sizes = np.array(as_sizes("image_hw", image_hw, len(logits)), np.float32).reshape(-1, 2)
        corners *= sizes[:, [1, 0, 1, 0]][images]
    fields = corners, scores[images, queries, labels], labels, images
    return Detections(*(to_device_of(tensor, values) for values in fields))


def _as_queries(logits: ArrayLike, boxes: ArrayLike, is_softmax: bool) -> tuple[Array, Array]:
    """A float32 batch of each, checked."""
    logits, boxes = (
        as_floats(name, as_numpy(name, value)).astype(FLOAT32, copy=False)
        for name, value in (("logits", logits), ("boxes", boxes))
    )
    is_shaped = logits.ndim in (2, 3) and logits.shape[-1] > is_softmax
    if not (is_shaped and boxes.shape == (*logits.shape[:-1], 4)):
        raise InputError(
            "logits must be (batch, queries, classes) and boxes (batch, queries, 4), in that "
            f"order, not {logits.shape} and {boxes.shape}"
        )
    if logits.ndim == 2:
        logits, boxes = logits[None], boxes[None]
    best = logits.max(axis=2)
    if not np.isfinite(best if is_softmax else np.maximum(best, 0)).all():
        raise InputError("are not finite; did a half-precision model overflow?", argument="logits")
    if not are_normalized(np.nan_to_num(boxes)):
        problem = "must be cx, cy, w, h as fractions of the image; for pixels use from_scores"
        raise InputError(problem, argument="boxes")
    if logits.shape[1] >= _ENOUGH_QUERIES and len(logits):
        _check_activation(logits, best, is_softmax)
    return logits, boxes


def _check_activation(logits: Array, best: Array, is_softmax: bool) -> None:
    """Most queries find nothing: a softmax raises the last class, and a sigmoid lowers all."""
    last = logits[..., -1]
    if 0 < best.max() <= 1 and logits.min() >= 0:
        problem = "are already probabilities; pass them to from_scores, with box_format='cxcywh'"
        raise InputError(problem, argument="logits")
    if is_softmax and (best < -0.5).mean() > 0.5 and (last == best).mean() < 0.75:
        problem = 'have no class for "no object"; pass '
        raise InputError(problem, Option("activation", "sigmoid"), argument="logits")
    others = logits[..., :-1]
    if not is_softmax and (last > 0).mean() > 0.9 and (others > 0).sum() < others.size / 4:
        problem = 'end with a class for "no object"; pass '
        raise InputError(problem, Option("activation", "softmax"), argument="logits")


def _passing(
    scores: Array, thresholds: Thresholds, multi_label: bool
) -> tuple[Array, Array, Array]:
    """The image, row and class of each score that passes, by image and then by falling score."""
    classes = scores.shape[2]
    thresholds.check(classes)
    lowest = thresholds.each.take(np.arange(classes), mode="clip")
    if multi_label:
        images, rows, labels = np.unravel_index(np.flatnonzero(scores >= lowest), scores.shape)
    else:
        best = scores.argmax(axis=2)
        images, rows = np.nonzero(
            np.take_along_axis(scores, best[..., None], 2)[..., 0] >= lowest[best]
        )
        labels = best[images, rows]
    order = by_image_then_score(scores[images, rows, labels], images)
    return images[order], rows[order], labels[order]
