"""Between a `Table` and `Detections`."""

import re
from typing import Any

import numpy as np

from boxcull._inputs.arrays import Array, as_floats, as_numpy
from boxcull._io.cells import ABSENT, as_array, as_frame, as_numbers, as_series, typed
from boxcull._io.column_mapping import HEADINGS, Roles, headings_beside, key_of
from boxcull._io.table import Catalogue, Table
from boxcull._ops.conversion import convert
from boxcull._records.detections import Detections
from boxcull._records.truth import Truth


def as_record(sheet: Table) -> Detections:
    """`Truth` if the file lists annotations, or has no scores."""
    roles = sheet.roles
    fields = (
        sheet.boxes,
        None if sheet.scores is None else sheet.scores.copy(),
        sheet.labels and sheet.labels.values().copy(),
        sheet.image_ids and sheet.image_ids.values().copy(),
    )
    columns = {
        # Unnamed, since Polars would take a name like ^a$ for a pattern.
        c.name: as_array(typed(c, sheet.decimal) if sheet.from_text else c.alias(""))
        for c in sheet.other_columns()
    }
    if sheet.scores is not None and sheet.catalogue.about is None:
        return Detections(*fields, box_format=roles.box_format, columns=columns)
    return Truth(
        *fields,
        box_format=roles.box_format,
        columns=columns,
        iscrowd=_optional_numbers(sheet, "iscrowd", 0),
        area=_optional_numbers(sheet, "area", np.nan),
        **sheet.catalogue._asdict(),
    )


def _optional_numbers(sheet: Table, key: str, default: float) -> Array | None:
    """None if no column has that heading, or if it holds something other than numbers."""
    column = next((c for c in sheet.other_columns() if key_of(c.name) == key), None)
    if column is None:
        return None
    words = {"none": default, "": default, "false": 0, "true": 1}
    given = (None if value is ABSENT else value for value in column.to_list())
    values = [words.get(str(value).strip().lower(), value) for value in given]
    if key == "area" and not any(re.search(r"^\s*\d", str(value)) for value in values):
        return None
    numbers = as_numbers(as_series(column.name, values), sheet.place, sheet.decimal)
    return numbers.to_numpy(writable=True)


def as_sheet(record: Detections) -> Table:
    if not isinstance(record, Detections):
        raise TypeError(f"detections must be a Detections, not {type(record).__name__}")
    if record.box_format == "mask":
        raise ValueError("a file cannot hold masks; convert them to boxes")
    boxes, box_format = as_floats("boxes", record.boxes), record.box_format
    if box_format not in HEADINGS:  # No heading could tell these from "xyxy".
        boxes, box_format = convert(boxes, box_format, "xyxy"), "xyxy"

    box = headings_beside(list(map(str, record.columns)), box_format)
    label = "category_id" if "label" in record.columns else "label"
    optional = {"score": record.scores, label: record.labels, "image_id": record.image_ids}
    roles = Roles(box, box_format, *(None if v is None else k for k, v in optional.items()))
    columns: dict[str, Any] = {"image_id": None, **dict(zip(box, boxes.T, strict=True)), **optional}
    columns = {name: values for name, values in columns.items() if values is not None}
    if taken := columns.keys() & record.columns.keys():
        raise ValueError(f"columns[{taken.pop()!r}] has the name of a field; rename it")
    columns |= record.columns

    catalogue = Catalogue()
    if isinstance(record, Truth):
        catalogue = Catalogue(record.images, record.categories, record.about)
        if record.iscrowd.any() or "iscrowd" in columns:
            columns["iscrowd"] = record.iscrowd.astype(np.int64)
        if not np.isnan(record.area).all():
            columns["area"] = np.where(np.isnan(record.area), None, record.area)  # type: ignore[call-overload]
    cells = as_frame(as_series(str(k), as_numpy(str(k), v)) for k, v in columns.items())
    return Table.parse(cells, roles, "row {} of the detections".format, catalogue=catalogue)
