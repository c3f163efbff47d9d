"""Weighted means of shapes: the kernels of box voting and of weighted box fusion.

Both average each member's difference from a reference shape, so that a shape whose members agree
stays exactly as it is.
"""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, implements, inlined
from boxcull._cpu.pairs import Search, list_neighbours, new_search
from boxcull._cpu.shapes.boxes import Boxes
from boxcull._cpu.shapes.protocol import Shapes, overlap, write_shape
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.blocks import repeat_box, write_box
from boxcull._cpu.simd.vector import bits, lane
from boxcull._cpu.strategies.bvh import LEAF, clear, enclose
from boxcull._cpu.strategies.neighbours import Neighbours, block_at, blocks_of, lay_out, runs_near
from boxcull._rules import IOU
from boxcull._shapes import FORMATS
from boxcull._shapes.base import BoxFormat
from boxcull._shapes.rotated import RotatedFormat

LIGHTEST = 1e-200  # Where all the weights are 0, the mean is a plain one.

# The formats whose numbers can be averaged, unlike those of a polygon or a mask.
HAVE_A_MEAN = {"xyxy", "interval", "xyzxyz", "circle", "rotated_3d"}
HAVE_A_MEAN |= {name for name, known in FORMATS.items() if isinstance(known, RotatedFormat)}


def angle_unit_of(box_format: BoxFormat) -> float:
    """The radians in one unit of the last column, or 0 if that is no angle."""
    return 1.0 if box_format.name == "rotated_3d" else getattr(box_format, "angle_unit", 0.0)


@inlined
def _add_difference(total: Array, shape: Array, reference: Array, unit: float, by: float) -> None:
    """Add `by` times the difference to `total`, which may be `reference` itself.

    A rotated box is the same after a half turn, and after a quarter turn with its sides swapped.
    It is taken in the one of those four forms whose corners lie nearest the reference's.
    """
    angle = len(shape) - 1
    side = angle // 2  # The two sides follow the centre, which has two or three numbers.
    swap, turn = 0, shape[angle] - reference[angle]
    if unit:
        a, b, c, d = shape[side], shape[side + 1], reference[side], reference[side + 1]
        if abs(math.sin(turn * unit)) * (a * d + b * c) > abs(math.cos(turn * unit)) * (
            a * c + b * d
        ):
            swap, turn = 1, turn - math.pi / 2 / unit
        turn -= np.rint(turn * unit / math.pi) * (math.pi / unit)
    for column in range(angle):
        source = column + swap * ((column == side) - (column == side + 1))
        total[column] += (shape[source] - reference[column]) * by
    total[angle] += turn * by


class Voting(NamedTuple):
    angle_unit: float
    threshold: float
    steepness: float  # A vote weighs `score * exp(-(1 - overlap)**2 * steepness)`.
    boost_threshold: float  # Infinite if there is no boost.


def vote(
    shapes: Shapes,
    values: Array,
    scores: Array,
    groups: tuple[Array, Array],
    keep: Array,
    rule: Voting,
) -> tuple[Array, Array]:
    """For each kept row, the mean of its `values` and those of its voters; and its support.

    `groups` is as from `in_groups`. Support is CP-Cluster's positive message: with n lower-scoring
    neighbours above the boost threshold, n / (n + 1) times the best of their scores.
    """
    place = np.empty(len(scores), np.int64)
    place.fill(-1)
    place[keep] = np.arange(len(keep))
    order, stops = groups
    search = new_search(shapes, min(rule.threshold, rule.boost_threshold))
    search.rows[: len(order)] = order
    means, support = np.zeros((len(keep), values.shape[1])), np.empty(len(keep))
    scores = np.ascontiguousarray(scores, np.float64)
    _vote(shapes, search, stops, values, scores, rule, place, means, support)
    return means, support


@Kernel
def _vote(
    shapes: Shapes,
    search: Search,
    stops: Array,
    values: Array,
    scores: Array,
    rule: Voting,
    place: Array,
    means: Array,
    support: Array,
) -> None:
    rounded = shapes.bounds.dtype.type  # Thresholds are compared in the overlaps' precision.
    threshold, boost_threshold = rounded(rule.threshold), rounded(rule.boost_threshold)
    start = 0
    for stop in stops:
        rows, start = search.rows[start:stop], stop
        group, _ = lay_out(shapes, rows, search.tree_from, search.scratch)
        best = LIGHTEST
        for row in rows:
            best = max(best, scores[row])
        for row in rows:
            if place[row] < 0:
                continue
            mean, total = means[place[row]], max(scores[row] / best, LIGHTEST)
            supporters, best_support = 0, 0.0
            for i in range(list_neighbours(shapes, search, group, row)):
                voter, iou = search.neighbours[i], search.overlaps[i]
                if iou > boost_threshold and scores[voter] <= scores[row]:
                    supporters, best_support = supporters + 1, max(best_support, scores[voter])
                if iou > threshold:
                    weight = max(scores[voter] / best, LIGHTEST)
                    if rule.steepness:
                        weight *= math.exp(-((1 - iou) ** 2) * rule.steepness)
                    total += weight
                    _add_difference(mean, values[voter], values[row], rule.angle_unit, weight)
            support[place[row]] = supporters / (supporters + 1) * best_support
            for column in range(len(mean)):
                mean[column] = values[row, column] + mean[column] / total


