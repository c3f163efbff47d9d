"""What each YOLO family's raw output looks like, and how its input was made from an image."""

import functools
import math

import numpy as np

from boxcull._inputs.arrays import Array, ArrayLike, as_floats

LAYOUTS = {
    "v5": "(batch, anchors, 5 + classes)",
    "v8": "(batch, 4 + classes, anchors)",
    "yolox": "(batch, anchors, 5 + classes)",
}
USUAL_RESIZE = {"v5": "center", "v8": "center", "yolox": "top_left"}

_YOLOX_STRIDES = (8, 16, 32)


def check_shape(shape: tuple[int, ...], layout: str) -> None:
    """Refuse a head that cannot have this layout, or is plainly of another."""
    _, anchors, channels = (shape[0], shape[2], shape[1]) if layout == "v8" else shape
    is_transposed = channels > max(anchors, 256) and (channels % 21 == 0 or channels % 85 == 0)
    # One anchor for each cell on three levels; 15 is what three anchors on two levels come in.
    is_anchor_free = anchors % 21 == 0 and (anchors % 15 != 0 or _is_square_yolox(anchors))
    lacks_v5_anchors = layout == "v5" and anchors > 256 and is_anchor_free and not _is_v5(anchors)
    if channels < (5 if layout == "v8" else 6) or is_transposed or lacks_v5_anchors:
        raise ValueError(misfit(shape, layout))


def misfit(shape: tuple[int, ...], layout: str, how: str = "") -> str:
    likely = _likely_layout(shape)
    hint = f"; it looks like layout {likely}" if likely != repr(layout) else ""
    return f"raw of shape {shape} does not fit layout {layout!r}, {LAYOUTS[layout]}{how}{hint}"


def _is_v5(anchors: int) -> bool:
    """Three anchors for each cell, on three levels or on four."""
    return anchors % 63 == 0 or anchors % 255 == 0


def _is_square_yolox(anchors: int) -> bool:
    return math.isqrt(anchors // 21) ** 2 * 21 == anchors


def _likely_layout(shape: tuple[int, ...]) -> str:
    if shape[1] < shape[2]:
        return "'v8'"
    if _is_v5(shape[1]) and not _is_square_yolox(shape[1]):
        return "'v5'"
    return "'yolox', or 'v8' transposed"


def square_yolox_input(anchors: int) -> tuple[int, int]:
    side = 32 * math.isqrt(anchors // 21)
    return side, side


@functools.lru_cache(maxsize=16)
def yolox_grid(height: int, width: int) -> Array:
    """(anchors, 3): each anchor's column, row and stride."""
    levels = []
    for stride in _YOLOX_STRIDES:
        row, column = np.indices((-(-height // stride), -(-width // stride))).reshape(2, -1)
        levels.append(np.column_stack([column, row, np.full(len(row), stride)]))
    return np.concatenate(levels, dtype=np.float32)


def as_sizes(name: str, value: ArrayLike, batch: int) -> list[tuple[float, float]]:
    """A height and width for each image."""
    if (
        type(value) is tuple
        and len(value) == 2
        and type(value[0]) is type(value[1]) is int
        and min(value) > 0
    ):
        return [value] * batch
    sizes = as_floats(name, value)
    if sizes.shape not in ((2,), (1, 2), (batch, 2)):
        raise ValueError(
            f"{name} must be (height, width), or {batch} of them, not shape {sizes.shape}"
        )
    pairs = [(height, width) for height, width in sizes.reshape(-1, 2).tolist()]
    if not all(0 < side < 1e9 for pair in pairs for side in pair):
        raise ValueError(f"{name} must hold positive sizes, not {value}")
    return pairs if len(pairs) == batch else pairs * batch


def inverse_letterbox(
    resize: str, input_hw: tuple[float, float], image_hw: tuple[float, float]
) -> list[float]:
    """The padding in x and y, the scale in x and y, and the image's width and height."""
    (input_height, input_width), (height, width) = input_hw, image_hw
    scale_x, scale_y = input_width / width, input_height / height
    if resize != "stretch":
        scale_x = scale_y = min(scale_x, scale_y)
    pad_x = pad_y = 0.0
    if resize == "center":  # The picture is a whole number of pixels; an odd one is padded last.
        pad_x = (input_width - round(width * scale_x)) // 2
        pad_y = (input_height - round(height * scale_y)) // 2
    return [pad_x, pad_y, scale_x, scale_y, width, height]
