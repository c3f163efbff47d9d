"""Rewrites axis-aligned boxes from any format and memory layout."""

import functools
import math

import numpy as np

from boxcull._cpu.blocks import largest_coordinate
from boxcull._cpu.compiler import Array, Kernel, inlined
from boxcull._formats import WITH_SIZES, XYXY, recast

_recast = inlined(recast)


def convert(boxes: Array, src: int, dst: int) -> tuple[Array, bool]:
    """The boxes as `dst`, with NaN for each bad one, and whether all were good."""
    converted = np.empty(boxes.shape, boxes.dtype)
    return converted, _convert(boxes.itemsize, boxes, src, dst, converted)


@functools.partial(Kernel, strided=True)
def _convert(boxes: Array, src: int, dst: int, out: Array) -> bool:
    largest = largest_coordinate(boxes)
    all_good = True
    for i in range(len(boxes)):
        a, b, c, d = boxes[i, 0] * 1.0, boxes[i, 1] * 1.0, boxes[i, 2] * 1.0, boxes[i, 3] * 1.0
        x1, y1, x2, y2 = _recast(src, XYXY, a, b, c, d)
        good = -largest <= x1 <= x2 <= largest and -largest <= y1 <= y2 <= largest
        # A small negative size can vanish when it is added to a large corner.
        if good and (src not in WITH_SIZES or (c >= 0 and d >= 0)):
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = _recast(src, dst, a, b, c, d)
        else:
            out[i, 0] = out[i, 1] = out[i, 2] = out[i, 3] = math.nan
            all_good = False
    return all_good
