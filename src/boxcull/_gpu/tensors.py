"""What takes torch but no kernel: preparing the arguments of kernels, and converting boxes."""

import math
from typing import NamedTuple

import torch

from boxcull._geometry import WITH_SIZES, XYWH, XYXY, YXYX, recast
from boxcull._inputs.arrays import ArrayLike, is_tensor, working_precision
from boxcull._inputs.ids import as_group_ids

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
NUMBERS = (*FLOATS, *INTEGERS)
_IDS = (*NUMBERS, torch.bool)


class Inputs(NamedTuple):
    """Contiguous tensors on one device. Floats are float32 or float64, and ids int64."""

    boxes: torch.Tensor
    scores: torch.Tensor
    labels: torch.Tensor | None
    image_ids: torch.Tensor | None


def is_readable(value: ArrayLike, device: torch.device, dtypes: tuple[torch.dtype, ...]) -> bool:
    """Whether it is an ordinary tensor on `device`, of one of those dtypes."""
    return (
        is_tensor(value)
        and value.device == device
        and value.dtype in dtypes
        and value.layout is torch.strided
    )


def checked_ids(
    name: str, value: ArrayLike | None, count: int, device: torch.device
) -> torch.Tensor | None:
    """Labels or image ids as numbers. Those that are not yet on the device are read on the host."""
    if value is None or (is_readable(value, device, _IDS) and value.shape == (count,)):
        return value
    return torch.from_numpy(as_group_ids(name, value, count).astype("int64"))


def kernel_inputs(boxes: torch.Tensor, scores: torch.Tensor, *given: torch.Tensor | None) -> Inputs:
    """The boxes, scores, labels and image ids as the kernels read them."""
    boxes, scores = (as_dense(values, working_precision(values)) for values in (boxes, scores))
    integers = [
        None if ids is None else as_dense(ids.to(boxes.device), torch.int64) for ids in given
    ]
    for ids in given:
        if ids is not None and ids.is_floating_point():
            # The kernels decline a NaN score, and the CPU then names the id that is not whole.
            scores = scores.masked_fill(ids.long().double() != ids, math.nan)
    return Inputs(boxes, scores, *integers)


def as_dense(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return (values.detach() if values.requires_grad else values).to(dtype).contiguous()


def convert(boxes: torch.Tensor, src: int, dst: int) -> torch.Tensor:
    """Raising would take a wait, so a box of negative size becomes NaN, which others refuse."""
    boxes = boxes.to(working_precision(boxes))
    if (src == YXYX) != (dst == YXYX):
        boxes = boxes.reshape(-1, 2, 2).flip(2).flatten(1)
    src, dst = (XYXY if layout == YXYX else layout for layout in (src, dst))

    # x and y take the same steps, so both go through `recast` as x, which halves the operations.
    first, second = boxes.chunk(2, dim=1)
    converted = torch.cat(recast(src, dst, first, 0, second, 0)[::2], dim=1)
    sizes = second if src in WITH_SIZES else recast(src, XYWH, first, 0, second, 0)[2]
    return converted.masked_fill_(sizes.amin(1, keepdim=True) < 0, math.nan)
