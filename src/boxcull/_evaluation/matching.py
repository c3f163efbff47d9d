"""Which detection found which object."""

import dataclasses
from typing import NamedTuple

import numpy as np

from boxcull._cpu.pairs import new_search
from boxcull._evaluation import kernels
from boxcull._evaluation.kernels import NO_MATCH, Assignment, BoxGroups, Pairs
from boxcull._evaluation.overlaps import Geometry, overlapping_pairs, ranges_of
from boxcull._inputs.arrays import Array, ArrayLike, ragged_range
from boxcull._inputs.scores import lowest_passing
from boxcull._ops.grouping import by_image_then_score
from boxcull._records.lookup import UNLISTED, Listing
from boxcull._rounding_margins import MATCHING
from boxcull._rules import IOS
from boxcull._shapes import FORMATS

_EXACT = 1 - 1e-10  # What COCO asks for in place of an IoU of 1, which rounding could deny.


class Found(NamedTuple):
    """Detections. A label or image is a position in the truth's list, or `UNLISTED`."""

    geometry: Geometry
    scores: Array
    labels: Array
    images: Array
    precision: object  # The type that the scores came in, to which a threshold is rounded.
    pairs: Pairs | None = None  # With the objects, once they are measured.

    @property
    def is_listed(self) -> Array:
        listed: Array = (self.labels != UNLISTED) & (self.images != UNLISTED)
        return listed

    def passes(self, score_threshold: float | None) -> Array:
        return self.scores >= lowest_passing(score_threshold, self.precision)

    def take(self, rows: Array) -> "Found":
        pairs = self.pairs and self.pairs._replace(
            starts=self.pairs.starts[rows], stops=self.pairs.stops[rows]
        )
        columns = self.scores[rows], self.labels[rows], self.images[rows]
        return Found(self.geometry.take(rows), *columns, self.precision, pairs)


class Objects(NamedTuple):
    """The ground truth. Its lists are in the order of their ids, by which COCO breaks ties."""

    geometry: Geometry
    labels: Array
    images: Array
    is_crowd: Array
    is_ignored: Array  # Crowds among them.
    rows: Array  # In the truth. A don't-care region is repeated, as a crowd of each class.
    categories: Listing
    listing: Listing  # Of the images.

    def take(self, rows: Array) -> "Objects":
        names = "labels", "images", "is_crowd", "is_ignored", "rows"
        columns = {name: getattr(self, name)[rows] for name in names}
        return self._replace(geometry=self.geometry.take(rows), **columns)

    def counts_by_image(self) -> Array:
        """Of the objects that are not ignored."""
        return np.bincount(self.images[~self.is_ignored], minlength=len(self.listing))

    def groups(self, of: "Found | Objects") -> Array:
        """One number for each image and class; -1 where either is unlisted."""
        is_listed = (of.labels != UNLISTED) & (of.images != UNLISTED)
        return np.where(is_listed, of.images * len(self.categories) + of.labels, -1)


def with_pairs(found: Found, objects: Objects) -> Found:
    """Measure any shapes but axis-aligned boxes, which are measured as they are matched."""
    if found.pairs is not None or found.geometry.box_format == "xywh":
        return found
    sides = found.geometry, objects.groups(found), objects.geometry, objects.groups(objects)
    return found._replace(pairs=overlapping_pairs(*sides, objects.is_crowd))


class Matcher:
    """Greedy matching by falling score, within each image and class."""

    def __init__(self, found: Found, objects: Objects, *, is_voc: bool = False) -> None:
        self.found, self.objects, self._is_voc = with_pairs(found, objects), objects, is_voc
        groups = objects.groups(found)
        self.order = by_image_then_score(found.scores, groups)
        self._groups = groups[self.order]
        if self.found.pairs is None:
            self._boxes = self._box_groups()
            self._shapes = FORMATS["xywh"].to_shapes(self._boxes.boxes, IOS)

    def ranks(self) -> Array:
        """How many detections of its image and class precede each."""
        places = np.arange(len(self.order))
        starts = np.where(np.diff(self._groups, prepend=-2) != 0, places, 0)
        ranks = np.empty_like(places)
        ranks[self.order] = places - np.maximum.accumulate(starts)
        return ranks

    def assign(self, iou_thresholds: ArrayLike, is_ignored: Array | None = None) -> Assignment:
        objects, count = self.objects, len(self.order)
        thresholds = np.minimum(np.asarray(iou_thresholds, np.float64), _EXACT)
        out = Assignment(
            thresholds,
            self._is_voc,
            objects.is_crowd,
            objects.is_ignored if is_ignored is None else is_ignored,
            np.zeros((len(thresholds), len(objects.rows)), bool),
            np.full((len(thresholds), count), NO_MATCH, np.int32),
            np.zeros(count),
            np.zeros(count),
        )
        if self.found.pairs is not None:
            kernels.match_pairs(self.found.pairs, self.order, out)
        else:
            # Neither of COCO's measures exceeds the intersection over the smaller box.
            search = new_search(self._shapes, thresholds.min() * MATCHING)
            kernels.match_boxes(self._shapes, search, self._boxes, out)
        return out

    def _box_groups(self) -> BoxGroups:
        """Only the groups that have objects."""
        object_groups = self.objects.groups(self.objects)
        by_group = object_groups.argsort(kind="stable")
        keys, object_counts = np.unique(object_groups, return_counts=True)
        starts, stops = ranges_of(keys, self._groups)
        counts = stops - starts
        rows = self.order[ragged_range(starts, counts)]

        sizes = np.column_stack([object_counts, counts]).ravel()
        is_object = np.tile([True, False], len(keys)).repeat(sizes)
        sources = np.empty(len(is_object), np.int64)
        sources[is_object], sources[~is_object] = by_group, rows
        both = np.vstack([self.objects.geometry.boxes, self.found.geometry.boxes])
        boxes = both.take(sources + len(by_group) * ~is_object, axis=0)
        return BoxGroups(boxes, sources, is_object, (object_counts + counts).cumsum())


@dataclasses.dataclass(frozen=True, eq=False)
class Matching:
    """The status of each detection and each object. `evaluate` describes the fields."""

    is_true: Array
    is_false: Array
    is_ignored: Array
    match: Array
    overlap: Array
    is_missed: Array
    is_object: Array


def statuses(matcher: Matcher, iou_threshold: float, passes: Array, truth_size: int) -> Matching:
    """Detections come by falling score, so those that do not pass cannot affect those that do."""
    objects, assignment = matcher.objects, matcher.assign([iou_threshold])
    rows = np.flatnonzero(passes & (assignment.partners[0] != NO_MATCH))
    partners = assignment.partners[0, rows]
    match, is_true = np.full(len(passes), NO_MATCH), np.zeros(len(passes), bool)
    match[rows], is_true[rows] = objects.rows[partners], ~objects.is_ignored[partners]
    is_false = passes & matcher.found.is_listed & (match == NO_MATCH)
    is_object = np.zeros(truth_size, bool)
    is_object[objects.rows[~objects.is_ignored]] = True
    is_missed = is_object.copy()
    is_missed[match[rows]] = False
    is_ignored, overlap = passes & ~is_true & ~is_false, assignment.overlaps * passes
    return Matching(is_true, is_false, is_ignored, match, overlap, is_missed, is_object)
