"""ensemble-boxes' fusion and suppression functions, under their own names.

Each takes one list of xyxy boxes in [0, 1], one of scores and one of labels for each model, and
returns boxes, scores and labels. As there, corners are put in order and clipped to [0, 1], and
boxes without area are dropped.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import boxcull
from boxcull._cpu.sort import argsort_descending
from boxcull._errors import InputError, Option, warn
from boxcull._inputs.arrays import Array, ArrayLike, as_floats, as_numpy, check_one_per_box
from boxcull._inputs.bad_rows import raise_for_scores
from boxcull._inputs.options import as_number, choose
from boxcull._records.fusion.box_fusion import SCORE_RULES, Fusion, as_weights, fuse_rows
from boxcull._shapes import FORMATS
from boxcull.compat import _lenient

__all__ = ["nms", "nms_method", "non_maximum_weighted", "soft_nms", "weighted_boxes_fusion"]

ByModel = Sequence[ArrayLike]
Result = tuple[Array, Array, Array]

_XYXY = FORMATS["xyxy"]
_DECAYS: dict[Any, str | None] = {1: "linear", 2: "gaussian", 3: None}


class _Pool(NamedTuple):
    """Every model's rows together."""

    boxes: Array
    scores: Array
    labels: Array
    models: Array

    def take(self, rows: Array) -> "_Pool":
        return _Pool(*[column.take(rows, axis=0) for column in self])

    def reversed(self) -> "_Pool":
        """For the later box to win a tie, as it does in ensemble-boxes."""
        return _Pool(self.boxes[::-1], self.scores[::-1], self.labels[::-1], self.models[::-1])


def weighted_boxes_fusion(
    boxes_list: ByModel,
    scores_list: ByModel,
    labels_list: ByModel,
    weights: ArrayLike | None = None,
    iou_thr: float = 0.55,
    skip_box_thr: float = 0.0,
    conf_type: str = "avg",
    allows_overflow: bool = False,
) -> Result:
    """Weighted box fusion, in float64 and by falling score. See `boxcull.fuse`.

    Boxes that score less than `skip_box_thr` take no part. With `allows_overflow`, an "avg" score
    goes on rising with the number of its members; without it, fusion lifts no score above 1.

    >>> weighted_boxes_fusion([[[0, 0, 0.5, 1]], [[0, 0, 0.6, 1]]], [[0.9], [0.6]], [[7], [7]])
    (array([[0.  , 0.  , 0.54, 1.  ]]), array([0.75]), array([7.]))
    """
    rule = choose("conf_type", conf_type, SCORE_RULES)

    def score(fusion: Fusion) -> Array:
        if allows_overflow and conf_type == "avg":
            return fusion.clusters.total
        return np.asarray(np.minimum(rule(fusion), np.maximum(fusion.clusters.best, 1)))

    pool = _pooled("_list", boxes_list, scores_list, labels_list, skip_box_thr)
    return _fused(pool, as_weights(weights, len(boxes_list)), iou_thr, score, moving=True)


def non_maximum_weighted(
    boxes_list: ByModel,
    scores_list: ByModel,
    labels_list: ByModel,
    weights: ArrayLike | None = None,
    iou_thr: float = 0.55,
    skip_box_thr: float = 0.0,
) -> Result:
    """Non-maximum weighted, in float32 and by falling score. See `boxcull.fuse`.

    >>> non_maximum_weighted([[[0, 0, 0.5, 1]], [[0, 0, 0.6, 1]]], [[0.9], [0.6]], [[7], [7]])[1]
    array([0.9], dtype=float32)
    """
    pool = _pooled("_list", boxes_list, scores_list, labels_list, skip_box_thr)
    shares = as_weights(weights, len(boxes_list))
    boxes, scores, labels = _fused(pool, shares, iou_thr, SCORE_RULES["max"], moving=False)
    dtype = np.float32 if len(scores) else np.float64
    return boxes.astype(dtype), scores.astype(dtype), labels.astype(dtype)


def nms(
    boxes: ByModel,
    scores: ByModel,
    labels: ByModel,
    iou_thr: float = 0.5,
    weights: ArrayLike | None = None,
) -> Result:
    """The rows that survive, by label and then by falling score.

    `weights` multiplies each model's scores by its share of their sum.

    >>> nms([[[0, 0, 0.5, 1]], [[0, 0, 0.6, 1]]], [[0.9], [0.6]], [[7], [7]], weights=[1, 3])
    (array([[0. , 0. , 0.6, 1. ]]), array([0.45]), array([7]))
    """
    return _suppressed(_pooled("", boxes, scores, labels), weights, len(boxes), iou_thr)


