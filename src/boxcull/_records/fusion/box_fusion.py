"""`fuse`: weighted box fusion and non-maximum weighted, which the ensemble-boxes drop-in shares."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import FLOAT64, Array, ArrayLike, as_floats
from boxcull._inputs.options import NO_LIMIT, as_fraction, as_limit, as_number, choose
from boxcull._inputs.scores import lowest_passing, precision_of
from boxcull._inputs.units import units_differ
from boxcull._ops.grouping import in_groups, places_in_image
from boxcull._records.columns import Columns, as_columns
from boxcull._records.detections import Detections, as_records
from boxcull._records.fusion.averaging import HAVE_A_MEAN, Clusters, cluster
from boxcull._records.truth import merged_listings
from boxcull._shapes.base import BoxFormat


class Fusion(NamedTuple):
    """The clusters, and what the score rules need to know of their sources."""

    clusters: Clusters
    weighted: Array  # By row: the score times its source's weight.
    sources: Array  # By row.
    weights: Array  # By source: positive, and scaled to a sum of 1.

    def weight_of_members(self) -> Array:
        return np.bincount(self.clusters.cluster_of, self.weights[self.sources])

    def weight_of_sources_present(self) -> Array:
        pairs = np.unique(self.clusters.cluster_of * len(self.weights) + self.sources)
        return np.bincount(pairs // len(self.weights), self.weights[pairs % len(self.weights)])


def _average(f: Fusion) -> Array:
    """The mean score, scaled down where a cluster has fewer members than there are sources."""
    return np.asarray(f.clusters.total / np.maximum(f.clusters.members / len(f.weights), 1))


def _maximum(f: Fusion) -> Array:
    return np.asarray(f.weighted[f.clusters.seeds] / f.weights[f.weights.argmax()])


def _box_and_model_average(f: Fusion) -> Array:
    return np.asarray(f.clusters.total / f.weight_of_members() * f.weight_of_sources_present())


def _absent_model_aware_average(f: Fusion) -> Array:
    absent = np.maximum(1 - f.weight_of_sources_present(), 0)
    return np.asarray(f.clusters.total / (f.weight_of_members() + absent))


SCORE_RULES: dict[str, Callable[[Fusion], Array]] = {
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
    score_threshold: float | None = None,
    max_detections: int | None = None,
) -> Detections:
    """Combine the detections of several models, for each image and label.

    Visits the boxes by falling score times weight. Each joins the cluster that it overlaps most, if
    by more than `iou_threshold`, or starts one. A cluster becomes the weighted mean of its boxes.

    Parameters
    ----------
    sources : Detections, one for each model
        Of axis-aligned, rotated or 3-D boxes, intervals or circles, in any coordinates so long as
        they share them. A source may be empty.
    method : {"wbf", "nmw"}
        Weighted box fusion measures against the cluster's mean so far. Non-maximum weighted
        measures against its first box, and weighs each member by that overlap too.
    weights : one number for each source, optional
        A source of weight 0 is ignored.
    iou_threshold : float from 0 to 1
    score_rule : {"avg", "max", "box_and_model_avg", "absent_model_aware_avg"}, optional
        By default "avg" for "wbf", and "max" for "nmw". No score exceeds its best member's.
    score_threshold : float, optional
        Only boxes that score strictly more take part. A fused score may still be lower.
    max_detections : int, optional
        The most boxes to return for each image.

    Returns
    -------
    Detections
        By image and then by falling score, in the first source's format. Each row has the mask,
        keypoints and other columns of its cluster's first box.

    Examples
    --------
    >>> fused = fuse([Detections([[0, 0, 10, 10]], [0.9]), Detections([[1, 0, 11, 10]], [0.6])])
    >>> fused.boxes, fused.scores
    (array([[ 0.4,  0. , 10.4, 10. ]]), array([0.75]))
    """
    usual_rule = choose("method", method, _USUAL_RULE)
    rule = choose("score_rule", usual_rule if score_rule is None else score_rule, SCORE_RULES)
    threshold = as_fraction("iou_threshold", iou_threshold)
    limit = as_limit("max_detections", max_detections)
    records = as_records("sources", sources)
    shares = as_weights(weights, len(records))
    if weights is not None:
        records = {name: records[name] for name, s in zip(records, shares, strict=True) if s}
        shares = shares[shares > 0]
    merged_listings(records)  # Refuses files that number their classes or images differently.
    table = as_columns(records, weighing=True)
    if table.box_format.name not in HAVE_A_MEAN:
        problem = f"have {table.box_format!r} shapes, which have no mean; convert them to boxes"
        raise InputError(problem, argument="sources")
    sizes = {name: len(record.boxes) for name, record in records.items()}
    _check_units(table, sizes)

    rows, origins = np.arange(len(table.scores)), np.arange(len(sizes)).repeat([*sizes.values()])
    shapes, scores, ids = table.shapes, table.scores, table.ids
    if score_threshold is not None:
        floor = as_number("score_threshold", score_threshold)
        rows = rows[scores >= lowest_passing(floor, precision_of(table.record.scores, scores))]
        shapes, scores, origins, *ids = (c.take(rows, 0) for c in (shapes, scores, origins, *ids))
    if len(rows) == 0:
        return table.result(rows, shapes, scores)
    moving = method == "wbf"
    fusion = fuse_rows(table.box_format, shapes, scores, ids, origins, shares, threshold, moving)
    seeds, scores = rows[fusion.clusters.seeds], np.minimum(rule(fusion), fusion.clusters.best)
    order = table.ranked(seeds, scores)
    if limit != NO_LIMIT:
        images = (
            np.zeros_like(order) if table.record.image_ids is None else table.ids[-1][seeds[order]]
        )
        order = order[places_in_image(images) < limit]
    return table.result(seeds[order], fusion.clusters.means.take(order, axis=0), scores[order])


def fuse_rows(
    box_format: BoxFormat,
    shapes: Array,
    scores: Array,
    ids: list[Array],
    sources: Array,
    weights: Array,
    threshold: float,
    moving: bool,
) -> Fusion:
    """Cluster contiguous float64 shapes within the groups that `ids` give."""
    # Weights are scaled only afterwards, so that weighted scores which tie on paper still do.
    scores = np.ascontiguousarray(scores, FLOAT64)
    weighted, total = scores * weights.take(sources), sum(weights.tolist())
    groups = in_groups(len(scores), ids, weighted)
    weighted /= total
    clusters = cluster(box_format, shapes, scores, weighted, groups, threshold, moving)
    return Fusion(clusters, weighted, sources, weights / total)


def _check_units(table: Columns, sizes: dict[str, int]) -> None:
    """Boxes that could never meet would come out unfused, and with lower scores."""
    if table.box_format.columns not in (4, 5) or len(sizes) < 2:  # Others are seldom in pixels.
        return
    boxes, stop = table.shapes[:, :4], 0
    largest = boxes.max(initial=0)
    for name, size in sizes.items():
        stop += size
        # One number settles nearly every call, at a tenth of the cost of the whole test.
        is_suspect = size and abs(boxes[stop - 1, 2]) <= 2 < largest
        if is_suspect and units_differ(boxes[stop - size : stop], largest):
            problem = "is normalized, but another source is in pixels; scale it by the image's size"
            raise InputError(problem, argument=name)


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
