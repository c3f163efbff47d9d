"""Copies a call to the host and its result back, in one packed transfer each way."""

import sys
from typing import Any

from boxcull._inputs.arrays import ArrayLike

# Packing saves a transfer's fixed cost, which beyond this no longer shows, and it takes memory.
_MOST_BYTES_TO_PACK = 1 << 22


def to_host(*values: ArrayLike) -> list[ArrayLike]:
    """The values, with CUDA tensors copied after one wait. What is left is copied as it is read."""
    torch, moved = sys.modules["torch"], list(values)
    # A subclass may carry a tag, which the copy would lose.
    places = [i for i, value in enumerate(values) if type(value) is torch.Tensor and value.is_cuda]
    places.sort(key=lambda i: -values[i].itemsize)  # Then each starts at an aligned offset.
    tensors = [values[i] for i in places]
    if _can_pack(tensors):
        for i, tensor in zip(places, _unpack(_pack(tensors).cpu(), tensors), strict=True):
            moved[i] = tensor
    return moved


def to_device(like: Any, picks: Any, scores: Any) -> tuple[Any, Any]:
    """Host tensors, on the device of `like`."""
    # CUDA has read pageable memory by the time that a copy returns, so there is no need to wait.
    options = {"device": like.device, "non_blocking": like.is_cuda}
    if not (like.is_cuda and _can_pack([picks, scores])):
        return picks.to(**options), scores.to(**options)
    picks, scores = _unpack(_pack([picks, scores]).to(**options), [picks, scores])
    return picks, scores.clone()  # `torch.save` refuses two dtypes in one storage.


def _can_pack(tensors: list[Any]) -> bool:
    strided = sys.modules["torch"].strided
    return (
        len(tensors) > 1
        and all(
            t.layout is strided and t.device == tensors[0].device and t.numel() for t in tensors
        )
        and sum(tensor.nbytes for tensor in tensors) <= _MOST_BYTES_TO_PACK
    )


def _pack(tensors: list[Any]) -> Any:
    torch = sys.modules["torch"]
    # Bytes need a stride of 1, which `reshape` does not give to a column with one row.
    flat = (tensor.contiguous().as_strided((tensor.numel(),), (1,)) for tensor in tensors)
    return torch.cat([tensor.view(torch.uint8) for tensor in flat])


def _unpack(packed: Any, like: list[Any]) -> list[Any]:
    parts = packed.split_with_sizes([tensor.nbytes for tensor in like])
    return [part.view(t.dtype).view(t.shape) for part, t in zip(parts, like, strict=True)]
