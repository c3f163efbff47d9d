"""Between the cells that hold a shape and its numbers."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array
from boxcull._io.cells import Place, as_numbers, as_series, as_text
from boxcull._io.outlines import NUMBER, read_outlines
from boxcull._ops.conversion import convert
from boxcull._records.headings.mapping import ColumnMap
from boxcull._shapes import FORMATS
from boxcull._shapes.masks import Masks

_CHECKED_AT_ONCE = 1 << 16  # So that checking takes no fresh memory.


def read(cells: pl.DataFrame, columns: ColumnMap, place: Place, decimal: str | None) -> Any:
    """Raises for the first cell or shape that is bad."""
    box_format = columns.box_format
    if box_format == "polygon" and len(columns.box) == 1:
        return _polygons(read_outlines(cells[columns.box[0]].to_list()), place)
    if box_format == "mask":
        shapes = list(map(from_json, cells[columns.box[0]].to_list()))
        return as_masks(shapes, np.full((len(shapes), 2), np.nan), place)
    if box_format == "pose":
        return as_keypoints(cells[columns.box[0]].to_list(), place)
    sides = _sides(cells, columns, place)
    numbers = pl.DataFrame([as_numbers(side, place, decimal) for side in sides])
    boxes = numbers.to_numpy(order="c", writable=True)
    if box_format == "polygon":
        return _polygons(boxes.reshape(len(boxes), len(sides) // 2, 2), place)
    if columns.unrotated:
        unrotated = _checked(boxes[:, :4], columns.unrotated, place)
        boxes[:, :4] = convert(unrotated, columns.unrotated, "cxcywh")
    return _checked(boxes, box_format, place)


def write(boxes: Any, columns: ColumnMap) -> list[pl.Series]:
    names = columns.box
    if columns.box_format == "polygon" and len(names) > 1:
        raise InputError("polygons that change need one column of points; convert the table first")
    if (columns.box_format, names) == ("polygon", ("segmentation",)):
        return [as_series(names[0], coco_rings(boxes))]
    if to_cells := _RAGGED.get(columns.box_format):
        return [pl.Series(names[0], to_cells(boxes), pl.Object)]
    if columns.unrotated:
        boxes = np.hstack([convert(boxes[:, :4], "cxcywh", columns.unrotated), boxes[:, 4:]])
    if len(names) == 1 and not columns.keys:
        return [pl.Series(names[0], boxes).arr.to_list()]
    sides = [pl.Series(n, side) for n, side in zip(columns.keys or names, boxes.T, strict=True)]
    return [pl.DataFrame(sides).to_struct(names[0])] if columns.keys else sides


def _polygon_cells(polygons: Any) -> list[Any]:
    """A list of points for each; or if any has holes or parts, WKT."""
    if len(polygons.is_hole) == len(polygons):
        return [polygons.rings(row)[0].tolist() for row in range(len(polygons))]
    return [shape.wkt for shape in polygons.to_shapely()]


def coco_rings(polygons: Any) -> list[Any]:
    """For each polygon, a flat list of x and y for each of its parts."""
    if polygons.is_hole.any():
        raise InputError("COCO's polygons cannot have holes; write a table, or GeoJSON")
    return [[ring.ravel().tolist() for ring in polygons.rings(row)] for row in range(len(polygons))]


def keypoint_cells(keypoints: Any) -> list[Any]:
    """COCO's flat lists of x, y and visibility; or without a visibility, lists of points."""
    points = np.asarray(getattr(keypoints, "keypoints", keypoints), np.float64)
    flat = points.reshape(len(points), points.shape[1] * 3) if points.shape[2] == 3 else points
    return list(flat.tolist())


_RAGGED: dict[str, Any] = {"polygon": _polygon_cells, "mask": Masks.to_rle, "pose": keypoint_cells}


def from_json(cell: Any) -> Any:
    """In CSV, a list or a mapping is its text."""
    try:
        return json.loads(cell) if isinstance(cell, str) else cell or None
    except ValueError:
        return None


