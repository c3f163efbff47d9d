"""The one sort: by falling label, then by falling value, then by row.

The bits in which the keys differ are packed with the row into one int64. Short arrays of those go
through a SIMD sorting network, and long ones through an LSD radix sort.
"""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic
from numpy import arange, ascontiguousarray, empty

from boxcull._cpu import target
from boxcull._cpu.jit import Array, Kernel, inlined, step
from boxcull._cpu.scratch import FIXED_BYTES, carve
from boxcull._cpu.simd.bits import leading_zeros, trailing_zeros, unsigned
from boxcull._cpu.simd.network import BITS, HIGHEST, LOWEST, TILE, bitonic_sort
from boxcull._cpu.simd.vector import maximum, minimum

BYTES_PER_ROW = 17

_WIDEST_DIGIT = 11
# The network is quicker up to this many rows, times the square of the radix passes that it saves.
_NETWORK_ROWS = {512: 250, 256: 55, 128: 20}[target.vector_bits()]
_BYTE, _ROW, _INT64, _FLOAT64 = map(np.dtype, (np.uint8, np.uint32, np.int64, np.float64))
_NO_LABELS = np.empty(0, np.int64)


def argsort_descending(
    values: Array | None, labels: Array | None = None, rows: Array | None = None
) -> Array:
    """What `np.argsort(-values, kind="stable")` gives, several times sooner.

    With `labels`, it sorts by those first, falling. With `rows`, which must rise, only those.
    """
    labels = _NO_LABELS if labels is None else ascontiguousarray(labels, _INT64)
    if values is None:
        values = _NO_LABELS
    else:
        values = ascontiguousarray(values, _FLOAT64 if values.dtype.kind == "f" else _INT64)
    order = arange(len(values) or len(labels), dtype=_ROW) if rows is None else rows.astype(_ROW)
    _sort(order, labels, values, empty(BYTES_PER_ROW * len(order) + FIXED_BYTES, _BYTE))
    return order.astype(_INT64)


def edges_of_runs(ids: Array) -> Array | None:
    """Where each run of one id starts, and where the last stops. None unless the ids rise."""
    edges = empty(len(ids) + 1, _INT64)
    count = _find_edges(ascontiguousarray(ids, _INT64), edges)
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
    edges[minimum(count, len(ids))] = len(ids)
    return minimum(count, len(ids)) + 1


@Kernel
def _sort(rows: Array, labels: Array, values: Array, scratch: Array) -> None:
    sort_by_label(rows, labels, values, scratch)


@inlined
def sort_rows(rows: Array, values: Array, scratch: Array) -> None:
    """Put `rows` in falling order of `values[row]`. Ties keep their order if `rows` rises."""
    no_labels, _ = carve(scratch, 0, np.int64)
    sort_by_label(rows, no_labels, values, scratch)


@step
def sort_by_label(rows: Array, labels: Array, values: Array, scratch: Array) -> None:
    """As `sort_rows`, within each label. Either array may be empty. Values are floats or int64.

    Where the keys do not fit one item, as with float64 values, their leading bits are sorted first.
    Each run that ties on those is then sorted again.
    """
    size = len(rows)
    if len(labels) == len(values) == 0:
        return
    items, scratch = carve(scratch, size + TILE, np.int64)
    spare, scratch = carve(scratch, size + TILE, np.int64)
    counters, scratch = carve(scratch, 1 << _WIDEST_DIGIT, np.uint32)
    is_tied, _ = carve(scratch, size, np.bool_)  # With the row before.
    row_bits = 64 - leading_zeros(maximum(len(labels), len(values)))
    start, stop = 0, size
    while stop - start > 1:
        run = rows[start:stop]
        key_bits, is_whole = _pack(run, labels, values, row_bits, items, spare)
        is_in_spare = _sort_items(items, spare, len(run), row_bits, key_bits, counters)
        ordered = spare if is_in_spare else items
        for i in range(len(run)):
            run[i] = ordered[i] & (1 << row_bits) - 1
        if is_whole:
            if len(run) == size:
                return
            start = stop
        else:
            for i in range(1, len(run)):
                change = ordered[i] ^ ordered[unsigned(i - 1)]
                is_tied[unsigned(start + i)] = change >> row_bits == 0
        while start + 1 < size and not is_tied[unsigned(start + 1)]:
            start += 1
        stop = start + 1
        while stop < size and is_tied[unsigned(stop)]:
            stop += 1


@step
def _pack(
    rows: Array, labels: Array, values: Array, row_bits: int, items: Array, spare: Array
) -> tuple[int, bool]:
    """Fill `items`. Returns how many bits of key they hold, and whether that is all that differ."""
    label_varies = value_varies = 0
    if len(labels):
        first = _key(labels[rows[0]])
        for i in range(len(rows)):
            spare[i] = label = _key(labels[rows[i]])
            label_varies |= label ^ first
    if len(values):
        first = _key(values[rows[0]])
        for i in range(len(rows)):
            items[i] = key = _key(values[rows[i]])
            value_varies |= key ^ first

    room = BITS - row_bits
    label_shift, label_bits, has_label = _leading_bits(label_varies, room)
    value_shift, value_bits, has_value = _leading_bits(value_varies, minimum(room - label_bits, 32))
    label_mask, value_mask = (1 << label_bits) - 1, (1 << value_bits) - 1
    for i in range(len(rows)):
        label, value = spare[i] >> label_shift & label_mask, items[i] >> value_shift & value_mask
        items[i] = LOWEST | (label << value_bits | value) << row_bits | rows[i]
    return label_bits + value_bits, has_label and has_value


@inlined
def _leading_bits(varying: int, room: int) -> tuple[int, int, bool]:
    """The shift and the count of the highest varying bits that fit, and whether all do."""
    top = 64 - leading_zeros(varying)
    count = maximum(top - trailing_zeros(varying), 0)
    return top - minimum(count, room) & 63, minimum(count, room), count <= room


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
def _sort_items(
    items: Array, spare: Array, size: int, row_bits: int, key_bits: int, counters: Array
) -> bool:
    """Returns whether the sorted items end up in `spare`."""
    widest = minimum(maximum(63 - leading_zeros(size), 6), _WIDEST_DIGIT)
    passes = (key_bits + widest - 1) // widest
    if size <= _NETWORK_ROWS * passes * passes:
        bitonic_sort(items, size)
        return False

    width = (key_bits + passes - 1) // maximum(passes, 1)
    items[size] = items[size + 1] = items[size + 2] = HIGHEST  # Makes whole fours, and sorts last.
    for done in range(passes):
        at = row_bits + done * width
        mask = (1 << maximum(minimum(width, key_bits - done * width), 0)) - 1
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
    return passes % 2 == 1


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
