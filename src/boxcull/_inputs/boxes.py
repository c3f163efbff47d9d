"""The dimensions of an array of shapes, and what may be asked of each format."""

from typing import Any

from boxcull._formats import COLUMNS, FORMATS, MASK, NAMES, QUAD, UPRIGHT, XYXY
from boxcull._inputs.arrays import Array, ArrayLike, as_floats, as_numpy
from boxcull._inputs.options import choose
from boxcull._rules import IOS, IOU, METRICS

MOST_BOXES = 2_000_000_000  # Kernels number the rows in 31 bits.

OFFERED = {
    (format_name, metric_name): (box_format, metric)
    for format_name, box_format in FORMATS.items()
    for metric_name, metric in METRICS.items()
    if box_format in UPRIGHT or metric in (IOU, IOS)
}


def format_and_metric(box_format: str, metric: str) -> tuple[int, int]:
    try:
        return OFFERED[box_format, metric]
    except (KeyError, TypeError):
        pass
    choose("box_format", box_format, FORMATS)
    choose("metric", metric, METRICS)
    raise ValueError(f"metric {metric!r} is for upright boxes; {box_format!r} takes 'iou' or 'ios'")


def as_boxes(name: str, value: ArrayLike, box_format: int) -> Array:
    """(N, columns) floats, or (N, H, W) for masks."""
    if box_format == MASK:
        return _as_masks(name, as_numpy(name, value))
    boxes: Array = as_rows(name, as_floats(name, value), box_format)
    return boxes


def as_rows(name: str, boxes: Any, box_format: int = XYXY) -> Any:
    """An array or tensor as one row per shape, if that is what it holds."""
    shape, columns = tuple(boxes.shape), COLUMNS[box_format]
    if shape[1:] == (columns,) or shape == (0,) or (box_format == QUAD and shape[1:] == (4, 2)):
        if shape[0] > MOST_BOXES:
            raise ValueError(f"{name} has {shape[0]:,} rows; one call takes {MOST_BOXES:,}")
        return boxes if len(shape) == 2 else boxes.reshape(shape[0], columns)
    wanted = f"(N, {columns})" + " or (N, 4, 2)" * (box_format == QUAD)
    hint = _shape_hint(name, shape, columns)
    raise ValueError(
        f"{name} must have shape {wanted}, not {shape}, for box_format {NAMES[box_format]!r}{hint}"
    )


def are_fractions(boxes: Array) -> bool:
    """Of an image's size, as in YOLO text. An unclipped box overshoots, but not by so much."""
    return bool(abs(boxes).max(initial=0) <= 2)


def would_never_meet(fractions: Array, pixels: Array) -> bool:
    """Whether the first boxes are surely fractions, and the others surely in pixels."""
    return are_fractions(fractions) and bool((fractions % 1).any() and pixels.max(initial=0) > 16)


def _shape_hint(name: str, shape: tuple[int, ...], columns: int) -> str:
    if shape == (columns,):
        return "; put a single box in a list"
    if len(shape) == 3 and shape[2] == columns:
        return "; flatten a batch into rows, and tell nms their images with image_ids"
    hint = ""
    if len(shape) == 2 and shape[1] > columns:
        hint = f"; if other columns follow the coordinates, pass {name}[:, :{columns}]"
    return hint + "; is it transposed?" * (len(shape) == 2 and shape[0] == columns)


def _as_masks(name: str, masks: Array) -> Array:
    if masks.shape == (0,):
        return masks.astype(bool).reshape(0, 0, 0)
    if masks.ndim != 3:
        raise ValueError(f"{name} must have shape (N, H, W) for masks, not {masks.shape}")
    if masks.dtype.kind not in "biu":
        raise TypeError(f"{name} must be booleans, not {masks.dtype}; pass {name} > 0.5, perhaps")
    return masks
