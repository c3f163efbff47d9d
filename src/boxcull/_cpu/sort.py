"""The one sort: stable, falling, by radix, on only the bits in which the values differ."""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from boxcull._cpu.jit import Array, Kernel, inlined, step
from boxcull._cpu.scratch import FIXED_BYTES, carve
from boxcull._cpu.simd.bits import leading_zeros, trailing_zeros, unsigned
from boxcull._cpu.simd.memory import load, load_broadcast, store
from boxcull._cpu.simd.vector import WIDTH, broadcast, where

_WIDEST_DIGIT = 11
_COUNTED_UP_TO = 160


def argsort_descending(values: Array) -> Array:
    """What `np.argsort(-values, kind="stable")` gives, several times sooner."""
    count, kind = len(values), values.dtype.kind
    values = np.ascontiguousarray(values, np.float64 if kind == "f" else np.int64)
    rows = np.arange(count, dtype=np.uint32)
    _sort(rows, values, np.empty(16 * count + FIXED_BYTES, np.uint8))
    return rows.astype(np.int64)


def edges_of_runs(ids: Array) -> Array | None:
    """Where each run of one id starts, and where the last stops. None unless the ids rise."""
    edges = np.empty(len(ids) + 1, np.int64)
    count = _find_edges(np.ascontiguousarray(ids, np.int64), edges)
    return edges[:count] if count else None


@Kernel
def _find_edges(ids: Array, edges: Array) -> int:
    edges[0], count = 0, 1
    for i in range(1, len(ids)):
        before, this = ids[unsigned(i - 1)], ids[unsigned(i)]
        if this != before:
            if this < before:
                return 0
            edges[count] = i
            count += 1
    edges[min(count, len(ids))] = len(ids)
    return min(count, len(ids)) + 1


@Kernel
def _sort(rows: Array, values: Array, scratch: Array) -> None:
    sort_rows(rows, values, scratch)


@step
def sort_rows(rows: Array, values: Array, scratch: Array) -> None:
    """Put `rows` in falling order of `values[row]`, which may be floats or int64.

    One round sorts on the top 32 bits that differ, and float32 has no more. Runs that tie on those
    get a round of their own. Takes 16 bytes of scratch for each row.
    """
    size = len(rows)
    items, scratch = carve(scratch, size + 3, np.int64)
    start, stop, low_bits = 0, size, 0
    while start < size:
        run = rows[start:stop]
        first = _key(values[run[0]])
        varying = first ^ first  # A literal 0 would have the radix sort compiled twice.
        for i in range(len(run)):
            key = items[i] = _key(values[run[i]])
            varying |= key ^ first
        left = _radix_sort(run, items, varying, scratch) if varying else 0
        if left:
            stop, low_bits = 0, left
        start = stop
        if start < size:
            first, stop = _key(values[rows[start]]), start + 1
            while stop < size and (_key(values[rows[stop]]) ^ first) >> low_bits == 0:
                stop += 1


@intrinsic
def _key(_: Any, value: Any) -> Any:
    """64 bits that, read as unsigned, rise as `value` falls. The two zeros get the same."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        int64 = context.get_value_type(types.int64)
        if value == types.int64:
            return builder.xor(values[0], int64((1 << 63) - 1))
        word = context.get_value_type(types.Integer.from_bitwidth(value.bitwidth))
        pattern = builder.bitcast(values[0], word)
        negated = builder.sub(word(1 << value.bitwidth - 1), pattern)
        number = builder.select(builder.icmp_signed("<", pattern, word(0)), negated, pattern)
        return builder.sub(int64(1 << 63), builder.sext(number, int64))

    return types.int64(value), emit


@step
def _radix_sort(rows: Array, items: Array, varying: int, scratch: Array) -> int:
    """Sort on up to 32 of the bits in which `items` vary. Returns how many lower ones remain."""
    size = len(rows)
    spare, scratch = carve(scratch, size + 3, np.int64)
    counters, scratch = carve(scratch, 1 << _WIDEST_DIGIT, np.uint32)
    top, bottom = 64 - leading_zeros(varying), trailing_zeros(varying)
    shift = max(bottom, top - 32)
    if size <= _COUNTED_UP_TO and size * size <= 64 * (top - shift) ** 2:
        _sort_by_counting(rows, items, shift, counters)
        return shift if shift > bottom else 0
    widest = min(max(63 - leading_zeros(size), 6), _WIDEST_DIGIT)
    passes = (top - shift + widest - 1) // widest
    width = (top - shift + passes - 1) // passes
    mask, used = (1 << width) - 1, (1 << top - shift) - 1

    # An item becomes those bits, then its row. The padding makes whole fours, and sorts last.
    items[size] = items[size + 1] = items[size + 2] = -1
    for i in range(size):
        items[i] = (items[i] >> shift & used) << 32 | rows[i]
    for done in range(passes):
        at = 32 + done * width
        for digit in range(mask + 1):
            counters[digit] = 0
        for i in range(size + 3 >> 2):
            _count_four(counters, items, i, at, mask)
        total = 0
        for digit in range(mask + 1):
            counters[digit], total = total, total + counters[digit]
        for i in range(size + 3 >> 2):
            (a, b, c, d), (p, q, r, s) = _count_four(counters, items, i, at, mask)
            spare[p], spare[q], spare[r], spare[s] = a, b, c, d
        items, spare = spare, items
    for i in range(size):
        rows[i] = items[i]
    return shift if shift > bottom else 0


@inlined
def _sort_by_counting(rows: Array, items: Array, shift: int, words: Array) -> None:
    """A few rows: each one's place is the number of lower keys, counted for eight at a time."""
    size, room = len(rows), _COUNTED_UP_TO + WIDTH
    keys, places, given, ties = words, words[room:], words[2 * room :], words[3 * room :]
    for i in range(size):
        keys[i], given[i], ties[i] = items[i] >> shift, rows[i], 0
    for start in range(0, size, WIDTH):
        own = load(keys, start)
        lower = broadcast(unsigned(0))
        for i in range(size):
            lower = lower + where(load_broadcast(keys, i) < own, broadcast(unsigned(1)), 0)
        store(places, start, lower)
    for i in range(size):
        rows[places[i] + _count(ties, places[i])] = given[i]


@inlined
def _count_four(counters: Array, items: Array, four: int, at: int, mask: int) -> tuple[Any, Any]:
    """Four items, and the counts that their digits had.

    A load waits for earlier stores whose address is not known yet, so loads go first, in fours.
    """
    a, b, c, d = items[4 * four], items[4 * four + 1], items[4 * four + 2], items[4 * four + 3]
    p, q = _count(counters, a >> at & mask), _count(counters, b >> at & mask)
    r, s = _count(counters, c >> at & mask), _count(counters, d >> at & mask)
    return (a, b, c, d), (p, q, r, s)


@inlined
def _count(counters: Array, digit: int) -> int:
    count = counters[unsigned(digit)]
    counters[unsigned(digit)] = count + 1
    return count
