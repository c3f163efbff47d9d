"""Whether a head is what the caller says it is and, if not, which options would fit it.

The evidence is a few background anchors and the first few that pass. A *fault* is something that
the claimed head cannot hold. A *doubt* is something that another kind of head explains better: it
counts only if that kind fits, and one of the two finds something.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel
from boxcull._cpu.simd.memory import load_or_zero
from boxcull._cpu.simd.vector import WIDTH, broadcast, maximum, reduce_max
from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import as_numpy
from boxcull._inputs.units import are_normalized
from boxcull._records.decoding import heads
from boxcull._records.decoding.heads import LAYOUTS, TASKS, Claim, Head
from boxcull._records.decoding.kernels import SAMPLES, Candidates, candidates
from boxcull._records.decoding.outputs import Output, Outputs, covers
from boxcull._records.decoding.scores import LEAST_SCORE, MOST_SCORE, Floors
from boxcull._records.letterbox import Size

_EVIDENCE = 2 * SAMPLES  # Rows.
_SURELY_PIXELS = 8  # No score, normalized coordinate or offset from a grid cell is larger.
_LARGEST_LOG_SIZE = 9  # YOLOX gives a size's logarithm. This one would be 65,000 pixels or more.
_LARGEST_ANGLE = 7  # A little over a full turn.
_FAINT = 0.003  # Without objectness, most anchors' best class score is below this.
_LOW = 0.02  # Most class scores are below this, with objectness or without.
_ESCAPE = ". If it is as you said, pass num_classes"
_WITH_OBJECTNESS = tuple(name for name in LAYOUTS if LAYOUTS[name].scoring == heads.OBJECTNESS)


class Problem(NamedTuple):
    text: str
    guess: str = ""  # Said only if no other options fit.
    layouts: tuple[str, ...] = (*LAYOUTS,)  # Those that would explain it.
    tasks: tuple[str, ...] = (*TASKS,)


class Summary(NamedTuple):
    """Enough to pass a usual head at once. Rows whose boxes are all zeros are padding."""

    boxes: int
    inverted: int  # Boxes with a negative size, or none.
    sampled_boxes: int
    classified: int  # Samples whose best class after channel 4 is not faint.
    reach_x: float  # The largest centres.
    reach_y: float
    least_centre: float  # Or 0.
    largest_size: float
    least_extra: float
    most_first_extra: float
    confidence_error: float  # How far from 0.5 the furthest keypoint confidence is.

    @property
    def is_dense(self) -> bool:
        """As a network's own output is. One that was filtered or padded has no background."""
        return self.sampled_boxes >= 0.75 * SAMPLES

    @property
    def has_busy_background(self) -> bool:
        return self.classified > SAMPLES / 2

    @property
    def is_small(self) -> bool:
        return self.reach_x <= _SURELY_PIXELS and self.reach_y <= _SURELY_PIXELS


def decode(outputs: Outputs, claim: Claim, floors: Floors, multi_label: bool) -> Candidates:
    """The candidates of the first reading that fits. Raises if there is none."""
    if (outputs.prototypes is None) == (claim.task == "segment"):
        problem = Problem(": it has no mask prototypes", "; pass raw=[head, prototypes]")
        if outputs.prototypes:
            problem = Problem(": it has mask prototypes too", "; pass the head alone")
        raise _refusal(outputs, claim, problem, floors)
    found, doubts = _read(outputs, claim, floors, multi_label)
    if isinstance(found, Problem):
        raise _refusal(outputs, claim, found, floors)
    for doubt in doubts:
        if any(len(c.scores) or len(found.scores) for _, c in _fits(outputs, claim, doubt, floors)):
            raise _refusal(outputs, claim, doubt, floors)
    return found


