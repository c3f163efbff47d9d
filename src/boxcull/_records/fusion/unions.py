"""The one shape that encloses each group of shapes, for `merge` and `merge_tiles`."""

import numpy as np

from boxcull._cpu.jit import Kernel
from boxcull._extras import advice
from boxcull._inputs.arrays import Array
from boxcull._records.fusion.averaging import angle_unit_of
from boxcull._shapes import FORMATS
from boxcull._shapes.base import BoxFormat, Rows

_OF_CORNERS = "xyxy", "interval", "xyzxyz"
_ROTATED = FORMATS["rotated_rad"]


def unions(box_format: BoxFormat, shapes: Rows, groups: Array, leaders: Array) -> Rows:
    """`groups` numbers each row's group, or is -1. `leaders` has a row of each group.

    A rotated union has its leader's angle, and a group of one keeps its shape exactly.
    """
    name = box_format.name
    if name == "mask":
        return shapes.union(groups)
    if name == "polygon":
        return _polygon_unions(box_format, shapes, groups, leaders)
    if name in _OF_CORNERS:
        return _envelopes(shapes, groups, len(leaders))
    merged, is_shared = shapes.take(leaders, axis=0), _is_shared(groups, len(leaders))
    rows = np.flatnonzero(np.append(is_shared, False)[groups])
    members, groups = shapes.take(rows, axis=0), (is_shared.cumsum() - 1)[groups[rows]]
    united = merged[is_shared]
    if name == "circle":
        united = _around_circles(members, groups, len(united))
    elif name == "quad":
        rotated = box_format.convert_to(_ROTATED, "boxes", united)
        rotated[:, :4] = _around_points(*box_format.corners(np, members), groups, rotated[:, 4])
        united = _ROTATED.convert_to(box_format, "boxes", rotated)
    elif name == "rotated_3d":
        xs, ys = _ROTATED.corners(np, members[:, [0, 1, 3, 4, 6]])
        united[:, [0, 1, 3, 4]] = _around_points(xs, ys, groups, united[:, 6])
        ends = members[:, 2:3] + members[:, 5:6] * [-0.5, 0.5]
        bottom, top = _envelopes(ends, groups, len(united)).T
        united[:, 2], united[:, 5] = (bottom + top) / 2, top - bottom
    else:
        angles = united[:, 4] * angle_unit_of(box_format)
        united[:, :4] = _around_points(*box_format.corners(np, members), groups, angles)
    merged[is_shared] = united
    return merged


def _polygon_unions(box_format: BoxFormat, polygons: Rows, groups: Array, leaders: Array) -> Rows:
    shared = np.flatnonzero(_is_shared(groups, len(leaders)))
    if len(shared) == 0:
        return polygons[leaders]
    try:
        import shapely
    except ModuleNotFoundError as error:
        raise ImportError(advice("a union of polygons", error)) from None
    rows = np.flatnonzero(np.isin(groups, shared))
    rows = rows[groups[rows].argsort(kind="stable")]
    # A traced contour may touch itself, which Shapely must repair first.
    pieces = shapely.buffer(shapely.make_valid(polygons[rows].to_shapely()), 0)
    joined = map(shapely.union_all, np.split(pieces, groups[rows].searchsorted(shared[1:])))
    places = leaders.copy()
    places[shared] = len(polygons) + np.arange(len(shared))
    return box_format.concatenate("boxes", [polygons, list(joined)])[places]


def _is_shared(groups: Array, count: int) -> Array:
    """Whether each group has several members."""
    return np.bincount(groups + 1, minlength=count + 1)[1:] > 1


def _envelopes(boxes: Array, groups: Array, count: int) -> Array:
    """Each box is its least coordinates and then its greatest, in any number of dimensions."""
    envelopes = np.empty((count, boxes.shape[1]))
    _enclose(np.ascontiguousarray(boxes), groups, envelopes)
    return envelopes


@Kernel
def _enclose(boxes: Array, groups: Array, out: Array) -> None:
    axes = boxes.shape[1] // 2
    for envelope in out:
        for axis in range(axes):
            envelope[axis], envelope[axes + axis] = np.inf, -np.inf
    for row, group in enumerate(groups):
        for axis in range(axes if group >= 0 else 0):
            out[group, axis] = min(out[group, axis], boxes[row, axis])
            out[group, axes + axis] = max(out[group, axes + axis], boxes[row, axes + axis])


def _around_points(xs: Array, ys: Array, groups: Array, angles: Array) -> Array:
    """cx, cy, w and h of the rectangle at each angle that encloses its group's rows of points."""
    turns = np.exp(1j * angles)
    points = (xs + 1j * ys) / turns[groups, None]
    points = np.stack([points.real, points.imag], 2)
    boxes = np.hstack([points.min(axis=1), points.max(axis=1)])
    left, top, right, bottom = _envelopes(boxes, groups, len(angles)).T
    centres = (left + right + 1j * (top + bottom)) / 2 * turns
    return np.column_stack([centres.real, centres.imag, right - left, bottom - top])


def _around_circles(circles: Array, groups: Array, count: int) -> Array:
    """About the middle of the box around them."""
    centres, radii = circles[:, :2], circles[:, 2:]
    boxes = _envelopes(np.hstack([centres - radii, centres + radii]), groups, count)
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    reach = np.linalg.norm(centres - middles[groups], axis=1, keepdims=True) + radii
    return np.hstack([middles, _envelopes(np.tile(reach, 2), groups, count)[:, 1:]])
