"""The true boundary of a shape whose rings cross, or whose parts overlap.

It is a trapezoidal decomposition. Vertical cuts at every vertex and crossing leave slabs in which
the edges are in order from top to bottom. A piece of an edge stays if the shape is on one side of
it only. Each ring is filled by the even-odd rule, as COCO and OpenCV do; parts are then united, and
holes taken away.
"""

import numpy as np

from boxcull._inputs.arrays import Array, ragged_range
from boxcull._shapes.polygon_overlap import Paths

_MOST_PIECES = 4_000_000  # About 400 MB.
_MOST_DOUBT = 0.1  # The share of the area on which the even-odd and nonzero rules may disagree.
_NEAR = 1e-13  # As a share of the shape's height, edges this close are taken not to cross.


def boundary(rings: Paths, is_hole: Array) -> tuple[Paths, Array]:
    """Paths around each shape, and a mask of the shapes too tangled to have one meaning."""
    count, lengths = len(rings.offsets) - 1, np.diff(rings.path_offsets)
    ring_of = np.repeat(np.arange(len(lengths)), lengths)
    shape_of = np.repeat(np.arange(count), np.diff(rings.offsets))[ring_of]
    following = np.arange(1, len(ring_of) + 1)
    following[rings.path_offsets[1:][lengths > 0] - 1] = rings.path_offsets[:-1][lengths > 0]

    origins = rings.points[rings.path_offsets[rings.offsets[:-1]]].astype(np.float64)
    x, y = (rings.points - origins[shape_of]).T
    near = np.maximum.reduceat(abs(y), rings.path_offsets[rings.offsets[:-1]]) * _NEAR
    # Complex numbers sort by their real part first, so these are in order of shape and then x.
    places = shape_of + 1j * x
    cuts = np.unique(places)

    def height(edge: Array, at: Array) -> Array:
        share = (at - x[edge]) / (x[following[edge]] - x[edge])
        return y[edge] * (1 - share) + y[following[edge]] * share

    while True:
        starts = cuts.searchsorted(places)
        first, spans = np.minimum(starts, starts[following]), abs(starts - starts[following])
        if spans.sum() > _MOST_PIECES:
            return _in_halves(rings, is_hole)
        edge, slab = np.repeat(np.arange(len(x)), spans), ragged_range(first, spans)
        left, right = height(edge, cuts.imag[slab]), height(edge, cuts.imag[slab + 1])
        order = np.lexsort((left + right, slab))
        edge, slab, left, right = edge[order], slab[order], left[order], right[order]
        # If any two pieces in a slab cross, two neighbours do.
        left_gap, right_gap, margin = np.diff(left), np.diff(right), near[shape_of[edge[1:]]]
        cross = np.flatnonzero((np.diff(slab) == 0) & (np.minimum(left_gap, right_gap) < -margin))
        share = left_gap[cross] / (left_gap[cross] - right_gap[cross])
        low, high = cuts[slab[cross]], cuts[slab[cross] + 1]
        finer = np.union1d(cuts, low + (high - low) * share.clip(0, 1))
        if len(finer) == len(cuts):
            break
        cuts = finer

    # Each ring's windings return to 0 in every slab, so one running sum serves them all.
    by_ring = np.lexsort((ring_of[edge], slab))
    winding = np.cumsum(np.sign(x[following] - x)[edge[by_ring]].astype(np.int64))

    def is_inside(fills: Array) -> Array:
        """Whether the shape lies just below each piece."""
        steps = np.empty(len(edge), np.int64)
        steps[by_ring] = np.diff(fills.astype(np.int64), prepend=0)
        return np.cumsum(np.where(is_hole[ring_of[edge]], -steps, steps)) > 0

    even_odd, nonzero = is_inside(winding & 1), is_inside(winding != 0)
    below = np.diff(left + right, append=0) * np.diff(cuts.imag)[slab]
    area, doubt = (
        np.bincount(shape_of[edge], np.where(part, below, 0), count)
        for part in (even_odd, even_odd != nonzero)
    )

    # Pieces of one edge that follow one another, with the shape on the same side, are joined.
    sides = np.empty(len(edge), np.int64)
    sides[order] = np.diff(even_odd.astype(np.int64), prepend=0)
    edge, slab = np.repeat(np.arange(len(x)), spans), ragged_range(first, spans)
    heads = np.flatnonzero(np.diff(edge, prepend=-1) | np.diff(sides, prepend=2))
    tails = np.append(heads[1:], len(edge))[: len(heads)] - 1
    heads, tails = heads[sides[heads] != 0], tails[sides[heads] != 0]
    xs = np.column_stack([cuts.imag[slab[heads]], cuts.imag[slab[tails] + 1]])
    xs, edge = np.where(sides[heads, None] > 0, xs, xs[:, ::-1]), edge[heads]
    points = np.stack([xs, height(edge[:, None], xs)], axis=2) + origins[shape_of[edge], None]
    offsets = shape_of[edge].searchsorted(np.arange(count + 1))
    paths = Paths(points.reshape(-1, 2), np.arange(0, 2 * len(edge) + 1, 2), offsets, False)
    return paths, doubt > _MOST_DOUBT * area


def _in_halves(rings: Paths, is_hole: Array) -> tuple[Paths, Array]:
    """Keeps memory bounded. A single shape that is still too large counts as too tangled."""
    count = len(rings.offsets) - 1
    if count == 1:
        return Paths(np.empty((0, 2)), np.zeros(1, int), np.zeros(2, int), False), np.ones(1, bool)
    halves = []
    for offsets in rings.offsets[: count // 2 + 1], rings.offsets[count // 2 :]:
        ends = rings.path_offsets[offsets[0] : offsets[-1] + 1]
        some = Paths(rings.points[ends[0] : ends[-1]], ends - ends[0], offsets - offsets[0], True)
        halves.append(boundary(some, is_hole[offsets[0] : offsets[-1]]))
    (a, a_refused), (b, b_refused) = halves
    points = np.concatenate([a.points, b.points])
    offsets = np.append(a.offsets, b.offsets[1:] + a.offsets[-1])
    paths = Paths(points, np.arange(0, len(points) + 1, 2), offsets, False)
    return paths, np.append(a_refused, b_refused)
