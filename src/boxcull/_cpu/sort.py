"""The one sort: stable, by radix, on as many bits as the keys really use."""

import numpy as np

from boxcull._cpu.bitwise import float_to_bits, leading_zeros, trailing_zeros, unsigned
from boxcull._cpu.compiler import Array, inlined, step
from boxcull._cpu.scratch import carve

_WIDEST_DIGIT = 11
_SIGN = -(1 << 63)

FIXED_SCRATCH = (8 << _WIDEST_DIGIT) + 512  # In bytes, beside those that a sort takes per row.


@inlined
def falling_key(value: float) -> int:
    """An integer that rises as `value` falls."""
    pattern: int = float_to_bits(value)
    return -pattern if pattern >= 0 else pattern & ~_SIGN


@step
def sort_by_score(rows: Array, scores: Array, scratch: Array) -> None:
    """Put `rows` in falling order of `scores[row]`. Takes 8 more bytes per score."""
    keys, scratch = carve(scratch, len(scores), np.int64)
    for i in range(len(rows)):
        keys[rows[i]] = falling_key(scores[rows[i]])
    sort_rows(rows, keys, scratch)


@step
def sort_rows(rows: Array, keys: Array, scratch: Array) -> None:
    """Put `rows` in rising order of `keys[row]`. Takes 16 bytes of scratch per row."""
    unsorted_bits = _sort_on_32_bits(rows, keys, scratch) if len(rows) > 1 else 0
    if unsorted_bits:
        start = 0
        for stop in range(1, len(rows) + 1):
            if stop == len(rows) or (keys[rows[stop]] ^ keys[rows[start]]) >> unsorted_bits:
                if stop - start > 1:
                    _sort_on_32_bits(rows[start:stop], keys, scratch)
                start = stop


@step
def _sort_on_32_bits(rows: Array, keys: Array, scratch: Array) -> int:
    """Sort on the highest bits that vary. Returns how many lower ones still need sorting."""
    size = len(rows)
    items, scratch = carve(scratch, size, np.int64)  # Those bits, then the row.
    spare, scratch = carve(scratch, size, np.int64)
    counts, scratch = carve(scratch, 1 << _WIDEST_DIGIT, np.uint32)
    offsets, scratch = carve(scratch, 1 << _WIDEST_DIGIT, np.uint32)

    first, varying = keys[rows[0]], 0
    for i in range(size):
        key = items[i] = keys[rows[i]]
        varying |= key ^ first
    if varying == 0:
        return 0
    top, bottom = 64 - leading_zeros(varying), trailing_zeros(varying)
    shift = max(bottom, top - 32)
    widest = min(max(63 - leading_zeros(size), 5), _WIDEST_DIGIT)
    passes = (top - shift + widest - 1) // widest
    width = (top - shift + passes - 1) // passes
    mask = (1 << width) - 1

    for digit in range(mask + 1):
        counts[digit] = 0
    for i in range(size):
        key = (items[i] ^ _SIGN) >> shift & (1 << top - shift) - 1
        items[i] = key << 32 | rows[i]
        counts[unsigned(key & mask)] += 1
    for done in range(passes):
        total, at = 0, 32 + done * width
        for digit in range(mask + 1):
            offsets[digit] = total
            total += counts[digit]
            counts[digit] = 0
        for i in range(size):
            item = items[i]
            slot = unsigned(item >> at & mask)
            place = offsets[slot]
            offsets[slot] = place + 1
            if done == passes - 1:
                rows[place] = item
            else:
                spare[place] = item
                counts[unsigned(item >> at >> width & mask)] += 1
        items, spare = spare, items
    return shift if shift > bottom else 0
