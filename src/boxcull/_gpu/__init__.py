"""The GPU backend: Triton kernels on CUDA tensors, on the current stream.

Each call returns a finished result, or None to leave the work to the CPU backend: because the input
is too small to repay the launches, because no kernel covers it, or because it is bad and the CPU
path raises the error. This module imports neither torch nor Triton until a CUDA tensor comes.
"""

import functools
import sys
from typing import Any

from boxcull._inputs.arrays import ArrayLike, is_tensor
from boxcull._rules import CIOU, Matrix, Rule
from boxcull._shapes import BoxFormat

# In boxes, or in pairs for `overlaps`. Estimated: below it, copying is faster than launching.
_FEWEST = 10_000
# Offsets stay within int32, and the quadratic scan of a group's tiles stays affordable.
_MOST_TO_SUPPRESS = 1 << 24

_OLDEST_TRITON = (3, 6)
_OLDEST_GPU = (8, 0)


def serves(tensor: Any, box_format: BoxFormat) -> bool:
    """Whether there are kernels for this tensor's device and for the format."""
    return tensor.is_cuda and box_format.is_axis_aligned and _runs_triton(tensor.get_device())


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
    count = _count_boxes(boxes)
    # CIoU's arctangent is not rounded alike on every device, and it can decide whether a box stays.
    if not _FEWEST <= count <= _MOST_TO_SUPPRESS or metric == CIOU or type(rule) is Matrix:
        return None
    if not (
        _is_on_device_of(boxes, scores) and scores.is_floating_point() and scores.shape == (count,)
    ):
        return None
    from boxcull._gpu import engine

    return engine.suppress(
        rule, boxes, scores, labels, image_ids, _layout(box_format), metric, score_threshold, limit
    )


def overlaps(
    a: ArrayLike, b: ArrayLike, box_format: BoxFormat, metric: int, *, paired: bool
) -> Any:
    rows, columns = _count_boxes(a), _count_boxes(b)
    pairs = rows * (rows == columns) if paired else rows * columns
    if pairs < _FEWEST or metric == CIOU or not _is_on_device_of(a, b):
        return None
    from boxcull._gpu import overlap

    return overlap.overlaps(a, b, _layout(box_format), metric, paired=bool(paired))


def convert(boxes: ArrayLike, src: BoxFormat, dst: BoxFormat) -> Any:
    if _count_boxes(boxes) < _FEWEST:
        return None
    from boxcull._gpu import tensors

    converted = tensors.recast_or_nan(boxes, _layout(src), _layout(dst))
    return None if converted.isnan().any() else converted


def _layout(box_format: BoxFormat) -> int:
    assert box_format.layout is not None
    return box_format.layout


def _count_boxes(value: ArrayLike) -> int:
    """0 unless `value` is an (N, 4) tensor of real numbers."""
    if not is_tensor(value) or value.shape[1:] != (4,) or value.is_complex():
        return 0
    return 0 if value.dtype is sys.modules["torch"].bool else int(value.shape[0])


def _is_on_device_of(tensor: Any, value: ArrayLike) -> bool:
    return is_tensor(value) and value.device == tensor.device


@functools.cache
def _runs_triton(device: int) -> bool:
    torch = sys.modules["torch"]
    if torch.version.hip or torch.cuda.get_device_capability(device) < _OLDEST_GPU:
        return False
    try:
        import triton  # type: ignore[import-untyped]

        # Builds Triton's link to the driver, for which it needs a C compiler and Python's headers.
        triton.runtime.driver.active.get_current_target()
    except Exception:
        return False
    return tuple(map(int, triton.__version__.split(".")[:2])) >= _OLDEST_TRITON