def _read(
    outputs: Outputs, claim: Claim, floors: Floors, multi_label: bool = False
) -> tuple[Candidates | Problem, Iterable[Problem]]:
    prototypes = outputs.prototypes and outputs.prototypes.values.shape[1:]
    if prototypes and claim.input_hw and not covers(prototypes[1:], claim.input_hw):
        return Problem(f": prototypes of {tuple(prototypes[1:])} do not cover input_hw"), []
    readings = heads.readings(claim, outputs.head.values.shape[1:], prototypes)
    if isinstance(readings, str):
        return Problem(readings and f", {readings}"), []
    faults = []
    for head in readings:
        found = candidates(outputs.head, head, claim, floors, multi_label)
        if found.bad_row is not None:
            faults.append(_bad_row(found, found.bad_row))
            continue
        per_keypoint = head.keypoint_shape[1] if head.keypoint_shape else 0
        is_corners = head.boxes == heads.CORNERS
        summary = Summary(*_summarize(found.rows, is_corners, head.first_extra, per_keypoint))
        fault = _box_fault(found, claim, summary) or _channel_fault(found, claim, summary)
        if fault is None:
            return found, _doubts(found, claim, summary)
        faults.append(fault)
    return faults[0], []


@Kernel
def _summarize(rows: Array, is_corners: bool, first_extra: int, per_keypoint: int) -> Any:
    """The fields of a `Summary`."""
    boxes = inverted = sampled_boxes = classified = 0
    reach_x = reach_y = least_centre = largest_size = 0.0
    least_extra = most_first = confidence_error = 0.0
    for i in range(min(len(rows), _EVIDENCE)):
        row = rows[i]
        x, y, width, height = row[0] * 1.0, row[1] * 1.0, row[2] * 1.0, row[3] * 1.0
        if x == y == width == height == 0:
            continue
        if is_corners:
            x, y, width, height = (x + width) / 2, (y + height) / 2, width - x, height - y
        boxes += 1
        inverted += width < 0 or height < 0 or width == height == 0
        reach_x, reach_y = max(reach_x, abs(x)), max(reach_y, abs(y))
        least_centre = min(least_centre, min(x, y))
        largest_size = max(largest_size, max(width, height))
        if i < SAMPLES:
            classes, best = row[5:first_extra], broadcast(np.float32(0))
            for start in range(0, len(classes), WIDTH):
                best = maximum(load_or_zero(classes, start), best)
            sampled_boxes += 1
            classified += int(reduce_max(best) > _FAINT)
        if first_extra < len(row):
            most_first = max(most_first, row[first_extra])
        if per_keypoint == 0:
            for channel in range(first_extra, len(row)):
                least_extra = min(least_extra, row[channel])
        elif per_keypoint == 3:
            for channel in range(first_extra + 2, len(row), 3):
                confidence_error = max(confidence_error, abs(row[channel] - 0.5))
    counts = boxes, inverted, sampled_boxes, classified
    return (
        *counts,
        reach_x,
        reach_y,
        least_centre,
        largest_size,
        least_extra,
        most_first,
        confidence_error,
    )


# Faults


def _bad_row(found: Candidates, place: int) -> Problem:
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
    if claim.normalized:
        return Problem(": its boxes are in pixels")
    if head.input_hw and summary.is_dense and head.anchors > 256:
        return _input_fault(found, summary, head.input_hw)
    return None


def _input_fault(found: Candidates, summary: Summary, input_hw: Size) -> Problem | None:
    """The background's boxes spread over the true input, so they can contradict `input_hw`."""
    if _lie_outside(found, summary, *input_hw):
        evidence = "its boxes lie outside"
    elif _has_other_area(found.head, summary, *input_hw):
        evidence = f"its {found.head.anchors} anchors are not those of"
    else:
        return None
    size = f"{input_hw[0]:g} high and {input_hw[1]:g} wide"
    return Problem(f": {evidence} an input {size}; check input_hw", layouts=())


def _lie_outside(found: Candidates, summary: Summary, height: float, width: float) -> bool:
    if summary.reach_x <= 1.25 * width and summary.reach_y <= 1.25 * height:
        return False
    rows = found.rows[:_EVIDENCE]
    starts = rows[:, :2] - (found.head.boxes == heads.CENTRES) * abs(rows[:, 2:4]) / 2
    outside = (starts[:, 0] > width) | (starts[:, 1] > height)
    return bool(outside[:SAMPLES].sum() > 2 and outside[SAMPLES:].any())


