"""Checks detections and their ground truth, and puts them in common terms."""

import itertools
import os
from typing import Any, NamedTuple

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._evaluation import id_checks
from boxcull._evaluation.id_checks import Scene
from boxcull._evaluation.id_mapping import IMAGES, LABELS, MappedIds, map_ids, settle_unlisted
from boxcull._evaluation.matching import Found, Matcher, Matching, Objects, statuses
from boxcull._evaluation.overlaps import (
    Geometry,
    common_format,
    implied_iou_type,
    ranges_of,
    read_geometry,
)
from boxcull._evaluation.text import counted
from boxcull._inputs.arrays import Array, ragged_range
from boxcull._inputs.bad_rows import raise_first_problem, raise_for_scores
from boxcull._inputs.foreign import wrong_type
from boxcull._inputs.ids import as_group_ids
from boxcull._inputs.options import choose
from boxcull._inputs.scores import as_scores, precision_of
from boxcull._inputs.units import are_normalized, units_differ
from boxcull._records.detections import Detections
from boxcull._records.truth import Truth
from boxcull._shapes import FORMATS


class Aligned(NamedTuple):
    found: Found
    objects: Objects
    notes: list[str]  # What a reader of the figures should know.
    iou_type: str | None  # As it was given, or as the records imply it.
    margin: float  # What was added to the width and height of each box.


def align(
    detections: Detections,
    truth: Detections,
    *,
    iou_type: str | None = None,
    unlisted: str = "refuse",
    is_voc: bool = False,
    name: str = "detections",
    checks_ids: bool = True,
) -> Aligned:
    """`name` is what errors call the detections."""
    choose("unlisted", unlisted, dict.fromkeys(("refuse", "ignore", "count")))
    if iou_type is not None:
        choose("iou_type", iou_type, dict.fromkeys(("bbox", "segm", "keypoints")))
    records = {name: detections, "truth": truth}
    for argument, record in records.items():
        check_is_record(argument, record)
    iou_type = implied_iou_type(records.values()) if iou_type is None else iou_type
    box_format = common_format(records, iou_type)
    own, true = (read_geometry(*record, iou_type, box_format) for record in records.items())
    _check_units({name: own.boxes, "truth": true.boxes})
    scores = _scores(name, detections, truth)
    truth = _as_truth(truth)
    true = _with_areas(true, truth)
    if box_format == "pose" and len(truth):
        true = _with_sigmas(own, true)
    notes = _shape_notes(detections, truth, box_format)

    images, labels = (map_ids(field, name, detections, truth) for field in (IMAGES, LABELS))
    if checks_ids:
        true_boxes = true.boxes * ~(truth.iscrowd | truth.dont_care)[:, None]
        scene = Scene(own.boxes, scores, images.rows, true_boxes, images.true_rows)
        images, labels, doubts = _checked_ids(name, scene, images, labels, truth, unlisted)
        notes += doubts
    else:
        labels = settle_unlisted(labels, name, unlisted)

    # VOC counts the pixels at both ends of a side, as "xyxy_inclusive" has done already.
    formats = {record.box_format for record in records.values()}
    is_in_pixels = box_format == "xywh" and not are_normalized(true.boxes)
    margin = float(is_voc and is_in_pixels and "xyxy_inclusive" not in formats)
    precision = precision_of(detections.scores, scores)
    found = Found(grown(own, margin), scores, labels.rows, images.rows, precision)
    objects = _objects(truth, true, labels, images, found)
    notes += _marker_notes(truth, objects, found, margin)
    objects = objects._replace(geometry=grown(objects.geometry, margin))
    return Aligned(found, objects, notes, iou_type, margin)


def match_image(
    detections: Detections, truth: Detections, iou_threshold: float, iou_type: str | None = None
) -> tuple[Matching, Array]:
    """For records of one image: the statuses, and each false positive's best IoU with an object."""
    detections, truth = detections._with(image_ids=None), truth._with(image_ids=None, images={})
    options: dict[str, Any] = {"iou_type": iou_type, "unlisted": "count", "checks_ids": False}
    found, objects, *_ = align(detections, truth, **options)
    matcher = Matcher(found, objects)
    matching = statuses(matcher, iou_threshold, found.passes(None), len(truth))
    return matching, matcher.assign([0.0]).closest * matching.is_false


