"""The overlap of polygons that may be concave and have holes and parts, by `area_by_edges.py`.

All the edges lie along one path, which a NaN breaks between rings. Each shape starts a new block of
eight, and a pair of blocks is summed only where their ranges of x meet.
"""

import math
from typing import NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, implements, inlined, step
from boxcull._cpu.shapes.protocol import take_rows
from boxcull._cpu.shapes.region_overlap import common_size, measure_as_regions
from boxcull._cpu.simd.bits import count_ones, trailing_zeros
from boxcull._cpu.simd.memory import load
from boxcull._cpu.simd.vector import WIDTH, bits, broadcast, reduce_max, total, where
from boxcull._shapes.area_by_edges import NOISE, Edges, area_term, edges_between, reordered, snapped

_ROTATE = (1, 2, 3, 4, 5, 6, 7, 0)
_TANGLED = 1e-9  # The share of its area by which a shape may differ from its overlap with itself.


class Paths(NamedTuple):
    """Polylines. Shape i has paths `offsets[i]` to `offsets[i + 1]`, and likewise for points."""

    points: Array
    path_offsets: Array
    offsets: Array
    closed: bool  # Whether each path goes on from its last point to its first.


class Outlines(NamedTuple):
    bounds: Array
    sizes: Array
    blocks: Array  # (N, 2): each shape's first block, and the one after its last.
    path: Array  # (2, P): x, and y.
    spans: Array  # (2, B): each block's least x, and its greatest.
    metric: int

    def take(self, rows: Array | slice) -> "Outlines":
        return take_rows(self, rows, "bounds", "sizes", "blocks")


def outlines(paths: Paths, dtype: np.dtype[np.floating], metric: int) -> Outlines:
    count = len(paths.offsets) - 1
    # Each path may add its first point and a break, and each shape may waste most of a block.
    room = (len(paths.points) + 2 * len(paths.path_offsets)) // WIDTH + count + WIDTH
    per_shape = np.empty((count, 4), dtype), np.empty(count), np.empty((count, 2), np.int64)
    made = Outlines(*per_shape, np.empty((2, room * WIDTH)), np.empty((2, room)), metric)
    _lay_out(paths, made)
    return made


def joined(a: Outlines, rows: Array, b: Outlines) -> Outlines:
    """`a`, with the shapes of `b` written over those rows."""
    a.sizes[rows], a.blocks[rows] = b.sizes, b.blocks + a.spans.shape[1]
    return a._replace(path=np.hstack([a.path, b.path]), spans=np.hstack([a.spans, b.spans]))


