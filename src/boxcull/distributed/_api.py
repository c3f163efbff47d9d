"""`nms` and `soft_nms`: check the rows, suppress them in parts, and sort the result."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
from dask.utils import typename

import boxcull
from boxcull._errors import InputError, Option
from boxcull._inputs.options import as_number
from boxcull._ops.nms_settings import Settings, of_nms, of_soft_nms, warn_of_unused
from boxcull._records.headings.doubtful_columns import check_rows_are_apart
from boxcull._records.headings.mapping import find_columns
from boxcull._records.headings.options import ColumnOptions
from boxcull._rules import Hard
from boxcull.distributed._columns import Columns, marks_empty_image
from boxcull.distributed._frames import (
    ROW,
    Frame,
    Part,
    Progress,
    map_parts,
    numbered,
    small_results,
    start,
    unnumbered,
)
from boxcull.distributed._headings import column_options, headings_of, in_frame, sample_of, top_rows
from boxcull.distributed._partial_nms import nms_in_rounds
from boxcull.distributed._partitioning import FLAGS, Sample, partitioned
from boxcull.distributed._sorting import sample_sort

# The default size of a part follows the frame's largest partition, between these. A smaller part
# would take less time than Dask takes to schedule it.
_SMALLEST_PART, _LARGEST_PART = 20_000, 1_000_000


def nms(
    frame: dd.DataFrame,
    iou_threshold: float = 0.5,
    *,
    metric: str = "iou",
    score_threshold: float | None = None,
    max_detections: int | None = None,
    box_format: str | None = None,
    box_columns: str | Sequence[str] | None = None,
    score_column: str | None = None,
    label_column: str | None = None,
    image_column: str | Sequence[str] | None = None,
    part_size: int | None = None,
    progress: Progress | None = None,
) -> dd.DataFrame:
    """Non-maximum suppression of a Dask DataFrame: exactly the rows that `boxcull.nms` keeps.

    The rows may come in any order and partitioning, and the earlier one wins a tie. An image too
    large for one part is split spatially. The work starts at once, on Dask's current scheduler, and
    reads `frame` twice: persist it first if it is costly to compute.

    Parameters
    ----------
    frame : Dask DataFrame
        With columns for a shape and a score, optionally for a label and an image, and any others.
        They are found by their names, as `boxcull.read` finds them; a named index counts too.
    iou_threshold, metric, score_threshold, max_detections
        As in `boxcull.nms`.
    box_format, box_columns, score_column, label_column, image_column : optional
        As in `boxcull.read`, for names that do not say enough. Polygons are in one column, as
        Shapely geometries, WKB, WKT or lists of points.
    part_size : int, optional
        About how many boxes one task takes. By default as many as the frame's largest partition,
        but from 20,000 to 1,000,000.
    progress : function, optional
        Called with a `Stage` as each pass over the boxes starts.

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
    names = column_options(box_format, box_columns, score_column, label_column, image_column)
    shared = metric, score_threshold, max_detections
    options: Any = {"metric": metric, "score_threshold": score_threshold}
    return _suppress(
        frame,
        names,
        lambda box_format: of_nms(iou_threshold, box_format, *shared),
        functools.partial(boxcull.nms, iou_threshold=iou_threshold, **options),
        part_size,
        progress,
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
    box_format: str | None = None,
    box_columns: str | Sequence[str] | None = None,
    score_column: str | None = None,
    label_column: str | None = None,
    image_column: str | Sequence[str] | None = None,
    part_size: int | None = None,
    progress: Progress | None = None,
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
    names = column_options(box_format, box_columns, score_column, label_column, image_column)
    shared = metric, score_threshold, max_detections
    warn_of_unused(decay, sigma, iou_threshold)
    # Only the option that this decay uses, so that no task warns again.
    options: Any = {"iou_threshold": iou_threshold} if decay == "linear" else {"sigma": sigma}
    options |= {"decay": decay, "metric": metric, "score_threshold": score_threshold}
    return _suppress(
        frame,
        names,
        lambda box_format: of_soft_nms(decay, sigma, iou_threshold, box_format, *shared),
        functools.partial(boxcull.soft_nms, **options),
        part_size,
        progress,
    )


def _suppress(
    frame: Frame,
    names: ColumnOptions,
    settings_for: Callable[[str], Settings],
    call: Callable[..., Any],
    part_size: int | None,
    progress: Progress | None,
) -> Frame:
    """`call` is the same suppression on arrays."""
    if not isinstance(frame, dd.DataFrame):
        raise TypeError(
            f"frame must be a Dask DataFrame, not {typename(type(frame), short=True)}; "
            "make one with dask.dataframe.from_pandas or read_parquet"
        )
    if frame.columns.nlevels > 1:
        raise InputError("has several levels of column names; flatten them", argument="frame")
    if part_size is not None and not 1 <= as_number("part_size", part_size) < math.inf:
        raise InputError(f"must be 1 or more, not {part_size}", argument="part_size")
    part_size = part_size and int(part_size)

    # Optimised first, so that every reading sees the same partitions and numbers the rows alike.
    rows, index_names = numbered(frame.optimize()), list(frame._meta.index.names)
    column_of = headings_of(rows, index_names)
    values = sample_of(rows, column_of)
    found = None if names.score_column == "" else find_columns([*column_of], names, values)
    if found is None or found.score is None:
        raise InputError("no column holds a score; pass ", Option("score_column", "NAME"))
    settings = settings_for(found.box_format)
    columns = Columns(in_frame(found, column_of), settings)
    call = functools.partial(call, box_format=found.box_format)

    tasks = small_results(rows, _scan, columns=columns, call=call, part_size=part_size)
    scans = dask.compute(*start("checking", None, len(tasks), tasks, progress))
    _raise_first_error(scans)
    sample = Sample.joined([scan.outcome for scan in scans])
    part_size = part_size or _default_part_size(max(scan.rows for scan in scans))
    columns = dataclasses.replace(columns, needs_float64=any(scan.is_widened for scan in scans))

    rows = map_parts(rows, columns.candidates, rows._meta)
    if found.doubtful:
        check_rows_are_apart(found, sample_of(rows, column_of), columns.boxes(top_rows(rows)))
    if type(settings.rule) is Hard:
        kept = nms_in_rounds(rows, sample, columns, part_size, progress)
    else:
        parts = partitioned(rows, sample, columns, part_size, large_groups="whole")
        meta = _soft_nms(parts._meta, columns, call)
        kept = map_parts(parts, _soft_nms, meta, columns=columns, call=call)
        kept = start("round 1", sample.boxes, parts.npartitions, kept, progress)
    kept = sample_sort(kept, columns, part_size, progress, settings.limit)
    return map_parts(kept, unnumbered, unnumbered(kept._meta, index_names), index_names=index_names)


class _Scan(NamedTuple):
    """What the first pass learns of one partition."""

    rows: int
    outcome: Any  # A `Sample` of the rows that pass the score threshold, or an exception.
    is_widened: bool = False


def _scan(part: Part, columns: Columns, call: Callable[..., Any], part_size: int | None) -> _Scan:
    part, count = part[columns.names], len(part)
    try:
        part = part[~marks_empty_image(part, columns.of)]
        columns.labels(part)
        image_ids, boxes = columns.image_ids(part), columns.boxes(part)
        # A call that may return nothing only checks its arguments. Only masks need the images.
        images = image_ids if columns.of.box_format == "mask" else None
        call(boxes, part[columns.of.score].to_numpy(), image_ids=images, max_detections=0)
    except (TypeError, ValueError) as error:
        if isinstance(error, InputError) and error.row is not None:
            return _Scan(count, error.replace(row=int(part.index[error.row])))
        return _Scan(count, error.with_traceback(None))
    sample = Sample.of(columns.candidates(part), columns, part_size or _default_part_size(count))
    return _Scan(count, sample, columns.is_widened(boxes))


def _raise_first_error(scans: Sequence[_Scan]) -> None:
    """Its row is counted from the top of the frame."""
    rows_above = 0
    for rows, outcome, _ in scans:
        if isinstance(outcome, InputError) and outcome.row is not None:
            raise outcome.replace(row=rows_above + outcome.row)
        if isinstance(outcome, Exception):
            raise outcome
        rows_above += rows


def _default_part_size(rows: int) -> int:
    return min(max(rows, _SMALLEST_PART), _LARGEST_PART)


def _soft_nms(part: Part, columns: Columns, call: Callable[..., Any]) -> Part:
    """The picked rows of whole groups, with their decayed scores."""
    part = part.drop(columns=FLAGS).sort_values(ROW)
    columns.check_images(part)
    given = part[columns.of.score]
    keep, scores = call(
        columns.boxes(part),
        given.to_numpy(),
        labels=columns.labels(part),
        image_ids=columns.image_ids(part),
        max_detections=columns.settings.limit,
    )
    picked = part.take(keep).reset_index(drop=True)
    picked[columns.of.score] = scores
    return picked.astype({columns.of.score: given.dtype}) if given.dtype.kind == "f" else picked
