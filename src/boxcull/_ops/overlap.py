"""`iou`."""

from typing import Any

from numpy import empty, ndarray

from boxcull import _gpu
from boxcull._cpu.pairwise import overlaps, overlaps_on_threads, prepare
from boxcull._cpu.shapes.boxes import as_shapes
from boxcull._geometry import WITH_SIZES
from boxcull._inputs.arrays import (
    FLOAT32,
    FLOAT64,
    ArrayLike,
    check_paired,
    first_tensor,
    in_graph,
    records_gradient,
    to_device_of,
    viewed,
)
from boxcull._memory import check_matrix_fits
from boxcull._shapes import BoxFormat, as_format

_LARGE = 1 << 23  # From so many overlaps, memory is checked and threads share the work.

# For each format and metric: their records, and a place to keep the kernel of each dtype.
_PLANS: dict[str, dict[str, tuple[BoxFormat, int, dict[Any, Any]]]] = {}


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
        Others: "quad", convex, (N, 8) or (N, 4, 2); "polygon", (K, 2) rings or Shapely geometries;
        "mask", (N, H, W) booleans, a `Masks` or COCO RLE; "pose", (N, K, 2 or 3) or a `Poses`;
        "circle", cx, cy, r; "interval", (N, 2); "xyzxyz", (N, 6); "rotated_3d", (N, 7).
    metric : {"iou", "ios", "giou", "diou", "ciou", "probiou", "oks"}
        Intersection over the union, over the smaller area, or, for axis-aligned boxes, one of the
        three that subtract a penalty from IoU and so may be negative. Rotated boxes also take
        ProbIoU. For poses, "iou" means OKS.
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
        shape_format, metric_code, kernels = _PLANS[box_format][metric]
    except (KeyError, TypeError):
        shape_format, kernels = as_format(box_format), {}
        metric_code = shape_format.metric(metric)
        _PLANS.setdefault(box_format, {})[metric] = shape_format, metric_code, kernels

    tensor = None if type(a) is type(b) is ndarray else first_tensor(a, b)
    if tensor is not None:
        if in_graph() or records_gradient(a) or records_gradient(b):
            from boxcull._ops import torch_arithmetic

            return torch_arithmetic.iou(a, b, shape_format, metric, bool(paired))
        if tensor.is_cuda:
            on_device = _gpu.overlaps(a, b, shape_format, metric_code, paired=paired)
            if on_device is not None:
                return on_device
            a, b = _gpu.to_host(a, b)
        a, b = viewed(a), viewed(b)

    a, b = shape_format.read("a", a), shape_format.read("b", b)
    if type(a) is not ndarray or a.dtype is not b.dtype:
        a, b = shape_format.comparable(a, b)
    rows, columns = len(a), len(b)
    shapes, others = shape_format.to_fields(a, metric_code), shape_format.to_fields(b, metric_code)
    dtype = shapes[0].dtype
    if shape_format.layout in WITH_SIZES and not dtype == others[0].dtype == a.dtype:
        # float32 corners would have lost a size, so both sets must be measured in float64.
        a, b = a.astype(FLOAT64), b.astype(FLOAT64)
        wide = iou(a, b, box_format=box_format, metric=metric, paired=paired)
        return to_device_of(tensor, wide.astype(FLOAT32))

    if paired:
        check_paired(rows, columns)
        out = overlaps(as_shapes(shapes), as_shapes(others), metric_code, paired=True)
    elif rows * columns > _LARGE:
        check_matrix_fits(rows, columns, dtype.itemsize)
        out = overlaps_on_threads(as_shapes(shapes), as_shapes(others), metric_code)
    else:
        if (fill := kernels.get(dtype)) is None:
            fill = kernels[dtype] = prepare(as_shapes(shapes), metric_code, False)
        out = empty((rows, columns), dtype)
        out = out if fill(shapes, others, out) else None

    if out is None:
        shape_format.raise_for_bad_row("a", a, shapes[0])
        shape_format.raise_for_bad_row("b", b, others[0])
        raise AssertionError("the kernel refused boxes that pass every check")
    return out if tensor is None else to_device_of(tensor, out)
