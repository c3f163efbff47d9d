"""Brings the rows of each label and image together, for the kernels that take them so."""

import numpy as np

from boxcull._cpu.sort import argsort_descending
from boxcull._inputs.arrays import Array


def by_image_then_score(scores: Array, image_ids: Array | None) -> Array:
    """The order of every result: by rising image id, then by falling score, then by row."""
    order = argsort_descending(scores)
    return order if image_ids is None else order[argsort_descending(~image_ids[order])]


def in_groups(
    count: int, ids: list[Array], rank_by: Array | None = None, among: Array | None = None
) -> tuple[Array, Array]:
    """An order that brings rows of equal ids together, highest rank first; and where each stops.

    With the mask `among`, it lists only those rows.
    """
    order = np.arange(count) if rank_by is None else argsort_descending(rank_by)
    if among is not None:
        order = order[among[order]]
    for column in ids:
        order = order[argsort_descending(column[order])]
    is_stop = np.zeros(len(order) + 1, bool)
    for column in ids:
        ordered = column[order]
        is_stop[1:-1] |= ordered[1:] != ordered[:-1]
    is_stop[-1] = len(order) > 0
    return order, is_stop.nonzero()[0]
