"""Finds images and classes in a listing, by any of the things that a file may call them.

A whole column is read in one way: the first that knows all of it. Failing that, it is the first
that knows any, or a later one that agrees with it and knows more.
"""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array, ArrayLike, as_numpy
from boxcull._inputs.ids import as_group_ids, nfc
from boxcull._inputs.names import NameDict, are_same_name

Listing = Mapping[Any, Mapping[str, Any]]  # From each id to its fields, as COCO names them.

UNLISTED = -1
AMBIGUOUS = -2  # Several entries fit the value, or several values fit one entry.

IMAGE_TYPES = "jpe?g|jfif|jp2|jxl|png|bmp|gif|tiff?|webp|avif|hei[cf]|p[bgpfn]m|mpo|dng|dcm|exr"
_IMAGE_EXTENSION = re.compile(rf"(?<=.)\.({IMAGE_TYPES})$", re.IGNORECASE)
_NO_EXTENSION = re.compile("$")
_SLASH = re.compile(r"[/\\]")
_ANY_EXTENSION = re.compile(r"(?<=.)\.[a-z]\w{1,3}$", re.IGNORECASE)


class Stem(str):
    """The name of the text or XML file that held an image's rows. It is never that image's id.

    As the type of the value, this follows it through indexing, joining and suppression.
    """

    __slots__ = ()


def find_classes(labels: Sequence[Any], listing: Listing) -> Array:
    """Each distinct label's position in the listing, by id or by name."""
    names = [fields.get("name", key) for key, fields in listing.items()]
    return _best_reading(
        positions_of(map(read, labels), map(read, keys))
        for read in (lambda value: value, as_integer)
        for keys in (listing, names)
    )


def find_images(image_ids: Sequence[Any], listing: Listing, *, are_names: bool = False) -> Array:
    """Each distinct image's position in the listing, by id, path, file name or stem.

    With `are_names`, as for a `Stem`, a value is never the id of an entry that has a file name.
    """
    are_names = are_names or Stem in map(type, image_ids)
    return _best_reading(_image_readings(image_ids, listing, are_names))


def check_stems_are_no_ids(stems: Sequence[Any], positions: Array, listing: Listing) -> None:
    """Refuses a stem that names no image but spells one's id, as it may or may not mean that."""
    by_id = [listing.get(as_integer(stem), listing.get(stem)) for stem in stems]
    if any(at >= 0 and entry is None for at, entry in zip(positions, by_id, strict=False)):
        return  # A stem that can only be a name shows that they all are.
    for stem, position, entry in zip(stems, positions, by_id, strict=False):
        if position == UNLISTED and entry:
            raise InputError(
                f"no image is named {stem!r}; the one with that id is {entry.get('file_name')!r}. "
                "Name each file after its image, or remove those whose images are not listed"
            )


def _image_readings(values: Sequence[Any], listing: Listing, are_names: bool) -> Iterator[Array]:
    names = [fields.get("file_name", key) for key, fields in listing.items()]
    # Text beside numbers shows that the numbers are stems too, unless the listing mixes them.
    is_mixed = _mixes_types(values) and not _mixes_types(listing)
    if not (are_names or is_mixed) or all(isinstance(key, Stem) for key in listing):
        yield positions_of(values, listing)
    yield positions_of(values, names)
    yield _by_path(*([_path(name, _NO_EXTENSION) for name in side] for side in (values, names)))
    paths = [
        _path(name, _ANY_EXTENSION if "file_name" in fields else _IMAGE_EXTENSION)
        for name, fields in zip(names, listing.values(), strict=True)
    ]
    given = [_path(value, _IMAGE_EXTENSION) for value in values]
    yield _by_path(given, paths)
    # Ultralytics writes the stem "0017" as 17.
    yield _by_path(*([(*p[:-1], as_integer(p[-1])) for p in side] for side in (given, paths)))
    # VOC's id is its file's stem, which is renamed with the image while <filename> goes stale.
    stems = [
        _path(key, _IMAGE_EXTENSION) if isinstance(key, str) and "id" not in fields else ()
        for key, fields in listing.items()
    ]
    yield _by_path(given, stems)
    if not are_names:
        yield positions_of(map(as_integer, values), map(as_integer, listing))


