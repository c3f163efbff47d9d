"""Any rule by brute force: the best box is picked and meets all the others, eight at a time."""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.bitwise import leading_zeros, trailing_zeros, unsigned
from boxcull._cpu.blocks import gather_block, read_block, repeat_box, write_block, write_box
from boxcull._cpu.compiler import Array, inlined, step
from boxcull._cpu.decay import decay, to_key, to_score
from boxcull._cpu.lanes import WIDTH, bits, greatest, load, load_or_zero, maximum, spread, store
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._rules import Rule


class Job(NamedTuple):
    """What the groups of one call share."""

    scores: Array
    final: Array  # Receives the score that each pick had when it was picked.
    lowest: float  # The least score that stays.
    limit: int  # No more picks than this are needed from a group.


class Pool(NamedTuple):
    """The boxes not yet picked or dropped, in runs that start at multiples of eight.

    A run has no holes and no order: its last box moves in when one leaves. Keys past its end are
    NaN, which no comparison selects.
    """

    table: Array
    rows: Array
    keys: Array
    lowest_key: float


@step
def fill_pool(rule: Rule, bounds: Array, rows: Array, job: Job, scratch: Array) -> Pool:
    room = len(rows) + WIDTH - 1 & -WIDTH
    table, scratch = carve(scratch, 4 * room, bounds.dtype)
    pooled, scratch = carve(scratch, room, np.uint32)
    keys, scratch = carve(scratch, room, np.float64)
    pool = Pool(table, pooled, keys, to_key(rule, job.lowest))
    for start in range(0, room, WIDTH):
        block = gather_block(bounds, load_or_zero(rows, start))
        write_block(pool.table, start, block)
        store(pool.rows, start, block.rows)
    store(pool.keys, room - WIDTH, math.nan)
    for i in range(len(rows)):
        pool.keys[i] = to_key(rule, job.scores[rows[i]])
    return pool


@step
def sweep(rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array) -> int:
    """Write the picks to the front of `rows`, and return their count."""
    pool = fill_pool(rule, shapes.bounds, rows, job, scratch)
    stop = len(rows)
    best = find_best(pool, 0, stop)
    picks = 0
    while stop and picks < job.limit:
        row = rows[picks] = pick(rule, shapes.bounds, job, pool, best, stop)
        picks += 1
        stop = decay_run(rule, shapes, pool, 0, stop - 1, row)
        best = find_best(pool, 0, stop)
    return picks


@inlined
def pick(rule: Rule, bounds: Array, job: Job, pool: Pool, position: int, stop: int) -> int:
    """Take a box out of the run that ends at `stop`, record its score, and return its row."""
    row = pool.rows[position]
    job.final[row] = max(to_score(rule, pool.keys[position], job.scores[row]), job.lowest)
    _remove(bounds, pool, position, stop - 1)
    return row


@inlined
def decay_run(rule: Rule, shapes: Shapes, pool: Pool, start: int, stop: int, row: int) -> int:
    """Let a run meet the pick in `row`, and return where the run then stops."""
    box = repeat_box(shapes.bounds, row)
    # Backwards, so that a box which moves into a hole has already met the pick.
    for position in range(stop - 1 & -WIDTH, start - 1, -WIDTH):
        block = read_block(pool.table, position, load(pool.rows, position))
        keys = load(pool.keys, position)
        overlaps = overlap(shapes, box, shapes, block, bits(keys == keys), rule.threshold)
        keys = decay(rule, keys, overlaps)
        store(pool.keys, position, keys)
        dropped = bits(keys < pool.lowest_key)
        while dropped:
            index = 63 - leading_zeros(dropped)
            dropped ^= 1 << index
            stop -= 1
            _remove(shapes.bounds, pool, position + index, stop)
    return stop


@inlined
def find_best(pool: Pool, start: int, stop: int) -> int:
    """The position of the highest key in a run; of the lowest row among equals. -1 if empty."""
    highest = spread(-math.inf)
    for position in range(start, stop, WIDTH):
        highest = maximum(load(pool.keys, position), highest)
    key = greatest(highest)
    best = -1
    for position in range(start, stop, WIDTH):
        equal = bits(load(pool.keys, position) == key)
        while equal:
            found = position + trailing_zeros(equal)
            equal &= equal - 1
            if best < 0 or pool.rows[found] < pool.rows[best]:
                best = found
    return best


@inlined
def _remove(bounds: Array, pool: Pool, position: int, last: int) -> None:
    hole, end = unsigned(position), unsigned(last)
    row = pool.rows[hole] = pool.rows[end]
    write_box(pool.table, position, bounds, row)
    pool.keys[hole] = pool.keys[end]
    pool.keys[end] = math.nan
