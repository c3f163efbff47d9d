"""The three functions that people paste from tutorials.

They add no epsilon to the union, so their overlaps are a little above the pasted code's.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

import boxcull
from boxcull._errors import InputError
from boxcull._geometry import CXCYWH, XYXY, recast
from boxcull._inputs.arrays import (
    Array,
    ArrayLike,
    as_floats,
    first_tensor,
    in_graph,
    is_tensor,
    records_gradient,
    to_device_of,
    working_precision,
)
from boxcull._inputs.options import as_number, choose
from boxcull._shapes import FORMATS

__all__ = ["intersection_over_union", "non_max_suppression", "soft_nms_pytorch"]

Row = TypeVar("Row", bound=Sequence[object])

_FORMATS = {"midpoint": CXCYWH, "corners": XYXY}


def intersection_over_union(
    boxes_preds: ArrayLike, boxes_labels: ArrayLike, box_format: str = "midpoint"
) -> ArrayLike:
    """IoU row by row, over any leading dimensions, shaped (..., 1). A flipped box gives 0.

    It has a gradient, for use inside a loss.

    >>> intersection_over_union([0, 0, 4, 4], [0, 0, 4, 2], "corners")
    array([0.5])
    """
    tensor = first_tensor(boxes_preds, boxes_labels)
    if tensor is not None and (
        in_graph() or records_gradient(boxes_preds) or records_gradient(boxes_labels)
    ):
        return _iou_in_torch(boxes_preds, boxes_labels, box_format, tensor.device)
    a, b = np.broadcast_arrays(
        _corners("boxes_preds", boxes_preds, box_format),
        _corners("boxes_labels", boxes_labels, box_format),
    )
    overlaps = boxcull.iou(a.reshape(-1, 4), b.reshape(-1, 4), paired=True)
    return to_device_of(tensor, overlaps.reshape(*a.shape[:-1], 1))


def non_max_suppression(
    bboxes: list[Row], iou_threshold: float, threshold: float, box_format: str = "midpoint"
) -> list[Row]:
    """The surviving rows of `[class, score, four coordinates]`, best first.

    Keeps scores above `threshold`, and suppresses within a class at an IoU of `iou_threshold` or
    more, where `boxcull.nms` needs strictly more.

    >>> non_max_suppression([[0, 0.8, 0, 0, 4, 2], [0, 0.9, 0, 0, 4, 4]], 0.5, 0.1, "corners")
    [[0, 0.9, 0, 0, 4, 4]]
    """
    if len(bboxes) == 0:
        return []
    numbers = as_floats("bboxes", [row[1:] for row in bboxes])
    if numbers.shape[1:] != (5,):
        problem = f"must be [class, score, four coordinates], not {bboxes[0]}"
        raise InputError(problem, argument="bboxes", row=0)
    corners = _corners("bboxes", numbers[:, 1:], box_format)
    reached = as_number("iou_threshold", iou_threshold)
    if reached == 0:  # Every pair reaches 0, however far apart, so any one box can stand for all.
        corners[:] = 0, 0, 1, 1
    keep = boxcull.nms(
        corners,
        numbers[:, 0],
        reached if reached > 1 else math.nextafter(reached, 0),
        labels=[row[0] for row in bboxes],
        score_threshold=as_number("threshold", threshold),
    )
    return [bboxes[index] for index in keep.tolist()]


def soft_nms_pytorch(
    dets: ArrayLike, box_scores: ArrayLike, sigma: float = 0.5, thresh: float = 0.001, cuda: int = 0
) -> ArrayLike:
    """Gaussian Soft-NMS on rows of y1, x1, y2, x2 whose sides count both end pixels.

    Returns an int32 tensor of the indices whose final score is above `thresh`, in pick order.
    `box_scores` is left as it was. `cuda` is ignored: the result is on the device of `dets`.
    """
    import torch

    # Swapping x and y in every box changes no overlap.
    keep, _ = boxcull.soft_nms(
        dets, box_scores, sigma=sigma, box_format="xyxy_inclusive", score_threshold=thresh
    )
    return torch.as_tensor(keep, dtype=torch.int32)


def _iou_in_torch(a: ArrayLike, b: ArrayLike, box_format: str, device: Any) -> ArrayLike:
    import torch

    from boxcull._ops.torch_arithmetic import overlap

    a, b = (
        x if is_tensor(x) else torch.tensor(as_floats("boxes", x), device=device) for x in (a, b)
    )
    dtype, layout = working_precision(a, b), choose("box_format", box_format, _FORMATS)
    return overlap(a[..., :4].to(dtype), b[..., :4].to(dtype), layout, clamp=True)[..., None]


def _corners(name: str, value: ArrayLike, box_format: str) -> Array:
    """A new (..., 4) array of xyxy boxes, in which flipped ones have no area."""
    source = choose("box_format", box_format, _FORMATS)
    boxes = as_floats(name, value)
    if boxes.ndim == 0 or boxes.shape[-1] < 4:
        raise InputError(f"must have shape (..., 4), not {boxes.shape}", argument=name)
    if not np.isfinite(boxes[..., :4]).all():
        rows = boxes[..., :4].reshape(-1, 4)
        FORMATS["xyxy"].raise_for_bad_row(name, rows, rows, among=~np.isfinite(rows).all(axis=1))
    x1, y1, x2, y2 = recast(source, XYXY, *(boxes[..., column] for column in range(4)))
    return np.stack((x1, y1, np.maximum(x1, x2), np.maximum(y1, y2)), axis=-1)
