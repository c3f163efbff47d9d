"""The area that two outlines share, as a sum over pairs of edges.

There is no list of clipped vertices, and so no special case for edges that touch or coincide. A
polygon is a signed sum of the areas under its edges. The intersection of two is then the signed
sum, over each pair of edges, of the area under both: terms that vary continuously.
"""

from typing import NamedTuple

from boxcull._cpu.jit import inlined
from boxcull._cpu.simd.vector import (
    Vector,
    absolute,
    broadcast,
    lane,
    maximum,
    minimum,
    shuffled,
    where,
)

NOISE = 1e-15  # What rounding can leave of terms that should cancel, as a share of their size.
_NARROWEST = 1e-155  # Below this, a slope could overflow.


class Edges(NamedTuple):
    left: Vector
    right: Vector
    left_y: Vector
    slope: Vector
    sign: Vector  # 1/2 for an edge that runs to the right, and -1/2 for one that runs back.


@inlined
def edges_between(x: Vector, y: Vector, next_x: Vector, next_y: Vector) -> Edges:
    onward = x < next_x
    return Edges(
        minimum(x, next_x),
        maximum(x, next_x),
        where(onward, y, next_y),
        (next_y - y) / (next_x - x),
        where(onward, broadcast(0.5), -0.5),
    )


@inlined
def reordered(edges: Edges, pattern: tuple[int, ...]) -> Edges:
    return Edges(
        shuffled(edges.left, pattern),
        shuffled(edges.right, pattern),
        shuffled(edges.left_y, pattern),
        shuffled(edges.slope, pattern),
        shuffled(edges.sign, pattern),
    )


@inlined
def area_term(a: Edges, b: Edges) -> Vector:
    """Half the area between two edges: negative if they run the same way.

    The lesser of two heights is their mean less half their gap. The means cancel around closed
    outlines, so only the gap is integrated.
    """
    left = maximum(a.left, b.left)
    width = minimum(a.right, b.right) - left
    left_gap = (a.left_y + (left - a.left) * a.slope) - (b.left_y + (left - b.left) * b.slope)
    right_gap = left_gap + width * (a.slope - b.slope)
    gaps = absolute(left_gap) + absolute(right_gap)
    # Where the edges cross, the gap is two triangles, which is less than the trapezium.
    saved = minimum(left_gap * right_gap / gaps, 0)
    return where(width > _NARROWEST, (saved * -2 - gaps) * (width * a.sign * b.sign), 0)


@inlined
def snapped(area: float, smaller: float, noise: float) -> float:
    """Shapes that only touch must give exactly 0, and a contained one exactly its own area."""
    areas = broadcast(area)  # As a vector, so that it compiles to no branch.
    return lane(where(areas <= noise, 0, where(areas >= smaller - noise, smaller, areas)), 0)
