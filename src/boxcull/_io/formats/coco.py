"""COCO JSON: a list of results, or a document of annotations."""

import codecs
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from boxcull._errors import InputError, Option
from boxcull._io import box_cells, limits, segmentation
from boxcull._io.cells import ABSENT, Place, as_frame, as_series, to_json
from boxcull._io.formats import json_rows
from boxcull._io.formats.dialects import is_utf8
from boxcull._io.images import as_listing, in_pixels, is_normalized, with_listed_ids
from boxcull._io.messages import warn
from boxcull._io.options import ReadOptions
from boxcull._io.records import markers_of
from boxcull._io.segmentation import KEYPOINTS, POLYGON, SEGMENTATION
from boxcull._io.table import Listings, Table, columns_of
from boxcull._ops.conversion import convert
from boxcull._records.headings.mapping import ColumnMap
from boxcull._records.lookup import Listing
from boxcull._shapes import FORMATS

_SIDES = "bbox_left", "bbox_top", "bbox_width", "bbox_height"
_ANGLE = "bbox_rotation"  # CVAT's `attributes.rotation`: degrees clockwise about the centre.
_ROTATED = "rotated_deg", "rotated_rad", "cxcywhr"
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

    def place(row: int) -> str:
        return f"{noun} {row + 1}"

    cells, shape = _with_shape(cells, options.box_format, place)
    score = options.score_column
    if score is None and "score" in cells:  # In annotations, only a model's labels have one.
        is_partial = noun == "annotation" and ABSENT in cells["score"].to_list()
        score = "" if is_partial else "score"
    label = (
        "category_id"
        if options.label_column is None and "category_id" in cells
        else options.label_column
    )
    chosen = ReadOptions(
        "xywh" if shape.unrotated else shape.box_format,
        shape.box[: 4 if shape.unrotated else None],
        score,
        label,
        options.image_column,
    )
    columns = columns_of(cells, chosen)._replace(
        box=shape.box, box_format=shape.box_format, unrotated=shape.unrotated
    )
    return Table.parse(cells, columns, place, listings=listings, style=_AS_READ)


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


def _listing(document: dict[str, Any], section: str) -> Listing | None:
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
    return listing


def _with_shape(
    cells: pl.DataFrame, wanted: str | None, place: Place
) -> tuple[pl.DataFrame, ColumnMap]:
    """With a column for each side of `bbox`; without one, some other field is the shape."""
    if taken := {*_SIDES, _ANGLE} & set(cells.columns):
        raise InputError(
            f"the field {taken.pop()!r} would be taken for a side of 'bbox'; rename it"
        )
    # Ultralytics writes an oriented box as `rbox` and `poly`.
    fields = {"rbox": "rotated_rad", "poly": "quad", SEGMENTATION: "mask", KEYPOINTS: "pose"}
    if "bbox" not in cells or wanted in ("mask", "polygon", "pose", "quad"):
        for name, box_format in fields.items():
            if (
                name in cells
                and box_format == "mask"
                and not any(isinstance(v, dict) for v in cells[name].to_list())
            ):
                box_format = wanted if wanted == "mask" else "polygon"
            if name in cells and wanted in (None, box_format):
                return cells, ColumnMap((name,), box_format)
        if "bbox" not in cells:
            raise InputError(f"{place(0)} has no 'bbox' of four numbers, segmentation or keypoints")

    boxes, at = cells["bbox"], cells.columns.index("bbox")
    if boxes.dtype == pl.List:
        lengths = boxes.list.len().to_numpy()
    else:
        lengths = np.array([len(box) if isinstance(box, list) else 0 for box in boxes.to_list()])
    if len(lengths) and (lengths == 5).all() and wanted in _ROTATED:  # As detectron2 writes them.
        return cells, ColumnMap(("bbox",), wanted)
    if len(odd := np.flatnonzero(lengths != 4)):
        hint = [
            "; for a centre, a size and an angle, pass ",
            Option("box_format"),
            f" as one of {_ROTATED}",
        ]
        raise InputError(
            f"{place(odd[0])} has no 'bbox' of four numbers", *hint * int(lengths[odd[0]] == 5)
        )
    if boxes.dtype == pl.List:
        sides = [boxes.list.get(i).alias(side) for i, side in enumerate(_SIDES)]
    else:
        by_side = list(zip(*boxes.to_list(), strict=True)) or [()] * 4
        sides = list(map(_numbers, _SIDES, by_side))
    others = cells.get_columns()
    cells = as_frame([*others[:at], *sides, *others[at + 1 :]])

    angles = _cvat_angles(cells)
    if wanted not in (None, "xywh", *["rotated_deg"] * any(angles)):
        raise InputError(f"COCO's boxes are 'xywh', not {wanted!r}")
    if wanted != "xywh" and any(angles):
        rotated = ColumnMap((*_SIDES, _ANGLE), "rotated_deg", unrotated="xywh")
        return cells.with_columns(_numbers(_ANGLE, angles)), rotated
    for name in "angle", "rotation", "theta":
        if wanted is None and name in cells and any(cells[name].to_list()):
            raise InputError(
                f"its field {name!r} may turn the boxes, which COCO does not define; to leave "
                "them unturned, pass ",
                Option("box_format", "xywh"),
            )
    return cells, ColumnMap(_SIDES, "xywh")


