"""How an image was resized to a network's input, and the way back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from boxcull._errors import InputError
from boxcull._inputs.arrays import ArrayLike, as_floats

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


def sizes_of(name: str, value: ArrayLike, image_ids: list[Any]) -> list[Size]:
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
