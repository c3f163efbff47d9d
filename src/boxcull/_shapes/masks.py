"""Masks, as bits cropped to their bounds.

Crops start at multiples of 64 pixels, so that the words of any two masks line up.
"""

from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, implements, inlined
from boxcull._cpu.shapes.protocol import overlap, take_rows
from boxcull._cpu.shapes.region_overlap import common_size, region_overlap
from boxcull._cpu.simd.bits import count_ones, leading_zeros, trailing_zeros
from boxcull._cpu.simd.memory import nonzero_bytes, prefetch
from boxcull._errors import InputError
from boxcull._inputs.arrays import ArrayLike, as_numpy, is_tensor
from boxcull._inputs.bad_rows import Name
from boxcull._rules import IOU
from boxcull._shapes.base import BoxFormat

_AHEAD = 2048  # Reading the pixels is nearly all the work, so ask for them early.


class PackedMasks(NamedTuple):
    bounds: Array
    sizes: Array
    starts: Array  # Of each crop in `words`.
    words: Array
    metric: int

    @property
    def follows_bounds(self) -> bool:
        return False

    def take(self, rows: Array | slice) -> "PackedMasks":
        return take_rows(self, rows, "bounds", "sizes", "starts")


class MaskFormat(BoxFormat):
    def read(self, name: str, value: ArrayLike) -> Array:
        masks: Array = self.hold(name, as_numpy(name, value))
        if masks.dtype.kind not in "biu":
            raise TypeError(
                f"{name} must be booleans, not {masks.dtype}; pass {name} > 0.5, perhaps"
            )
        return masks

    def hold(self, name: str, value: ArrayLike) -> ArrayLike:
        masks = value if is_tensor(value) else as_numpy(name, value)
        if masks.shape == (0,):
            return np.empty((0, 0, 0), bool)
        if masks.ndim != 3:
            shape = tuple(masks.shape)
            raise InputError(f"must have shape (N, H, W) for masks, not {shape}", argument=name)
        return masks

    def read_pair(self, a: ArrayLike, b: ArrayLike) -> tuple[Array, Array]:
        a, b = self.read("a", a), self.read("b", b)
        if a.shape[1:] != b.shape[1:] and len(a) and len(b):
            problem = f"has masks of {a.shape[1:]}, but b of {b.shape[1:]}; resize one"
            raise InputError(problem, argument="a")
        return a, b

    def to_shapes(self, rows: Array, metric: int, threshold: float | None = None) -> PackedMasks:
        count, height, width = rows.shape
        pixels = np.ascontiguousarray(rows if rows.itemsize == 1 else rows != 0)
        words = np.empty(count * height * -(-width // 64), np.int64)  # Only the crops are touched.
        sizes, starts = np.empty(count), np.empty(count, np.int64)
        packed = PackedMasks(np.zeros((count, 4)), sizes, starts, words, metric)
        _pack(pixels.view(np.uint8).reshape(-1), height, width, packed)
        return packed

    def raise_for_bad_row(self, name: Name, rows: Array, bounds: Array, among: Any = True) -> None:
        """Every mask is valid."""

    def extent(self, xp: Any, rows: Array) -> tuple[Any, ...]:
        return tuple(self.to_shapes(rows, IOU).bounds.T)

    def examples(self, count: int, dtype: Any) -> Array:
        return np.ones((count, 1, 1), bool)


@Kernel
def _pack(pixels: Array, height: int, width: int, out: PackedMasks) -> None:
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


implements(overlap, PackedMasks)(region_overlap)


@implements(common_size, PackedMasks)
def _common_pixels(shapes: PackedMasks, row: int, others: PackedMasks, other_row: int) -> float:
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
