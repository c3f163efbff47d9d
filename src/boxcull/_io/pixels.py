"""Between fractions of an image, as YOLO has them, and pixels."""

import dataclasses
from typing import Any

import numpy as np

from boxcull._inputs.arrays import Array
from boxcull._inputs.units import are_normalized
from boxcull._io.formats.folders import as_listing, look_up
from boxcull._io.table import Table
from boxcull._records.truth import Listing

SCALABLE = "xyxy", "xywh", "cxcywh", "quad"  # Their numbers are x and y by turns.


def holds_fractions(sheet: Table) -> bool:
    """Whole numbers are taken for pixels."""
    is_scalable = sheet.roles.box_format in SCALABLE
    return is_scalable and are_normalized(sheet.boxes) and bool((sheet.boxes % 1).any())


def in_pixels(sheet: Table, images: Any) -> Table:
    if sheet.image_ids is None or not holds_fractions(sheet):
        return sheet
    scaled = sheet.with_boxes(sheet.boxes * scales(sheet, as_listing(images)))
    return dataclasses.replace(scaled, was_fractions=True)


def scales(sheet: Table, listing: Listing) -> Array:
    """For each number of each box, its image's width or height."""
    owners = [None] * len(sheet) if sheet.image_ids is None else sheet.image_ids.values().tolist()
    sizes = dict.fromkeys(owners)
    for key, fields in zip(sizes, look_up(list(sizes), listing), strict=True):
        size = sizes[key] = fields.get("width"), fields.get("height")
        if not all(isinstance(side, int | float | np.number) and side > 0 for side in size):
            raise ValueError(
                f"the size of image {key!r} is unknown; pass images='FOLDER' of the images"
            )
    by_row = np.array([sizes[key] for key in owners], np.float64).reshape(-1, 2)
    return np.tile(by_row, sheet.boxes.shape[1] // 2)
