"""Ultralytics' YOLO. Its head is (batch, 4 + classes + extras, anchors), and starts with cxcywh."""

import functools
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxcull._errors import InputError, warn
from boxcull._geometry import CXCYWH, XYXY, recast
from boxcull._inputs.arrays import Array, in_graph, records_gradient
from boxcull._integrations.changes import Changes
from boxcull._ops.suppression import nms, soft_nms
from boxcull.compat._lenient import float32_at_or_below

_TASKS = "detect", "segment", "pose", "obb"
_END_TO_END_COLUMNS = 6


def accelerate(module: Any, changes: Changes) -> None:
    name = "ultralytics.utils.nms.non_max_suppression"
    replacement = changes.with_fallback(name, _non_max_suppression, module.non_max_suppression)
    changes.set(module, "non_max_suppression", replacement)


def _non_max_suppression(
    prediction: Any,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: Any = None,
    agnostic: bool = False,
    multi_label: bool = False,
    max_det: int = 300,
    nc: int = 0,
    max_time_img: float = 0.05,  # Their time limit, past which they drop images. We never do.
    max_nms: int = 30000,
    max_wh: int = 7680,
    rotated: bool = False,
    end2end: bool = False,
    return_idxs: bool = False,
) -> Any:
    """For each image, rows of x1, y1, x2, y2, score, class and the extras."""
    heads = prediction[0] if isinstance(prediction, list | tuple) else prediction
    if rotated or end2end or in_graph() or type(heads) is not Tensor or records_gradient(heads):
        return None
    if not heads.is_cpu or heads.dtype is not torch.float32 or heads.ndim != 3:
        return None
    if heads.shape[2] == _END_TO_END_COLUMNS or not (0 <= conf_thres <= 1 and 0 <= iou_thres <= 1):
        return None
    if "torchvision" in sys.modules:  # They then use its kernel.
        iou_thres = float32_at_or_below(iou_thres)

    extras_from = 4 + nc if nc else heads.shape[1]
    found, kept_anchors = [], []
    for head in heads.numpy(force=True):
        anchors, labels, scores = _candidates(head[4:extras_from], conf_thres, multi_label, classes)
        if len(scores) > max_nms:
            best = np.argsort(-scores, kind="stable")[:max_nms]
            anchors, labels, scores = anchors[best], labels[best], scores[best]
        with np.errstate(all="ignore"):
            corners = np.array(recast(CXCYWH, XYXY, *head[:4].take(anchors, axis=1)))
            # They move classes apart, which rounds the coordinates. The same answer needs that too.
            moved = corners if agnostic else corners + labels * np.float32(max_wh)
        keep = nms(moved.T, scores, iou_thres, max_detections=max_det)
        anchors = anchors[keep]
        columns = corners[:, keep], [scores[keep], labels[keep]], head[extras_from:, anchors]
        found.append(torch.from_numpy(np.concatenate(columns).T.copy()))
        kept_anchors.append(torch.from_numpy(anchors) if len(scores) else torch.zeros(0, 1))
    return (found, kept_anchors) if return_idxs else found


def _candidates(
    class_scores: Array, threshold: float, multi_label: bool, classes: Any
) -> tuple[Array, Array, Array]:
    """The anchor, float32 label and score of each, in order of anchor and then of label."""
    limit = np.float32(threshold)
    anchors = (class_scores.max(axis=0) > limit).nonzero()[0]
    columns = class_scores.take(anchors, axis=1)
    if multi_label:
        labels, places = np.divmod(np.flatnonzero(columns > limit), max(len(anchors), 1))
        places, labels = np.divmod(np.sort(places * len(columns) + labels), len(columns))
    else:
        places, labels = np.arange(len(anchors)), columns.argmax(axis=0)
    if classes is not None:
        is_wanted = np.isin(labels, classes)
        places, labels = places[is_wanted], labels[is_wanted]
    return anchors[places], labels.astype(np.float32), columns[labels, places]


