"""Overlap, in the same IEEE steps as `_cpu/shapes/boxes.py`, and a bound on it for pruning.

A *box* is the tuple (x1, y1, x2, y2). An *extent* sums up a set of boxes: the box around them all,
then the smallest and the largest of their areas.
"""

import math

import torch

from boxcull import _geometry, _rules
from boxcull._gpu.jit import INFINITY, Bundle, Pointer, Value, inlined, kernel, tl
from boxcull._rounding_margins import GPU_TILE

_IOS, _GIOU, _DIOU = map(tl.constexpr, (_rules.IOS, _rules.GIOU, _rules.DIOU))
_YXYX, _XYXY_INCLUSIVE = tl.constexpr(_geometry.YXYX), tl.constexpr(_geometry.XYXY_INCLUSIVE)
_XYWH, _CXCYWH = tl.constexpr(_geometry.XYWH), tl.constexpr(_geometry.CXCYWH)
_LARGEST_32, _LARGEST_64 = (tl.constexpr(_geometry.LARGEST_COORDINATE[size]) for size in (4, 8))
_SIZE_TOLERANCE, _MARGIN = tl.constexpr(_geometry.SIZE_TOLERANCE), tl.constexpr(GPU_TILE)

_ROWS, _COLUMNS = tl.constexpr(16), tl.constexpr(128)


def fill_overlaps(
    a: torch.Tensor, b: torch.Tensor, layout: int, metric: int, out: torch.Tensor
) -> torch.Tensor | None:
    """A matrix `out` gets every pair, and a vector row with row. None leaves it to the CPU."""
    rows, columns, paired = len(a), len(b), out.ndim == 1
    declined = a.new_zeros((), dtype=torch.int32)
    programs = math.ceil(columns / _COLUMNS.value) * (
        1 if paired else math.ceil(rows / _ROWS.value)
    )
    _overlaps(programs, a, b, rows, columns, out, declined, layout, metric, paired)
    return None if declined.item() else out


