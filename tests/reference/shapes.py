"""Overlaps of the other shapes: through Shapely and pycocotools, and by the definition."""

import numpy as np
import shapely
from pycocotools import mask as coco

from tests.reference.overlap import share


def _ratio(inter, size_a, size_b, metric):
    return share(inter, np.minimum(size_a, size_b) if metric == "ios" else size_a + size_b - inter)


def corners(boxes):
    """(N, 4, 2) from cx, cy, w, h and degrees clockwise on a screen, whose y points down."""
    x, y, width, height, degrees = np.asarray(boxes, float).T[:, :, None]
    upright = width * [-0.5, 0.5, 0.5, -0.5] + 1j * height * [-0.5, -0.5, 0.5, 0.5]
    points = x + 1j * y + upright * np.exp(1j * np.radians(degrees))
    return np.stack([points.real, points.imag], axis=-1)


def polygon_overlap(a, b, metric="iou"):
    """Of (..., 4, 2) corners that broadcast together.

    Shapely's plain overlay can fail where edges nearly coincide, so it snaps to a very fine grid.
    """
    a, b = np.broadcast_arrays(np.asarray(a, float), np.asarray(b, float))
    origin = a[..., :1, :]
    scale = np.maximum(np.ptp(a, axis=-2).max(-1), np.ptp(b, axis=-2).max(-1))[..., None, None]
    a, b = (shapely.convex_hull(shapely.multipoints((p - origin) / scale)) for p in (a, b))
    inter = shapely.area(shapely.intersection(a, b, grid_size=2.0**-44))
    return _ratio(inter, shapely.area(a), shapely.area(b), metric)


def span_overlap(a, b, metric="iou"):
    """(N, M) for rows of the low ends and then the high ends, in any number of dimensions."""
    (a_low, a_high), (b_low, b_high) = np.split(a[:, None], 2, -1), np.split(b[None], 2, -1)
    inter = np.clip(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0, None).prod(-1)
    return _ratio(inter, (a_high - a_low).prod(-1), (b_high - b_low).prod(-1), metric)


def mask_overlap(a, b, metric="iou"):
    a, b = (coco.encode(np.asfortranarray(m.transpose(1, 2, 0), np.uint8)) for m in (a, b))
    if metric == "iou":
        return coco.iou(a, b, [False] * len(b))
    # Against a "crowd", pycocotools divides by the area of the first mask.
    return np.maximum(coco.iou(a, b, [True] * len(b)), coco.iou(b, a, [True] * len(a)).T)
