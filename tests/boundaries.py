"""Scenes on which the drop-ins must agree with their peers to the last box."""

import numpy as np

TWENTIETHS = [step / 20 for step in range(1, 20)]


def pair_at(threshold):
    """Two xyxy boxes, side by side along one edge, whose IoU is exactly `threshold` on paper."""
    return np.array([[0, 0, 20, 20], [0, 0, 20, round(20 * threshold)]])


def lattice(seed, count=120, tied=True):
    """Small whole-numbered xyxy boxes with many equal overlaps, their scores and labels."""
    rng = np.random.default_rng(seed)
    corner, size = rng.integers(0, 8, (count, 2)), rng.integers(1, 6, (count, 2))
    scores = rng.integers(1, 9, count) / 8 if tied else rng.uniform(0.01, 1, count)
    return np.hstack([corner, corner + size]), scores, rng.integers(0, 3, count)
