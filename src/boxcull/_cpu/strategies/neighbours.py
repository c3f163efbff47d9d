"""A group of boxes laid out for asking, box by box, which others it may overlap.

The answer is a list of runs of positions: the leaves of a tree or, in a small group, just one.
"""

from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, inlined, step
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes, extents_of
from boxcull._cpu.simd.bits import unsigned
from boxcull._cpu.simd.blocks import Block, gather_block, read_block, write_block
from boxcull._cpu.simd.memory import load, store
from boxcull._cpu.simd.vector import WIDTH
from boxcull._cpu.strategies.bvh import LEAF, Nodes, build, find_leaves

TREE_FROM = 512  # The size of group from which a tree pays.


class Neighbours(NamedTuple):
    table: Array
    rows: Array  # By position. Without a tree they keep their order.
    position_of: Array  # By row.
    size: int
    has_tree: bool
    nodes: Nodes


@step
def lay_out(
    shapes: Shapes | Array, rows: Array, tree_from: int, scratch: Array
) -> tuple[Neighbours, Array]:
    """Also returns the rest of `scratch`."""
    bounds, _, _ = extents_of(shapes)
    size, has_tree = len(rows), len(rows) >= tree_from
    placed, scratch = carve(scratch, size + WIDTH, np.uint32)
    for i in range(size):
        placed[i] = rows[i]
    store(placed, size, rows[0])
    nodes, scratch = build(shapes, placed[: size if has_tree else 0], scratch)
    position_of, scratch = carve(scratch, len(bounds), np.uint32)
    table, scratch = carve(scratch, 4 * (size + WIDTH), bounds.dtype)
    for position in range(size):
        position_of[placed[position]] = position
    for position in range(0, size, WIDTH):
        write_block(table, position, gather_block(bounds, load(placed, position)))
    return Neighbours(table, placed, position_of, size, has_tree, nodes), scratch


@inlined
def runs_near(group: Neighbours, bounds: Array, row: int, least_iou: float) -> range:
    """Good until the next call."""
    first, last = find_leaves(group.nodes, bounds, row, least_iou) if group.has_tree else (0, 1)
    return range(first, last)


@inlined
def blocks_of(group: Neighbours, run: int, enough: int) -> range:
    """Where a run's blocks start. Without a tree, the first `enough` boxes will do."""
    if not group.has_tree:
        return range(0, enough, WIDTH)
    start = (group.nodes.queue[unsigned(run)] - group.nodes.first_leaf) * LEAF
    return range(start, min(start + LEAF, group.size), WIDTH)


@inlined
def block_at(group: Neighbours, position: int) -> Block:
    return read_block(group.table, position, load(group.rows, position))
