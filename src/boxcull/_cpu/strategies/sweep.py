"""Soft-NMS by brute force: the best box is kept and decays all the others, a vector at a time."""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.decay import decay, to_key
from boxcull._cpu.jit import Array, inlined, step
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._cpu.simd.bits import list_set_bits, trailing_zeros, unsigned
from boxcull._cpu.simd.blocks import gather_block, read_block, repeat_box_like, write_block
from boxcull._cpu.simd.memory import load, load_like, store
from boxcull._cpu.simd.vector import (
    MAX_WIDTH,
    WIDTH,
    Vector,
    bits,
    broadcast_like,
    maximum,
    reduce_max,
    width_of,
)
from boxcull._cpu.width import lanes_for
from boxcull._rules import Rule


class Job(NamedTuple):
    """What the groups of one call share."""

    scores: Array
    final_keys: Array  # Receives the key that each pick had when it was picked.
    lowest: float  # The least score that stays.
    limit: int  # No more picks than this are needed from a group.


class Pool(NamedTuple):
    """Boxes laid out for sweeping. Of two with the same key, the earlier must win.

    A box is in play while its key is at least `lowest_key`, which is finite. Picks and padding have
    the key NaN.
    """

    table: Array
    rows: Array
    keys: Array
    lowest_key: float
    lanes: Vector  # The table's blocks are this wide.


@step
def sweep(rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array) -> int:
    """Write the picks to the front of `rows`, and return their count."""
    size = len(rows)
    movers, scratch = carve(scratch, size + WIDTH, np.uint32)
    pool = fill_pool(rule, shapes, rows, job, scratch)
    best = highest_key(pool, 0, size)
    picks, compact_at, interval = 0, 3, 3
    while best >= pool.lowest_key and picks < job.limit:
        if picks == compact_at and size > 3 * width_of(pool.lanes):
            # Early picks drop the most boxes, so compacting pays less and less often.
            size = _compact(shapes.bounds, pool, size, movers)
            interval += 5
            compact_at += interval
        row = rows[picks] = pick(job, pool, find_key(pool, 0, best))
        picks += 1
        best = decay_run(rule, shapes, pool, 0, size, row)
    return picks


@step
def fill_pool(rule: Rule, shapes: Shapes, rows: Array, job: Job, scratch: Array) -> Pool:
    bounds, room = shapes.bounds, len(rows) + MAX_WIDTH
    table, scratch = carve(scratch, 4 * room, bounds.dtype)
    pooled, scratch = carve(scratch, room, np.uint32)
    keys, scratch = carve(scratch, room, np.float64)
    for i in range(len(rows)):
        pooled[i], keys[i] = rows[i], job.scores[rows[i]]
    for i in range(len(rows)):
        keys[i] = to_key(rule, keys[i])
    pool = Pool(table, pooled, keys, to_key(rule, job.lowest), lanes_for(shapes))
    _lay_out(bounds, pool, len(rows))
    return pool


@inlined
def pick(job: Job, pool: Pool, position: int) -> int:
    """Take a box out of play, record its key, and return its row."""
    at = unsigned(position)
    row = pool.rows[at]
    job.final_keys[row] = pool.keys[at]
    pool.keys[at] = math.nan
    return row


@inlined
def decay_run(rule: Rule, shapes: Shapes, pool: Pool, start: int, stop: int, row: int) -> float:
    """Decay a run of boxes by their overlap with a kept one. Returns their highest key."""
    box = repeat_box_like(shapes.bounds, row, pool.lanes)
    highest = broadcast_like(-math.inf, pool.lanes)
    for position in range(start, stop, width_of(pool.lanes)):
        block = read_block(pool.table, position, load_like(pool.rows, position, pool.lanes))
        keys = load_like(pool.keys, position, pool.lanes)
        overlaps = overlap(
            shapes, box, shapes, block, bits(keys >= pool.lowest_key), rule.threshold
        )
        keys = decay(rule, keys, overlaps)
        store(pool.keys, position, keys)
        highest = maximum(keys, highest)
    return reduce_max(highest)


@inlined
def highest_key(pool: Pool, start: int, stop: int) -> float:
    highest = broadcast_like(-math.inf, pool.lanes)
    for position in range(start, stop, width_of(pool.lanes)):
        highest = maximum(load_like(pool.keys, position, pool.lanes), highest)
    return reduce_max(highest)


@inlined
def find_key(pool: Pool, start: int, key: float) -> int:
    """The first position from `start` on that holds `key`."""
    for position in range(start, len(pool.keys) - MAX_WIDTH, width_of(pool.lanes)):
        found = bits(load_like(pool.keys, position, pool.lanes) == key)
        if found:
            return position + trailing_zeros(found)
    return start  # Not reached: callers pass a key that they have just found there.


@inlined
def _compact(bounds: Array, pool: Pool, size: int, movers: Array) -> int:
    count = 0
    for position in range(0, size, WIDTH):
        in_play = bits(load(pool.keys, position) >= pool.lowest_key)
        count = list_set_bits(movers, count, position, in_play)
    for i in range(count):
        pool.rows[i], pool.keys[i] = pool.rows[movers[i]], pool.keys[movers[i]]
    _lay_out(bounds, pool, count)
    return count


@step
def _lay_out(bounds: Array, pool: Pool, size: int) -> None:
    store(pool.rows, size, broadcast_like(pool.rows[0], pool.lanes))
    store(pool.keys, size, broadcast_like(math.nan, pool.lanes))
    for position in range(0, size, width_of(pool.lanes)):
        write_block(
            pool.table, position, gather_block(bounds, load_like(pool.rows, position, pool.lanes))
        )
