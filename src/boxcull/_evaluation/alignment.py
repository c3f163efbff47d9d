"""Detections and truth in common terms: COCO's boxes, and places in the truth's lists for ids."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from boxcull._evaluation.listings import (
    IMAGES,
    LABELS,
    SHARED,
    UNLISTED,
    Field,
    distinct,
    likely_cause,
    look_up,
    some_of,
)
from boxcull._inputs.arrays import Array
from boxcull._inputs.bad_rows import raise_first_problem, raise_for_scores
from boxcull._inputs.ids import as_group_ids, nfc
from boxcull._inputs.options import choose
from boxcull._inputs.scores import as_scores, lowest_passing, precision_of
from boxcull._inputs.units import units_differ
from boxcull._records.detections import Detections
from boxcull._records.truth import Listing, Truth
from boxcull._shapes import FORMATS


class Found(NamedTuple):
    """Detections. A label or image is a place in the truth's list, or `UNLISTED` to be ignored."""

    boxes: Array  # xywh in float64, in which COCO computes.
    scores: Array
    labels: Array
    images: Array
    precision: Any  # The type that the scores came in, to which a threshold is rounded.

    @property
    def is_listed(self) -> Array:
        listed: Array = (self.labels != UNLISTED) & (self.images != UNLISTED)
        return listed

    def passes(self, score_threshold: float | None) -> Array:
        return self.scores >= lowest_passing(score_threshold, self.precision)


class Objects(NamedTuple):
    """The truth. Its lists are in the order of their ids, by which COCO breaks ties in score."""

    boxes: Array
    labels: Array
    images: Array
    iscrowd: Array
    area: Array
    categories: Listing
    image_count: int


def align(
    detections: Detections, truth: Detections, unlisted: str = "refuse", name: str = "detections"
) -> tuple[Found, Objects]:
    """`name` is what errors call the detections."""
    choose("unlisted", unlisted, dict.fromkeys(("refuse", "ignore", "count")))
    boxes, true_boxes = coco_boxes(name, detections), coco_boxes("truth", truth)
    _check_units({name: boxes, "truth": true_boxes})
    if detections.scores is None and len(detections):
        fix = "give it some, such as ones" if truth.scores is None else "pass the truth second"
        raise ValueError(f"{name} has no scores; {fix}")
    scores = as_scores([] if detections.scores is None else detections.scores, len(boxes))
    raise_for_scores(scores, name=f"{name}.scores", negative_is_bad=False)

    if not isinstance(truth, Truth):
        _check_ids("truth", truth)
        truth = Truth(true_boxes, labels=truth.labels, image_ids=truth.image_ids)
    area = np.where(np.isnan(truth.area), true_boxes[:, 2] * true_boxes[:, 3], truth.area)
    complaint = "is no area; NaN stands for the box's own"
    raise_first_problem("truth.area", area, {complaint: (area < 0) | np.isinf(area)})

    labels, true_labels, categories = _places(LABELS, name, detections, truth, unlisted)
    images, true_images, all_images = _places(IMAGES, name, detections, truth, unlisted)
    return (
        Found(boxes, scores, labels, images, precision_of(detections.scores, scores)),
        Objects(
            true_boxes, true_labels, true_images, truth.iscrowd, area, categories, len(all_images)
        ),
    )


def _check_units(records: dict[str, Array]) -> None:
    """Fractions of an image would match nothing that is in pixels, and silently score 0."""
    for (name, boxes), (other, others) in itertools.permutations(records.items()):
        if units_differ(boxes, others):
            raise ValueError(
                f"{name} has boxes in fractions, but {other} in pixels; for YOLO text, read it "
                "with images='FOLDER' of the images"
            )


def _check_ids(name: str, record: Detections) -> None:
    for column in "labels", "image_ids":
        if getattr(record, column) is not None:
            as_group_ids(f"{name}.{column}", getattr(record, column), len(record))


def coco_boxes(name: str, record: Detections) -> Array:
    if not isinstance(record, Detections):
        raise TypeError(
            f"{name} must be a Detections or a Truth, not {type(record).__name__}; "
            "boxcull.read makes one from a file"
        )
    box_format = FORMATS[record.box_format]
    if not box_format.is_axis_aligned:
        raise ValueError(
            f"{name} must hold axis-aligned boxes, not {record.box_format!r}; convert it"
        )
    rows = box_format.read(f"{name}.boxes", record.boxes).astype(np.float64)
    boxes: Array = box_format.convert_to(FORMATS["xywh"], f"{name}.boxes", rows)
    return boxes


def _places(
    field: Field, name: str, detections: Detections, truth: Truth, unlisted: str
) -> tuple[Array, Array, Listing]:
    """The place in the list of each detection and of each object, and that list."""
    given: Listing = getattr(truth, field.listing)
    ids, _ = distinct(f"truth.{field.listing}", list(given), len(given))
    listing = {key: given[key] for key in ids}
    true_ids, true_rows = distinct(
        f"truth.{field.column}", getattr(truth, field.column), len(truth)
    )
    own_ids, own_rows = distinct(
        f"{name}.{field.column}", getattr(detections, field.column), len(detections)
    )

    # A record without the column has one class, or one image, and so must the other.
    if true_ids == [None] or own_ids == [None]:
        most = max(len(listing), len(own_ids), len(true_ids))
        if most > 1:
            lacking = "truth" if true_ids == [None] else name
            raise ValueError(
                f"{lacking} has no {field.column}, but there are {most:,} {field.listing}; "
                f"give {field.column} to both records or to neither"
            )
        return own_rows, true_rows, listing or {None: {}}

    place_of = {nfc(key): place for place, key in enumerate(listing)}
    if strays := [key for key in true_ids if nfc(key) not in place_of]:
        raise ValueError(
            f"truth.{field.column} has {some_of(strays)}, which truth.{field.listing} does not list"
        )
    places = look_up(field, own_ids, listing)
    if SHARED in places:
        raise ValueError(
            f"{name}.{field.column}: {own_ids[places.argmin()]!r} fits several of the truth's "
            f"{field.listing}; use their ids"
        )
    strays = [key for key, place in zip(own_ids, places, strict=True) if place == UNLISTED]
    if strays and unlisted == "refuse":
        row = (places == UNLISTED)[own_rows].argmax()
        raise ValueError(
            f"{name}.{field.column} has {some_of(strays)} (first in row {row}), which the truth's "
            f"{field.listing} do not list; {likely_cause(field, own_ids, strays, listing)} "
            "If they are right, pass unlisted='ignore', or unlisted='count' to make them false"
        )
    if unlisted == "count":
        places[places == UNLISTED] = len(listing) + np.arange(len(strays))
        listing |= {key: {} for key in strays}
    true_places = np.array([place_of[nfc(key)] for key in true_ids], np.int64)
    return places[own_rows], true_places[true_rows], listing
