"""`merge`."""

import numpy as np

from boxcull._cpu.pairs import close_pairs
from boxcull._inputs.arrays import Array, as_numpy
from boxcull._inputs.options import as_fraction, as_number, choose
from boxcull._inputs.scores import lowest_passing, precision_of
from boxcull._ops.grouping import in_groups
from boxcull._ops.suppression import nms
from boxcull._records.columns import as_columns
from boxcull._records.detections import Detections
from boxcull._shapes import FORMATS


def merge(
    detections: Detections,
    *,
    method: str = "vote",
    iou_threshold: float = 0.5,
    vote_threshold: float | None = None,
    metric: str = "iou",
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> Detections:
    """Suppress as `nms` does, and let the suppressed boxes reshape the kept ones.

    Parameters
    ----------
    detections : Detections of axis-aligned boxes
    method : {"vote", "union"}
        Each kept box becomes the score-weighted mean of itself and its close neighbours, or the
        box around itself and all that it suppressed.
    vote_threshold : float from 0 to 1, optional
        A neighbour votes if its overlap is strictly greater. By default `iou_threshold`.
    iou_threshold, metric, score_threshold, max_detections
        As in `nms`.

    Returns
    -------
    Detections
        The rows that `nms` keeps, in its order, with their own scores and new boxes.

    Examples
    --------
    >>> found = Detections([[0, 0, 10, 10], [2, 0, 12, 10]], [0.75, 0.25])
    >>> merge(found).boxes, merge(found, method="union").boxes
    (array([[ 0.5,  0. , 10.5, 10. ]]), array([[ 0.,  0., 12., 10.]]))
    """
    voting = choose("method", method, {"vote": True, "union": False})
    closeness = as_fraction("iou_threshold", iou_threshold)
    if vote_threshold is not None:
        if not voting:
            raise ValueError(
                "vote_threshold is for method='vote'; a union takes what was suppressed"
            )
        closeness = as_fraction("vote_threshold", vote_threshold)
    table = as_columns({"detections": detections}, weighing=voting)
    floor = None if score_threshold is None else as_number("score_threshold", score_threshold)
    passes = table.scores >= lowest_passing(floor, precision_of(detections.scores, table.scores))
    keep = nms(
        table.corners,
        table.scores if detections.scores is None else detections.scores,
        iou_threshold,
        labels=table.labels,
        image_ids=table.image_ids,
        metric=metric,
        score_threshold=floor,
        max_detections=max_detections,
    )

    order, stops = in_groups(len(passes), table.ids, table.scores, among=passes)
    is_kept = np.zeros(len(passes), bool)
    is_kept[as_numpy("keep", keep)] = True
    boxes, is_kept = table.corners.take(order, axis=0), is_kept[order]
    shapes = FORMATS["xyxy"].to_shapes(boxes, FORMATS["xyxy"].metric(metric))
    kept, neighbour, _ = close_pairs(shapes, stops, is_kept, closeness, first_only=not voting)
    if voting:
        merged = _voted(boxes, table.scores[order], kept, neighbour)
    else:
        first_suppressor = np.arange(len(boxes))
        first_suppressor[neighbour] = kept
        merged = _envelopes(boxes, first_suppressor)
    return table.result(order[is_kept], merged[is_kept])


def _voted(boxes: Array, scores: Array, kept: Array, neighbour: Array) -> Array:
    """Averages the moves, not the boxes, so a box whose voters agree stays exactly where it is."""
    scale = scores.astype(np.float64) / max(float(scores.max(initial=0)), 1e-300)
    weights = np.maximum(scale, 1e-100)  # Where all the scores are 0, the mean is a plain one.
    votes = weights[neighbour]
    total = weights + np.bincount(kept, votes, len(boxes))
    moves = boxes.take(neighbour, axis=0).astype(np.float64) - boxes.take(kept, axis=0)
    mean = [np.bincount(kept, votes * move, len(boxes)) / total for move in moves.T]
    voted: Array = (boxes + np.stack(mean, axis=1)).astype(boxes.dtype)
    return voted


def _envelopes(boxes: Array, owners: Array) -> Array:
    """Each box, grown to enclose those whose owner it is."""
    sides = boxes.T.copy()
    for side, values, extreme in zip(
        sides, boxes.T, [np.minimum] * 2 + [np.maximum] * 2, strict=True
    ):
        extreme.at(side, owners, values)
    return sides.T
