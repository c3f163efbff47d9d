"""What one setting scores, on all the images and on many halves of them.

Matching never crosses images, so it is done once, and a half only picks among its results. That is
why AP is summed here and not by hotcoco; the tests hold the two equal.
"""

import functools
from typing import NamedTuple

import numpy as np

from boxcull._evaluation.alignment import Found, Objects, coco_boxes
from boxcull._evaluation.coco_matching import NO_MATCH
from boxcull._evaluation.matching import claims, match
from boxcull._evaluation.settings import Settings
from boxcull._inputs.arrays import Array
from boxcull._inputs.ids import as_group_ids
from boxcull._inputs.scores import as_scores, lowest_passing
from boxcull._records.detections import Detections

_OVERLAPS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)  # COCO's.


class Scores(NamedTuple):
    """Arrays have a row for each split of the images, and a column for each of its two halves."""

    settings: Settings  # With the score threshold that suits all the images, for F1.
    overall: float
    searched: Array  # On the half.
    unseen: Array  # On the other half, with what this half chose.


class Bench(NamedTuple):
    """Candidates to try settings on, and the truth to judge them by."""

    candidates: Detections  # Their column "row" is their place in `found`.
    found: Found
    objects: Objects

    @classmethod
    def of(cls, candidates: Detections, found: Found, objects: Objects) -> "Bench":
        # Text is ranked here once, and not by every call.
        ids = (
            None if column is None else as_group_ids("candidates", column, len(candidates))
            for column in (candidates.labels, candidates.image_ids)
        )
        bare = Detections(
            candidates.boxes,
            candidates.scores,
            *ids,
            box_format=candidates.box_format,
            columns={"row": np.arange(len(candidates))},
        )
        return cls(bare, found, objects)

    def run(self, settings: Settings) -> Found:
        kept = settings.apply(self.candidates)
        rows = kept.columns["row"]
        return self.found._replace(
            boxes=coco_boxes("candidates", kept),
            scores=as_scores(kept.scores, len(kept)),
            labels=self.found.labels[rows],
            images=self.found.images[rows],
        )

    def above(self, score_threshold: float) -> "Bench":
        return self._replace(candidates=self.candidates[self.found.passes(score_threshold)])


def by_ap(bench: Bench, settings: Settings, halves: Array) -> Scores:
    """`halves` are masks of the images, shaped (splits, 2, images)."""
    curves = Curves(bench.run(settings), bench.objects)
    searched = np.array([[curves.ap(half) for half in split] for split in halves])
    overall = curves.ap(np.ones(bench.objects.image_count, bool))
    return Scores(settings, overall, searched.reshape(-1, 2), searched.reshape(-1, 2)[:, ::-1])


class Curves:
    """COCO's precision-recall curves, one for each overlap and class, laid end to end."""

    def __init__(self, found: Found, objects: Objects) -> None:
        self._objects, self._classes = objects, len(objects.categories)
        rows = np.flatnonzero(found.is_listed)
        rows = rows[np.lexsort((found.images[rows], -found.scores[rows], found.labels[rows]))]
        self._images = found.images[rows]
        self._class_starts = np.searchsorted(found.labels[rows], np.arange(self._classes))

        # Only the matches are listed, since a curve is read only where it rises.
        partners = claims(found, objects, found.is_listed, _OVERLAPS).partners[:, rows]
        level, self._ranks = np.nonzero(partners != NO_MATCH)
        self._is_true = ~objects.iscrowd[partners[level, self._ranks]]
        self._curves = level * self._classes + found.labels[rows[self._ranks]]

    def ap(self, images: Array) -> float:
        """The mean over the curves, had there been only these images."""
        objects = self._objects
        labels = objects.labels[images[objects.images] & ~objects.iscrowd]
        sizes = np.bincount(labels, minlength=self._classes)
        present = images[self._images]
        above = np.r_[0, np.cumsum(present)]  # How many detections precede each rank.

        chosen = present[self._ranks]
        ranks, is_true, curves = self._ranks[chosen], self._is_true[chosen], self._curves[chosen]
        matched = _counted(curves)[is_true]
        ranks, curves = ranks[is_true], curves[is_true]
        true, label = _counted(curves), curves % self._classes
        false = above[ranks + 1] - above[self._class_starts[label]] - matched

        # The best precision from here on. The shift keeps a curve from seeing the next one.
        shifted = true / (true + false) - curves
        envelope = np.maximum.accumulate(shifted[::-1])[::-1] + curves
        reached = np.searchsorted(_RECALLS, true / sizes[label], "right")
        newly_reached = reached - np.where(true > 1, np.roll(reached, 1), 0)
        points = len(_OVERLAPS) * len(_RECALLS) * np.count_nonzero(sizes)
        # Rounded, so that the order of a sum cannot break a tie between settings.
        return round(float((envelope * newly_reached).sum() / points), 12)


