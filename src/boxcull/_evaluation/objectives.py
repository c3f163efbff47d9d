"""What one setting scores, on all the images and on many halves of them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from boxcull._evaluation.alignment import Aligned, align, grown
from boxcull._evaluation.curves import PROTOCOLS, Curves, Protocol, Tally, in_ranking_order, mean_of
from boxcull._evaluation.matching import Found, Matcher, Objects, with_pairs
from boxcull._evaluation.overlaps import read_geometry
from boxcull._evaluation.settings import ClassThresholds, Settings
from boxcull._inputs.arrays import Array, as_numpy
from boxcull._inputs.ids import as_group_ids
from boxcull._inputs.scores import as_scores
from boxcull._records.detections import Detections

# The penalty for leaving the common threshold, for the root of the number of detections that change
# sides. It is about two standard errors of their surplus.
_EVIDENCE = 0.9


class Scores(NamedTuple):
    """Arrays have an entry for each half of the images. A split's halves lie side by side."""

    settings: Settings  # With the score thresholds that suit all the images, for F1.
    overall: float
    searched: Array  # On the half.
    unseen: Array  # On the other half, with what this half chose.


@dataclasses.dataclass(frozen=True)
class TuningData:
    """Candidates to try settings on, and the ground truth to evaluate them against."""

    models: list[Detections]  # Their column "row" is their place in `found`.
    labels: Array | None  # As the caller has them, by row.
    found: Found
    objects: Objects
    margin: float
    protocol: Protocol
    iou_threshold: float

    @classmethod
    def of(
        cls,
        candidates: Detections,
        sizes: list[int],
        aligned: Aligned,
        protocol: Protocol,
        iou_threshold: float,
    ) -> "TuningData":
        """`candidates` holds all the models' rows, `sizes` of each."""
        # Text is ranked here once, and not by every call.
        labels, image_ids = (
            None if column is None else as_group_ids("candidates", column, len(candidates))
            for column in (candidates.labels, candidates.image_ids)
        )
        shapes, box_format = candidates.shapes(aligned.iou_type)
        rows = {"row": np.arange(len(candidates))}
        bare = Detections(
            shapes, candidates.scores, labels, image_ids, box_format=box_format, columns=rows
        )
        stops = np.cumsum(sizes)
        models = [bare[stop - size : stop] for size, stop in zip(sizes, stops, strict=True)]
        given = None if candidates.labels is None else as_numpy("labels", candidates.labels)
        found = with_pairs(aligned.found, aligned.objects)
        return cls(models, given, found, aligned.objects, aligned.margin, protocol, iou_threshold)

    def run(self, settings: Settings) -> Matcher:
        # The data holds only the shapes that are evaluated, and ranks in place of the labels.
        arguments = {name: v for name, v in settings.arguments.items() if name != "iou_type"}
        suppression = Settings(settings.method, arguments, settings.before)
        kept = suppression.apply(self.models if settings.models else self.models[0])
        if settings.class_thresholds is not None:
            labels = None if self.labels is None else self.labels[kept.columns["row"]]
            kept = settings.class_thresholds.apply(kept.replace(labels=labels))
        found = self.found.take(as_numpy("rows", kept.columns["row"]))
        found = found._replace(scores=as_scores(kept.scores, len(kept)))
        if settings.call in ("merge", "fuse"):
            geometry = read_geometry("candidates", kept, None, found.geometry.box_format)
            found = found._replace(geometry=grown(geometry, self.margin), pairs=None)
        return Matcher(found, self.objects, is_voc=self.protocol.is_voc)

    def tally(self, settings: Settings) -> Tally:
        return Tally(self.run(settings), self.iou_threshold)

    @functools.cached_property
    def label_of_class(self) -> dict[int, Any]:
        """What the candidates call each of the truth's classes."""
        if self.labels is None:
            return {}
        classes, firsts = np.unique(self.found.labels, return_index=True)
        classes, firsts = classes[classes >= 0], firsts[classes >= 0]
        return dict(zip(classes.tolist(), self.labels[firsts].tolist(), strict=True))


def by_ap(data: TuningData, settings: Settings, halves: Array) -> Scores:
    """`halves` are masks of the images."""
    matcher, protocol = data.run(settings), data.protocol
    rows = in_ranking_order(matcher, matcher.found.is_listed)
    curves = Curves(matcher, rows, protocol.iou_thresholds(data.iou_threshold), protocol.recalls)
    # Rounded, so that the order of a sum cannot break a tie between settings.
    overall, *parts = (round(mean_of(curves.ap(images)), 12) for images in (None, *halves))
    searched = np.array(parts)
    return Scores(settings, overall, searched, searched.reshape(-1, 2)[:, ::-1].ravel())


