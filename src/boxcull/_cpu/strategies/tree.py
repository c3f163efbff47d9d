"""Hard or Soft-NMS through a tree of bounds: a pick sweeps only the leaves that it can affect."""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.bitwise import unsigned
from boxcull._cpu.compiler import Array, step
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._cpu.strategies.nodes import LEAF, build, find_leaves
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

_NOBODY = (1 << 63) - 1


class _Bracket(NamedTuple):
    """A knockout of the leaves' best boxes. Entry k holds the winner of 2k and 2k + 1."""

    keys: Array
    names: Array  # The row in the high half, to break ties; the position in the low half.


@step
def tree(
    rule: Rule, shapes: Shapes, rows: Array, job: Job, least_iou: float, scratch: Array
) -> int:
    """Write the picks to the front of `rows`, and return their count.

    Only boxes whose bounds have an IoU above `least_iou` affect each other.
    """
    size, leaves = len(rows), (len(rows) + LEAF - 1) // LEAF
    nodes, scratch = build(shapes.bounds, rows, scratch)
    keys, scratch = carve(scratch, 2 * leaves, np.float64)
    names, scratch = carve(scratch, 2 * leaves, np.int64)
    bracket = _Bracket(keys, names)
    pool = fill_pool(rule, shapes.bounds, rows, job, scratch)
    for entry in range(2 * leaves):
        keys[entry], names[entry] = -math.inf, _NOBODY
    for leaf in range(leaves):
        start = leaf * LEAF
        _enter(bracket, pool, leaf, highest_key(pool, start, min(start + LEAF, size)))

    picks = 0
    while picks < job.limit and names[1] != _NOBODY:
        position = names[1] & 0xFFFF_FFFF
        row = rows[picks] = pick(job, pool, position)
        picks += 1
        first, last = find_leaves(nodes, shapes.bounds, row, least_iou)
        if first == last:  # A box without area reaches no leaf, yet its own has lost it.
            nodes.queue[unsigned(last)] = nodes.first_leaf + position // LEAF
            last += 1
        for i in range(first, last):
            leaf = nodes.queue[unsigned(i)] - nodes.first_leaf
            if names[unsigned(leaves + leaf)] != _NOBODY:
                start = leaf * LEAF
                best = decay_run(rule, shapes, pool, start, min(start + LEAF, size), row)
                _enter(bracket, pool, leaf, best)
    return picks


@step
def _enter(bracket: _Bracket, pool: Pool, leaf: int, key: float) -> None:
    """Enter a leaf's best box, and play its matches again as far as their results change."""
    name = _NOBODY
    if key >= pool.lowest_key:
        position = find_key(pool, leaf * LEAF, key)
        name = int(np.int64(pool.rows[unsigned(position)])) << 32 | position
    else:
        key = -math.inf
    entry = unsigned(len(bracket.keys) // 2 + leaf)
    while bracket.keys[entry] != key or bracket.names[entry] != name:
        bracket.keys[entry], bracket.names[entry] = key, name
        if entry == 1:
            return
        rival = unsigned(entry ^ 1)
        rival_key, rival_name = bracket.keys[rival], bracket.names[rival]
        # In arithmetic, as the processor cannot guess who wins.
        loses = (rival_key > key) | ((rival_key == key) & (rival_name < name))
        key, name = max(key, rival_key), name ^ (name ^ rival_name) & -np.int64(loses)
        entry = unsigned(entry >> 1)
