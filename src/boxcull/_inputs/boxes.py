"""The shape of an array of boxes, and the words for a bad row once a kernel has noticed one."""

from typing import Any

import numpy as np
from numpy import ndarray

from boxcull._formats import LARGEST_COORDINATE, WITH_SIZES, XYXY, XYXY_INCLUSIVE, recast
from boxcull._inputs.arrays import FLOAT32, FLOAT64, Array, ArrayLike, as_floats

MOST_BOXES = 2_000_000_000  # Kernels number the rows in 31 bits.


def as_boxes(name: str, value: ArrayLike) -> Array:
    if type(value) is ndarray and (value.dtype is FLOAT32 or value.dtype is FLOAT64):
        shape = value.shape
        if len(shape) == 2 and shape[1] == 4 and shape[0] <= MOST_BOXES:
            return value
    boxes: Array = as_rows(name, as_floats(name, value))
    return boxes


def as_rows(name: str, boxes: Any) -> Any:
    """An array or tensor as (N, 4), if that is what it is."""
    shape = boxes.shape
    if len(shape) == 2 and shape[1] == 4:
        if shape[0] > MOST_BOXES:
            raise ValueError(f"{name} has {shape[0]:,} rows; one call takes {MOST_BOXES:,}")
        return boxes
    if shape == (0,):
        return boxes.reshape(0, 4)
    raise ValueError(f"{name} must have shape (N, 4), not {tuple(shape)}{_shape_hint(name, shape)}")


def _shape_hint(name: str, shape: tuple[int, ...]) -> str:
    if shape == (4,):
        return "; put a single box in a list"
    if len(shape) == 3 and shape[2] == 4:
        return "; flatten a batch into rows, and tell nms their images with image_ids"
    if len(shape) == 2 and shape[0] == 4:
        return "; is it transposed?"
    if len(shape) == 2 and shape[1] > 4:
        return f"; if other columns follow the coordinates, pass {name}[:, :4]"
    return ""


def raise_for_boxes(name: str, boxes: Array, box_format: int, among: Array | bool = True) -> None:
    """Raise an error that describes the first bad row `among` those that matter, if any is."""
    columns = boxes.astype(np.float64).T
    with np.errstate(all="ignore"):
        x1, y1, x2, y2 = corners = np.array(recast(box_format, XYXY, *columns))
    largest = LARGEST_COORDINATE[boxes.itemsize]
    wider = "; pass float64 boxes" if boxes.itemsize == 4 else "; scale the boxes down"
    faults = {"is not finite; drop such rows first": ~np.isfinite(columns).all(axis=0)}
    if box_format in WITH_SIZES:
        faults["has a negative width; check box_format"] = columns[2] < 0
        faults["has a negative height; check box_format"] = columns[3] < 0
    else:
        one = " + 1" if box_format == XYXY_INCLUSIVE else ""
        faults[f"has x2{one} < x1; are these xywh boxes?"] = x2 < x1
        faults[f"has y2{one} < y1; are these xywh boxes?"] = y2 < y1
    faults[f"reaches past {largest:g}, where areas overflow{wider}"] = abs(corners).max(0) > largest
    raise_first_fault(name, boxes, faults, among)


def raise_first_fault(
    name: str, values: Array, faults: dict[str, Any], among: Array | bool = True
) -> None:
    """`faults` maps each complaint to a mask of the rows that earn it."""
    bad = np.logical_or.reduce(list(faults.values())) & among
    if bad.any():
        row = bad.argmax()
        complaint = next(text for text, rows in faults.items() if rows[row])
        shown = np.array2string(values[row].ravel(), separator=", ", formatter={"all": str})
        raise ValueError(f"{name}: row {row} {complaint} ({shown.strip('[]')})")