def _cvat_angles(cells: pl.DataFrame) -> list[Any]:
    attributes = cells["attributes"].to_list() if "attributes" in cells else []
    return [some.get("rotation") or 0 if isinstance(some, dict) else 0 for some in attributes]


def _numbers(name: str, values: Any) -> pl.Series:
    if set(map(type, values)) == {int, float}:
        return pl.Series(name, values, pl.Float64, strict=False)
    return as_series(name, values)


def write(table: Table, path: Path, options: ReadOptions) -> list[str]:
    if options.images is not None:
        listing = as_listing(options.images)
        is_named = table.image_ids is not None and table.image_ids.distinct is not None
        table = (
            with_listed_ids(table, listing) if is_named and table.style is not _AS_READ else table
        )
        table = in_pixels(table, listing)
    if is_normalized(table.boxes, table.columns.box_format) and table.style is not _AS_READ:
        warn(
            "The boxes are normalized, where COCO has pixels; ",
            Option("images", "FOLDER"),
            " gives their sizes",
        )
    table = table.with_image_ids()
    cells, columns = table.typed_cells(), table.columns
    renamed = {
        columns.score: "score",
        columns.label: "category_id",
        **dict.fromkeys(columns.image, "image_id"),
    }
    shapes = _shape_fields(table)
    for old, new in (*renamed.items(), (columns.box[0], shapes[0].name)):
        if old is not None and new in cells and new not in (*renamed, *columns.box):
            raise InputError(f"{old!r} must become {new!r} in JSON, so rename the column {new!r}")

    fields: dict[str, pl.Series] = {}
    for column in cells.iter_columns():
        if column.name == columns.box[0]:
            fields[shapes[0].name] = shapes[0]
        elif column.name not in (*columns.box, POLYGON) or (
            column.name == POLYGON and table.style is _AS_READ
        ):
            if column.dtype.is_float():  # JSON has no NaN.
                column = column.cast(pl.Float64)
                column = column if table.style is _AS_READ else column.fill_nan(None)
            name = renamed.get(column.name, column.name)
            fields[name] = column.alias(name)
    fields |= {shape.name: shape for shape in shapes[1:]}

    listings = table.listings
    is_document = listings.about is not None or (table.scores is None and len(table) > 0)
    if is_document and table.style is not _AS_READ:
        listings = _complete(table, fields)
    with path.open("wb") as file:
        if is_document:
            file.write(to_json({**_sections(listings), "annotations": 0})[:-2].encode())
        json_rows.write(as_frame(fields.values()), file)
        file.write(b"}\n" if is_document else b"\n")
    return []


