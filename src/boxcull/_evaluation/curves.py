"""AP and F1 from the matches, on all the images or on any part of them.

Matching never crosses images, so it is done once, and a part only picks among its results.
"""

from typing import NamedTuple

import numpy as np

from boxcull._evaluation import kernels
from boxcull._evaluation.kernels import NO_MATCH, Ranking
from boxcull._evaluation.matching import Matcher
from boxcull._inputs.arrays import Array
from boxcull._inputs.scores import lowest_passing
from boxcull._ops.grouping import by_image_then_score


class Protocol(NamedTuple):
    is_voc: bool
    recalls: Array  # Where precision is read. With none, AP is the area under the curve.

    def iou_thresholds(self, iou_threshold: float) -> Array:
        return np.array([iou_threshold]) if self.is_voc else np.linspace(0.5, 0.95, 10)


PROTOCOLS = {
    "coco": Protocol(False, np.linspace(0, 1, 101)),
    "voc07": Protocol(True, np.linspace(0, 1, 11)),
    "voc12": Protocol(True, np.empty(0)),
}
ANY_SIZE = -np.inf, np.inf


def in_ranking_order(matcher: Matcher, among: Array) -> Array:
    """The rows of the mask by class, falling score and image, as pycocotools orders them."""
    found = matcher.found
    rows = matcher.order[among[matcher.order]]
    ranking: Array = rows[by_image_then_score(found.scores[rows], found.labels[rows])]
    return ranking


class Curves:
    """A precision-recall curve for each IoU threshold and class, for objects of some sizes."""

    def __init__(
        self,
        matcher: Matcher,
        rows: Array,
        iou_thresholds: Array,
        recalls: Array,
        areas: tuple[float, float] = ANY_SIZE,
    ) -> None:
        found, objects, (low, high) = matcher.found, matcher.objects, areas
        own_areas, true_areas = found.geometry.areas[rows], objects.geometry.areas
        counts = ~objects.is_ignored & (low <= true_areas) & (true_areas <= high)
        self._labels, self._images = objects.labels[counts], objects.images[counts]
        self._recalls, self._rows = recalls, rows
        self._shape = levels, classes = len(iou_thresholds), len(objects.categories)

        partners = matcher.assign(iou_thresholds, ~counts).partners
        ranks = np.flatnonzero((partners.max(axis=0) != NO_MATCH)[rows])
        partners, labels = partners.take(rows[ranks], axis=1), found.labels[rows]
        level, column = np.nonzero(partners != NO_MATCH)
        self._curve_of = level * classes + labels[ranks[column]]
        self._ranking = Ranking(
            found.images[rows],
            (low <= own_areas) & (own_areas <= high),
            np.searchsorted(labels, np.arange(classes)),
            ranks[column],
            counts[partners[level, column]],
            np.bincount(self._curve_of, minlength=levels * classes).cumsum(),
        )
        self._scratch = np.empty(2 * len(rows) + 1)
        self._every_image = np.ones(len(objects.listing), bool)

    def ap(self, images: Array | None = None) -> Array:
        """By threshold and class, on the images of the mask. NaN for a class without objects."""
        images = self._every_image if images is None else images
        sizes, out = self._sizes(images), np.empty(self._shape)
        arguments = self._ranking, images, sizes, self._recalls, self._scratch
        kernels.average_precisions(*arguments, out.reshape(-1))
        return np.where(sizes > 0, out, np.nan)

    def recall(self, among: Array) -> Array:
        """By threshold and class, from the detections of the mask."""
        is_true = self._ranking.is_true & among[self._rows[self._ranking.matched]]
        true = np.bincount(self._curve_of[is_true], minlength=self._shape[0] * self._shape[1])
        sizes = self._sizes(self._every_image)
        recall: Array = true.reshape(self._shape) / np.where(sizes > 0, sizes, np.nan)
        return recall

    def _sizes(self, images: Array) -> Array:
        return np.bincount(self._labels[images[self._images]], minlength=self._shape[1])


