"""A sample sort of the kept rows by image, falling score and row, and the cap on each image.

Dask's own sort divides rows by the first key alone, which would put a whole image on one worker.
"""

from typing import Any

import dask
import numpy as np
import pandas as pd

from boxcull._inputs.arrays import Array
from boxcull._ops.grouping import by_image_then_score, places_in_image
from boxcull.distributed._columns import Columns
from boxcull.distributed._frames import (
    ROW,
    Frame,
    Part,
    Progress,
    map_parts,
    shuffled,
    small_results,
    start,
    with_destinations,
)
from boxcull.distributed._partitioning import take_sample


def sample_sort(
    frame: Frame, columns: Columns, part_size: int, progress: Progress | None, limit: int
) -> Frame:
    boxes, sample, weights = take_sample(frame, columns, part_size)
    parts = max(round(boxes / part_size), 1)
    order = _order(sample, columns)
    places = weights[order].cumsum().searchsorted(np.arange(1, parts) * boxes / parts)
    splitters = sample.take(order[places])

    meta = frame._meta
    bucketed = with_destinations(meta, np.empty(0))
    frame = map_parts(frame, _bucketed, bucketed, columns=columns, splitters=splitters)
    frame = map_parts(shuffled(frame, parts), _sorted, meta, columns=columns)
    frame = start("sorting", boxes, parts, frame, progress)
    if limit >= boxes:
        return frame
    tails = dask.compute(*small_results(frame, _tail, columns=columns))
    # At once, since Dask would renumber the partitions for a caller who selects some.
    return map_parts(frame, _capped, meta, columns=columns, tails=tails, limit=limit).persist()


def _order(part: Part, columns: Columns) -> Array:
    by_row: Array = part[ROW].to_numpy().argsort(kind="stable")
    return by_row[by_image_then_score(columns.scores(part)[by_row], _images(part, columns)[by_row])]


def _images(part: Part, columns: Columns) -> Array:
    ids = columns.image_ids(part)
    return np.zeros(len(part), np.int64) if ids is None else ids


def _bucketed(part: Part, columns: Columns, splitters: Part) -> Part:
    """A row's destination is the number of splitters that come before it."""
    destinations = np.zeros(len(part) + len(splitters), np.int64)
    if len(part) and len(splitters):
        order = _order(pd.concat([part[columns.names], splitters]), columns)
        destinations[order] = np.cumsum(order >= len(part))
    return with_destinations(part, destinations[: len(part)])


def _sorted(part: Part, columns: Columns) -> Part:
    return part.take(_order(part, columns)).reset_index(drop=True)


def _tail(part: Part, columns: Columns) -> tuple[Any, int]:
    """The last image of a sorted part, and how many of its rows are there."""
    if not len(part):
        return None, 0
    images = _images(part, columns)
    return columns.image_at(part, -1), int((images == images[-1]).sum())


def _capped(
    part: Part,
    columns: Columns,
    tails: tuple[tuple[Any, int], ...],
    limit: int,
    partition_info: Any = None,
) -> Part:
    if not len(part):
        return part
    images, first = _images(part, columns), columns.image_at(part, 0)
    earlier = sum(count for image, count in tails[: partition_info["number"]] if image == first)
    places = places_in_image(images) + earlier * (images == images[0])
    return part[places < limit]
