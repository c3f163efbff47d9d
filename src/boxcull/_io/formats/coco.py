"""COCO JSON: a list of results, or a document of annotations."""

import codecs
import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from boxcull._errors import InputError, Option
from boxcull._inputs.names import NameDict
from boxcull._io import limits
from boxcull._io.cells import ABSENT, as_frame, as_series, counted_from_one, to_json
from boxcull._io.classes import with_category_ids
from boxcull._io.formats import coco_shapes, json_rows
from boxcull._io.formats.dialects import is_utf8
from boxcull._io.images import in_pixels, is_normalized, with_listed_ids
from boxcull._io.messages import warn_of_input
from boxcull._io.options import ReadOptions
from boxcull._io.records import markers_of
from boxcull._io.segmentation import YOLO_POLYGON
from boxcull._io.table import Listings, Table, columns_of
from boxcull._ops.conversion import convert
from boxcull._records.lookup import Listing

_ULTRALYTICS = re.compile(rb'\[\{"image_id": [^{}]+, "file_name": [^{}]+, "category_id": [1-9]')
_AS_READ = object()  # The style of a table that came from JSON, to which we add nothing.
_SECTIONS = "images", "categories", "annotations"


def read(path: Path, options: ReadOptions) -> Table:
    limits.check_files(path)
    if is_utf8(options.encoding):
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    else:
        text = path.read_text(options.encoding).encode()
    cells, noun, listings = json_rows.uniform_rows(text), "result", Listings()
    if cells is None:
        cells, noun, listings = _document(json_rows.parse(text))

    place, shape = counted_from_one(noun), None
    if options.box_columns is None:
        cells, shape = coco_shapes.read(cells, options.box_format, place)
    # COCO's own names win; others are looked for only in their absence.
    if options.score_column is None and "score" in cells:
        # Among annotations, only those that a model made have a score.
        is_partial = noun == "annotation" and ABSENT in cells["score"].to_list()
        options = options.replace(score_column="" if is_partial else "score")
    if options.label_column is None and "category_id" in cells:
        options = options.replace(label_column="category_id")
    columns = columns_of(cells, options, shape)
    return Table.parse(cells, columns, place, listings=listings, style=_AS_READ)


