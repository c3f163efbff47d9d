"""Hard NMS, and a replay that judges a Soft-NMS result.

`measure(i)` gives the overlaps of box i with all the boxes.
"""

import numpy as np

from tests.reference.overlap import overlap


def by_metric(boxes, metric="iou"):
    return lambda i: overlap(boxes[i : i + 1], boxes, metric)[0]


def _columns(count, *columns):
    return [np.zeros(count) if column is None else np.asarray(column) for column in columns]


def nms(
    measure,
    scores,
    threshold,
    labels=None,
    image_ids=None,
    score_threshold=None,
    max_detections=None,
):
    labels, image_ids = _columns(len(scores), labels, image_ids)
    alive = np.ones(len(scores), bool)
    if score_threshold is not None:
        alive = scores > scores.dtype.type(score_threshold)
    keep = []
    for image in np.unique(image_ids):
        kept = []
        for i in sorted(np.flatnonzero(image_ids == image), key=lambda i: -scores[i]):
            if alive[i]:
                kept.append(i)
                overlaps = measure(i)
                over = overlaps > overlaps.dtype.type(threshold)
                alive &= ~(over & (labels == labels[i]) & (image_ids == image))
        keep += kept[:max_detections]
    return keep


def check_soft_nms(
    result,
    measure,
    scores,
    decay="gaussian",
    sigma=0.5,
    iou_threshold=0.3,
    labels=None,
    image_ids=None,
    score_threshold=0.001,
    max_detections=None,
):
    """Assert that each pick was the best, each score is right, and nothing is missing."""
    picks, final = result
    labels, image_ids = _columns(len(scores), labels, image_ids)
    floor = -1 if score_threshold is None else float(scores.dtype.type(score_threshold))
    smallest = float(np.finfo(scores.dtype).tiny)
    current = scores.astype(float)
    waiting = np.ones(len(scores), bool)
    assert final.dtype == scores.dtype
    assert len(picks) == len(final)
    assert (image_ids[picks][1:] >= image_ids[picks][:-1]).all()

    for image in np.unique(image_ids):
        here = image_ids == image
        mine = here[picks]
        assert (np.diff(final[mine]) <= 0).all()
        for pick, score in zip(picks[mine], final[mine].astype(float), strict=True):
            assert waiting[pick]
            assert score > floor
            assert current[pick] >= current[here & waiting].max() * (1 - 1e-5) - smallest
            assert abs(score - current[pick]) <= 1e-5 * current[pick] + smallest
            if current[pick] == scores[pick]:
                untouched_twins = here & waiting & (current == scores) & (scores == scores[pick])
                assert pick == untouched_twins.argmax()
            waiting[pick] = False
            overlaps = np.clip(measure(pick), 0, None)
            if decay == "gaussian":
                factor = np.exp(-(overlaps.astype(float) ** 2) / sigma)
            else:
                over = overlaps > overlaps.dtype.type(iou_threshold)
                factor = np.where(over, 1 - overlaps.astype(float), 1)
            current = np.where(here & (labels == labels[pick]), current * factor, current)
        if mine.sum() != max_detections:
            assert max_detections is None or mine.sum() < max_detections
            assert (current[here & waiting] <= floor + 1e-5 * abs(floor) + smallest).all()


def matrix_nms_scores(overlaps, scores, decay, sigma, groups):
    """Every box's decayed score, from the full matrix, as the SOLOv2 paper defines it."""
    rank = np.argsort(np.argsort(-scores, kind="stable"))
    better = (rank[:, None] < rank) & (groups[:, None] == groups)
    overlaps = np.where(better, np.clip(overlaps, 0, None), 0).astype(float)
    excuse = overlaps.max(axis=0, initial=0)[:, None]
    if decay == "gaussian":
        factors = np.exp(-(overlaps**2 - excuse**2) / sigma)
    else:
        factors = np.divide(1 - overlaps, 1 - excuse, np.ones_like(overlaps), where=excuse < 1)
    return scores * factors.min(axis=0, initial=1)
