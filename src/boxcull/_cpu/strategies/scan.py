"""Hard NMS by brute force: eight candidates at a time meet every box kept so far."""

from boxcull._cpu.bitwise import trailing_zeros, unsigned
from boxcull._cpu.blocks import gather_block, repeat_box
from boxcull._cpu.compiler import Array, step
from boxcull._cpu.lanes import WIDTH, bits, load_or_zero
from boxcull._cpu.shapes.protocol import Shapes, overlap


@step
def scan(
    shapes: Shapes, rows: Array, threshold: float, limit: int, give_up: int
) -> tuple[int, int]:
    """Visit `rows` in order and move the survivors to the front, until `limit` or more survive.

    Returns their count, and 0. Once `give_up` have survived, and as many rows wait, an index would
    be quicker: then it closes the gap behind the survivors and returns how many rows that leaves.
    """
    if threshold >= 1:
        return len(rows), 0
    bounds = shapes.bounds
    kept = 0
    for start in range(0, len(rows), WIDTH):
        if kept >= limit:
            break
        unvisited = len(rows) - start
        if min(kept, unvisited) >= give_up:
            for i in range(unvisited):
                rows[unsigned(kept + i)] = rows[unsigned(start + i)]
            return kept, kept + unvisited

        block = gather_block(bounds, load_or_zero(rows, start))
        alive = (1 << min(unvisited, WIDTH)) - 1
        for k in range(kept):
            box = repeat_box(bounds, rows[k])
            alive &= ~bits(overlap(shapes, box, shapes, block, alive, threshold) > threshold)

        # Now the block's own boxes meet. No branch waits for a verdict, so the processor can work
        # on several of them at once.
        waiting = alive
        while waiting:
            index = trailing_zeros(waiting)
            waiting &= waiting - 1
            row = rows[unsigned(kept)] = rows[unsigned(start + index)]
            survives = alive >> index & 1
            kept += survives
            at_risk = waiting & alive & -survives
            overlaps = overlap(shapes, repeat_box(bounds, row), shapes, block, at_risk, threshold)
            alive &= ~(bits(overlaps > threshold) & at_risk)
    return kept, 0
