"""One table from those of several files, which need not name or type their columns alike."""

import itertools
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import polars as pl

from boxcull._errors import InputError, Option
from boxcull._inputs.names import NameDict, are_same_name
from boxcull._inputs.units import units_differ
from boxcull._io.cells import ABSENT, Ids, as_frame, as_ids, as_series
from boxcull._io.messages import errors_from
from boxcull._io.table import Listings, Table
from boxcull._ops.conversion import convert
from boxcull._records.headings.image_columns import is_video_or_camera
from boxcull._records.headings.options import listed
from boxcull._records.lookup import Listing, clashing_ids, find_images, stem_of
from boxcull._shapes import FORMATS


def joined(files: Sequence[tuple[Path, Table]], *, is_image_given: bool = False) -> Table:
    """In the columns of the first file that has rows. The cells of boxes and scores are blank."""
    if not is_image_given:
        _check_image_columns([file for file in files if len(file[1])])
    files = [(path, table.with_image_ids()) for path, table in files]
    filled = [file for file in files if len(file[1])] or files[:1]
    for path, table in filled:
        with errors_from(path):
            _check_alike(table, *filled[0])
    return _joined([table for _, table in filled], [table.listings for _, table in files])


def _check_image_columns(files: Sequence[tuple[Path, Table]]) -> None:
    """A camera that adds nothing to the ids within each file may still differ between them."""
    for (first_path, first), (path, table) in itertools.pairwise(files):
        image = max(first.columns.image, table.columns.image, key=len)
        if 0 < min(len(first.columns.image), len(table.columns.image)) < len(image):
            raise InputError(
                f"its images are named by {listed(table.columns.image)}, but those of {first_path} "
                f"by {listed(first.columns.image)}; choose with ",
                Option("image_column", ",".join(image)),
                source=str(path),
            )
        for name in filter(is_video_or_camera, table.cells.columns):
            if name in image or name not in first.cells:
                continue
            ours, theirs = (_by_image(some, name) for some in (table, first))
            if any(theirs.get(key, value) != value for key, value in ours.items()):
                raise InputError(
                    f"an image has another {name!r} than in {first_path}; to keep both, pass ",
                    Option("image_column", ",".join([name, *image])),
                    ", and to fuse them, ",
                    Option("image_column", ",".join(image)),
                    source=str(path),
                )


def _by_image(table: Table, name: str) -> dict[str, str]:
    pairs = zip(table.image_of_rows(), table.cells[name].to_list(), strict=True)
    return {str(image): str(value) for image, value in pairs}


def _check_alike(table: Table, first_path: Path, first: Table) -> None:
    """Boxes that could never meet would come out unfused, and with lower scores."""
    own_format, box_format = table.columns.box_format, first.columns.box_format
    kinds = [type(FORMATS[name]) for name in (own_format, box_format)]
    if not FORMATS[own_format].columns:
        raise InputError(f"its {own_format!r} shapes have no mean, so they cannot be fused")
    if kinds[0] is not kinds[1]:
        raise InputError(f"its {own_format!r} cannot be fused with {box_format!r} in {first_path}")
    if units_differ(table.boxes, first.boxes) or units_differ(first.boxes, table.boxes):
        raise InputError(
            f"only one of it and {first_path} is in pixels; pass ", Option("images", "FOLDER")
        )
    for what, own, other in (
        ("labels", _kind(table.labels), _kind(first.labels)),
        ("image ids", _kind(table.image_ids, "given"), _kind(first.image_ids, "given")),
    ):
        if own != other:
            raise InputError(f"its {what} are {own}, but those of {first_path} are {other}")

    ours, theirs = _image_names(table), _image_names(first)
    for named, numbered, where in (table, first, first_path), (first, table, "it"):
        if named.ids_are_stems:
            _check_stems(sorted(_image_names(named)), numbered.images, where)
    # Where some names agree, two folders may well each have an image of one name.
    folders_count = any(name in theirs for name in ours)
    alike = NameDict(
        (_comparable_name(name, folders_count), name) for name in theirs if name not in ours
    )
    for name in sorted(name for name in ours if name not in theirs):
        if (twin := alike.get(_comparable_name(name, folders_count))) is not None:
            raise InputError(f"its image {name!r} is {twin!r} in {first_path}; name them alike")
    for listing, field in ("images", "file_name"), ("categories", "name"):
        entries, others = (getattr(s.listings, listing) or {} for s in (table, first))
        for key in clashing_ids(entries, others, field):
            raise InputError(f"its {listing} and those of {first_path} differ on the id {key!r}")


