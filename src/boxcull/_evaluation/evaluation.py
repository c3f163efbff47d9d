"""`evaluate`."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._evaluation.alignment import align
from boxcull._evaluation.coco import coco_figures, evaluator, suits_hotcoco, usual_cap
from boxcull._evaluation.curves import (
    PROTOCOLS,
    Curves,
    OperatingPoint,
    Tally,
    in_ranking_order,
    mean_of,
)
from boxcull._evaluation.id_checks import why_nothing_matches
from boxcull._evaluation.matching import Matcher, Matching, Objects, statuses
from boxcull._evaluation.text import columns, counted, percent
from boxcull._inputs.arrays import Array
from boxcull._inputs.options import as_fraction, as_limit, as_number, choose
from boxcull._records.detections import Detections
from boxcull._records.lookup import Listing

if TYPE_CHECKING:
    from hotcoco import COCOeval

_FEWEST_FOR_BEST = 5  # A threshold that is chosen among fewer detections says nothing.
_MOST_ANALYSED = 2000  # Classes. hotcoco's confusion matrix grows with their square.


@dataclasses.dataclass(frozen=True)
class ClassResult:
    """One class's figures. Its `ap` and `ap50` are None if it has no objects."""

    label: Any
    name: str
    objects: int
    ap: float | None
    ap50: float | None
    true: int
    false: int
    missed: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Matching):
    """What `evaluate` returns, and describes."""

    figures: dict[str, float]
    classes: list[ClassResult]
    protocol: str
    iou_threshold: float
    score_threshold: float | None
    max_detections: int | None
    notes: list[str]
    _matcher: Matcher

    @property
    def stats(self) -> Array:
        return np.array(list(self.figures.values()))

    @property
    def ap(self) -> float:
        return float(self.stats[0])

    @property
    def counts(self) -> OperatingPoint:
        masks = self.is_true, self.is_false, self.is_missed
        return OperatingPoint(self.score_threshold, *(int(mask.sum()) for mask in masks))

    @property
    def precision(self) -> float:
        return self.counts.precision

    @property
    def recall(self) -> float:
        return self.counts.recall

    @property
    def f1(self) -> float:
        return self.counts.f1

    @functools.cached_property
    def tally(self) -> Tally:
        return Tally(self._matcher, self.iou_threshold)

    @functools.cached_property
    def best(self) -> OperatingPoint:
        """The score threshold with the best F1, and the counts, precision, recall and F1 there."""
        every_image = np.ones(len(self._matcher.objects.listing), bool)
        return self.tally.at(every_image, self.tally.best_threshold(every_image))

    @property
    def reported(self) -> OperatingPoint:
        """At the score threshold that was given, or else at the best."""
        is_chosen = self.score_threshold is None and len(self.is_true) >= _FEWEST_FOR_BEST
        return self.best if is_chosen else self.counts

    @functools.cached_property
    def analysis(self) -> "COCOeval":
        """hotcoco's evaluator, for `tide_errors`, `confusion_matrix` and `image_diagnostics`.

        Its category ids are positions in `classes`, and its image ids positions in `images`.
        """
        found, objects = self._matcher.found, self._matcher.objects
        cap = self.max_detections or default_cap(objects)
        # Its confusion matrix knows no ignored objects but crowds, so those go, with their matches.
        is_difficult = objects.is_ignored & ~objects.is_crowd
        partners = self._matcher.assign([self.iou_threshold]).partners[0]
        takes_part = found.is_listed & ~np.append(is_difficult, False)[partners]
        rows = np.flatnonzero(takes_part & (self._matcher.ranks() < cap))
        objects = objects.take(np.flatnonzero(~is_difficult))
        by_image = objects._replace(labels=0 * objects.labels, categories={None: {}})
        if len(self.classes) > _MOST_ANALYSED or not suits_hotcoco(by_image, found.images[rows]):
            raise InputError(
                "hotcoco analyses boxes, rotated boxes, masks and keypoints, in up to "
                f"{_MOST_ANALYSED:,} classes and about a thousand objects an image"
            )
        names = [result.name for result in self.classes]
        run = evaluator(found.take(rows), objects, sorted({1, min(10, cap), cap}), names=names)
        if not np.isclose(run.params.iou_thrs, self.iou_threshold).any():
            run.params.iou_thrs = [self.iou_threshold]  # Or TIDE would take the nearest of COCO's.
        run.evaluate()
        return run

    @property
    def images(self) -> Listing:
        """The truth's images, by rising id."""
        return self._matcher.objects.listing

    def rows_of_image(self, image_id: Any) -> tuple[Array, Array]:
        """The detections and the rows of the truth in one of `images`."""
        found, objects = self._matcher.found, self._matcher.objects
        position = list(self.images).index(image_id)
        true_rows = np.unique(objects.rows[objects.images == position])
        return np.flatnonzero((found.images == position) & found.is_listed), true_rows

    def worst_images(self, count: int = 12) -> dict[Any, OperatingPoint]:
        """The images with the most false positives and misses, at the `reported` threshold."""
        threshold, sizes = self.reported.score_threshold, self._matcher.objects.counts_by_image()
        true, false = self.tally.counts_by(self.tally.images, len(sizes), threshold)
        table, ids = np.column_stack([true, false, sizes - true]), list(self.images)
        errors = table[:, 1:].sum(axis=1)
        worst = np.argsort(-errors, kind="stable")[: as_limit("count", count)]
        return {ids[i]: OperatingPoint(threshold, *table[i].tolist()) for i in worst if errors[i]}

    def to_dict(self, *, rows: bool = False) -> dict[str, Any]:
        """The figures as plain data for JSON; with `rows`, each detection's and object's too."""
        kinds = "true", "false", "ignored", "missed"
        masks = {name: getattr(self, f"is_{name}") for name in kinds}
        shares = "precision", "recall", "f1"
        data = {
            "stats": dict(self.figures),
            "protocol": self.protocol,
            "iou_threshold": self.iou_threshold,
            "score_threshold": self.score_threshold,
            "max_detections": self.max_detections,
            **{name: int(mask.sum()) for name, mask in masks.items()},
            **{name: getattr(self, name) for name in shares},
            "best": self.best._asdict() | {name: getattr(self.best, name) for name in shares},
            "classes": list(map(dataclasses.asdict, self.classes)),
            "notes": list(self.notes),
        }
        if rows:
            data["rows"] = {name: np.flatnonzero(mask).tolist() for name, mask in masks.items()}
            data["rows"] |= {"match": self.match.tolist(), "overlap": self.overlap.tolist()}
        return data

    def summary(self, *, per_class: bool = False) -> str:
        """The figures as text, in percent."""
        stats = [percent(value) for value in self.figures.values()]
        (given, true, false, missed), point = self.counts, self.reported
        scores = "" if given is None else f" and scores above {given:g}"
        chosen = "" if point == self.counts else f", at the best score threshold, {point[0]:g}"
        lines = [
            columns([list(self.figures), stats], text=0),
            f"At {self.measure} {self.iou_threshold:g}{scores}: {true:,} true, {false:,} false, "
            f"{self.is_ignored.sum():,} ignored, {missed:,} missed",
            f"Precision {percent(point.precision)}, recall {percent(point.recall)}, "
            f"F1 {percent(point.f1)}{chosen}",
            *self.notes,
        ]
        if per_class:
            heads = "Class", "Objects", "AP", "AP50", "True", "False", "Missed"
            rows = [
                (c.name, c.objects, percent(c.ap), percent(c.ap50), c.true, c.false, c.missed)
                for c in self.classes
                if c.objects or c.false
            ]
            lines = [columns([heads, *rows], text=1), "", *lines]
        return "\n".join(lines)

    @property
    def measure(self) -> str:
        return "OKS" if self._matcher.found.geometry.box_format == "pose" else "IoU"

    def __repr__(self) -> str:
        return self.summary()

    def __getstate__(self) -> dict[str, Any]:
        """hotcoco's evaluator cannot be pickled. It is made again when it is read."""
        return {name: value for name, value in vars(self).items() if name != "analysis"}


