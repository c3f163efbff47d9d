"""Hard NMS on one part of a scene, which says only what the other parts cannot change.

A box is *kept* for certain if it is not exposed and all its better rivals are dropped for certain.
It is *dropped* for certain if such a box suppresses it. Any other box stays *open*.

The open boxes of all the parts are a smaller problem of the same kind, because a box that must
still be suppressed has its suppressor among them. To keep that true, a kept box stays open if it
suppresses a visitor, whose own part may not know of it.
"""

import numpy as np

from boxcull._cpu.engine import prepare
from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.pairs import Search, list_neighbours, new_search
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._cpu.strategies.neighbours import lay_out
from boxcull._rules import Hard
from boxcull._shapes import FORMATS

# The marks on a copy of a box.
EXPOSED = 1  # A better rival may be missing from this part.
VISITOR = 2  # Another part reports on this box.

OPEN, KEPT, DROPPED = range(3)


def judge(
    corners: Array, stops: Array, marks: Array, threshold: float, metric: int
) -> Array | None:
    """Each box's verdict, or None if one is bad. Groups end at `stops`, and are best box first."""
    count, shapes = len(corners), FORMATS["xyxy"].to_shapes(corners, metric)
    # Equal scores leave the order as it is. One thread: Dask has given the other cores their work.
    alike = np.zeros(count, corners.dtype)
    engine, _ = prepare(Hard(threshold), shapes, alike)
    result = engine(shapes, alike, None, stops, 0.0, count)
    if result is None:
        return None
    survives = np.zeros(count, bool)
    survives[result[0]] = True

    # Nothing suppresses a box without area, nor any box at a threshold of 1.
    exposed = (marks & EXPOSED > 0) & (threshold < 1)
    exposed[exposed] = (corners[exposed, :2] < corners[exposed, 2:]).all(axis=1)
    if not exposed.any():
        return np.where(survives, KEPT, DROPPED).astype(np.uint8)

    verdicts = np.full(count, OPEN, np.uint8)
    search = new_search(shapes, threshold)
    _confirm(shapes, search, stops, survives & ~exposed, marks & VISITOR, verdicts)
    return verdicts


@Kernel
def _confirm(
    shapes: Shapes, search: Search, stops: Array, hopeful: Array, visits: Array, verdicts: Array
) -> None:
    """Only boxes that survive here can be kept for certain, so no others ask for their rivals."""
    start = 0
    for stop in stops:
        rows, start = search.rows[start:stop], stop
        group, _ = lay_out(shapes.bounds, rows, search.tree_from, search.scratch)
        for row in rows:
            if hopeful[row]:
                count = list_neighbours(shapes, search, group, row)
                _decide(row, search.neighbours[:count], visits, verdicts)


@inlined
def _decide(row: int, rivals: Array, visits: Array, verdicts: Array) -> None:
    for rival in rivals:
        if rival < row and verdicts[rival] != DROPPED:
            return
    verdicts[row] = KEPT
    for rival in rivals:
        if verdicts[rival] != DROPPED and visits[rival]:
            verdicts[row] = OPEN
        verdicts[rival] = DROPPED
