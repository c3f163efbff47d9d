"""What the formats with a file for each image share."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array
from boxcull._inputs.names import NameDict, are_same_name
from boxcull._io import limits
from boxcull._io.cells import as_ids
from boxcull._io.images import entries_of
from boxcull._io.table import Table
from boxcull._records.lookup import Listing, Stem, stem_of

_NOT_OF_AN_IMAGE = re.compile(r"(?i)(readme|license|licence)(\..*)?\.txt|(classes|labels)\.txt")
_A_BOX = re.compile(rb"(?:[-+.\deE]+[\s,]+){3}[-+.\deE]+")


def walk(path: Path, suffix: str) -> Iterator[Path]:
    """The files in a folder and below it, less hidden ones and notes; or the file itself."""
    if not path.is_dir():
        yield path
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__")))
        for name in sorted(names):
            if name.lower().endswith(suffix) and not name.startswith("."):
                file = Path(folder, name)
                if not _NOT_OF_AN_IMAGE.fullmatch(name) or _starts_with_a_box(file):
                    yield file


def _starts_with_a_box(file: Path) -> bool:
    with file.open("rb") as opened:
        return bool(_A_BOX.search(opened.readline(limits.LONGEST_LINE)))


def files_in(path: Path, suffix: str) -> dict[str, Path]:
    """Each under its stem, with the folders that lie between it and `path`."""
    files = list(walk(path, suffix))
    limits.check_files(*files)
    start = len(str(path / "_")) - 1 if path.is_dir() else -len(path.name)
    return {
        str(file)[start:].removesuffix(file.suffix).replace(os.sep, "/"): file for file in files
    }


def with_images(table: Table, images: Listing, owners: Array) -> Table:
    """Gives each row the stem of its file, which is always text, and lists the empty files too."""
    stems = pl.Series("image_id", list(images), pl.String)
    listing = {Stem(stem): fields for stem, fields in images.items()}
    ids = as_ids(stems, lambda file: f"the file {stems[file]!r}")
    table = table.with_columns(stems[owners]).with_listings(images=listing)
    columns = table.columns._replace(image=("image_id",))
    return table.replace(columns=columns, image_ids=ids.take(owners), ids_are_stems=True)


def write_files(folder: Path, texts: Mapping[Any, str], listing: Listing, are_stems: bool) -> None:
    """A text file for each image, which can neither leave the folder nor stand for two.

    Ids that `are_stems` of such files already keep what looks like an extension.
    """
    folder.mkdir()
    owners = NameDict()
    entries = dict(zip(texts, entries_of(list(texts), listing), strict=True))
    stems = [_file_stem(key, fields, are_stems) for key, fields in entries.items()]
    if len(set(stems)) < len(stems):  # Their folders may tell them apart.
        stems = [_with_folders(fields.get("file_name", key)) for key, fields in entries.items()]
    for (key, text), stem in zip(texts.items(), stems, strict=True):
        file = folder / f"{stem}.txt"
        if file.name.startswith(".") or (_NOT_OF_AN_IMAGE.fullmatch(file.name) and not text):
            raise InputError(f"a file named after image {key!r} would not be read back; rename it")
        if (other := owners.setdefault(str(file).casefold(), key)) != key:
            raise InputError(f"images {other!r} and {key!r} would share the file {file.name}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")


def _file_stem(key: Any, fields: Mapping[str, Any], are_stems: bool) -> str:
    file_name = fields.get("file_name", key)
    if not (isinstance(key, str) and are_same_name(stem_of(file_name), stem_of(key))):
        return stem_of(file_name)
    is_stem = are_stems or stem_of(key) == PurePosixPath(key).name
    return key if is_stem and _stays_inside(key) else stem_of(key)


def _with_folders(file_name: Any) -> str:
    path = PurePosixPath(str(file_name))
    return str(path.parent / stem_of(path)) if _stays_inside(str(file_name)) else stem_of(path)


def _stays_inside(path: str) -> bool:
    parts = PurePosixPath(path).parts
    return bool(parts) and not any(part[0] in "./" or re.search(r"[\\:]", part) for part in parts)
