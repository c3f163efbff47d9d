"""Overlap, in the same IEEE steps as `_cpu/shapes/boxes.py`, and a bound on it for pruning.

A *box* is the tuple (x1, y1, x2, y2). An *extent* sums up a set of boxes: the box around them all,
then the smallest and the largest of their areas.
"""

import math

import torch

from boxcull import _rules
from boxcull._geometry import LARGEST_COORDINATE
from boxcull._gpu.jit import INFINITY, Bundle, Pointer, Value, decline_if, inlined, kernel, tl
from boxcull._gpu.tensors import as_corners, new_flag, working_precision
from boxcull._margins import GPU_TILE

_IOS, _GIOU, _DIOU = map(tl.constexpr, (_rules.IOS, _rules.GIOU, _rules.DIOU))
_MARGIN = tl.constexpr(GPU_TILE)
_LARGEST_32, _LARGEST_64 = (tl.constexpr(LARGEST_COORDINATE[size]) for size in (4, 8))
_ROWS, _COLUMNS = tl.constexpr(16), tl.constexpr(128)


def overlaps(
    a: torch.Tensor, b: torch.Tensor, box_format: int, metric: int, *, paired: bool
) -> torch.Tensor | None:
    """None if a box is bad."""
    if working_precision(a) != working_precision(b):
        a, b = a.double(), b.double()
    a, b = as_corners(a, box_format), as_corners(b, box_format)
    rows, columns = len(a), len(b)
    out = a.new_empty((rows,) if paired else (rows, columns))
    declined = new_flag(a)
    across, down = math.ceil(columns / _COLUMNS.value), math.ceil(rows / _ROWS.value)
    with torch.cuda.device(a.get_device()):
        programs = across if paired else across * down
        _overlaps(programs, a, b, rows, columns, out, declined, metric, paired)
    return None if declined.item() else out


@kernel(warps=4)
def _overlaps(
    a: Pointer,
    b: Pointer,
    rows: Value,
    columns: Value,
    out: Pointer,
    declined: Pointer,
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
    box_a, box_b = load_box(a + 4 * i, 1, i < rows), load_box(b + 4 * j, 1, j < columns)
    decline_if(declined, is_bad(box_a))
    decline_if(declined, is_bad(box_b))
    tl.store(out + place, overlap(box_a, box_b, METRIC), (i < rows) & (j < columns))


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
def is_bad(box: Bundle) -> Value:
    """Flipped, too large or not a number."""
    x1, y1, x2, y2 = box
    largest = tl.full((), _LARGEST_32 if x1.dtype == tl.float32 else _LARGEST_64, x1.dtype)
    across = (-largest <= x1) & (x1 <= x2) & (x2 <= largest)
    down = (-largest <= y1) & (y1 <= y2) & (y2 <= largest)
    return ~(across & down)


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
