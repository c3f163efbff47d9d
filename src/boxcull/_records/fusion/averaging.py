"""Weighted means of shapes: the kernels of box voting and of weighted box fusion.

Both average each member's difference from a reference shape, so that a shape whose members agree
stays exactly as it is.
"""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.pairs import Search, list_neighbours, new_search
from boxcull._cpu.shapes.protocol import Shapes, overlap
from boxcull._cpu.simd.bits import trailing_zeros
from boxcull._cpu.simd.blocks import repeat_box, write_box
from boxcull._cpu.simd.vector import bits, lane
from boxcull._cpu.strategies.bvh import LEAF, clear, enclose
from boxcull._cpu.strategies.neighbours import Neighbours, block_at, blocks_of, lay_out, runs_near
from boxcull._errors import InputError
from boxcull._rules import IOU
from boxcull._shapes.base import BoxFormat

_LIGHTEST = 1e-200  # Where all the weights are 0, the mean is a plain one.
_UNTURNED = "xyxy", "interval", "xyzxyz", "circle"


def angle_unit_of(box_format: BoxFormat, argument: str, remedy: str) -> float:
    """The radians in one unit of the last column, or 0 if that is no angle.

    Refuses shapes such as masks and polygons, whose numbers do not correspond one to one.
    """
    if box_format.name in _UNTURNED:
        return 0.0
    if unit := 1.0 if box_format.name == "rotated_3d" else getattr(box_format, "angle_unit", 0.0):
        return unit
    raise InputError(f"has {box_format!r} shapes, which have no mean; {remedy}", argument=argument)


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


def vote(
    shapes: Shapes,
    values: Array,
    angle_unit: float,
    scores: Array,
    groups: tuple[Array, Array],
    keep: Array,
    threshold: float,
    steepness: float,
) -> Array:
    """For each kept row, the mean of its `values` and those of its close neighbours.

    `groups` is as from `in_groups`. A vote weighs `score * exp(-(1 - overlap)**2 * steepness)`.
    """
    place = np.full(len(scores), -1)
    place[keep] = np.arange(len(keep))
    order, stops = groups
    search = new_search(shapes, threshold)
    search.rows[: len(order)] = order
    means = np.zeros((len(keep), values.shape[1]))
    weights = np.ascontiguousarray(scores, np.float64)
    _vote(shapes, search, stops, values, angle_unit, weights, steepness, place, means)
    return means


@Kernel
def _vote(
    shapes: Shapes,
    search: Search,
    stops: Array,
    values: Array,
    angle_unit: float,
    scores: Array,
    steepness: float,
    place: Array,
    means: Array,
) -> None:
    start = 0
    for stop in stops:
        rows, start = search.rows[start:stop], stop
        group, _ = lay_out(shapes.bounds, rows, search.tree_from, search.scratch)
        best = _LIGHTEST
        for row in rows:
            best = max(best, scores[row])
        for row in rows:
            if place[row] < 0:
                continue
            mean, total = means[place[row]], max(scores[row] / best, _LIGHTEST)
            for i in range(list_neighbours(shapes, search, group, row)):
                voter = search.neighbours[i]
                weight = max(scores[voter] / best, _LIGHTEST)
                if steepness:
                    weight *= math.exp(-((1 - search.overlaps[i]) ** 2) * steepness)
                total += weight
                _add_difference(mean, values[voter], values[row], angle_unit, weight)
            for column in range(len(mean)):
                mean[column] = values[row, column] + mean[column] / total


class Clusters(NamedTuple):
    """The rows of weighted box fusion, and the clusters that they form."""

    scores: Array  # By row.
    weighted: Array  # By row: the score times its source's share of the weights.
    cluster_of: Array  # By row.
    seeds: Array  # This and the rest are by cluster. The first row, which is the heaviest.
    means: Array
    members: Array  # Their number.
    total: Array  # Of the weighted scores.
    best: Array  # Of the scores.
    mass: Array  # The weight behind the mean.


def cluster(
    box_format: BoxFormat,
    values: Array,
    angle_unit: float,
    scores: Array,
    weighted: Array,
    groups: tuple[Array, Array],
    threshold: float,
    moving: bool,
) -> Clusters:
    """`groups` lists the heaviest rows first.

    Each is measured against a cluster's mean so far if `moving`, and otherwise against its seed.
    """
    count, (order, stops) = len(values), groups
    shapes = box_format.to_shapes(values.copy(), IOU, threshold)
    search = new_search(shapes, max(threshold, 0.0))
    search.rows[:] = order
    cluster_of, seeds = np.empty((2, count), np.int64)
    out = Clusters(
        scores, weighted, cluster_of, seeds, np.empty_like(values), *np.zeros((4, count))
    )
    found = _cluster(shapes, search, stops, values, angle_unit, moving, threshold < 0, out)
    return Clusters(*out[:3], *[column[:found] for column in out[3:]])


@Kernel
def _cluster(
    shapes: Shapes,
    search: Search,
    stops: Array,
    values: Array,
    angle_unit: float,
    moving: bool,
    joins_any: bool,
    out: Clusters,
) -> int:
    """A cluster takes its seed's row of `shapes`, and its seed's position in the index.

    In a tree, the nodes start empty and grow to enclose each cluster wherever it moves.
    """
    start = found = 0
    for stop in stops:
        rows, start = search.rows[start:stop], stop
        group, _ = lay_out(shapes.bounds, rows, search.tree_from, search.scratch)
        clear(group.nodes)
        for i in range(len(group.table)):
            group.table[i] = 0  # A box without area matches nothing.
        for visited, row in enumerate(rows):
            joined, iou = _best_match(shapes, search, group, row, visited, out.cluster_of, found)
            if joins_any and visited:  # Under a negative threshold, even disjoint boxes join.
                joined = found - 1
            mean, mass = out.means[joined], max(out.weighted[row], _LIGHTEST)
            is_seed = joined == found
            if is_seed:
                out.seeds[found], found = row, found + 1
                for column in range(len(mean)):
                    mean[column] = values[row, column]
            elif not moving:
                mass *= iou
            out.cluster_of[row] = joined
            out.members[joined] += 1
            out.total[joined] += out.weighted[row]
            out.best[joined] = max(out.best[joined], out.scores[row])
            out.mass[joined] += mass
            seed = out.seeds[joined]
            if not is_seed:
                _add_difference(mean, values[row], mean, angle_unit, mass / out.mass[joined])
                if not moving:
                    continue
                for column in range(len(mean)):
                    shapes.bounds[seed, column * 4 // len(mean)] = mean[column]
            position = group.position_of[seed]
            write_box(group.table, position, shapes.bounds, seed)
            if group.has_tree:
                enclose(group.nodes, position // LEAF, shapes.bounds, seed)
    return found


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
