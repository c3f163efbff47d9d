"""Finds a label or an image in the truth's lists, by any of the things that it may be called."""

from collections.abc import Callable, Iterator
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from boxcull._inputs.arrays import Array, ArrayLike, as_numpy
from boxcull._inputs.ids import as_group_ids, nfc
from boxcull._records.truth import Listing

UNLISTED = -1
SHARED = -2  # The place of a name that several entries have.


class Field(NamedTuple):
    column: str
    listing: str
    alias: str  # What an entry may be called by, besides its id.


LABELS = Field("labels", "categories", "name")
IMAGES = Field("image_ids", "images", "file_name")


def distinct(name: str, column: ArrayLike | None, count: int) -> tuple[list[Any], Array]:
    """A column's values in order, and which of them each row has. No column is all None."""
    if column is None or not count:
        return [None][:count], np.zeros(count, np.int64)
    ranks = as_group_ids(name, column, count)
    _, firsts, rows = np.unique(ranks, return_index=True, return_inverse=True)
    values = np.array(column, object) if isinstance(column, list) else as_numpy(name, column)
    return values[firsts].tolist(), rows


def look_up(field: Field, values: list[Any], listing: Listing) -> Array:
    """Reads the whole column in one way: the first in which the list knows any of it."""
    values = list(map(nfc, values))
    for keys, read in _readings(field, listing):
        place_of: dict[Any, int] = {}
        for place, key in enumerate(map(nfc, keys)):
            place_of[key] = SHARED if key in place_of else place
        places = np.array([place_of.get(read(value), UNLISTED) for value in values], np.int64)
        if (places != UNLISTED).any():
            break
    return places


def _readings(field: Field, listing: Listing) -> Iterator[tuple[list[Any], Callable[[Any], Any]]]:
    """What the entries may be called, each with the way to read a detection's value as that."""
    yield list(listing), lambda value: value
    aliases = [entry.get(field.alias, key) for key, entry in listing.items()]
    yield aliases, lambda value: value
    if field is IMAGES:
        stems = [_stem(entry.get(field.alias)) or key for key, entry in listing.items()]
        yield stems, lambda value: value
        yield stems, _stem
        yield list(map(_stem, aliases)), lambda value: value
    yield list(map(_number, listing)), _number


def _stem(value: Any) -> Any:
    # Windows' rules take either kind of slash.
    return PureWindowsPath(value).stem if isinstance(value, str) else value


def _number(value: Any) -> Any:
    """Files differ in whether 139 is a number or text, such as "000139"."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def likely_cause(field: Field, values: list[Any], strays: list[Any], listing: Listing) -> str:
    numbers, none_is_listed = list(map(_number, values)), len(strays) == len(values)
    if field is LABELS and listing and not any(isinstance(n, str | bytes) for n in numbers):
        are_places = all(n in range(len(listing)) for n in numbers)
        if are_places or (none_is_listed and isinstance(next(iter(listing)), str)):
            return (
                f"are they class indices? Map them to its {len(listing):,} ids "
                f"({some_of(list(listing))}) or names, as reading with names='FILE' does."
            )
    if none_is_listed and listing:
        key, entry = next(iter(listing.items()))
        alias = f" or {entry[field.alias]!r}" if field.alias in entry else ""
        return f"those look like {key!r}{alias}. Is this the right truth?"
    return f"does it name them otherwise, or list only the {field.listing} that have objects?"


def some_of(values: list[Any]) -> str:
    return ", ".join(map(repr, values[:5])) + f" and {len(values) - 5:,} more" * (len(values) > 5)