def _checked_ids(
    name: str, scene: Scene, images: MappedIds, labels: MappedIds, truth: Truth, unlisted: str
) -> tuple[MappedIds, MappedIds, list[str]]:
    matches, notes = scene.sample_matches(), []
    if stems := id_checks.as_stems(images, matches):
        images, matches = stems
        notes.append("The image ids are taken for file names, since the boxes fit those.")
    images = settle_unlisted(images, name, unlisted)
    agreeing = id_checks.check_numbering(name, labels, truth, matches)
    if len(matches.rows) >= max(id_checks.ENOUGH, 5 * agreeing) and labels.values != [None]:
        notes.append(
            "Most boxes that lie on an object have another label than it. Were the class names "
            "listed in the model's order?"
        )
    fits = 2 * agreeing > len(matches.rows) + 1
    return images, settle_unlisted(labels, name, unlisted, fits=fits), notes


def check_is_record(name: str, record: object) -> None:
    if isinstance(record, str | os.PathLike):
        kind = type(record).__name__
        raise TypeError(f"{name} must be a record, not {kind}; boxcull.read makes one from a file")
    if not isinstance(record, Detections):
        raise wrong_type(name, "a Detections or a Truth", record)


def grown(geometry: Geometry, margin: float) -> Geometry:
    if not margin:
        return geometry
    boxes = geometry.boxes + np.array([0, 0, margin, margin])
    return geometry._replace(shapes=boxes, boxes=boxes)


def _check_units(records: dict[str, Array]) -> None:
    """Normalized boxes would match nothing that is in pixels, and silently score 0."""
    for (name, boxes), (other, others) in itertools.permutations(records.items()):
        if units_differ(boxes, others):
            raise InputError(
                f"has boxes in fractions, but {other} in pixels; for YOLO text, read it with ",
                Option("images", "FOLDER"),
                " of the images",
                argument=name,
            )


def _scores(name: str, detections: Detections, truth: Detections) -> Array:
    if detections.scores is None and len(detections):
        fix = "give it some, such as ones" if truth.scores is None else "pass the truth second"
        raise InputError(f"has no scores; {fix}", argument=name)
    scores = as_scores([] if detections.scores is None else detections.scores, len(detections))
    raise_for_scores(scores, name=f"{name}.scores", negative_is_bad=False)
    return scores


def _as_truth(record: Detections) -> Truth:
    if isinstance(record, Truth):
        return record
    for column in "labels", "image_ids":
        if getattr(record, column) is not None:
            as_group_ids(f"truth.{column}", getattr(record, column), len(record))
    return Truth(**vars(record))


def _with_areas(geometry: Geometry, truth: Truth) -> Geometry:
    complaint = "is no area; NaN stands for the shape's own"
    is_bad = (truth.area < 0) | np.isinf(truth.area)
    raise_first_problem("truth.area", truth.area, {complaint: is_bad})
    is_given = ~np.isnan(truth.area)
    if geometry.box_format != "pose":  # The share inside a crowd is found from its shape's area.
        is_given &= ~truth.iscrowd & ~truth.dont_care
    return geometry._replace(areas=np.where(is_given, truth.area, geometry.areas))


def _with_sigmas(own: Geometry, true: Geometry) -> Geometry:
    points = true.shapes.shape[1]
    if len(own.boxes) and (given := own.shapes.shape[1]) != points:
        problem = f"has {points} keypoints for each object, but the detections have {given}"
        raise InputError(problem, argument="truth")
    sigmas = next((s for s in (true.sigmas, own.sigmas) if s is not None), None)
    if sigmas is None and points != 17:
        problem = f"has {points} keypoints, not COCO's 17; read it with their "
        fix = Option("sigmas"), ", or give it Poses with them"
        raise InputError(problem, *fix, argument="truth")
    return true._replace(sigmas=sigmas)


