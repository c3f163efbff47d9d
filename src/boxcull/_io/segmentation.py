"""Masks and keypoints, which a file holds in columns beside its boxes."""

from collections.abc import Container
from typing import Any

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array
from boxcull._io import box_cells
from boxcull._io.cells import ABSENT, as_series
from boxcull._io.messages import notes
from boxcull._io.options import as_number_list
from boxcull._io.table import Table
from boxcull._ops.conversion import convert
from boxcull._shapes import FORMATS
from boxcull._shapes.masks import Masks
from boxcull._shapes.poses import Poses

SEGMENTATION, KEYPOINTS = "segmentation", "keypoints"  # As COCO has them.
YOLO_POLYGON = "yolo_polygon"  # One flat ring for each row, or null for a plain box.


def are_in(headings: Container[str]) -> bool:
    return any(name in headings for name in (SEGMENTATION, KEYPOINTS, YOLO_POLYGON))


def with_shapes(table: Table, sizes: Array | None, iou_type: str | None) -> Table:
    """Decodes what `iou_type` asks for; without one, all that every row has.

    `sizes` has each row's image's width and height, or NaN. It is None for normalized boxes.
    """
    for kind, field, decode in ("segm", "masks", _masks), ("keypoints", "keypoints", _keypoints):
        if iou_type not in (kind, None) or getattr(table, field) is not None:
            continue
        try:
            table = table.replace(**{field: decode(table, sizes, iou_type is not None)})
        except InputError as error:
            if iou_type is not None:
                raise
            notes.info("The %s are left as a column: %s", field, error)
    return table


def _masks(table: Table, sizes: Array | None, is_required: bool) -> Masks | None:
    if table.columns.box_format == "mask":
        return Masks.concat([table.boxes])
    shapes = outlines(table)
    if not any(shapes or ()):
        if is_required and len(table) and FORMATS[table.columns.box_format].is_axis_aligned:
            raise InputError("it has no segmentation for ", Option("iou_type", "segm"))
        return Masks.concat([]) if is_required and not len(table) else None
    assert shapes is not None
    has_sizes = sizes is not None and not np.isnan(sizes).any()
    if not (is_required or has_sizes or all(isinstance(shape, dict) for shape in shapes)):
        return None
    if sizes is None and table.columns.box_format != "polygon":
        raise InputError("normalized polygons make no masks; pass ", Option("images", "FOLDER"))
    return None if sizes is None else box_cells.as_masks(shapes, sizes, table.place)


def outlines(table: Table) -> list[Any] | None:
    """For each row, COCO's list of rings or its RLE."""
    if SEGMENTATION in table.cells:
        return table.parsed(SEGMENTATION)
    if YOLO_POLYGON not in table.cells:
        return None
    # Among polygons, YOLO has some plain boxes.
    corners = convert(table.boxes, table.columns.box_format, "quad").tolist()
    return [[ring or box] for ring, box in zip(table.parsed(YOLO_POLYGON), corners, strict=True)]


def _keypoints(table: Table, sizes: Array | None, is_required: bool) -> Array | None:
    if KEYPOINTS in table.cells and len(table):
        return box_cells.as_keypoints(table.cells[KEYPOINTS].to_list(), table.place)
    if is_required and len(table):
        raise InputError("it has no keypoints for ", Option("iou_type", "keypoints"))
    return np.empty((0, 17, 3)) if is_required else None


def with_masks(table: Table, masks: Masks) -> Table:
    """As RLE, but where the cells give the same masks already."""
    cells: list[Any] = [ABSENT] * len(masks)
    is_stale = np.ones(len(masks), bool)
    if shapes := outlines(table):
        try:
            old = box_cells.as_masks(shapes, masks.image_hw[:, ::-1], table.place)
            is_stale = (old.areas != masks.areas) | (old.boxes != masks.boxes).any(axis=1)
            is_stale |= (old.image_hw != masks.image_hw).any(axis=1)
            cells = shapes
        except InputError:
            pass  # They are all replaced.
    if shapes and not is_stale.any():
        return table.replace(masks=masks)
    for row, rle in zip(np.flatnonzero(is_stale), masks[is_stale].to_rle(), strict=True):
        cells[row] = rle
    table = table.replace(masks=masks, cells=table.cells.drop(YOLO_POLYGON, strict=False))
    return table.with_columns(as_series(SEGMENTATION, cells))


def with_keypoints(table: Table, keypoints: Array) -> Table:
    cells = as_series(KEYPOINTS, box_cells.keypoint_cells(keypoints))
    return table.replace(keypoints=keypoints).with_columns(cells)


def with_sigmas(table: Table, sigmas: Any) -> Table:
    """A command gives them as text, with commas."""
    if sigmas is None or not len(table):
        return table
    if table.keypoints is None and table.columns.box_format != "pose":
        raise InputError(Option("sigmas"), " is for ", Option("iou_type", "keypoints"))
    if isinstance(sigmas, str):
        sigmas = np.squeeze(as_number_list("sigmas", sigmas))
    points = table.boxes if table.keypoints is None else table.keypoints
    return table.replace(sigmas=Poses(points, sigmas=sigmas).sigmas)


def scaled(table: Table, factors: Array) -> Table:
    """With its keypoints and YOLO's polygons stretched by an x and a y for each row."""
    if table.keypoints is not None:
        keypoints = table.keypoints.astype(np.float64)
        keypoints[..., :2] *= factors[:, None]
        table = with_keypoints(table, keypoints)
    if YOLO_POLYGON not in table.cells:
        return table
    given = zip(table.parsed(YOLO_POLYGON), factors, strict=True)
    rings = [ring and (np.reshape(ring, (-1, 2)) * xy).ravel().tolist() for ring, xy in given]
    return table.with_columns(as_series(YOLO_POLYGON, rings))


def traced(masks: Masks, row: int) -> list[Array]:
    """A mask's contours, by marching squares, without the points along their straight runs."""
    import contourpy

    padded = np.pad(masks.crop(row), 1).astype(np.float64)
    rings = []
    for line in contourpy.contour_generator(z=padded).lines(0.5):
        ring = np.asarray(line)[:-1]
        turns = (np.roll(ring, 1, 0) + np.roll(ring, -1, 0) != 2 * ring).any(axis=1)
        rings.append(ring[turns] + masks.boxes[row, :2] - 0.5)
    return rings
