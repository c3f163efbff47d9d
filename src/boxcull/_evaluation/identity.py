"""Which of the truth's images and classes each detection means.

Names decide where both sides have them. Bare numbers can be read in several ways, so the reading is
checked against the boxes: on a sample of images, detections are matched whatever their class.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._evaluation.kernels import NO_MATCH
from boxcull._evaluation.matching import Found, Matcher, Objects
from boxcull._evaluation.overlaps import Geometry
from boxcull._inputs.arrays import Array, as_numpy
from boxcull._inputs.ids import nfc
from boxcull._records.detections import Detections
from boxcull._records.lookup import (
    AMBIGUOUS,
    UNLISTED,
    Listing,
    as_integer,
    distinct,
    find_classes,
    find_images,
    some_of,
)
from boxcull._records.truth import Truth, placeholders

_SAMPLE = 500  # About how many objects are matched to check a reading.
_ENOUGH = 10  # The matches that outweigh a reading in which nothing else looks wrong.


class Field(NamedTuple):
    column: str
    listing: str
    name: str  # The key of an entry's name.
    name_columns: tuple[str, ...]  # Where a row may carry that name.
    find: Callable[[Sequence[Any], Listing], Array]


LABELS = Field(
    "labels", "categories", "name", ("category_name", "class_name", "name"), find_classes
)
IMAGES = Field("image_ids", "images", "file_name", ("file_name",), find_images)


class Reading(NamedTuple):
    """One column of the detections and of the truth, as positions in the truth's listing."""

    field: Field
    values: list[Any]  # The detections' distinct ids, or the names that stand for them.
    positions: Array  # By value.
    value_of: Array  # By detection.
    true_rows: Array  # By object.
    listing: Listing

    @property
    def rows(self) -> Array:
        rows: Array = self.positions[self.value_of]
        return rows


def read_column(field: Field, name: str, detections: Detections, truth: Truth) -> Reading:
    given: Listing = getattr(truth, field.listing)
    keys, _ = distinct(f"truth.{field.listing}", list(given), len(given))
    listing = {key: given[key] for key in keys}
    column = field.column
    true_ids, true_rows = distinct(f"truth.{column}", getattr(truth, column), len(truth))
    ids, rows = distinct(f"{name}.{column}", getattr(detections, column), len(detections))

    # A record without the column has one class, or one image, and so must the other.
    if true_ids == [None] or ids == [None]:
        if (most := max(len(listing), len(ids))) > 1:
            raise InputError(
                f"has no {column}, but there are {most:,} {field.listing}; "
                f"give {column} to both records or to neither",
                argument="truth" if true_ids == [None] else name,
            )
        only = np.zeros(len(ids), np.int64)
        return Reading(field, [None] * len(ids), only, rows, 0 * true_rows, listing or {None: {}})

    position_of = {nfc(key): position for position, key in enumerate(listing)}
    true_positions = np.array([position_of.get(nfc(key), UNLISTED) for key in true_ids], np.int64)
    is_stray = (true_positions[true_rows] == UNLISTED) & ~(truth.dont_care & (field is LABELS))
    if is_stray.any():
        strays = [true_ids[i] for i in np.unique(true_rows[is_stray])]
        problem = f"has {some_of(strays)}, which truth.{field.listing} does not list"
        raise InputError(problem, argument=f"truth.{column}")
    values, positions = _by_name_or_id(field, detections, ids, rows, listing)
    return Reading(field, values, positions, rows, true_positions[true_rows], listing)


def _by_name_or_id(
    field: Field, detections: Detections, ids: list[Any], rows: Array, listing: Listing
) -> tuple[list[Any], Array]:
    """A name wins over its id, since each file may number its images and classes as it likes."""
    by_id = field.find(ids, listing)
    true_names = [_name_of(field, key, fields) for key, fields in listing.items()]
    if not ids or not any(true_names):
        return ids, by_id
    own: Listing = getattr(detections, field.listing, {})
    names = [_name_of(field, key, own.get(key, {})) for key in ids]
    is_declared = all(names) and names != ids
    if not is_declared:
        names = _names_in_rows(field, detections, rows, len(ids))
    if not all(names):
        return ids, by_id
    if all(at >= 0 and nfc(true_names[at]) == nfc(n) for at, n in zip(by_id, names, strict=True)):
        return names, by_id
    named = {f"#{position}": {field.name: name} for position, name in enumerate(true_names)}
    different = list(dict.fromkeys(names))
    position_of = dict(zip(different, field.find(different, named), strict=True))
    by_name = np.array([position_of[name] for name in names], np.int64)
    # A column called "name" may name something else.
    is_unrelated = not is_declared and field is LABELS and (by_name == UNLISTED).all()
    return (ids, by_id) if is_unrelated else (names, by_name)


