"""All that the client learns of a frame: whether it is sound, its size, and a thin sample."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import dask
import numpy as np
import pandas as pd

from boxcull._inputs.arrays import Array
from boxcull.distributed._columns import Columns
from boxcull.distributed._frames import Frame, Part, Watcher, answers, start

# The default size of a part follows the frame's largest partition, between these. A smaller part
# would take less time than Dask takes to schedule it.
SMALLEST_PART, LARGEST_PART = 20_000, 1_000_000
_SAMPLED = 512  # Of each part's worth of rows.
_ROW_IN_MESSAGE = re.compile(r"^(\w+: row )(\d+)")  # Only at the start: a label may be quoted.


class Survey(NamedTuple):
    boxes: int
    sample: Part
    weights: Array  # How many boxes each sampled one stands for.


class _Checked(NamedTuple):
    rows: int
    outcome: Survey | Exception


def check(
    frame: Frame,
    columns: Columns,
    inspect: Callable[[Part], Part],
    part_size: int | None,
    watch: Watcher | None,
) -> tuple[Survey, int]:
    """A survey of the rows that `inspect` lets through, and the size for a part.

    Raises the error of the first bad partition, with its row counted from the top of the frame.
    """
    tasks = answers(frame, _check, columns=columns, inspect=inspect, part_size=part_size)
    results = dask.compute(*start("checking", None, len(tasks), tasks, watch))
    above = 0
    for rows, outcome in results:
        if isinstance(outcome, Exception):
            raise _counted_from(above, outcome)
        above += rows
    largest = max(result.rows for result in results)
    return _joined([result.outcome for result in results]), part_size or _size_like(largest)


def survey(frame: Frame, columns: Columns, part_size: int) -> Survey:
    return _joined(dask.compute(*answers(frame, _survey, columns=columns, part_size=part_size)))


def _check(
    part: Part, columns: Columns, inspect: Callable[[Part], Part], part_size: int | None
) -> _Checked:
    try:
        passing = inspect(part[columns.names])
    except (TypeError, ValueError) as error:
        return _Checked(len(part), error.with_traceback(None))
    return _Checked(len(part), _survey(passing, columns, part_size or _size_like(len(part))))


def _survey(part: Part, columns: Columns, part_size: int) -> Survey:
    count = len(part)
    size = min(-(-count * _SAMPLED // part_size), count)
    rows = np.random.default_rng(0).choice(count, size, replace=False)
    return Survey(count, part[columns.names].take(rows), np.full(size, count / max(size, 1)))


def _joined(surveys: Sequence[Survey]) -> Survey:
    counts, samples, weights = zip(*[s for s in surveys if s.boxes] or surveys[:1], strict=True)
    return Survey(sum(counts), pd.concat(samples, ignore_index=True), np.concatenate(weights))


def _size_like(rows: int) -> int:
    return min(max(rows, SMALLEST_PART), LARGEST_PART)


def _counted_from(first: int, error: Exception) -> Exception:
    return type(error)(_ROW_IN_MESSAGE.sub(lambda m: f"{m[1]}{first + int(m[2])}", str(error)))