class Clusters(NamedTuple):
    cluster_of: Array  # By row. The rest are by cluster.
    seeds: Array  # The first row, which is the heaviest.
    means: Array
    members: Array  # Their number.
    total: Array  # Of the weighted scores.
    best: Array  # Of the scores.


def cluster(
    box_format: BoxFormat,
    values: Array,
    scores: Array,
    weighted: Array,
    groups: tuple[Array, Array],
    threshold: float,
    moving: bool,
) -> Clusters:
    """Weighted box fusion of float64 shapes. `groups` lists the heaviest rows first.

    Each is measured against a cluster's mean so far if `moving`, and otherwise against its seed.
    """
    # Gathered in order first, since the kernel would otherwise miss the cache on every row.
    count, (order, stops) = len(values), groups
    means, scores, weighted = values.take(order, axis=0), scores.take(order), weighted.take(order)
    shapes = box_format.to_shapes(means, IOU, threshold)
    search = new_search(shapes, max(threshold, 0.0))
    cluster_of, seeds, sums = (
        np.empty(count, np.int64),
        np.empty(count, np.int64),
        np.empty((count, 4)),
    )
    rule = angle_unit_of(box_format), moving, threshold < 0
    found = _cluster(shapes, search, stops, scores, weighted, *rule, means, cluster_of, seeds, sums)
    seeds, sums = seeds[:found], sums[:found]
    cluster_of[order] = cluster_of.copy()
    means, seeds = means.take(seeds, axis=0), order.take(seeds)
    return Clusters(cluster_of, seeds, means, sums[:, 0], sums[:, 1], sums[:, 2])


@Kernel
def _cluster(
    shapes: Shapes,
    search: Search,
    stops: Array,
    scores: Array,
    weighted: Array,
    angle_unit: float,
    moving: bool,
    joins_any: bool,
    means: Array,
    cluster_of: Array,
    seeds: Array,
    sums: Array,
) -> int:
    """A cluster takes its seed's row of `shapes` and `means`, and its seed's place in the index.

    In a tree, the nodes start empty and grow to enclose each cluster wherever it moves.
    """
    start = found = 0
    for stop in stops:
        rows, start = search.rows[start:stop], stop
        group, _ = lay_out(shapes, rows, search.tree_from, search.scratch)
        clear(group.nodes)
        for i in range(len(group.table)):
            group.table[i] = 0  # A box without area matches nothing.
        for visited, row in enumerate(rows):
            joined, iou = _best_match(shapes, search, group, row, visited, cluster_of, found)
            if joins_any and visited:  # Under a negative threshold, even disjoint boxes join.
                joined = found - 1
            cluster_of[row], mass, own = joined, max(weighted[row], LIGHTEST), sums[joined]
            if joined == found:
                seed = seeds[found] = row
                own[0], own[1], own[2], own[3] = 1, weighted[row], scores[row], mass
                found += 1
            else:
                seed, mass = seeds[joined], mass if moving else mass * iou
                own[0], own[1], own[3] = own[0] + 1, own[1] + weighted[row], own[3] + mass
                own[2] = max(own[2], scores[row])
                _add_difference(means[seed], means[row], means[seed], angle_unit, mass / own[3])
                if not moving:
                    continue
                write_shape(shapes, seed, means)
            position = group.position_of[seed]
            write_box(group.table, position, shapes.bounds, seed)
            if group.has_tree:
                enclose(group.nodes, position // LEAF, shapes.bounds, seed)
    return found


@implements(write_shape, Boxes)
def _write_box(shapes: Boxes, row: int, values: Array) -> None:
    """An interval's two numbers are the x1 and x2 of its box."""
    step = 1 if values.shape[1] == 4 else 2
    for column in range(values.shape[1]):
        shapes.bounds[row, column * step] = values[row, column]


@inlined
def _best_match(
    shapes: Shapes,
    search: Search,
    group: Neighbours,
    row: int,
    visited: int,
    cluster_of: Array,
    new: int,
) -> tuple[int, float]:
    """The cluster that overlaps most, the earliest in a tie; or `new`."""
    box, best, most = repeat_box(shapes.bounds, row), new, search.threshold
    for run in runs_near(group, shapes.bounds, row, search.least_iou):
        for position in blocks_of(group, run, visited):
            block = block_at(group, position)
            wanted = bits(block.x1 < block.x2)
            overlaps = overlap(shapes, block, shapes, box, wanted, search.threshold)
            close = bits(overlaps > search.threshold) & wanted
            while close:
                index = trailing_zeros(close)
                close &= close - 1
                iou, other = lane(overlaps, index), cluster_of[group.rows[position + index]]
                if iou > most or (iou == most and other < best):
                    best, most = other, iou
    return best, most
