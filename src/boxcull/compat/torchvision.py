"""`nms`, `batched_nms`, `box_iou` and `box_convert`, as in `torchvision.ops`.

Eager calls go straight to boxcull. A graph, traced, compiled or exported, gets a custom operator
or plain tensor arithmetic instead, and so does a call that autograd records.
"""

import contextlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

import boxcull
from boxcull._errors import InputError
from boxcull._geometry import CXCYWH, XYWH, XYXY, recast
from boxcull._inputs.arrays import in_graph, records_gradient
from boxcull._inputs.options import as_number, choose
from boxcull._ops import torch_graphs
from boxcull._ops.torch_arithmetic import overlap
from boxcull.compat import _lenient

__all__ = ["batched_nms", "box_convert", "box_iou", "nms"]

_COLUMNS = {"xyxy": 4, "xywh": 4, "cxcywh": 4, "xywhr": 5, "cxcywhr": 5, "xyxyxyxy": 8}
_FULL_PRECISION = (torch.float32, torch.float64)
_LAYOUTS = {"xyxy": XYXY, "xywh": XYWH, "cxcywh": CXCYWH}


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The int64 indices of the xyxy boxes that survive, by falling score.

    >>> nms(torch.tensor([[0.0, 0, 4, 3], [0, 0, 4, 4]]), torch.tensor([0.8, 0.9]), 0.5)
    tensor([1])
    """
    return _nms(boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` within each of the classes `idxs`.

    >>> batched_nms(torch.ones(2, 4).cumsum(1), torch.tensor([0.8, 0.9]), torch.arange(2), 0.5)
    tensor([1, 0])
    """
    if scores is None and boxes.numel() == 0:  # torchvision looks no further than the boxes.
        return boxes.new_empty(0, dtype=torch.int64)
    return _nms(boxes, scores, idxs, iou_threshold)


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The (..., N, M) IoU of (..., N, K) and (..., M, K) boxes in a format of `box_convert`.

    Only axis-aligned boxes may have leading dimensions, and only their IoU has a gradient.

    >>> box_iou(torch.tensor([[0, 0, 4, 4]]), torch.tensor([[0, 0, 4, 2], [8, 8, 9, 9]]))
    tensor([[0.5000, 0.0000]])
    """
    is_plain = not (_needs_torch(boxes1) or records_gradient(boxes2))
    if choose("fmt", fmt, _COLUMNS) > 4:
        return (_rotated_iou if is_plain else _rotated_iou_operator)(boxes1, boxes2, fmt)
    dtype = boxes1.dtype
    if dtype is not boxes2.dtype or dtype not in _FULL_PRECISION:
        dtype = torch.promote_types(torch.promote_types(dtype, boxes2.dtype), torch.float32)
    if is_plain and boxes1.ndim == boxes2.ndim == 2:
        return _iou(boxes1, boxes2, fmt, dtype)
    if is_plain and boxes1.is_cpu and _are_large_batches(boxes1, boxes2):
        pairs = zip(boxes1, boxes2, strict=True)
        return torch.stack([box_iou(some, others, fmt) for some, others in pairs])
    _check_columns("boxes1", boxes1, fmt)
    _check_columns("boxes2", boxes2, fmt)
    a, b = boxes1.to(dtype)[..., None, :], boxes2.to(dtype)[..., None, :, :]
    return overlap(a, b, _LAYOUTS[fmt], clamp=True)


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Rewrite (..., K) boxes within one of two families of formats.

    Axis-aligned boxes are "xyxy", "xywh" or "cxcywh". Rotated ones are "xywhr" (from the top left
    corner), "cxcywhr" or "xyxyxyxy", and turn counter-clockwise in degrees.

    >>> box_convert(torch.tensor([[10, 20, 30, 60]]), "xyxy", "xywh")
    tensor([[10, 20, 20, 40]])
    """
    columns = choose("in_fmt", in_fmt, _COLUMNS)
    if (columns == 4) != (choose("out_fmt", out_fmt, _COLUMNS) == 4):
        raise NotImplementedError(
            f"in_fmt {in_fmt!r} and out_fmt {out_fmt!r} must be both axis-aligned or both rotated; "
            "boxcull.convert goes between the two"
        )
    if in_fmt == out_fmt:
        return boxes.clone()
    _check_columns("boxes", boxes, in_fmt)
    is_plain = boxes.is_cpu and boxes.dtype in _FULL_PRECISION and not _needs_torch(boxes)
    if columns > 4:
        if is_plain:
            return torch.from_numpy(_convert_rotated(np, boxes.numpy(force=True), in_fmt, out_fmt))
        converted: Tensor = _convert_rotated(torch, boxes, in_fmt, out_fmt)
        return converted if boxes.is_floating_point() else converted.round().to(boxes.dtype)
    if is_plain:
        rows = boxes.numpy(force=True)
        with contextlib.suppress(InputError):  # Flipped rows, or differences of boxes.
            converted = boxcull.convert(rows.reshape(-1, 4), in_fmt, out_fmt)
            return torch.from_numpy(converted.reshape(rows.shape))
    return torch.stack(recast(_LAYOUTS[in_fmt], _LAYOUTS[out_fmt], *boxes.unbind(-1)), -1)


