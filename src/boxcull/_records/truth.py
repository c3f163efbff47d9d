"""The record of what is really in the images."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from boxcull._inputs.arrays import Array, ArrayLike, as_floats, as_numpy, check_one_per_box
from boxcull._records.detections import Detections, as_positions

Listing = Mapping[Any, Mapping[str, Any]]


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Truth(Detections):
    """Annotated objects, with the lists of all the images and categories that were looked at.

    Parameters
    ----------
    boxes, scores, labels, image_ids, box_format, columns
        As in `Detections`.
    iscrowd : N booleans, optional
        Regions in which a detection is neither true nor false.
    area : N numbers, optional
        What sorts objects into small, medium and large. NaN, the default, means the box's area.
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
    area: Array
    images: Listing
    categories: Listing
    about: Mapping[str, Any]

    def __init__(
        self,
        boxes: ArrayLike,
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        image_ids: ArrayLike | None = None,
        *,
        box_format: str = "xyxy",
        columns: Mapping[str, ArrayLike] | None = None,
        iscrowd: ArrayLike | None = None,
        area: ArrayLike | None = None,
        images: Listing | None = None,
        categories: Listing | None = None,
        about: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(boxes, scores, labels, image_ids, box_format=box_format, columns=columns)
        count = len(self)
        iscrowd = np.zeros(count, bool) if iscrowd is None else _as_flags(iscrowd)
        area = np.full(count, np.nan) if area is None else as_floats("area", area)
        check_one_per_box("iscrowd", iscrowd, count)
        check_one_per_box("area", area, count)
        self.__dict__.update(
            iscrowd=iscrowd,
            area=area,
            images=_listing("images", images, self.image_ids),
            categories=_listing("categories", categories, self.labels),
            about=about or {},
        )

    def __getitem__(self, index: Any) -> "Truth":
        """Those objects, with the whole lists of images and categories."""
        rows = as_positions(index, len(self))
        some = super().__getitem__(rows)
        return Truth(
            some.boxes,
            some.scores,
            some.labels,
            some.image_ids,
            box_format=some.box_format,
            columns=some.columns,
            iscrowd=self.iscrowd[rows],
            area=self.area[rows],
            images=self.images,
            categories=self.categories,
            about=self.about,
        )


def _as_flags(iscrowd: ArrayLike) -> Array:
    """A gap, such as None or NaN, is no crowd."""
    flags = as_numpy("iscrowd", iscrowd)
    return flags if flags.dtype == bool else abs(as_floats("iscrowd", flags)) > 0


def _listing(name: str, given: Listing | None, used: ArrayLike | None) -> Listing:
    if given is None:
        return {} if used is None else {key: {} for key in dict.fromkeys(used.tolist())}
    if not (isinstance(given, Mapping) and all(isinstance(v, Mapping) for v in given.values())):
        raise TypeError(f"{name} must map each id to its fields, as in {{1: {{'name': 'cat'}}}}")
    return given
