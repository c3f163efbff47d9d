"""COCO's two ways to write a mask: run-length encoding (RLE), and polygons.

RLE counts the runs of 0s and 1s down each column in turn. Both decoders flip one bit wherever a
column changes value, and a running XOR down the strips then fills 64 columns at a time.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined, step
from boxcull._cpu.simd.bits import count_ones, trailing_zeros, unsigned
from boxcull._errors import InputError
from boxcull._shapes.bitmaps import Bitmaps, Crop, blank, build, crop_of, finish

LONGEST_SIDE = 1 << 25  # So that an image's pixels can be counted exactly in float64.

# A compressed count is five bits to a character, lowest first, from the character "0" on.
_ZERO, _DIGIT, _NEGATIVE, _MORE = 48, 0x1F, 0x10, 0x20
_MOST_CHARACTERS = 12
_MALFORMED = TypeError, KeyError, IndexError, ValueError, OverflowError
_UPSAMPLING = 5  # COCO traces a polygon on a grid this much finer than the pixels.


def decode(name: str, rles: Sequence[Mapping[str, Any]]) -> tuple[Bitmaps, Array]:
    """The masks, and the height and width of each one's image."""
    try:
        text, stops, image_hw = _gather(rles)
    except _MALFORMED:
        problem = "is not COCO RLE: a dict of 'size', as [height, width], and 'counts'"
        row = next(i for i, rle in enumerate(rles) if not _is_rle(rle))
        raise InputError(problem, argument=name, row=row) from None

    runs, windows = np.empty(len(text), np.int64), np.empty((len(stops), 4))
    if (row := _find_runs(text, stops, image_hw, runs, windows)) >= 0:
        height, width = image_hw[row]
        problem = f"has counts that are damaged, or do not add up to its size of {height} x {width}"
        raise InputError(problem, argument=name, row=row)
    return build(_fill_runs, windows, runs, stops, image_hw), image_hw


def _gather(rles: Sequence[Mapping[str, Any]]) -> tuple[Array, Array, Array]:
    """All the compressed counts, where each mask's end, and the sizes."""
    texts: list[bytes] = []
    sides: list[int] = []
    for rle in rles:
        counts, (height, width) = rle["counts"], rle["size"]
        if height % 1 or width % 1:
            raise ValueError
        texts.append(counts.encode() if isinstance(counts, str) else _as_text(counts))
        sides += height, width
    stops = np.fromiter(itertools.accumulate(map(len, texts)), np.int64, len(texts))
    return np.frombuffer(b"".join(texts), np.uint8), stops, np.array(sides, np.int64).reshape(-1, 2)


def _as_text(counts: Any) -> bytes:
    if isinstance(counts, bytes | bytearray):
        return bytes(counts)
    numbers = np.asarray(counts)
    if numbers.ndim != 1 or (numbers % 1).any():
        raise TypeError
    return compress(numbers.astype(np.int64).clip(-1, LONGEST_SIDE**2 + 1)).encode()


def _is_rle(rle: Any) -> bool:
    try:
        _gather([rle])
    except _MALFORMED:
        return False
    return True


@inlined
def _read_numbers(text: Array, numbers: Array) -> int:
    """Returns how many there are, or -1 if `text` is damaged. No branch depends on a character."""
    count = number = shift = damage = 0
    for character in text:
        code = character - _ZERO
        number |= (code & _DIGIT) << shift
        numbers[unsigned(count)] = number - ((code & _NEGATIVE) << shift + 1)
        goes_on = -(code >> 5 & 1)
        count, number, shift = count + 1 + goes_on, number & goes_on, shift + 5 & goes_on & 63
        damage |= code >> 6 | (shift == 5 * _MOST_CHARACTERS)
    return -1 if damage or shift else count


@Kernel
def _find_runs(texts: Array, stops: Array, image_hw: Array, runs: Array, windows: Array) -> int:
    """List each run of 1s as the place of its first pixel, and its length.

    Afterwards `stops` marks where each mask's runs end. Returns the first bad row, or -1.
    """
    start = end = 0
    for row in range(len(stops)):
        height, width, numbers = image_hw[row, 0], image_hw[row, 1], runs[end:]
        count, start = _read_numbers(texts[start : stops[row]], numbers), stops[row]
        if count < 0 or min(height, width) < 0 or max(height, width) > LONGEST_SIDE:
            return row
        top, bottom, place, gap, length, found = height, 0, 0, 0, 0, 0
        for i in range(0, count, 2):
            # From the fourth on, a count is written as its difference from the last but one.
            gap = numbers[unsigned(i)] + (gap if i > 2 else 0)
            length = numbers[unsigned(i + 1)] + length if i + 1 < count else 0
            first, place = place + gap, place + gap + length
            if gap < 0 or length < 0 or place > height * width:
                return row
            if length:
                _, y = _pixel(first, height)
                top, bottom = min(top, y), max(bottom, y + length)
                numbers[unsigned(found)], numbers[unsigned(found + 1)] = first, length
                found += 2
        if place != height * width:
            return row
        window = windows[row]
        window[0] = window[1] = window[2] = window[3] = 0
        if found:
            window[0] = numbers[0] // height
            window[2] = (numbers[found - 2] + numbers[found - 1] - 1) // height + 1
            window[1], window[3] = (top, bottom) if bottom <= height else (0, height)
        end = stops[row] = end + found
    return -1


@inlined
def _pixel(place: int, height: int) -> tuple[int, int]:
    """`divmod`, by a multiplication that is exact for any image that we take."""
    x = int((place + 0.5) * (1 / height))
    return x, place - x * height


