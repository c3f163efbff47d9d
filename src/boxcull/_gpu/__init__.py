"""The GPU backend: Triton kernels on CUDA tensors, on the current stream.

Each call returns a finished result, or None to leave the work to the CPU backend: because the input
is too small to repay the launches, because no kernel covers it, or because it is bad and the CPU
path raises the error. Importing this module imports neither torch nor Triton.
"""

from typing import Any, NamedTuple

from boxcull._geometry import CXCYWH, XYWH, XYXY, XYXY_INCLUSIVE, YXYX
from boxcull._gpu import guard
from boxcull._gpu.transfer import to_device, to_host
from boxcull._inputs.arrays import ArrayLike, is_tensor, working_precision
from boxcull._rules import DIOU, GIOU, IOS, IOU, Gaussian, Hard, Linear, Rule
from boxcull._shapes import BoxFormat

__all__ = ["convert", "overlaps", "suppress", "to_device", "to_host", "why_unused"]


class _Costs(NamedTuple):
    fewest_boxes: int  # The switch-over.
    rounds: int  # Launched at a time.
    steps_per_box: float  # Of the sweep, in about the time that the CPU takes for the whole call.


# What the kernels support. Anything else goes to the CPU. CIoU is missing because its arctangent is
# not rounded alike on every device, and can decide whether a box stays.
_FORMATS = {
    "xyxy": XYXY,
    "yxyx": YXYX,
    "xyxy_inclusive": XYXY_INCLUSIVE,
    "xywh": XYWH,
    "cxcywh": CXCYWH,
}
_METRICS = {IOU, IOS, GIOU, DIOU}
_RULES: dict[type, _Costs] = {
    Hard: _Costs(fewest_boxes=40_000, rounds=3, steps_per_box=1 / 20),
    Linear: _Costs(fewest_boxes=20_000, rounds=6, steps_per_box=1 / 8),
    Gaussian: _Costs(fewest_boxes=20_000, rounds=12, steps_per_box=1 / 5),
}

# Each switch-over is where the CPU's call takes longer than the host's share of the GPU's, as
# benchmarks/gpu_host.py measures it. For the rules it takes at least three times as long, which
# leaves time for the device. These two need less, since they also save copying a large result.
_FEWEST_PAIRS = 500_000
_FEWEST_TO_CONVERT = 50_000
# Offsets stay within int32, and the quadratic scan of a group's tiles stays affordable.
_MOST_TO_SUPPRESS = 1 << 24
# The budget under BOXCULL_GPU=always, which only keeps a call from holding the device for long.
_MOST_STEPS_IF_FORCED = 1 << 18


def suppress(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    image_ids: ArrayLike | None,
    rule: Rule,
    box_format: BoxFormat,
    metric: int,
    score_threshold: float | None,
    limit: int,
) -> tuple[Any, Any] | None:
    """The picks, and their final scores unless the rule is hard."""
    from boxcull._gpu import tensors

    kind: type = type(rule)
    costs, count = _RULES.get(kind), _count_boxes("boxes", boxes, box_format)
    if costs is None or metric not in _METRICS or not _is_worth(count, costs.fewest_boxes):
        return None
    device, layout = boxes.device, _FORMATS[box_format.name]
    if count > _MOST_TO_SUPPRESS or device in guard.unused:
        return None
    if not tensors.is_readable(scores, device, tensors.FLOATS) or scores.shape != (count,):
        return None
    # Outside the guard, since an error here is the caller's.
    labels = tensors.checked_ids("labels", labels, count, device)
    image_ids = tensors.checked_ids("image_ids", image_ids, count, device)
    steps = _MOST_STEPS_IF_FORCED if guard.mode() == "always" else count * costs.steps_per_box

    def work() -> tuple[Any, Any] | None:
        from boxcull._gpu import engine, self_check

        inputs = tensors.kernel_inputs(boxes, scores, labels, image_ids)
        dtypes = tuple(None if column is None else column.dtype for column in inputs)
        self_check.suppression(device, dtypes, layout, kind, metric)
        schedule = engine.Schedule(costs.rounds, steps)
        return engine.suppress(
            inputs, layout, rule, metric, score_threshold, limit, schedule, scores.dtype
        )

    return guard.run(device, work)


def overlaps(
    a: ArrayLike, b: ArrayLike, box_format: BoxFormat, metric: int, *, paired: bool
) -> Any:
    from boxcull._gpu import tensors

    rows, columns = _count_boxes("a", a, box_format), _count_boxes("b", b, box_format)
    pairs = rows * (rows == columns) if paired else rows * columns
    if metric not in _METRICS or not _is_worth(pairs, _FEWEST_PAIRS):
        return None
    if a.device != b.device or a.device in guard.unused:
        return None
    # Outside the guard: the CPU's result would need the same room on the device.
    dtype, layout = working_precision(a, b), _FORMATS[box_format.name]
    out = a.new_empty((rows,) if paired else (rows, columns), dtype=dtype)

    def work() -> Any:
        from boxcull._gpu import overlap, self_check

        self_check.overlaps(a.device, dtype, layout, metric, bool(paired))
        dense = tensors.as_dense(a, dtype), tensors.as_dense(b, dtype)
        return overlap.fill_overlaps(*dense, layout, metric, out)

    return guard.run(a.device, work)


def convert(boxes: ArrayLike, src: BoxFormat, dst: BoxFormat) -> Any:
    from boxcull._gpu import tensors

    count = _count_boxes("boxes", boxes, src)
    if dst.name not in _FORMATS or not _is_worth(count, _FEWEST_TO_CONVERT):
        return None
    return tensors.convert(boxes, _FORMATS[src.name], _FORMATS[dst.name])


def why_unused(device: Any) -> str | None:
    """Run the self-check of plain NMS on `device`. None if it passes, and otherwise the cause."""

    def work() -> bool:
        import torch

        from boxcull._gpu import self_check

        dtypes = torch.float32, torch.float32, None, None
        self_check.suppression(device, dtypes, XYXY, Hard, IOU)
        return True

    if device not in guard.unused and guard.run(device, work):
        return None
    return guard.unused.get(device, "it is out of memory")


def _is_worth(size: int, switch_over: int) -> bool:
    mode = guard.mode()
    return mode != "off" and size >= (1 if mode == "always" else switch_over)


def _count_boxes(name: str, value: ArrayLike, box_format: BoxFormat) -> int:
    """0 unless `value` is an (N, 4) CUDA tensor of real numbers, in a supported format."""
    from boxcull._gpu import tensors

    if not (box_format.name in _FORMATS and is_tensor(value) and value.is_cuda):
        return 0
    box_format.check_tag(name, value)
    is_readable = tensors.is_readable(value, value.device, tensors.NUMBERS)
    return len(value) if is_readable and value.shape[1:] == (4,) else 0
