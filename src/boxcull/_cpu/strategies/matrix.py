"""Matrix NMS without the matrix: each box, best first, meets the better boxes that it overlaps.

A box's key in the pool is its greatest overlap with a better box, which excuses that much of the
decay that it causes. Until its turn comes, its key is NaN.
"""

import math

import numpy as np

from boxcull._cpu.bitwise import unsigned
from boxcull._cpu.blocks import read_block, repeat_box
from boxcull._cpu.compiler import Array, inlined, step
from boxcull._cpu.lanes import WIDTH, bits, greatest, load, maximum, spread, where, widen
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._cpu.sort import sort_rows
from boxcull._cpu.strategies.nodes import LEAF, build, find_leaves
from boxcull._cpu.strategies.sweep import Job, Pool, fill_pool
from boxcull._rules import Matrix


@step
def matrix(
    rule: Matrix, shapes: Shapes, rows: Array, job: Job, index_from: int, scratch: Array
) -> int:
    """Move the rows that stay above the floor to the front, and return their count."""
    size, bounds, indexed = len(rows), shapes.bounds, len(rows) >= index_from
    sort_rows(rows, job.scores, scratch)
    placed, scratch = carve(scratch, size, np.uint32)
    for i in range(size):
        placed[i] = rows[i]
    nodes, scratch = build(bounds, placed[: size * indexed], scratch)
    position_of, scratch = carve(scratch, len(bounds), np.uint32)
    pool = fill_pool(rule, bounds, placed, job, scratch)
    for position in range(size):
        position_of[placed[position]], pool.keys[position] = position, math.nan

    kept = 0
    for i in range(size):
        row = rows[i]
        first, last = find_leaves(nodes, bounds, row, 0.0) if indexed else (0, 1)
        most = harm = 0.0
        for run in range(first, last):
            start = (nodes.queue[unsigned(run)] - nodes.first_leaf) * LEAF if indexed else 0
            stop = min(start + LEAF, size) if indexed else i
            run_most, run_harm = _meet_betters(rule, shapes, pool, start, stop, row)
            most, harm = max(most, run_most), max(harm, run_harm)
        pool.keys[position_of[row]] = most
        factor = 1 - harm if rule.linear else math.exp(-harm * rule.steepness)
        score = job.final_keys[row] = job.scores[row] * factor
        rows[unsigned(kept)] = row
        kept += score >= job.lowest
    return kept


@inlined
def _meet_betters(
    rule: Matrix, shapes: Shapes, pool: Pool, start: int, stop: int, row: int
) -> tuple[float, float]:
    """The greatest overlap with the visited boxes of a run, and the greatest harm that one does."""
    box = repeat_box(shapes.bounds, row)
    most = harm = spread(0.0)
    for position in range(start, stop, WIDTH):
        block = read_block(pool.table, position, load(pool.rows, position))
        excused = load(pool.keys, position)
        visited = excused == excused
        overlaps = widen(maximum(overlap(shapes, block, shapes, box, bits(visited), 0.0), 0))
        most = maximum(where(visited, overlaps, 0), most)
        if rule.linear:  # An exact duplicate of a better box gives 0 / 0 or less: no harm.
            harm = maximum((overlaps - excused) / (1 - excused), harm)
        else:
            harm = maximum(overlaps * overlaps - excused * excused, harm)
    return greatest(most), greatest(harm)
