"""`convert`."""

import sys

import numpy as np

from boxcull import _cpu, _gpu
from boxcull._calls import everyday
from boxcull._calls.planar import convert_rows
from boxcull._formats import FORMATS, INTERVAL, MASK, UPRIGHT, XYXY, XYZXYZ
from boxcull._inputs.arrays import ArrayLike, beside, cast_to, first_tensor, records_gradient
from boxcull._inputs.boxes import as_boxes
from boxcull._inputs.faults import raise_for_boxes
from boxcull._inputs.options import choose
from boxcull._rules import IOU


def convert(boxes: ArrayLike, src: str, dst: str) -> ArrayLike:
    """Rewrite shapes in another format.

    Where `dst` cannot hold a shape, the result is the smallest one that encloses it: the upright
    box around a rotated box, a quad or a mask, or the rotated box around a quad.

    Parameters
    ----------
    boxes : array or tensor of N shapes
    src, dst : box formats, as in `iou`
        Any two 2-D ones, except that nothing becomes a mask and a mask becomes only an upright box.

    Returns
    -------
    array or tensor of N rows
        A new one: float32 for float32 and half-precision boxes, otherwise float64. A tensor keeps
        its device and its gradient. Quads are (N, 8).

    Examples
    --------
    >>> convert([[10, 20, 30, 60]], "xyxy", "cxcywh")
    array([[20., 40., 20., 40.]])
    >>> convert([[5, 5, 4, 2, 90]], "rotated_deg", "xyxy").round(6)
    array([[4., 3., 6., 7.]])
    """
    if (found := everyday.convert(boxes, src, dst)) is not None:
        return found

    source, target = choose("src", src, FORMATS), choose("dst", dst, FORMATS)
    if not _has_meaning(source, target):
        raise ValueError(f"src {src!r} cannot be rewritten as dst {dst!r}")
    tensor = first_tensor(boxes)
    if tensor is not None and _gpu.serves(tensor, source) and _gpu.serves(tensor, target):
        on_device = _gpu.convert(boxes, source, target)
        if on_device is not None:
            return on_device

    rows = as_boxes("boxes", boxes, source)
    if source == MASK:
        rows, source = _cpu.as_shapes(rows, MASK, IOU).bounds, XYXY

    if source in UPRIGHT and target in UPRIGHT:
        converted, valid = _cpu.convert(rows, source, target)
        if not valid:
            raise_for_boxes("boxes", rows, source, converted)
    else:
        raise_for_boxes("boxes", rows, source, _cpu.as_shapes(rows, source, IOU).bounds)
        converted = convert_rows(np, rows, source, target)
    if records_gradient(boxes):
        tracked = cast_to(boxes.reshape(rows.shape), rows.dtype)
        return convert_rows(sys.modules["torch"], tracked, source, target)
    return beside(tensor, converted)


def _has_meaning(source: int, target: int) -> bool:
    if source == MASK or target == MASK:
        return target in UPRIGHT
    return source == target or not {source, target} & {INTERVAL, XYZXYZ}
