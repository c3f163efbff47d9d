"""Mapping, persisting and shuffling a Dask DataFrame, and the temporary columns for that."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import dask
import numpy as np
import pandas as pd
from dask.dataframe.utils import has_known_categories
from dask.utils import get_default_shuffle_method

from boxcull._inputs.arrays import Array

Frame: TypeAlias = Any  # A Dask DataFrame.
Part: TypeAlias = Any  # One of its partitions, a pandas DataFrame.

ROW = "_boxcull_row"  # Increases down the given frame, and so breaks ties.
_INDEX = "_boxcull_index"  # And a level's number. A shuffle would lose the given index.
_DESTINATION = "_boxcull_destination"


class Stage(NamedTuple):
    """One pass over the boxes that has just started."""

    name: str  # "checking", "round 1", "round 2"... and "sorting".
    boxes: int | None  # How many take part; not known while checking.
    parts: int
    work: Any  # What `distributed.progress` and `distributed.wait` take.


Progress: TypeAlias = Callable[[Stage], object]


def start(name: str, boxes: int | None, parts: int, work: Any, progress: Progress | None) -> Any:
    """`work`, computed once and held by the workers."""
    (held,) = dask.persist(work)
    if progress is not None:
        progress(Stage(name, boxes, parts, held))
    return held


def map_parts(frame: Frame, function: Callable[..., Part], meta: Part, **arguments: Any) -> Frame:
    """The arguments are bound here, since Dask would look inside them for tasks."""
    bound = functools.partial(function, **arguments)
    return frame.map_partitions(bound, meta=meta, enforce_metadata=False, clear_divisions=True)


def small_results(frame: Frame, function: Callable[..., Any], **arguments: Any) -> list[Any]:
    """A task for each partition, whose result is small enough for the client."""
    task = dask.delayed(functools.partial(function, **arguments))
    return [task(part) for part in frame.to_delayed()]


def numbered(frame: Frame) -> Frame:
    return map_parts(frame, _numbered, _numbered(frame._meta, {"number": 0}))


def _numbered(part: Part, partition_info: Any = None) -> Part:
    rows = np.arange(len(part), dtype=np.int64) + (partition_info["number"] << 32)
    levels = {f"{_INDEX}{i}": part.index.get_level_values(i) for i in range(part.index.nlevels)}
    return part.assign(**{ROW: rows}, **levels).reset_index(drop=True)


def index_columns(part: Part) -> list[str]:
    return [name for name in part.columns if str(name).startswith(_INDEX)]


def unnumbered(part: Part, index_names: list[Any]) -> Part:
    return part.drop(columns=ROW).set_index(index_columns(part)).rename_axis(index_names)


def with_destinations(part: Part, destinations: Array) -> Part:
    return part.assign(**{_DESTINATION: destinations.astype(np.int32)})


def shuffled(frame: Frame, parts: int) -> Frame:
    """Sends each row to its destination. Dask's `shuffle` would hash two of those into one."""
    divisions = [*range(parts), parts - 1]
    return frame.set_index(_DESTINATION, divisions=divisions, shuffle_method=_shuffler(frame._meta))


def _shuffler(meta: Part) -> str:
    """Dask's usual shuffle if it can carry the columns; else the one that carries anything."""
    usual: str = get_default_shuffle_method()
    if usual == "disk":
        categorical = meta.select_dtypes("category")
        carries = all(has_known_categories(column) for _, column in categorical.items())
    else:
        carries = all(isinstance(name, str) and _suits_arrow(x) for name, x in meta.dtypes.items())
    return usual if carries else "tasks"


def _suits_arrow(dtype: Any) -> bool:
    """A cluster's usual shuffle goes through Arrow, and finds each type again by its name."""
    if isinstance(dtype, pd.CategoricalDtype):
        return not isinstance(dtype.categories.dtype, pd.IntervalDtype)
    if not type(dtype).__module__.startswith(("numpy", "pandas")):  # GeoPandas' geometries.
        return False
    try:
        pd.api.types.pandas_dtype(str(dtype))
    except (TypeError, NotImplementedError):  # Arrow's own lists and decimals, for example.
        return False
    return not (dtype == np.dtype(object) or dtype.kind == "c" or isinstance(dtype, pd.SparseDtype))
