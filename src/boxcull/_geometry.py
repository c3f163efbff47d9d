"""The five ways to write an axis-aligned box, and the arithmetic between them.

It is plain arithmetic, which serves SIMD vectors, NumPy columns and torch columns alike.
"""

from typing import Any

XYXY, YXYX, XYXY_INCLUSIVE, XYWH, CXCYWH = range(5)
WITH_SIZES = (XYWH, CXCYWH)

# Within this, by bytes per number, no sum of areas and no squared diagonal overflows.
LARGEST_COORDINATE = {4: 1e18, 8: 1e150}

# A float32 size that changes by more than this share as it becomes corners calls for float64.
SIZE_TOLERANCE = 1 / 256


def recast(src: int, dst: int, a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any, Any]:
    """Rewrite an axis-aligned box."""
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
