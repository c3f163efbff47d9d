"""Hard or Soft-NMS with a BVH and a tournament tree: a kept box sweeps only the leaves nearby."""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, step
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._cpu.simd.bits import unsigned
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
        for i in range(first, last):
            leaf = nodes.queue[unsigned(i)] - nodes.first_leaf
            if names[unsigned(leaves + leaf)] != _EMPTY:
                start = leaf * LEAF
                best = decay_run(rule, shapes, pool, start, min(start + LEAF, size), row)
                _enter(tree, pool, leaf, best)
    return picks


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