def _kind(ids: Ids | None, any_kind: str = "") -> str:
    if ids is None:
        return "missing"
    return any_kind or ("numbers" if ids.distinct is None else "names")


def _check_stems(stems: list[str], listing: Listing, where: object) -> None:
    """A file's stem is no id, even where it spells one."""
    ids = list(listing)
    for stem, position in zip(stems, find_images(stems, listing, are_names=True), strict=True):
        if position >= 0 and not are_same_name(str(ids[position]), stem):
            raise InputError(
                f"the image {stem!r} has the id {ids[position]!r} in {where}; pass that file as ",
                Option("images", "FILE"),
            )


def _image_names(table: Table) -> NameDict:
    ids = () if table.image_ids is None else set(table.image_ids.values().tolist())
    return NameDict((str(image), None) for image in ids)


def _comparable_name(name: str, with_folder: bool) -> str:
    folder = PureWindowsPath(name).parent.parts if with_folder else ()
    return "/".join([*folder, stem_of(name).lstrip("0")])


def _joined(tables: list[Table], every: list[Listings]) -> Table:
    first = tables[0]
    is_uniform = all(s.from_text and s.decimal == first.decimal for s in tables)
    frames = [_renamed(s, s.cells if is_uniform else s.typed_cells(), first) for s in tables]
    names = dict.fromkeys([*first.cells.columns, *(n for frame in frames for n in frame.columns)])
    cells = as_frame(_stacked(name, frames) for name in names)

    def ids(field: str) -> Ids | None:
        if getattr(first, field) is None:
            return None
        column = as_series(field, np.concatenate([getattr(t, field).values() for t in tables]))
        if column.dtype == pl.Object:  # 139 and "139" are one image, spelt as it first came.
            spellings: dict[str, Any] = {}
            column = as_series(field, [spellings.setdefault(str(v), v) for v in column.to_list()])
        return as_ids(column, first.place, may_mix=True)

    def shapes(field: str, box_format: str) -> Any:
        parts = [getattr(table, field) for table in tables]
        is_whole = all(part is not None for part in parts)
        return FORMATS[box_format].concatenate(field, parts) if is_whole else None

    def merged(listing: str) -> NameDict | None:
        if getattr(first.listings, listing) is None:
            return None
        entries = NameDict()
        for listings in every:
            for key, fields in (getattr(listings, listing) or {}).items():
                entries.setdefault(str(key), (key, fields))
        return NameDict(entries.values())

    if first.listings.about is not None and "id" in cells:  # Each document numbered its own.
        cells = cells.with_columns(pl.Series("id", np.arange(1, len(cells) + 1)))
    image_ids = ids("image_ids")
    shared = set.intersection(*(set(table.cells.columns) for table in tables))
    doubtful = tuple(sorted(shared & {name for table in tables for name in table.columns.doubtful}))
    joined = first.replace(
        cells=cells,
        boxes=np.concatenate(
            [convert(s.boxes, s.columns.box_format, first.columns.box_format) for s in tables]
        ),
        scores=np.concatenate([table.scores for table in tables]),
        labels=ids("labels"),
        image_ids=image_ids,
        masks=shapes("masks", "mask"),
        keypoints=shapes("keypoints", "pose"),
        from_text=is_uniform,
        columns=first.columns._replace(doubtful=doubtful),
        empty_rows=None,
        listings=first.listings._replace(images=merged("images"), categories=merged("categories")),
    )
    is_mixed = image_ids is not None and cells[first.columns.image[0]].dtype == pl.Object
    return joined.with_image_ids(image_ids) if is_mixed else joined


def _renamed(table: Table, cells: pl.DataFrame, like: Table) -> pl.DataFrame:
    """Under the first file's headings. The box and score are left blank, for fusion to fill."""
    own, new = table.columns, like.columns
    taken = {*new.box, new.score, new.label, *new.image}
    ids = (own.label, new.label), *zip(own.image, new.image, strict=False)
    others = (cells[column.name] for column in table.other_columns())
    return as_frame(
        [
            pl.Series(new.box[0], np.zeros(len(table))),
            *(cells[old].alias(name) for old, name in ids if old and name),
            *(column.alias(column.name + "_" * (column.name in taken)) for column in others),
        ]
    )


def _stacked(name: str, frames: list[pl.DataFrame]) -> pl.Series:
    parts = [frame.get_column(name, default=None) for frame in frames]
    present = [part for part in parts if part is not None]
    if len(present) == len(parts) and len({part.dtype for part in present}) == 1:
        return pl.Series(pl.concat(present))
    values: list[Any] = []
    for frame, part in zip(frames, parts, strict=True):
        values += [ABSENT] * len(frame) if part is None else part.to_list()
    return as_series(name, values)
