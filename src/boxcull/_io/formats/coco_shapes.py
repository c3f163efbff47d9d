"""Between the fields that hold a shape in COCO JSON and a table's columns."""

from typing import Any

import numpy as np
import polars as pl

from boxcull._errors import InputError, Option
from boxcull._io import segmentation
from boxcull._io.box_cells import coco_rings, from_json
from boxcull._io.cells import Place, as_frame, as_series
from boxcull._io.segmentation import KEYPOINTS, SEGMENTATION
from boxcull._io.table import Table
from boxcull._ops.conversion import convert
from boxcull._records.headings.mapping import ROTATED, ColumnMap, is_more_of_a_shape
from boxcull._records.headings.options import box_options, either
from boxcull._shapes import FORMATS

_SIDES = "bbox_left", "bbox_top", "bbox_width", "bbox_height"
_ANGLE = "bbox_rotation"  # CVAT's `attributes.rotation`: degrees clockwise about the centre.
# What may stand in for `bbox`, and the formats that each can be read as. Ultralytics writes the
# first two.
_OTHER_SHAPES = {
    "rbox": ("rotated_rad",),
    "poly": ("quad",),
    SEGMENTATION: ("polygon", "mask"),
    KEYPOINTS: ("pose",),
}


def read(
    cells: pl.DataFrame, wanted: str | None, place: Place
) -> tuple[pl.DataFrame, ColumnMap | None]:
    """The cells, with a column for each side of `bbox`, and the columns that hold the shape.

    Those are None where the fields are not COCO's, and must be read as a table's headings are.
    """
    for name, formats in _OTHER_SHAPES.items():
        if name in cells and (wanted in formats or (wanted is None and "bbox" not in cells)):
            has_rle = any(isinstance(cell, dict) for cell in cells[name].to_list())
            return cells, ColumnMap((name,), wanted or formats[-1 if has_rle else 0])
    if "bbox" not in cells or (len(cells) and isinstance(cells["bbox"][0], dict)):
        return cells, None
    if wanted in ROTATED and "attributes" not in cells:  # Five numbers, as detectron2 writes.
        return cells, ColumnMap(("bbox",), wanted)

    cells, angles = _with_sides(cells, place), _cvat_angles(cells)
    if any(angles) and wanted in (None, "rotated_deg"):
        columns = ColumnMap((*_SIDES, _ANGLE), "rotated_deg", unrotated="xywh")
        return cells.with_columns(as_numbers_column(_ANGLE, angles)), columns
    if wanted not in (None, "xywh"):
        raise InputError(f"COCO's boxes are 'xywh', not {wanted!r}")
    columns = ColumnMap(_SIDES, "xywh")
    if wanted is None:
        _check_is_plain(cells, columns)
    return cells, columns


def _check_is_plain(cells: pl.DataFrame, columns: ColumnMap) -> None:
    """Refuses fields that COCO does not define, and that would change what `bbox` means."""
    if "bbox_mode" in cells and 0 in cells["bbox_mode"].to_list():
        problem = "its 'bbox_mode' 0 is detectron2's for corners; pass "
        raise InputError(problem, *box_options("bbox", "xyxy"))
    for name in cells.columns:
        if is_more_of_a_shape(name, columns) and any(cells[name].to_list()):
            hint: list[str | Option] = []
            if name in _OTHER_SHAPES:
                hint = [f", and for {name!r}, ", Option("box_format", _OTHER_SHAPES[name][0])]
            raise InputError(
                f"its field {name!r} looks like part of the shape, which 'bbox' would leave out; "
                "to use 'bbox' alone, pass ",
                Option("box_format", "xywh"),
                *hint,
            )


