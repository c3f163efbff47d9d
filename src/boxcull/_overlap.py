"""`iou`."""

import numpy as np

from boxcull import _cpu, _gpu
from boxcull._formats import FORMATS
from boxcull._inputs.arrays import ArrayLike, beside, first_tensor, refuse_gradient
from boxcull._inputs.boxes import as_boxes, raise_for_boxes
from boxcull._inputs.memory import check_matrix_fits
from boxcull._inputs.options import choose
from boxcull._rules import METRICS


def iou(
    a: ArrayLike,
    b: ArrayLike,
    *,
    box_format: str = "xyxy",
    metric: str = "iou",
    paired: bool = False,
) -> ArrayLike:
    """Measure how much boxes overlap.

    Parameters
    ----------
    a, b : arrays or tensors of shape (N, 4) and (M, 4)
    box_format : {"xyxy", "yxyx", "xywh", "cxcywh", "xyxy_inclusive"}
    metric : {"iou", "ios", "giou", "diou", "ciou"}
        Intersection over the union, over the smaller area, or one of the three that subtract a
        penalty from IoU and so may be negative.
    paired : bool
        Compare `a[i]` with `b[i]` only.

    Returns
    -------
    array or tensor of shape (N, M), or (N,) if `paired`
        Never NaN: a box without area intersects nothing. float32 if both inputs are float32 or
        half precision, otherwise float64. There is no gradient.

    Examples
    --------
    >>> iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [8, 8, 9, 9]])
    array([[0.5, 0. ]])
    """
    layout, measure = choose("box_format", box_format, FORMATS), choose("metric", metric, METRICS)
    tensor = first_tensor(a, b)
    if tensor is not None:
        refuse_gradient(a=a, b=b)
        if _gpu.serves(tensor, layout):
            on_device = _gpu.overlaps(a, b, layout, measure, paired=paired)
            if on_device is not None:
                return on_device

    a, b = as_boxes("a", a), as_boxes("b", b)
    if a.itemsize != b.itemsize:
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    if not paired:
        check_matrix_fits(len(a), len(b), a.itemsize)
    elif len(a) != len(b):
        raise ValueError(f"paired=True needs equal lengths, but a has {len(a)} and b has {len(b)}")

    shapes, others = _cpu.as_shapes(a, layout, measure), _cpu.as_shapes(b, layout, measure)
    overlaps = _cpu.overlaps(shapes, others, measure, paired=paired)
    if overlaps is None:
        raise_for_boxes("a", a, layout)
        raise_for_boxes("b", b, layout)
        raise AssertionError("the kernel refused boxes that pass every check")
    return beside(tensor, overlaps)
