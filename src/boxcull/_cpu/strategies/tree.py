"""Any rule, through a tree of bounds: a pick sweeps only the leaves that it can affect.

The tree is implicit. Node 1 is the root, node k has the children 8k to 8k + 7, and leaf i is the
run of the pool that starts at i * LEAF.
"""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.bitwise import trailing_zeros, unsigned
from boxcull._cpu.blocks import repeat_box
from boxcull._cpu.compiler import Array, inlined, step
from boxcull._cpu.lanes import WIDTH, bits, greatest, load, maximum, minimum
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._cpu.sort import falling_key, sort_rows
from boxcull._cpu.strategies.sweep import Job, Pool, decay_run, fill_pool, find_best, pick
from boxcull._rules import Rule

LEAF = 32
_FIELDS = 7  # The greatest -x1, -y1, x2, y2, width, height and -area below a node.
_VOTERS = 16


class Nodes(NamedTuple):
    extents: Array  # (parents, _FIELDS, 8): what lies below each child.
    first_leaf: int
    queue: Array


@step
def tree(
    rule: Rule, shapes: Shapes, rows: Array, job: Job, least_iou: float, scratch: Array
) -> int:
    """Write the picks to the front of `rows`, and return their count.

    Only boxes whose bounds have an IoU above `least_iou` affect each other.
    """
    nodes, scratch = build(shapes.bounds, rows, scratch)
    leaves = (len(rows) + LEAF - 1) // LEAF
    stops, scratch = carve(scratch, leaves, np.uint32)
    keys, scratch = carve(scratch, 2 * leaves, np.float64)
    names, scratch = carve(scratch, 2 * leaves, np.int64)
    bracket = Bracket(keys, names)
    pool = fill_pool(rule, shapes.bounds, rows, job, scratch)
    return _pick_all(rule, shapes, rows, job, least_iou, nodes, pool, stops, bracket)


class Bracket(NamedTuple):
    """A knockout of the leaves' best boxes. Entry k holds the winner of 2k and 2k + 1."""

    keys: Array
    names: Array  # The row in the high half, to break ties; the position in the low half.


_NOBODY = (1 << 63) - 1


@step
def _pick_all(
    rule: Rule,
    shapes: Shapes,
    rows: Array,
    job: Job,
    least_iou: float,
    nodes: Nodes,
    pool: Pool,
    stops: Array,
    bracket: Bracket,
) -> int:
    for entry in range(len(bracket.keys)):
        bracket.keys[entry], bracket.names[entry] = -math.inf, _NOBODY
    for leaf in range(len(stops)):
        stops[leaf] = min(leaf * LEAF + LEAF, len(rows))
        _replay(bracket, pool, stops, leaf)

    picks = 0
    while picks < job.limit and bracket.names[1] != _NOBODY:
        position = bracket.names[1] & 0xFFFF_FFFF
        home = position // LEAF
        row = rows[picks] = pick(rule, shapes.bounds, job, pool, position, stops[home])
        picks += 1
        stops[home] -= 1
        first, last = find_leaves(nodes, shapes.bounds, row, least_iou)
        home_seen = False
        for i in range(first, last):
            leaf = nodes.queue[i] - nodes.first_leaf
            stops[leaf] = decay_run(rule, shapes, pool, leaf * LEAF, stops[leaf], row)
            home_seen |= leaf == home
        for i in range(first, last):
            _replay(bracket, pool, stops, nodes.queue[i] - nodes.first_leaf)
        if not home_seen:
            _replay(bracket, pool, stops, home)
    return picks


@step
def _replay(bracket: Bracket, pool: Pool, stops: Array, leaf: int) -> None:
    """Enter a leaf's best box, and play its matches again as far as their results change."""
    best = find_best(pool, leaf * LEAF, stops[leaf])
    key, name = -math.inf, _NOBODY
    if best >= 0:
        key, name = pool.keys[best], int(np.int64(pool.rows[best])) << 32 | best
    entry = unsigned(len(stops) + leaf)
    while bracket.keys[entry] != key or bracket.names[entry] != name:
        bracket.keys[entry], bracket.names[entry] = key, name
        if entry == 1:
            return
        rival = unsigned(entry ^ 1)
        rival_key, rival_name = bracket.keys[rival], bracket.names[rival]
        loses = (rival_key > key) | ((rival_key == key) & (rival_name < name))
        key, name = max(key, rival_key), name ^ (name ^ rival_name) & -np.int64(loses)
        entry = unsigned(entry >> 1)


