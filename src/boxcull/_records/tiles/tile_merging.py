"""`merge_tiles`."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import FLOAT64, Array, ArrayLike, as_numpy, first_tensor, to_device_of
from boxcull._inputs.ids import as_group_ids
from boxcull._inputs.options import as_fraction, as_number, choose
from boxcull._inputs.units import units_differ
from boxcull._records.columns import Columns, as_columns
from boxcull._records.detections import Detections, as_records
from boxcull._records.fusion.unions import unions
from boxcull._records.tiles.joining import Objects, join_objects
from boxcull._records.tiles.layout import as_origins, find_scenes, grid_step, infer_windows
from boxcull._records.tiles.matching import match_views, view_seams
from boxcull._records.tiles.regions import match_regions
from boxcull._records.tiles.seams import FAR, Tiles, find_seams, measure_tiles, shift_boxes
from boxcull._shapes import FORMATS
from boxcull._shapes.base import BoxFormat, Rows
from boxcull._shapes.poses import Poses

_POSE = FORMATS["pose"]
_IS_PLACED = {"tile": False, "scene": True}
_NOT_IN_A_PLANE = "interval", "xyzxyz", "rotated_3d", "pose"
_IF_PLACED = "; if the boxes are already placed in the scene, pass ", Option("coordinates", "scene")
_IF_IN_TILE = (
    "; origins must give each tile's least x and y in the boxes' own units, or if the boxes are "
    "measured from them, pass ",
    Option("coordinates", "tile"),
)


def merge_tiles(
    tiles: Iterable[Detections] | Detections,
    origins: ArrayLike,
    *,
    coordinates: str = "tile",
    iou_type: str | None = None,
    iou_threshold: float = 0.5,
    margin: float | None = None,
) -> Detections:
    """Join the detections from the tiles of a large scene into one set.

    Two boxes of one label and image, from different tiles, are the same object if they agree on the
    part of the scene that both tiles see. That removes duplicates and joins the pieces of an object
    cut by a seam, and it spares a small object inside a large one. Boxes of one tile are never
    joined, so suppress within each tile first.

    Parameters
    ----------
    tiles : Detections, one for each tile
        Of axis-aligned or rotated boxes, quads, circles, polygons or masks. A pass over the full
        frame is one more tile. Image ids name scenes, and different ones never join. Or one
        Detections for a batch, as `from_yolo` gives, whose image ids number the rows of `origins`.
    origins : (T, 4) or (T, 2)
        Each tile's x1, y1, x2 and y2 in the scene, as from `tile_grid`. With only x1 and y1, the
        tiles are taken to be of one size, which is judged by how far the boxes reach.
    coordinates : {"tile", "scene"}
        Whether the boxes are measured from their tile's origin, or are already placed.
    iou_type : {"bbox", "segm"}, optional
        Whether to compare the boxes or the masks. By default, `boxes`.
    iou_threshold : float from 0 to 1
        Boxes agree if their IoU within the shared part is strictly greater.
    margin : float, optional
        A side this near an inner edge of its tile counts as cut by it. By default, 2% of the
        tile's size or a quarter of the box's, whichever is less.

    Returns
    -------
    Detections
        In float64 scene coordinates, by image and then by falling score. An object has the row of
        its best-scoring box. Of the tiles that see all of it, it has the mean axis-aligned box, or
        the best of any other shape; if there are none, the union of its pieces. If it still ends
        at a cut, and the next tile missed it, its score is halved.

    Examples
    --------
    >>> left, right = Detections([[70, 10, 100, 50]], [0.9]), Detections([[0, 10, 25, 50]], [0.7])
    >>> merge_tiles([left, right], [[0, 0], [100, 0]]).boxes
    array([[ 70.,  10., 125.,  50.]])
    """
    is_placed = choose("coordinates", coordinates, _IS_PLACED)
    threshold = as_fraction("iou_threshold", iou_threshold)
    table, origins, starts, scenes = _read(tiles, origins)
    margin = None if margin is None else _as_margin(margin, origins)
    record, box_format = table.record, table.box_format
    if box_format.name in _NOT_IN_A_PLANE:
        problem = f"must hold boxes or regions in an image, not {box_format!r} shapes"
        raise InputError(problem, argument="tiles")
    if iou_type == "keypoints":
        problem = "must be 'bbox' or 'segm': OKS cannot compare cut poses"
        raise InputError(problem, argument="iou_type")
    measured = FORMATS["xyxy"] if iou_type is None else FORMATS[record.shapes(iou_type)[1]]
    if len(table.scores) == 0:
        return table.result(starts[:0], table.shapes)

    windows = origins
    if origins.shape[1] == 2:
        windows = _windows(table, origins, starts, scenes, is_placed)
    shapes, masks, keypoints = table.shapes, record.masks, record.keypoints
    if not is_placed:
        shapes, masks, keypoints = _placed(table, windows, starts, scenes)
    boxes = _bounds(box_format, shapes)
    grid, any_hangs_out = measure_tiles(boxes, windows, starts, scenes, margin)
    if any_hangs_out:
        _refuse_strays(tiles, boxes, grid, is_placed)

    if iou_type is None or measured.name == record.box_format:
        measured, compared = box_format, shapes
    else:
        compared = masks if measured.name == "mask" else boxes
    seams = find_seams(grid)
    bounds = boxes if compared is shapes else _bounds(measured, compared)
    views = view_seams(bounds, grid, seams, threshold)
    if measured.is_axis_aligned or measured.name == "circle":
        matches = match_views(views, grid, seams, table.ids, threshold)
    else:
        matches = match_regions(measured, compared, views, grid, seams, table.ids, threshold)
    objects = join_objects(matches, views, boxes, table.scores, grid)

    order = table.ranked(objects.leaders, objects.scores)
    if box_format.is_axis_aligned:
        merged = objects.boxes.take(order, axis=0)
    else:
        merged = unions(box_format, shapes, objects.part_of, objects.sources)[order]
    if table.dtype is not None:
        table = table._replace(dtype=FLOAT64)
    return table.result(
        objects.leaders[order],
        merged,
        objects.scores[order],
        masks=None if masks is None else masks.union(objects.part_of)[order],
        keypoints=None if keypoints is None else _best_keypoints(record, keypoints, objects, order),
    )


def _read(
    tiles: Iterable[Detections] | Detections, origins: ArrayLike
) -> tuple[Columns, Array, Array, Array]:
    """The rows tile by tile, the origins, each tile's first row, and the number of its scene."""
    if isinstance(tiles, Detections):
        origins = as_origins(origins, None)
        ids = tile_numbers("tiles", tiles, len(origins))
        order = ids.argsort(kind="stable")
        table = as_columns({"tiles": tiles._with(image_ids=None)[order]}, weighing=False)
        starts = ids[order].searchsorted(np.arange(len(origins) + 1))
        return table, origins, starts, np.zeros(len(origins), np.int64)

    records = as_records("tiles", tiles)
    table, origins = as_columns(records, weighing=False), as_origins(origins, len(records))
    starts = np.array([0, *[len(record.boxes) for record in records.values()]]).cumsum()
    record = table.record
    if record.image_ids is None:
        return table, origins, starts, np.zeros(len(origins), np.int64)
    scenes = find_scenes(record.image_ids, table.ids[-1], starts, origins)
    if scenes is None:
        table = table._replace(record=record._with(image_ids=None), ids=table.ids[:-1])
        return table, origins, starts, np.zeros(len(origins), np.int64)
    if scenes.image_ids is not None:
        sizes = np.diff(starts)
        names, numbers = scenes.image_ids.repeat(sizes), scenes.numbers.repeat(sizes)
        table = table._replace(record=record._with(image_ids=names), ids=[*table.ids[:-1], numbers])
    return table, origins, starts, scenes.numbers