@Kernel
def _fill_runs(runs: Array, stops: Array, image_hw: Array, out: Bitmaps) -> int:
    end = 0
    for row in range(len(stops)):
        crop, height = blank(out, row, end), image_hw[row, 0]
        for i in range(stops[row - 1] if row else 0, stops[row], 2):
            x, y = _pixel(runs[i], height)
            _flip(crop, x, y)
            y += runs[i + 1]
            while y > height:
                x, y = x + 1, y - height
                _flip(crop, x, 0)
            _flip(crop, x, y)
        _fill_down(crop)
        end = finish(out, row)
    return end


@inlined
def _flip(crop: Crop, x: int, y: int) -> None:
    x, y = x - crop.left, y - crop.top
    if y < crop.height:
        crop.words[np.uint64((x >> 6) * crop.height + y)] ^= 1 << (x & 63)


@step
def _fill_down(crop: Crop) -> None:
    for strip in range(crop.width + 63 >> 6):
        words, inside = crop.words[strip * crop.height :], 0
        for y in range(crop.height):
            inside = words[y] = inside ^ words[y]


def encode(masks: Bitmaps, row: int, height: int, width: int) -> Array:
    """One mask's counts."""
    places = np.zeros(int(masks.bounds[row, 2] - masks.bounds[row, 0]) + 1, np.int64)
    counts = np.empty(_count_changes(masks, row, places) + 1, np.int64)
    return counts[: _list_runs(masks, row, height, width, places, counts)]


@inlined
def _changes(crop: Crop, strip: int, y: int) -> int:
    at = strip * crop.height + y
    return (crop.words[at] if y < crop.height else 0) ^ (crop.words[at - 1] if y else 0)


@Kernel
def _count_changes(masks: Bitmaps, row: int, places: Array) -> int:
    """The first half of a counting sort: find where each column's changes will start."""
    crop = crop_of(masks, row)
    for strip in range(crop.width + 63 >> 6):
        for y in range(crop.height + 1):
            changed = _changes(crop, strip, y)
            for _ in range(count_ones(changed)):
                places[64 * strip + trailing_zeros(changed) + 1] += 1
                changed &= changed - 1
    for x in range(crop.width):
        places[x + 1] += places[x]
    return places[crop.width]


@Kernel
def _list_runs(masks: Bitmaps, row: int, height: int, width: int, places: Array, out: Array) -> int:
    crop = crop_of(masks, row)
    for strip in range(crop.width + 63 >> 6):
        for y in range(crop.height + 1):
            changed = _changes(crop, strip, y)
            for _ in range(count_ones(changed)):
                x = 64 * strip + trailing_zeros(changed)
                out[places[x]] = (crop.left + x) * height + crop.top + y
                places[x] += 1
                changed &= changed - 1

    runs = 0
    for change in out[:-1]:
        if runs and change == out[runs - 1]:  # A run that goes on into the next column.
            runs -= 1
        else:
            out[runs], runs = change, runs + 1
    if runs == 0 or out[runs - 1] < height * width:
        out[runs], runs = height * width, runs + 1
    for i in range(runs - 1, 0, -1):
        out[i] -= out[i - 1]
    return runs


def compress(counts: Array) -> str:
    text = np.empty(len(counts) * _MOST_CHARACTERS, np.uint8)
    return text[: _write_counts(counts, text)].tobytes().decode()


@Kernel
def _write_counts(counts: Array, text: Array) -> int:
    at = 0
    for i in range(len(counts)):
        number, more = counts[i] - (counts[i - 2] if i > 2 else 0), True
        while more:
            code, number = number & _DIGIT, number >> 5
            more = number != (-1 if code & _NEGATIVE else 0)
            text[at], at = _ZERO + code + _MORE * more, at + 1
    return at


def fill_rings(points: Array, stops: Array, image_hw: Array) -> Bitmaps:
    """A mask for each ring, of three points or more. The rings of `points` end at `stops`."""
    starts, limits = stops - np.diff(stops, prepend=0), image_hw[:, ::-1]
    low = (np.floor(np.minimum.reduceat(points, starts)) - 1).clip(0, limits)
    high = (np.ceil(np.maximum.reduceat(points, starts)) + 1).clip(0, limits)
    fine = (points * _UPSAMPLING + 0.5).astype(np.int64)
    return build(_fill_rings, np.hstack([low, high]), fine, stops)


@Kernel
def _fill_rings(points: Array, stops: Array, out: Bitmaps) -> int:
    end = 0
    for row in range(len(stops)):
        crop, ring = blank(out, row, end), points[stops[row - 1] if row else 0 : stops[row]]
        for i in range(len(ring)):
            _trace(crop, ring[i - 1, 0], ring[i - 1, 1], ring[i, 0], ring[i, 1])
        _fill_down(crop)
        end = finish(out, row)
    return end


@step
def _trace(crop: Crop, x1: int, y1: int, x2: int, y2: int) -> None:
    """Flip a bit wherever an edge passes a column's centre, rounding exactly as COCO's API does."""
    is_flat = abs(x2 - x1) >= abs(y2 - y1)
    if x1 > x2 if is_flat else y1 > y2:
        x1, y1, x2, y2 = x2, y2, x1, y1
    steps = x2 - x1 if is_flat else y2 - y1
    slope = (y2 - y1 if is_flat else x2 - x1) / steps
    last_x, last_y = x1, y1
    for t in range(steps + 1 if steps else 0):
        x = x1 + t if is_flat else int(x1 + slope * t + 0.5)
        y = int(y1 + slope * t + 0.5) if is_flat else y1 + t
        column, phase = divmod(min(x, last_x), _UPSAMPLING)
        if t and x != last_x and phase == _UPSAMPLING // 2 and 0 <= column - crop.left < crop.width:
            _flip(crop, column, max(math.ceil((min(y, last_y) + 0.5) / _UPSAMPLING - 0.5), 0))
        last_x, last_y = x, y
