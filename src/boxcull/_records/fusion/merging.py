"""`merge`: box voting, and unions of what NMS suppressed."""

import math
from typing import Any

import numpy as np

from boxcull._cpu.pairs import close_pairs
from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array, as_numpy
from boxcull._inputs.bad_rows import raise_first_problem
from boxcull._inputs.foreign import wrong_type
from boxcull._inputs.options import as_fraction, as_number, as_positive, choose
from boxcull._inputs.scores import lowest_passing, precision_of
from boxcull._ops.grouping import in_groups
from boxcull._ops.suppression import nms, soft_nms
from boxcull._records.columns import Columns, as_columns
from boxcull._records.detections import Detections
from boxcull._records.fusion.averaging import HAVE_A_MEAN, Voting, angle_unit_of, vote
from boxcull._records.fusion.unions import unions
from boxcull._shapes import FORMATS

_IS_VOTING = {"vote": True, "union": False}
_SOFT_SCORE_THRESHOLD = 0.001  # As in `soft_nms`.


def merge(
    detections: Detections,
    *,
    method: str = "vote",
    iou_threshold: float | None = None,
    decay: str | None = None,
    sigma: float | None = None,
    vote_threshold: float | None = None,
    vote_sigma: float | None = None,
    boost_threshold: float | None = None,
    metric: str = "iou",
    iou_type: str | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> Detections:
    """Suppress as `nms` or `soft_nms` does, and let the other boxes reshape the kept ones.

    Parameters
    ----------
    detections : Detections
        Of axis-aligned, rotated or 3-D boxes, intervals or circles. Quads, polygons and masks
        have only a union.
    method : {"vote", "union"}
        Each kept box becomes the score-weighted mean of itself and its close neighbours, or the
        box around itself and all that it suppressed. A union joins their masks too.
    iou_threshold : float from 0 to 1, optional
        As in `nms`, by default 0.5; or with `decay`, as in `soft_nms`.
    decay : {"gaussian", "linear"}, optional
        Run Soft-NMS before the vote. Voters weigh their scores from before the decay.
    sigma : positive float, optional
        As in `soft_nms`.
    vote_threshold : float from 0 to 1, optional
        A neighbour votes if its overlap is strictly greater. By default `iou_threshold`, or with
        `decay`, 0.5.
    vote_sigma : positive float, optional
        Weigh each voter by `exp(-(1 - overlap)**2 / vote_sigma)` too. 0.02 is a good start.
    boost_threshold : float from 0 to 1, optional
        Raise the score of a box that others agree with, as CP-Cluster does. If n boxes that score
        no more overlap it by more than this, and the best scores m, a score s gains
        `(1 - s) * m * n / (n + 1)`, before any decay. 0.8 is a good start.
    metric, score_threshold, max_detections
        As in `nms`. With `decay`, `score_threshold` is by default 0.001.
    iou_type : {"bbox", "segm", "keypoints"}, optional
        What to measure overlap on, as in `Detections.nms`.

    Returns
    -------
    Detections
        The rows that suppression keeps, with new boxes, by image and then by falling score.

    Examples
    --------
    >>> found = Detections([[0, 0, 10, 10], [2, 0, 12, 10]], [0.75, 0.25])
    >>> merge(found).boxes, merge(found, method="union").boxes
    (array([[ 0.5,  0. , 10.5, 10. ]]), array([[ 0.,  0., 12., 10.]]))
    """
    voting = choose("method", method, _IS_VOTING)
    if not voting:
        _refuse(
            Option("method", "vote"),
            decay=decay,
            vote_threshold=vote_threshold,
            vote_sigma=vote_sigma,
            boost_threshold=boost_threshold,
        )
    if decay is None:
        _refuse(Option("decay", "gaussian"), sigma=sigma)
        iou_threshold = 0.5 if iou_threshold is None else iou_threshold
    elif score_threshold is None:
        score_threshold = _SOFT_SCORE_THRESHOLD
    if vote_threshold is not None:
        threshold = as_fraction("vote_threshold", vote_threshold)
    else:
        threshold = as_fraction("iou_threshold", iou_threshold) if decay is None else 0.5
    steepness = 0.0 if vote_sigma is None else min(1 / as_positive("vote_sigma", vote_sigma), 1e300)
    boost = math.inf if boost_threshold is None else as_fraction("boost_threshold", boost_threshold)
    if not isinstance(detections, Detections):
        raise wrong_type("detections", "a Detections", detections)
    table = as_columns({"detections": detections}, weighing=voting)
    if table.box_format.name == "pose":
        problem = "has poses, which have neither a mean nor a union; merge boxes that carry them"
        raise InputError(problem, argument="detections")
    if voting and table.box_format.name not in HAVE_A_MEAN:
        problem = f"has {table.box_format!r} shapes, which have no mean; pass "
        raise InputError(problem, Option("method", "union"), argument="detections")

    arguments = detections._for_suppression(iou_type, False)
    arguments.update(metric=metric, score_threshold=score_threshold, max_detections=max_detections)
    if decay is None:
        keep, scores = nms(iou_threshold=iou_threshold, **arguments), None  # type: ignore[arg-type]
    else:
        keep, scores = soft_nms(decay=decay, sigma=sigma, iou_threshold=iou_threshold, **arguments)
        scores = as_numpy("scores", scores)
    keep = as_numpy("keep", keep)

    passes = None
    if score_threshold is not None:
        precision = precision_of(detections.scores, table.scores)
        passes = table.scores >= lowest_passing(as_number("", score_threshold), precision)
    measured = FORMATS[arguments["box_format"]]
    rows = measured.read("boxes", arguments["boxes"])
    shapes = measured.to_shapes(rows, measured.metrics[metric], min(threshold, boost))
    if voting:
        groups = in_groups(len(rows), table.ids, among=passes)
        rule = Voting(angle_unit_of(table.box_format), threshold, steepness, boost)
        means, support = vote(shapes, table.shapes, table.scores, groups, keep, rule)
        if boost_threshold is not None:
            scores = _boosted(table, keep, scores, support)
            order = table.ranked(keep, scores)
            keep, means, scores = keep[order], means[order], scores[order]
        return table.result(keep, means, scores)

    order, stops = in_groups(len(rows), table.ids, table.scores, among=passes)
    group_of = np.full(len(rows), -1)
    group_of[keep] = np.arange(len(keep))
    is_kept = group_of[order] >= 0
    kept, suppressed, _ = close_pairs(
        shapes.take(order), stops, is_kept, threshold, first_only=True
    )
    group_of[order[suppressed]] = group_of[order[kept]]
    masks = detections.masks
    return table.result(
        keep,
        unions(table.box_format, table.shapes, group_of, keep),
        masks=None if masks is None else masks.union(group_of),
    )


def _boosted(table: Columns, keep: Array, decayed: Array | None, support: Array) -> Array:
    problem = "is above 1, so it cannot be boosted; are these percentages?"
    raise_first_problem("detections.scores", table.scores, {problem: table.scores > 1})
    scores = table.scores[keep].astype(np.float64)
    boosted = scores + (1 - scores) * support
    if decayed is not None:
        boosted *= np.divide(decayed, scores, np.ones_like(scores), where=scores > 0)
    return np.asarray(boosted, table.scores.dtype)


def _refuse(needed: Option, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError("is only for ", needed, argument=name)
