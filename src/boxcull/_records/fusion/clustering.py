"""The clustering behind weighted box fusion and non-maximum weighted.

A cluster lives at the position of its first box. In a tree, the nodes start out empty and grow to
enclose each cluster wherever it moves, so no match is missed.
"""

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.scratch import FIXED_BYTES
from boxcull._cpu.shapes.boxes import Boxes
from boxcull._cpu.shapes.protocol import overlap
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.blocks import repeat_box, write_box
from boxcull._cpu.simd.vector import bits, lane
from boxcull._cpu.strategies import bvh, neighbours
from boxcull._cpu.strategies.bvh import LEAF, clear, enclose
from boxcull._cpu.strategies.neighbours import Neighbours, block_at, blocks_of, lay_out, runs_near

_LIGHTEST = 1e-200  # Where all the weights are 0, the mean is a plain one.


def cluster(
    boxes: Array, weights: Array, stops: Array, threshold: float, *, moving: bool
) -> tuple[Array, Array]:
    """Each box's seed, and in the seeds' rows the fused boxes.

    The float64 boxes come in groups that end at `stops`, heaviest first. They are measured against
    a cluster's mean if `moving`, and otherwise against its seed.
    """
    count = len(boxes)
    out = np.empty(count, np.int64), boxes.copy(), np.maximum(weights, _LIGHTEST)
    scratch = np.empty(count * bvh.bytes_per_box(8) + FIXED_BYTES, np.uint8)
    rows = np.arange(count, dtype=np.uint32)
    _cluster(Boxes(boxes), rows, stops, threshold, moving, neighbours.TREE_FROM, scratch, *out)
    return out[:2]


@Kernel
def _cluster(
    shapes: Boxes,
    rows: Array,
    stops: Array,
    threshold: float,
    moving: bool,
    tree_from: int,
    scratch: Array,
    seeds: Array,
    fused: Array,
    masses: Array,
) -> None:
    start = 0
    for stop in stops:
        group, _ = lay_out(shapes.bounds, rows[start:stop], tree_from, scratch)
        clear(group.nodes)
        for i in range(len(group.table)):
            group.table[i] = 0  # A box without area matches nothing.
        for row in range(start, stop):
            seed, iou = _best_match(shapes, group, row, row - start, max(threshold, 0.0))
            seed = seeds[row] = start if threshold < 0 else seed  # Even disjoint boxes join.
            if seed != row:
                mass = masses[row] if moving else masses[row] * iou
                masses[seed] += mass
                for side in range(4):
                    move = shapes.bounds[row, side] - fused[seed, side]
                    fused[seed, side] += move * (mass / masses[seed])
            if moving or seed == row:
                position = group.position_of[seed]
                write_box(group.table, position, fused, seed)
                if group.has_tree:
                    enclose(group.nodes, position // LEAF, fused, seed)
        start = stop


@inlined
def _best_match(
    shapes: Boxes, group: Neighbours, row: int, visited: int, threshold: float
) -> tuple[int, float]:
    """The seed of the cluster that overlaps most, the earliest in a tie; or `row` itself."""
    box, seed, most = repeat_box(shapes.bounds, row), row, threshold
    for run in runs_near(group, shapes.bounds, row, threshold):
        for position in blocks_of(group, run, visited):
            overlaps = overlap(shapes, block_at(group, position), shapes, box, 255, threshold)
            close = bits(overlaps > threshold)
            while close:
                index = trailing_zeros(close)
                close &= close - 1
                found, other = lane(overlaps, index), group.rows[position + index]
                if found > most or (found == most and other < seed):
                    seed, most = other, found
    return seed, most