def _with_sides(cells: pl.DataFrame, place: Place) -> pl.DataFrame:
    for name in {*_SIDES, _ANGLE}.intersection(cells.columns):
        raise InputError(f"the field {name!r} would be taken for a side of 'bbox'; rename it")
    boxes, is_typed = cells["bbox"], cells["bbox"].dtype == pl.List
    values = [] if is_typed else boxes.to_list()
    lengths = np.array([len(box) if isinstance(box, list) else 0 for box in values])
    lengths = boxes.list.len().to_numpy() if is_typed else lengths
    for row in np.flatnonzero(lengths != 4)[:1].tolist():
        choices = either(*(Option("box_format", name) for name in ROTATED))
        hint = ["; for a centre, a size and an angle, pass ", *choices] if lengths[row] == 5 else []
        raise InputError(f"{place(row)} has no 'bbox' of four numbers", *hint)
    sides = (
        boxes.list.get(at).alias(side)
        if is_typed
        else as_numbers_column(side, [box[at] for box in values])
        for at, side in enumerate(_SIDES)
    )
    others, at = cells.get_columns(), cells.columns.index("bbox")
    return as_frame([*others[:at], *sides, *others[at + 1 :]])


def _cvat_angles(cells: pl.DataFrame) -> list[Any]:
    attributes = cells["attributes"].to_list() if "attributes" in cells else []
    return [(some.get("rotation") or 0) if isinstance(some, dict) else 0 for some in attributes]


def as_numbers_column(name: str, values: list[Any]) -> pl.Series:
    if set(map(type, values)) == {int, float}:
        return pl.Series(name, values, pl.Float64, strict=False)
    return as_series(name, values)


def write(table: Table, *, is_as_read: bool) -> list[pl.Series]:
    """The fields that hold each shape. The first takes the place of the box's columns."""
    box, box_format = table.columns.box, table.columns.box_format
    if len(box) == 1 and (is_as_read or box_format in ("mask", "pose")):
        return [_parsed(table.cells[box[0]])]
    if box_format in ("quad", "polygon"):
        return [as_series(SEGMENTATION, coco_rings(FORMATS[box_format].outlines(table.boxes)))]
    if box_format in ROTATED:
        return _rotated(table)
    if not FORMATS[box_format].is_axis_aligned:
        raise InputError(f"COCO JSON cannot hold {box_format!r}; write a table, such as CSV")
    fields = [bbox(convert(table.boxes.astype(np.float64), box_format, "xywh"))]
    if segmentation.YOLO_POLYGON in table.cells:
        fields.append(as_series(SEGMENTATION, segmentation.outlines(table)))
    shapes = () if is_as_read else (SEGMENTATION, KEYPOINTS)
    return fields + [_parsed(table.cells[name]) for name in shapes if name in table.cells]


def bbox(boxes: Any) -> pl.Series:
    return pl.Series("bbox", boxes, pl.Array(pl.Float64, 4)).arr.to_list()


def _parsed(column: pl.Series) -> pl.Series:
    """As lists again, if a CSV made text of them. COCO's keypoints always have a visibility."""
    cells = [from_json(cell) or cell for cell in column.to_list()]
    for row, cell in enumerate(cells if column.name == KEYPOINTS else ()):
        if isinstance(cell, list) and all(isinstance(point, list) for point in cell):
            cells[row] = [number for point in cell for number in (*point, 2)[:3]]
    return as_series(column.name, cells)


def _rotated(table: Table) -> list[pl.Series]:
    """As CVAT writes them."""
    boxes = convert(table.boxes.astype(np.float64), table.columns.box_format, "rotated_deg")
    has_attributes = "attributes" in table.cells
    attributes = (
        _parsed(table.cells["attributes"]).to_list() if has_attributes else [{}] * len(table)
    )
    for row, (angle, old) in enumerate(zip(boxes[:, 4].tolist(), attributes, strict=True)):
        old = old if isinstance(old, dict) else {}
        if angle or "rotation" in old:
            attributes[row] = {**old, "rotation": angle}
    return [bbox(convert(boxes[:, :4], "cxcywh", "xywh")), as_series("attributes", attributes)]
