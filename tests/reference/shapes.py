"""Overlaps of the other shapes: through Shapely and pycocotools, and by the definition."""

import numpy as np
import shapely
from pycocotools import mask as coco
from pycocotools.cocoeval import Params

from tests.reference.overlap import share


def _ratio(inter, size_a, size_b, metric):
    return share(inter, np.minimum(size_a, size_b) if metric == "ios" else size_a + size_b - inter)


def corners(boxes):
    """(N, 4, 2) from cx, cy, w, h and degrees clockwise on a screen, whose y points down."""
    x, y, width, height, degrees = np.asarray(boxes, float).T[:, :, None]
    unturned = width * [-0.5, 0.5, 0.5, -0.5] + 1j * height * [-0.5, -0.5, 0.5, 0.5]
    points = x + 1j * y + unturned * np.exp(1j * np.radians(degrees))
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


def geometry_overlap(a, b, metric="iou"):
    """Of Shapely geometries that broadcast together."""
    inter = shapely.area(shapely.intersection(a, b))
    return _ratio(inter, shapely.area(a), shapely.area(b), metric)


def prism_overlap(a, b, metric="iou"):
    """Row by row, for x, y, z, length, width, height and yaw."""
    bases = [
        shapely.polygons(corners(p[:, [0, 1, 3, 4, 6]] * [1, 1, 1, 1, 180 / np.pi])) for p in (a, b)
    ]
    low = np.maximum(a[:, 2] - a[:, 5] / 2, b[:, 2] - b[:, 5] / 2)
    high = np.minimum(a[:, 2] + a[:, 5] / 2, b[:, 2] + b[:, 5] / 2)
    inter = shapely.area(shapely.intersection(*bases)) * (high - low).clip(0)
    return _ratio(inter, a[:, 3:6].prod(1), b[:, 3:6].prod(1), metric)


def circle_overlap(a, b, metric="iou"):
    """Row by row, by the law of cosines."""
    r, s, d = a[:, 2], b[:, 2], np.hypot(*(a - b)[:, :2].T) + 1e-300
    angles = [
        np.arccos(((d * d + p * p - q * q) / (2 * d * p)).clip(-1, 1)) for p, q in [(r, s), (s, r)]
    ]
    inter = sum(p * p * (t - np.sin(2 * t) / 2) for p, t in zip([r, s], angles, strict=True))
    return _ratio(inter, np.pi * r * r, np.pi * s * s, metric)


def probiou(a, b):
    """(N, M), from the covariance matrices of boxes in radians."""

    def covariances(boxes):
        cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
        turns = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
        return turns * boxes[:, None, 2:4] ** 2 / 12 @ turns.transpose(0, 2, 1)

    p, q, shift = covariances(a)[:, None], covariances(b)[None], a[:, None, :2] - b[None, :, :2]
    mean, det = (p + q) / 2, np.linalg.det
    distance = np.einsum("nmi,nmij,nmj->nm", shift, np.linalg.inv(mean), shift) / 8
    distance += np.log(det(mean) / np.sqrt(det(p) * det(q))) / 2
    return 1 - np.sqrt((1 - np.exp(-distance)).clip(0))


def oks(keypoints, areas=None, sigmas=None, min_confidence=-np.inf):
    """(N, N), for poses with confidences."""
    sigmas = Params("keypoints").kpt_oks_sigmas if sigmas is None else np.asarray(sigmas)
    places, has = keypoints[..., :2].astype(float), keypoints[..., 2] > min_confidence
    areas = np.ptp(places, axis=1).prod(axis=1) if areas is None else areas
    squares, both = ((places[:, None] - places) ** 2).sum(-1), has[:, None] & has
    terms = np.exp(-squares / (2 * ((areas[:, None] + areas) / 2)[..., None] * (2 * sigmas) ** 2))
    return share(np.where(both, terms, 0).sum(-1), both.sum(-1))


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
