"""The overlap of every pair, or of row with row."""

import math

import torch

from boxcull._gpu.compiler import Pointer, Value, decline_if, kernel, tl
from boxcull._gpu.geometry import is_bad, load_box, overlap
from boxcull._gpu.tensors import as_corners, new_verdict, working_precision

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
    declined = new_verdict(a)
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
