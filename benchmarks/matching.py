"""Scores found boxes against known ones."""

import numpy as np

from tests.reference.overlap import overlap


def precision_and_recall(found, truth, threshold=0.5):
    """A true box counts once, for the found box that fits it best."""
    overlaps = overlap(np.asarray(found, float), truth)
    hits = len(np.unique(overlaps.argmax(axis=0)[overlaps.max(axis=0) > threshold]))
    return hits / len(found), hits / len(truth)
