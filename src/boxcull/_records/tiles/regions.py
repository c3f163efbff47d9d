"""Matches rotated boxes, quads, polygons and masks across a seam, by their own areas.

Their bounds are not enough: those of two ships moored side by side on a diagonal nearly coincide.
"""

from typing import Any

import numpy as np

from boxcull._cpu.pairwise import overlaps
from boxcull._inputs.arrays import Array
from boxcull._records.tiles.matching import Matches, Views, match_views
from boxcull._records.tiles.seams import Tiles
from boxcull._rules import IOU
from boxcull._shapes.base import BoxFormat, Rows


def match_regions(
    box_format: BoxFormat,
    rows: Rows,
    views: Views,
    tiles: Tiles,
    seams: Array,
    ids: list[Array],
    threshold: float,
) -> Matches:
    """As `match_views`, by the IoU within the seam. A thin one compares the extents along it."""
    shapes = box_format.to_shapes(rows, IOU)
    bounds = shapes.bounds.take(views.rows, axis=0)
    first, second = seams.repeat(np.diff(views.stops[1::2], prepend=0), axis=0).T
    starts = np.maximum(tiles.windows[first, :2], tiles.windows[second, :2])
    stops = np.minimum(tiles.windows[first, 2:], tiles.windows[second, 2:])
    margins = np.minimum(tiles.margins[first], tiles.margins[second])
    is_thin = (stops - starts <= margins) & views.is_guess[:, None]

    # A thin seam is widened just enough to take in the tip of each shape.
    depth = np.minimum(margins, (bounds[:, 2:] - bounds[:, :2]) / 4) / 4
    depth += 1 if box_format.name == "mask" else (bounds[:, 2:] - bounds[:, :2]) * 1e-6
    starts = np.where(is_thin, np.minimum(starts, bounds[:, 2:]) - depth, starts)
    stops = np.where(is_thin, np.maximum(stops, bounds[:, :2]) + depth, stops)
    boxes, areas = _clip(box_format, rows[views.rows], np.hstack([starts, stops]))
    boxes = np.where(np.tile(is_thin, 2), views.boxes, boxes - np.tile(starts, 2))
    views = views._replace(boxes=boxes.astype(np.float32))

    # Bounds can agree less than their shapes do, as when a mask has a stray pixel.
    a, b, agreement = match_views(views, tiles, seams, ids, threshold / 2)
    iou: Any = overlaps(shapes.take(views.rows[a]), shapes.take(views.rows[b]), IOU, True)
    sizes = box_format.areas(rows)[views.rows]
    # A rotated box may overshoot its tile, so not all that two share need lie in the seam.
    shared = np.minimum(iou / (1 + iou) * (sizes[a] + sizes[b]), np.minimum(areas[a], areas[b]))
    in_seam = shared / np.maximum(areas[a] + areas[b] - shared, np.finfo(float).tiny)
    agreement = np.where((is_thin[a] | is_thin[b]).any(axis=1), agreement, in_seam)
    agrees = agreement > threshold
    return Matches(a[agrees], b[agrees], agreement[agrees].astype(np.float32))


def _clip(box_format: BoxFormat, rows: Rows, windows: Array) -> tuple[Array, Array]:
    """The bounds and the area of the part of each shape that lies in its window."""
    if box_format.name == "mask":
        clipped = rows.clip(windows)
        return clipped.boxes, clipped.areas
    if box_format.name == "polygon":
        owners = np.arange(len(rows)).repeat(np.diff(rows.offsets))
        points, rings = rows.points, np.arange(len(owners)).repeat(np.diff(rows.ring_offsets))
    else:
        owners = np.arange(len(rows))
        points, rings = np.stack(box_format.corners(np, rows), 2).reshape(-1, 2), owners.repeat(4)

    # Sutherland-Hodgman, one side at a time, from the window's corner so that no digits are lost.
    corners = windows[:, :2]
    points, sizes = points - corners[owners[rings]], (windows[:, 2:] - corners)[owners]
    for side in range(4):
        depth = points[:, side] if side < 2 else sizes[rings, side - 2] - points[:, side - 2]
        after = _next_in_ring(rings)
        is_inside = depth >= 0
        crosses = is_inside != is_inside[after]
        share = depth / np.where(crosses, depth - depth[after], 1)
        crossings = points + share[:, None] * (points[after] - points)
        stays = np.column_stack([is_inside, crosses])
        points, rings = np.stack([points, crossings], 1)[stays], rings.repeat(stays.sum(axis=1))

    (x, y), after, shape_of = points.T, _next_in_ring(rings), owners[rings]
    areas = abs(np.bincount(shape_of, x * y[after] - x[after] * y, len(rows))) / 2
    firsts = np.flatnonzero(np.diff(shape_of, prepend=-1))
    bounds = np.zeros((len(rows), 4))
    bounds[shape_of[firsts], :2] = np.minimum.reduceat(points, firsts)
    bounds[shape_of[firsts], 2:] = np.maximum.reduceat(points, firsts)
    return bounds + np.tile(corners, 2), areas


def _next_in_ring(rings: Array) -> Array:
    after = np.arange(1, len(rings) + 1)
    after[np.diff(rings, append=-1) != 0] = np.flatnonzero(np.diff(rings, prepend=-1))
    return after
