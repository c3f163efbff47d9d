"""The caller's arguments as the tensors that kernels read. Nothing here waits for the device."""

import math

import torch

from boxcull._geometry import LARGEST_COORDINATE, WITH_SIZES, XYXY, recast
from boxcull._inputs.arrays import ArrayLike, is_tensor
from boxcull._inputs.ids import as_group_ids

_SIGNED_OR_NARROW = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


def working_precision(values: torch.Tensor) -> torch.dtype:
    return torch.float32 if values.is_floating_point() and values.itemsize <= 4 else torch.float64


def as_floats(values: torch.Tensor) -> torch.Tensor:
    return values.detach().to(working_precision(values)).contiguous()


def as_corners(boxes: torch.Tensor, box_format: int) -> torch.Tensor:
    """A bad row gets bad corners, which the kernels notice if that row matters."""
    boxes = as_floats(boxes)
    return boxes if box_format == XYXY else recast_or_nan(boxes, box_format, XYXY)


def recast_or_nan(boxes: torch.Tensor, src: int, dst: int) -> torch.Tensor:
    """The boxes as `dst`, with NaN for each bad one."""
    wide = boxes.to(working_precision(boxes))
    columns = wide.unbind(1)
    corners = torch.stack(recast(src, XYXY, *columns), 1)
    # A small negative size can vanish when it is added to a large corner.
    sizes = wide[:, 2:] if src in WITH_SIZES else corners[:, 2:] - corners[:, :2]
    largest = LARGEST_COORDINATE[wide.itemsize]
    good = (sizes >= 0).all(1, keepdim=True) & (corners.abs() <= largest).all(1, keepdim=True)
    converted = corners if dst == XYXY else torch.stack(recast(src, dst, *columns), 1)
    return converted.where(good, math.nan)


def as_ids(
    name: str, value: ArrayLike | None, count: int, declined: torch.Tensor
) -> torch.Tensor | None:
    """Labels or image ids as int64, on the device of `declined`."""
    if value is None:
        return None
    if is_tensor(value) and value.device == declined.device and value.shape == (count,):
        given: torch.Tensor = value.detach()
        if given.dtype in _SIGNED_OR_NARROW:
            return given.long().contiguous()
        if given.is_floating_point():
            ids = given.long().contiguous()
            declined |= (ids.double() != given.double()).any()
            return ids
    ranks = as_group_ids(name, value, count).astype("int64")
    return torch.from_numpy(ranks).to(declined.device)


def new_flag(like: torch.Tensor) -> torch.Tensor:
    """A flag that kernels raise to decline a call."""
    return like.new_zeros((), dtype=torch.int32)
