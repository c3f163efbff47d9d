"""Sends the boxes to their parts and suppresses them there, until every box is settled."""

import itertools
from typing import Any

import dask.dataframe as dd
import numpy as np

import boxcull
from boxcull._ops.grouping import in_groups
from boxcull.distributed._columns import Columns
from boxcull.distributed._cuts import Large, Tree, plan, route
from boxcull.distributed._frames import (
    ROW,
    Frame,
    Part,
    Watcher,
    addressed,
    delivered,
    each_part,
    start,
)
from boxcull.distributed._partial_nms import DROPPED, KEPT, OPEN, VISITOR, judge
from boxcull.distributed._survey import Survey, survey

_MARKS, _VERDICT = "_boxcull_marks", "_boxcull_verdict"


def hard(
    frame: Frame,
    left: Survey,
    columns: Columns,
    part_size: int,
    watch: Watcher | None,
    threshold: float,
    metric: int,
) -> Frame:
    """The kept rows. Each round takes only the boxes that the last left open, with new cuts."""
    meta = frame._meta.assign(**{_VERDICT: np.uint8(OPEN)})
    large: Large = "cut in space"
    kept = []
    for number in itertools.count(1):
        parts = _in_parts(frame, left, columns, part_size, large)
        judged = each_part(
            parts, _judged, meta, columns=columns, threshold=threshold, metric=metric
        )
        judged = start(f"round {number}", left.boxes, parts.npartitions, judged, watch)
        kept.append(each_part(judged, _having, frame._meta, verdict=KEPT))
        frame = each_part(judged, _having, frame._meta, verdict=OPEN)
        before, left = left, survey(frame, columns, part_size)
        if not left.boxes:
            break
        # Cuts in space can settle nothing, as when the best box covers all the others. A cut by
        # rank always settles its leaders, so the rounds end.
        stalled = large == "cut in space" and left.boxes > before.boxes / 2
        large = "cut by rank" if stalled else "cut in space"
    return dd.concat(kept, ignore_unknown_divisions=True)


def soft(
    frame: Frame,
    left: Survey,
    columns: Columns,
    part_size: int,
    watch: Watcher | None,
    options: dict[str, Any],
) -> Frame:
    """The picked rows, with their decayed scores. Groups stay whole, so one round is enough."""
    parts = _in_parts(frame, left, columns, part_size, "kept whole")
    meta = _decayed(frame._meta, columns, options)
    picked = each_part(parts, _picked, meta, columns=columns, options=options)
    return start("round 1", left.boxes, parts.npartitions, picked, watch)


def _decayed(part: Part, columns: Columns, options: dict[str, Any]) -> Part:
    given = part[columns.score]
    keep, scores = boxcull.soft_nms(
        columns.boxes(part),
        given.to_numpy(),
        labels=columns.labels(part),
        image_ids=columns.image_ids(part),
        box_format=columns.box_format,
        **options,
    )
    picked = part.take(keep).assign(**{columns.score: scores})
    return picked.astype({columns.score: given.dtype}) if given.dtype.kind == "f" else picked


def _in_parts(frame: Frame, left: Survey, columns: Columns, part_size: int, large: Large) -> Frame:
    tree, parts = plan(left, columns, part_size, large)
    meta = _copies(frame._meta, columns, tree)
    return delivered(each_part(frame, _copies, meta, columns=columns, tree=tree), parts)


def _copies(part: Part, columns: Columns, tree: Tree) -> Part:
    places, destinations, marks = route(part, columns, tree)
    return addressed(part.take(places).assign(**{_MARKS: marks}), destinations)


def _judged(part: Part, columns: Columns, threshold: float, metric: int) -> Part:
    """The rows that this part reports on and has not dropped."""
    by_row = part[ROW].to_numpy().argsort(kind="stable")
    ids = [x[by_row] for x in (columns.labels(part), columns.image_ids(part)) if x is not None]
    order, stops = in_groups(len(part), ids, columns.scores(part)[by_row])
    order = by_row[order]
    marks = part[_MARKS].to_numpy()[order]
    verdicts = judge(columns.corners(part).take(order, axis=0), stops, marks, threshold, metric)
    if verdicts is None:
        raise ValueError("frame changed between two readings; persist it first")
    reported = (verdicts != DROPPED) & (marks & VISITOR == 0)
    rows = part.drop(columns=_MARKS).take(order[reported]).reset_index(drop=True)
    return rows.assign(**{_VERDICT: verdicts[reported]})


def _having(part: Part, verdict: int) -> Part:
    return part[part[_VERDICT] == verdict].drop(columns=_VERDICT)


def _picked(part: Part, columns: Columns, options: dict[str, Any]) -> Part:
    by_row = part.drop(columns=_MARKS).sort_values(ROW)
    return _decayed(by_row, columns, options).reset_index(drop=True)
