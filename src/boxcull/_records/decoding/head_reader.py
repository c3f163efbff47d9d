"""Reads a head as the caller describes it, or refuses it with the options that would fit."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import as_numpy
from boxcull._records.decoding import checks, grids, heads
from boxcull._records.decoding.candidates import Candidates, find_candidates
from boxcull._records.decoding.heads import LAYOUTS, Claim, Head
from boxcull._records.decoding.input_size import size_fault
from boxcull._records.decoding.outputs import Output, Outputs, covers
from boxcull._records.decoding.summary import SURELY_PIXELS, Problem, summarize
from boxcull._records.decoding.thresholds import Thresholds


def decode(outputs: Outputs, claim: Claim, thresholds: Thresholds, multi_label: bool) -> Candidates:
    """The candidates of the first reading that fits. Raises if there is none."""
    if (outputs.prototypes is None) == (claim.task == "segment"):
        problem = Problem(": it has no mask prototypes", "; pass raw=[head, prototypes]")
        if outputs.prototypes:
            problem = Problem(": it has mask prototypes too", "; pass the head alone")
        raise _refusal(outputs, claim, problem, thresholds)
    found, doubts = _read(outputs, claim, thresholds, multi_label)
    if isinstance(found, Problem):
        raise _refusal(outputs, claim, found, thresholds)
    for doubt in doubts:  # One counts if the other kind fits, and either kind finds something.
        if any(
            len(c.scores) or len(found.scores) for _, c in _fits(outputs, claim, doubt, thresholds)
        ):
            raise _refusal(outputs, claim, doubt, thresholds)
    return found


def _read(
    outputs: Outputs, claim: Claim, thresholds: Thresholds, multi_label: bool = False
) -> tuple[Candidates | Problem, Iterable[Problem]]:
    prototypes = outputs.prototypes and outputs.prototypes.values.shape[1:]
    if prototypes and claim.input_hw and not covers(prototypes[1:], claim.input_hw):
        return Problem(f": prototypes of {tuple(prototypes[1:])} do not cover input_hw"), []
    readings = heads.readings(claim, outputs.head.values.shape[1:], prototypes)
    if isinstance(readings, str):
        return Problem(readings and f", {readings}"), []
    faults = []
    for head in readings:
        found = find_candidates(outputs.head, head, thresholds, multi_label)
        if found.bad_row is not None:
            faults.append(checks.bad_row(found, found.bad_row))
            continue
        summary = summarize(found)
        fault = checks.first_fault(found, claim, summary)
        fault = fault or size_fault(outputs.head, found, claim, summary)
        if fault is None:
            return found, checks.doubts_about(found, claim, summary)
        faults.append(fault)
    return faults[0], []


def _fits(
    outputs: Outputs, claim: Claim, problem: Problem, thresholds: Thresholds
) -> list[tuple[Claim, Candidates]]:
    """For each layout, the first other claim that raises neither a fault nor a doubt."""
    values = as_numpy("raw", outputs.head.values)
    outputs = Outputs(Output(values, outputs.head.quantization), outputs.prototypes)
    thresholds = Thresholds(np.array([thresholds.least], np.float32), thresholds.least)
    tasks = ("segment",) if outputs.prototypes else problem.tasks
    fits = []
    for name in problem.layouts:
        layout, anchors = LAYOUTS[name], values.shape[1]
        cells = grids.cell_counts(claim.input_hw or grids.square_input(anchors))
        if layout.checks_grid and anchors not in cells:
            continue
        for other in _claims(name, tasks, outputs.head, claim.input_hw):
            found, doubts = _read(outputs, other, thresholds)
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
    is_first = layout.channels_first and values.shape[1] < values.shape[2]
    largest = values.max(axis=(0, 2 if is_first else 1), initial=values.dtype.type(0))
    is_pixels = output.as_real(largest)[layout.first_class + 1 :] > SURELY_PIXELS
    return heads.keypoint_shapes(int(np.logical_or.accumulate(is_pixels).sum()))


def _refusal(
    outputs: Outputs, claim: Claim, problem: Problem, thresholds: Thresholds
) -> InputError:
    shape = LAYOUTS[claim.layout].shape(claim.task)
    task = f" and task {claim.task!r}" * (claim.task != "detect")
    parts: list[str | Option] = [
        f"of shape {tuple(outputs.head.values.shape)} does not fit layout {claim.layout!r}{task}, "
        f"{shape}{problem.text}"
    ]
    fits = _fits(outputs, claim, problem, thresholds)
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
    if problem.layouts and not fits and claim.task == "pose" and not claim.keypoint_shape:
        parts += ["; pass the model's ", Option("keypoint_shape"), ", such as (17, 3)"]
    elif not fits or problem.guess == checks.ESCAPE:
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
