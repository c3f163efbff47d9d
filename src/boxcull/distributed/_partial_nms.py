"""Exact hard NMS in rounds. In each, a part decides only what the other parts cannot change.

A box is *kept* for certain if it is not on a boundary and all its better neighbours are dropped
for certain. It is *dropped* for certain if such a box suppresses it. Any other stays *undecided*.

The undecided boxes of all the parts are a smaller problem of the same kind, because a box that must
still be suppressed has its suppressor among them. To keep that true, a kept box stays undecided if
it suppresses a ghost, whose owner may not know of it.
"""

import itertools

import dask.dataframe as dd
import numpy as np

from boxcull._cpu.engine import prepare
from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.pairs import Search, list_neighbours, new_search
from boxcull._cpu.shapes.protocol import Shapes
from boxcull._cpu.strategies.neighbours import lay_out
from boxcull._errors import InputError
from boxcull._ops.grouping import in_groups
from boxcull._rules import Hard
from boxcull.distributed._columns import Columns
from boxcull.distributed._frames import ROW, Frame, Part, Progress, map_parts, start
from boxcull.distributed._partitioning import (
    BOUNDARY,
    FLAGS,
    GHOST,
    LargeGroups,
    Sample,
    partitioned,
    take_sample,
)

_STATUS = "_boxcull_status"
_UNDECIDED, _KEPT, _DROPPED = range(3)


def nms_in_rounds(
    frame: Frame, sample: Sample, columns: Columns, part_size: int, progress: Progress | None
) -> Frame:
    """The kept rows. Each round partitions anew the boxes that the last left undecided."""
    meta = frame._meta.assign(**{_STATUS: np.uint8(_UNDECIDED)})
    large_groups: LargeGroups = "by position"
    kept = []
    for number in itertools.count(1):
        parts = partitioned(frame, sample, columns, part_size, large_groups)
        survivors = map_parts(parts, _survivors, meta, columns=columns)
        survivors = start(f"round {number}", sample.boxes, parts.npartitions, survivors, progress)
        kept.append(map_parts(survivors, _with_status, frame._meta, status=_KEPT))
        frame = map_parts(survivors, _with_status, frame._meta, status=_UNDECIDED)
        before, sample = sample.boxes, take_sample(frame, columns, part_size)
        if not sample.boxes:
            break
        # Splits by position can decide nothing, as when the best box covers all the others. A split
        # by score always decides the best boxes, so the rounds end.
        stalled = large_groups == "by position" and sample.boxes > before / 2
        large_groups = "by score" if stalled else "by position"
    return dd.concat(kept, ignore_unknown_divisions=True)


def _with_status(part: Part, status: int) -> Part:
    return part[part[_STATUS] == status].drop(columns=_STATUS)


def _survivors(part: Part, columns: Columns) -> Part:
    """The rows that this part owns and has not dropped, with their status."""
    columns.check_images(part)
    by_row = part[ROW].to_numpy().argsort(kind="stable")
    ids = [x[by_row] for x in (columns.labels(part), columns.image_ids(part)) if x is not None]
    order, stops = in_groups(len(part), ids, columns.scores(part)[by_row])
    order = by_row[order]
    flags = part[FLAGS].to_numpy()[order]
    status = partial_nms(columns.shapes(part).take(order), stops, flags, columns.threshold)
    reported = (status != _DROPPED) & (flags & GHOST == 0)
    rows = part.drop(columns=FLAGS).take(order[reported]).reset_index(drop=True)
    return rows.assign(**{_STATUS: status[reported]})


def partial_nms(shapes: Shapes, stops: Array, flags: Array, threshold: float) -> Array:
    """Each box's status. Groups end at `stops`, and each is sorted by falling score."""
    bounds, count = shapes.bounds, len(flags)
    # Equal scores leave the order as it is. One thread: Dask has given the other cores their work.
    equal_scores = np.zeros(count, bounds.dtype)
    engine, _ = prepare(Hard(threshold), shapes, equal_scores)
    result = engine(shapes, equal_scores, None, stops, 0.0, count)
    if result is None:
        raise InputError("changed between two readings; persist it first", argument="frame")
    survives = np.zeros(count, bool)
    survives[result[0]] = True

    # Nothing suppresses a box without area, nor any box at a threshold of 1.
    on_boundary = (flags & BOUNDARY > 0) & (threshold < 1)
    on_boundary[on_boundary] = (bounds[on_boundary, :2] < bounds[on_boundary, 2:]).all(axis=1)
    if not on_boundary.any():
        return np.where(survives, _KEPT, _DROPPED).astype(np.uint8)

    status = np.full(count, _UNDECIDED, np.uint8)
    search = new_search(shapes, threshold)
    _confirm(shapes, search, stops, survives & ~on_boundary, flags & GHOST, status)
    return status


@Kernel
def _confirm(
    shapes: Shapes, search: Search, stops: Array, may_keep: Array, is_ghost: Array, status: Array
) -> None:
    """Only boxes that survive here can be kept for certain, so no others list their neighbours."""
    first = 0
    for stop in stops:
        rows, first = search.rows[first:stop], stop
        group, _ = lay_out(shapes, rows, search.tree_from, search.scratch)
        for row in rows:
            if may_keep[row]:
                count = list_neighbours(shapes, search, group, row)
                _decide(row, search.neighbours[:count], is_ghost, status)


@inlined
def _decide(row: int, neighbours: Array, is_ghost: Array, status: Array) -> None:
    for neighbour in neighbours:
        if neighbour < row and status[neighbour] != _DROPPED:
            return
    status[row] = _KEPT
    for neighbour in neighbours:
        if status[neighbour] != _DROPPED and is_ghost[neighbour]:
            status[row] = _UNDECIDED
        status[neighbour] = _DROPPED
