"""`fuse`."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from boxcull._inputs.arrays import Array, ArrayLike, as_floats
from boxcull._inputs.options import as_fraction, choose
from boxcull._ops.grouping import in_groups
from boxcull._records.columns import as_columns, as_list
from boxcull._records.detections import Detections
from boxcull._records.fusion.clustering import cluster


class Clusters(NamedTuple):
    """What the score rules need. The weights are scaled to a sum of 1."""

    number: int
    owners: Array  # By member: the number of its cluster.
    sources: Array  # By member.
    scores: Array  # By member, weighted.
    weights: Array  # By source.

    def total(self, values: Array | None) -> Array:
        return np.bincount(self.owners, values)

    def weight_of_sources_present(self) -> Array:
        owner, source = np.divmod(
            np.unique(self.owners * len(self.weights) + self.sources), len(self.weights)
        )
        return np.bincount(owner, self.weights[source])

    def highest(self, values: Array) -> Array:
        highest = np.zeros(self.number)
        np.maximum.at(highest, self.owners, values)
        return highest


def _average(c: Clusters) -> Array:
    members = c.total(None)
    return np.asarray(
        c.total(c.scores) / members * np.minimum(members, np.count_nonzero(c.weights))
    )


def _maximum(c: Clusters) -> Array:
    return np.asarray(c.highest(c.scores) / c.weights.max())


def _box_and_model_average(c: Clusters) -> Array:
    mean = c.total(c.scores) / c.total(c.weights[c.sources])
    return np.asarray(mean * c.weight_of_sources_present())


def _absent_model_aware_average(c: Clusters) -> Array:
    absent = np.maximum(1 - c.weight_of_sources_present(), 0)
    return np.asarray(c.total(c.scores) / (c.total(c.weights[c.sources]) + absent))


SCORE_RULES: dict[str, Callable[[Clusters], Array]] = {
    "avg": _average,
    "max": _maximum,
    "box_and_model_avg": _box_and_model_average,
    "absent_model_aware_avg": _absent_model_aware_average,
}
_USUAL_RULE = {"wbf": "avg", "nmw": "max"}


def fuse(
    sources: Iterable[Detections],
    *,
    method: str = "wbf",
    weights: ArrayLike | None = None,
    iou_threshold: float = 0.55,
    score_rule: str | None = None,
) -> Detections:
    """Combine the detections of several models, for each image and label.

    Visits the boxes by falling score times weight. Each joins the cluster that it overlaps most, if
    by more than `iou_threshold`, or starts one. A cluster becomes the weighted mean of its boxes.

    Parameters
    ----------
    sources : Detections of axis-aligned boxes, one for each model
        In any coordinates, so long as they share them. A source may be empty.
    method : {"wbf", "nmw"}
        Weighted box fusion measures against the cluster's mean so far. Non-maximum weighted
        measures against its first box, and weighs each member by that overlap too.
    weights : one number for each source, optional
        A source of weight 0 is ignored.
    iou_threshold : float from 0 to 1
    score_rule : {"avg", "max", "box_and_model_avg", "absent_model_aware_avg"}, optional
        By default "avg" for "wbf", and "max" for "nmw". No score exceeds its best member's.

    Returns
    -------
    Detections
        By image and then by falling score, in the first source's format. Each row has the other
        columns of its cluster's first box.

    Examples
    --------
    >>> fused = fuse([Detections([[0, 0, 10, 10]], [0.9]), Detections([[1, 0, 11, 10]], [0.6])])
    >>> fused.boxes, fused.scores
    (array([[ 0.4,  0. , 10.4, 10. ]]), array([0.75]))
    """
    usual_rule = choose("method", method, _USUAL_RULE)
    rule = choose("score_rule", usual_rule if score_rule is None else score_rule, SCORE_RULES)
    threshold = as_fraction("iou_threshold", iou_threshold)
    records = as_list("sources", sources)
    shares = as_weights(weights, len(records))
    heeded = {name: r for (name, r), share in zip(records.items(), shares, strict=True) if share}
    table, shares = as_columns(heeded, weighing=True), shares[shares > 0]
    if len(table.scores) == 0:
        return table.result(table.sources, table.corners, table.scores)

    # Scaled only afterwards, so that weighted scores which tie on paper still do.
    order, stops = in_groups(len(table.scores), table.ids, table.scores * shares[table.sources])
    shares = shares / shares.sum()
    origin, scores = table.sources[order], table.scores[order].astype(np.float64)
    weighted = scores * shares[origin]
    boxes = table.corners.take(order, axis=0).astype(np.float64, copy=False)
    founders, fused = cluster(boxes, weighted, stops, threshold, moving=method == "wbf")

    is_founder = founders == np.arange(len(founders))
    ranks = is_founder.cumsum()
    clusters = Clusters(ranks[-1], ranks[founders] - 1, origin, weighted, shares)
    fused_scores = np.minimum(rule(clusters), clusters.highest(scores))
    return table.result(
        order[is_founder],
        fused.compress(is_founder, axis=0).astype(table.corners.dtype, copy=False),
        fused_scores,
    )


def as_weights(weights: ArrayLike | None, count: int) -> Array:
    if weights is None:
        return np.ones(count)
    values = as_floats("weights", weights).astype(np.float64)
    if values.shape != (count,):
        raise ValueError(f"weights must have one number for each of {count} sources, not {weights}")
    if not ((values >= 0).all() and 0 < values.sum() < np.inf):
        raise ValueError(f"weights must be finite, not negative and not all 0, not {weights}")
    return values
