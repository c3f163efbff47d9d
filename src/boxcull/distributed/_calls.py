"""`nms` and `soft_nms`: check, suppress in parts, sort."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.dataframe as dd
from dask.utils import typename

import boxcull
from boxcull._inputs.options import as_fraction, as_limit, as_number
from boxcull._rules import METRICS
from boxcull.distributed import _rounds
from boxcull.distributed._columns import Columns, find_columns
from boxcull.distributed._frames import Frame, Part, Watcher, as_given, each_part, numbered
from boxcull.distributed._order import in_order
from boxcull.distributed._survey import check


def nms(
    frame: dd.DataFrame,
    iou_threshold: float = 0.5,
    *,
    metric: str = "iou",
    score_threshold: float | None = None,
    max_detections: int | None = None,
    box_format: str = "xyxy",
    box_columns: Sequence[str] | None = None,
    score_column: str = "score",
    label_column: str | None = None,
    image_column: str | None = None,
    part_size: int | None = None,
    progress: Watcher | None = None,
) -> dd.DataFrame:
    """Non-maximum suppression of a Dask DataFrame: exactly the rows that `boxcull.nms` keeps.

    The rows may come in any order and partitioning, and the earlier one wins a tie. An image too
    large for one part is cut in space. The work starts at once, on Dask's current scheduler, and
    reads `frame` twice: persist it first if it is costly to compute.

    Parameters
    ----------
    frame : Dask DataFrame
        With the columns x1, y1, x2, y2 and score, optionally label and image_id, and any others.
    iou_threshold, metric, score_threshold, max_detections
        As in `boxcull.nms`.
    box_format : str
        One of the formats of axis-aligned boxes.
    box_columns, score_column, label_column, image_column : optional
        Other names for those columns. "" ignores a label or image_id that the frame has.
    part_size : int, optional
        About how many boxes one task takes. By default as many as the frame's largest partition,
        but from 20,000 to 1,000,000.
    progress : function, optional
        Called with a `Stage` as each pass over the boxes is set going.

    Returns
    -------
    Dask DataFrame
        The kept rows with their index and all their columns, by image id and then by falling
        score. The workers hold them.

    Examples
    --------
    >>> table = {"x1": [0, 1, 20], "y1": [0, 0, 0], "x2": [10, 11, 30], "y2": [10, 10, 10]}
    >>> frame = dd.from_dict(table | {"score": [0.8, 0.9, 0.3]}, npartitions=2)
    >>> nms(frame).compute()
       x1  y1  x2  y2  score
    1   1   0  11  10    0.9
    2  20   0  30  10    0.3
    """
    columns = _columns(frame, box_format, box_columns, score_column, label_column, image_column)
    options = {"iou_threshold": iou_threshold, "metric": metric, "score_threshold": score_threshold}
    _inspect(frame._meta, columns, boxcull.nms, options)
    threshold = as_fraction("iou_threshold", iou_threshold)
    settle = functools.partial(_rounds.hard, threshold=threshold, metric=METRICS[metric])
    return _suppress(
        frame, columns, boxcull.nms, options, settle, max_detections, part_size, progress
    )


def soft_nms(
    frame: dd.DataFrame,
    *,
    decay: str = "gaussian",
    sigma: float | None = None,
    iou_threshold: float | None = None,
    metric: str = "iou",
    score_threshold: float | None = 0.001,
    max_detections: int | None = None,
    box_format: str = "xyxy",
    box_columns: Sequence[str] | None = None,
    score_column: str = "score",
    label_column: str | None = None,
    image_column: str | None = None,
    part_size: int | None = None,
    progress: Watcher | None = None,
) -> dd.DataFrame:
    """Soft-NMS of a Dask DataFrame: the rows that `boxcull.soft_nms` picks, with decayed scores.

    It divides the work only by image and label, so each label of each image must fit on a worker.

    Parameters
    ----------
    decay, sigma, iou_threshold, metric, score_threshold, max_detections
        As in `boxcull.soft_nms`. The others are as in `nms`.

    Returns
    -------
    Dask DataFrame
        As from `nms`. Integer scores become float64.

    Examples
    --------
    >>> table = {"x1": [0, 0], "y1": [0, 0], "x2": [10, 10], "y2": [10, 5], "score": [0.9, 0.8]}
    >>> soft_nms(dd.from_dict(table, npartitions=2), decay="linear").compute()
       x1  y1  x2  y2  score
    0   0   0  10  10    0.9
    1   0   0  10   5    0.4
    """
    columns = _columns(frame, box_format, box_columns, score_column, label_column, image_column)
    options = {"decay": decay, "sigma": sigma, "iou_threshold": iou_threshold}
    options |= {"metric": metric, "score_threshold": score_threshold}
    _inspect(frame._meta, columns, boxcull.soft_nms, options)
    settle = functools.partial(_rounds.soft, options=options | {"max_detections": max_detections})
    return _suppress(
        frame, columns, boxcull.soft_nms, options, settle, max_detections, part_size, progress
    )


def _columns(frame: Frame, *names: Any) -> Columns:
    if not isinstance(frame, dd.DataFrame):
        raise TypeError(
            f"frame must be a Dask DataFrame, not {typename(type(frame), short=True)}; "
            "make one with dask.dataframe.from_pandas or read_parquet"
        )
    return find_columns(list(frame.columns), *names)


def _suppress(
    frame: Frame,
    columns: Columns,
    call: Callable[..., Any],
    options: dict[str, Any],
    settle: Callable[..., Frame],
    max_detections: int | None,
    part_size: int | None,
    watch: Watcher | None,
) -> Frame:
    limit = as_limit("max_detections", max_detections)
    if part_size is not None and not 1 <= as_number("part_size", part_size) < math.inf:
        raise ValueError(f"part_size must be 1 or more, not {part_size}")

    # Optimised first, so that both readings see the same partitions and number the rows alike.
    rows = numbered(frame.optimize())
    inspect = functools.partial(_inspect, columns=columns, call=call, options=options)
    left, part_size = check(rows, columns, inspect, part_size and int(part_size), watch)
    rows = each_part(rows, columns.passing, rows._meta, threshold=_floor(options))
    kept = in_order(settle(rows, left, columns, part_size, watch), columns, part_size, watch, limit)
    index_name = frame._meta.index.name
    return each_part(kept, as_given, as_given(kept._meta, index_name), index_name=index_name)


def _inspect(
    part: Part, columns: Columns, call: Callable[..., Any], options: dict[str, Any]
) -> Part:
    """The rows that take part. A `call` that may return nothing only checks its arguments."""
    columns.labels(part)
    columns.image_ids(part)
    scores = part[columns.score].to_numpy()
    call(columns.boxes(part), scores, box_format=columns.box_format, max_detections=0, **options)
    return columns.passing(part, _floor(options))


def _floor(options: dict[str, Any]) -> float | None:
    threshold = options["score_threshold"]
    return None if threshold is None else as_number("score_threshold", threshold)