def _needs_torch(boxes: Tensor) -> bool:
    return in_graph() or boxes.is_meta or (boxes.requires_grad and torch.is_grad_enabled())


def _check_columns(name: str, boxes: Tensor, fmt: str) -> None:
    if boxes.ndim == 0 or (not torch_graphs.is_tracing() and boxes.shape[-1] != _COLUMNS[fmt]):
        wanted = f"(..., {_COLUMNS[fmt]}) for {fmt!r}"
        raise InputError(f"must have shape {wanted}, not {tuple(boxes.shape)}", argument=name)


def _nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float) -> Tensor:
    if in_graph():
        torch_graphs.refuse_traced_options(iou_threshold)
        return _nms_operator(boxes.detach(), scores.detach(), idxs, iou_threshold)
    threshold = as_number("iou_threshold", iou_threshold)
    if boxes.dtype is torch.float32 and boxes.is_cpu:
        threshold = _lenient.float32_at_or_below(threshold)
    keep: Tensor = _lenient.nms(boxes, scores, threshold, idxs)
    return keep


def _lower_nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float) -> Tensor:
    """The repairs of `_lenient.nms`, made whether or not they are needed: a graph cannot tell."""
    if boxes.dtype is torch.float32 and boxes.is_cpu:
        iou_threshold = _lenient.float32_at_or_below(iou_threshold)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    if iou_threshold < 0:
        starts, ends = torch.zeros_like(starts), torch.ones_like(ends)
    boxes = torch.cat([starts, torch.maximum(starts, ends)], 1)
    if scores.is_floating_point():
        scores = scores.clamp(torch.finfo(scores.dtype).min, torch.finfo(scores.dtype).max)
    threshold = min(max(iou_threshold, 0.0), 1.0)
    return torch_graphs.nms(boxes, scores, idxs, None, threshold, "xyxy", "iou", None, None)


_nms_operator = torch_graphs.composite("torchvision_nms", _lower_nms)


def _iou(boxes1: Tensor, boxes2: Tensor, fmt: str, dtype: torch.dtype) -> Tensor:
    try:
        overlaps: Tensor = boxcull.iou(boxes1, boxes2, box_format=fmt)
    except InputError:
        if fmt == "quad":
            raise
        a, b = _lenient.unflipped("boxes1", boxes1, fmt), _lenient.unflipped("boxes2", boxes2, fmt)
        overlaps = torch.from_numpy(boxcull.iou(a, b, box_format=fmt)).to(boxes1.device)
    return overlaps if overlaps.dtype is dtype else overlaps.to(dtype)


def _are_large_batches(boxes1: Tensor, boxes2: Tensor) -> bool:
    """Whether the batches pair up, with matrices large enough to repay a call for each."""
    a, b = boxes1.shape, boxes2.shape
    return len(a) == len(b) > 2 and a[0] == b[0] > 0 and a[-2] * b[-2] > 4096


def _rotated_iou(boxes1: Tensor, boxes2: Tensor, fmt: str) -> Tensor:
    if fmt == "xywhr":
        boxes1, boxes2 = (box_convert(b.double(), fmt, "cxcywhr") for b in (boxes1, boxes2))
    return _iou(boxes1, boxes2, "quad" if fmt == "xyxyxyxy" else "cxcywhr", torch.float32)


# It has no backward pass, so asking for a gradient raises.
_rotated_iou_operator = torch.library.custom_op(
    "boxcull::rotated_iou", _rotated_iou, mutates_args=()
)


@_rotated_iou_operator.register_fake
def _(boxes1: Tensor, boxes2: Tensor, fmt: str) -> Tensor:
    return boxes1.new_empty((boxes1.shape[0], boxes2.shape[0]), dtype=torch.float32)


def _convert_rotated(xp: Any, boxes: Any, in_fmt: str, out_fmt: str) -> Any:
    """Between the rotated formats, by way of the top left corner. `xp` is NumPy or torch."""
    x, y, *rest = (boxes[..., column] for column in range(_COLUMNS[in_fmt]))
    if in_fmt == "xyxyxyxy":
        x2, y2, x3, y3 = rest[:4]
        run, rise, down_x, down_y = x2 - x, y - y2, x3 - x2, y3 - y2
        width, height = xp.hypot(run * 1.0, rise * 1.0), xp.hypot(down_x * 1.0, down_y * 1.0)
        angle = xp.rad2deg(xp.arctan2(rise, run))
        if out_fmt == "xywhr":
            return xp.stack((x, y, width, height, angle), -1)
    else:
        width, height, angle = rest

    radians = xp.deg2rad(angle)
    cos, sin = xp.cos(radians), xp.sin(radians)
    run, rise, down_x, down_y = width * cos, width * sin, height * sin, height * cos
    across, down = run + down_x, down_y - rise  # From the top left corner to the opposite one.
    if in_fmt == "cxcywhr":
        x, y = x - across / 2, y - down / 2
    if out_fmt == "xyxyxyxy":
        return xp.stack((x, y, x + run, y - rise, x + across, y + down, x + down_x, y + down_y), -1)
    if out_fmt == "cxcywhr":
        x, y = x + across / 2, y + down / 2
    return xp.stack((x, y, width, height, angle), -1)
