"""What YOLO and VOC share: a file for each image, named after it."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import polars as pl
from PIL import ExifTags, Image

from boxcull._inputs.ids import nfc
from boxcull._io import limits
from boxcull._io.cells import as_ids
from boxcull._io.options import ReadOptions
from boxcull._io.table import Catalogue, Table
from boxcull._records.truth import Listing, Truth

_NOT_OF_AN_IMAGE = {"classes.txt", "labels.txt", "license.txt"}
_TURNED = 5, 6, 7, 8  # EXIF orientations that swap width and height.


def files_in(path: Path, suffix: str) -> list[Path]:
    """Those in a folder, less hidden ones; or the file itself."""
    files = [path]
    if path.is_dir():
        files = [
            file
            for file in sorted(path.iterdir())
            if file.suffix.lower() == suffix and _is_of_an_image(file.name)
        ]
    limits.check_files(*files)
    return files


def own_roles(reading: ReadOptions, **known: Any) -> ReadOptions:
    """The options that choose among the columns of one file's rows."""
    if reading.image_column is not None:
        raise ValueError("its files' names are its images; leave out image_column=''")
    return dataclasses.replace(reading, image_column="", **known)


def with_images(sheet: Table, stems: list[str], owners: list[int], fields: list[Any]) -> Table:
    """Gives each row the name of its file, and lists the files without rows too."""
    column, rows = pl.Series("image_id", stems), np.array(owners, np.int64)
    ids = as_ids(column, lambda file: f"the file {stems[file]!r}", from_text=True)
    return dataclasses.replace(
        sheet,
        cells=sheet.cells.with_columns(column[rows]),
        roles=sheet.roles._replace(image=column.name),
        image_ids=ids.take(rows),
        catalogue=Catalogue(dict(zip(ids.values().tolist(), fields, strict=True))),
    )


def file_names(image_ids: list[Any], listing: Listing, *, are_stems: bool) -> list[str]:
    """A name for each image's file, which can neither leave the folder nor stand for two.

    Ids that `are_stems` of such files already keep what looks like an extension.
    """
    owners: dict[str, Any] = {}
    names = [
        PureWindowsPath(str(key)).name
        if are_stems
        else stem_of(key if isinstance(key, str) else fields.get("file_name", key))
        for key, fields in zip(image_ids, look_up(image_ids, listing), strict=True)
    ]
    for key, name in zip(image_ids, names, strict=True):
        if not _is_of_an_image(f"{name}.txt"):
            raise ValueError(f"a file named after image {key!r} would not be read back; rename it")
        if (other := owners.setdefault(nfc(name).casefold(), key)) != key:
            raise ValueError(f"images {other!r} and {key!r} would share the file {name}.txt")
    return names


def _is_of_an_image(name: str) -> bool:
    return not name.lower().startswith((".", "readme.")) and name.lower() not in _NOT_OF_AN_IMAGE


def stem_of(image: Any) -> str:
    """Its name, without its folder or extension."""
    name = PureWindowsPath(str(image))  # It knows both slashes.
    return name.stem if name.suffix.lower() in Image.registered_extensions() else name.name


def as_listing(images: Any) -> Listing:
    """From any of the things that the argument `images` may be."""
    if isinstance(images, Truth):
        return images.images
    if isinstance(images, Mapping):
        return images
    if not isinstance(images, str | os.PathLike):
        raise TypeError("images must be a Truth, a mapping like Truth.images, or a folder's path")
    listing = {}
    for file in sorted(Path(images).iterdir()):
        if file.suffix.lower() in Image.registered_extensions() and not file.name.startswith("."):
            with Image.open(file) as photo:
                turned = photo.getexif().get(ExifTags.Base.Orientation) in _TURNED
                width, height = photo.size[::-1] if turned else photo.size
            listing[file.stem] = {"file_name": file.name, "width": width, "height": height}
    return listing


def look_up(image_ids: list[Any], listing: Listing) -> list[Mapping[str, Any]]:
    """Each image's fields, found by its id or its image's name."""
    by_name = {stem_of(fields.get("file_name", "")): fields for fields in listing.values()}
    by_name |= {stem_of(key): fields for key, fields in listing.items()}
    by_name = {nfc(name): fields for name, fields in by_name.items()}
    return [listing.get(key) or by_name.get(nfc(stem_of(key)), {}) for key in image_ids]
