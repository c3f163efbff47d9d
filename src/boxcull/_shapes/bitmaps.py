"""How masks are stored: one bit for each pixel of the tight box around each mask.

A crop is cut into strips 64 pixels wide, from its own left edge, so moving a mask touches no pixel.
A strip is one word for each row, lowest bit leftmost, so loops down a strip are contiguous.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, implements, inlined, step
from boxcull._cpu.shapes.protocol import take_rows
from boxcull._cpu.shapes.region_overlap import common_size, measure_as_regions
from boxcull._cpu.simd.bits import count_ones, leading_zeros, trailing_zeros
from boxcull._cpu.simd.memory import nonzero_bytes, prefetch
from boxcull._memory import ALWAYS_FITS, memory_limit
from boxcull._rules import IOU

_AHEAD = 2048  # Reading dense pixels is nearly all the work, so prefetch them.


class Bitmaps(NamedTuple):
    bounds: Array  # Zeros for an empty mask.
    sizes: Array
    starts: Array  # Of each crop in `words`.
    words: Array
    metric: int = IOU

    def take(self, rows: Array | slice) -> "Bitmaps":
        return take_rows(self, rows, "bounds", "sizes", "starts")


class Crop(NamedTuple):
    """One mask, inside a kernel."""

    left: int
    top: int
    width: int
    height: int
    words: Array


def build(kernel: Callable[..., int], windows: Array, *arguments: Any) -> Bitmaps:
    """Run a kernel that fills a `blank` crop for each xyxy window, and calls `finish` on it."""
    bounds = np.array(windows, np.float64, order="C")
    room = _count_words(bounds)
    if room * 8 > ALWAYS_FITS and room * 8 > memory_limit():
        raise MemoryError(f"the boxes around these masks would take {room * 8 / 1e9:,.1f} GB")
    sizes, starts = np.empty(len(bounds)), np.empty(len(bounds), np.int64)
    words = np.empty(int(room), np.int64)
    used = kernel(*arguments, Bitmaps(bounds, sizes, starts, words))
    return Bitmaps(bounds, sizes, starts, words[:used].copy() if used < room / 2 else words[:used])


def unpack(masks: Bitmaps, row: int) -> Array:
    """The pixels in one mask's bounds, as booleans."""
    left, top, right, bottom = map(int, masks.bounds[row].tolist())
    strips, height = right - left + 63 >> 6, bottom - top
    words = masks.words[masks.starts[row] :][: strips * height].reshape(strips, height)
    packed = np.ascontiguousarray(words.T).view(np.uint8)
    return np.unpackbits(packed, axis=1, count=right - left, bitorder="little").view(bool)


@Kernel
def _count_words(bounds: Array) -> float:
    words = 0.0
    for box in bounds:
        words += (int(box[2] - box[0]) + 63 >> 6) * (box[3] - box[1])
    return words


@inlined
def crop_of(masks: Bitmaps, row: int) -> Crop:
    left, top = int(masks.bounds[row, 0]), int(masks.bounds[row, 1])
    width, height = int(masks.bounds[row, 2]) - left, int(masks.bounds[row, 3]) - top
    start = masks.starts[row]
    return Crop(left, top, width, height, masks.words[start : start + (width + 63 >> 6) * height])


@inlined
def blank(out: Bitmaps, row: int, start: int) -> Crop:
    out.starts[row] = start
    crop = crop_of(out, row)
    for i in range(len(crop.words)):
        crop.words[i] = 0
    return crop


class _Band(NamedTuple):
    """The 64 columns from any x on: the end of one strip and the start of the next."""

    first: Array
    second: Array
    shift: int
    from_first: int  # Masks of the bits that each supplies; 0 for a strip outside the crop.
    from_second: int


@inlined
def _band(crop: Crop, x: int, y: int) -> _Band:
    """From the image's pixel (x, y) down. The band must meet the crop."""
    strip, shift, last = x - crop.left >> 6, x - crop.left & 63, crop.width - 1 >> 6
    low_bits = ~(-2 << 63 - shift)
    return _Band(
        crop.words[max(strip, 0) * crop.height + y - crop.top :],
        crop.words[min(strip + 1, last) * crop.height + y - crop.top :],
        shift,
        low_bits if strip >= 0 else 0,
        ~low_bits if strip < last else 0,
    )


@inlined
def _word(band: _Band, y: int) -> int:
    first, second = band.first[y] >> band.shift, band.second[y] << (-band.shift & 63)
    return first & band.from_first | second & band.from_second