def soft_nms(
    boxes: ByModel,
    scores: ByModel,
    labels: ByModel,
    method: int = 2,
    iou_thr: float = 0.5,
    sigma: float = 0.5,
    thresh: float = 0.001,
    weights: ArrayLike | None = None,
) -> Result:
    """As `nms`, with linear (`method` 1), Gaussian (2) or hard (3) suppression.

    The scores come back decayed, where ensemble-boxes returns them as they went in.

    >>> soft_nms([[[0, 0, 1, 1]], [[0, 0, 1, 0.75]]], [[0.9], [0.8]], [[7], [7]], method=1)[1]
    array([0.9, 0.2])
    """
    pool = _pooled("", boxes, scores, labels)
    decay = choose("method", method, _DECAYS)  # type: ignore[arg-type]
    if decay is None:
        return _suppressed(pool, weights, len(boxes), iou_thr)
    threshold = min(max(as_number("iou_thr", iou_thr), 0.0), 1.0)
    keep, final = boxcull.soft_nms(
        pool.boxes,
        _weighted(pool, weights, len(boxes)),
        decay=decay,
        sigma=sigma if decay == "gaussian" else None,
        iou_threshold=threshold if decay == "linear" else None,
        labels=pool.labels,
        score_threshold=as_number("thresh", thresh),
    )
    return _by_label(pool, keep, final)


def nms_method(
    boxes: ByModel,
    scores: ByModel,
    labels: ByModel,
    method: int = 3,
    iou_thr: float = 0.5,
    sigma: float = 0.5,
    thresh: float = 0.001,
    weights: ArrayLike | None = None,
) -> Result:
    """As `soft_nms`, but by default with hard suppression.

    >>> nms_method([[[0, 0, 1, 1]], [[0, 0, 1, 0.75]]], [[0.9], [0.8]], [[7], [7]])[1]
    array([0.9])
    """
    return soft_nms(boxes, scores, labels, method, iou_thr, sigma, thresh, weights)


def _suppressed(pool: _Pool, weights: ArrayLike | None, count: int, iou_thr: float) -> Result:
    pool = pool.reversed()
    scores = _weighted(pool, weights, count)
    keep = _lenient.nms(pool.boxes, scores, as_number("iou_thr", iou_thr), pool.labels)
    return _by_label(pool, keep, scores[keep])


def _weighted(pool: _Pool, weights: ArrayLike | None, count: int) -> Array:
    if weights is None:
        return pool.scores
    shares = as_weights(weights, count)
    return np.asarray(pool.scores * shares[pool.models] / shares.sum())


def _by_label(pool: _Pool, keep: Array, scores: Array) -> Result:
    labels = pool.labels[keep]
    order = labels.argsort(kind="stable")
    return pool.boxes.take(keep[order], axis=0), scores[order], labels[order]


def _fused(
    pool: _Pool, shares: Array, iou_thr: float, score: Callable[[Fusion], Array], *, moving: bool
) -> Result:
    threshold = as_number("iou_thr", iou_thr)
    if np.count_nonzero(shares) < len(shares):
        pool = pool.take(shares[pool.models].nonzero()[0])
        pool = pool._replace(models=shares.nonzero()[0].searchsorted(pool.models))
        shares = shares[shares > 0]
    if len(pool.scores) == 0:
        return np.zeros((0, 4)), np.zeros(0), np.zeros(0)
    if pool.scores[pool.scores.argmin()] < 0:
        problem = "has negative scores, which cannot be weights; set "
        raise InputError(problem, Option("skip_box_thr", 0), argument="scores_list")
    boxes, scores, labels, models = pool.reversed()
    boxes, labels = boxes.astype(np.float64, copy=False), labels.astype(np.int64)
    fusion = fuse_rows(_XYXY, boxes, scores, [labels], models, shares, threshold, moving)
    scores, seeds, fused = score(fusion), fusion.clusters.seeds, fusion.clusters.means
    best = argsort_descending(scores)
    return fused.take(best, axis=0), scores[best], labels[seeds[best]].astype(np.float64)


