"""Fuses the sheets of several files, which need not name or type their columns alike."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import polars as pl

from boxcull._inputs.ids import nfc
from boxcull._inputs.units import units_differ
from boxcull._io.cells import ABSENT, Ids, as_frame, as_ids, as_series
from boxcull._io.formats.folders import stem_of
from boxcull._io.table import Catalogue, Table, as_json_text, naming
from boxcull._ops.conversion import convert
from boxcull._records.detections import Detections
from boxcull._records.fusion.box_fusion import fuse
from boxcull._records.truth import Listing


def fused(files: Sequence[tuple[Path, Table]], **options: Any) -> Table:
    """As `fuse` gives it, in the columns of the first file that has rows."""
    filled = [file for file in files if len(file[1])] or files[:1]
    for path, sheet in filled:
        with naming(path):
            _check_alike(sheet, *filled[0])
    whole = _joined([sheet for _, sheet in filled], [sheet.catalogue for _, sheet in files])
    every = Detections(
        whole.boxes, whole.scores, **whole.groups(), columns={"row": np.arange(len(whole))}
    )
    stops = np.cumsum([len(sheet) for _, sheet in files])
    sources = [
        every[stop - len(sheet) : stop] for stop, (_, sheet) in zip(stops, files, strict=True)
    ]
    result = fuse(sources, **options)
    return whole.take(result.columns["row"]).with_boxes(result.boxes).with_scores(result.scores)


def _check_alike(sheet: Table, first_path: Path, first: Table) -> None:
    """Boxes that could never meet would come out unfused, and with lower scores."""
    sheet.axis_aligned_boxes("xyxy", "fusion")
    if units_differ(sheet.boxes, first.boxes) or units_differ(first.boxes, sheet.boxes):
        raise ValueError(f"only one of it and {first_path} is in pixels; pass images='FOLDER'")
    for what, own, other in (
        ("labels", _kind(sheet.labels), _kind(first.labels)),
        ("image ids", _kind(sheet.image_ids, "given"), _kind(first.image_ids, "given")),
    ):
        if own != other:
            raise ValueError(f"its {what} are {own}, but those of {first_path} are {other}")

    ours, theirs = _image_names(sheet), _image_names(first)
    # Where some names agree, two folders may well each have an image of one name.
    folders_count = not ours.isdisjoint(theirs)
    alike = {_gist(name, folders_count): name for name in theirs - ours}
    for name in sorted(ours - theirs):
        if (twin := alike.get(_gist(name, folders_count))) is not None:
            raise ValueError(f"its image {name!r} is {twin!r} in {first_path}; name them alike")
    for listing, field in ("images", "file_name"), ("categories", "name"):
        entries, others = (getattr(s.catalogue, listing) or {} for s in (sheet, first))
        for key in entries.keys() & others.keys():
            if len({nfc(some[key].get(field)) for some in (entries, others)} - {None}) > 1:
                raise ValueError(
                    f"its {listing} and those of {first_path} differ on the id {key!r}"
                )


def _kind(ids: Ids | None, any_kind: str = "") -> str:
    return (
        "missing" if ids is None else any_kind or ("numbers" if ids.distinct is None else "names")
    )


def _image_names(sheet: Table) -> set[str]:
    ids = () if sheet.image_ids is None else set(sheet.image_ids.values().tolist())
    return {nfc(str(image)) for image in ids}


def _gist(name: str, with_folder: bool) -> tuple[str, ...]:
    folder = PureWindowsPath(name).parent.parts if with_folder else ()
    return *folder, stem_of(name).lstrip("0")


def _joined(sheets: list[Table], catalogues: list[Catalogue]) -> Table:
    first, roles = sheets[0], sheets[0].roles
    is_uniform = all(s.from_text and s.decimal == first.decimal for s in sheets)
    frames = [_renamed(s, s.cells if is_uniform else s.typed_cells(), first) for s in sheets]
    names = dict.fromkeys([*first.cells.columns, *(n for frame in frames for n in frame.columns)])
    cells = as_frame(_stacked(name, frames) for name in names)

    def ids(field: str) -> Ids | None:
        if getattr(first, field) is None:
            return None
        values = np.concatenate([getattr(sheet, field).values() for sheet in sheets])
        column = as_series(field, values)  # Where only some are text, all become so.
        column = as_json_text(column) if column.dtype == pl.Object and field != "labels" else column
        return as_ids(column, first.place, from_text=False)

    def listed(listing: str) -> Listing | None:
        if getattr(first.catalogue, listing) is None:
            return None
        entries: dict[Any, Any] = {}
        for catalogue in catalogues:
            for key, fields in (getattr(catalogue, listing) or {}).items():
                entries.setdefault(nfc(key), (key, fields))
        return dict(entries.values())

    if first.catalogue.about is not None and "id" in cells:  # Each document numbered its own.
        cells = cells.with_columns(pl.Series("id", np.arange(1, len(cells) + 1)))
    return dataclasses.replace(
        first,
        cells=cells,
        boxes=np.concatenate(
            [convert(s.boxes, s.roles.box_format, roles.box_format) for s in sheets]
        ),
        scores=np.concatenate([sheet.scores for sheet in sheets]),
        labels=ids("labels"),
        image_ids=ids("image_ids"),
        from_text=is_uniform,
        catalogue=first.catalogue._replace(
            images=listed("images"), categories=listed("categories")
        ),
    )


def _renamed(sheet: Table, cells: pl.DataFrame, like: Table) -> pl.DataFrame:
    """Under the first file's headings. The box and score are left blank, for fusion to fill."""
    own, new = sheet.roles, like.roles
    taken = {*new.box, new.score, new.label, new.image}
    ids = ((own.label, new.label), (own.image, new.image))
    others = (cells[column.name] for column in sheet.other_columns())
    return as_frame(
        [
            pl.Series(new.box[0], np.zeros(len(sheet))),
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
