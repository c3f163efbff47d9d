"""The one shape that encloses each group of shapes, for `merge` and `merge_tiles`."""

import numpy as np

from boxcull._extras import advice
from boxcull._inputs.arrays import Array
from boxcull._shapes import FORMATS
from boxcull._shapes.base import BoxFormat, Rows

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
    merged = shapes.take(leaders, axis=0)
    is_shared = _is_shared(groups, len(leaders))
    rows = np.flatnonzero(np.append(is_shared, False)[groups])
    members, groups = shapes.take(rows, axis=0), (is_shared.cumsum() - 1)[groups[rows]]
    frames = merged[is_shared]
    if name == "circle":
        merged[is_shared] = _around_circles(members, groups, len(frames))
    elif name == "quad":
        turned = box_format.convert_to(_ROTATED, "boxes", frames)
        xs, ys = box_format.corners(np, members)
        turned[:, :4] = _around_points(xs, ys, groups, turned[:, 4])
        merged[is_shared] = _ROTATED.convert_to(box_format, "boxes", turned)
    elif name == "rotated_3d":
        xs, ys = _ROTATED.corners(np, members[:, [0, 1, 3, 4, 6]])
        frames[:, [0, 1, 3, 4]] = _around_points(xs, ys, groups, frames[:, 6])
        z, half = members[:, 2], members[:, 5] / 2
        bottom, top = _extremes(z - half, z + half, groups, len(frames))
        frames[:, 2], frames[:, 5] = (bottom + top) / 2, top - bottom
        merged[is_shared] = frames
    elif unit := getattr(box_format, "angle_unit", 0):
        xs, ys = box_format.corners(np, members)
        merged[is_shared, :4] = _around_points(xs, ys, groups, frames[:, 4] * unit)
    else:  # Corners, in one, two or three dimensions.
        axes = box_format.columns // 2
        for axis in range(axes):
            lows, highs = members[:, axis], members[:, axes + axis]
            frames[:, axis], frames[:, axes + axis] = _extremes(lows, highs, groups, len(frames))
        merged[is_shared] = frames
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


def _extremes(lows: Array, highs: Array, groups: Array, count: int) -> tuple[Array, Array]:
    low, high = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(low, groups, lows)
    np.maximum.at(high, groups, highs)
    return low, high


def _around_points(xs: Array, ys: Array, groups: Array, angles: Array) -> Array:
    """cx, cy, w and h of the rectangle at each angle that encloses its group's rows of points."""
    turns = np.exp(1j * angles)
    points = (xs + 1j * ys) / turns[groups, None]
    left, right = _extremes(points.real.min(1), points.real.max(1), groups, len(angles))
    top, bottom = _extremes(points.imag.min(1), points.imag.max(1), groups, len(angles))
    centres = (left + right + 1j * (top + bottom)) / 2 * turns
    return np.column_stack([centres.real, centres.imag, right - left, bottom - top])


def _around_circles(circles: Array, groups: Array, count: int) -> Array:
    """About the middle of the box around them."""
    x, y, radii = circles.T
    middle_x, middle_y = (
        np.mean(_extremes(v - radii, v + radii, groups, count), 0) for v in (x, y)
    )
    reach = np.hypot(x - middle_x[groups], y - middle_y[groups]) + radii
    return np.column_stack([middle_x, middle_y, _extremes(reach, reach, groups, count)[1]])