@Kernel
def _lay_out(paths: Paths, out: Outlines) -> None:
    points, xs, ys, at = paths.points, out.path[0], out.path[1], 0
    for row in range(len(out.sizes)):
        first_block = at // WIDTH
        for path in range(paths.offsets[row], paths.offsets[row + 1]):
            start, stop = paths.path_offsets[path], paths.path_offsets[path + 1]
            for i in range(start, stop + (paths.closed and stop > start)):
                point = i if i < stop else start
                xs[at], ys[at], at = points[point, 0], points[point, 1], at + 1
            xs[at], ys[at], at = math.nan, math.nan, at + 1
        while at % WIDTH:
            xs[at], ys[at], at = math.nan, math.nan, at + 1
        xs[at] = ys[at] = math.nan  # Until the next shape starts here.
        out.blocks[row, 0], out.blocks[row, 1] = first_block, at // WIDTH

        start = paths.path_offsets[paths.offsets[row]]
        _write_bounds(out.bounds, row, points[start : paths.path_offsets[paths.offsets[row + 1]]])
        area = broadcast(0.0)
        for block in range(first_block, at // WIDTH):
            edges = _edges(out.path, block, out.bounds[row, 1] * 1.0)
            width = edges.right - edges.left
            has_width = width > 0
            out.spans[0, block] = -reduce_max(where(has_width, 0 - edges.left, -math.inf))
            out.spans[1, block] = reduce_max(where(has_width, edges.right, -math.inf))
            heights = load(ys, block * WIDTH) - out.bounds[row, 1]
            heights = heights + (load(ys, block * WIDTH + 1) - out.bounds[row, 1])
            area = area - where(has_width, width * heights * edges.sign, 0)
        out.sizes[row] = total(area)


@inlined
def _write_bounds(bounds: Array, row: int, points: Array) -> None:
    for axis in range(2):
        low = high = points[0, axis] * 1.0 if len(points) else 0.0
        blemish = 0.0  # NaN once any value is not finite.
        for value in points[:, axis]:
            low, high, blemish = min(low, value), max(high, value), blemish + (value - value)
        bounds[row, axis], bounds[row, axis + 2] = low + blemish, high


@inlined
def _edges(path: Array, block: int, origin: float) -> Edges:
    """With y measured from `origin`, so that map coordinates keep their digits."""
    xs, ys, at = path[0], path[1], block * WIDTH
    x, next_x = load(xs, at), load(xs, at + 1)
    is_edge = (x == x) & (next_x == next_x)  # The rest get no width.
    x, next_x = where(is_edge, x, 0), where(is_edge, next_x, 0)
    return edges_between(x, load(ys, at) - origin, next_x, load(ys, at + 1) - origin)


@Kernel
def find_tangled(shapes: Outlines, rows: Array) -> int:
    """List the shapes whose rings cross, or whose parts overlap. Returns their number.

    With w for the winding number, a shape's area is the integral of w, and its overlap with itself
    is that of w². The two are equal only if w is 0 or 1 everywhere.
    """
    count = 0
    for row in range(len(shapes.sizes)):
        size, box = shapes.sizes[row], shapes.bounds[row]
        if box[0] == box[0] and box[1] == box[1] and not _is_star_shaped(shapes, row):
            area, noise = _shared_area(shapes, row, shapes, row)
            if area - size > size * _TANGLED + noise:
                rows[count], count = row, count + 1
            elif size <= noise:
                shapes.sizes[row] = 0
    return count


@inlined
def _is_star_shaped(shapes: Outlines, row: int) -> bool:
    """Whether its edges go once around the centre of its bounds: a quick proof of no crossing."""
    box = shapes.bounds[row]
    centre_x, centre_y = (box[0] * 1.0 + box[2]) / 2, (box[1] * 1.0 + box[3]) / 2
    xs, ys, backward, rising = shapes.path[0], shapes.path[1], 0, 0
    for at in range(shapes.blocks[row, 0] * WIDTH, shapes.blocks[row, 1] * WIDTH, WIDTH):
        x, y = load(xs, at) - centre_x, load(ys, at) - centre_y
        next_x, next_y = load(xs, at + 1) - centre_x, load(ys, at + 1) - centre_y
        backward |= bits(x * next_y <= y * next_x)
        rising += count_ones(bits((y < 0) & (next_y >= 0)))
    return backward == 0 and rising == 1


measure_as_regions(Outlines)


@implements(common_size, Outlines)
def _common_area(shapes: Outlines, row: int, others: Outlines, other_row: int) -> float:
    size, other_size = shapes.sizes[row], others.sizes[other_row]
    area, noise = _shared_area(shapes, row, others, other_row)
    return snapped(area, min(size, other_size), noise)


@inlined
def _shared_area(a: Outlines, i: int, b: Outlines, j: int) -> tuple[float, float]:
    """The area, and how much of it rounding could explain."""
    origin = max(a.bounds[i, 1], b.bounds[j, 1]) * 1.0
    height = max(a.bounds[i, 3], b.bounds[j, 3]) - min(a.bounds[i, 1], b.bounds[j, 1])
    blocks = a.blocks[i, 0], a.blocks[i, 1], b.blocks[j, 0], b.blocks[j, 1]
    area, width = _sum_over_edges(a.path, a.spans, b.path, b.spans, blocks, origin)
    return area, 4 * NOISE * width * height


@step
def _sum_over_edges(
    a: Array, a_spans: Array, b: Array, b_spans: Array, blocks: tuple[int, ...], origin: float
) -> tuple[float, float]:
    """Also returns the total width of the ranges that it summed over."""
    lefts, rights, first, last = b_spans[0], b_spans[1], blocks[2], blocks[3]
    area, width = broadcast(0.0), 0.0
    for block in range(blocks[0], blocks[1]):
        left, right, ours = a_spans[0, block], a_spans[1, block], _edges(a, block, origin)
        for start in range(first, last, WIDTH):
            near = bits((load(lefts, start) < right) & (load(rights, start) > left))
            near &= (1 << min(last - start, WIDTH)) - 1
            while near:
                other = start + trailing_zeros(near)
                near &= near - 1
                theirs = _edges(b, other, origin)
                for _ in range(WIDTH):
                    area, theirs = area + area_term(ours, theirs), reordered(theirs, _ROTATE)
                width += min(right, rights[other]) - max(left, lefts[other])
    return total(area), width