@step
def finish(out: Bitmaps, row: int) -> int:
    """Count a filled crop's pixels and shrink it to them, in place. Returns where its words end."""
    crop = crop_of(out, row)
    size, left, top, right, bottom = 0, crop.width, crop.height, 0, 0
    for strip in range(crop.width + 63 >> 6):
        words, columns = crop.words[strip * crop.height :], 0
        for y in range(crop.height):
            size += count_ones(words[y])
            columns |= words[y]
        if columns:
            left = min(left, 64 * strip + trailing_zeros(columns))
            right = 64 * strip + 64 - leading_zeros(columns)
            first, last = 0, crop.height
            while words[first] == 0:
                first += 1
            while words[last - 1] == 0:
                last -= 1
            top, bottom = min(top, first), max(bottom, last)

    box, out.sizes[row] = out.bounds[row], size
    if size == 0:
        box[0] = box[1] = box[2] = box[3] = 0
        return out.starts[row]
    box[0], box[1] = crop.left + left, crop.top + top
    box[2], box[3] = crop.left + right, crop.top + bottom
    tight = crop_of(out, row)
    if left or tight.height < crop.height:
        for strip in range(tight.width + 63 >> 6):
            band = _band(crop, tight.left + 64 * strip, tight.top)
            words = tight.words[strip * tight.height :]
            for y in range(tight.height):
                words[y] = _word(band, y)
    return out.starts[row] + len(tight.words)


@Kernel
def pack(pixels: Array, out: Bitmaps) -> int:
    """From a byte for each pixel of each window, row by row."""
    at = end = 0
    for row in range(len(out.sizes)):
        out.starts[row] = end
        crop = crop_of(out, row)
        for y in range(crop.height):
            for strip in range(crop.width + 63 >> 6):
                count = min(crop.width - 64 * strip, 64)
                crop.words[strip * crop.height + y] = _packed(pixels, at, count)
                at += count
        end = finish(out, row)
    return end


@inlined
def _packed(pixels: Array, start: int, count: int) -> int:
    """A bit for each of 1 to 64 pixels."""
    if start + 64 <= len(pixels):
        prefetch(pixels, min(start + _AHEAD, len(pixels) - 1))
        return nonzero_bytes(pixels, start) & ~(-2 << count - 1)
    word = 0
    for i in range(count):
        word |= (pixels[start + i] != 0) << i
    return word


@Kernel
def unite(masks: Bitmaps, members: Array, stops: Array, out: Bitmaps) -> int:
    """Each group's union, within its window. Groups of `members` end at `stops`."""
    first = end = 0
    for row in range(len(stops)):
        union = blank(out, row, end)
        for member in members[first : stops[row]]:
            crop = crop_of(masks, member)
            left, top, right, bottom = _shared_box(crop, union)
            for strip in range(left - union.left >> 6, right - union.left + 63 >> 6):
                if left < right and top < bottom:
                    x = union.left + 64 * strip
                    words = union.words[strip * union.height + top - union.top :]
                    band, inside = _band(crop, x, top), ~(-2 << min(right - x, 64) - 1)
                    for y in range(bottom - top):
                        words[y] |= _word(band, y) & inside
        first, end = stops[row], finish(out, row)
    return end


@Kernel
def resample(masks: Bitmaps, scales: Array, offsets: Array, out: Bitmaps) -> int:
    """Nearest neighbour: each new pixel takes the old one that lands on its centre."""
    end = 0
    for row in range(len(out.sizes)):
        old, new = crop_of(masks, row), blank(out, row, end)
        previous = -1
        for y in range(new.height):
            old_y = _source(new.top + y, scales[row, 1], offsets[row, 1]) - old.top
            if not 0 <= old_y < old.height:
                continue
            if old_y == previous:
                for at in range(y, len(new.words), new.height):
                    new.words[at] = new.words[at - 1]
                continue
            previous = old_y
            for x in range(new.width):
                old_x = _source(new.left + x, scales[row, 0], offsets[row, 0]) - old.left
                if 0 <= old_x < old.width:
                    bit = old.words[(old_x >> 6) * old.height + old_y] >> (old_x & 63) & 1
                    new.words[(x >> 6) * new.height + y] |= bit << (x & 63)
        end = finish(out, row)
    return end


@inlined
def _source(pixel: int, scale: float, offset: float) -> int:
    return int(np.floor((pixel + 0.5 - offset) / scale))


@inlined
def _shared_box(a: Crop, b: Crop) -> tuple[int, int, int, int]:
    right, bottom = min(a.left + a.width, b.left + b.width), min(a.top + a.height, b.top + b.height)
    return max(a.left, b.left), max(a.top, b.top), right, bottom


measure_as_regions(Bitmaps)


@implements(common_size, Bitmaps)
def _common_pixels(shapes: Bitmaps, row: int, others: Bitmaps, other_row: int) -> float:
    a, b = crop_of(shapes, row), crop_of(others, other_row)
    return _count_shared(a, b) if a.left >= b.left else _count_shared(b, a)


@step
def _count_shared(a: Crop, b: Crop) -> float:
    """`a` does not start to the left of `b`."""
    left, top, right, bottom = _shared_box(a, b)
    pixels = 0
    for strip in range(right - left + 63 >> 6):
        words, band = a.words[strip * a.height + top - a.top :], _band(b, left + 64 * strip, top)
        for y in range(bottom - top):
            pixels += count_ones(words[y] & _word(band, y))
    return pixels * 1.0
