"""Whether boxes are normalized: in fractions of an image's size, as in YOLO text."""

from boxcull._inputs.arrays import Array


def are_normalized(boxes: Array) -> bool:
    """An unclipped box overshoots its image, but not by the image's whole size."""
    return bool(abs(boxes).max(initial=0) <= 2)


def units_differ(normalized: Array, pixels: Array) -> bool:
    """Whether the first boxes are surely normalized, and the others surely in pixels."""
    return are_normalized(normalized) and bool(
        (normalized % 1).any() and pixels.max(initial=0) > 16
    )
