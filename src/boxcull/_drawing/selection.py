"""The rows of one image, among records that may hold many."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array
from boxcull._io.messages import warn_of_input
from boxcull._records.detections import Detections
from boxcull._records.lookup import (
    AMBIGUOUS,
    UNLISTED,
    Listing,
    as_integer,
    distinct,
    find_images,
    is_among,
    some_of,
)
from boxcull._records.truth import Truth


def rows_of_image(
    detections: Detections, truth: Detections | None, image_id: Any, image_hw: tuple[int, int]
) -> tuple[Array, Array]:
    """Of the detections and of the truth. They may call an image as `evaluate` lets them."""
    own, true = _images("detections", detections), _images("truth", truth)
    if image_id is None:
        name, listing = ("detections", own) if own else ("truth", true)
        if len(listing) > 1:
            among = f"the {len(listing):,} images of the {name}: {some_of(list(listing))}"
            raise InputError(f"must be given to choose among {among}", argument="image_id")
        image_id = next(iter(listing), None)
    image_id = image_id.item() if hasattr(image_id, "item") else image_id

    true_id = _find(image_id, true)
    if true_id is not None:
        _check_size(true[true_id], image_hw)
        # The direction in which `evaluate` matches them.
        is_there = find_images(list(own), true) == list(true).index(true_id)
        own_ids = [key for key, wanted in zip(own, is_there, strict=True) if wanted]
        return _rows(detections, own_ids), _rows(truth, [true_id])
    if true:
        raise InputError(f"the truth has no image {image_id!r}, only {some_of(list(true))}")
    own_id = _find(image_id, own)
    if own and own_id is None:
        raise InputError(f"the detections have no image {image_id!r}, only {some_of(list(own))}")
    _check_size(own.get(own_id, {}), image_hw)
    return _rows(detections, [own_id]), _rows(truth, [])


def _check_size(fields: Mapping[str, Any], image_hw: tuple[int, int]) -> None:
    """It only warns, as it may be the listed size that is wrong, and the picture shows which."""
    listed = as_integer(fields.get("height")), as_integer(fields.get("width"))
    if all(listed) and listed != image_hw:
        warn_of_input(
            f"the image is {image_hw[1]} by {image_hw[0]}, but it was annotated at {listed[1]} "
            f"by {listed[0]}; if it was resized or rotated, the shapes are out of place"
        )


def id_of_file(path: os.PathLike[str], detections: Detections, truth: Detections | None) -> Any:
    """What the truth, or else the detections, call the image in a file; or None."""
    found = _find(os.fspath(path), _images("truth", truth), is_name=True)
    if found is None:
        return _find(os.fspath(path), _images("detections", detections), is_name=True)
    return found


def _images(name: str, record: Detections | None) -> Listing:
    if record is None or record.image_ids is None:
        return {}
    if isinstance(record, Truth):
        return record.images
    return {key: {} for key in distinct(f"{name}.image_ids", record.image_ids, len(record))[0]}


def _find(name: Any, listing: Listing, *, is_name: bool = False) -> Any:
    (position,) = find_images([name], listing, are_names=is_name)
    if position == AMBIGUOUS:
        problem = f"must be given in full: {name!r} fits several images"
        raise InputError(problem, argument="image_id")
    return None if position == UNLISTED else list(listing)[position]


def _rows(record: Detections | None, keys: list[Any]) -> Array:
    if record is None or record.image_ids is None:
        return np.arange(0 if record is None else len(record))
    return np.flatnonzero(is_among("image_ids", record.image_ids, len(record), keys))