def _objects(
    truth: Truth, geometry: Geometry, labels: MappedIds, images: MappedIds, found: Found
) -> Objects:
    is_ignored = truth.iscrowd | truth.ignore | truth.dont_care
    if geometry.box_format == "pose" and len(truth):
        is_ignored |= ~geometry.shapes[..., 2].any(axis=1)
    is_placeholder = _is_all_zero(truth)
    rows = np.flatnonzero(~truth.dont_care & ~is_placeholder)
    row_labels = labels.true_rows[rows]

    if len(regions := np.flatnonzero(truth.dont_care & ~is_placeholder)):
        classes, listed = len(labels.listing), found.is_listed
        groups = np.unique(found.images[listed] * classes + found.labels[listed])
        starts, stops = ranges_of(images.true_rows[regions], groups // classes)
        rows = np.r_[rows, regions.repeat(stops - starts)]
        row_labels = np.r_[row_labels, groups[ragged_range(starts, stops - starts)] % classes]

    is_crowd = (truth.iscrowd | truth.dont_care)[rows]
    columns = row_labels, images.true_rows[rows], is_crowd, is_ignored[rows], rows
    return Objects(geometry.take(rows), *columns, labels.listing, images.listing)


def _is_all_zero(truth: Truth) -> Array:
    """Some data sets mark an image without objects by one such box."""
    box_format = FORMATS[truth.box_format]
    if not box_format.columns or truth.masks is not None or truth.keypoints is not None:
        return np.zeros(len(truth), bool)
    is_zero: Array = ~box_format.read("truth.boxes", truth.boxes).any(axis=1)
    return is_zero


def _shape_notes(detections: Detections, truth: Truth, kind: str) -> list[str]:
    """Says what was evaluated, where the records offer a choice."""
    evaluated = {"mask": "masks", "pose": "keypoints"}.get(kind, "boxes")
    offers = [
        f" The iou_type {name} evaluates the {field}."
        for field, name, column in (("masks", "segm", "segmentation"), ("keypoints",) * 3)
        if evaluated == "boxes"
        and (getattr(detections, field) is not None or column in detections.columns)
    ]
    notes = [f"The {evaluated} were evaluated.{''.join(offers)}"] * bool(
        offers or evaluated != "boxes"
    )
    are_aligned = {FORMATS[r.box_format].is_axis_aligned for r in (detections, truth) if len(r)}
    if evaluated == "boxes" and kind != "xywh" and True in are_aligned:
        notes.append("Axis-aligned boxes were compared with the other side's turned shapes.")
    return notes


def _marker_notes(truth: Truth, objects: Objects, found: Found, margin: float) -> list[str]:
    is_marked = truth.iscrowd | truth.ignore | truth.dont_care
    is_zero = _is_all_zero(truth)
    counts = {
        "crowd": truth.iscrowd & ~truth.dont_care,
        "difficult or ignored object": truth.ignore & ~(truth.iscrowd | truth.dont_care | is_zero),
        "don't-care region": truth.dont_care,
        "unlabelled pose": objects.is_ignored & ~is_marked[objects.rows],
        "all-zero box": is_zero,
    }
    notes = []
    if parts := [counted(int(mask.sum()), noun) for noun, mask in counts.items() if mask.any()]:
        notes.append(f"Not counted as objects: {', '.join(parts)}.")
    is_flat = (objects.geometry.boxes[:, 2:] == 0).any(axis=1) & ~objects.is_ignored
    if objects.geometry.box_format == "xywh" and not margin and is_flat.any():
        notes.append(f"Nothing can match {counted(int(is_flat.sum()), 'object')} without area.")
    if empty := len(truth.images) - len(np.unique(objects.images)) * bool(truth.images):
        notes.append(f"The truth lists {counted(empty, 'image')} without objects.")
    if any("neg_category_ids" in fields for fields in truth.images.values()):
        notes.append(
            "The truth lists the classes that each image was checked for, as LVIS does. They "
            "are not used, so AP is lower than by LVIS's own protocol."
        )
    with_objects = np.flatnonzero(objects.counts_by_image())
    blank = int(np.isin(with_objects, found.images, invert=True, kind="table").sum())
    if len(found.images) and blank > 1 and 4 * blank > len(with_objects):
        notes.append(
            f"{blank:,} of the {len(with_objects):,} images with objects have no detections, and "
            "count as missed. If they were not run, take the others with Truth.select_images."
        )
    if left_out := int((~found.is_listed).sum()):
        notes.append(f"Left out: {counted(left_out, 'detection')} of an unlisted class or image.")
    return notes
