"""Whether a head is what the caller says it is.

A *fault* is something that the claimed head cannot hold. A *doubt* is something that another kind
of head explains better.
"""

from collections.abc import Iterator

import numpy as np

from boxcull._inputs.units import are_normalized
from boxcull._records.decoding import grids, heads
from boxcull._records.decoding.candidates import Candidates
from boxcull._records.decoding.filtering import SAMPLES
from boxcull._records.decoding.heads import Claim, Head, layouts_with
from boxcull._records.decoding.summary import (
    EVIDENCE,
    FAINT,
    SURELY_PIXELS,
    Problem,
    Summary,
    centred_boxes,
)
from boxcull._records.decoding.thresholds import LEAST_SCORE, MOST_SCORE

ESCAPE = ". If it is as you said, pass num_classes"

_LARGEST_LOG_SIZE = 9  # YOLOX gives a size's logarithm. This one would be 65,000 pixels or more.
_LARGEST_ANGLE = 7  # A little over a full turn.
_LOW = 0.02  # Most class scores are below this, with objectness or without.

_ON_A_GRID = layouts_with("boxes", heads.GRID_OFFSETS)
_FINISHED = layouts_with("scoring", heads.CLASS_INDEX)
_WITH_OBJECTNESS = layouts_with("scoring", heads.OBJECTNESS)
_NO_OBJECTNESS = layouts_with("scoring", heads.CLASS_SCORES)


# Faults


def first_fault(found: Candidates, claim: Claim, summary: Summary) -> Problem | None:
    return _box_fault(found, claim, summary) or _channel_fault(found, claim, summary)


def bad_row(found: Candidates, place: int) -> Problem:
    head, row = found.head, found.rows[place]
    image, anchor = divmod(found.places[place], head.anchors)
    where = f": anchor {anchor} of image {image}"
    if not np.isfinite(row).all():
        return Problem(f"{where} is not finite; did a half-precision model overflow?", layouts=())
    scores = row[4 : head.first_extra if head.classes else 5]
    score = scores[abs(scores - 0.5).argmax()]
    if not LEAST_SCORE <= score <= MOST_SCORE:
        guess = "; is that a logit? Put the scores, and only them, through a sigmoid"
        return Problem(f"{where} has the score {score:g}", guess)
    if not head.classes and (row[5] < 0 or row[5] % 1):
        return Problem(f"{where} has the class {row[5]:g}")
    return Problem(f"{where} has a negative or enormous size")


def _box_fault(found: Candidates, claim: Claim, summary: Summary) -> Problem | None:
    head = found.head
    if head.boxes == heads.GRID_OFFSETS:
        is_decoded = summary.largest_size > _LARGEST_LOG_SIZE
        return Problem(": its boxes are already in pixels") if is_decoded else None
    if not summary.boxes:
        return None
    if summary.inverted > summary.boxes / 4 and (len(found.scores) or not summary.is_small):
        guess = "; if they are cx, cy, w, h, use Detections with box_format='cxcywh'"
        is_corners = head.boxes == heads.CORNERS
        return Problem(": its boxes have a negative size, or none", guess * is_corners)
    if summary.is_small:
        return _small_box_fault(found, claim, summary) if len(found.scores) else None
    return Problem(": its boxes are in pixels") if claim.normalized else None


def _small_box_fault(found: Candidates, claim: Claim, summary: Summary) -> Problem | None:
    head, centres = found.head, centred_boxes(found)[:, :2]
    is_normalized = are_normalized(centres) and summary.least_centre > -0.5
    if not is_normalized and (summary.is_dense or claim.normalized):
        guess = "; if it is YOLOX's, pass layout='yolox' with input_hw"
        return Problem(": its boxes are neither pixels nor fractions of the input", guess)
    needs_pixels = max(head.input_hw) > 1 if head.input_hw else claim.task != "detect"
    if is_normalized and needs_pixels and not claim.normalized:
        return Problem(": its boxes are fractions of the input", "; pass normalized=True")
    is_open = is_normalized and claim.task != "pose" and not claim.num_classes
    if is_open and _has_keypoints(found, summary):
        guess = f"; pass task='pose', normalized=True and its keypoint_shape{ESCAPE}"
        return Problem(": its class scores look like normalized keypoints", guess)
    return None


def _has_keypoints(found: Candidates, summary: Summary) -> bool:
    """Whether most rows have two neighbouring scores that are a point near that row's box."""
    if found.head.scoring == heads.OBJECTNESS and not summary.is_dense:
        return False
    boxes = centred_boxes(found)
    is_box = boxes.any(axis=1)
    scores = found.rows[:EVIDENCE][is_box, 5 : found.head.first_extra]
    xs, ys = scores[:, :-1], scores[:, 1:]
    x, y, width, height = boxes[is_box].T[..., None]
    is_near = (abs(xs - x) < 1.1 * width) & (abs(ys - y) < 1.1 * height)
    return bool((is_near & (xs > 0.1) & (ys > 0.1)).any(axis=1).mean() > 0.5)