def use_soft_nms(model: Any, options: dict[str, Any], changes: Changes) -> None:
    """Through the model's own callbacks, which each of its predictors and validators runs."""
    from ultralytics import YOLO, YOLOE, YOLOWorld

    if not isinstance(model, YOLO | YOLOE | YOLOWorld) or model.task not in _TASKS:
        return
    if model.task == "obb":
        options = {"metric": "probiou", **options, "box_format": "rotated_rad"}
    soft_nms([], [], **options)  # Bad options raise now.
    callbacks = {
        "on_predict_start": functools.partial(_install, options, False),
        "on_val_start": functools.partial(_install, options, True),
        "on_export_start": functools.partial(_warn_of_export),  # Its own object, to remove later.
    }
    for event, callback in callbacks.items():
        model.add_callback(event, callback)
        changes.on_undo(_uninstall, model, event, callback)
    changes.replaced += [f"{type(model).__name__}.{mode}" for mode in ("predict", "val")]


def _warn_of_export(exporter: Any) -> None:
    warn(
        "the exported model has no Soft-NMS; export it without nms=True, and call use_soft_nms on "
        "the YOLO that loads it"
    )


def _install(options: dict[str, Any], is_validator: bool, runner: Any) -> None:
    runner.postprocess = functools.partial(_postprocess, runner, options, is_validator)


def _uninstall(model: Any, event: str, callback: Any) -> None:
    model.callbacks[event][:] = [each for each in model.callbacks[event] if each is not callback]
    if model.predictor is not None:
        vars(model.predictor).pop("postprocess", None)


def _postprocess(
    runner: Any,
    options: dict[str, Any],
    is_validator: bool,
    outputs: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Decays the scores in the head, and runs their own step with its suppression turned off."""
    settings = runner.args
    if getattr(runner if is_validator else runner.model, "end2end", False):
        raise InputError(
            "gives final detections, as it is NMS-free or has NMS built in, so Soft-NMS has "
            "nothing to work on; run or export it with nms=None, or undo use_soft_nms",
            argument="model",
        )
    options = {"score_threshold": settings.conf, "max_detections": settings.max_det, **options}
    options["score_threshold"] = options["score_threshold"] or 0.0
    class_count = runner.nc if is_validator else len(runner.model.names)
    decay = functools.partial(
        _decayed,
        extras_from=None if settings.task == "detect" else 4 + class_count,
        multi_label=is_validator,
        classes=None if is_validator else settings.classes,
        is_agnostic=settings.agnostic_nms or (is_validator and settings.single_cls),
        options=options,
    )
    before = settings.iou, settings.conf, settings.max_det
    settings.iou, settings.conf = 1.0, options["score_threshold"]
    settings.max_det = sys.maxsize  # The cap has been applied.
    try:
        return type(runner).postprocess(runner, _with_head(outputs, decay), *args, **kwargs)
    finally:
        settings.iou, settings.conf, settings.max_det = before


def _with_head(outputs: Any, change: Any) -> Any:
    """The head is the first tensor in a nest of tuples and lists."""
    if isinstance(outputs, Tensor):
        return change(outputs)
    return type(outputs)([_with_head(outputs[0], change), *outputs[1:]])


def _decayed(
    heads: Tensor,
    extras_from: int | None,
    multi_label: bool,
    classes: Any,
    is_agnostic: bool,
    options: dict[str, Any],
) -> Tensor:
    """A copy in which each survivor has its decayed score, and every other score is 0."""
    heads = heads.to(torch.float32, copy=True)
    scores = heads[:, 4:extras_from].transpose(1, 2)
    if multi_label:
        images, anchors, labels = (scores > options["score_threshold"]).nonzero(as_tuple=True)
    else:
        best, best_labels = scores.max(2)
        is_candidate = best > options["score_threshold"]
        if classes is not None:
            is_candidate &= torch.isin(best_labels, torch.tensor(classes, device=heads.device))
        images, anchors = is_candidate.nonzero(as_tuple=True)
        labels = best_labels[images, anchors]

    is_rotated = "box_format" in options  # The angle is the last channel.
    boxes = heads[:, [0, 1, 2, 3, -1] if is_rotated else [0, 1, 2, 3]][images, :, anchors]
    keep, decayed = soft_nms(
        boxes,
        scores[images, anchors, labels],
        labels=None if is_agnostic else labels,
        image_ids=images,
        **{"box_format": "cxcywh", **options},
    )
    scores.zero_()
    scores[images[keep], anchors[keep], labels[keep]] = decayed
    return heads
