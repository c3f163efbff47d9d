"""The ways to write a shape as a row of numbers, and the arithmetic between them.

The functions are plain arithmetic, which serves Numba's numbers and whole columns alike.
"""

import math
from typing import Any

XYXY, YXYX, XYXY_INCLUSIVE, XYWH, CXCYWH = range(5)
ROTATED_DEG, ROTATED_RAD, CXCYWHR, QUAD, INTERVAL, XYZXYZ, MASK = range(5, 12)
FORMATS = {
    "xyxy": XYXY,
    "yxyx": YXYX,
    "xyxy_inclusive": XYXY_INCLUSIVE,
    "xywh": XYWH,
    "cxcywh": CXCYWH,
    "rotated_deg": ROTATED_DEG,
    "rotated_rad": ROTATED_RAD,
    "cxcywhr": CXCYWHR,
    "quad": QUAD,
    "interval": INTERVAL,
    "xyzxyz": XYZXYZ,
    "mask": MASK,
}
NAMES = {code: name for name, code in FORMATS.items()}

UPRIGHT = frozenset({XYXY, YXYX, XYXY_INCLUSIVE, XYWH, CXCYWH})
WITH_SIZES = (XYWH, CXCYWH)
# The rotated formats, and one unit of their angle in radians, clockwise on screen.
ANGLE_UNIT = {ROTATED_DEG: math.pi / 180, ROTATED_RAD: 1.0, CXCYWHR: -math.pi / 180}
COLUMNS = (
    dict.fromkeys(UPRIGHT, 4) | dict.fromkeys(ANGLE_UNIT, 5) | {QUAD: 8, INTERVAL: 2, XYZXYZ: 6}
)

# Within these, by bytes per number, no sum of areas or volumes and no squared diagonal overflows.
LARGEST_COORDINATE = {4: 1e18, 8: 1e150}
LARGEST_COORDINATE_3D = {4: 1e12, 8: 1e100}


def recast(src: int, dst: int, a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any, Any]:
    """Rewrite an upright box."""
    if src == dst:
        return a, b, c, d

    if src == XYXY:
        x1, y1, x2, y2 = a, b, c, d
    elif src == YXYX:
        x1, y1, x2, y2 = b, a, d, c
    elif src == XYXY_INCLUSIVE:
        x1, y1, x2, y2 = a, b, c + 1, d + 1
    elif src == XYWH:
        x1, y1, x2, y2 = a, b, a + c, b + d
    else:
        x1, y1, x2, y2 = a - c / 2, b - d / 2, a + c / 2, b + d / 2

    if dst == XYXY:
        return x1, y1, x2, y2
    if dst == YXYX:
        return y1, x1, y2, x2
    if dst == XYXY_INCLUSIVE:
        return x1, y1, x2 - 1, y2 - 1
    width, height = (c, d) if src in WITH_SIZES else (x2 - x1, y2 - y1)
    if dst == XYWH:
        return x1, y1, width, height
    return (x1 + x2) / 2, (y1 + y2) / 2, width, height


def rotated_corners(width: Any, height: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    """The four x and four y, from the centre: top left first, then clockwise, before turning."""
    along_x, along_y = width / 2 * cos, width / 2 * sin
    down_x, down_y = -height / 2 * sin, height / 2 * cos
    return (
        (-along_x - down_x, along_x - down_x, along_x + down_x, down_x - along_x),
        (-along_y - down_y, along_y - down_y, along_y + down_y, down_y - along_y),
    )
