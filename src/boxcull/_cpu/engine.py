"""The suppression kernel: select and check, group by label, settle each group, order the picks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import empty

from boxcull._cpu.decay import to_score
from boxcull._cpu.jit import Array, Kernel, step
from boxcull._cpu.plans import Plan, choose_plan, settle
from boxcull._cpu.scratch import FIXED_BYTES, carve, on_stack
from boxcull._cpu.shapes.protocol import Fields, Shapes
from boxcull._cpu.simd.bits import list_set_bits, unsigned
from boxcull._cpu.simd.blocks import bad_lanes, block_from
from boxcull._cpu.simd.memory import load, load_or_zero
from boxcull._cpu.simd.vector import WIDTH, bits, maximum, minimum
from boxcull._cpu.sort import sort_by_label
from boxcull._cpu.strategies.sweep import Job
from boxcull._rules import Hard, Rule

# The picks, and their final scores (None under the hard rule). None if the input is bad.
Result = tuple[Array, Any] | None
# Takes shapes, scores, labels, the images' stops, the lowest score that passes, and the cap.
Engine = Callable[[Fields, Array, Array | None, Array | None, float, int], Result]

_BAD_INPUT = -1
_OWN_BYTES = 21  # Per box, for the arrays that `_suppress` carves.
_STACK_BYTES = 40_000

# Made once: a small call is mostly Python, where each of these would show.
_BYTE, _INT64 = np.dtype(np.uint8), np.dtype(np.int64)
_NONE, _NO_BYTES = np.empty(0, _INT64), np.empty(0, _BYTE)
_KERNELS: dict[tuple[Any, ...], Any] = {}


def prepare(rule: Rule, shapes: Shapes, scores: Array) -> tuple[Engine, Any]:
    """The engine for input like this, and the dtype that it takes its scores in.

    It suppresses one image, or images that end at `stops`, on the calling thread. It checks no
    types: scores and labels must be contiguous, and labels and stops int64.
    """
    # float64 boxes take float64 scores, which spares a variant of every kernel.
    precision = np.result_type(scores.dtype, shapes.bounds.dtype)
    plan, strategy_bytes = choose_plan(rule, shapes)
    per_box, soft = _OWN_BYTES + strategy_bytes, type(rule) is not Hard
    no_scores, most_on_stack = empty(0, precision), (_STACK_BYTES - FIXED_BYTES) // per_box
    variant = type(plan), type(rule), type(shapes), shapes.bounds.dtype, precision
    if (kernel := _KERNELS.get(variant)) is None:
        examples = shapes, no_scores, _NONE, _NONE, 0.0, 0, _NO_BYTES, _NONE, no_scores
        kernel = _KERNELS[variant] = _suppress.entry_point(plan, rule, *examples)

    def run(
        shapes: Fields, scores: Array, labels: Any, stops: Any, lowest: float, limit: int
    ) -> Result:
        size = len(scores)
        is_small = size <= most_on_stack
        scratch = _NO_BYTES if is_small else empty(size * per_box + FIXED_BYTES, _BYTE)
        picks, final = empty(size, _INT64), empty(size, precision) if soft else no_scores
        labels, stops = _NONE if labels is None else labels, _NONE if stops is None else stops
        count = kernel(
            plan, rule, shapes, scores, labels, stops, lowest, limit, scratch, picks, final
        )
        if count == _BAD_INPUT:
            return None
        if is_small:  # What these views keep alive is too little to be worth a copy.
            return picks[:count], final[:count] if soft else None
        return picks[:count].copy(), final[:count].copy() if soft else None

    return run, precision


@Kernel
def _suppress(
    plan: Plan,
    rule: Rule,
    shapes: Shapes,
    scores: Array,
    labels: Array,
    image_stops: Array,
    lowest: float,
    limit: int,
    scratch: Array,
    picks: Array,
    picked_scores: Array,
) -> int:
    """Empty `labels` and `image_stops` stand for one label and one image."""
    if len(scratch) == 0:
        scratch = on_stack(_STACK_BYTES)
    size, soft = len(scores), len(picked_scores) > 0
    candidates, scratch = carve(scratch, size + WIDTH, np.uint32)
    is_picked, scratch = carve(scratch, size + WIDTH, np.uint8)
    final, scratch = carve(scratch, size, scores.dtype)
    final_keys, scratch = carve(scratch, size, np.float64)
    job = Job(scores, final_keys, lowest, limit)
    for i in range(len(is_picked)):
        is_picked[i] = 0

    total = 0
    for image in range(maximum(len(image_stops), 1)):
        first = image_stops[image - 1] if image else 0
        last = image_stops[image] if len(image_stops) else size
        count = _select(shapes.bounds, scores[:last], first, lowest, soft, candidates)
        if count == _BAD_INPUT:
            return _BAD_INPUT
        if limit == 0:
            continue

        rows = candidates[:count]
        sort_by_label(rows, labels, scores[: 0 if soft else size], scratch)
        start = found = 0
        while start < count:
            group = rows[start : start + _group_size(rows[start:], labels)]
            start += len(group)
            found = settle(plan, rule, shapes, group, job, scratch)
            for i in range(found):
                is_picked[group[i]] = 1

        if soft or len(labels):  # Otherwise the picks are at the front, and in order already.
            found = 0
            for row in range(first, last, WIDTH):
                marks = bits(load(is_picked, row) > 0)
                found = list_set_bits(candidates, found, row, marks)
            for i in range(found if soft else 0):
                row = rows[i]
                final[row] = maximum(to_score(rule, final_keys[row], scores[row] * 1.0), lowest)
            sort_by_label(rows[:found], labels[:0], final if soft else scores, scratch)
        for i in range(minimum(found, limit)):
            picks[total] = rows[i]
            if soft:
                picked_scores[total] = final[rows[i]]
            total += 1
    return total


@step
def _select(
    bounds: Array, scores: Array, first: int, lowest: float, soft: bool, rows: Array
) -> int:
    """List the rows from `first` on that score at least `lowest`, and check their boxes."""
    count = bad = 0
    for start in range(first, len(scores), WIDTH):
        values = load_or_zero(scores, start)
        bad |= 255 ^ bits(values - values == 0)
        bad |= bits(values < 0) if soft else 0
        passing = bits(values >= lowest) & (1 << minimum(len(scores) - start, WIDTH)) - 1
        if passing:
            block = block_from(bounds, start)
            bad |= bad_lanes(bounds, block) & passing
            count = list_set_bits(rows, count, start, passing)
    return _BAD_INPUT if bad else count


@step
def _group_size(rows: Array, labels: Array) -> int:
    """How many rows at the front share a label."""
    if len(labels) == 0:
        return len(rows)
    label, size = labels[rows[0]], 1
    while size + 16 <= len(rows) and labels[rows[unsigned(size + 15)]] == label:
        size += 16
    while size < len(rows) and labels[rows[unsigned(size)]] == label:
        size += 1
    return size
