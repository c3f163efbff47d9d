"""`merge_tiles`."""

from collections.abc import Iterable

import numpy as np

from boxcull import _cpu
from boxcull._formats import XYXY
from boxcull._inputs.arrays import Array, ArrayLike, as_floats
from boxcull._inputs.faults import raise_for_boxes
from boxcull._inputs.options import as_fraction, as_number
from boxcull._records.detections import Detections
from boxcull._records.merging import envelopes
from boxcull._records.table import Table, as_list, as_table

_OUTWARD = np.array([-1, -1, 1, 1])


def merge_tiles(
    tiles: Iterable[Detections],
    origins: ArrayLike,
    *,
    iou_threshold: float = 0.5,
    margin: float = 4.0,
) -> Detections:
    """Join the detections from the tiles of a large scene into one set.

    Two boxes of one label from different tiles are the same object if they agree on the part of
    the scene that both tiles see. That removes duplicates and joins the pieces of an object cut by
    a seam, and it spares a small object inside a large one. Boxes of one tile are never joined, so
    suppress within each tile first.

    Parameters
    ----------
    tiles : Detections of upright boxes, one for each tile, in that tile's own coordinates
    origins : (T, 2) or (T, 4)
        The x and y of each tile's top left corner in the scene, and if you have them, those of its
        bottom right corner. Without those, a tile is taken to end where its boxes do.
    iou_threshold : float from 0 to 1
        Boxes agree if their IoU, whole or within the shared part, is strictly greater.
    margin : float
        A side this close to its tile's edge counts as cut by it.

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
    records = as_list("tiles", tiles)
    table = as_table(records, weighing=False)
    windows = _windows(origins, len(records), table)

    order, stops = table.grouped(table.scores)
    tile_of = table.sources[order]
    seen = windows.take(tile_of, axis=0)
    boxes = table.corners.take(order, axis=0) + seen[:, [0, 1, 0, 1]]
    # Cut sides are carried past their edge, so that the pieces from tiles which only abut overlap.
    is_cut = (seen - boxes) * _OUTWARD <= margin
    seen += _OUTWARD * max(margin, 1e-6)
    views = _cpu.Views(np.where(is_cut, _outermost(seen, boxes), boxes), boxes, seen)
    a, b, agreement = _cpu.close_pairs(views, stops, np.ones(len(boxes), bool), threshold)
    by_agreement = _cpu.falling_order(agreement)
    owners = _cpu.link(a[by_agreement], b[by_agreement], tile_of, len(records))

    leaders = np.flatnonzero(owners == np.arange(len(owners)))
    return table.result(order[leaders], _outlines(boxes, is_cut, owners, margin)[leaders])


def _outermost(a: Array, b: Array) -> Array:
    return np.asarray(np.maximum(a * _OUTWARD, b * _OUTWARD) * _OUTWARD)


def _outlines(boxes: Array, is_cut: Array, owners: Array, margin: float) -> Array:
    """In the row of each object's best box: that object's outline."""
    unions = envelopes(boxes, owners).take(owners, axis=0)
    is_piece = (is_cut & (abs(unions - boxes) > margin)).any(axis=1)
    whole = np.flatnonzero(~is_piece)
    best_whole = np.full(len(boxes), len(boxes))
    np.minimum.at(best_whole, owners[whole], whole)
    has_whole = np.flatnonzero(best_whole < len(boxes))
    chosen = best_whole[has_whole]
    unions[has_whole] = np.where(is_cut[chosen], unions[chosen], boxes[chosen])
    return unions


def _windows(origins: ArrayLike, count: int, table: Table) -> Array:
    """(T, 4): the part of the scene that each tile sees."""
    given = as_floats("origins", origins).astype(np.float64)
    if given.shape not in ((count, 2), (count, 4)) and (count or given.size):
        raise ValueError(f"origins must have shape ({count}, 2) or ({count}, 4), not {given.shape}")
    if given.shape[1:] != (4,):
        given = given.reshape(count, 2)
        reach = np.zeros((2, count))
        for side, values in zip(reach, table.corners.T[2:], strict=True):
            np.maximum.at(side, table.sources, values.astype(np.float64))
        given = np.hstack([given, given + reach.T])
    windows, valid = _cpu.convert(given, XYXY, XYXY)
    if not valid:
        raise_for_boxes("origins", given, XYXY, windows)
    return windows
