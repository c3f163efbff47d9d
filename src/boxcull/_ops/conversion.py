"""`convert`."""

import sys

from numpy import ndarray

from boxcull import _gpu
from boxcull._errors import InputError
from boxcull._inputs.arrays import (
    ArrayLike,
    cast_to,
    first_tensor,
    in_graph,
    records_gradient,
    to_device_of,
    viewed,
)
from boxcull._shapes import BoxFormat, as_format
from boxcull._shapes.base import NoConversionError

_CHECKED: dict[str, BoxFormat] = {}  # A plain dict is quicker than the table.


def convert(boxes: ArrayLike, src: str, dst: str) -> ArrayLike:
    """Rewrite shapes in another format.

    Where `dst` cannot hold a shape, the result is the smallest one that encloses it: the
    axis-aligned box around a rotated box, a quad or a mask, or the rotated box around a quad.

    Parameters
    ----------
    boxes : array or tensor of N shapes
    src, dst : box formats, as in `iou`
        Two whose shapes can enclose one another. Nothing becomes a mask or a pose.

    Returns
    -------
    array or tensor of N rows
        A new one: float32 for float32 and half-precision boxes, otherwise float64. A tensor keeps
        its device and its gradient. Quads are (N, 8), and polygons (N, K, 2).

    Examples
    --------
    >>> convert([[10, 20, 30, 60]], "xyxy", "cxcywh")
    array([[20., 40., 20., 40.]])
    >>> convert([[5, 5, 4, 2, 90]], "rotated_deg", "xyxy").round(6)
    array([[4., 3., 6., 7.]])
    """
    tensor = None if type(boxes) is ndarray else first_tensor(boxes)
    if tensor is not None and in_graph():
        from boxcull._ops import torch_arithmetic

        return torch_arithmetic.convert(boxes, as_format(src, "src"), as_format(dst, "dst"))

    try:
        source, target = _CHECKED[src], _CHECKED[dst]
    except (KeyError, TypeError):
        source, target = _CHECKED[src], _CHECKED[dst] = as_format(src, "src"), as_format(dst, "dst")
    if tensor is not None and tensor.is_cuda:
        on_device = _gpu.convert(boxes, source, target)
        if on_device is not None:
            return on_device

    rows = source.read("boxes", boxes if tensor is None else viewed(boxes))
    try:
        converted = source.convert_to(target, "boxes", rows)
    except NoConversionError:
        raise InputError(f"{src!r} cannot be rewritten as dst {dst!r}", argument="src") from None
    if tensor is None:
        return converted
    if not source.columns:
        if records_gradient(boxes):
            problem = f"requires grad, but {src!r} converts without one; pass boxes.detach()"
            raise InputError(problem, argument="boxes")
        return boxes.clone() if source is target else to_device_of(tensor, converted)
    if records_gradient(boxes):
        tracked = cast_to(boxes.reshape(rows.shape), rows.dtype)
        return target.converted(sys.modules["torch"], tracked, source)
    return to_device_of(tensor, converted)
