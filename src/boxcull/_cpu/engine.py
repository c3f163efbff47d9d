"""The suppression kernel: select and check, group by label, settle each group, order the picks."""

import numpy as np

from boxcull._cpu.bitwise import trailing_zeros, unsigned
from boxcull._cpu.blocks import bad_lanes, gather_block, repeat_box
from boxcull._cpu.compiler import Array, Kernel, step
from boxcull._cpu.lanes import WIDTH, bits, counting_from, load_or_zero, store
from boxcull._cpu.plans import Plan, choose_plan, scratch_per_box, settle
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._cpu.sort import FIXED_SCRATCH, sort_by_score, sort_rows
from boxcull._cpu.strategies.sweep import Job
from boxcull._rules import Hard, Rule

# The picks, and their final scores (none under the hard rule). None if the input is bad.
Result = tuple[Array, Array] | None

_BAD_INPUT = -1
_NONE = np.empty(0, np.int64)


def suppress_images(
    rule: Rule,
    shapes: Shapes,
    scores: Array,
    labels: Array | None,
    image_stops: Array | None,
    lowest: float,
    limit: int,
) -> Result:
    """Suppress images that lie one after another, or one image, on this thread."""
    size, itemsize, soft = len(scores), shapes.bounds.itemsize, type(rule) is not Hard
    # float64 boxes take float64 scores, which spares a variant of every kernel.
    scores = np.ascontiguousarray(scores, np.float64 if itemsize == 8 else None)
    labels = _NONE if labels is None else np.ascontiguousarray(labels, np.int64)
    stops = _NONE if image_stops is None else image_stops
    plan = choose_plan(rule, shapes)
    per_box = 9 + scores.itemsize + scratch_per_box(plan, itemsize)
    scratch = np.empty(size * per_box + FIXED_SCRATCH + 8192, np.uint8)
    picks = np.empty(size, np.int64)
    final = np.empty(size, scores.dtype) if soft else scores[:0]

    variant = (type(plan), type(rule), type(shapes), itemsize, scores.itemsize)
    count = _suppress(
        variant, plan, rule, shapes, scores, labels, stops, lowest, limit, scratch, picks, final
    )
    if count == _BAD_INPUT:
        return None
    picks.resize(count, refcheck=False)
    if soft:
        final.resize(count, refcheck=False)
    return picks, final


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
    size, soft = len(scores), len(picked_scores) > 0
    candidates, scratch = carve(scratch, size, np.uint32)
    by_label, scratch = carve(scratch, size, np.uint32)
    is_picked, scratch = carve(scratch, size, np.uint8)
    final, scratch = carve(scratch, size, scores.dtype)
    job = Job(scores, final, lowest, limit)

    total = 0
    for image in range(max(len(image_stops), 1)):
        first = image_stops[image - 1] if image else 0
        last = image_stops[image] if len(image_stops) else size
        count = _select(shapes.bounds, scores[:last], first, lowest, soft, candidates)
        if count == _BAD_INPUT:
            return _BAD_INPUT
        if limit == 0:
            continue

        order, grouped = candidates[:count], by_label[:count]
        if not soft:
            sort_by_score(order, scores, scratch)
        for i in range(count):
            grouped[i] = order[i]
            is_picked[order[i]] = 0
        if len(labels):
            sort_rows(grouped, labels, scratch)
        while len(grouped):
            group = grouped[: _group_size(grouped, labels)]
            grouped = grouped[len(group) :]
            for i in range(settle(plan, rule, shapes, group, job, scratch)):
                is_picked[group[i]] = 1

        found = 0
        for i in range(count):
            row = order[unsigned(found)] = order[i]
            found += is_picked[row]
        if soft:
            sort_by_score(order[:found], final, scratch)
        for i in range(min(found, limit)):
            picks[total] = order[i]
            if soft:
                picked_scores[total] = final[order[i]]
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
        passing = bits(values >= lowest) & (1 << min(len(scores) - start, WIDTH)) - 1
        if passing == 255:
            bad |= bad_lanes(bounds, gather_block(bounds, counting_from(start)))
            store(rows, count, counting_from(start))
            count += WIDTH
        else:
            while passing:
                row = rows[unsigned(count)] = unsigned(start + trailing_zeros(passing))
                bad |= bad_lanes(bounds, repeat_box(bounds, row))
                count += 1
                passing &= passing - 1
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
