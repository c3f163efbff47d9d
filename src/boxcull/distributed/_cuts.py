"""Cuts a frame into parts of about one size, going by a sample, and sends each box to its parts.

The cuts form a tree. The upper ones pass between groups (one label of one image), and so divide no
rivals. The lower ones cut a large group in space, and a box that lies across one goes to both
sides. Either way, any two boxes that overlap meet in some leaf.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from boxcull._inputs.arrays import Array
from boxcull.distributed._columns import Columns
from boxcull.distributed._frames import ROW, Part
from boxcull.distributed._partial_nms import EXPOSED, VISITOR
from boxcull.distributed._survey import Survey

_GROUP = 2  # The axis after x and y.
_MOST_CROSSING = 0.25  # A cut through more of the boxes than this does not pay.
_MOST_ON_ONE_SIDE = 0.9

# What becomes of a group that is too large for one part.
Large: TypeAlias = Literal["kept whole", "cut in space", "cut by rank"]


class Cut(NamedTuple):
    axis: int
    at: Any
    below: "Tree"
    above: "Tree"


class Leaf(NamedTuple):
    part: int


class Heap(NamedTuple):
    """Too many boxes for a part, which no cut divides. They are dealt out at random.

    Each part also gets all the *leaders*: the boxes down to a certain score and row. Those have no
    other betters, so they are settled, and so is every box that they suppress.
    """

    parts: range
    last_leader: tuple[Any, int] | None


Tree: TypeAlias = Cut | Leaf | Heap


class _Boxes(NamedTuple):
    """What the cuts look at."""

    corners: Array
    groups: Array
    scores: Array
    rows: Array

    @classmethod
    def of(cls, part: Part, columns: Columns) -> "_Boxes":
        rows = part[ROW].to_numpy()
        return cls(columns.corners(part), columns.groups(part), columns.scores(part), rows)

    def sides(self, some: Array, axis: int, at: Any) -> tuple[Array, Array]:
        """Which of them go below a cut, and which above."""
        if axis == _GROUP:
            below = self.groups[some] < at
            return below, ~below
        return self.corners[:, axis][some] < at, self.corners[:, axis + 2][some] >= at


def plan(survey: Survey, columns: Columns, part_size: int, large: Large) -> tuple[Tree, int]:
    """The cuts, and how many parts they make."""
    boxes, weights = _Boxes.of(survey.sample, columns), survey.weights
    numbers = itertools.count()

    def grow(some: Array, is_whole: bool) -> Tree:
        load = weights[some].sum()
        parts = round(load / part_size)
        if parts <= 1:
            return Leaf(next(numbers))
        share = parts // 2 / parts
        cut = _between_groups(boxes.groups[some], weights[some], share)
        if cut is None and large == "kept whole":
            return Leaf(next(numbers))
        if cut is None and large == "cut in space":
            cut = _in_space(boxes, some, weights[some], share)
        if cut is not None:
            sides = boxes.sides(some, *cut)
            return Cut(*cut, *(grow(some[side], is_whole and cut[0] == _GROUP) for side in sides))

        # Leaders must be a whole group's best. Those of a piece may have betters beyond its edge.
        best_first = some[np.lexsort((boxes.rows[some], -boxes.scores[some]))]
        last = best_first[_place_of(part_size / 2 / load, weights[best_first])]
        taken = list(itertools.islice(numbers, math.ceil(2 * load / part_size)))
        last_leader = (boxes.scores[last], int(boxes.rows[last])) if is_whole else None
        return Heap(range(taken[0], taken[-1] + 1), last_leader)

    return grow(np.arange(len(weights)), True), next(numbers)


def _place_of(share: float, weights: Array) -> int:
    """The first place with more than that share of the weight at it or before it."""
    return int(np.searchsorted(weights.cumsum(), share * weights.sum(), side="right"))


def _between_groups(groups: Array, weights: Array, share: float) -> tuple[int, Any] | None:
    distinct, codes = np.unique(groups, return_inverse=True)
    if len(distinct) == 1:
        return None
    before = np.bincount(codes, weights).cumsum()[:-1]
    return _GROUP, distinct[1 + abs(before - share * weights.sum()).argmin()]


def _in_space(boxes: _Boxes, some: Array, weights: Array, share: float) -> tuple[int, Any] | None:
    """A cut along the axis where the boxes are shortest, measured in the centres that they span."""
    offers = []
    for axis in range(2):
        low, high = boxes.corners[some, axis], boxes.corners[some, axis + 2]
        centres = (low + high) / 2
        order = centres.argsort()
        centres = centres[order]
        at = centres[_place_of(share, weights[order])]
        below, above = (np.average(side, weights=weights) for side in boxes.sides(some, axis, at))
        if below + above <= 1 + _MOST_CROSSING and max(below, above) <= _MOST_ON_ONE_SIDE:
            spanned = centres.searchsorted(high, side="right") - centres.searchsorted(low)
            offers.append((spanned.sum(), axis, at))
    return min(offers)[1:] if offers else None


def route(part: Part, columns: Columns, tree: Tree) -> tuple[Array, Array, Array]:
    """For each copy of a box: its place in `part`, the part that it goes to, and its marks."""
    everything = np.arange(len(part)), np.zeros(len(part), np.uint8)
    parts, places, marks = zip(*_descend(tree, _Boxes.of(part, columns), *everything), strict=True)
    destinations = np.repeat(parts, list(map(len, places)))
    return np.concatenate(places), destinations, np.concatenate(marks)


def _descend(
    tree: Tree, boxes: _Boxes, some: Array, marks: Array
) -> Iterator[tuple[int, Array, Array]]:
    if isinstance(tree, Leaf):
        yield tree.part, some, marks
    elif isinstance(tree, Heap):
        yield from _deal(tree, boxes, some, marks)
    else:
        below, above = boxes.sides(some, tree.axis, tree.at)
        crosses = (below & above).view(np.uint8)
        yield from _descend(tree.below, boxes, some[below], (marks | crosses * EXPOSED)[below])
        marks = marks | crosses * (EXPOSED | VISITOR)
        yield from _descend(tree.above, boxes, some[above], marks[above])


def _deal(
    heap: Heap, boxes: _Boxes, some: Array, marks: Array
) -> Iterator[tuple[int, Array, Array]]:
    scores, rows = boxes.scores[some], boxes.rows[some]
    leads = np.zeros(len(some), bool)
    if heap.last_leader is not None:
        score, row = heap.last_leader
        leads = (scores > score) | (scores == score) & (rows <= row)
    hands = pd.util.hash_array(rows) % len(heap.parts)
    for hand, part in enumerate(heap.parts):
        dealt = (hands == hand) & ~leads
        yield part, some[leads], marks[leads] | (VISITOR if hand else 0)
        yield part, some[dealt], marks[dealt] | EXPOSED
