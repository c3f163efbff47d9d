"""The five formats of axis-aligned boxes, and the kernel that converts between them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ascontiguousarray, empty

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.shapes.boxes import as_shapes, diagonal_angles
from boxcull._cpu.shapes.protocol import Fields, Shapes
from boxcull._cpu.simd.blocks import Block, block_from, is_good, write_rows
from boxcull._cpu.simd.vector import WIDTH, absolute, bits, lane, minimum
from boxcull._geometry import CXCYWH, SIZE_TOLERANCE, WITH_SIZES, XYXY, XYXY_INCLUSIVE, recast
from boxcull._inputs.bad_rows import Name, Problems
from boxcull._rules import CIOU, DIOU, GIOU, IOU
from boxcull._shapes.base import BoxFormat, box_corners, columns_of, negative_sizes, xy

# The flags that the kernel returns.
_BAD_ROW, _SIZE_LOST = 1, 2

_FEW = 100  # NumPy copies fewer strided rows than this sooner than the kernel does.

_recast = inlined(recast)


class AxisAlignedFormat(BoxFormat):
    metrics = {**BoxFormat.metrics, "giou": GIOU, "diou": DIOU, "ciou": CIOU}  # noqa: RUF012
    layout: int
    is_rectangle = True

    def __init__(self, name: str, headings: str, layout: int) -> None:
        super().__init__(name, headings)
        self.layout = layout

    def to_shapes(self, rows: Array, metric: int, threshold: float | None = None) -> Shapes:
        return as_shapes(self.to_fields(rows, metric))

    def to_fields(self, rows: Array, metric: int, threshold: float | None = None) -> Fields:
        if self.layout == XYXY and (len(rows) < _FEW or rows.flags.c_contiguous):
            corners = ascontiguousarray(rows)
        else:
            corners, _ = self._to_corners(rows)
        if metric == IOU:
            return (corners,)
        return corners, diagonal_angles(corners) if metric == CIOU else corners, metric

    def checked_bounds(self, name: Name, rows: Array) -> Array:
        corners, flags = self._to_corners(rows)
        if flags & _BAD_ROW:
            self.raise_for_bad_row(name, rows, corners)
        return corners

    def _to_corners(self, rows: Array) -> tuple[Array, int]:
        """In float64 if float32 corners cannot hold a size, as for small boxes on a map."""
        dtype = rows.dtype
        corners = empty(rows.shape, dtype)
        flags = _converter(dtype)(rows, self.layout, XYXY, corners)
        if flags & _SIZE_LOST and rows.itemsize == 4:
            narrow, (corners, _) = corners, self._to_corners(rows.astype(np.float64))
            corners[np.isnan(narrow[:, 0]), 0] = math.nan
        return corners, flags

    def convert_to(self, target: BoxFormat, name: Name, rows: Array) -> Any:
        if target.layout is None:
            return super().convert_to(target, name, rows)
        dtype = rows.dtype
        out = empty(rows.shape, dtype)
        if _converter(dtype)(rows, self.layout, target.layout, out) & _BAD_ROW:
            self.raise_for_bad_row(name, rows, out)
        return out

    def transformed(
        self, name: str, rows: Array, scale: Any, shift: Any, image_hw: Any = None
    ) -> Array:
        corners = np.stack(self.extent(np, rows.astype(np.float64)))
        corners = corners.reshape(2, 2, -1) * xy(scale).T + xy(shift).T
        if image_hw is not None:
            corners = corners.clip(0, xy(image_hw).T[::-1])
        return np.stack(recast(XYXY, self.layout, *corners[0], *corners[1]), 1, dtype=rows.dtype)

    def problems(self, columns: Array, bounds: Array) -> Problems:
        if self.layout in WITH_SIZES:
            return negative_sizes(columns[2], columns[3])
        x1, y1, x2, y2 = recast(self.layout, XYXY, *columns)
        one = " + 1" if self.layout == XYXY_INCLUSIVE else ""
        return {
            f"has x2{one} < x1; are these xywh boxes?": x2 < x1,
            f"has y2{one} < y1; are these xywh boxes?": y2 < y1,
        }

    def converted(self, xp: Any, rows: Any, source: BoxFormat) -> Any:
        if source.layout is None:
            return xp.stack(recast(XYXY, self.layout, *source.extent(xp, rows)), 1)
        return xp.stack(recast(source.layout, self.layout, *columns_of(rows)), 1)

    def extent(self, xp: Any, rows: Any) -> tuple[Any, ...]:
        return recast(self.layout, XYXY, *columns_of(rows))

    def corners(self, xp: Any, rows: Any) -> tuple[Any, Any]:
        return box_corners(xp, *self.extent(xp, rows))

    def rectangle(self, xp: Any, rows: Any, angle_unit: float) -> tuple[Any, ...]:
        return *recast(self.layout, CXCYWH, *columns_of(rows)), xp.zeros_like(rows[:, 0])


@functools.cache
def _converter(precision: np.dtype[Any]) -> Callable[[Array, int, int, Array], int]:
    example = empty((0, 4), precision)
    return _convert.entry_point(example, 0, 0, example)


@functools.partial(Kernel, strided=True)
def _convert(boxes: Array, src: int, dst: int, out: Array) -> int:
    """`out` is contiguous. A bad box gets a NaN there."""
    if boxes.strides != out.strides:
        for i in range(len(boxes)):
            row = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = row
        boxes = out
    flags = 0
    for start in range(0, len(boxes), WIDTH):
        a, b, c, d, rows = block_from(boxes, start)
        x1, y1, x2, y2 = _recast(src, XYXY, a, b, c, d)
        good = is_good(out, Block(x1, y1, x2, y2, rows))
        if src in WITH_SIZES:
            # A small size, even a negative one, can vanish beside a large corner.
            good = good & (minimum(c, d) >= 0)
            lost = absolute(x2 - x1 - c) > c * SIZE_TOLERANCE
            lost = lost | (absolute(y2 - y1 - d) > d * SIZE_TOLERANCE)
            flags |= _SIZE_LOST if bits(lost & good) else 0
        write_rows(out, start, _recast(src, dst, a, b, c, d))
        if bits(good) != 255:
            flags |= _BAD_ROW
            for i in range(WIDTH):
                if not lane(good, i):
                    out[lane(rows, i), 0] = math.nan
    return flags