@kernel(warps=4)
def _overlaps(
    a: Pointer,
    b: Pointer,
    rows: Value,
    columns: Value,
    out: Pointer,
    declined: Pointer,
    LAYOUT: tl.constexpr,
    METRIC: tl.constexpr,
    PAIRED: tl.constexpr,
) -> None:
    # The grid is flat, because its second axis would end at 65,535.
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(columns, _COLUMNS)
    j = program % across * _COLUMNS + tl.arange(0, _COLUMNS)
    if PAIRED:
        i, place = j, j
    else:
        i, j = (program // across * _ROWS + tl.arange(0, _ROWS))[:, None], j[None, :]
        place = i * columns + j
    box_a = _load_or_decline(a, i, rows, declined, LAYOUT)
    box_b = _load_or_decline(b, j, columns, declined, LAYOUT)
    tl.store(out + place, overlap(box_a, box_b, METRIC), (i < rows) & (j < columns))


@inlined
def _load_or_decline(
    boxes: Pointer, rows: Value, count: Value, declined: Pointer, LAYOUT: tl.constexpr
) -> Bundle:
    box, is_bad, needs_float64 = load_input(boxes, rows, rows < count, LAYOUT)
    # Programs may race here, since they all write the same value.
    tl.store(declined + tl.zeros(rows.shape, tl.int32), 1, is_bad | needs_float64)
    return box


@inlined
def load_input(boxes: Pointer, rows: Value, mask: Value, LAYOUT: tl.constexpr) -> Bundle:
    """The caller's boxes as corners; which are bad; and which the CPU would widen to float64."""
    a, b, c, d = load_box(boxes + 4 * rows, 1, mask)
    x1, y1, x2, y2 = a, b, c, d
    if LAYOUT == _YXYX:
        x1, y1, x2, y2 = b, a, d, c
    elif LAYOUT == _XYXY_INCLUSIVE:
        x2, y2 = c + 1, d + 1
    elif LAYOUT == _XYWH:
        x2, y2 = a + c, b + d
    elif LAYOUT == _CXCYWH:
        x1, y1, x2, y2 = a - c * 0.5, b - d * 0.5, a + c * 0.5, b + d * 0.5

    is_narrow: tl.constexpr = a.dtype == tl.float32
    largest = tl.full((), _LARGEST_32 if is_narrow else _LARGEST_64, a.dtype)
    good = (-largest <= x1) & (x1 <= x2) & (x2 <= largest)
    good &= (-largest <= y1) & (y1 <= y2) & (y2 <= largest)

    lost = tl.zeros(good.shape, tl.int1)
    if (LAYOUT == _XYWH) | (LAYOUT == _CXCYWH):
        # A small size, even a negative one, can vanish beside a large corner.
        good &= tl.minimum(c, d) >= 0
        if is_narrow:
            lost = tl.abs(x2 - x1 - c) > c * _SIZE_TOLERANCE
            lost |= tl.abs(y2 - y1 - d) > d * _SIZE_TOLERANCE
    return (x1, y1, x2, y2), ~good, good & lost


@inlined
def load_box(first: Pointer, step: Value, mask: Value) -> Bundle:
    """Four numbers, `step` apart. Masked lanes get a box without area."""
    return (
        tl.load(first, mask, 0),
        tl.load(first + step, mask, 0),
        tl.load(first + 2 * step, mask, 0),
        tl.load(first + 3 * step, mask, 0),
    )


@inlined
def overlap(a: Bundle, b: Bundle, METRIC: tl.constexpr) -> Value:
    shared, area_a, area_b = _intersection(a, b), _area(a), _area(b)
    union = area_a + area_b - shared
    result = _ratio(shared, tl.minimum(area_a, area_b) if METRIC == _IOS else union)

    hull_width = tl.maximum(a[2], b[2]) - tl.minimum(a[0], b[0])
    hull_height = tl.maximum(a[3], b[3]) - tl.minimum(a[1], b[1])
    if METRIC == _GIOU:
        hull = hull_width * hull_height
        result -= _ratio(hull - union, hull)
    if METRIC == _DIOU:
        dx = ((a[0] - b[0]) + (a[2] - b[2])) * 0.5
        dy = ((a[1] - b[1]) + (a[3] - b[3])) * 0.5
        result -= _ratio(dx * dx + dy * dy, hull_width * hull_width + hull_height * hull_height)
    return result


@inlined
def extent_of_each(box: Bundle) -> Bundle:
    area = _area(box)
    return box[0], box[1], box[2], box[3], area, area


@inlined
def extent_of_all(box: Bundle, mask: Value) -> Bundle:
    area = _area(box)
    return (
        tl.min(tl.where(mask, box[0], INFINITY)),
        tl.min(tl.where(mask, box[1], INFINITY)),
        tl.max(tl.where(mask, box[2], -INFINITY)),
        tl.max(tl.where(mask, box[3], -INFINITY)),
        tl.min(tl.where(mask, area, INFINITY)),
        tl.max(tl.where(mask, area, 0)),
    )


@inlined
def may_overlap(a: Bundle, b: Bundle, threshold: Value, METRIC: tl.constexpr) -> Value:
    """False only if no box within extent `a` overlaps one within `b` by more than `threshold`."""
    most_shared = tl.minimum(_intersection(a, b), tl.minimum(a[5], b[5]))
    least_whole = tl.minimum(a[4], b[4]) if METRIC == _IOS else tl.maximum(a[4], b[4])
    # Rounding is monotonic, so only the union's own rounding needs the margin.
    return (most_shared > 0) & (most_shared >= threshold * _MARGIN * least_whole)


@inlined
def _area(box: Bundle) -> Value:
    return (box[2] - box[0]) * (box[3] - box[1])


@inlined
def _intersection(a: Bundle, b: Bundle) -> Value:
    width = tl.minimum(a[2], b[2]) - tl.maximum(a[0], b[0])
    height = tl.minimum(a[3], b[3]) - tl.maximum(a[1], b[1])
    return tl.maximum(width, 0) * tl.maximum(height, 0)


@inlined
def _ratio(part: Value, whole: Value) -> Value:
    """A share that is never negative, and 0 for 0 / 0."""
    # In float32, Triton's `/` is off by up to two units in the last place.
    share = tl.div_rn(part, whole) if part.dtype == tl.float32 else part / whole
    return tl.where(share > 0, share, 0)