def _has_other_area(head: Head, summary: Summary, height: float, width: float) -> bool:
    """The usual pyramid has 21 cells for each 32 x 32 pixels, and "v5" 3 anchors for each cell."""
    if head.scoring == heads.CLASS_INDEX or head.anchors % 21:
        return False
    area = head.anchors / 21 * 32**2
    if head.scoring == heads.OBJECTNESS:
        if head.anchors % (height * width / 32**2) == 0:  # It may have other levels or anchors.
            return False
        area /= 1 if summary.reach_x * summary.reach_y > area / 2 else 3
    is_spread = 0.6 < summary.reach_x * summary.reach_y / area < 1.1
    return is_spread and not 0.9 < height * width / area < 1.1


def _small_box_fault(found: Candidates, claim: Claim, summary: Summary) -> Problem | None:
    head, rows = found.head, found.rows[:_EVIDENCE]
    centres = (rows[:, :2] + rows[:, 2:4]) / 2 if head.boxes == heads.CORNERS else rows[:, :2]
    is_normalized = are_normalized(centres) and summary.least_centre > -0.5
    if not is_normalized and (summary.is_dense or claim.normalized):
        guess = "; if it is YOLOX's, pass layout='yolox' with input_hw"
        return Problem(": its boxes are neither pixels nor fractions of the input", guess)
    needs_pixels = max(head.input_hw) > 1 if head.input_hw else claim.task != "detect"
    if is_normalized and needs_pixels and not claim.normalized:
        return Problem(": its boxes are fractions of the input", "; pass normalized=True")
    is_open = is_normalized and claim.task != "pose" and not claim.num_classes
    if is_open and _has_keypoints(found, summary):
        guess = f"; pass task='pose', normalized=True and its keypoint_shape{_ESCAPE}"
        return Problem(": its class scores look like normalized keypoints", guess)
    return None


def _has_keypoints(found: Candidates, summary: Summary) -> bool:
    """Whether most rows have two neighbouring scores that are a point near that row's box."""
    rows = found.rows[:_EVIDENCE, : found.head.first_extra]
    rows = rows[rows[:, :4].any(axis=1)]
    if found.head.scoring == heads.OBJECTNESS and not summary.is_dense:
        return False
    xs, ys = rows[:, 5:-1], rows[:, 6:]
    x, y, width, height = rows.T[:4, :, None]
    is_near = (abs(xs - x) < 1.1 * width) & (abs(ys - y) < 1.1 * height)
    return bool((is_near & (xs > 0.1) & (ys > 0.1)).any(axis=1).mean() > 0.5)


def _channel_fault(found: Candidates, claim: Claim, summary: Summary) -> Problem | None:
    head, x = found.head, summary.most_first_extra
    is_suspect = head.channels_first and summary.has_busy_background and not claim.num_classes
    if is_suspect and _has_three_anchors(head) and _has_objectness(found, summary):
        return Problem(": channel 4 is objectness", "; swap the last two axes, for layout 'v5'", ())
    if claim.task == "obb" and max(x, -summary.least_extra) > _LARGEST_ANGLE:
        return Problem(": its last channel is no angle in radians")
    if head.keypoint_shape is None or (summary.is_small and not len(found.scores)):
        return None
    if summary.confidence_error > MOST_SCORE - 0.5:
        return Problem(": its keypoints' confidences are not from 0 to 1")
    if claim.normalized:
        return Problem(": its keypoints are in pixels") if x > _SURELY_PIXELS else None
    # Where the shape is only inferred, the first keypoint must show that it is no class score.
    is_usual = claim.keypoint_shape or head.keypoint_shape == heads.COCO_KEYPOINTS
    is_known = claim.num_classes or not head.classes
    if x > _SURELY_PIXELS or (is_known and x > MOST_SCORE) or (x == 0 and (is_usual or is_known)):
        return None
    return Problem(f": channel {head.first_extra} holds no keypoint's x")


