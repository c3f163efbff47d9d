"""Parquet. What its columns cannot hold goes into the file's metadata, so that nothing is lost."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

import polars as pl

from boxcull._errors import InputError
from boxcull._inputs.names import NameDict
from boxcull._io import limits
from boxcull._io.cells import ABSENT, as_frame, as_series, counted_from_one, to_json
from boxcull._io.options import ReadOptions
from boxcull._io.table import Listings, Table, columns_of

_OURS = "boxcull"
# These describe the columns and rows as they were.
_STALE = "ARROW:schema", "pandas", _OURS


def read(path: Path, options: ReadOptions) -> Table:
    cells, metadata = _read_cells(path)
    ours = _section(metadata, _OURS)
    for name in ours.get("json_columns", ()):
        if name in cells and cells[name].dtype == pl.String:
            values = [ABSENT if text is None else json.loads(text) for text in cells[name]]
            cells = cells.with_columns(as_series(name, values))
    images, categories, about = ours.get("listings", Listings())
    listings = Listings(images and NameDict(images), categories and NameDict(categories), about)
    columns, place = columns_of(cells, options), counted_from_one("row")
    metadata = {key: value for key, value in metadata.items() if key not in _STALE}
    table = Table.parse_rows(cells, columns, place, listings=listings, metadata=metadata)
    return table.replace(ids_are_stems=ours.get("stems") == list(columns.image))


def _read_cells(path: Path) -> tuple[pl.DataFrame, dict[str, str]]:
    """With a named index that pandas stored as a range, and the file's metadata."""
    limits.check_files(path)
    try:
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        width = len(scan.collect_schema())
        limits.check_width(width)
        limits.check_size(scan.select(pl.len()).collect().item() * width * 8, share=3)
        cells = scan.collect()
        with path.open("rb") as file:
            metadata = pl.read_parquet_metadata(file)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"it is not a whole Parquet file: {str(error).splitlines()[0]}") from None
    for index in _section(metadata, "pandas").get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") not in (None, *cells.columns):
            values = pl.int_range(len(cells), eager=True) * index["step"] + index["start"]
            cells = cells.insert_column(0, values.alias(str(index["name"])))
    return cells, metadata


def _section(metadata: dict[str, str], key: str) -> dict[str, Any]:
    return dict(json.loads(metadata.get(key, "{}")))


def write(table: Table, path: Path, options: ReadOptions) -> list[str]:
    columns, ours = table.typed_cells().get_columns(), dict[str, Any]()
    for place, column in enumerate(columns):
        if column.dtype == pl.Object:
            columns[place], is_json = _stored(column)
            if is_json:
                ours.setdefault("json_columns", []).append(column.name)
    if table.ids_are_stems:
        ours["stems"] = table.columns.image
    images, categories, about = table.listings
    if about is not None or table.empty_images():
        lists = (list(listing.items()) if listing else None for listing in (images, categories))
        ours["listings"] = [*lists, about]
    metadata = {**table.metadata, **({_OURS: to_json(ours)} if ours else {})}
    cells = as_frame(columns)
    if table.empty_rows is not None and table.empty_rows.schema == cells.schema:
        cells = cells.vstack(table.empty_rows)
    cells.write_parquet(path, metadata=metadata or None)
    return []


def _stored(column: pl.Series) -> tuple[pl.Series, bool]:
    """In one of Parquet's types, if one gives the values back; otherwise as JSON, and says so."""
    given = column.to_list()
    values = [None if value is ABSENT else value for value in given]
    with contextlib.suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        native = pl.Series(column.name, values, strict=False)
        if native.dtype not in (pl.Object, pl.Int128) and native.to_list() == values:
            native.clear().to_frame().write_parquet(io.BytesIO())  # It refuses `{}`, at any depth.
            return native, False
    texts = [None if value is ABSENT else to_json(value) for value in given]
    return pl.Series(column.name, texts, pl.String), True
