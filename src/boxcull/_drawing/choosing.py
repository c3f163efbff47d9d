"""The rows of one image, from records that may hold many."""

from pathlib import Path
from typing import Any

import numpy as np

from boxcull._evaluation.listings import IMAGES, SHARED, UNLISTED, distinct, look_up, some_of
from boxcull._inputs.arrays import Array
from boxcull._inputs.ids import nfc
from boxcull._records.detections import Detections
from boxcull._records.truth import Listing, Truth


def rows_of_image(
    detections: Detections, truth: Detections | None, image_id: Any
) -> tuple[Array, Array]:
    """Of the detections and of the truth. They may call an image as `evaluate` lets them."""
    own, true = _images("detections", detections), _images("truth", truth)
    if image_id is None:
        name, listing = ("detections", own) if own else ("truth", true)
        if len(listing) > 1:
            raise ValueError(
                f"image_id must be given to choose among the {len(listing):,} images of the "
                f"{name}: {some_of(list(listing))}"
            )
        image_id = next(iter(listing), None)
    names = [image_id.item() if hasattr(image_id, "item") else image_id]

    true_id = _find(names, true)
    if true_id is not None:
        names = [true_id, true[true_id].get("file_name", true_id), *names]
    elif true:
        raise ValueError(f"the truth has no image {names[0]!r}, only {some_of(list(true))}")
    own_id = _find(names, own)
    if own and own_id is None and true_id is None:
        raise ValueError(f"the detections have no image {names[0]!r}, only {some_of(list(own))}")
    return _rows(detections, own_id), _rows(truth, true_id)


def id_by_name(photo: Path, detections: Detections, truth: Detections | None) -> Any:
    """What the truth, or else the detections, call the image; or None."""
    names = [str(photo), photo.name, photo.stem]
    found = _find(names, _images("truth", truth))
    return _find(names, _images("detections", detections)) if found is None else found


def _images(name: str, record: Detections | None) -> Listing:
    if record is None or record.image_ids is None:
        return {}
    if isinstance(record, Truth):
        return record.images
    return {key: {} for key in distinct(f"{name}.image_ids", record.image_ids, len(record))[0]}


def _find(names: list[Any], listing: Listing) -> Any:
    for name, place in zip(names, look_up(IMAGES, names, listing), strict=True):
        if place == SHARED:
            raise ValueError(f"image_id must be given in full: {name!r} fits several images")
        if place != UNLISTED:
            return list(listing)[place]
    return None


def _rows(record: Detections | None, key: Any) -> Array:
    if record is None or record.image_ids is None:
        return np.arange(0 if record is None else len(record))
    ids, places = distinct("image_ids", record.image_ids, len(record))
    return np.flatnonzero(np.array([nfc(own) == nfc(key) for own in ids], bool)[places])