def _pooled(
    suffix: str, boxes: ByModel, scores: ByModel, labels: ByModel, lowest: float | None = None
) -> _Pool:
    """The rows that score at least `lowest`, clipped. Errors add `suffix` to argument names."""
    if not len(boxes) == len(scores) == len(labels):
        raise InputError(
            f"boxes{suffix}, scores{suffix} and labels{suffix} must each have one entry for each "
            f"model, not {len(boxes)}, {len(scores)} and {len(labels)}"
        )
    models = [
        _one_model(f"{suffix}[{place}]", *given)
        for place, given in enumerate(zip(boxes, scores, labels, strict=True))
    ]
    # A model without rows has no say in the types.
    present = [model for model in models if len(model[0])] or [_one_model("", [], [], [])]
    corners, values, names = map(np.concatenate, zip(*present, strict=True))
    sources = np.arange(len(models)).repeat([len(model[0]) for model in models])
    pool = _Pool(as_floats("boxes", corners), as_floats("scores", values), names, sources)
    is_valid = len(values) == 0 or _is_valid(pool)
    if not is_valid:
        for place, (rows, some, _) in enumerate(models):
            rows, some = as_floats("boxes", rows), as_floats("scores", some)
            raise_for_scores(some, name=f"scores{suffix}[{place}]", negative_is_bad=False)
            bad = ~np.isfinite(rows).all(axis=1)
            _XYXY.raise_for_bad_row(f"boxes{suffix}[{place}]", rows, rows, among=bad)
    if lowest is not None:
        number = as_number("skip_box_thr", lowest)
        # Model by model, since the types of both decide how the threshold is rounded.
        floor = lowest if isinstance(lowest, np.floating) else number
        is_low = np.concatenate([some < floor for _, some, _ in present])
        pool = pool.take((~is_low).nonzero()[0]) if np.count_nonzero(is_low) else pool
    return pool if is_valid or len(pool.boxes) == 0 else _clipped(f"boxes{suffix}", pool)


def _is_valid(pool: _Pool) -> bool:
    """On a few boxes, `argmin` and counting take a fifth of the time of `min` and `all`."""
    boxes, sides, count = pool.boxes, pool.boxes.ravel(), len(pool.boxes)
    return bool(
        sides[sides.argmin()] >= 0
        and sides[sides.argmax()] <= 1
        and np.count_nonzero(boxes[:, :2] < boxes[:, 2:]) == 2 * count
        and np.count_nonzero(np.isfinite(pool.scores)) == count
    )


def _one_model(suffix: str, boxes: ArrayLike, scores: ArrayLike, labels: ArrayLike) -> Result:
    rows, values = _as_numbers(f"boxes{suffix}", boxes), _as_numbers(f"scores{suffix}", scores)
    names = as_numpy(f"labels{suffix}", labels)
    if rows.shape[1:] != (4,) or not values.shape == names.shape == (len(rows),):
        rows = _XYXY.hold(f"boxes{suffix}", rows)
        check_one_per_box(f"scores{suffix}", values, len(rows))
        check_one_per_box(f"labels{suffix}", names, len(rows))
    return rows, values, names


def _as_numbers(name: str, values: ArrayLike) -> Array:
    """In the dtype that NumPy would choose. `as_floats` reads Python's floats much sooner."""
    first = values
    while type(first) is list and first:
        first = first[0]
    return as_floats(name, values) if type(first) is float else as_numpy(name, values)


def _clipped(name: str, pool: _Pool) -> _Pool:
    boxes = pool.boxes
    if np.median(boxes.max(axis=1)) > 2:  # Clipping would leave nothing of them.
        raise InputError(
            "must lie in [0, 1], but most reach past 2; divide them by the image's width and "
            "height, or call boxcull.fuse or boxcull.nms, which take pixels",
            argument=name,
        )
    one, other = boxes[:, :2].clip(0, 1), boxes[:, 2:].clip(0, 1)
    clipped = np.hstack([np.minimum(one, other), np.maximum(one, other)])
    has_area = (one != other).all(axis=1)
    changed, dropped = ((clipped != boxes).any(axis=1) & has_area).sum(), (~has_area).sum()
    if changed or dropped:
        done = f"clipped to [0, 1] or reordered {changed}, and dropped {dropped} without area"
        warn(f"{name}: {done}")
    return pool._replace(boxes=clipped).take(has_area.nonzero()[0])