# Doubts


def _doubts(found: Candidates, claim: Claim, summary: Summary) -> Iterator[Problem]:
    head, rows = found.head, found.rows
    has_log_sizes = summary.largest_size <= _LARGEST_LOG_SIZE
    if head.boxes == heads.GRID_OFFSETS:
        if summary.is_dense and summary.least_centre > -0.02:
            yield Problem(": its boxes are not offsets from a grid")
    elif (
        has_log_sizes
        and (summary.is_dense or summary.is_small)
        and not are_normalized(rows[:_EVIDENCE, :4])
    ):
        yield Problem(": its boxes are offsets from a grid", layouts=("yolox",))
    if head.scoring == heads.CLASS_INDEX or not len(rows):
        return
    may_be_finished = not (head.channels_first or heads.is_anchor_count(head.anchors))
    if may_be_finished and _is_finished(found, summary):
        yield Problem(": its rows are finished detections", layouts=("end2end",))
    if claim.num_classes:  # That says which channels are classes.
        return

    if head.scoring == heads.OBJECTNESS:
        if not summary.has_busy_background and _lacks_objectness(found):
            yield Problem(": channel 4 is a class score, not objectness", _ESCAPE, ("v8",))
    elif not head.channels_first:
        is_quiet = summary.is_dense and not summary.has_busy_background
        if _has_constant_objectness(found) or (not is_quiet and _has_objectness(found, summary)):
            yield Problem(": channel 4 is objectness", _ESCAPE, _WITH_OBJECTNESS)
    is_unsigned = summary.least_extra >= 0 and summary.most_first_extra <= MOST_SCORE
    is_inferred = head.keypoint_shape and not claim.keypoint_shape and head.first_extra > 6
    if head.extras and (summary.is_dense or is_inferred) and is_unsigned:
        extras = rows[:_EVIDENCE, head.first_extra :]
        is_conditional = head.classes == head.extras == 1 and not head.channels_first
        if extras.max() <= MOST_SCORE and (is_conditional or (extras < _LOW).mean() > 0.75):
            yield Problem(": its last channels are class scores", _ESCAPE, tasks=("detect",))


def _is_finished(found: Candidates, summary: Summary) -> bool:
    """An end-to-end head lists its rows by falling score, each with a whole class."""
    rows = found.rows[:_EVIDENCE]
    if rows.shape[1] < 6 or (rows[:, 5] % 1).any():
        return False
    passing = found.places[SAMPLES : len(rows)]
    is_sorted = (np.diff(rows[SAMPLES:, 4])[np.diff(passing % found.head.anchors) > 0] <= 0).all()
    may_be_classes = rows.shape[1] > 7 and not summary.is_dense and rows[:, 6:].max() <= MOST_SCORE
    return bool(is_sorted and not may_be_classes)


def _has_objectness(found: Candidates, summary: Summary) -> bool:
    """With objectness, class scores are conditional: they stay high on the background."""
    rows = found.rows[:_EVIDENCE, 4 : found.head.first_extra]
    if rows.shape[1] < 2:
        return False
    first, best, mass = rows[:, 0], rows[:, 1:].max(axis=1), rows[:, 1:].sum(axis=1)
    is_conditional = (first < best / 4) & (best > _FAINT) & ((mass < 3) | (first < best / 100))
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
    best = found.rows[SAMPLES:_EVIDENCE, 5 : head.first_extra].max(axis=1)
    return bool((best > 0.1).sum() <= len(best) / 2)