def tile_numbers(name: str, batch: Detections, count: int) -> Array:
    """Each row's place in a batch of `count` tiles."""
    if len(batch) == 0 or (batch.image_ids is None and count == 1):
        return np.zeros(len(batch), np.int64)
    ids = None if batch.image_ids is None else as_numpy("image_ids", batch.image_ids)
    if ids is None or ids.dtype.kind not in "iuf" or not 0 <= ids.min() <= ids.max() < count:
        problem = f"is one record for {count} tiles, so it needs image_ids from 0 to {count - 1}"
        raise InputError(problem, argument=name)
    return as_group_ids("image_ids", ids.astype(np.float64), len(ids))


def _bounds(box_format: BoxFormat, shapes: Rows) -> Array:
    if box_format.is_axis_aligned:
        return np.asarray(shapes)
    return np.stack(box_format.extent(np, shapes), 1, dtype=np.float64)


def _windows(
    table: Columns, origins: Array, starts: Array, scenes: Array, is_placed: bool
) -> Array:
    """For tiles of which only the origins are known."""
    boxes, sizes = _bounds(table.box_format, table.shapes), np.diff(starts)
    filled, reach = sizes > 0, np.zeros_like(origins)
    masks = table.shapes if table.box_format.name == "mask" else table.record.masks
    if masks is not None and masks._is_sized and not is_placed:  # They know their image's size.
        reach[filled] = masks.image_hw[starts[:-1][filled], ::-1]
        reach[~filled] = np.median(reach[filled], axis=0)
        return np.hstack([origins, origins + reach])

    reach[filled] = np.maximum.reduceat(boxes[:, 2:], starts[:-1][filled])
    if is_placed:
        reach[filled] -= origins[filled]
        return infer_windows(origins, reach, scenes)
    step = grid_step(origins)
    size_if_placed = (reach - origins)[filled].max(axis=0)
    is_far = (reach > np.maximum(2 * step, 1.25 * size_if_placed)) & (origins > origins.min(axis=0))
    if is_far.any() and (boxes[:, :2] >= origins.repeat(sizes, axis=0) - step / 10).all():
        problem = "has boxes that all lie beyond their tiles' origins; give origins four corners"
        raise InputError(problem + " if they are right", *_IF_PLACED, argument="tiles")
    return infer_windows(origins, reach, scenes)


