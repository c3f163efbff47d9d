"""Checks against the boxes what bare numbers seem to mean, and says why nothing matches.

Numbers can be COCO's ids, class indices or the stems of file names, and a wrong reading scores a
good detector near 0. So on a sample of the images, detections are matched whatever their class.
"""

from typing import Any, NamedTuple

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._evaluation.id_mapping import LABELS, MappedIds, mapping_advice, name_of
from boxcull._evaluation.kernels import NO_MATCH
from boxcull._evaluation.matching import Found, Matcher, Objects
from boxcull._evaluation.overlaps import Geometry
from boxcull._inputs.arrays import Array, ArrayLike, as_floats
from boxcull._records.detections import Detections
from boxcull._records.lookup import UNLISTED, as_integer, find_images
from boxcull._records.truth import Truth, placeholders
from boxcull._shapes import FORMATS

Advice = list[str | Option]

_SAMPLE = 500  # About how many objects are matched.
ENOUGH = 10  # The matches that outweigh a reading in which nothing else looks wrong.
_SUBTRACT: Advice = ["Subtract 1, as reading with ", Option("first_class", 1), " does"]
_ADD: Advice = ["Add 1, as reading with ", Option("first_class", -1), " does"]


class Scene(NamedTuple):
    """xywh boxes, and positions of images."""

    boxes: Array
    scores: Array
    images: Array
    true_boxes: Array
    true_images: Array

    def sample_matches(self) -> "SampleMatches":
        last = max(self.images.max(initial=0), self.true_images.max(initial=0))
        is_sampled = np.zeros(last + 3, bool)  # The last two are for UNLISTED and AMBIGUOUS.
        is_sampled[np.unique(self.true_images)[:: max(len(self.true_boxes) // _SAMPLE, 1)]] = True
        rows, others = (np.flatnonzero(is_sampled[ids]) for ids in (self.images, self.true_images))
        is_matched = SampleMatches(self, rows, others).match(0 * rows, 0 * others) != NO_MATCH
        return SampleMatches(self, rows[is_matched], others)


class SampleMatches(NamedTuple):
    """The sampled objects, and the best detection on each that has one."""

    scene: Scene
    rows: Array
    objects: Array

    def match(self, labels: Array, true_labels: Array) -> Array:
        """Each detection's place among the objects, or `NO_MATCH`, if they had these classes."""
        (boxes, scores, images, true_boxes, true_images), rows, others = self
        found = Found(Geometry.of_boxes(boxes[rows]), scores[rows], labels, images[rows], None)
        never = np.zeros(len(others), bool)
        columns = true_labels, true_images[others], never, never, others
        last = max(labels.max(initial=0), true_labels.max(initial=0))
        classes: Any = range(last + 1)  # Only their number matters.
        objects = Objects(Geometry.of_boxes(true_boxes[others]), *columns, classes, {})
        partners: Array = Matcher(found, objects).assign([0.5]).partners[0]
        return partners


def as_stems(images: MappedIds, as_ids: SampleMatches) -> tuple[MappedIds, SampleMatches] | None:
    """Ultralytics writes a numeric stem where COCO has an id. None unless the boxes fit that."""
    are_numbers = all(isinstance(value, int) for value in images.values)
    if 3 * len(as_ids.rows) >= len(as_ids.objects) or not are_numbers:
        return None
    stems = images._replace(positions=find_images(images.values, images.listing, are_names=True))
    matches = as_ids.scene._replace(images=stems.rows).sample_matches()
    return (stems, matches) if len(matches.rows) > 3 * len(as_ids.rows) + 1 else None


def check_numbering(name: str, labels: MappedIds, truth: Truth, matches: SampleMatches) -> int:
    """Raise if another numbering of the classes fits the objects. Returns how many fit this one."""
    value_of, true_labels = labels.value_of[matches.rows], labels.true_rows[matches.objects]

    def fitting(positions: ArrayLike) -> Array:
        partners = matches.match(np.asarray(positions, np.int64)[value_of], true_labels)
        return np.asarray(partners != NO_MATCH)

    agrees = fitting(labels.positions)
    if 2 * agrees.sum() > len(agrees) or labels.values in ([], [None]):
        return int(agrees.sum())

    keys, unused = list(labels.listing), placeholders(truth)
    classes = [key for key in keys if key not in unused]
    uses_parent = any(keys[at] in unused for at in labels.positions if at >= 0)
    numberings = _other_numberings(labels, truth, classes)
    positions, advice = max(numberings, key=lambda numbering: fitting(numbering[0]).sum())
    fits = fitting(positions)
    # A detector that favours one class can fit a shift by chance, but not in several classes.
    is_enough = len(set(value_of[fits])) > 1 and (fits.all() or fits.sum() >= ENOUGH)
    if uses_parent or (labels.positions < 0).any():
        is_enough = bool(fits.sum() >= 2)
    if is_enough and fits.sum() > 2 * agrees.sum():
        example = value_of[(fits & ~agrees).argmax()]
        raise InputError(
            f"are numbered otherwise than the truth's: {labels.values[example]!r} lies "
            f"on its {keys[positions[example]]!r}, and most are off in the same way. ",
            *advice,
            argument=f"{name}.labels",
        )
    if uses_parent and 0 in labels.values and 0 in unused:
        raise InputError(
            "has 0, which in the truth is only the parent of other categories; are they class "
            "indices? ",
            *mapping_advice(classes),
            argument=f"{name}.labels",
        )
    return int(agrees.sum())


def _other_numberings(
    labels: MappedIds, truth: Truth, classes: list[object]
) -> list[tuple[list[int], Advice]]:
    """For each, the position that every distinct label would have, and how to get it."""
    position_of = {key: position for position, key in enumerate(labels.listing)}
    values = list(map(as_integer, labels.values))
    if not all(isinstance(value, int) for value in values):
        # Numbers from 1 may have been given the names of a list that starts at 0.
        in_order = [position_of.get(key, UNLISTED) for key in truth.categories]
        previous = dict(zip(in_order[1:], in_order, strict=False))
        return [([previous.get(at, UNLISTED) for at in labels.positions], _SUBTRACT)]

    def shifted(lookup: dict[object, int], shift: int) -> list[int]:
        return [lookup.get(value + shift, UNLISTED) for value in values]

    numberings = [(shifted(position_of, -1), _SUBTRACT)]
    if any(name_of(LABELS, *entry) for entry in labels.listing.items()):
        by_index: dict[object, int] = {i: position_of[key] for i, key in enumerate(classes)}
        numberings.append((shifted(by_index, 0), mapping_advice(classes)))
        numberings.append((shifted(by_index, -1), [*_SUBTRACT, ". ", *mapping_advice(classes)]))
    return [*numberings, (shifted(position_of, 1), _ADD)]


def why_nothing_matches(detections: Detections, found: Found, objects: Objects) -> str:
    """The likely reason, as a note."""
    true = objects.geometry.boxes
    scene = Scene(found.geometry.boxes, found.scores, found.images, true, objects.images)
    if len(scene.sample_matches().rows):
        if found.geometry.box_format != "xywh":
            return "Nothing matches, though boxes lie on objects: the shapes or the labels differ."
        return "Nothing matches, but boxes lie on objects. Do the labels mean the same classes?"
    if FORMATS[detections.box_format].is_axis_aligned:
        given = as_floats("boxes", detections.boxes).astype(np.float64)
        for name in "xyxy", "xywh", "cxcywh", "yxyx":
            boxes = FORMATS["xywh"].converted(np, given, FORMATS[name])
            if (boxes[:, 2:] >= 0).all() and len(scene._replace(boxes=boxes).sample_matches().rows):
                return f"Nothing matches, but some would if the detections' box format were {name}."
    own, other = ((boxes[:, :2] + boxes[:, 2:]).max() for boxes in (scene.boxes, true))
    if max(own, other) > 1.5 * min(own, other):
        return (
            f"Nothing matches. The detections reach to {own:,.4g} and the truth to {other:,.4g}: "
            "are they in the pixels of a resized image?"
        )
    return "Nothing matches. Are these the same images, with the same ids?"
