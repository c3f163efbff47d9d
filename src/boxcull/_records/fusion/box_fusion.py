"""`fuse`: weighted box fusion and non-maximum weighted, which the ensemble-boxes drop-in shares."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array, ArrayLike, as_floats
from boxcull._inputs.options import as_fraction, choose
from boxcull._ops.grouping import in_groups
from boxcull._records.columns import as_columns, as_list
from boxcull._records.detections import Detections
from boxcull._records.fusion.clustering import cluster


class Clusters(NamedTuple):
    """What the score rules need. The weights are scaled to a sum of 1."""

    number: int
    cluster_of: Array  # By member: the number of its cluster.
    sources: Array  # By member.
    scores: Array  # By member, weighted.
    unweighted: Array
    weights: Array  # By source.

    def total(self, values: Array | None) -> Array:
        return np.bincount(self.cluster_of, values)

    def weight_of_sources_present(self) -> Array:
        owner, source = np.divmod(
            np.unique(self.cluster_of * len(self.weights) + self.sources), len(self.weights)
        )
        return np.bincount(owner, self.weights[source])

    def highest(self, values: Array) -> Array:
        highest = np.zeros(self.number)
        np.maximum.at(highest, self.cluster_of, values)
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
    used = {name: r for (name, r), share in zip(records.items(), shares, strict=True) if share}
    table, shares = as_columns(used, weighing=True), shares[shares > 0]
    if len(table.scores) == 0:
        return table.result(table.sources, table.corners, table.scores)

    seeds, fused, clusters = fuse_rows(
        table.corners, table.scores, table.ids, table.sources, shares, threshold, method == "wbf"
    )
    scores = np.minimum(rule(clusters), clusters.highest(clusters.unweighted))
    return table.result(seeds, fused.astype(table.corners.dtype, copy=False), scores)


def fuse_rows(
    boxes: Array,
    scores: Array,
    ids: list[Array],
    sources: Array,
    weights: Array,
    threshold: float,
    moving: bool,
) -> tuple[Array, Array, Clusters]:
    """Each cluster's first row and its mean box, and what the score rules need."""
    # Weights are scaled only afterwards, so that weighted scores which tie on paper still do.
    order, stops = in_groups(len(scores), ids, scores * weights[sources])
    weights, sources = weights / weights.sum(), sources[order]
    scores = scores[order].astype(np.float64)
    weighted = scores * weights[sources]
    boxes = boxes.take(order, axis=0).astype(np.float64, copy=False)
    seed_of, fused = cluster(boxes, weighted, stops, threshold, moving=moving)
    seeds = (seed_of == np.arange(len(seed_of))).nonzero()[0]
    clusters = Clusters(len(seeds), seeds.searchsorted(seed_of), sources, weighted, scores, weights)
    return order[seeds], fused.take(seeds, axis=0), clusters


def as_weights(weights: ArrayLike | None, count: int) -> Array:
    if weights is None:
        return np.ones(count)
    values = as_floats("weights", weights).astype(np.float64)
    if values.shape != (count,):
        problem = f"must have one number for each of {count} sources, not {weights}"
        raise InputError(problem, argument="weights")
    if not ((values >= 0).all() and 0 < values.sum() < np.inf):
        problem = f"must be finite, not negative and not all 0, not {weights}"
        raise InputError(problem, argument="weights")
    return values
