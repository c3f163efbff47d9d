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
    if pixels.dtype == np.uint8 or not pixels.size:
        return pixels.astype(np.uint8, copy=False)
    if pixels.shape[2:] == (4,):  # Alpha need not have the colours' range.
        _, opaque = _black_and_white(pixels[..., 3].astype(np.float32))
        return np.dstack([_as_bytes(pixels[..., :3]), _stretched(pixels[..., 3], 0, opaque)])
    return _stretched(pixels, *_black_and_white(pixels))


def _black_and_white(pixels: Array) -> tuple[float, float]:
    """Values from 0 to 1 or to 255 keep their brightness. Any other range is stretched to fit."""
    finite = pixels[np.isfinite(pixels)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    if low >= 0 and high <= 255:
        is_fraction = pixels.dtype.kind in "bf" and high <= 16  # They may overshoot 1.
        return 0, max(high, 1) if is_fraction else 255
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def _stretched(pixels: Array, black: float, white: float) -> Array:
    """What is not finite counts as 0."""
    values = pixels.astype(np.promote_types(pixels.dtype, np.float32))
    np.nan_to_num(values, copy=False, posinf=0, neginf=0).clip(black, white, out=values)
    values -= black
    values *= 255 / (white - black)
    return values.round(out=values).astype(np.uint8)
