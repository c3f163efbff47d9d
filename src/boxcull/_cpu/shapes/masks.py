"""Masks, as bits cropped to their bounds.

Crops start at multiples of 64 pixels, so that the words of any two masks line up.
"""

from typing import NamedTuple

import numpy as np

from boxcull._cpu.bitwise import count_ones, leading_zeros, trailing_zeros
from boxcull._cpu.compiler import Array, Kernel, implements, inlined
from boxcull._cpu.loads import nonzero_bytes, prefetch
from boxcull._cpu.shapes.outlined import common_size, outlined_overlap
from boxcull._cpu.shapes.protocol import overlap, take_rows

_AHEAD = 2048  # Reading the pixels is nearly all the work, so ask for them early.


class Masks(NamedTuple):
    bounds: Array
    sizes: Array
    starts: Array  # Of each crop in `words`.
    words: Array
    metric: int

    @property
    def follows_bounds(self) -> bool:
        return False

    def take(self, rows: Array | slice) -> "Masks":
        return take_rows(self, rows, "bounds", "sizes", "starts")


def masks(pixels: Array, metric: int) -> Masks:
    count, height, width = pixels.shape
    pixels = np.ascontiguousarray(pixels if pixels.itemsize == 1 else pixels != 0)
    words = np.empty(count * height * -(-width // 64), np.int64)  # Only the crops are touched.
    made = Masks(np.zeros((count, 4)), np.empty(count), np.empty(count, np.int64), words, metric)
    _pack(None, pixels.view(np.uint8).reshape(-1), height, width, made)
    return made


@Kernel
def _pack(pixels: Array, height: int, width: int, out: Masks) -> None:
    across, end = width + 63 >> 6, 0
    for i in range(len(out.sizes)):
        whole = out.words[end:]
        size, left, top, right, bottom = 0, width, height, 0, 0
        for y in range(height):
            for x in range(across):
                start = (i * height + y) * width + 64 * x
                word = whole[y * across + x] = _word(pixels, start, min(width - 64 * x, 64))
                if word:
                    size += count_ones(word)
                    left, top = min(left, 64 * x + trailing_zeros(word)), min(top, y)
                    right, bottom = max(right, 64 * x + 64 - leading_zeros(word)), y + 1
        out.sizes[i], out.starts[i] = size, end
        if size:
            bounds = out.bounds[i]
            bounds[0], bounds[1], bounds[2], bounds[3] = left, top, right, bottom
            for y in range(top, bottom):
                for x in range(left >> 6, right + 63 >> 6):
                    out.words[end] = whole[y * across + x]
                    end += 1


@inlined
def _word(pixels: Array, start: int, count: int) -> int:
    """A bit for each of 1 to 64 pixels."""
    if start + _AHEAD < len(pixels):
        prefetch(pixels, start + _AHEAD)
        return nonzero_bytes(pixels, start) & ~(-2 << count - 1)
    word = 0
    for i in range(count):
        word |= (pixels[start + i] != 0) << i
    return word


implements(overlap, Masks)(outlined_overlap)


@implements(common_size, Masks)
def _common_pixels(shapes: Masks, row: int, others: Masks, other_row: int) -> float:
    a_left, a_top, a_right, a_bottom = _crop(shapes.bounds, row)
    b_left, b_top, b_right, b_bottom = _crop(others.bounds, other_row)
    left = max(a_left, b_left)
    pixels = 0
    for y in range(max(a_top, b_top), min(a_bottom, b_bottom)):
        a = shapes.words[shapes.starts[row] + (y - a_top) * (a_right - a_left) + left - a_left :]
        b = others.words[
            others.starts[other_row] + (y - b_top) * (b_right - b_left) + left - b_left :
        ]
        for x in range(min(a_right, b_right) - left):
            pixels += count_ones(a[x] & b[x])
    return pixels * 1.0


@inlined
def _crop(bounds: Array, row: int) -> tuple[int, int, int, int]:
    """In words across and pixels down."""
    x1, y1, x2, y2 = bounds[row, 0], bounds[row, 1], bounds[row, 2], bounds[row, 3]
    return int(x1) >> 6, int(y1), int(x2) + 63 >> 6, int(y2)
