"""Splits a frame into parts of about one size, by a k-d tree that is built on a sample.

The upper splits pass between groups (one label of one image), and so separate no neighbours. The
lower ones split a large group along x or y, and a box that crosses one is copied to both sides.
Either way, any two boxes that overlap meet in some leaf.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import dask
import numpy as np
import pandas as pd

from boxcull._inputs.arrays import Array
from boxcull.distributed._columns import Columns
from boxcull.distributed._frames import (
    ROW,
    Frame,
    Part,
    map_parts,
    shuffled,
    small_results,
    with_destinations,
)

FLAGS = "_boxcull_flags"  # The column that holds these two, for each copy of a box:
BOUNDARY = 1  # A better neighbour may be missing from this part.
GHOST = 2  # Another part owns this box, and reports on it.

_SAMPLED = 512  # Of each part's worth of rows.
_GROUP = 2  # The axis after x and y.
_MOST_CROSSING = 0.25  # A split through more of the boxes than this does not pay.
_MOST_ON_ONE_SIDE = 0.9

# How to divide a group that is too large for one part.
LargeGroups: TypeAlias = Literal["whole", "by position", "by score"]


class Sample(NamedTuple):
    """All that the client learns of a frame."""

    boxes: int  # In the whole frame.
    rows: Part
    weights: Array  # How many boxes each sampled one stands for.

    @classmethod
    def of(cls, part: Part, columns: Columns, part_size: int) -> "Sample":
        count = len(part)
        size = min(-(-count * _SAMPLED // part_size), count)
        rows = np.random.default_rng(0).choice(count, size, replace=False)
        return cls(count, part[columns.names].take(rows), np.full(size, count / max(size, 1)))

    @classmethod
    def joined(cls, samples: Sequence["Sample"]) -> "Sample":
        counts, rows, weights = zip(*[s for s in samples if s.boxes] or samples[:1], strict=True)
        return cls(sum(counts), pd.concat(rows, ignore_index=True), np.concatenate(weights))


def take_sample(frame: Frame, columns: Columns, part_size: int) -> Sample:
    tasks = small_results(frame, Sample.of, columns=columns, part_size=part_size)
    return Sample.joined(dask.compute(*tasks))


def partitioned(
    frame: Frame, sample: Sample, columns: Columns, part_size: int, large_groups: LargeGroups
) -> Frame:
    """With each box in every part that needs it, and the column `FLAGS`."""
    tree, parts = build_tree(sample, columns, part_size, large_groups)
    meta = route(frame._meta, columns, tree)
    return shuffled(map_parts(frame, route, meta, columns=columns, tree=tree), parts)


class Split(NamedTuple):
    axis: int
    at: Any
    below: "Tree"
    above: "Tree"


class Leaf(NamedTuple):
    part: int


class Scatter(NamedTuple):
    """Too many boxes for a part, which no split divides. Each goes to a random one of `parts`.

    The best, down to a certain score and row, are broadcast to all those parts. They have no other
    better neighbours, so they are decided, and so is every box that they suppress.
    """

    parts: range
    last_broadcast: tuple[Any, int] | None


Tree: TypeAlias = Split | Leaf | Scatter


class _Boxes(NamedTuple):
    """What the tree looks at."""

    bounds: Array
    groups: Array
    scores: Array
    rows: Array

    @classmethod
    def of(cls, part: Part, columns: Columns) -> "_Boxes":
        bounds, rows = columns.reach(part), part[ROW].to_numpy()
        return cls(bounds, columns.groups(part), columns.scores(part), rows)

    def sides(self, some: Array, axis: int, at: Any) -> tuple[Array, Array]:
        """Which of them go below a split, and which above."""
        if axis == _GROUP:
            below = self.groups[some] < at
            return below, ~below
        return self.bounds[:, axis][some] < at, self.bounds[:, axis + 2][some] >= at


def build_tree(
    sample: Sample, columns: Columns, part_size: int, large_groups: LargeGroups
) -> tuple[Tree, int]:
    """The tree, and how many parts it makes."""
    boxes, weights = _Boxes.of(sample.rows, columns), sample.weights
    numbers = itertools.count()

    def grow(some: Array, has_whole_groups: bool) -> Tree:
        load = weights[some].sum()
        parts = round(load / part_size)
        if parts <= 1:
            return Leaf(next(numbers))
        share = parts // 2 / parts
        split = _between_groups(boxes.groups[some], weights[some], share)
        if split is None and large_groups == "whole":
            return Leaf(next(numbers))
        if split is None and large_groups == "by position":
            split = _by_position(boxes, some, weights[some], share)
        if split is not None:
            stay_whole = has_whole_groups and split[0] == _GROUP
            return Split(*split, *(grow(some[s], stay_whole) for s in boxes.sides(some, *split)))

        # Only a whole group's best are broadcast. Those of a piece may have better ones outside it.
        best_first = some[np.lexsort((boxes.rows[some], -boxes.scores[some]))]
        last = best_first[_weighted_quantile(part_size / 2 / load, weights[best_first])]
        taken = list(itertools.islice(numbers, math.ceil(2 * load / part_size)))
        last_broadcast = (boxes.scores[last], int(boxes.rows[last])) if has_whole_groups else None
        return Scatter(range(taken[0], taken[-1] + 1), last_broadcast)

    return grow(np.arange(len(weights)), True), next(numbers)


def _weighted_quantile(share: float, weights: Array) -> int:
    """The first index with more than that share of the weight at it or before it."""
    return int(np.searchsorted(weights.cumsum(), share * weights.sum(), side="right"))


def _between_groups(groups: Array, weights: Array, share: float) -> tuple[int, Any] | None:
    distinct, codes = np.unique(groups, return_inverse=True)
    if len(distinct) == 1:
        return None
    before = np.bincount(codes, weights).cumsum()[:-1]
    return _GROUP, distinct[1 + abs(before - share * weights.sum()).argmin()]


def _by_position(
    boxes: _Boxes, some: Array, weights: Array, share: float
) -> tuple[int, Any] | None:
    """A split on the axis where the boxes are shortest, measured in the centres that they span."""
    candidates = []
    for axis in range(2):
        low, high = boxes.bounds[some, axis], boxes.bounds[some, axis + 2]
        centres = (low + high) / 2
        order = centres.argsort()
        centres = centres[order]
        at = centres[_weighted_quantile(share, weights[order])]
        below, above = (np.average(side, weights=weights) for side in boxes.sides(some, axis, at))
        if below + above <= 1 + _MOST_CROSSING and max(below, above) <= _MOST_ON_ONE_SIDE:
            spanned = centres.searchsorted(high, side="right") - centres.searchsorted(low)
            candidates.append((spanned.sum(), axis, at))
    return min(candidates)[1:] if candidates else None


def route(part: Part, columns: Columns, tree: Tree) -> Part:
    """A row for each copy of a box, with its flags and its destination."""
    everything = np.arange(len(part)), np.zeros(len(part), np.uint8)
    parts, rows, flags = zip(*_descend(tree, _Boxes.of(part, columns), *everything), strict=True)
    copies = part.take(np.concatenate(rows)).assign(**{FLAGS: np.concatenate(flags)})
    return with_destinations(copies, np.repeat(parts, list(map(len, rows))))


def _descend(
    tree: Tree, boxes: _Boxes, some: Array, flags: Array
) -> Iterator[tuple[int, Array, Array]]:
    if isinstance(tree, Leaf):
        yield tree.part, some, flags
    elif isinstance(tree, Scatter):
        yield from _scatter(tree, boxes, some, flags)
    else:
        below, above = boxes.sides(some, tree.axis, tree.at)
        crosses = (below & above).view(np.uint8)
        yield from _descend(tree.below, boxes, some[below], (flags | crosses * BOUNDARY)[below])
        flags = flags | crosses * (BOUNDARY | GHOST)
        yield from _descend(tree.above, boxes, some[above], flags[above])


def _scatter(
    node: Scatter, boxes: _Boxes, some: Array, flags: Array
) -> Iterator[tuple[int, Array, Array]]:
    scores, rows = boxes.scores[some], boxes.rows[some]
    is_broadcast = np.zeros(len(some), bool)
    if node.last_broadcast is not None:
        score, row = node.last_broadcast
        is_broadcast = (scores > score) | (scores == score) & (rows <= row)
    buckets = pd.util.hash_array(rows) % len(node.parts)
    for bucket, part in enumerate(node.parts):
        is_here = (buckets == bucket) & ~is_broadcast
        yield part, some[is_broadcast], flags[is_broadcast] | (GHOST if bucket else 0)
        yield part, some[is_here], flags[is_here] | BOUNDARY