def _shape_fields(table: Table) -> list[pl.Series]:
    """The fields that hold each shape, the first of which takes the place of its columns."""
    box, box_format = table.columns.box, table.columns.box_format
    if len(box) == 1 and (table.style is _AS_READ or box_format in ("mask", "pose")):
        cells = table.cells[box[0]]
        return [
            as_series(box[0], map(box_cells.from_json, cells.to_list()))
            if cells.dtype == pl.String
            else cells
        ]
    if box_format in ("quad", "polygon"):
        polygons = FORMATS[box_format].outlines(table.boxes)
        if polygons.is_hole.any():
            raise InputError("COCO's polygons cannot have holes; write a table, or GeoJSON")
        rings = [
            [ring.ravel().tolist() for ring in polygons.rings(row)] for row in range(len(table))
        ]
        return [as_series(SEGMENTATION, rings)]
    if box_format in _ROTATED:
        rotated = convert(table.boxes.astype(np.float64), box_format, "rotated_deg")
        old = (
            table.cells["attributes"].to_list()
            if "attributes" in table.cells
            else [{}] * len(table)
        )
        attributes = [
            {**some, "rotation": angle}
            if isinstance(some, dict) and (angle or "rotation" in some or not some)
            else some
            if not angle
            else {"rotation": angle}
            for some, angle in zip(old, rotated[:, 4].tolist(), strict=True)
        ]
        return [
            _bbox(convert(rotated[:, :4], "cxcywh", "xywh")),
            as_series("attributes", attributes),
        ]
    fields = [_bbox(table.axis_aligned_boxes("xywh", "COCO JSON"))]
    if table.style is not _AS_READ:
        if outlines := segmentation.outlines(table):
            fields.append(
                as_series(SEGMENTATION, [ABSENT if it is None else it for it in outlines])
            )
        if KEYPOINTS in table.cells:
            fields.append(
                as_series(KEYPOINTS, map(_with_visibility, table.cells[KEYPOINTS].to_list()))
            )
    return fields


def _with_visibility(cell: Any) -> Any:
    points = box_cells.from_json(cell)
    if points and isinstance(points[0], list):
        return [number for point in points for number in (*point, 2)[:3]]
    return points or cell


def _bbox(boxes: Any) -> pl.Series:
    return pl.Series("bbox", boxes).arr.to_list()


def _complete(table: Table, fields: dict[str, pl.Series]) -> Listings:
    """Adds what pycocotools needs of annotations to `fields`, and to the lists that it returns."""
    box_format = table.columns.box_format
    if "bbox" not in fields:
        fields["bbox"] = _bbox(convert(table.boxes, box_format, "xywh").astype(np.float64))
    sides = fields["bbox"].list.get(2), fields["bbox"].list.get(3)
    areas = (sides[0] * sides[1]).to_list() if table.masks is None else table.masks.areas.tolist()
    # pycocotools knows no other marker than a crowd.
    crowds = markers_of(table)["iscrowd"].astype(int).tolist()
    fields.setdefault("id", pl.Series("id", np.arange(1, len(table) + 1)))
    for name, defaults in ("iscrowd", crowds), ("area", areas):
        pairs = zip(fields[name].to_list() if name in fields else defaults, defaults, strict=True)
        fields[name] = _numbers(
            name, [default if v is None or v is ABSENT else v for v, default in pairs]
        )
    if table.keypoints is not None and "num_keypoints" not in fields:
        is_labelled = (table.keypoints[..., 2:] > 0).all(axis=2)
        fields["num_keypoints"] = pl.Series("num_keypoints", is_labelled.sum(axis=1))

    def listed(listing: Listing | None, name: str) -> Listing:
        used = fields[name].to_list() if name in fields else []
        return {**(listing or {}), **{key: {} for key in used if key not in (listing or {})}}

    categories = listed(table.listings.categories, "category_id")
    return table.listings._replace(
        images=listed(table.listings.images, "image_id"),
        categories={key: {"name": str(key), **entry} for key, entry in categories.items()},
    )


def _sections(listings: Listings) -> dict[str, Any]:
    sections = dict(listings.about or {})
    for name, listing in ("images", listings.images), ("categories", listings.categories):
        if listing is not None:
            sections[name] = [{"id": key, **fields} for key, fields in listing.items()]
    return sections
