"""`iou`."""

import numpy as np

from boxcull import _cpu, _gpu
from boxcull._calls import everyday
from boxcull._formats import MASK
from boxcull._inputs.arrays import ArrayLike, beside, first_tensor, refuse_gradient
from boxcull._inputs.boxes import as_boxes, format_and_metric
from boxcull._inputs.faults import raise_for_boxes
from boxcull._memory import check_matrix_fits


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
    a, b : arrays or tensors of N and M shapes
    box_format : str
        Upright boxes, (N, 4): "xyxy", "yxyx", "xywh", "cxcywh" or "xyxy_inclusive".
        Rotated boxes, (N, 5): cx, cy, w, h and an angle that turns clockwise on screen
        ("rotated_deg", "rotated_rad") or counter-clockwise in degrees ("cxcywhr").
        Others: "quad", convex, (N, 8) or (N, 4, 2); "interval", (N, 2); "xyzxyz", (N, 6);
        "mask", (N, H, W) booleans.
    metric : {"iou", "ios", "giou", "diou", "ciou"}
        Intersection over the union, over the smaller area, or, for upright boxes, one of the
        three that subtract a penalty from IoU and so may be negative.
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
    if not paired and (found := everyday.overlaps(a, b, box_format, metric)) is not None:
        return found

    layout, measure = format_and_metric(box_format, metric)
    tensor = first_tensor(a, b)
    if tensor is not None:
        refuse_gradient(a=a, b=b)
        if _gpu.serves(tensor, layout):
            on_device = _gpu.overlaps(a, b, layout, measure, paired=paired)
            if on_device is not None:
                return on_device

    a, b = as_boxes("a", a, layout), as_boxes("b", b, layout)
    if layout == MASK:
        if a.shape[1:] != b.shape[1:] and len(a) and len(b):
            raise ValueError(f"a has masks of {a.shape[1:]}, but b of {b.shape[1:]}; resize one")
    elif a.itemsize != b.itemsize:
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    if not paired:
        check_matrix_fits(len(a), len(b), 8 if layout == MASK else a.itemsize)
    elif len(a) != len(b):
        raise ValueError(f"paired=True needs equal lengths, but a has {len(a)} and b has {len(b)}")

    shapes, others = _cpu.as_shapes(a, layout, measure), _cpu.as_shapes(b, layout, measure)
    overlaps = _cpu.overlaps(shapes, others, measure, paired=paired)
    if overlaps is None:
        raise_for_boxes("a", a, layout, shapes.bounds)
        raise_for_boxes("b", b, layout, others.bounds)
        raise AssertionError("the kernel refused boxes that pass every check")
    return beside(tensor, overlaps)