@step
def build(bounds: Array, rows: Array, scratch: Array) -> tuple[Nodes, Array]:
    """Order `rows` so that like boxes share a leaf, and measure what lies below each node."""
    first_leaf = WIDTH
    while first_leaf * LEAF < len(rows):
        first_leaf *= WIDTH
    keys, rest = carve(scratch, len(bounds), np.int64)
    span = first_leaf * LEAF
    while span > LEAF:
        for start in range(0, len(rows), span):
            below = rows[start : start + span]
            _key_on_best_axis(bounds, below, keys)
            sort_rows(below, keys, rest)
        span //= WIDTH
    extents, scratch = carve(scratch, first_leaf // 4 * _FIELDS * WIDTH, bounds.dtype)
    queue, scratch = carve(scratch, 2 * first_leaf, np.uint32)
    _measure(bounds, rows, extents, first_leaf)
    return Nodes(extents, first_leaf, queue), scratch


@step
def _key_on_best_axis(bounds: Array, rows: Array, keys: Array) -> None:
    """Key the rows on x, y, width or height: whichever sets most sampled pairs furthest apart.

    Distance is measured in box sizes and pairs only vote, so neither scale nor outliers mislead.
    """
    votes = 0  # A byte for each axis.
    for voter in range(1, _VOTERS + 1):
        a, b = rows[voter * 2_654_435_761 % len(rows)], rows[voter * voter * 40_503 % len(rows)]
        widest, choice = 0.0, 0
        for axis in range(2):
            side_a = bounds[a, axis + 2] - bounds[a, axis]
            side_b = bounds[b, axis + 2] - bounds[b, axis]
            shift = abs(bounds[a, axis] - bounds[b, axis]) / max(side_a, side_b)
            growth = abs(side_a - side_b) / min(side_a, side_b)
            if shift > widest:
                widest, choice = shift, axis
            if growth > widest:
                widest, choice = growth, axis + 2
        votes += 1 << 8 * choice
    best = 0
    for choice in range(1, 4):
        if votes >> 8 * choice & 255 > votes >> 8 * best & 255:
            best = choice
    for i in range(len(rows)):
        row = rows[i]
        low, high = bounds[row, best & 1], bounds[row, 2 + (best & 1)]
        keys[row] = falling_key(high + low if best < 2 else high - low)


@step
def _measure(bounds: Array, rows: Array, extents: Array, first_leaf: int) -> None:
    for i in range(len(extents)):
        extents[i] = -math.inf
    for i in range(len(rows)):
        row = rows[i]
        x1, y1, x2, y2 = bounds[row, 0], bounds[row, 1], bounds[row, 2], bounds[row, 3]
        fields = (-x1, -y1, x2, y2, x2 - x1, y2 - y1, -(x2 - x1) * (y2 - y1))
        for field in range(_FIELDS):
            at = _slot(first_leaf + i // LEAF, field)
            extents[at] = max(extents[at], fields[field])
    for node in range(first_leaf // 4 - 1, WIDTH - 1, -1):
        for field in range(_FIELDS):
            extents[_slot(node, field)] = greatest(load(extents, _slot(node * WIDTH, field)))


@inlined
def _slot(node: int, field: int) -> np.uint64:
    return np.uint64(((node >> 3) * _FIELDS + field) * WIDTH + (node & WIDTH - 1))


@inlined
def find_leaves(nodes: Nodes, bounds: Array, row: int, least_iou: float) -> tuple[int, int]:
    """The part of `nodes.queue` that lists the leaves which a box may affect.

    The bound takes the same rounded steps as IoU on values no smaller, so it is never too low.
    """
    extents, queue = nodes.extents, nodes.queue
    box = repeat_box(bounds, row)
    area = (box.x2 - box.x1) * (box.y2 - box.y1)
    queue[0] = 1
    head, tail = 0, 1
    while head < tail and queue[head] < nodes.first_leaf:
        child = queue[head] * WIDTH
        head += 1
        at = child * _FIELDS
        width = minimum(load(extents, at + 2 * WIDTH), box.x2) + minimum(
            load(extents, at), 0 - box.x1
        )
        height = minimum(load(extents, at + 3 * WIDTH), box.y2) + minimum(
            load(extents, at + WIDTH), 0 - box.y1
        )
        width = minimum(width, load(extents, at + 4 * WIDTH))
        height = minimum(height, load(extents, at + 5 * WIDTH))
        needed = maximum(0 - load(extents, at + 6 * WIDTH), area) * (least_iou * 0.9999)
        reached = bits((minimum(width, height) > 0) & (width * height >= needed))
        while reached:
            queue[tail] = child + trailing_zeros(reached)
            tail += 1
            reached &= reached - 1
    return head, tail
