"""Matrix NMS without the matrix: each box, best first, meets the better boxes that it overlaps."""

import math

import numpy as np

from boxcull._cpu.bitwise import unsigned
from boxcull._cpu.blocks import repeat_box
from boxcull._cpu.compiler import Array, step
from boxcull._cpu.lanes import WIDTH, bits, greatest, maximum, spread, where, widen
from boxcull._cpu.loads import load
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._cpu.sort import sort_rows
from boxcull._cpu.strategies.neighbours import block_at, blocks_of, lay_out, runs_near
from boxcull._cpu.strategies.sweep import Job
from boxcull._rules import Matrix


@step
def matrix(
    rule: Matrix, shapes: Shapes, rows: Array, job: Job, tree_from: int, scratch: Array
) -> int:
    """Move the rows that stay above the floor to the front, and return their count."""
    sort_rows(rows, job.scores, scratch)
    group, scratch = lay_out(shapes.bounds, rows, tree_from, scratch)
    # A box's greatest overlap with a better one excuses that much of the harm that it does. Until
    # its turn comes, it is NaN.
    excuses, _ = carve(scratch, len(rows) + WIDTH, np.float64)
    for position in range(len(excuses)):
        excuses[position] = math.nan

    kept = 0
    for i in range(len(rows)):
        row = rows[i]
        box = repeat_box(shapes.bounds, row)
        most = harm = spread(0.0)
        for run in runs_near(group, shapes.bounds, row, 0.0):
            for position in blocks_of(group, run, i):
                excuse, block = load(excuses, position), block_at(group, position)
                is_better = excuse == excuse
                found = widen(maximum(overlap(shapes, block, shapes, box, bits(is_better), 0.0), 0))
                most = maximum(where(is_better, found, 0), most)
                if rule.linear:  # An exact duplicate of a better box gives 0 / 0 or less: no harm.
                    harm = maximum((found - excuse) / (1 - excuse), harm)
                else:
                    harm = maximum(found * found - excuse * excuse, harm)
        excuses[group.position_of[row]], worst = greatest(most), greatest(harm)
        factor = 1 - worst if rule.linear else math.exp(-worst * rule.steepness)
        score = job.final_keys[row] = job.scores[row] * factor
        rows[unsigned(kept)] = row
        kept += score >= job.lowest
    return kept
