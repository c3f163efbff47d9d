"""The record of the ground truth."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array, ArrayLike, as_floats, as_numpy, check_one_per_box
from boxcull._inputs.names import NameDict
from boxcull._records.detections import Detections, as_records
from boxcull._records.lookup import (
    AMBIGUOUS,
    Listing,
    clashing_ids,
    distinct,
    find_images,
    is_among,
    some_of,
)

MARKERS = "iscrowd", "ignore", "dont_care"


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Truth(Detections):
    """Annotated objects, with the lists of all the images and categories that were looked at.

    Indexing selects objects, and keeps those lists whole. `select_images` selects images.

    Parameters
    ----------
    boxes, scores, labels, image_ids, box_format, columns, masks, keypoints
        As in `Detections`.
    iscrowd : N booleans, optional
        Regions in which a detection of the same label is neither true nor false.
    ignore : N booleans, optional
        Objects that need not be found, such as VOC's `difficult`. A match with one is neither true
        nor false.
    dont_care : N booleans, optional
        Regions that are crowds for every label, such as KITTI's. Their own labels mean nothing.
    area : N numbers, optional
        What sorts objects into small, medium and large. NaN, the default, means the shape's area.
    images, categories : mappings from each id to its fields, optional
        COCO's fields, such as "file_name", "width", "height" and "name". They include images
        without objects. By default, the ids that the rows use.
    about : mapping, optional
        A COCO file's other sections, such as "info" and "licenses".

    Examples
    --------
    >>> truth = Truth([[0, 0, 4, 4]], labels=[1], image_ids=[7], categories={1: {"name": "cat"}})
    >>> truth.iscrowd, truth.images
    (array([False]), {7: {}})
    """

    iscrowd: Array
    ignore: Array
    dont_care: Array
    area: Array
    images: Listing
    categories: Listing
    about: Mapping[str, Any]

    _row_fields: ClassVar[tuple[str, ...]] = (*Detections._row_fields, *MARKERS, "area")

    def __init__(
        self,
        boxes: ArrayLike,
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        image_ids: ArrayLike | None = None,
        *,
        box_format: str = "xyxy",
        columns: Mapping[str, ArrayLike] | None = None,
        masks: Any = None,
        keypoints: Any = None,
        iscrowd: ArrayLike | None = None,
        ignore: ArrayLike | None = None,
        dont_care: ArrayLike | None = None,
        area: ArrayLike | None = None,
        images: Listing | None = None,
        categories: Listing | None = None,
        about: Mapping[str, Any] | None = None,
    ) -> None:
        shapes = {"box_format": box_format, "masks": masks, "keypoints": keypoints}
        super().__init__(boxes, scores, labels, image_ids, columns=columns, **shapes)
        count = len(self)
        fields = {
            name: np.zeros(count, bool) if flags is None else _as_flags(name, flags)
            for name, flags in zip(MARKERS, (iscrowd, ignore, dont_care), strict=True)
        }
        fields["area"] = np.full(count, np.nan) if area is None else as_floats("area", area)
        for name, values in fields.items():
            check_one_per_box(name, values, count)
        labels = self.labels
        if labels is not None:
            labels = as_numpy("labels", labels)[~fields["dont_care"]]
        self.__dict__.update(
            fields,
            images=_listing("images", images, self.image_ids),
            categories=_listing("categories", categories, labels),
            about=about or {},
        )

    def select_images(self, images: Iterable[Any]) -> Self:
        """The ground truth of those images alone, given by id, file name or stem.

        Examples
        --------
        >>> truth = Truth([[0, 0, 4, 4]] * 3, image_ids=["a.jpg", "b.jpg", "b.jpg"])
        >>> some = truth.select_images(["b"])
        >>> len(some), some.images
        (2, {'b.jpg': {}})
        """
        if isinstance(images, str) or not isinstance(images, Iterable):
            raise TypeError("images must be a list of images; put a single one in a list")
        wanted = list(dict.fromkeys(images.tolist() if hasattr(images, "tolist") else images))
        positions = find_images(wanted, self.images)
        if (positions < 0).any():
            row = int(positions.argmin())
            fault = "fits several of" if positions[row] == AMBIGUOUS else "is not among"
            problem = f"has {wanted[row]!r}, which {fault} {some_of(list(self.images))}"
            raise InputError(problem, argument="images")
        entries = list(self.images.items())
        listing = NameDict(entries[position] for position in sorted(positions))
        return self[is_among("image_ids", self.image_ids, len(self), listing)]._with(images=listing)

    @classmethod
    def concat(cls, records: Iterable[Self]) -> Self:
        """As `Detections.concat`, with the images and categories of all the records."""
        named = as_records("records", records)
        joined = super().concat(named.values())
        listings = merged_listings(named)
        return joined._with(**listings) if isinstance(joined, Truth) else joined

    def _moved(
        self, scale: tuple[float, float], shift: tuple[float, float], image_hw: Any = None
    ) -> Self:
        return super()._moved(scale, shift, image_hw)._with(area=self.area * scale[0] * scale[1])


def merged_listings(records: Mapping[str, Detections]) -> dict[str, NameDict]:
    """The images and categories of all the records. Raises if they number them differently."""
    listings = {"images": NameDict(), "categories": NameDict()}
    for name, record in records.items():
        for section, field in ("images", "file_name"), ("categories", "name"):
            own, earlier = getattr(record, section, {}), listings[section]
            for key in clashing_ids(own, earlier, field):
                raise InputError(
                    f"gives the id {key!r} to {own[key][field]!r}, but an earlier record "
                    f"gives it to {earlier[key][field]!r}; number them alike",
                    argument=name,
                )
            earlier.update({key: {**fields, **earlier.get(key, {})} for key, fields in own.items()})
    return listings


def placeholders(truth: Truth) -> set[Any]:
    """The ids of the categories that have no objects, and are only the parents of others."""
    parents = {fields.get("supercategory") for fields in truth.categories.values()} - {None}
    keys = {key for key, fields in truth.categories.items() if fields.get("name") in parents}
    if not keys or truth.labels is None:
        return keys
    return keys - set(distinct("labels", truth.labels, len(truth))[0])


def _as_flags(name: str, values: ArrayLike) -> Array:
    """A gap, such as None or NaN, is False."""
    flags = as_numpy(name, values)
    return flags if flags.dtype == bool else abs(as_floats(name, flags)) > 0


def _listing(name: str, given: Listing | None, used: ArrayLike | None) -> Listing:
    if given is None:
        return NameDict((key, {}) for key in dict.fromkeys(() if used is None else used.tolist()))
    if not (isinstance(given, Mapping) and all(isinstance(v, Mapping) for v in given.values())):
        raise TypeError(f"{name} must map each id to its fields, as in {{1: {{'name': 'cat'}}}}")
    return NameDict(given)
