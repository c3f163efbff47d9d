"""`nms` as ONNX's standard `NonMaxSuppression`, for both of torch's exporters.

That operator takes one set of boxes and a row of scores for each class. Each label of each image
gets a row here, so labels are compared and never added to coordinates.
"""

from typing import Any

import torch
from torch import Tensor

from boxcull._errors import InputError, Option
from boxcull._geometry import XYXY, recast
from boxcull._inputs.options import NO_LIMIT
from boxcull._ops.nms_settings import Settings
from boxcull._rules import IOU

_FLOAT32_OR_LESS = (torch.float32, torch.float16, torch.bfloat16)


def nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    image_ids: Tensor | None,
    settings: Settings,
) -> Tensor:
    layout = settings.box_format.layout
    if layout is None or settings.metric != IOU:
        raise InputError(
            "ONNX's NonMaxSuppression takes only axis-aligned boxes and ",
            Option("metric", "iou"),
            "; apply nms to the model's output",
        )
    if boxes.dtype not in _FLOAT32_OR_LESS:
        problem = f"is {boxes.dtype}, and ONNX's NonMaxSuppression is float32; pass boxes.float()"
        raise InputError(problem, argument="boxes")

    # ONNX Runtime has no Unique for int32 or bool.
    labels, image_ids = (ids if ids is None else ids.long() for ids in (labels, image_ids))
    # ONNX's TopK puts the lower index first in a tie. Ranks then stand in for the scores, so that
    # neither their precision nor a runtime's own way with ties can change the answer.
    sorted_scores, order = scores.sort(descending=True)
    ranks = _ranks(order)
    if settings.score_threshold is not None:
        ranks = ranks * (sorted_scores > settings.score_threshold).float()
    if labels is None and image_ids is None:
        rows = ranks[None]
    else:
        groups = image_ids if labels is None else _pair_up(labels, image_ids)
        assert groups is not None
        rows = _one_hot(groups[order]).float() * ranks

    corners = torch.stack(recast(layout, XYXY, *boxes[order].float().unbind(1)), 1)
    keep = order[_survives(corners, rows, settings.rule.threshold)]
    if image_ids is not None:
        return _by_image(keep, image_ids, settings.limit)
    return keep if settings.limit == NO_LIMIT else keep[: settings.limit]


def _ranks(order: Tensor) -> Tensor:
    """N down to 1."""
    return torch.arange(order.shape[0], 0, -1, device=order.device).float()


def _pair_up(labels: Tensor, image_ids: Tensor | None) -> Tensor:
    """One id for each label of each image."""
    if image_ids is None:
        return labels
    label, image = (torch.unique(ids, return_inverse=True)[1] for ids in (labels, image_ids))
    paired: Tensor = image * labels.shape[0] + label
    return paired


def _one_hot(ids: Tensor) -> Tensor:
    """(distinct ids in ascending order, N)."""
    is_member: Tensor = torch.unique(ids)[:, None] == ids
    return is_member


def _by_image(keep: Tensor, image_ids: Tensor, limit: int) -> Tensor:
    """The first `limit` of each image, in order of image."""
    if limit != NO_LIMIT:
        is_member = _one_hot(image_ids[keep]).long()
        keep = keep[(is_member * is_member.cumsum(1)).sum(0) <= limit]
    return keep[image_ids[keep].sort()[1]]


def _survives(corners: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Whether each box survives in any row of `scores`. A score of 0 takes no part."""
    limits = torch.tensor([NO_LIMIT]), torch.tensor([iou_threshold]), torch.tensor([0.0])
    inputs = corners[None], scores[None], *limits
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        selected: Tensor = _TracedOperator.apply(*inputs)
    else:
        # Only a symbol for the unknown length. Nothing reads it, so the exporter drops this step.
        count = corners[:, 0].nonzero().shape[0]
        selected = torch.onnx.ops.symbolic(
            "NonMaxSuppression", inputs, dtype=torch.int64, shape=(count, 3)
        )
    rows = selected[:, 2]
    return torch.zeros_like(corners[:, 0]).scatter(0, rows, (rows >= 0).float()) > 0


class _TracedOperator(torch.autograd.Function):
    """How the TorchScript-based exporter is given an ONNX operator."""

    @staticmethod
    def forward(context: Any, corners: Tensor, *others: Tensor) -> Tensor:
        """Keeps every box. The trace needs only the type and the rank."""
        return torch.ones_like(corners[0, :, 0]).nonzero().repeat(1, 3)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("NonMaxSuppression", *inputs)
