"""Conversions that involve rotated boxes or quads, on whole columns.

`xp` is NumPy or torch, so that the same steps carry a tensor's gradient.
"""

from typing import Any

from boxcull._formats import ANGLE_UNIT, CXCYWH, QUAD, UPRIGHT, XYXY, recast, rotated_corners


def convert_rows(xp: Any, rows: Any, src: int, dst: int) -> Any:
    columns = tuple(rows[:, column] for column in range(rows.shape[1]))
    if src in UPRIGHT and dst in UPRIGHT:
        columns = recast(src, dst, *columns)
    elif src == dst:
        pass
    elif dst in ANGLE_UNIT:
        columns = _as_rotated(xp, columns, src, ANGLE_UNIT[dst])
    else:
        xs, ys = _corners(xp, columns, src)
        if dst == QUAD:
            return xp.stack([xs, ys], 2).reshape(len(rows), 8)
        columns = recast(XYXY, dst, xp.amin(xs, 1), xp.amin(ys, 1), xp.amax(xs, 1), xp.amax(ys, 1))
    return xp.stack(columns, 1)


def _corners(xp: Any, columns: Any, src: int) -> tuple[Any, Any]:
    """(N, 4) each of x and y."""
    if src == QUAD:
        return xp.stack(columns[::2], 1), xp.stack(columns[1::2], 1)
    if src in UPRIGHT:
        x1, y1, x2, y2 = recast(src, XYXY, *columns)
        return xp.stack([x1, x2, x2, x1], 1), xp.stack([y1, y1, y2, y2], 1)
    x, y, width, height, angle = columns
    angle = angle * ANGLE_UNIT[src]
    xs, ys = rotated_corners(width, height, xp.cos(angle), xp.sin(angle))
    return x[:, None] + xp.stack(xs, 1), y[:, None] + xp.stack(ys, 1)


def _as_rotated(xp: Any, columns: Any, src: int, angle_unit: float) -> tuple[Any, ...]:
    if src in UPRIGHT:
        return (*recast(src, CXCYWH, *columns), xp.zeros_like(columns[0]))
    if src in ANGLE_UNIT:
        return (*columns[:4], columns[4] * (ANGLE_UNIT[src] / angle_unit))
    *box, angle = _tightest_rectangle(xp, *_corners(xp, columns, QUAD))
    return (*box, angle / angle_unit)


def _tightest_rectangle(xp: Any, xs: Any, ys: Any) -> tuple[Any, ...]:
    """It lies along an edge. The first wins a near tie, so a rectangle keeps its width."""
    x0, y0 = xs[:, 0], ys[:, 0]
    xs, ys = xs - x0[:, None], ys - y0[:, None]
    angles = xp.arctan2(xp.roll(ys, -1, 1) - ys, xp.roll(xs, -1, 1) - xs)
    cos, sin = xp.cos(angles), xp.sin(angles)
    # (N, edge, corner): each corner's place along and across each edge.
    along = cos[:, :, None] * xs[:, None] + sin[:, :, None] * ys[:, None]
    across = cos[:, :, None] * ys[:, None] - sin[:, :, None] * xs[:, None]
    (width, u), (height, v) = (
        (xp.amax(place, 2) - xp.amin(place, 2), (xp.amax(place, 2) + xp.amin(place, 2)) / 2)
        for place in (along, across)
    )
    areas = width * height
    is_tight = areas <= xp.amin(areas, 1)[:, None] * 1.0001
    is_first_tight = is_tight & (xp.cumsum(is_tight, 1) == 1)
    per_edge = (u * cos - v * sin, u * sin + v * cos, width, height, angles)
    x, y, width, height, angle = ((values * is_first_tight).sum(1) for values in per_edge)
    return x0 + x, y0 + y, width, height, angle
