"""Brings the rows of each label and image together, for the kernels that take them so."""

import numpy as np

from boxcull._cpu.jit import Kernel
from boxcull._cpu.sort import argsort_descending
from boxcull._inputs.arrays import Array


def by_image_then_score(scores: Array, image_ids: Array | None) -> Array:
    """The order of every result: by rising image id, then by falling score, then by row."""
    return argsort_descending(scores, None if image_ids is None else ~image_ids)


def places_in_image(image_ids: Array) -> Array:
    """How many rows of its image come before each row. The ids must rise."""
    places: Array = np.arange(len(image_ids)) - image_ids.searchsorted(image_ids)
    return places


def in_groups(
    count: int, ids: list[Array], rank_by: Array | None = None, among: Array | None = None
) -> tuple[Array, Array]:
    """An order that brings rows of equal ids together, highest rank first; and where each stops.

    With the mask `among`, it lists only those rows.
    """
    rows = np.arange(count) if among is None else among.nonzero()[0]
    order = argsort_descending(rank_by, ids[0] if ids else None, rows)
    for column in ids[1:]:
        order = order.take(argsort_descending(column.take(order)))
    is_stop = np.zeros(len(order) + 1, bool)
    for column in ids:
        _mark_changes(np.ascontiguousarray(column, np.int64), order, is_stop)
    is_stop[-1] = len(order) > 0
    return order, is_stop.nonzero()[0]


def group_numbers(order: Array, stops: Array) -> Array:
    """For each row, which of the groups from `in_groups` it is in."""
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.arange(len(stops)).repeat(np.diff(stops, prepend=0))
    return numbers


@Kernel
def _mark_changes(column: Array, order: Array, is_stop: Array) -> None:
    for i in range(1, len(order)):
        is_stop[i] |= column[order[i]] != column[order[i - 1]]