def as_masks(shapes: list[Any], sizes: Array, place: Place) -> Masks:
    """From COCO's RLE and polygons. Where an image's size is NaN, any that holds them serves."""
    for row, shape in enumerate(shapes):
        if not (shape and isinstance(shape, dict | list)):
            raise InputError(f"{place(row)} has no segmentation")
    is_rle = np.array([isinstance(shape, dict) for shape in shapes], bool)
    rles, drawn = np.flatnonzero(is_rle), np.flatnonzero(~is_rle)
    with _placing(lambda row: place(rles[row])):
        decoded = Masks.from_rle([shapes[row] for row in rles])
    if not len(drawn):
        return decoded
    polygons, image_hw = [shapes[row] for row in drawn], sizes[drawn, ::-1]
    with _placing(lambda row: place(drawn[row])):
        if np.isnan(image_hw).any():
            reach = np.ceil(FORMATS["polygon"].read("", polygons).points.max(axis=0, initial=1))
            image_hw = np.where(np.isnan(image_hw), reach[::-1] + 1, image_hw)
        filled = Masks.from_polygons(polygons, image_hw.astype(np.int64))
    return Masks.concat([decoded, filled])[np.concatenate([rles, drawn]).argsort()]


def as_keypoints(cells: list[Any], place: Place) -> Array:
    """(N, K, 2 or 3), from what `keypoint_cells` gives."""
    poses: list[Array] = []
    for row, cell in enumerate(cells):
        try:
            pose = np.array(from_json(cell), np.float64)
            poses.append(pose if pose.ndim == 2 else pose.reshape(-1, 3))
        except (ValueError, TypeError):
            raise InputError(f"{place(row)} has no keypoints of x, y and visibility") from None
        if poses[-1].shape != poses[0].shape:
            counts = f"{len(poses[-1])} keypoints, but {place(0)} has {len(poses[0])}"
            raise InputError(f"{place(row)} has {counts}")
    return np.stack(poses) if poses else np.empty((0, 17, 3))


@contextlib.contextmanager
def _placing(place: Place) -> Iterator[None]:
    """Turns an argument's row into the file's."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place(error.row or 0)} has a shape that ", *error.args) from None


def _sides(cells: pl.DataFrame, columns: ColumnMap, place: Place) -> list[pl.Series]:
    if len(columns.box) > 1:
        return [cells[name] for name in columns.box]
    whole, count = cells[columns.box[0]], FORMATS[columns.box_format].columns
    if columns.keys and isinstance(whole.dtype, pl.Struct):
        return [whole.struct.field(key) for key in columns.keys]
    if columns.keys:
        text = as_text(whole)
        pattern = r"""\b{}["']?\s*[:=]\s*["']?([^\s,"'}})]+)"""
        return [text.str.extract(pattern.format(re.escape(k))).alias(k) for k in columns.keys]
    if isinstance(whole.dtype, pl.Array):
        whole = whole.arr.to_list()
    if not isinstance(whole.dtype, pl.List) or whole.dtype.inner.is_nested():
        whole = as_text(whole).str.extract_all(NUMBER)
    if (is_odd := whole.list.len().fill_null(0) != count).any():
        raise InputError(f"{place(is_odd.arg_true()[0])} has no {whole.name} of {count} numbers")
    return [whole.list.get(side).alias(f"{whole.name}[{side}]") for side in range(count)]


def _checked(boxes: Any, box_format: str, place: Place) -> Any:
    try:
        for start in range(0, len(boxes), _CHECKED_AT_ONCE):
            convert(boxes[start : start + _CHECKED_AT_ONCE], box_format, box_format)
    except ValueError:
        FORMATS[box_format].checked_bounds(place, boxes)
        raise
    return boxes


def _polygons(outlines: Any, place: Place) -> Any:
    with _placing(place):
        polygons = FORMATS["polygon"].read("polygons", outlines)
    FORMATS["polygon"].checked_bounds(place, polygons)
    return polygons
