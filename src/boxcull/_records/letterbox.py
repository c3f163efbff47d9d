"""How an image was resized to a network's input, and the way back."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array, ArrayLike, as_floats

if TYPE_CHECKING:
    from boxcull._records.detections import Detections

Record = TypeVar("Record", bound="Detections")

RESIZES = {name: name for name in ("center", "top_left", "stretch")}

Size = tuple[float, float]  # Height and width.


class Letterbox(NamedTuple):
    """A pixel of the input is `pad + scale * ` a pixel of the image."""

    pad_x: float
    pad_y: float
    scale_x: float
    scale_y: float
    width: float  # Of the image.
    height: float

    def inverse(self) -> tuple[tuple[float, float], tuple[float, float], Size]:
        """The scale and shift that take the input's pixels to the image's, and the image's size."""
        x, y = 1 / self.scale_x, 1 / self.scale_y
        return (x, y), (-self.pad_x * x, -self.pad_y * y), (self.height, self.width)


def letterbox(resize: str, input_hw: Size, image_hw: Size, *, exact: bool = False) -> Letterbox:
    """A centred image fills whole pixels, so the rounded side has a scale of its own.

    That scale is used if `exact`, or if the common one would miss the far edge by a pixel.
    """
    (input_height, input_width), (height, width) = input_hw, image_hw
    scale_x, scale_y = input_width / width, input_height / height
    if resize == "stretch":
        return Letterbox(0, 0, scale_x, scale_y, width, height)
    scale = min(scale_x, scale_y)
    if resize == "top_left":
        return Letterbox(0, 0, scale, scale, width, height)
    across, down = max(round(width * scale), 1), max(round(height * scale), 1)
    error = max(abs(across / scale - width), abs(down / scale - height))
    scales = (across / width, down / height) if exact or error >= 1 else (scale, scale)
    return Letterbox(
        (input_width - across) // 2, (input_height - down) // 2, *scales, width, height
    )


def undo_resize(record: Record, resize: str, input_hw: ArrayLike, image_hw: ArrayLike) -> Record:
    rows = record._rows_by_image()
    if not rows and np.shape(input_hw) == np.shape(image_hw) == (2,):
        rows = {None: np.arange(0)}  # Without rows, masks still take the image's size.
    inputs = _sizes_of("input_hw", input_hw, list(rows))
    if record.masks is not None and record.masks._is_sized:
        for some, size in zip(rows.values(), inputs, strict=True):
            _check_mask_sizes(record.masks.image_hw[some], size)
    sizes = zip(inputs, _sizes_of("image_hw", image_hw, list(rows)), strict=True)
    moves = [letterbox(resize, *pair).inverse() for pair in sizes]
    if len(set(moves)) <= 1:
        return record._moved(*moves[0]) if moves else record
    parts = zip(rows.values(), moves, strict=True)
    joined = record.concat(record[some]._moved(*move) for some, move in parts)
    return joined[np.concatenate(list(rows.values())).argsort()]


def _check_mask_sizes(sizes: Array, input_hw: Size) -> None:
    """Masks that are still at the prototypes' resolution would part from their boxes."""
    if len(odd := sizes[(sizes != input_hw).any(axis=1)]):
        problem = (
            f"is ({input_hw[0]:g}, {input_hw[1]:g}), but the masks are {tuple(odd[0].tolist())}; "
            "scale them to the input first, with masks.transform(scale)"
        )
        raise InputError(problem, argument="input_hw")


def as_sizes(name: str, value: ArrayLike, batch: int | None = None) -> list[Size]:
    """One size for each image of a batch or, with no `batch`, as many as there are."""
    is_plain = type(value) is tuple and len(value) == 2 and type(value[0]) is type(value[1]) is int
    if is_plain and min(value) > 0:
        return [value] * (1 if batch is None else batch)
    sizes = as_floats(name, value)
    is_list = sizes.shape[1:] == (2,) and (batch is None or len(sizes) in (1, batch))
    if sizes.shape != (2,) and not is_list:
        several = "a list" if batch is None else batch
        problem = f"must be (height, width), or {several} of them, not shape {sizes.shape}"
        raise InputError(problem + "; pass image.shape[:2]" * (sizes.shape == (3,)), argument=name)
    pairs = [(height, width) for height, width in sizes.reshape(-1, 2).tolist()]
    if not all(0 < side < 1e9 for pair in pairs for side in pair):
        raise InputError(f"must hold positive sizes, not {value}", argument=name)
    return pairs if batch in (None, len(pairs)) else pairs * batch


def _sizes_of(name: str, value: ArrayLike, image_ids: list[Any]) -> list[Size]:
    """The size of each of those images, from one size, a list by position or a mapping by id."""
    if not isinstance(value, Mapping):
        sizes = as_sizes(name, value)
        if len(sizes) == 1:
            return sizes * len(image_ids)
        value = dict(enumerate(sizes))
    if missing := [image for image in image_ids if image not in value]:
        problem = f"has no size for image {missing[0]!r}; map each image id to (height, width)"
        raise InputError(problem, argument=name)
    return [as_sizes(name, value[image], 1)[0] for image in image_ids]
