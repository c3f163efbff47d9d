"""Boxes seen through tiles. Two agree if they overlap, whole or where both tiles can see."""

from typing import NamedTuple

from boxcull._cpu.blocks import Block, gather_block
from boxcull._cpu.compiler import Array, implements, inlined
from boxcull._cpu.lanes import Lanes, bits, maximum, minimum, where
from boxcull._cpu.shapes.boxes import intersection, iou_of
from boxcull._cpu.shapes.protocol import overlap, take_rows


class Views(NamedTuple):
    bounds: Array  # The boxes, with their cut sides carried out to the windows'.
    boxes: Array
    windows: Array

    @property
    def follows_bounds(self) -> bool:
        return False

    def take(self, rows: Array | slice) -> "Views":
        return take_rows(self, rows, *self._fields)


@implements(overlap, Views)
def _agreement(views: Views, a: Block, others: Views, b: Block, wanted: int, floor: float) -> Lanes:
    """Each pair is wanted once, so it is 0 unless `a` is the earlier row."""
    shared = intersection(a, b)
    counts = (shared > 0) & (a.rows < b.rows)
    if bits(counts) & wanted == 0:
        return shared - shared
    a_window, b_window = gather_block(views.windows, a.rows), gather_block(others.windows, b.rows)
    a_seen, b_seen = (
        _within(_within(a, a_window), b_window),
        _within(_within(b, a_window), b_window),
    )
    whole = iou_of(gather_block(views.boxes, a.rows), gather_block(others.boxes, b.rows))
    return where(counts, maximum(iou_of(a_seen, b_seen), maximum(whole, 0)), 0)


@inlined
def _within(box: Block, window: Block) -> Block:
    x1, y1 = maximum(box.x1, window.x1), maximum(box.y1, window.y1)
    x2, y2 = minimum(box.x2, window.x2), minimum(box.y2, window.y2)
    return Block(x1, y1, maximum(x1, x2), maximum(y1, y2), box.rows)