def _has_three_anchors(head: Head) -> bool:
    """For each cell, as only heads with objectness do."""
    return head.anchors / 3 in heads.cell_counts(
        head.input_hw or heads.square_input(head.anchors // 3)
    )


# What would fit


def _fits(
    outputs: Outputs, claim: Claim, problem: Problem, floors: Floors
) -> list[tuple[Claim, Candidates]]:
    """For each layout, the first other claim that raises neither a fault nor a doubt."""
    values = as_numpy("raw", outputs.head.values)
    outputs = outputs._replace(head=outputs.head._replace(values=values))
    floors = Floors(np.array([floors.least], np.float32), floors.least)
    tasks = ("segment",) if outputs.prototypes else problem.tasks
    fits = []
    for name in problem.layouts:
        layout, anchors = LAYOUTS[name], values.shape[1]
        cells = heads.cell_counts(claim.input_hw or heads.square_input(anchors))
        if layout.checks_grid and anchors not in cells:
            continue
        for other in _claims(name, tasks, outputs.head, claim.input_hw):
            found, doubts = _read(outputs, other, floors)
            # Rows that are all zeros are no evidence for a doubt.
            if not isinstance(found, Problem) and not (found.rows.any() and any(doubts)):
                fits.append((other, found))
                break
    return fits


def _claims(name: str, tasks: Iterable[str], output: Output, input_hw: Any) -> Iterator[Claim]:
    layout = LAYOUTS[name]
    for task in filter(layout.tasks.__contains__, tasks):
        for shape in _keypoint_shapes(output, layout) if task == "pose" else [None]:
            yield Claim(name, task, False, None, shape, input_hw)
        if layout.boxes != heads.GRID_OFFSETS:
            yield Claim(name, task, True, None, None, input_hw)


def _keypoint_shapes(output: Output, layout: heads.Layout) -> list[Any]:
    """Those that begin at the first channel after the scores to hold pixels."""
    values = output.values
    is_first = layout.scoring == heads.CLASS_SCORES and values.shape[1] < values.shape[2]
    largest = values.max(axis=(0, 2 if is_first else 1), initial=values.dtype.type(0))
    is_pixels = output.as_real(largest)[layout.first_class + 1 :] > _SURELY_PIXELS
    return heads.keypoint_shapes(int(np.logical_or.accumulate(is_pixels).sum()))


def _refusal(outputs: Outputs, claim: Claim, problem: Problem, floors: Floors) -> InputError:
    shape = LAYOUTS[claim.layout].shape.format(TASKS[claim.task].extras)
    task = f" and task {claim.task!r}" * (claim.task != "detect")
    parts: list[str | Option] = [
        f"of shape {tuple(outputs.head.values.shape)} does not fit layout {claim.layout!r}{task}, "
        f"{shape}{problem.text}"
    ]
    fits = _fits(outputs, claim, problem, floors)
    fits = [fit for fit in fits if len(fit[1].scores)] or [
        fit for fit in fits if not problem.guess or fit[1].rows[:, :4].any()
    ]
    for place, (other, found) in enumerate(fits):
        parts.append("; or " if place else "; it fits ")
        for count, option in enumerate(_changes(claim, other, found.head)):
            parts += [", " * bool(count), option]
        if other.task == "segment" and not outputs.prototypes:
            parts.append(" with raw=[head, prototypes]")
        if len(fits) > 1:
            parts.append(f" ({LAYOUTS[other.layout].models})")
    if not fits and claim.task == "pose" and not claim.keypoint_shape:
        parts += ["; pass the model's ", Option("keypoint_shape"), ", such as (17, 3)"]
    elif not fits or problem.guess == _ESCAPE:
        parts.append(problem.guess)
    return InputError(*parts, argument="raw")


def _changes(claim: Claim, other: Claim, head: Head) -> list[Option]:
    """The options that turn one claim into the other."""
    is_default = claim.keypoint_shape is None and head.keypoint_shape == heads.COCO_KEYPOINTS
    other = other._replace(
        num_classes=claim.num_classes and head.classes,
        keypoint_shape=None if is_default else head.keypoint_shape,
    )
    changes = zip(Claim._fields, claim, other, strict=True)
    options = [Option(name, new) for name, old, new in changes if new != old]
    return options or [Option("task", other.task)]
