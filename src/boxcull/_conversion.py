"""`convert`."""

import sys

from boxcull import _cpu, _gpu
from boxcull._formats import FORMATS, recast
from boxcull._inputs.arrays import ArrayLike, beside, cast_to, first_tensor, records_gradient
from boxcull._inputs.boxes import as_boxes, raise_for_boxes
from boxcull._inputs.options import choose


def convert(boxes: ArrayLike, src: str, dst: str) -> ArrayLike:
    """Rewrite boxes in another format.

    Parameters
    ----------
    boxes : array or tensor of shape (N, 4)
    src, dst : {"xyxy", "yxyx", "xywh", "cxcywh", "xyxy_inclusive"}

    Returns
    -------
    array or tensor of shape (N, 4)
        A new one: float32 for float32 and half-precision boxes, otherwise float64. A tensor keeps
        its device and its gradient.

    Examples
    --------
    >>> convert([[10, 20, 30, 60]], "xyxy", "cxcywh")
    array([[20., 40., 20., 40.]])
    """
    source, target = choose("src", src, FORMATS), choose("dst", dst, FORMATS)
    tensor = first_tensor(boxes)
    if tensor is not None and _gpu.serves(tensor, max(source, target)):
        on_device = _gpu.convert(boxes, source, target)
        if on_device is not None:
            return on_device

    rows = as_boxes("boxes", boxes)
    converted, valid = _cpu.convert(rows, source, target)
    if not valid:
        raise_for_boxes("boxes", rows, source)
    if records_gradient(boxes):
        columns = cast_to(boxes.reshape(rows.shape), rows.dtype).unbind(1)
        return sys.modules["torch"].stack(recast(source, target, *columns), 1)
    return beside(tensor, converted)
