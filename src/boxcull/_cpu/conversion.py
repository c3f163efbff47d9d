"""Rewrites axis-aligned boxes from any format and memory layout, and whole floats as integers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import empty

from boxcull._cpu.blocks import Block, block_from, is_good, write_rows
from boxcull._cpu.compiler import Array, Kernel, inlined
from boxcull._cpu.lanes import WIDTH, bits, lane, minimum
from boxcull._formats import WITH_SIZES, XYXY, recast

_recast = inlined(recast)


def convert(boxes: Array, src: int, dst: int) -> tuple[Array, bool]:
    """The boxes as `dst`, with a NaN in each bad one, and whether all were good."""
    converted = empty(boxes.shape, boxes.dtype)
    return converted, converter(boxes.dtype)(boxes, src, dst, converted)


@functools.cache
def converter(precision: np.dtype[Any]) -> Callable[[Array, int, int, Array], bool]:
    """The kernel, whose last argument is a contiguous array for the result. It may be the first."""
    example = empty((0, 4), precision)
    return _convert.entry_point(precision, example, 0, 0, example)


@functools.partial(Kernel, strided=True)
def _convert(boxes: Array, src: int, dst: int, out: Array) -> bool:
    if boxes.strides != out.strides:
        for i in range(len(boxes)):
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = (
                boxes[i, 0],
                boxes[i, 1],
                boxes[i, 2],
                boxes[i, 3],
            )
        boxes = out
    all_good = True
    for start in range(0, len(boxes), WIDTH):
        a, b, c, d, rows = block_from(boxes, start)
        x1, y1, x2, y2 = _recast(src, XYXY, a, b, c, d)
        good = is_good(out, Block(x1, y1, x2, y2, rows))
        if src in WITH_SIZES:  # A small negative size can vanish when added to a large corner.
            good = good & (minimum(c, d) >= 0)
        write_rows(out, start, _recast(src, dst, a, b, c, d))
        if bits(good) != 255:
            all_good = False
            for i in range(WIDTH):
                if not lane(good, i):
                    out[lane(rows, i), 0] = math.nan
    return all_good


def as_integers(values: Array) -> Array | None:
    """None unless every float is whole, and small enough to stand for just one integer."""
    integers = empty(len(values), np.int64)
    return integers if _truncate(None, np.ascontiguousarray(values, float), integers) else None


@Kernel
def _truncate(values: Array, integers: Array) -> bool:
    whole = True
    for i in range(len(values)):
        integers[i] = values[i] if abs(values[i]) < 2.0**53 else 0.0
        whole &= integers[i] == values[i]
    return whole
