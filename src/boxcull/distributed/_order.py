"""Sorts the kept rows by image, falling score and row, and caps each image.

Dask's own sort divides rows by the first key alone, which would put a whole image on one worker.
"""

from typing import Any

import dask
import numpy as np
import pandas as pd

from boxcull._cpu.sort import argsort_descending
from boxcull._inputs.arrays import Array
from boxcull._inputs.ids import nfc
from boxcull.distributed._columns import Columns
from boxcull.distributed._frames import (
    ROW,
    Frame,
    Part,
    Watcher,
    addressed,
    answers,
    delivered,
    each_part,
    start,
)
from boxcull.distributed._survey import survey


def in_order(
    frame: Frame, columns: Columns, part_size: int, watch: Watcher | None, limit: int
) -> Frame:
    boxes, sample, weights = survey(frame, columns, part_size)
    parts = max(round(boxes / part_size), 1)
    order = _order(sample, columns)
    places = weights[order].cumsum().searchsorted(np.arange(1, parts) * boxes / parts)
    fences = sample.take(order[places])

    meta = frame._meta
    frame = each_part(frame, _between, addressed(meta, np.empty(0)), columns=columns, fences=fences)
    frame = each_part(delivered(frame, parts), _sorted, meta, columns=columns)
    frame = start("sorting", boxes, parts, frame, watch)
    if limit >= boxes:
        return frame
    endings = dask.compute(*answers(frame, _ending, columns=columns))
    # At once, since Dask would renumber the partitions for a caller who selects some.
    return each_part(frame, _capped, meta, columns=columns, endings=endings, limit=limit).persist()


def _order(part: Part, columns: Columns) -> Array:
    order: Array = part[ROW].to_numpy().argsort(kind="stable")
    order = order[argsort_descending(columns.scores(part)[order])]
    return order[argsort_descending(~_images(part, columns)[order])]


def _images(part: Part, columns: Columns) -> Array:
    ids = columns.image_ids(part)
    return np.zeros(len(part), np.int64) if ids is None else ids


def _between(part: Part, columns: Columns, fences: Part) -> Part:
    """Addresses each row by the number of fences that come before it."""
    destinations = np.zeros(len(part) + len(fences), np.int64)
    if len(part) and len(fences):
        order = _order(pd.concat([part[columns.names], fences]), columns)
        destinations[order] = np.cumsum(order >= len(part))
    return addressed(part, destinations[: len(part)])


def _sorted(part: Part, columns: Columns) -> Part:
    return part.take(_order(part, columns)).reset_index(drop=True)


def _ending(part: Part, columns: Columns) -> tuple[Any, int]:
    """The last image of a sorted part, and how many of its rows are there."""
    if not len(part):
        return None, 0
    images = _images(part, columns)
    return _image_at(part, columns, -1), int((images == images[-1]).sum())


def _image_at(part: Part, columns: Columns, place: int) -> Any:
    return None if columns.image is None else nfc(part[columns.image].iloc[place])


def _capped(
    part: Part,
    columns: Columns,
    endings: tuple[tuple[Any, int], ...],
    limit: int,
    partition_info: Any = None,
) -> Part:
    if not len(part):
        return part
    images, first = _images(part, columns), _image_at(part, columns, 0)
    earlier = sum(count for image, count in endings[: partition_info["number"]] if image == first)
    places = np.arange(len(part)) - images.searchsorted(images) + earlier * (images == images[0])
    return part[places < limit]
