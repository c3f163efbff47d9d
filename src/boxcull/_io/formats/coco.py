"""COCO JSON: a list of results, or a document of annotations."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import polars as pl

from boxcull._io import limits
from boxcull._io.cells import ABSENT, as_frame, as_series, has_nanoseconds
from boxcull._io.column_mapping import Roles, find_roles
from boxcull._io.options import ReadOptions
from boxcull._io.table import Catalogue, Table, to_json
from boxcull._records.truth import Listing

_SIDES = "bbox_left", "bbox_top", "bbox_width", "bbox_height"
_OWN = "score", "category_id", "image_id"
_AS_READ = object()  # The style of a sheet that came from JSON, to which we add nothing.
_SECTIONS = "images", "categories", "annotations"


def read(path: Path, reading: ReadOptions) -> Table:
    limits.check_files(path)
    text = path.read_text(reading.encoding)
    limits.check_depth(limits.json_depth(text))
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {error.lineno}, column {error.colno} is not JSON: {error.msg}"
        ) from None
    if reading.box_format not in (None, "xywh"):
        raise ValueError(f"COCO's boxes are 'xywh', not {reading.box_format!r}")

    if isinstance(document, list):
        entries, noun, catalogue = document, "result", Catalogue()
    elif isinstance(document, dict) and isinstance(document.get("annotations"), list):
        entries, noun = document["annotations"], "annotation"
        about = {key: value for key, value in document.items() if key not in _SECTIONS}
        catalogue = Catalogue(_listing(document, "images"), _listing(document, "categories"), about)
    else:
        raise ValueError("it is neither a list of COCO results nor an object with 'annotations'")

    def place(row: int) -> str:
        return f"{noun} {row + 1}"

    for row, entry in enumerate(entries):
        box = entry.get("bbox") if isinstance(entry, dict) else None
        if not (isinstance(box, list) and len(box) == 4):
            raise ValueError(f"{place(row)} has no 'bbox' of four numbers")
    cells = _cells(entries, noun)
    is_partly_scored = noun == "annotation" and len({"score" in entry for entry in entries}) > 1
    if is_partly_scored and reading.score_column is None:
        reading = dataclasses.replace(reading, score_column="")  # Only a model's labels have one.
    return Table.parse(cells, _roles(cells, reading), place, catalogue=catalogue, style=_AS_READ)


def _listing(document: dict[str, Any], section: str) -> Listing | None:
    if section not in document:
        return None
    if not isinstance(document[section], list):
        raise ValueError(f"its {section!r} must be a list")
    listing: dict[Any, Any] = {}
    for number, entry in enumerate(document[section], 1):
        key = entry.get("id") if isinstance(entry, dict) else None
        if not isinstance(key, int | float | str):
            raise ValueError(f"entry {number} of its {section!r} has no 'id'")
        if listing.setdefault(key, entry) != entry:
            raise ValueError(f"entry {number} of its {section!r} repeats the id {key!r}")
    return listing


def _cells(entries: list[dict[str, Any]], noun: str) -> pl.DataFrame:
    usual = ["image_id", "category_id", "bbox", *["score"] * (noun == "result")]
    keys = list(dict.fromkeys(key for entry in entries for key in entry)) or usual
    limits.check_width(len(keys))
    limits.check_size(len(keys) * len(entries) * 8)
    if taken := set(keys) & set(_SIDES):
        raise ValueError(
            f"the field {taken.pop()!r} would be taken for a side of 'bbox'; rename it"
        )
    columns = []
    for key in keys:
        values = [entry.get(key, ABSENT) for entry in entries]
        if key == "bbox":
            columns += [_numbers(side, [box[i] for box in values]) for i, side in enumerate(_SIDES)]
        else:
            columns.append(as_series(key, values))
    return as_frame(columns)


def _numbers(name: str, values: list[Any]) -> pl.Series:
    if set(map(type, values)) == {int, float}:
        return pl.Series(name, values, pl.Float64, strict=False)
    return as_series(name, values)


def _roles(cells: pl.DataFrame, reading: ReadOptions) -> Roles:
    """COCO's own names win; others are looked for only in their absence."""
    given = reading.score_column, reading.label_column, reading.image_column
    score, label, image = (
        own if name is None and own in cells else name
        for name, own in zip(given, _OWN, strict=True)
    )
    return find_roles(
        cells,
        ReadOptions("xywh", _SIDES, score_column=score, label_column=label, image_column=image),
    )


def write(sheet: Table, path: Path, reading: ReadOptions) -> None:
    cells, roles = sheet.typed_cells(), sheet.roles
    boxes = sheet.axis_aligned_boxes("xywh", "COCO JSON")
    ours = zip((roles.box[0], roles.score, roles.label, roles.image), ("bbox", *_OWN), strict=True)
    renamed = {old: new for old, new in ours if old is not None}
    for old, new in renamed.items():
        if new in cells and new not in renamed:
            raise ValueError(f"{old!r} must become {new!r} in JSON, so rename the column {new!r}")
    if sheet.style is not _AS_READ:  # JSON has no NaN.
        cells = cells.with_columns(c.fill_nan(None) for c in cells if c.dtype.is_float())

    fields: dict[str, list[Any]] = {}
    for column in cells.iter_columns():
        if column.name == roles.box[0]:
            fields["bbox"] = boxes.tolist()
        elif column.name not in roles.box:
            exact = column.cast(pl.String) if has_nanoseconds(column) else column
            fields[renamed.get(column.name, column.name)] = exact.to_list()
    is_document = sheet.catalogue.about is not None or (sheet.scores is None and len(sheet) > 0)
    catalogue = sheet.catalogue
    if is_document and sheet.style is not _AS_READ:
        catalogue = _complete(catalogue, fields, (boxes[:, 2] * boxes[:, 3]).tolist())
    entries = [
        {key: value for key, value in zip(fields, row, strict=True) if value is not ABSENT}
        for row in zip(*fields.values(), strict=True)
    ]
    document = _document(catalogue, entries) if is_document else entries
    path.write_text(to_json(document) + "\n", "utf-8")


def other_sections(sheet: Table) -> list[str]:
    """What a COCO document has beside its annotations."""
    images, categories, about = sheet.catalogue
    sections = {} if about is None else {**about, "images": images, "categories": categories}
    return [name for name, content in sections.items() if content]


def _complete(catalogue: Catalogue, fields: dict[str, list[Any]], areas: list[float]) -> Catalogue:
    """Adds what pycocotools needs of annotations to `fields`, and to the lists that it returns."""
    fields.setdefault("id", list(range(1, len(areas) + 1)))
    for name, defaults in ("iscrowd", [0] * len(areas)), ("area", areas):
        pairs = zip(fields.get(name, defaults), defaults, strict=True)
        fields[name] = [default if v is None or v is ABSENT else v for v, default in pairs]
    categories = catalogue.categories or {key: {} for key in fields.get("category_id", ())}
    return catalogue._replace(
        images=catalogue.images or {key: {} for key in fields.get("image_id", ())},
        categories={key: {"name": str(key), **entry} for key, entry in categories.items()},
    )


def _document(catalogue: Catalogue, entries: list[dict[str, Any]]) -> dict[str, Any]:
    document = dict(catalogue.about or {})
    for section, listing in ("images", catalogue.images), ("categories", catalogue.categories):
        if listing is not None:
            document[section] = [{"id": key, **fields} for key, fields in listing.items()]
    return document | {"annotations": entries}