def _placed(table: Columns, windows: Array, starts: Array, scenes: Array) -> tuple[Rows, Any, Any]:
    """The shapes, masks and keypoints in the scene's coordinates."""
    box_format, shapes, record = table.box_format, table.shapes, table.record
    may_be_normalized = box_format.name != "mask" and _bounds(box_format, shapes[:1])[0, 2] <= 2
    if may_be_normalized and units_differ(_bounds(box_format, shapes), windows):
        problem = "has normalized boxes, but origins are in pixels; scale them to the tiles' size"
        advice = ", as boxcull.read does with ", Option("images")
        raise InputError(problem, *advice, argument="tiles")
    if box_format.is_axis_aligned:
        shift_boxes(shapes, windows, starts)
        if record.masks is None and record.keypoints is None:
            return shapes, None, None
    tile_of = np.arange(len(windows)).repeat(np.diff(starts))
    shifts = windows[tile_of, :2]

    def moved(masks: Any) -> Any:
        if windows.min() < 0:
            raise InputError("must not be negative, since masks start at 0", argument="origins")
        ends = np.zeros((scenes.max() + 1, 2))
        np.maximum.at(ends, scenes, np.ceil(windows[:, 2:]))
        return masks.transform(1, shifts, ends[scenes[tile_of], ::-1])

    if box_format.name == "mask":
        shapes = moved(shapes)
    elif not box_format.is_axis_aligned:
        shapes = box_format.transformed("tiles", shapes, 1, shifts)
    keypoints = record.keypoints
    if keypoints is not None:
        poses = _POSE.read("keypoints", keypoints)
        poses = dataclasses.replace(poses, keypoints=poses.keypoints.astype(np.float64))
        keypoints = _POSE.transformed("keypoints", poses, 1, shifts)
    return shapes, None if record.masks is None else moved(record.masks), keypoints


def _as_margin(margin: float, origins: Array) -> float:
    margin, most = as_number("margin", margin), 1e100
    if origins.shape[1] == 4 and len(origins):
        most = (origins[:, 2:] - origins[:, :2]).max() / 2
    if not 0 <= margin <= most:
        limit = f"at most half a tile, which is {most:g}" if margin > 0 else "0 or more"
        raise InputError(f"must be {limit}, not {margin:g}", argument="margin")
    return margin


def _refuse_strays(tiles: object, boxes: Array, grid: Tiles, is_placed: bool) -> None:
    if (stray := _first_stray(boxes, grid.windows, grid.starts, is_placed)) is None:
        return
    tile = int(grid.starts.searchsorted(stray, "right")) - 1
    name, row = f"tiles[{tile}]", int(stray - grid.starts[tile])
    if isinstance(tiles, Detections):
        rows = np.flatnonzero(tile_numbers("tiles", tiles, len(grid.windows)) == tile)
        name, row = "tiles", int(rows[row])
    box, window = (", ".join(f"{n:.10g}" for n in c) for c in (boxes[stray], grid.windows[tile]))
    problem = f"lands at ({box}), far outside its tile ({window})"
    raise InputError(problem, *(_IF_IN_TILE if is_placed else _IF_PLACED), argument=name, row=row)


def _first_stray(boxes: Array, windows: Array, starts: Array, is_placed: bool) -> int | None:
    """A box that misses its tile; or that is mostly outside, if the other `coordinates` fit all.

    Merely hanging out is no mistake, since a detector may guess at the part that it cannot see.
    """
    lows, highs = np.hsplit(windows.repeat(np.diff(starts), axis=0), 2)
    slack = (highs - lows).max(axis=1, keepdims=True) * FAR
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)  # An empty mask's bounds are at 0.

    def are_outside(least: Array, greatest: Array) -> Array:
        return np.asarray(((least < lows - slack) | (greatest > highs + slack)).any(1) & has_area)

    is_stray = are_outside(boxes[:, 2:], boxes[:, :2])
    shift = lows if is_placed else -lows
    if not are_outside(boxes[:, :2] + shift, boxes[:, 2:] + shift).any():
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        is_stray = are_outside(centres, centres)
    return int(is_stray.argmax()) if is_stray.any() else None


def _best_keypoints(record: Detections, keypoints: Any, objects: Objects, order: Array) -> Any:
    """Those of the best whole view; or else each point from the piece that is surest of it."""
    poses = _POSE.read("keypoints", keypoints)
    points = poses.keypoints
    best = points[objects.sources]
    if points.shape[2] == 3:
        pieces = np.flatnonzero(objects.part_of >= 0)
        owners, surest = objects.part_of[pieces], best[:, :, 2].copy()
        np.maximum.at(surest, owners, points[pieces, :, 2])
        is_surer = (points[pieces, :, 2] == surest[owners]) & (surest > best[:, :, 2])[owners]
        piece, point = is_surer.nonzero()
        best[owners[piece], point] = points[pieces[piece], point]
    if isinstance(record.keypoints, Poses):
        return dataclasses.replace(poses[objects.sources], keypoints=best)[order]
    return to_device_of(first_tensor(record.keypoints), best[order])