def _counted(runs: Array) -> Array:
    """1, 2, 3 and so on along each run of equal values."""
    places = np.arange(len(runs))
    starts = np.where(np.diff(runs, prepend=-1) != 0, places, 0)
    counts: Array = places + 1 - np.maximum.accumulate(starts)
    return counts


def by_f1(bench: Bench, settings: Settings, halves: Array, iou_threshold: float) -> Scores:
    """Each half chooses its own score threshold."""
    everything, sides = (
        np.ones(bench.objects.image_count, bool),
        halves.reshape(-1, halves.shape[2]),
    )
    tally = Tally(bench.run(settings), bench.objects, iou_threshold)
    best, *cuts = (tally.best_threshold(images) for images in (everything, *sides))

    @functools.cache
    def tally_at(cut: float | None) -> Tally:
        # A threshold only shortens the other methods' results, but it takes votes from kept boxes.
        if settings.method != "vote" or cut is None:
            return tally
        return Tally(bench.above(cut).run(settings), bench.objects, iou_threshold)

    searched, unseen = (
        np.array([tally_at(c).f1(images, c) for c, images in zip(cuts, masks, strict=True)])
        for masks in (sides, ~sides)
    )
    overall = tally_at(best).f1(everything, best)
    return Scores(settings.above(best), overall, searched.reshape(-1, 2), unseen.reshape(-1, 2))


class Tally:
    """The true and false detections, by falling score."""

    def __init__(self, found: Found, objects: Objects, iou_threshold: float) -> None:
        fates = match(found, objects, iou_threshold)
        rows = np.flatnonzero(fates.is_true | fates.is_false)
        rows = rows[np.argsort(-found.scores[rows])]
        self._scores, self._images = found.scores[rows], found.images[rows]
        self._is_true, self._precision = fates.is_true[rows], found.precision
        self._object_images = objects.images[~objects.iscrowd]

    def f1(self, images: Array, score_threshold: float | None) -> float:
        passes = self._scores >= lowest_passing(score_threshold, self._precision)
        is_true = self._is_true[passes & images[self._images]]
        return float(2 * is_true.sum() / (len(is_true) + images[self._object_images].sum()))

    def best_threshold(self, images: Array) -> float | None:
        """None if it is best to keep everything."""
        present = images[self._images]
        scores, true = self._scores[present], np.cumsum(self._is_true[present])
        if not true[-1:].any():
            return None
        last_kept = np.flatnonzero(np.diff(scores, append=-np.inf))  # Equal scores go together.
        f1 = true[last_kept] / (last_kept + 1 + images[self._object_images].sum())
        last = last_kept[f1.argmax()]
        if last == len(scores) - 1:
            return None
        kept, dropped = scores[last : last + 2].tolist()
        roundings = (float(f"{(kept + dropped) / 2:.{digits}g}") for digits in range(2, 18))
        parting = (t for t in roundings if dropped < lowest_passing(t, self._precision) <= kept)
        return float(next(parting, dropped))
