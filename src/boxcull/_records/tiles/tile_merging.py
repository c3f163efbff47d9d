"""`merge_tiles`."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from boxcull._cpu.pairs import close_pairs
from boxcull._cpu.shapes.boxes import Boxes
from boxcull._cpu.sort import argsort_descending
from boxcull._inputs.arrays import Array, ArrayLike, as_floats, as_numpy
from boxcull._inputs.options import as_fraction, as_number
from boxcull._ops.grouping import in_groups
from boxcull._records.columns import Columns, as_columns, as_list
from boxcull._records.detections import Detections
from boxcull._records.tiles.seams import join_objects, views_of_seams
from boxcull._shapes import FORMATS


def merge_tiles(
    tiles: Iterable[Detections] | Detections,
    origins: ArrayLike,
    *,
    iou_threshold: float = 0.5,
    margin: float = 4.0,
) -> Detections:
    """Join the detections from the tiles of a large scene into one set.

    Two boxes of one label and image, from different tiles, are the same object if they agree on the
    part of the scene that both tiles see. That removes duplicates and joins the pieces of an object
    cut by a seam, and it spares a small object inside a large one. Boxes of one tile are never
    joined, so suppress within each tile first.

    Parameters
    ----------
    tiles : Detections of axis-aligned boxes, one for each tile, in that tile's own coordinates
        Or one Detections for a batch of tiles, as `from_yolo` gives, whose image ids number the
        rows of `origins`. In a list, image ids name scenes, and different ones never join.
    origins : (T, 2) or (T, 4)
        The x and y of each tile's top left corner in the scene, and if you have them, those of its
        bottom right corner. Without those, the tiles' size is judged by how far the boxes reach.
    iou_threshold : float from 0 to 1
        Boxes agree if their IoU within the shared part is strictly greater.
    margin : float
        A side this many pixels from its tile's edge counts as cut by it. At most 2% of a tile.

    Returns
    -------
    Detections
        In float64 scene coordinates, by image and then by falling score. An object has the row of
        its best-scoring box; and the box of its best whole view, or else the union of its pieces.

    Examples
    --------
    >>> left, right = Detections([[70, 10, 100, 50]], [0.9]), Detections([[0, 10, 25, 50]], [0.7])
    >>> merge_tiles([left, right], [[0, 0], [100, 0]]).boxes
    array([[ 70.,  10., 125.,  50.]])
    """
    threshold = as_fraction("iou_threshold", iou_threshold)
    margin = as_number("margin", margin)
    if not 0 <= margin < 1e100:
        raise ValueError(f"margin must be a distance of 0 or more, not {margin:g}")
    records = as_list("tiles", _by_tile(tiles, origins) if isinstance(tiles, Detections) else tiles)
    table = as_columns(records, weighing=False)
    windows = _windows(origins, len(records), table)
    margin = min(margin, 0.02 * (windows[:, 2:] - windows[:, :2]).max(initial=0))
    boxes = table.corners + windows[:, [0, 1, 0, 1]].take(table.sources, axis=0)
    starts = np.searchsorted(table.sources, np.arange(len(records) + 1))
    seams = _seams(windows, starts, table.image_ids, margin)
    rows, places, views = views_of_seams(boxes, starts, windows, seams, margin)

    order, stops = in_groups(len(rows), [places >> 1, *(ids[rows] for ids in table.ids)])
    rows, is_first_tile = rows[order], places[order] & 1 == 0
    shapes = Boxes(views.take(order, axis=0))
    a, b, agreement = close_pairs(shapes, stops, is_first_tile, threshold)
    best_first = argsort_descending(agreement)
    matches = rows[a[best_first]], rows[b[best_first]]
    scores = table.scores.astype(np.float64)
    return table.result(*join_objects(matches, boxes, scores, table.sources, windows, margin))


def _by_tile(batch: Detections, origins: ArrayLike) -> list[Detections]:
    count = len(np.atleast_2d(as_floats("origins", origins)))
    ids = None if batch.image_ids is None else as_numpy("tiles.image_ids", batch.image_ids)
    if ids is None or not np.isin(ids, np.arange(count)).all():
        raise ValueError(
            f"a batch of tiles needs image_ids from 0 to {count - 1}, to index origins"
        )
    order = ids.argsort(kind="stable")
    scene = dataclasses.replace(batch, image_ids=None)
    return [scene[rows] for rows in np.split(order, ids[order].searchsorted(np.arange(1, count)))]


def _seams(windows: Array, starts: Array, image_ids: Array | None, margin: float) -> Array:
    """(S, 2): the pairs of tiles that have boxes, and overlap or nearly touch."""
    tiles = np.flatnonzero(np.diff(starts))
    scenes = []
    if image_ids is not None:
        first_ids = image_ids[starts[tiles]]
        if (image_ids == first_ids.repeat(np.diff(starts)[tiles])).all():
            scenes = [first_ids]
    order, stops = in_groups(len(tiles), scenes)
    tiles = tiles[order]
    grown = windows[tiles] + np.array([-1, -1, 1, 1]) * max(margin / 2, 1e-6)
    a, b, _ = close_pairs(Boxes(grown), stops, np.ones(len(tiles), bool), 0.0)
    return np.column_stack([tiles[a[a < b]], tiles[b[a < b]]])


def _windows(origins: ArrayLike, count: int, table: Columns) -> Array:
    """(T, 4): the part of the scene that each tile sees."""
    given = as_floats("origins", origins).astype(np.float64)
    if given.shape not in ((count, 2), (count, 4)) and (count or given.size):
        raise ValueError(f"origins must have shape ({count}, 2) or ({count}, 4), not {given.shape}")
    if given.shape[1:] != (4,):
        given = given.reshape(count, 2)
        reach = np.zeros((2, count))
        for side, values in zip(reach, table.corners.T[2:], strict=True):
            np.maximum.at(side, table.sources, values.astype(np.float64))
        if len(table.sources):  # Most tiles are of one size, which the fuller ones reveal.
            usual = np.quantile(reach[:, np.unique(table.sources)], 0.75, axis=1, method="higher")
            reach = np.maximum(reach, usual[:, None])
        given = np.hstack([given, given + reach.T])
    return FORMATS["xyxy"].checked_bounds("origins", given)
