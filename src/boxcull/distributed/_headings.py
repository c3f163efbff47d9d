"""Which columns of a frame mean what, by the rules for files."""

import functools
from collections.abc import Sequence
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from boxcull._records.headings.keys import HEAD, ColumnValues
from boxcull._records.headings.mapping import ColumnMap, find_columns, names_a_box
from boxcull._records.headings.options import ColumnOptions
from boxcull.distributed._frames import ROW, Frame, Part, index_columns, map_parts


def column_options(box_format: str | None, *given: Any) -> ColumnOptions:
    """As text, since pandas' columns may be called by numbers."""
    box, score, label, image = (
        names if names is None else [*map(str, names)] if is_list_like(names) else str(names)
        for names in given
    )
    if box_format is None and isinstance(box, list) and len(box) == 4:
        box_format = "xyxy"  # Unless the names themselves say otherwise.
        if names_a_box(box, ColumnOptions()):
            found = find_columns(box, ColumnOptions(score_column="", image_column=""))
            box, box_format = [*found.box], found.box_format
    return ColumnOptions(box_format, box, score, label, image)  # type: ignore[arg-type]


def headings_of(rows: Frame, index_names: Sequence[Any]) -> dict[str, Any]:
    """The column of a `numbered` frame under each heading. A named index counts as a column."""
    index = dict(zip(index_columns(rows._meta), index_names, strict=True))
    column_of = {str(name): name for name in rows.columns if name != ROW and name not in index}
    for column, name in index.items():
        if name is not None:
            column_of.setdefault(str(name), column)
    return column_of


def in_frame(found: ColumnMap, column_of: dict[str, Any]) -> ColumnMap:
    """With the frame's own names in place of the headings."""
    score, label = (name and column_of[name] for name in (found.score, found.label))
    box, image = (tuple(column_of[name] for name in some) for some in (found.box, found.image))
    return found._replace(box=box, score=score, label=label, image=image)


def top_rows(frame: Frame) -> Part:
    """Reads only as many partitions as it needs."""
    tops = [frame._meta]
    for number in range(frame.npartitions):
        if sum(map(len, tops)) < HEAD:
            tops.append(map_parts(frame.partitions[number], _top, frame._meta).compute())
    return pd.concat(tops[1:] or tops)[:HEAD]


def sample_of(frame: Frame, column_of: dict[str, Any]) -> ColumnValues:
    """Reads the frame only if a heading leaves a doubt. It counts in all the rows, as for files."""
    top = functools.cache(lambda: top_rows(frame))

    @functools.cache
    def count_distinct(*names: str) -> int:
        some = frame[[column_of[name] for name in names]]
        return len(map_parts(some, _row_hashes, _row_hashes(some._meta)).drop_duplicates())

    def head(name: str) -> list[Any]:
        return [None if value is pd.NA else value for value in top()[column_of[name]].tolist()]

    return ColumnValues(head, lambda names: count_distinct(*sorted(set(names))))


def _top(part: Part) -> Part:
    return part[:HEAD]


def _row_hashes(part: Part) -> Part:
    hashes = pd.util.hash_pandas_object(part, index=False, categorize=False)
    return pd.DataFrame({"hash": hashes.unique()})
