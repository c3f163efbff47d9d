"""Matrix NMS without the matrix: each box, best first, meets the better boxes that it overlaps."""

import math

import numpy as np

from boxcull._cpu.jit import Array, step
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._cpu.simd.bits import unsigned
from boxcull._cpu.simd.blocks import repeat_box
from boxcull._cpu.simd.memory import load
from boxcull._cpu.simd.vector import WIDTH, bits, broadcast, maximum, reduce_max, where, widen
from boxcull._cpu.sort import sort_rows
from boxcull._cpu.strategies.neighbours import block_at, blocks_of, lay_out, runs_near
from boxcull._cpu.strategies.sweep import Job
from boxcull._rules import Matrix


@step
def matrix(
    rule: Matrix, shapes: Shapes, rows: Array, job: Job, tree_from: int, scratch: Array
) -> int:
    """Move the rows that stay above the score threshold to the front, and return their count."""
    sort_rows(rows, job.scores, scratch)
    group, scratch = lay_out(shapes, rows, tree_from, scratch)
    # The compensation IoU: a box's greatest overlap with a better one. NaN until its turn comes.
    compensations, _ = carve(scratch, len(rows) + WIDTH, np.float64)
    for position in range(len(compensations)):
        compensations[position] = math.nan

    kept = 0
    for i in range(len(rows)):
        row = rows[i]
        box = repeat_box(shapes.bounds, row)
        most = penalty = broadcast(0.0)
        for run in runs_near(group, shapes.bounds, row, 0.0):
            for position in blocks_of(group, run, i):
                compensation, block = load(compensations, position), block_at(group, position)
                is_better = compensation == compensation
                found = widen(maximum(overlap(shapes, block, shapes, box, bits(is_better), 0.0), 0))
                most = maximum(where(is_better, found, 0), most)
                if (
                    rule.linear
                ):  # An exact duplicate of a better box gives 0 / 0 or less: no penalty.
                    penalty = maximum((found - compensation) / (1 - compensation), penalty)
                else:
                    penalty = maximum(found * found - compensation * compensation, penalty)
        compensations[group.position_of[row]], worst = reduce_max(most), reduce_max(penalty)
        factor = 1 - worst if rule.linear else math.exp(-worst * rule.steepness)
        score = job.final_keys[row] = job.scores[row] * factor
        rows[unsigned(kept)] = row
        kept += score >= job.lowest
    return kept
