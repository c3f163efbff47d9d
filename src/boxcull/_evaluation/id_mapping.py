"""Which of the truth's images and classes each detection means, by what the records say."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array, as_numpy
from boxcull._inputs.names import NameDict, are_same_name
from boxcull._records.detections import Detections
from boxcull._records.headings.keys import key_of
from boxcull._records.lookup import (
    AMBIGUOUS,
    UNLISTED,
    Listing,
    Stem,
    as_integer,
    check_stems_are_no_ids,
    distinct,
    find_classes,
    find_images,
    positions_of,
    some_of,
)
from boxcull._records.truth import Truth, placeholders


class Field(NamedTuple):
    column: str
    listing: str
    name: str  # The key of an entry's name.
    name_columns: str  # A pattern for the headings under which a row may carry that name.
    find: Callable[[Sequence[Any], Listing], Array]


LABELS = Field(
    "labels", "categories", "name", "(category|class|cls|label)(name)?|name", find_classes
)
IMAGES = Field(
    "image_ids", "images", "file_name", "(image|img|file)+(name|path)?|path", find_images
)


class MappedIds(NamedTuple):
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


def map_ids(field: Field, name: str, detections: Detections, truth: Truth) -> MappedIds:
    given: Listing = getattr(truth, field.listing)
    _, ranks = distinct(f"truth.{field.listing}", list(given), len(given))
    entries = list(given.items())
    listing = NameDict(entries[position] for position in ranks.argsort().tolist())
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
        return MappedIds(field, [None] * len(ids), only, rows, 0 * true_rows, listing or {None: {}})

    true_positions = positions_of(true_ids, listing)
    is_stray = (true_positions[true_rows] == UNLISTED) & ~(truth.dont_care & (field is LABELS))
    if is_stray.any():
        strays = [true_ids[i] for i in np.unique(true_rows[is_stray])]
        problem = f"has {some_of(strays)}, which truth.{field.listing} does not list"
        raise InputError(problem, argument=f"truth.{column}")
    if not any(name_of(field, *entry) for entry in listing.items()):  # A table's rows name them.
        names = _names_in_rows(field, truth, true_rows, len(true_ids))
        for key, own_name in zip(true_ids, names, strict=False):
            if own_name and key in listing:
                listing[key] = {**listing[key], field.name: own_name}
    # A placeholder may share its name with the class under it.
    nameless: dict[Any, Any] = {key: {} for key in placeholders(truth)} if field is LABELS else {}
    values, positions = _by_name_or_id(field, detections, ids, rows, listing | nameless)
    if values and isinstance(values[0], Stem):
        check_stems_are_no_ids(values, positions, listing)
    return MappedIds(field, values, positions, rows, true_positions[true_rows], listing)


def _by_name_or_id(
    field: Field, detections: Detections, ids: list[Any], rows: Array, listing: Listing
) -> tuple[list[Any], Array]:
    """A name wins over its id, since each file may number its images and classes as it likes."""
    by_id = field.find(ids, listing)
    true_names = [name_of(field, key, fields) for key, fields in listing.items()]
    if not ids or not any(true_names):
        return ids, by_id
    own: Listing = getattr(detections, field.listing, {})
    names = [name_of(field, key, own.get(key, {})) for key in ids]
    is_declared = all(names) and names != ids
    if not is_declared:
        names = _names_in_rows(field, detections, rows, len(ids))
    if not all(names):
        return ids, by_id
    if all(
        at >= 0 and are_same_name(true_names[at], n) for at, n in zip(by_id, names, strict=True)
    ):
        return names, by_id
    named = {f"#{position}": {field.name: name} for position, name in enumerate(true_names)}
    different = list(dict.fromkeys(names))
    position_of = dict(zip(different, field.find(different, named), strict=True))
    by_name = np.array([position_of[name] for name in names], np.int64)
    # An entry without a name, such as a table's empty image, can only be found by its id.
    is_nameless = np.array([at >= 0 and not true_names[at] for at in by_id])
    by_name = np.where(is_nameless & (by_name == UNLISTED), by_id, by_name)
    # A column called "name" may name something else.
    is_unrelated = not is_declared and field is LABELS and (by_name == UNLISTED).all()
    return (ids, by_id) if is_unrelated else (names, by_name)


def name_of(field: Field, key: Any, fields: Any) -> str | None:
    """None where the entry has only a number, even if that is also spelt out as its name."""
    name = fields.get(field.name, key)
    return name if isinstance(name, str) and (name != str(key) or not name.isdecimal()) else None


def _names_in_rows(field: Field, detections: Detections, rows: Array, count: int) -> list[Any]:
    """The name that the rows of each id carry, if each id has just one."""
    for column in detections.columns:
        if re.fullmatch(field.name_columns, key_of(str(column))):
            given = as_numpy(column, detections.columns[column])
            names = np.empty(count, given.dtype)
            if given.ndim == 1 and given.dtype.kind in "OUT":
                names[rows] = given
                if (names[rows] == given).all():
                    return [name if isinstance(name, str) else None for name in names.tolist()]
    return [None]


def settle_unlisted(
    mapped: MappedIds, name: str, unlisted: str, *, fits: bool = False
) -> MappedIds:
    """Raise for the values that the truth lacks, or leave them out, or add them to its listing.

    `fits` says that the boxes bear out the values that it has.
    """
    field, values, positions, _, _, listing = mapped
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
        return mapped
    if unlisted == "refuse" or (field is IMAGES and is_stray.all() and listing):
        row = int(is_stray[mapped.value_of].argmax())
        first = values[mapped.value_of[row]]
        others = [stray for stray in strays if stray != first]
        problem = f"is {first!r}, which the truth's {field.listing} do not list"
        problem += f" (nor {some_of(others)}); " if others else "; "
        cause = _likely_cause(mapped, bool(is_stray.all()), fits)
        raise InputError(problem, *cause, argument=argument, row=row)
    if unlisted == "ignore":
        return mapped
    added = {stray: len(listing) + i for i, stray in enumerate(dict.fromkeys(strays))}
    positions = positions.copy()
    positions[is_stray] = [added[stray] for stray in strays]
    return mapped._replace(positions=positions, listing={**listing, **{key: {} for key in added}})


def _likely_cause(mapped: MappedIds, none_is_listed: bool, fits: bool) -> list[str | Option]:
    field, listing = mapped.field, mapped.listing
    numbers = list(map(as_integer, mapped.values))
    cause: list[str | Option] = [
        f"does it name them otherwise, or list only the {field.listing} that have objects?"
    ]
    if none_is_listed and listing:
        key, fields = next(iter(listing.items()))
        alias = f" or {fields[field.name]!r}" if fields.get(field.name, key) != key else ""
        cause = [f"those look like {key!r}{alias}. Is this the right truth?"]
    if field is LABELS and listing and not fits and all(isinstance(n, int) for n in numbers):
        are_named = none_is_listed and isinstance(next(iter(listing)), str)
        if are_named or all(number in range(len(listing)) for number in numbers):
            cause = ["are they class indices? ", *mapping_advice(list(listing)), "."]
        elif any(name_of(field, *entry) for entry in listing.items()):
            names = Option("names", "FILE")
            cause = ["are they another file's category ids? Then read with ", names, " of that."]
    if not (none_is_listed and listing):
        cause += " If they are right, pass ", Option("unlisted", "count")
        cause += " to make them false positives, or ", Option("unlisted", "ignore")
    return cause


def mapping_advice(ids: list[Any]) -> list[str | Option]:
    return [
        f"Map them to its {len(ids):,} ids ({some_of(ids)}) or names, as reading with ",
        Option("names", "FILE"),
        " does, where FILE lists the model's classes or is the truth's own file",
    ]
