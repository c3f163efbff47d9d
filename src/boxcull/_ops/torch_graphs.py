"""Our calls inside `torch.jit.trace`, `torch.export`, `torch.compile` and ONNX export.

A tracer cannot see into the kernels, and would store their result as a constant. So a call is
recorded as a custom operator, which runs the ordinary call whenever the graph runs.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

import boxcull
from boxcull._errors import InputError
from boxcull._inputs.arrays import ArrayLike, working_precision
from boxcull._ops import nms_settings, torch_onnx
from boxcull._shapes import as_format

is_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]
outside_graph: Callable[..., Any] = torch.compiler.disable

_CALLS: dict[Any, str] = {
    nms_settings.of_nms: "nms",
    nms_settings.of_soft_nms: "soft_nms",
    nms_settings.of_matrix_nms: "matrix_nms",
}
# What follows the boxes and the scores in each operator, with the types of its schema.
_IDS = {"labels": "Tensor?", "image_ids": "Tensor?"}
_DECAY = {"decay": "str", "sigma": "float?"}
_SHARED = {
    "box_format": "str",
    "metric": "str",
    "score_threshold": "float?",
    "max_detections": "SymInt?",
}
_KEYWORDS = {
    "nms": {**_IDS, "iou_threshold": "float", **_SHARED},
    "soft_nms": {**_IDS, **_DECAY, "iou_threshold": "float?", **_SHARED},
    "matrix_nms": {**_IDS, **_DECAY, **_SHARED},
}


def suppress(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    image_ids: ArrayLike | None,
    parse: Callable[..., nms_settings.Settings],
    *options: Any,
) -> tuple[Tensor, Tensor | None]:
    """Record the call whose options `parse` reads. Returns the indices and any decayed scores."""
    call = _CALLS[parse]
    ids = (each for each in (labels, image_ids) if each is not None)
    if breaks_graph(boxes, scores, *ids):
        result = outside_graph(_run)(call, boxes, scores, labels, image_ids, *options)
        return (result, None) if call == "nms" else result

    refuse_traced_options(*options)
    *_, box_format, _, _, _ = options
    as_format(box_format).check_tag("boxes", boxes)  # A graph's tensors lose their tags.
    tensors = (
        as_tensor("boxes", boxes).detach(),
        as_tensor("scores", scores).detach(),
        None if labels is None else as_tensor("labels", labels),
        None if image_ids is None else as_tensor("image_ids", image_ids),
    )
    if call == "nms":
        return nms(*tensors, *options), None
    if torch.onnx.is_in_onnx_export():
        raise InputError("ONNX has no operator that decays scores; do that on the model's output")
    operator = _soft_nms if call == "soft_nms" else _matrix_nms
    decayed: tuple[Tensor, Tensor] = operator(*tensors, *options)
    return decayed


def breaks_graph(*values: ArrayLike) -> bool:
    """Whether `torch.compile`, which alone can, should step out of its graph for these values."""
    are_tensors = all(isinstance(value, Tensor) for value in values)
    return torch.compiler.is_dynamo_compiling() and not are_tensors


def as_tensor(name: str, value: ArrayLike) -> Tensor:
    """A NumPy array is a true constant. A list might hide traced tensors."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return torch.as_tensor(value)
    problem = f"must be a tensor while torch records a graph, not a {type(value).__name__}"
    raise InputError(problem, argument=name)


def refuse_traced_options(*options: Any) -> None:
    for option in options:
        if isinstance(option, Tensor):
            raise InputError(
                "thresholds and limits become constants of the graph that torch is recording; "
                "pass Python numbers, not tensors"
            )


def composite(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An operator that stays whole in an exported program, and calls `function` when lowered.

    So `function` is never traced by Dynamo, and can tell whether it is being lowered to ONNX.
    """
    torch.library.define(f"boxcull::{name}", torch.library.infer_schema(function, mutates_args=()))
    torch.library.impl(f"boxcull::{name}", "CompositeImplicitAutograd", function)
    operator = getattr(torch.ops.boxcull, name).default

    def call(*arguments: Any) -> Tensor:
        return (function if torch.onnx.is_in_onnx_export() else operator)(*arguments)

    return call


def _lower_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    image_ids: Tensor | None,
    iou_threshold: float,
    box_format: str,
    metric: str,
    score_threshold: float | None,
    max_detections: int | None,
) -> Tensor:
    options = iou_threshold, box_format, metric, score_threshold, max_detections
    if torch.onnx.is_in_onnx_export():
        return torch_onnx.nms(boxes, scores, labels, image_ids, nms_settings.of_nms(*options))
    keep: Tensor = _hard_nms(boxes, scores, labels, image_ids, *options)
    return keep


nms = composite("nms", _lower_nms)


def _run(call: str, boxes: ArrayLike, scores: ArrayLike, *values: Any) -> Any:
    return getattr(boxcull, call)(boxes, scores, **dict(zip(_KEYWORDS[call], values, strict=True)))


def _operator(name: str, call: str) -> Any:
    """The operator that runs `boxcull.<call>`."""

    def fake(boxes: Tensor, scores: Tensor, *values: Any) -> Any:
        # Inductor will not index an empty tensor by indices of unknown length.
        is_empty = isinstance(boxes.shape[0], int) and boxes.shape[0] == 0
        count = 0 if is_empty else torch.library.get_ctx().new_dynamic_size()
        keep = boxes.new_empty(count, dtype=torch.int64)
        dtype = scores.dtype if scores.is_floating_point() else torch.float64
        return keep if call == "nms" else (keep, boxes.new_empty(count, dtype=dtype))

    declared = ", ".join(f"{kind} {keyword}" for keyword, kind in _KEYWORDS[call].items())
    returns = "Tensor" if call == "nms" else "(Tensor, Tensor)"
    schema = f"(Tensor boxes, Tensor scores, {declared}) -> {returns}"
    run = functools.partial(_run, call)
    operator = torch.library.custom_op(f"boxcull::{name}", run, mutates_args=(), schema=schema)
    operator.register_fake(fake)
    return operator


_hard_nms = _operator("hard_nms", "nms")
_soft_nms = _operator("soft_nms", "soft_nms")
_matrix_nms = _operator("matrix_nms", "matrix_nms")


@torch.library.custom_op("boxcull::iou", mutates_args=())
def iou(a: Tensor, b: Tensor, box_format: str, metric: str, paired: bool) -> Tensor:
    """For the shapes that have no formula in torch. It has no backward pass."""
    overlaps: Tensor = boxcull.iou(a, b, box_format=box_format, metric=metric, paired=paired)
    return overlaps.to(working_precision(a, b))


@iou.register_fake
def _(a: Tensor, b: Tensor, box_format: str, metric: str, paired: bool) -> Tensor:
    shape = (a.shape[0],) if paired else (a.shape[0], b.shape[0])
    return a.new_empty(shape, dtype=working_precision(a, b))