def is_from_ultralytics(path: Path) -> bool:
    """Whether it starts with the fields of a predictions.json, whose classes count from 1."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_ULTRALYTICS.match(file.read(4096)))


def _document(document: Any) -> tuple[pl.DataFrame, str, Listings]:
    if isinstance(document, list):
        entries, noun, listings = document, "result", Listings()
    elif isinstance(document, dict) and isinstance(document.get("annotations"), list):
        entries, noun = document["annotations"], "annotation"
        about = {key: value for key, value in document.items() if key not in _SECTIONS}
        listings = Listings(_listing(document, "images"), _listing(document, "categories"), about)
    else:
        raise InputError("it is neither a list of COCO results nor an object with 'annotations'")
    if not entries:
        usual = ["image_id", "category_id", "bbox", *["score"] * (noun == "result")]
        return as_frame(as_series(name, []) for name in usual), noun, listings
    entries = [entry if isinstance(entry, dict) else {"bbox": None} for entry in entries]
    return json_rows.rows(entries), noun, listings


def _listing(document: dict[str, Any], section: str) -> NameDict | None:
    if section not in document:
        return None
    if not isinstance(document[section], list):
        raise InputError(f"its {section!r} must be a list")
    listing: dict[Any, Any] = {}
    for number, entry in enumerate(document[section], 1):
        key = entry.get("id") if isinstance(entry, dict) else None
        if not isinstance(key, int | float | str):
            raise InputError(f"entry {number} of its {section!r} has no 'id'")
        if listing.setdefault(key, entry) != entry:
            raise InputError(f"entry {number} of its {section!r} repeats the id {key!r}")
    return NameDict(listing)


def write(table: Table, path: Path, options: ReadOptions) -> list[str]:
    is_as_read = table.style is _AS_READ
    if options.images is not None:
        if not is_as_read and table.image_ids is not None and table.image_ids.distinct is not None:
            table = with_listed_ids(table, options.images)
        table = in_pixels(table, options.images)
    if is_normalized(table.boxes, table.columns.box_format):
        hint = Option("images", "FOLDER")
        warn_of_input(
            "The boxes are normalized, where COCO has pixels; ", hint, " gives their sizes"
        )
    if not is_as_read:
        table = table.with_image_ids()
    table = with_category_ids(table, options.names)
    fields, listings = _fields(table, is_as_read), table.listings
    is_document = listings.about is not None or (table.scores is None and len(table) > 0)
    if is_document and not is_as_read:
        listings = _complete(table, fields)
    with path.open("wb") as file:
        if is_document:
            opening = to_json({**_sections(listings), "annotations": 0}).removesuffix("0}")
            file.write(opening.encode())
        json_rows.write(as_frame(fields.values()), file)
        file.write(b"}\n" if is_document else b"\n")
    return []


def _fields(table: Table, is_as_read: bool) -> dict[str, pl.Series]:
    """The columns under COCO's names."""
    box, _, score, label, image, *_ = table.columns
    shape, *other_shapes = coco_shapes.write(table, is_as_read=is_as_read)
    renamed = {box[0]: shape.name, score: "score", label: "category_id"}
    renamed |= dict.fromkeys(image, "image_id") if len(image) == 1 else {}
    if is_as_read and table.columns.keys:  # These rows were never COCO's.
        renamed = {box[0]: shape.name}
    for old, new in renamed.items():
        if old is not None and new in table.cells and new not in renamed:
            raise InputError(f"{old!r} must become {new!r} in JSON, so rename the column {new!r}")

    fields = {}
    for column in table.typed_cells().with_columns(shape.alias(box[0])).iter_columns():
        if column.name in (*box[1:], YOLO_POLYGON):
            continue
        if column.dtype.is_float() and not is_as_read:  # JSON has no NaN.
            column = column.cast(pl.Float64).fill_nan(None)
        name = renamed.get(column.name, column.name)
        fields[name] = column.alias(name)
    return fields | {column.name: column for column in other_shapes}


def _complete(table: Table, fields: dict[str, pl.Series]) -> Listings:
    """Adds what pycocotools needs of annotations to `fields`, and to the lists that it returns."""
    if "bbox" not in fields:
        boxes = convert(table.boxes, table.columns.box_format, "xywh")
        fields["bbox"] = coco_shapes.bbox(boxes.astype(np.float64))
    sides = fields["bbox"].list.get(2), fields["bbox"].list.get(3)
    areas = (sides[0] * sides[1]).to_list() if table.masks is None else table.masks.areas.tolist()
    crowds = markers_of(table)["iscrowd"].astype(int).tolist()
    fields.setdefault("id", pl.Series("id", np.arange(1, len(table) + 1)))
    for name, defaults in ("iscrowd", crowds), ("area", areas):
        pairs = zip(fields[name].to_list() if name in fields else defaults, defaults, strict=True)
        values = [default if v is None or v is ABSENT else v for v, default in pairs]
        fields[name] = coco_shapes.as_numbers_column(name, values)
    if table.keypoints is not None and "num_keypoints" not in fields:
        is_labelled = (table.keypoints[..., 2:] > 0).all(axis=2)
        fields["num_keypoints"] = pl.Series("num_keypoints", is_labelled.sum(axis=1))

    def listed(listing: Listing | None, name: str) -> NameDict:
        entries = NameDict(listing or {})
        used = fields[name].to_list() if name in fields else []
        for key in dict.fromkeys(used):
            entries.setdefault(key, {})
        if not set(used) <= set(entries):  # To pycocotools, two spellings would be two ids.
            fields[name] = as_series(name, map(entries.spelling, used))
        return entries

    categories = listed(table.listings.categories, "category_id")
    return table.with_listings(
        images=listed(table.listings.images, "image_id"),
        categories={key: {"name": str(key), **entry} for key, entry in categories.items()},
    ).listings


def _sections(listings: Listings) -> dict[str, Any]:
    sections = dict(listings.about or {})
    for name, listing in ("images", listings.images), ("categories", listings.categories):
        if listing is not None:
            sections[name] = [{"id": key, **fields} for key, fields in listing.items()]
    return sections
