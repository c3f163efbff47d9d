"""A bounding volume hierarchy (BVH), which finds the boxes that one box may affect.

It is implicit: node 1 is the root, node k has the children 8k to 8k + 7, and leaf i holds the boxes
from position i * LEAF on. Solid shapes are also split and enclosed along their third axis.
"""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, inlined, step
from boxcull._cpu.scratch import carve
from boxcull._cpu.shapes.boxes import area_of
from boxcull._cpu.shapes.protocol import Shapes, extents_of
from boxcull._cpu.simd.bits import list_set_bits, unsigned
from boxcull._cpu.simd.blocks import repeat_box
from boxcull._cpu.simd.memory import load
from boxcull._cpu.simd.vector import WIDTH, bits, maximum, minimum, reduce_max
from boxcull._cpu.sort import sort_rows
from boxcull._rounding_margins import INDEX

LEAF = 32
_FIELDS = 9  # The greatest -x1, -y1, x2, y2, width, height, -area, -z1 and z2 below a node.
_VOTERS = 16


class Nodes(NamedTuple):
    extents: Array  # Flat; by parent, then field, then child.
    depths: Array  # Empty for flat shapes.
    first_leaf: int
    queue: Array


def bytes_per_box(itemsize: int) -> int:
    """The scratch for a tree and what is laid out beside it, which is more than building it takes.

    Just past a power of eight, the nodes take 4.5 coordinates and 2 bytes per box. The table takes
    4 coordinates, and a pool or a `Neighbours` up to 14 bytes.
    """
    return 16 + 9 * itemsize


@inlined
def build(shapes: Shapes | Array, rows: Array, scratch: Array) -> tuple[Nodes, Array]:
    """Deal `rows` into leaves of like boxes, keeping their order within each leaf.

    Returns the tree and the rest of `scratch`.
    """
    bounds, depths, is_solid = extents_of(shapes)
    return _build(bounds, depths[: len(depths) * is_solid], rows, scratch)


@step
def _build(bounds: Array, depths: Array, rows: Array, scratch: Array) -> tuple[Nodes, Array]:
    size, first_leaf = len(rows), WIDTH
    while first_leaf * LEAF < size:
        first_leaf *= WIDTH
    keys, rest = carve(scratch, len(bounds), bounds.dtype)
    given, rest = carve(rest, size, np.uint32)
    for i in range(size):
        given[i] = rows[i]
    span = first_leaf * LEAF
    while span > LEAF:
        for start in range(0, size, span):
            below = rows[start : start + span]
            _key_on_best_axis(bounds, depths, below, keys)
            sort_rows(below, keys, rest)
        span //= WIDTH

    leaf_of, rest = carve(rest, len(bounds), np.uint32)
    free, rest = carve(rest, first_leaf, np.uint32)
    for i in range(size):
        leaf_of[rows[i]], free[i // LEAF] = i // LEAF, i & -LEAF
    for i in range(size):
        leaf = leaf_of[given[i]]
        rows[free[leaf]] = given[i]
        free[leaf] += 1

    extents, scratch = carve(scratch, first_leaf // 4 * _FIELDS * WIDTH, bounds.dtype)
    queue, scratch = carve(scratch, 2 * first_leaf + WIDTH, np.uint32)
    nodes = Nodes(extents, depths, first_leaf, queue)
    _measure(nodes, bounds, rows)
    return nodes, scratch


@step
def _key_on_best_axis(bounds: Array, depths: Array, rows: Array, keys: Array) -> None:
    """Key the rows on x, y, width, height or z: whichever sets most sampled pairs furthest apart.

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
        if len(depths):
            side = max(depths[a, 2] - depths[a, 0], depths[b, 2] - depths[b, 0])
            choice = 4 if abs(depths[a, 0] - depths[b, 0]) > widest * side else choice
        votes += 1 << 8 * choice
    best = 0
    for choice in range(1, 5):
        if votes >> 8 * choice & 255 > votes >> 8 * best & 255:
            best = choice
    for i in range(len(rows)):
        row = rows[i]
        low, high = bounds[row, best & 1], bounds[row, 2 + (best & 1)]
        keys[row] = high + low if best < 2 else high - low
        if best == 4:
            keys[row] = depths[row, 0] + depths[row, 2]


@step
def _measure(nodes: Nodes, bounds: Array, rows: Array) -> None:
    clear(nodes)
    for i in range(len(rows)):
        _grow(nodes, nodes.first_leaf + i // LEAF, bounds, rows[i])
    for node in range(nodes.first_leaf // 4 - 1, WIDTH - 1, -1):
        for field in range(_FIELDS):
            below = load(nodes.extents, _slot(node * WIDTH, field))
            nodes.extents[_slot(node, field)] = reduce_max(below)


@inlined
def clear(nodes: Nodes) -> None:
    """Make the tree enclose nothing."""
    for i in range(len(nodes.extents)):
        nodes.extents[i] = -math.inf


@inlined
def enclose(nodes: Nodes, leaf: int, bounds: Array, row: int) -> None:
    """Make a leaf, and the nodes above it, enclose one more box."""
    node = nodes.first_leaf + leaf
    while node >= WIDTH:
        _grow(nodes, node, bounds, row)
        node >>= 3


@inlined
def _grow(nodes: Nodes, node: int, bounds: Array, row: int) -> None:
    x1, y1, x2, y2 = bounds[row, 0], bounds[row, 1], bounds[row, 2], bounds[row, 3]
    z1, z2 = (nodes.depths[row, 0], nodes.depths[row, 2]) if len(nodes.depths) else (x1, x2)
    fields = (-x1, -y1, x2, y2, x2 - x1, y2 - y1, -(x2 - x1) * (y2 - y1), -z1, z2)
    for field in range(_FIELDS):
        at = _slot(node, field)
        nodes.extents[at] = max(nodes.extents[at], fields[field])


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
    area = area_of(box)
    queue[0] = 1
    head, tail = 0, 1
    while head < tail and queue[unsigned(head)] < nodes.first_leaf:
        child = queue[unsigned(head)] * WIDTH
        head += 1
        at = child * _FIELDS
        left, top = load(extents, at), load(extents, at + WIDTH)
        width = minimum(load(extents, at + 2 * WIDTH), box.x2) + minimum(left, 0 - box.x1)
        height = minimum(load(extents, at + 3 * WIDTH), box.y2) + minimum(top, 0 - box.y1)
        width = minimum(width, load(extents, at + 4 * WIDTH))
        height = minimum(height, load(extents, at + 5 * WIDTH))
        needed = maximum(0 - load(extents, at + 6 * WIDTH), area) * (least_iou * INDEX)
        reached = bits((minimum(width, height) > 0) & (width * height >= needed))
        if len(nodes.depths):
            lows, highs = 0 - load(extents, at + 7 * WIDTH), load(extents, at + 8 * WIDTH)
            reached &= bits((lows <= nodes.depths[row, 2]) & (highs >= nodes.depths[row, 0]))
        tail = list_set_bits(queue, tail, child, reached)
    return head, tail
