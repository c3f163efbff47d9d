"""`iou` and `convert` as plain torch arithmetic, for when autograd or a graph records the call."""

import math

import torch
from torch import Tensor

import boxcull
from boxcull._errors import InputError
from boxcull._geometry import XYXY, recast
from boxcull._inputs.arrays import (
    ArrayLike,
    check_paired,
    first_tensor,
    in_graph,
    refuse_gradient,
    working_precision,
)
from boxcull._memory import check_matrix_fits
from boxcull._ops import torch_graphs
from boxcull._ops.torch_graphs import as_tensor
from boxcull._shapes import BoxFormat
from boxcull._shapes.base import NoConversionError


def overlap(
    a: Tensor, b: Tensor, layout: int, metric: str = "iou", *, clamp: bool = False
) -> Tensor:
    """The overlap of two sets of (..., 4) axis-aligned boxes that broadcast against each other.

    The formulas are those of `_cpu/shapes/boxes.py`, and the gradients those of torchvision's
    losses. In those, boxes that only touch get no gradient from their intersection. With `clamp`
    they do, as in torchvision's `box_iou`.
    """
    ax1, ay1, ax2, ay2 = recast(layout, XYXY, *a.unbind(-1))
    bx1, by1, bx2, by2 = recast(layout, XYXY, *b.unbind(-1))
    width = torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)
    height = torch.minimum(ay2, by2) - torch.maximum(ay1, by1)
    shared = width.clamp(min=0) * height.clamp(min=0) if clamp else width.relu() * height.relu()
    area_a, area_b = (ax2 - ax1) * (ay2 - ay1), (bx2 - bx1) * (by2 - by1)
    if metric == "ios":
        return _ratio(shared, torch.minimum(area_a, area_b))

    union = area_a + area_b - shared
    iou = _ratio(shared, union)
    if metric == "iou":
        return iou

    hull_width = torch.maximum(ax2, bx2) - torch.minimum(ax1, bx1)
    hull_height = torch.maximum(ay2, by2) - torch.minimum(ay1, by1)
    if metric == "giou":
        hull = hull_width * hull_height
        return iou - _ratio(hull - union, hull)

    dx, dy = ((ax1 - bx1) + (ax2 - bx2)) * 0.5, ((ay1 - by1) + (ay2 - by2)) * 0.5
    diou = iou - _ratio(dx * dx + dy * dy, hull_width * hull_width + hull_height * hull_height)
    if metric == "diou":
        return diou

    turn = _diagonal_angle(ax2 - ax1, ay2 - ay1) - _diagonal_angle(bx2 - bx1, by2 - by1)
    mismatch = turn * turn * (4 / math.pi**2)
    alpha = _ratio(mismatch, 1 - iou + mismatch).detach()  # The paper treats it as a constant.
    return diou - alpha * mismatch


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    """0 for 0 / 0, with a finite gradient."""
    return part / whole.masked_fill(whole == 0, 1)


def _diagonal_angle(width: Tensor, height: Tensor) -> Tensor:
    return torch.atan2(width, height.masked_fill((width == 0) & (height == 0), 1))


def iou(a: ArrayLike, b: ArrayLike, box_format: BoxFormat, metric: str, paired: bool) -> Tensor:
    if torch_graphs.breaks_graph(a, b):
        call = torch_graphs.outside_graph(boxcull.iou)
        overlaps: Tensor = call(a, b, box_format=box_format.name, metric=metric, paired=paired)
        return overlaps
    if box_format.layout is None:
        refuse_gradient(a=a, b=b)
        a, b = as_tensor("a", a), as_tensor("b", b)
        overlaps = torch_graphs.iou(a, b, box_format.name, metric, paired)
        return overlaps

    if in_graph() or torch._C._are_functorch_transforms_active():  # Neither has values to check.
        a, b = _graph_rows("a", a, box_format), _graph_rows("b", b, box_format)
        dtype, is_widened = working_precision(a, b), False
        if paired:
            a, b = torch.stack([a, b]).unbind()  # Raises for unequal lengths, whenever it runs.
    else:
        device = first_tensor(a, b).device
        a, is_a_widened = _checked_rows("a", a, box_format, device)
        b, is_b_widened = _checked_rows("b", b, box_format, device)
        dtype, is_widened = working_precision(a, b), is_a_widened or is_b_widened
        if not paired and a.is_cpu:
            check_matrix_fits(len(a), len(b), dtype.itemsize)
        if paired:
            check_paired(len(a), len(b))

    a, b = (rows.to(torch.float64 if is_widened else dtype) for rows in (a, b))
    return overlap(a if paired else a[:, None], b, box_format.layout, metric).to(dtype)


def _checked_rows(
    name: str, value: ArrayLike, box_format: BoxFormat, device: torch.device
) -> tuple[Tensor, bool]:
    """The boxes, checked as in any other call, and whether their corners need float64."""
    rows = box_format.read(name, value)
    is_widened = box_format.checked_bounds(name, rows).itemsize > rows.itemsize
    tensor = box_format.hold(name, value) if isinstance(value, Tensor) else torch.tensor(rows)
    return tensor.as_subclass(Tensor).to(device), is_widened


def _graph_rows(name: str, value: ArrayLike, box_format: BoxFormat) -> Tensor:
    """A graph has no values to check, and a test of the length would freeze that."""
    rows = as_tensor(name, value)
    if not box_format.columns:
        problem = f"cannot be converted from {box_format.name!r} while torch records a graph"
        raise InputError(problem, argument=name)
    box_format.check_tag(name, rows)
    return rows.reshape(rows.shape[0], box_format.columns)


def convert(boxes: Tensor, source: BoxFormat, target: BoxFormat) -> Tensor:
    """`convert` in a graph."""
    rows = _graph_rows("boxes", boxes, source)
    try:
        converted: Tensor = target.converted(torch, rows.to(working_precision(rows)), source)
    except NoConversionError:
        problem = f"{source.name!r} cannot be rewritten as dst {target.name!r}"
        raise InputError(problem, argument="src") from None
    return converted
