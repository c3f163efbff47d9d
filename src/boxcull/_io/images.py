"""The images that boxes belong to: their sizes, and so the way from normalized boxes to pixels."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array
from boxcull._inputs.units import are_normalized
from boxcull._io import segmentation
from boxcull._io.cells import as_ids, as_series
from boxcull._io.table import Table
from boxcull._records.lookup import AMBIGUOUS, Listing, check_stems_are_no_ids, find_images, stem_of
from boxcull._records.truth import Truth
from boxcull._shapes import FORMATS

SCALABLE = "xyxy", "yxyx", "xywh", "cxcywh", "quad", "polygon"
_TURNED = 5, 6, 7, 8  # EXIF orientations that swap width and height.


def as_listing(images: Any) -> Listing:
    """From a `Truth`, its `images`, or the images' folder."""
    if isinstance(images, Truth):
        return images.images
    if isinstance(images, Mapping):
        return images
    if not isinstance(images, str | os.PathLike):
        raise TypeError("images must be a Truth, a mapping like Truth.images, or a path")
    next(Path(images).iterdir(), None)  # Raises if it is no folder.
    return measured(images_in(Path(images)), Path(images))


def images_in(folder: Path) -> list[Path]:
    found = (file for file in folder.rglob("[!.]*") if stem_of(file.name) != file.name)
    return sorted(file for file in found if file.is_file())


def measured(files: Iterable[Path], root: Path) -> Listing:
    """Each image under its path from `root`, less its extension."""
    listing: dict[str, dict[str, Any]] = {}
    for file in files:
        with Image.open(file) as image:
            is_turned = image.getexif().get(ExifTags.Base.Orientation) in _TURNED
            width, height = image.size[::-1] if is_turned else image.size
        name = file.relative_to(root)
        fields = {"file_name": name.as_posix(), "width": width, "height": height}
        other = listing.setdefault(name.with_suffix("").as_posix(), fields)
        if (other["width"], other["height"]) != (width, height):
            raise InputError(f"{file} and {other['file_name']} share a stem; rename one")
    return listing


def entries_of(image_ids: list[Any], listing: Listing) -> list[Mapping[str, Any]]:
    """Each image's fields, or none where it is not listed."""
    entries = list(listing.values())
    return [entries[at] if at >= 0 else {} for at in find_images(image_ids, listing)]


def with_listed_ids(table: Table, listing: Listing) -> Table:
    """Gives the listing's ids to images that are named by the stems of files."""
    if table.image_ids is None or len(table.columns.image) > 1:
        return table
    used = list(dict.fromkeys(table.image_of_rows()))
    stems = [*used, *table.empty_images()]
    keys, positions = list(listing), find_images(stems, listing, are_names=True)
    id_of = {stem: keys[at] for stem, at in zip(stems, positions, strict=True) if at >= 0}
    for stem, position in zip(used, positions, strict=False):
        if position == AMBIGUOUS:
            raise InputError(f"{stem!r} could be any of several images; name it by its folders too")
    check_stems_are_no_ids(used, positions, listing)
    if not id_of.keys() >= set(used):
        return table
    ids = as_series("", [id_of[stem] for stem in table.image_of_rows()])
    images = {id_of.get(stem, stem): listing.get(id_of.get(stem), {}) for stem in stems}
    table = table.with_image_ids(as_ids(ids, table.place, may_mix=True))
    return table.with_listings(images=images).replace(ids_are_stems=False)


def is_normalized(boxes: Any, box_format: str) -> bool:
    """Whether shapes are in fractions of their images. Whole numbers are taken for pixels."""
    if box_format not in SCALABLE:
        return False
    numbers = boxes.points if box_format == "polygon" else np.asarray(boxes)
    return are_normalized(numbers[:1]) and are_normalized(numbers) and bool((numbers % 1).any())


def in_pixels(table: Table, listing: Listing) -> Table:
    if table.image_ids is None or not is_normalized(table.boxes, table.columns.box_format):
        return table
    return scaled(table, required_sizes(table, listing)).replace(was_normalized=True)


def scaled(table: Table, sizes: Array) -> Table:
    """With all its shapes stretched by a width and a height for each row."""
    boxes = scale(table.boxes, table.columns.box_format, sizes)
    return segmentation.scaled(table, sizes).with_boxes(boxes)


def scale(boxes: Any, box_format: str, factors: Array) -> Any:
    """`factors` has an x and a y for each shape."""
    if box_format == "polygon":
        return FORMATS[box_format].transformed("boxes", boxes, factors, (0, 0))
    factors = factors[:, ::-1] if box_format == "yxyx" else factors
    return boxes * np.tile(factors, boxes.shape[1] // 2)


def sizes_of(table: Table, *listings: Listing) -> Array:
    """The width and height of each row's image in the first listing that has them, or NaN."""
    sizes = np.full((len(table), 2), np.nan)
    for listing in listings:
        if (is_unknown := np.isnan(sizes)).any():
            sizes = np.where(is_unknown, _listed_sizes(table, listing), sizes)
    return sizes


def _listed_sizes(table: Table, listing: Listing) -> Array:
    if table.image_ids is None:
        only = list(listing.values()) if len(listing) == 1 else [{}]
        return np.tile(_size(only[0]), (len(table), 1))
    _, firsts, rows = np.unique(table.image_ids.codes, return_index=True, return_inverse=True)
    entries = entries_of(table.image_ids.take(firsts).values().tolist(), listing)
    return np.array([_size(entry) for entry in entries]).reshape(-1, 2)[rows]


def required_sizes(table: Table, listing: Listing) -> Array:
    sizes = sizes_of(table, listing)
    if len(unknown := np.flatnonzero(np.isnan(sizes[:, 0]))):
        image = table.image_of_rows()[unknown[0]]
        raise InputError(
            f"the size of image {image!r} is unknown; pass ",
            Option("images", "FOLDER"),
            " of the images" + ", one of which must have that name" * bool(listing),
        )
    return sizes


def _size(fields: Mapping[str, Any]) -> tuple[float, float]:
    size: Any = fields.get("width"), fields.get("height")
    is_known = all(isinstance(side, int | float | np.number) and side > 0 for side in size)
    return (float(size[0]), float(size[1])) if is_known else (np.nan, np.nan)
