"""`evaluate`."""

import dataclasses
from statistics import fmean
from typing import Any

import numpy as np

from boxcull._evaluation.alignment import Found, Objects, align
from boxcull._evaluation.coco import Figures, coco_figures
from boxcull._evaluation.matching import COCO_CAP, Matching, match
from boxcull._evaluation.text import columns, percent
from boxcull._inputs.arrays import Array
from boxcull._inputs.options import as_fraction, as_number
from boxcull._ops.grouping import in_groups
from boxcull._records.detections import Detections

_STAT_NAMES = ["AP", "AP50", "AP75", "APs", "APm", "APl"]
_STAT_NAMES += ["AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]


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

    stats: Array
    classes: list[ClassResult]
    iou_threshold: float
    score_threshold: float | None

    @property
    def ap(self) -> float:
        return float(self.stats[0])

    @property
    def precision(self) -> float:
        return _share(self.is_true.sum(), self.is_false.sum())

    @property
    def recall(self) -> float:
        return _share(self.is_true.sum(), self.is_missed.sum())

    @property
    def f1(self) -> float:
        return _share(2 * self.is_true.sum(), self.is_false.sum() + self.is_missed.sum())

    def to_dict(self, *, rows: bool = False) -> dict[str, Any]:
        """The figures as plain data for JSON; with `rows`, each detection's and object's too."""
        fates = {
            name: getattr(self, f"is_{name}") for name in ("true", "false", "ignored", "missed")
        }
        data = {
            "stats": dict(zip(_STAT_NAMES, self.stats.tolist(), strict=True)),
            "iou_threshold": self.iou_threshold,
            "score_threshold": self.score_threshold,
            **{name: int(mask.sum()) for name, mask in fates.items()},
            **{name: getattr(self, name) for name in ("precision", "recall", "f1")},
            "classes": list(map(dataclasses.asdict, self.classes)),
        }
        if rows:
            data["rows"] = {name: np.flatnonzero(mask).tolist() for name, mask in fates.items()}
            data["rows"] |= {"match": self.match.tolist(), "overlap": self.overlap.tolist()}
        return data

    def summary(self, *, per_class: bool = False) -> str:
        """The figures as text, in percent."""
        stats = [percent(None if value < 0 else value) for value in self.stats]
        scores = (
            "" if self.score_threshold is None else f" and scores above {self.score_threshold:g}"
        )
        lines = [
            columns([_STAT_NAMES, stats], text=0),
            f"At IoU {self.iou_threshold:g}{scores}: {self.is_true.sum():,} true, "
            f"{self.is_false.sum():,} false, {self.is_ignored.sum():,} ignored, "
            f"{self.is_missed.sum():,} missed",
            f"Precision {percent(self.precision)}, recall {percent(self.recall)}, "
            f"F1 {percent(self.f1)}",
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

    def __repr__(self) -> str:
        return self.summary()


def evaluate(
    detections: Detections,
    truth: Detections,
    *,
    iou_threshold: float = 0.5,
    score_threshold: float | None = None,
    unlisted: str = "refuse",
) -> Evaluation:
    """Score detections against the truth, by COCO's rules.

    By falling score, each detection takes the free object of its label and image that it overlaps
    most. One that finds none, but lies in a crowd, is neither true nor false.

    Parameters
    ----------
    detections : Detections of axis-aligned boxes
        Labels are the truth's category ids or names. Image ids are its image ids, its file names,
        or their stems.
    truth : Truth or Detections
    iou_threshold : float from 0 to 1
        A match needs at least this overlap, and more than none.
    score_threshold : float, optional
        Only detections that score strictly more are matched. Neither threshold affects AP.
    unlisted : {"refuse", "ignore", "count"}
        What to do with a detection whose label or image the truth does not list: raise, leave it
        out, or count it as false.

    Returns
    -------
    Evaluation
        It prints as a table, and `to_dict` gives plain data. Its arrays are NumPy's.

        - `stats`: COCO's 12 figures as pycocotools gives them, from the best 100 of each image and
          class, with -1 where there is no object to judge by. `ap` is the first.
        - `classes`: each class's `label`, `name`, `ap`, `ap50` and counts.
        - `precision`, `recall`, `f1`: at the two thresholds, with no cap; 0 if nothing is true.
        - `is_true`, `is_false`, `is_ignored`: masks of the detections. One that is in none of them
          is not above `score_threshold`.
        - `match`, `overlap`: each detection's row in the truth and its IoU with that, or -1 and 0.
          In a crowd, the overlap is the share of the detection that is inside.
        - `is_missed`: a mask of the truth's rows.

    Examples
    --------
    >>> truth = Detections([[0, 0, 10, 10], [20, 20, 30, 30]])
    >>> result = evaluate(Detections([[0, 0, 10, 8], [0, 0, 9, 9]], [0.9, 0.8]), truth)
    >>> result.match, result.overlap, result.is_missed, result.f1
    (array([ 0, -1]), array([0.8, 0. ]), array([False,  True]), 0.5)
    """
    iou_threshold = as_fraction("iou_threshold", iou_threshold)
    if score_threshold is not None:
        score_threshold = as_number("score_threshold", score_threshold)
    found, objects = align(detections, truth, unlisted)
    fates = match(found, objects, iou_threshold, score_threshold)
    stats, aps = _figures(found, objects)

    counted = found.labels[fates.is_true], found.labels[fates.is_false]
    true, false, missed = (
        np.bincount(labels, minlength=len(objects.categories)).tolist()
        for labels in (*counted, objects.labels[fates.is_missed])
    )
    classes = []
    for place, (key, entry) in enumerate(objects.categories.items()):
        label = key.item() if isinstance(key, np.generic) else key
        ap, ap50 = (None, None) if aps[place][0] < 0 else (fmean(aps[place]), aps[place][0])
        name = str(entry.get("name", "all" if label is None else label))
        counts = true[place], false[place], missed[place]
        classes.append(ClassResult(label, name, true[place] + missed[place], ap, ap50, *counts))
    return Evaluation(
        **vars(fates),
        stats=stats,
        classes=classes,
        iou_threshold=iou_threshold,
        score_threshold=score_threshold,
    )


def _figures(found: Found, objects: Objects) -> Figures:
    results = np.column_stack([found.images, found.boxes, found.scores, found.labels])
    truth = {
        "image_ids": objects.images,
        "category_ids": objects.labels,
        "boxes": objects.boxes,
        "area": objects.area,
        "iscrowd": objects.iscrowd,
    }
    counts = objects.image_count, len(objects.categories)
    return coco_figures(results[_within_cap(found)], *counts, truth)


def _within_cap(found: Found) -> Array:
    """The rows that COCO looks at. hotcoco would measure all the others before dropping them."""
    order, stops = in_groups(len(found.scores), [found.labels, found.images], found.scores)
    sizes = np.diff(stops, prepend=0)
    rank = np.arange(len(order)) - (stops - sizes).repeat(sizes)
    rows: Array = order[(rank < COCO_CAP) & found.is_listed[order]]
    return rows


def _share(good: Any, bad: Any) -> float:
    return float(good / (good + bad)) if good else 0.0
