"""Hard or Soft-NMS with a BVH and a tournament tree: a kept box sweeps only the leaves nearby."""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, inlined, step
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.boxes import extents_shared, is_plain
from boxcull._cpu.shapes.protocol import Shapes, prefetch_shape
from boxcull._cpu.simd.bits import trailing_zeros, unsigned
from boxcull._cpu.simd.blocks import read_block, repeat_box_like
from boxcull._cpu.simd.memory import prefetch
from boxcull._cpu.simd.vector import bits, minimum, width_of
from boxcull._cpu.strategies.bvh import LEAF, build, find_leaves
from boxcull._cpu.strategies.sweep import (
    Job,
    Pool,
    decay_run,
    fill_pool,
    find_key,
    highest_key,
    pick,
)
from boxcull._rules import Rule

_CACHED = 30_000  # So many shapes may stay in the processor's cache.
_EMPTY = (1 << 63) - 1


class _TournamentTree(NamedTuple):
    """A tournament tree over the best box of each leaf. Entry k holds the better of 2k and 2k+1."""

    keys: Array
    names: Array  # The row in the high half, to break ties; the position in the low half.


@step
def tournament(
    rule: Rule, shapes: Shapes, rows: Array, job: Job, least_iou: float, scratch: Array
) -> int:
    """Write the picks to the front of `rows`, and return their count.

    Only boxes whose bounds have an IoU above `least_iou` affect each other.
    """
    size, leaves = len(rows), (len(rows) + LEAF - 1) // LEAF
    nodes, scratch = build(shapes, rows, scratch)
    keys, scratch = carve(scratch, 2 * leaves, np.float64)
    names, scratch = carve(scratch, 2 * leaves, np.int64)
    tree = _TournamentTree(keys, names)
    pool = fill_pool(rule, shapes, rows, job, scratch)
    for entry in range(2 * leaves):
        keys[entry], names[entry] = -math.inf, _EMPTY
    for leaf in range(leaves):
        start = leaf * LEAF
        _enter(tree, pool, leaf, highest_key(pool, start, min(start + LEAF, size)))

    picks = 0
    while picks < job.limit and names[1] != _EMPTY:
        position = names[1] & 0xFFFF_FFFF
        row = rows[picks] = pick(job, pool, position)
        picks += 1
        first, last = find_leaves(nodes, shapes.bounds, row, least_iou)
        if first == last:  # A box without area reaches no leaf, yet its own has lost it.
            nodes.queue[unsigned(last)] = nodes.first_leaf + position // LEAF
            last += 1
        for i in range(first, last if size > _CACHED and not is_plain(shapes) else first):
            start = (nodes.queue[unsigned(i)] - nodes.first_leaf) * LEAF
            _prefetch_near(shapes, pool, start, min(start + LEAF, size), row)
        for i in range(first, last):
            leaf = nodes.queue[unsigned(i)] - nodes.first_leaf
            if names[unsigned(leaves + leaf)] != _EMPTY:
                start = leaf * LEAF
                best = decay_run(rule, shapes, pool, start, min(start + LEAF, size), row)
                _enter(tree, pool, leaf, best)
    return picks


@inlined
def _prefetch_near(shapes: Shapes, pool: Pool, start: int, stop: int, row: int) -> None:
    """Ask for all the shapes that a pick meets at once, so that their cache misses overlap."""
    box = repeat_box_like(shapes.bounds, row, pool.lanes)
    for position in range(start, stop, width_of(pool.lanes)):
        prefetch(pool.keys, position)
        width, height = extents_shared(box, read_block(pool.table, position, pool.lanes))
        meeting = bits(minimum(width, height) > 0)
        while meeting:
            prefetch_shape(shapes, pool.rows[unsigned(position + trailing_zeros(meeting))])
            meeting &= meeting - 1


@step
def _enter(tree: _TournamentTree, pool: Pool, leaf: int, key: float) -> None:
    """Enter a leaf's best box, and update its ancestors until one does not change."""
    name = _EMPTY
    if key >= pool.lowest_key:
        position = find_key(pool, leaf * LEAF, key)
        name = int(np.int64(pool.rows[unsigned(position)])) << 32 | position
    else:
        key = -math.inf
    entry = unsigned(len(tree.keys) // 2 + leaf)
    while tree.keys[entry] != key or tree.names[entry] != name:
        tree.keys[entry], tree.names[entry] = key, name
        if entry == 1:
            return
        sibling = unsigned(entry ^ 1)
        sibling_key, sibling_name = tree.keys[sibling], tree.names[sibling]
        # Branch-free, since the winner is unpredictable.
        loses = (sibling_key > key) | ((sibling_key == key) & (sibling_name < name))
        key, name = max(key, sibling_key), name ^ (name ^ sibling_name) & -np.int64(loses)
        entry = unsigned(entry >> 1)