def _channel_fault(found: Candidates, claim: Claim, summary: Summary) -> Problem | None:
    head, x = found.head, summary.most_first_extra
    is_open = head.scoring == heads.CLASS_SCORES and not claim.num_classes
    is_suspect = is_open and head.channels_first and summary.has_busy_background
    if is_suspect and _has_three_anchors(head) and _has_objectness(found, summary):
        return Problem(": channel 4 is objectness", "; swap the last two axes, for layout 'v5'", ())
    if claim.task == "obb" and max(x, -summary.least_extra) > _LARGEST_ANGLE:
        return Problem(": its last channel is no angle in radians")
    if head.keypoint_shape is None or (summary.is_small and not len(found.scores)):
        return None
    if summary.confidence_error > MOST_SCORE - 0.5:
        return Problem(": its keypoints' confidences are not from 0 to 1")
    if claim.normalized:
        return Problem(": its keypoints are in pixels") if x > SURELY_PIXELS else None
    # Where the shape is only inferred, the first keypoint must show that it is no class score.
    is_usual = claim.keypoint_shape or head.keypoint_shape == heads.COCO_KEYPOINTS
    is_known = claim.num_classes or not head.classes
    if x > SURELY_PIXELS or (is_known and x > MOST_SCORE) or (x == 0 and (is_usual or is_known)):
        return None
    return Problem(f": channel {head.first_extra} holds no keypoint's x")


# Doubts


def doubts_about(found: Candidates, claim: Claim, summary: Summary) -> Iterator[Problem]:
    head, rows = found.head, found.rows
    has_log_sizes = summary.largest_size <= _LARGEST_LOG_SIZE
    if head.boxes == heads.GRID_OFFSETS:
        if summary.is_dense and summary.least_centre > -0.02:
            yield Problem(": its boxes are not offsets from a grid")
    elif (
        has_log_sizes
        and (summary.is_dense or summary.is_small)
        and not are_normalized(rows[:EVIDENCE, :4])
    ):
        yield Problem(": its boxes are offsets from a grid", layouts=_ON_A_GRID)
    if head.scoring == heads.CLASS_INDEX or not len(rows):
        return
    may_be_finished = not (head.channels_first or grids.is_anchor_count(head.anchors))
    if may_be_finished and _is_finished(found, summary):
        yield Problem(": its rows are finished detections", layouts=_FINISHED)
    if claim.num_classes:  # That says which channels are classes.
        return

    if head.scoring == heads.OBJECTNESS:
        if not summary.has_busy_background and _lacks_objectness(found):
            yield Problem(": channel 4 is a class score, not objectness", ESCAPE, _NO_OBJECTNESS)
    elif not head.channels_first:
        is_quiet = summary.is_dense and not summary.has_busy_background
        if _has_constant_objectness(found) or (not is_quiet and _has_objectness(found, summary)):
            yield Problem(": channel 4 is objectness", ESCAPE, _WITH_OBJECTNESS)
    is_unsigned = summary.least_extra >= 0 and summary.most_first_extra <= MOST_SCORE
    is_inferred = head.keypoint_shape and not claim.keypoint_shape and head.first_extra > 6
    if head.extras and (summary.is_dense or is_inferred) and is_unsigned:
        extras = rows[:EVIDENCE, head.first_extra :]
        is_conditional = head.classes == head.extras == 1 and not head.channels_first
        if extras.max() <= MOST_SCORE and (is_conditional or (extras < _LOW).mean() > 0.75):
            yield Problem(": its last channels are class scores", ESCAPE, tasks=("detect",))


def _is_finished(found: Candidates, summary: Summary) -> bool:
    """An end-to-end head lists its rows by falling score, each with a whole class."""
    rows = found.rows[:EVIDENCE]
    if rows.shape[1] < 6 or (rows[:, 5] % 1).any():
        return False
    passing = found.places[SAMPLES : len(rows)]
    is_sorted = (np.diff(rows[SAMPLES:, 4])[np.diff(passing % found.head.anchors) > 0] <= 0).all()
    may_be_classes = rows.shape[1] > 7 and not summary.is_dense and rows[:, 6:].max() <= MOST_SCORE
    return bool(is_sorted and not may_be_classes)


def _has_objectness(found: Candidates, summary: Summary) -> bool:
    """With objectness, class scores are conditional: they stay high on the background."""
    rows = found.rows[:EVIDENCE, 4 : found.head.first_extra]
    if rows.shape[1] < 2:
        return False
    first, best, mass = rows[:, 0], rows[:, 1:].max(axis=1), rows[:, 1:].sum(axis=1)
    is_conditional = (first < best / 4) & (best > FAINT) & ((mass < 3) | (first < best / 100))
    if is_conditional[:SAMPLES].sum() > 0.6 * SAMPLES:
        return True
    both = np.minimum(first, best)[SAMPLES:]
    return bool((both > (0.5 if summary.is_dense else 0.05)).sum() > len(both) / 2)


def _has_constant_objectness(found: Candidates) -> bool:
    """YOLOv6 predicts none, and writes 1 in its place at every anchor."""
    first = found.rows[:SAMPLES, 4]
    return bool(first[0] > 0.98 and found.head.anchors > SAMPLES and (first == first[0]).all())


def _lacks_objectness(found: Candidates) -> bool:
    """Where objectness is high, some class must be too."""
    head = found.head
    if _has_constant_objectness(found) or (head.input_hw and _has_three_anchors(head)):
        return False
    best = found.rows[SAMPLES:EVIDENCE, 5 : head.first_extra].max(axis=1)
    return bool((best > 0.1).sum() <= len(best) / 2)


def _has_three_anchors(head: Head) -> bool:
    """For each cell, as only heads with objectness do."""
    input_hw = head.input_hw or grids.square_input(head.anchors // 3)
    return head.anchors / 3 in grids.cell_counts(input_hw)
