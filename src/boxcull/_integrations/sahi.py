"""SAHI's post-processing. Most of its time goes on Python objects, so whole steps are replaced."""

import functools
import math
from typing import Any

import numpy as np

from boxcull._cpu.pairs import close_pairs
from boxcull._inputs.arrays import FLOAT32, FLOAT64, Array, as_floats
from boxcull._integrations.changes import Changes
from boxcull._ops.suppression import nms
from boxcull._shapes import FORMATS

_METRICS = {"IOU": "iou", "IOS": "ios"}


def accelerate(combine: Any, changes: Changes) -> None:
    """GreedyNMMPostprocess, the default, inherits the second of these."""
    for owner, ours in (combine.NMSPostprocess, _suppress), (combine.NMMPostprocess, _merge):
        name = f"sahi.postprocess.combine.{owner.__name__}"
        call = changes.with_fallback(name, functools.partial(ours, combine), owner.__call__)
        changes.set(owner, "__call__", call)


def _suppress(combine: Any, self: Any, object_predictions: list[Any]) -> list[Any] | None:
    if not _is_usual(self, object_predictions):
        return None
    table = _as_table(object_predictions)
    order = _by_score(table)
    keep = order[_nms(self, table.take(order, axis=0))]
    if not self.class_agnostic:  # Equal scores then come in order of category.
        keep = keep[np.lexsort((table[keep, 5], -table[keep, 4]))]
    return [object_predictions[row] for row in keep.tolist()]


def _merge(combine: Any, self: Any, object_predictions: list[Any]) -> list[Any] | None:
    if not _is_usual(self, object_predictions):
        return None
    table, options = _as_table(object_predictions), (self.match_metric, self.match_threshold)
    find_groups = self._agnostic_func if self.class_agnostic else self._batched_func
    if find_groups in (combine.greedy_nmm, combine.batched_greedy_nmm):
        groups = _greedy_groups(self, table)
    else:
        groups = find_groups(table, *options)
    if any(prediction.mask for prediction in object_predictions):  # They unite polygons.
        wrapped = combine.ObjectPredictionList(object_predictions)
        return list(combine._apply_merge(wrapped, groups, *options))
    return [
        _united(combine.ObjectPrediction, object_predictions, first, members, *options)
        for first, members in groups.items()
    ]


def _is_usual(step: Any, predictions: list[Any]) -> bool:
    return len(predictions) > 0 and step.match_metric in _METRICS and 0 < step.match_threshold <= 1


def _as_table(predictions: list[Any]) -> Array:
    """Rows of x1, y1, x2, y2, score and category, which they round to float32."""
    columns = (
        as_floats("boxes", [each.bbox.box for each in predictions]),
        as_floats("scores", [each.score.value for each in predictions]),
        as_floats("categories", [each.category.id for each in predictions]),
    )
    return np.column_stack(columns).astype(FLOAT32)


def _by_score(table: Array) -> Array:
    """The rows by falling score, and in a tie by their coordinates, which only ties pay for."""
    order = (-table[:, 4]).argsort()
    scores = table[order, 4]
    is_tied = np.zeros(len(order), bool)
    is_tied[1:] = scores[1:] == scores[:-1]
    is_tied[:-1] |= is_tied[1:]
    tied = np.sort(order[is_tied])
    x1, y1, x2, y2, scores, _ = table.take(tied, axis=0).T
    order[is_tied] = tied[np.lexsort((y2, x2, y1, x1, -scores))]
    return order


def _nms(step: Any, table: Array) -> Array:
    keep: Array = nms(
        table[:, :4].astype(FLOAT64),
        table[:, 4],
        _just_below(step.match_threshold),
        labels=None if step.class_agnostic else table[:, 5].astype(np.int64),
        metric=_METRICS[step.match_metric],
    )
    return keep


def _just_below(threshold: float) -> float:
    """They match at the threshold itself."""
    return math.nextafter(threshold, 0)


def _greedy_groups(step: Any, table: Array) -> dict[int, list[int]]:
    """For each row that NMS keeps, the rows that it suppresses."""
    order = _by_score(table)
    if not step.class_agnostic:
        order = order[table[order, 5].argsort(kind="stable")]
    table = table.take(order, axis=0)
    is_kept = np.zeros(len(order), bool)
    is_kept[_nms(step, table)] = True
    starts: Any = [] if step.class_agnostic else np.diff(table[:, 5]).nonzero()[0] + 1
    stops = np.array([*starts, len(order)], np.int64)

    xyxy, threshold = FORMATS["xyxy"], _just_below(step.match_threshold)
    metric = xyxy.metric(_METRICS[step.match_metric])
    shapes = xyxy.to_shapes(table[:, :4].astype(FLOAT64), metric, threshold)
    keepers, members, _ = close_pairs(shapes, stops, is_kept, threshold, first_only=True)
    groups: dict[int, list[int]] = {row: [] for row in order[is_kept].tolist()}
    by_rank = members.argsort()
    for keeper, member in zip(*order[[keepers[by_rank], members[by_rank]]].tolist(), strict=True):
        groups[keeper].append(member)
    return groups


def _united(
    make: Any, predictions: list[Any], first: int, members: list[int], metric: str, threshold: float
) -> Any:
    """The first box, grown by each member in turn that still matches it. Builds one object."""
    best = start = predictions[first]
    x1, y1, x2, y2 = start.bbox.box
    has_grown = False
    for member in map(predictions.__getitem__, members):
        left, top, right, bottom = member.bbox.box
        width = (x2 if x2 < right else right) - (x1 if x1 > left else left)
        height = (y2 if y2 < bottom else bottom) - (y1 if y1 > top else top)
        if width <= 0 or height <= 0:
            continue
        shared, own, other = width * height, (x2 - x1) * (y2 - y1), (right - left) * (bottom - top)
        whole = own + other - shared if metric == "IOU" else own if own < other else other
        if shared / whole >= threshold:
            x1, y1 = x1 if x1 < left else left, y1 if y1 < top else top
            x2, y2 = x2 if x2 > right else right, y2 if y2 > bottom else bottom
            best, has_grown = best if best.score.value > member.score.value else member, True
    if not has_grown:
        return start
    return make(
        bbox=[x1, y1, x2, y2],
        score=best.score.value,
        category_id=best.category.id,
        category_name=best.category.name,
        shift_amount=list(start.bbox.shift_amount),
    )