def evaluate(
    detections: Detections,
    truth: Detections,
    *,
    iou_type: str | None = None,
    protocol: str = "coco",
    iou_threshold: float = 0.5,
    score_threshold: float | None = None,
    max_detections: int | None = None,
    unlisted: str = "refuse",
) -> Evaluation:
    """Score detections against the ground truth.

    By falling score, each detection takes the free object of its label and image that it overlaps
    most. One that matches only a crowd, an ignored object or a don't-care region is neither true
    nor false.

    Parameters
    ----------
    detections : Detections
        Labels are the truth's category ids or names. Image ids are its image ids, its file names,
        or their stems. Where the detections have both an id and a name, the name decides.
    truth : Truth or Detections
    iou_type : {"bbox", "segm", "keypoints"}, optional
        What to evaluate: the boxes, the masks or the keypoints. By default `boxes`, in any format.
    protocol : {"coco", "voc07", "voc12"}
        COCO's AP is a mean over ten IoU thresholds. VOC's, which DOTA uses too, is at
        `iou_threshold`: the mean of 11 points on the curve (2007), or the area under it (2012).
    iou_threshold : float from 0 to 1
        A match needs at least this overlap, and more than none.
    score_threshold : float, optional
        Only detections that score strictly more are matched. It does not affect AP.
    max_detections : int, optional
        How many of each image and class count toward AP. For COCO, the default is 100 (20 for
        keypoints), or twice the objects of the fullest image if it has more. VOC has no cap.
    unlisted : {"refuse", "ignore", "count"}
        What to do with a detection whose label or image the truth does not list: raise, leave it
        out, or count it as false.

    Returns
    -------
    Evaluation
        It prints as a table, and `to_dict` gives plain data. Its arrays are NumPy's.

        - `figures`, `stats`: COCO's 12 figures (10 for keypoints) or VOC's one, by name and as an
          array, with -1 where there is no object to evaluate against. `ap` is the first.
        - `classes`: each class's `label`, `name`, `ap`, `ap50` and counts.
        - `precision`, `recall`, `f1`: at the two thresholds, with no cap; 0 if nothing is true.
        - `best`: those at the `score_threshold` that gives the best F1.
        - `is_true`, `is_false`, `is_ignored`: masks of the detections. One that is in none of them
          is not above `score_threshold`.
        - `match`, `overlap`: each detection's row in the truth and its IoU with that, or -1 and 0.
          In a crowd, the overlap is the share of the detection that is inside.
        - `is_object`, `is_missed`: masks of the truth's rows that count, and that were not found.
        - `notes`: what was evaluated, left out or capped, in words.
        - `analysis`: hotcoco's `COCOeval` of the same data.

    Examples
    --------
    >>> truth = Detections([[0, 0, 10, 10], [20, 20, 30, 30]])
    >>> result = evaluate(Detections([[0, 0, 10, 8], [0, 0, 9, 9]], [0.9, 0.8]), truth)
    >>> result.match, result.overlap, result.is_missed, result.f1
    (array([ 0, -1]), array([0.8, 0. ]), array([False,  True]), 0.5)
    """
    rule = choose("protocol", protocol, PROTOCOLS)
    iou_threshold = as_fraction("iou_threshold", iou_threshold)
    if score_threshold is not None:
        score_threshold = as_number("score_threshold", score_threshold)
    cap = None if max_detections is None else as_cap(max_detections)
    found, objects, notes, *_ = align(
        detections, truth, iou_type=iou_type, unlisted=unlisted, is_voc=rule.is_voc
    )
    matcher = Matcher(found, objects, is_voc=rule.is_voc)
    matching = statuses(matcher, iou_threshold, found.passes(score_threshold), len(truth))

    if cap is None and not rule.is_voc:
        cap = default_cap(objects)
        if cap > (usual := usual_cap(found.geometry.box_format)):
            notes.append(
                f"An image has {cap // 2:,} objects, so the cap of {usual} rose to {cap:,}."
            )
    ranks = matcher.ranks()
    within = found.is_listed & (ranks < (cap or len(ranks)))
    if over := int(found.is_listed.sum() - within.sum()):
        notes.append(
            f"AP leaves out {counted(over, 'detection')} over the cap of {cap:,} for each image "
            "and class."
        )
    if rule.is_voc:
        rows, thresholds = in_ranking_order(matcher, within), rule.iou_thresholds(iou_threshold)
        ap = Curves(matcher, rows, thresholds, rule.recalls).ap()
        figures = {"AP": mean_of(ap)}
        notes.insert(0, f"AP is by VOC 20{protocol[3:]}'s rule, at that IoU.")
    else:
        figures, ap = coco_figures(matcher, ranks, cap or 0)
    is_blank = figures["AP"] == 0 and not matching.is_true.any()
    if is_blank and within.any() and iou_threshold <= 0.5:
        notes.append(why_nothing_matches(detections, found, objects))

    has_ap50 = not rule.is_voc or iou_threshold == 0.5
    return Evaluation(
        **vars(matching),
        figures=figures,
        classes=_classes(matching, matcher, ap, has_ap50),
        protocol=protocol,
        iou_threshold=iou_threshold,
        score_threshold=score_threshold,
        max_detections=cap,
        notes=notes,
        _matcher=matcher,
    )


