"""torchvision's operators and detection models."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array, in_graph
from boxcull._integrations.changes import Changes
from boxcull._ops.suppression import nms, soft_nms
from boxcull.compat._lenient import float32_at_or_below

# Up to this many boxes, torchvision separates classes by moving their boxes apart.
_MOST_TO_OFFSET = 1000


def accelerate(torchvision: Any, changes: Changes) -> None:
    _register_kernel(changes)
    # It would still call the kernel once for each class.
    ops = torchvision.ops
    batched = changes.with_fallback("torchvision.ops.batched_nms", _batched_nms, ops.batched_nms)
    changes.set(ops, "batched_nms", batched)
    changes.set(ops.boxes, "batched_nms", batched)


def _register_kernel(changes: Changes) -> None:
    """Graphs still hold `torchvision::nms`, so TorchScript and the exporters see no change."""
    original = torch.library.get_kernel("torchvision::nms", "CPU")

    def kernel(keys: Any, boxes: Tensor, scores: Tensor, iou_threshold: float) -> Any:
        if _are_plain(boxes, scores):
            try:
                return _nms(boxes.numpy(force=True), scores, None, iou_threshold)
            except InputError:
                pass
        return original.call_boxed(keys, boxes, scores, iou_threshold)

    library: Any = torch.library.Library("torchvision", "IMPL")  # type: ignore[no-untyped-call]
    changes.on_undo(library._destroy)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl("nms", kernel, "CPU", with_keyset=True)
    changes.replaced.append("torchvision.ops.nms")


def _are_plain(boxes: Tensor, scores: Tensor) -> bool:
    """Whether torchvision's CPU kernel takes them, and NumPy can see them."""
    return (
        type(boxes) is type(scores) is Tensor
        and boxes.dtype is scores.dtype
        and boxes.dtype in (torch.float32, torch.float64)
        and boxes.is_cpu
        and scores.is_cpu
        and boxes.ndim == 2
    )


def _nms(boxes: Array, scores: Tensor, labels: Array | None, iou_threshold: float) -> Tensor:
    if boxes.itemsize == 4:
        iou_threshold = float32_at_or_below(iou_threshold)
    return torch.from_numpy(nms(boxes, scores.numpy(force=True), iou_threshold, labels=labels))


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
    if in_graph() or not (_are_plain(boxes, scores) and type(idxs) is Tensor and idxs.is_cpu):
        return None
    if idxs.dtype is torch.bfloat16 or idxs.shape != scores.shape or not boxes.numel():
        return None
    try:
        rows, labels = boxes.numpy(force=True), idxs.numpy(force=True)
    except RuntimeError:  # Under torch.func's transforms, tensors have no storage.
        return None
    if len(rows) > _MOST_TO_OFFSET:
        return _nms(rows, scores, labels, iou_threshold)
    # The move rounds the coordinates, so the same answer needs the same move.
    with np.errstate(all="ignore"):
        rows = rows + (labels.astype(rows.dtype) * (rows.max() + rows.dtype.type(1)))[:, None]
    return _nms(rows, scores, None, iou_threshold)


def use_soft_nms(model: Any, options: dict[str, Any], changes: Changes) -> None:
    # An R-CNN finds its masks and keypoints afterwards, for the boxes that stay.
    owner = getattr(model, "roi_heads", model)
    if not hasattr(owner, "postprocess_detections"):
        return
    soft_nms([], [], **options)  # Bad options raise now.
    postprocess = vars(owner).setdefault("postprocess_detections", _SoftPostprocess(owner))
    if not isinstance(postprocess, _SoftPostprocess):
        raise InputError("has had its postprocess_detections replaced already", argument="model")
    owner.__prepare_scriptable__ = _refuse_torchscript
    request = object()
    postprocess.requests[request] = options
    changes.on_undo(postprocess.withdraw, request)
    changes.replaced.append(f"{type(owner).__name__}.postprocess_detections")


def _refuse_torchscript() -> None:
    raise RuntimeError(
        "torch.jit.script would compile the model's own hard NMS; "
        "undo use_soft_nms first, or use torch.jit.trace"
    )


class _SoftPostprocess:
    """Stands in for one model's method. It is a class, so that a copy of the model gets its own."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.requests: dict[Any, dict[str, Any]] = {}  # The options of each call; the last count.

    def withdraw(self, request: Any) -> None:
        del self.requests[request]
        if not self.requests:
            del self.owner.postprocess_detections, self.owner.__prepare_scriptable__

    def __call__(self, *outputs: Any) -> Any:
        owner = copy.copy(self.owner)
        options = {
            "score_threshold": owner.score_thresh,
            "max_detections": owner.detections_per_img,
            **next(reversed(self.requests.values())),
        }
        owner.score_thresh = options["score_threshold"] or 0.0
        owner.nms_thresh, owner.detections_per_img = 1.0, None  # So every candidate comes out.
        candidates = type(owner).postprocess_detections(owner, *outputs)

        def decay(boxes: Tensor, scores: Tensor, labels: Tensor) -> dict[str, Tensor]:
            keep, decayed = soft_nms(boxes, scores, labels=labels, **options)
            return {"boxes": boxes[keep], "scores": decayed, "labels": labels[keep]}

        if isinstance(candidates, list):
            return [decay(**image) for image in candidates]
        images = [decay(*image) for image in zip(*candidates, strict=True)]
        return tuple([image[key] for image in images] for key in ("boxes", "scores", "labels"))
