"""Any kind of image, as 8-bit RGB."""

import os
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array, as_numpy, is_tensor

_CHANNELS = (1, 3, 4)


def as_rgb(image: Any) -> Image.Image:
    """A copy without metadata, so that no viewer turns it again."""
    if isinstance(image, str | os.PathLike):
        try:
            with Image.open(image) as opened:
                image = ImageOps.exif_transpose(opened)
        except Image.DecompressionBombError as error:
            raise InputError(str(error), source=str(image)) from None
    if not isinstance(image, Image.Image):
        image = Image.fromarray(_as_bytes(_channels_last(image)))
    elif image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        image = Image.fromarray(_as_bytes(np.asarray(image)))
    if 0 in image.size:
        raise InputError(f"has no pixels: it is {image.width} by {image.height}", argument="image")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    rgb: Image.Image = image.convert("RGB")
    rgb.info = {}
    return rgb


def _channels_last(image: Any) -> Array:
    pixels = as_numpy("image", image)
    if pixels.dtype.kind not in "biuf":
        raise TypeError(
            f"image must be a path, a Pillow image or numbers, not {type(image).__name__}"
        )
    shape = pixels.shape
    if pixels.ndim == 4 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim == 2:
        return pixels
    if pixels.ndim == 3:
        first, last = pixels.shape[0] in _CHANNELS, pixels.shape[2] in _CHANNELS
        if first and (is_tensor(image) or not last):
            pixels = pixels.transpose(1, 2, 0)
        if first or last:
            return pixels[..., 0] if pixels.shape[2] == 1 else pixels
    wanted = "(H, W), (H, W, C) or (C, H, W) with 1, 3 or 4 channels"
    raise InputError(f"must have shape {wanted}, not {shape}", argument="image")


def _as_bytes(pixels: Array) -> Array:
    """Values from 0 to 1 or to 255 keep their brightness. Any other range is stretched to fit."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = values.min(initial=0), values.max(initial=0)
    if low == 0 and pixels.dtype.kind in "bf" and high <= 1:
        high = 1
    elif low == 0 and (pixels.dtype.kind in "iu" or high > 16):  # Not 0 to 1 with overshoot.
        high = max(high, 255)
    values -= low
    values *= 255 / (high - low)
    return values.round(out=values).astype(np.uint8)