def _mixes_types(values: Iterable[Any]) -> bool:
    return len({isinstance(value, str) for value in values}) > 1


def _best_reading(readings: Iterable[Array]) -> Array:
    best = None
    for positions in readings:
        if (positions != UNLISTED).all():
            return positions
        if best is None or ((best == UNLISTED) | (best == positions)).all():
            best = positions
    assert best is not None
    return best


def positions_of(values: Iterable[Any], keys: Iterable[Any]) -> Array:
    """The key that equals each value."""
    every = list(keys)
    position_of = NameDict(zip(every, itertools.count()))
    if len(position_of) < len(every):
        repeated = [key for at, key in enumerate(every) if position_of[key] != at]
        position_of.update(dict.fromkeys(repeated, AMBIGUOUS))
    return np.array(position_of.get_each(values, UNLISTED), np.int64)


def _by_path(values: list[tuple[Any, ...]], paths: list[tuple[Any, ...]]) -> Array:
    """The entry that shares the longest end of each path."""
    ending_in = collections.defaultdict(list)
    for position, path in enumerate(paths):
        for start in range(len(path)):
            ending_in[path[start:]].append(position)
    ends = [next((v[i:] for i in range(len(v)) if v[i:] in ending_in), ()) for v in values]
    longest = max(map(len, ends), default=0)

    positions = np.full(len(values), UNLISTED)
    for row, (value, end) in enumerate(zip(values, ends, strict=True)):
        fits = ending_in[end]
        # Two machines may keep an image in different folders. But where other paths agree further
        # up, folders tell images apart, and only a path that has no more of them can fit.
        if len(end) < min(len(value), longest):
            fits = [position for position in fits if len(paths[position]) == len(end)]
        if fits:
            positions[row] = fits[0] if len(fits) == 1 else AMBIGUOUS
    entries, counts = np.unique(positions[positions >= 0], return_counts=True)
    positions[np.isin(positions, entries[counts > 1])] = AMBIGUOUS
    return positions


def _path(name: Any, extension: re.Pattern[str]) -> tuple[str, ...]:
    """Its folders and its stem."""
    *folders, last = _SLASH.split(nfc(name) if isinstance(name, str) else str(as_integer(name)))
    return *(folder for folder in folders if folder not in ("", ".")), extension.sub("", last)


def stem_of(image: Any) -> str:
    """An image's name, without its folders or an image's extension."""
    return _IMAGE_EXTENSION.sub("", _SLASH.split(str(image))[-1])


def joined_id(parts: Iterable[Any]) -> str:
    """The id of an image that several columns name, such as "video|frame"."""
    return "|".join(str(part).replace("|", "||") for part in parts)


def as_integer(value: Any) -> Any:
    """Files differ in whether 139 is a number or text, such as "000139". Other values stay."""
    is_digits = isinstance(value, str) and value.isdecimal() and len(value) < 100
    return int(value) if is_digits or (isinstance(value, float) and value.is_integer()) else value


def distinct(name: str, column: ArrayLike | None, count: int) -> tuple[list[Any], Array]:
    """A column's values in order, and which of them each row has. No column is all None."""
    if column is None or not count:
        return [None][:count], np.zeros(count, np.int64)
    ranks = as_group_ids(name, column, count)
    _, firsts, rows = np.unique(ranks, return_index=True, return_inverse=True)
    values = np.array(column, object) if isinstance(column, list) else as_numpy(name, column)
    return values[firsts].tolist(), rows


def is_among(name: str, column: ArrayLike | None, count: int, wanted: Iterable[Any]) -> Array:
    """The mask of the rows that have one of the `wanted` ids."""
    ids, rows = distinct(name, column, count)
    mask: Array = (positions_of(ids, wanted) != UNLISTED)[rows]
    return mask


def clashing_ids(one: Listing, other: Listing, field: str) -> Iterator[Any]:
    """The ids to which the listings give different names, under the key `field`."""
    for key, fields in one.items():
        names = fields.get(field), other.get(key, {}).get(field)
        if None not in names and not are_same_name(*names):
            yield key


def some_of(values: Sequence[Any]) -> str:
    """The first few, for a message."""
    return ", ".join(map(repr, values[:5])) + f" and {len(values) - 5:,} more" * (len(values) > 5)
