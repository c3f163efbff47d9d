"""Parquet."""

import contextlib
import io
from pathlib import Path
from typing import NamedTuple

import polars as pl

from boxcull._io import limits
from boxcull._io.cells import ABSENT, as_frame
from boxcull._io.column_mapping import find_roles
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table, as_json_text


class _Metadata(NamedTuple):
    pairs: dict[str, str]


def read(path: Path, reading: ReadOptions) -> Table:
    limits.check_files(path)
    try:
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        width = len(scan.collect_schema())
        limits.check_width(width)
        limits.check_size(scan.select(pl.len()).collect().item() * width * 8, share=3)
        cells, style = scan.collect(), _metadata(path)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(f"it is not a whole Parquet file: {str(error).splitlines()[0]}") from None
    roles = find_roles(cells, reading)
    return Table.parse(cells, roles, lambda row: f"row {row + 1}", style=style)


def _metadata(path: Path) -> _Metadata:
    with path.open("rb") as file:
        pairs = pl.read_parquet_metadata(file)
    # These two describe the columns and rows as they were.
    return _Metadata({k: v for k, v in pairs.items() if k not in ("ARROW:schema", "pandas")})


def write(sheet: Table, path: Path, reading: ReadOptions) -> None:
    columns = (
        _native(c) if c.dtype == pl.Object else c for c in sheet.typed_cells().iter_columns()
    )
    metadata = sheet.style.pairs if isinstance(sheet.style, _Metadata) else None
    as_frame(columns).write_parquet(path, metadata=metadata)


def _native(column: pl.Series) -> pl.Series:
    """In one of Parquet's types, if one gives the values back; otherwise as JSON."""
    values = [None if value is ABSENT else value for value in column.to_list()]
    with contextlib.suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        native = pl.Series(column.name, values, strict=False)
        if native.dtype not in (pl.Object, pl.Int128) and native.to_list() == values:
            native.clear().to_frame().write_parquet(io.BytesIO())  # It refuses `{}`, at any depth.
            return native
    return as_json_text(column)
