"""Fuses the sheets of several files, which need not name or type their columns alike."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from boxcull._calls.conversion import convert
from boxcull._files.cells import ABSENT, Ids, as_ids, as_series
from boxcull._files.sheet import Catalogue, Sheet, naming
from boxcull._inputs.boxes import are_fractions
from boxcull._records.detections import Detections
from boxcull._records.fusion import fuse


def fused(files: Sequence[tuple[Path, Sheet]], **options: Any) -> Sheet:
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


def _check_alike(sheet: Sheet, first_path: Path, first: Sheet) -> None:
    """Boxes that could never meet would come out unfused, and with lower scores."""
    sheet.upright_boxes("xyxy", "fusion")
    for what, describe in (
        ("boxes", lambda s: "are fractions" if are_fractions(s.boxes) else "are in pixels"),
        ("labels", lambda s: _kind(s.labels)),
        ("image ids", lambda s: _kind(s.image_ids)),
    ):
        if (own := describe(sheet)) != (other := describe(first)):  # type: ignore[no-untyped-call]
            raise ValueError(f"its {what} {own}, but those of {first_path} {other}")


def _kind(ids: Ids | None) -> str:
    return "are missing" if ids is None else "are numbers" if ids.distinct is None else "are names"


def _joined(sheets: list[Sheet], catalogues: list[Catalogue]) -> Sheet:
    first, roles = sheets[0], sheets[0].roles
    is_uniform = all(sheet.from_text for sheet in sheets)
    frames = [_renamed(s, s.cells if is_uniform else s.typed_cells(), first) for s in sheets]
    names = dict.fromkeys([*first.cells.columns, *(n for frame in frames for n in frame.columns)])
    cells = pl.DataFrame(_stacked(name, frames) for name in names)

    def ids(field: str) -> Ids | None:
        if getattr(first, field) is None:
            return None
        values = np.concatenate([getattr(sheet, field).values() for sheet in sheets])
        return as_ids(as_series(field, values), first.place, from_text=False)

    images = {key: fields for c in catalogues[::-1] for key, fields in (c.images or {}).items()}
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
        catalogue=first.catalogue._replace(images=first.catalogue.images and images),
    )


def _renamed(sheet: Sheet, cells: pl.DataFrame, like: Sheet) -> pl.DataFrame:
    """Without the box and score, which fusion replaces."""
    own, new = sheet.roles, like.roles
    names = {old: to for old, to in ((own.label, new.label), (own.image, new.image)) if old and to}
    unwanted = {*own.box, own.score, *new.box, new.score, *names.values()} - set(names)
    kept = [
        c.alias(names.get(c.name, c.name)) for c in cells.iter_columns() if c.name not in unwanted
    ]
    return pl.DataFrame([pl.Series(new.box[0], np.zeros(len(sheet))), *kept])


def _stacked(name: str, frames: list[pl.DataFrame]) -> pl.Series:
    parts = [frame.get_column(name, default=None) for frame in frames]
    present = [part for part in parts if part is not None]
    if len(present) == len(parts) and len({part.dtype for part in present}) == 1:
        return pl.Series(pl.concat(present))
    values: list[Any] = []
    for frame, part in zip(frames, parts, strict=True):
        values += [ABSENT] * len(frame) if part is None else part.to_list()
    return as_series(name, values)
