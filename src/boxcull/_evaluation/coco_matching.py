"""COCO's matching: by falling score, each detection claims the free object that it overlaps most.

No pair is stored, so memory is linear however the boxes pile up.
"""

from typing import Any, NamedTuple

import numpy as np

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.pairs import Search, list_neighbours, new_search
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._cpu.strategies.neighbours import lay_out
from boxcull._margins import MATCHING
from boxcull._rules import IOS
from boxcull._shapes import FORMATS

NO_MATCH = -1
_EXACT = 1 - 1e-10  # What COCO asks for in place of an IoU of 1, which rounding could deny.


class Claims(NamedTuple):
    """The first two have a row for each threshold. All have a column for each box."""

    partners: Array  # The object or crowd that a detection matched, or `NO_MATCH`.
    overlaps: Array
    closest: Array  # Its best IoU with any object, if that reaches the lowest threshold.


class _Scene(NamedTuple):
    boxes: Array
    is_object: Array
    is_crowd: Array
    stops: Array


def claim(
    boxes: Array, is_object: Array, is_crowd: Array, stops: Array, thresholds: Array
) -> Claims:
    """Match at each of the thresholds. A crowd may be claimed any number of times.

    `boxes` are xywh in float64. Groups end at `stops`; each has its objects and crowds first, and
    then its detections, best first.
    """
    thresholds, size = np.minimum(thresholds, _EXACT), (len(thresholds), len(boxes))
    claims = Claims(np.full(size, NO_MATCH), np.zeros(size), np.zeros(len(boxes)))
    shapes = FORMATS["xywh"].to_shapes(boxes, IOS)
    # Neither of COCO's measures exceeds the intersection over the smaller box, but for rounding.
    search = new_search(shapes, thresholds.min() * MATCHING)
    scene = _Scene(np.ascontiguousarray(boxes), is_object, is_crowd, stops)
    _claim(shapes, search, scene, thresholds, np.zeros(size, bool), claims)
    return claims


@Kernel
def _claim(
    shapes: Shapes, search: Search, scene: _Scene, thresholds: Array, is_taken: Array, out: Claims
) -> None:
    start = 0
    for stop in scene.stops:
        split = start
        while split < stop and scene.is_object[split]:
            split += 1
        things, start = search.rows[start:split], stop
        if len(things) == 0 or split == stop:
            continue
        group, _ = lay_out(shapes.bounds, things, search.tree_from, search.scratch)
        for row in search.rows[split:stop]:
            near = search.neighbours[: list_neighbours(shapes, search, group, row)]
            for i in range(len(near)):
                search.overlaps[i] = _coco_overlap(scene, row, near[i])
                if not scene.is_crowd[near[i]]:
                    out.closest[row] = max(out.closest[row], search.overlaps[i])
            for level in range(len(thresholds)):
                thing, found = _best(scene, near, search, thresholds[level], is_taken[level])
                if thing != NO_MATCH:
                    out.partners[level, row], out.overlaps[level, row] = thing, found
                    is_taken[level, thing] = not scene.is_crowd[thing]


@inlined
def _best(
    scene: _Scene, near: Array, search: Search, threshold: float, is_taken: Array
) -> tuple[int, float]:
    """An object is preferred to a crowd, then the closer, then the later."""
    best = -1, 0.0, NO_MATCH
    for i in range(len(near)):
        thing: Any = np.int64(near[i])
        if search.overlaps[i] >= threshold and not is_taken[thing]:
            offer = 1 - scene.is_crowd[thing], search.overlaps[i], thing
            best = offer if offer > best else best
    return best[2], best[1]


@inlined
def _coco_overlap(scene: _Scene, row: int, thing: int) -> float:
    """IoU, or the share of a box inside a crowd, in COCO's own steps so that ties fall alike."""
    a, b = scene.boxes[row], scene.boxes[thing]
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    common, area = width * height, a[2] * a[3]
    return common / (area if scene.is_crowd[thing] else area + b[2] * b[3] - common)
