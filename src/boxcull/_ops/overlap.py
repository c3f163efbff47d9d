"""`iou`."""

from numpy import ndarray

from boxcull import _gpu
from boxcull._cpu.pairwise import overlaps
from boxcull._errors import InputError, Option
from boxcull._geometry import WITH_SIZES
from boxcull._inputs.arrays import (
    FLOAT32,
    FLOAT64,
    ArrayLike,
    first_tensor,
    in_graph,
    records_gradient,
    to_device_of,
    viewed,
)
from boxcull._memory import ALWAYS_FITS, check_matrix_fits
from boxcull._shapes import FORMATS, as_format

_OFFERED = {
    name: {metric: (box_format, code) for metric, code in box_format.metrics.items()}
    for name, box_format in FORMATS.items()
}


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
        Axis-aligned boxes, (N, 4): "xyxy", "yxyx", "xywh", "cxcywh" or "xyxy_inclusive".
        Rotated boxes, (N, 5): cx, cy, w, h and an angle that turns clockwise on screen
        ("rotated_deg", "rotated_rad") or counter-clockwise in degrees ("cxcywhr").
        Others: "quad", convex, (N, 8) or (N, 4, 2); "interval", (N, 2); "xyzxyz", (N, 6);
        "mask", (N, H, W) booleans.
    metric : {"iou", "ios", "giou", "diou", "ciou"}
        Intersection over the union, over the smaller area, or, for axis-aligned boxes, one of the
        three that subtract a penalty from IoU and so may be negative.
    paired : bool
        Compare `a[i]` with `b[i]` only.

    Returns
    -------
    array or tensor of shape (N, M), or (N,) if `paired`
        Never NaN: a box without area intersects nothing. float32 if both inputs are float32 or
        half precision, otherwise float64. Axis-aligned boxes carry a gradient.

    Examples
    --------
    >>> iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [8, 8, 9, 9]])
    array([[0.5, 0. ]])
    """
    try:
        shape_format, metric_code = _OFFERED[box_format][metric]
    except (KeyError, TypeError):
        as_format(box_format).metric(metric)  # Says which name is wrong.
        raise

    tensor = None if type(a) is type(b) is ndarray else first_tensor(a, b)
    if tensor is not None:
        if in_graph() or records_gradient(a) or records_gradient(b):
            from boxcull._ops import torch_arithmetic

            return torch_arithmetic.iou(a, b, shape_format, metric, bool(paired))
        if _gpu.serves(tensor, shape_format):
            on_device = _gpu.overlaps(a, b, shape_format, metric_code, paired=paired)
            if on_device is not None:
                return on_device
        a, b = viewed(a), viewed(b)

    a, b = shape_format.read_pair(a, b)
    shapes, others = shape_format.to_shapes(a, metric_code), shape_format.to_shapes(b, metric_code)
    # float32 boxes get float64 corners if float32 would lose a size. Then both sets must.
    is_widened = shape_format.layout in WITH_SIZES and a.itemsize < max(
        shapes.bounds.itemsize, others.bounds.itemsize
    )
    if is_widened:
        wide = (shape_format.to_shapes(rows.astype(FLOAT64), metric_code) for rows in (a, b))
        shapes, others = wide

    if paired and len(a) != len(b):
        problem = f" needs equal lengths, but a has {len(a)} and b has {len(b)}"
        raise InputError(Option("paired", True), problem)
    if not paired and len(a) * len(b) * 8 > ALWAYS_FITS:
        check_matrix_fits(len(a), len(b), shapes.bounds.itemsize)

    result = overlaps(shapes, others, metric_code, bool(paired))
    if result is None:
        shape_format.raise_for_bad_row("a", a, shapes.bounds)
        shape_format.raise_for_bad_row("b", b, others.bounds)
        raise AssertionError("the kernel refused boxes that pass every check")
    if is_widened:
        result = result.astype(FLOAT32)
    return result if tensor is None else to_device_of(tensor, result)