def by_f1(data: TuningData, settings: Settings, halves: Array) -> Scores:
    """Each half chooses its own score threshold, unless the settings have one."""
    tally, parts = data.tally(settings), _with_the_whole(halves)
    if settings.class_thresholds or settings.arguments.get("score_threshold") is not None:
        return _scores(settings, parts, lambda part, images: tally.at(images, None).f1)

    cuts = [tally.best_threshold(images) for images in parts]
    if settings.call == "fuse":  # Its own threshold is for the boxes that go in.
        last = None if cuts[0] is None else ClassThresholds(cuts[0], {})
        chosen = dataclasses.replace(settings, class_thresholds=last)
    else:
        chosen = settings.with_arguments(score_threshold=cuts[0])
    tallies = dict.fromkeys(cuts, tally)
    if settings.call == "merge" and (numbers := {cut for cut in cuts if cut is not None}):
        # A threshold only shortens the other methods' results, but it takes votes from kept boxes.
        models = [model.filter(score_threshold=min(numbers)) for model in data.models]
        few = dataclasses.replace(data, models=models)
        tallies |= {cut: few.tally(settings.with_arguments(score_threshold=cut)) for cut in numbers}
    return _scores(chosen, parts, lambda at, images: tallies[cuts[at]].at(images, cuts[at]).f1)


def by_f1_per_class(data: TuningData, settings: Settings, halves: Array) -> Scores:
    """Each half chooses its own score threshold for each class."""
    tally, parts = data.tally(settings), _with_the_whole(halves)
    by_class = tally.labels.argsort(kind="stable")
    choices = [_class_thresholds(tally, by_class, images) for images in parts]
    kept = [tally.passing(*choice) for choice in choices]
    common, own = choices[0]
    if own or common is not None:
        by_label = {data.label_of_class[at]: threshold for at, threshold in own.items()}
        floor = tally.below_all() if common is None else common
        settings = dataclasses.replace(settings, class_thresholds=ClassThresholds(floor, by_label))
    return _scores(settings, parts, lambda part, images: tally.of(images, kept[part]).f1)


def _class_thresholds(
    tally: Tally, by_class: Array, images: Array
) -> tuple[float | None, dict[int, float]]:
    """The common threshold, and those of the classes that give evidence for another.

    Keeping a detection raises F1 if its chance of being true exceeds F1 / 2 (Lipton et al., 2014),
    so each class can maximise its own surplus. A penalty shrinks that choice toward the common one.
    """
    common = tally.best_threshold(images)
    price, count = tally.at(images, common).f1 / 2, tally.count_above(common)
    rows = by_class[images[tally.images[by_class]]]
    starts = np.flatnonzero(np.diff(tally.labels[rows], prepend=-1))
    if len(starts) < 2:
        return common, {}

    # Each class has a cut before each of its detections, and one after the last.
    sizes = np.diff(starts, append=len(rows)) + 1
    firsts, stops = sizes.cumsum() - sizes, np.r_[starts[1:], len(rows)]
    dropped = np.insert(tally.scores[rows], stops, -np.inf)
    kept = np.insert(tally.scores[rows], starts, np.inf)
    usual = firsts + np.add.reduceat(rows < count, starts)
    surplus = np.insert(tally.is_true[rows] - price, starts, 0).cumsum()
    surplus -= surplus[usual].repeat(sizes)
    surplus -= _EVIDENCE * np.sqrt(abs(np.arange(len(surplus)) - usual.repeat(sizes)))
    surplus[kept == dropped] = -np.inf  # Equal scores go together.
    own = {}
    for at in np.flatnonzero(np.maximum.reduceat(surplus, firsts) > 0):
        cut = firsts[at] + surplus[firsts[at] : firsts[at] + sizes[at]].argmax()
        own[int(tally.labels[rows[starts[at]]])] = tally.threshold_between(kept[cut], dropped[cut])
    return common, own


def _with_the_whole(halves: Array) -> Array:
    return np.vstack([np.ones(halves.shape[1], bool), halves])


def _scores(settings: Settings, parts: Array, f1: Callable[[int, Array], float]) -> Scores:
    """`f1(part, images)` is the F1 on the images, with the thresholds that the part chose."""
    overall, *searched = (f1(part, images) for part, images in enumerate(parts))
    unseen = [f1(part, ~images) for part, images in enumerate(parts[1:], 1)]
    return Scores(settings, overall, np.array(searched), np.array(unseen))


def warm_up() -> None:
    """Compile the kernels of `evaluate` and `tune`, for axis-aligned boxes."""
    record = Detections(np.ones((1, 4)), np.ones(1))
    data = TuningData.of(record, [1], align(record, record), PROTOCOLS["coco"], 0.5)
    for score in by_ap, by_f1:
        score(data, Settings("hard", {}), np.empty((0, 1), bool))
