"""Hard NMS by brute force: a vector of candidates at a time is compared with every kept box."""

import math

from boxcull._cpu.jit import Array, inlined, step
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.boxes import area_of, intersection, is_plain
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._cpu.simd.bits import trailing_zeros, unsigned
from boxcull._cpu.simd.blocks import Block, gather_block, repeat_box_like
from boxcull._cpu.simd.memory import load_or_last
from boxcull._cpu.simd.vector import bits, broadcast_like, lane, maximum, minimum, width_of
from boxcull._cpu.width import lanes_for


@step
def scan(
    shapes: Shapes, rows: Array, threshold: float, limit: int, give_up: int, scratch: Array
) -> tuple[int, int]:
    """Visit `rows` in order and move the survivors to the front, until `limit` or more survive.

    Returns their count, and 0. Once `give_up` have survived, and as many rows wait, an index would
    be quicker: then it closes the gap behind the survivors and returns how many rows that leaves.
    """
    if threshold >= 1 or len(rows) == 1:
        return len(rows), 0
    bounds, share = shapes.bounds, threshold / (1 + threshold)
    shares, _ = carve(scratch, len(rows), bounds.dtype)
    kept, lanes = 0, lanes_for(shapes)
    for start in range(0, len(rows), width_of(lanes)):
        if kept >= limit:
            break
        unvisited = len(rows) - start
        if minimum(kept, unvisited) >= give_up:
            for i in range(unvisited):
                rows[unsigned(kept + i)] = rows[unsigned(start + i)]
            return kept, kept + unvisited

        block = gather_block(bounds, load_or_last(rows, start, lanes))
        alive = unsure = (1 << minimum(unvisited, width_of(lanes))) - 1
        if is_plain(shapes):
            dropped, spared = _screen(bounds, rows[:kept], shares, block, share)
            alive, unsure = alive & ~dropped, alive & ~(dropped | spared)
        if unsure:
            for k in range(kept):
                box = repeat_box_like(bounds, rows[k], lanes)
                alive &= ~bits(overlap(shapes, box, shapes, block, alive, threshold) > threshold)

        # Then the block's boxes are compared with each other. It is branch-free, so the processor
        # can work on several at once.
        waiting = alive
        while waiting:
            index = trailing_zeros(waiting)
            waiting &= waiting - 1
            row = rows[unsigned(kept)] = rows[unsigned(start + index)]
            box = repeat_box_like(bounds, row, lanes)
            shares[unsigned(kept)] = lane(area_of(box) * share, 0)
            survives = alive >> index & 1
            kept += survives
            at_risk = waiting & alive & -survives
            overlaps = overlap(shapes, box, shapes, block, at_risk, threshold)
            alive &= ~(bits(overlaps > threshold) & at_risk)
    return kept, 0


@inlined
def _screen(
    bounds: Array, kept: Array, shares: Array, block: Block, share: float
) -> tuple[int, int]:
    """The lanes that plain IoU surely suppresses, and those that it surely spares.

    IoU > t means that the intersection is more than t / (1 + t) of the two areas together, which
    takes no division. Rounding moves that test by far less than the slack; closer calls are left
    to the exact one.
    """
    most = broadcast_like(bounds.dtype.type(-math.inf), block.rows)
    for k in range(len(kept)):
        most = maximum(
            intersection(repeat_box_like(bounds, kept[k], block.rows), block) - shares[k], most
        )
    area = area_of(block)
    excess, slack = most - area * share, area * 1e-5 + 1e-30
    return bits(excess > slack), bits(excess + slack < 0)