def _name_of(field: Field, key: Any, fields: Any) -> str | None:
    """None where the entry has only a number, even if that is also spelt out as its name."""
    name = fields.get(field.name, key)
    return name if isinstance(name, str) and (name != str(key) or not name.isdecimal()) else None


def _names_in_rows(field: Field, detections: Detections, rows: Array, count: int) -> list[Any]:
    """The name that the rows of each id carry, if each id has just one."""
    for column in field.name_columns:
        if column in detections.columns:
            given = as_numpy(column, detections.columns[column])
            names = np.empty(count, given.dtype)
            if given.ndim == 1 and given.dtype.kind in "OUT":
                names[rows] = given
                if (names[rows] == given).all():
                    return [name if isinstance(name, str) else None for name in names.tolist()]
    return [None]


def settle_unlisted(reading: Reading, name: str, unlisted: str) -> Reading:
    """Raise for the values that the truth lacks, or leave them out, or add them to its listing."""
    field, values, positions, _, _, listing = reading
    argument = f"{name}.{field.column}"
    if AMBIGUOUS in positions:
        value = values[int(positions.argmin())]
        raise InputError(
            f"has {value!r}, which fits several of the truth's {field.listing}, or shares one with "
            "another; use their ids" + " or their full paths" * (field is IMAGES),
            argument=argument,
        )
    is_stray = positions == UNLISTED
    strays = [values[i] for i in np.flatnonzero(is_stray)]
    if not strays:
        return reading
    if unlisted == "refuse" or (field is IMAGES and is_stray.all() and listing):
        row = int(is_stray[reading.value_of].argmax())
        first = values[reading.value_of[row]]
        others = [stray for stray in strays if stray != first]
        problem = f"is {first!r}, which the truth's {field.listing} do not list"
        problem += f" (nor {some_of(others)}); " if others else "; "
        cause = _likely_cause(reading, bool(is_stray.all()))
        raise InputError(problem, *cause, argument=argument, row=row)
    if unlisted == "ignore":
        return reading
    added = {stray: len(listing) + i for i, stray in enumerate(dict.fromkeys(strays))}
    positions = positions.copy()
    positions[is_stray] = [added[stray] for stray in strays]
    return reading._replace(positions=positions, listing={**listing, **{key: {} for key in added}})


def _likely_cause(reading: Reading, none_is_listed: bool) -> list[str | Option]:
    field, listing = reading.field, reading.listing
    numbers = list(map(as_integer, reading.values))
    are_numbers = all(isinstance(number, int) for number in numbers)
    if field is LABELS and listing and are_numbers:
        are_named = none_is_listed and isinstance(next(iter(listing)), str)
        if are_named or all(number in range(len(listing)) for number in numbers):
            return ["are they class indices? ", *_map_indices(listing)]
    if none_is_listed and listing:
        key, fields = next(iter(listing.items()))
        alias = f" or {fields[field.name]!r}" if fields.get(field.name, key) != key else ""
        return [f"those look like {key!r}{alias}. Is this the right truth?"]
    return [
        f"does it name them otherwise, or list only the {field.listing} that have objects? "
        "If they are right, pass ",
        Option("unlisted", "count"),
        " to make them false positives, or ",
        Option("unlisted", "ignore"),
    ]


def _map_indices(listing: Listing) -> list[str | Option]:
    return [
        f"Map them to its {len(listing):,} ids ({some_of(list(listing))}) or names, as reading with ",
        Option("names", "FILE"),
        " does, where FILE lists the model's classes or is the truth's own file",
    ]