def as_cap(max_detections: int) -> int:
    if (cap := as_limit("max_detections", max_detections)) < 1:
        raise InputError(Option("max_detections"), " must be 1 or more, not 0")
    return cap


def default_cap(objects: Objects) -> int:
    """COCO's, unless that would hide some of an image's objects from even a perfect detector."""
    most = int(objects.counts_by_image().max(initial=0))
    usual = usual_cap(objects.geometry.box_format)
    return usual if most <= usual else 2 * most


def _classes(matching: Matching, matcher: Matcher, ap: Array, has_ap50: bool) -> list[ClassResult]:
    labels, objects = matcher.found.labels, matcher.objects
    missed_labels = objects.labels[matching.is_missed[objects.rows]]
    counts = (
        np.bincount(some, minlength=len(objects.categories)).tolist()
        for some in (labels[matching.is_true], labels[matching.is_false], missed_labels)
    )
    means = zip(ap.mean(axis=0).tolist(), ap[0].tolist(), strict=True)
    classes = []
    for (key, fields), (mean, first), true, false, missed in zip(
        objects.categories.items(), means, *counts, strict=True
    ):
        label = key.item() if isinstance(key, np.generic) else key
        name = str(fields.get("name", "all" if label is None else label))
        aps = (mean, first if has_ap50 else None) if true + missed else (None, None)
        classes.append(ClassResult(label, name, true + missed, aps[0], aps[1], true, false, missed))
    return classes