def mean_of(figures: Array) -> float:
    """Over the classes that have objects, or COCO's -1 if none has."""
    known = figures[~np.isnan(figures)]
    return float(known.mean()) if len(known) else -1.0


class OperatingPoint(NamedTuple):
    """The counts among the detections that score more than a threshold. None keeps them all."""

    score_threshold: float | None
    true: int
    false: int
    missed: int

    @property
    def precision(self) -> float:
        return self.true / (self.true + self.false) if self.true else 0.0

    @property
    def recall(self) -> float:
        return self.true / (self.true + self.missed) if self.true else 0.0

    @property
    def f1(self) -> float:
        return 2 * self.true / (2 * self.true + self.false + self.missed) if self.true else 0.0


class Tally:
    """The true and false positives at one IoU threshold, by falling score."""

    def __init__(self, matcher: Matcher, iou_threshold: float) -> None:
        found, objects = matcher.found, matcher.objects
        partners = matcher.assign([iou_threshold]).partners[0]
        is_true = np.append(~objects.is_ignored, False)[partners]
        rows = np.flatnonzero(is_true | (found.is_listed & (partners == NO_MATCH)))
        rows = rows[by_image_then_score(found.scores[rows], None)]
        self.scores, self.is_true = found.scores[rows].astype(np.float64), is_true[rows]
        self.images, self.labels = found.images[rows], found.labels[rows]
        self._falling, self._precision = -self.scores, found.precision
        self._classes = len(objects.categories)
        self._sizes = objects.counts_by_image()

    def lowest_passing(self, score_threshold: float | None) -> float:
        return float(lowest_passing(score_threshold, self._precision))

    def count_above(self, score_threshold: float | None) -> int:
        return int(np.searchsorted(self._falling, -self.lowest_passing(score_threshold), "right"))

    def at(self, images: Array, score_threshold: float | None) -> OperatingPoint:
        return self.of(images, slice(self.count_above(score_threshold)), score_threshold)

    def of(
        self, images: Array, kept: Array | slice, score_threshold: float | None = None
    ) -> OperatingPoint:
        """The counts on the images of the mask, if only the `kept` detections were made."""
        is_true = self.is_true[kept][images[self.images[kept]]]
        true = int(np.count_nonzero(is_true))
        missed = int(self._sizes[images].sum()) - true
        return OperatingPoint(score_threshold, true, len(is_true) - true, missed)

    def counts_by(self, keys: Array, size: int, score_threshold: float | None) -> list[Array]:
        """The true and the false positives in each of its `images`, or of its `labels`."""
        kept = slice(self.count_above(score_threshold))
        masks = self.is_true[kept], ~self.is_true[kept]
        return [np.bincount(keys[kept][mask], minlength=size) for mask in masks]

    def best_threshold(self, images: Array) -> float | None:
        """The shortest number that gives the best F1. None if it is best to keep everything."""
        size = int(self._sizes[images].sum())
        kept, dropped = kernels.best_cut(self.scores, self.images, self.is_true, images, size)
        return None if np.isnan(kept) else self.threshold_between(kept, dropped)

    def threshold_between(self, kept: float, dropped: float) -> float:
        """A short number that parts two scores. Either may be infinite."""
        if dropped == -np.inf:
            dropped = kept / 2 if kept > 0 else 2 * kept - 1
        middle = dropped + 0.01 if kept == np.inf else (kept + dropped) / 2
        roundings = (float(f"{middle:.{digits}g}") for digits in range(2, 18))
        parting = (t for t in roundings if dropped < self.lowest_passing(t) <= kept)
        return float(next(parting, dropped))

    def below_all(self) -> float:
        return 2 * float(self.scores[-1]) - 1 if self.scores[-1] <= 0 else 0.0

    def passing(self, common: float | None, by_class: dict[int, float]) -> Array:
        """The detections that score more than their class's threshold."""
        floors = np.full(self._classes, self.lowest_passing(common))
        floors[list(by_class)] = [self.lowest_passing(t) for t in by_class.values()]
        return np.flatnonzero(self.scores >= floors[self.labels])