def matches_of_any_class(
    boxes: Array, scores: Array, images: Array, true_boxes: Array, true_images: Array
) -> tuple[Array, Array]:
    """On a sample of the images: detections, and the objects that they lie on."""
    step = max(len(true_boxes) // _SAMPLE, 1)
    is_sampled = np.zeros(max(images.max(initial=0), true_images.max(initial=0)) + 2, bool)
    is_sampled[np.unique(true_images)[::step]] = True
    rows, others = np.flatnonzero(is_sampled[images]), np.flatnonzero(is_sampled[true_images])

    def geometry(some: Array) -> Geometry:
        return Geometry("xywh", some, some, some[:, 2] * some[:, 3])

    found = Found(geometry(boxes[rows]), scores[rows], 0 * rows, images[rows], None)
    never = np.zeros(len(others), bool)
    columns = 0 * others, true_images[others], never, never, others
    objects = Objects(geometry(true_boxes[others]), *columns, {None: {}}, {})
    partners = Matcher(found, objects).assign([0.5]).partners[0]
    return rows[partners != NO_MATCH], others[partners[partners != NO_MATCH]]


def as_stems_if_boxes_say_so(images: Reading, matches: Callable[[Array], int]) -> Reading | None:
    """Numbers may be COCO's ids or, from Ultralytics, the stems of the images' file names."""
    if not all(isinstance(value, int) for value in images.values):
        return None
    stems = images._replace(positions=find_images(images.values, images.listing, are_names=True))
    if (stems.positions < 0).all() or np.array_equal(stems.positions, images.positions):
        return None
    return stems if matches(stems.rows) > 3 * matches(images.rows) + 1 else None


def check_numbering(name: str, labels: Reading, truth: Truth, rows: Array, partners: Array) -> None:
    """Raise if another numbering of the classes fits the objects that the `rows` lie on."""
    values, value_of = list(map(as_integer, labels.values)), labels.value_of[rows]
    keys, wanted = list(labels.listing), labels.true_rows[partners]
    unused = placeholders(truth)
    is_odd = np.array([at < 0 or keys[at] in unused for at in labels.positions], bool)
    agreeing = np.count_nonzero(labels.positions[value_of] == wanted)
    if not is_odd.any() and 2 * agreeing >= len(rows):
        return

    position_of = {key: position for position, key in enumerate(keys)}
    real = [position_of[key] for key in keys if key not in unused]
    readings: list[tuple[list[int], list[str | Option]]] = []
    from_one: list[str | Option] = [
        "Subtract 1, as reading with ",
        Option("first_class", 1),
        " does",
    ]
    if all(isinstance(value, int) for value in values):
        by_index = dict(enumerate(real))
        readings = [
            ([position_of.get(value - 1, UNLISTED) for value in values], from_one),
            ([by_index.get(value, UNLISTED) for value in values], _map_indices(labels.listing)),
            (
                [by_index.get(value - 1, UNLISTED) for value in values],
                [*from_one, ". ", *_map_indices(labels.listing)],
            ),
            (
                [position_of.get(value + 1, UNLISTED) for value in values],
                ["Add 1, as reading with ", Option("first_class", -1), " does"],
            ),
        ]
        if not any(_name_of(LABELS, *entry) for entry in labels.listing.items()):
            readings = [readings[0], readings[3], *readings[1:3]]
    else:  # Numbers from 1 may have been given the names of a list that starts at 0.
        in_order = [position_of[key] for key in truth.categories]
        previous = dict(zip(in_order[1:], in_order, strict=False))
        readings = [([previous.get(at, UNLISTED) for at in labels.positions], from_one)]

    fits = [np.array(positions, np.int64)[value_of] == wanted for positions, _ in readings]
    best = int(np.argmax([fit.sum() for fit in fits]))
    count, classes = fits[best].sum(), len(set(wanted[fits[best]]))
    is_enough = count >= 2 if is_odd.any() else count >= _ENOUGH and classes > 1
    if is_enough and count > 2 * agreeing:
        example = int((fits[best] & (labels.positions[value_of] != wanted)).argmax())
        raise InputError(
            f"are numbered otherwise than the truth's: {labels.values[value_of[example]]!r} lies "
            f"on its {keys[wanted[example]]!r}, and most are off in the same way. ",
            *readings[best][1],
            argument=f"{name}.labels",
        )
    for value, position in zip(labels.values, labels.positions, strict=True):
        if isinstance(value, int) and position >= 0 and keys[position] in unused and value == 0:
            raise InputError(
                "has 0, which in the truth is only the parent of other categories; are they class "
                "indices? ",
                *_map_indices(labels.listing),
                argument=f"{name}.labels",
            )
