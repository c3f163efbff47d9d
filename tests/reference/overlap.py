"""The five metrics on xyxy boxes, step by step in the boxes' own precision."""

import numpy as np


def share(part, whole):
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)


def overlap(a, b, metric="iou"):
    """(N, M) overlaps."""
    ax1, ay1, ax2, ay2 = a.T[:, :, None]
    bx1, by1, bx2, by2 = b.T[:, None, :]
    width = np.clip(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0, None)
    height = np.clip(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0, None)
    inter = width * height
    area_a, area_b = (ax2 - ax1) * (ay2 - ay1), (bx2 - bx1) * (by2 - by1)
    union = area_a + area_b - inter
    if metric == "ios":
        return share(inter, np.minimum(area_a, area_b))
    iou = share(inter, union)
    if metric == "iou":
        return iou

    hull_w = np.maximum(ax2, bx2) - np.minimum(ax1, bx1)
    hull_h = np.maximum(ay2, by2) - np.minimum(ay1, by1)
    if metric == "giou":
        return iou - share(np.clip(hull_w * hull_h - union, 0, None), hull_w * hull_h)
    dx, dy = ((ax1 - bx1) + (ax2 - bx2)) / 2, ((ay1 - by1) + (ay2 - by2)) / 2
    diou = iou - share(dx * dx + dy * dy, hull_w * hull_w + hull_h * hull_h)
    if metric == "diou":
        return diou

    assert metric == "ciou"
    angle_a = np.arctan2(ax2 - ax1 + 0.0, ay2 - ay1 + 0.0, dtype=float).astype(a.dtype)
    angle_b = np.arctan2(bx2 - bx1 + 0.0, by2 - by1 + 0.0, dtype=float).astype(a.dtype)
    v = (angle_a - angle_b) ** 2 * (4 / np.pi**2)
    return diou - share(v, 1 - iou + v) * v
