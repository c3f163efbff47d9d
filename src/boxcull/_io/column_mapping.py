"""Former names, until the Dask command has moved to `_records/headings/`."""

from typing import Any

from boxcull._io.table import columns_of
from boxcull._records.headings.mapping import ColumnMap as Roles

__all__ = ["Roles", "find_roles"]


def find_roles(cells: Any, options: Any) -> Any:
    found: Any = columns_of(cells, options)
    return found._replace(image=next(iter(found.image), ""))
