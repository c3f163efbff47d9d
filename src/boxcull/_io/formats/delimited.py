"""CSV and TSV. Cells are held as text, so that those we do not change go back as they came."""

import csv
import dataclasses
import itertools
from pathlib import Path
from typing import IO

import polars as pl

from boxcull._io import limits
from boxcull._io.cells import as_frame
from boxcull._io.column_mapping import find_roles
from boxcull._io.formats import formulas
from boxcull._io.formats.dialects import Dialect, decimal_mark, find_dialect, is_utf8
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table, as_json_text


def read(path: Path, reading: ReadOptions) -> Table:
    limits.check_files(path)
    dialect = find_dialect(path, reading)
    headings = formulas.unguarded(pl.Series(dialect.headings, dtype=pl.String)).to_list()
    schema = dict.fromkeys(_distinct(headings), pl.String)
    box, _, score, _, _ = find_roles(pl.DataFrame(schema=schema), reading)
    cells = _by_polars(path, dialect, schema, reading.encoding, box)
    if cells is None:
        cells = _row_by_row(path, dialect, schema, reading.encoding)
    numeric = [name for name in (*(box if len(box) > 1 else ()), score) if name]
    numbers = _plain_numbers(cells, numeric, dialect, reading)
    kept = None if numbers.width else _filled_rows(cells, box[0])
    cells = cells if kept is None else cells[kept]

    def place(row: int) -> str:
        return f"row {dialect.lines_above_rows + 1 + (row if kept is None else kept[row])}"

    cells = cells.with_columns(formulas.unguarded(c) for c in cells if c.name not in numeric)
    roles = find_roles(cells, reading)
    doubtful = [] if numbers.width else numeric
    decimal = reading.decimal or decimal_mark(cells, doubtful, dialect.separator, place)
    style = dialect._replace(headings=tuple(headings))
    given = cells.with_columns(numbers)
    sheet = Table.parse(given, roles, place, decimal=decimal, from_text=True, style=style)
    return dataclasses.replace(sheet, cells=cells)


def _plain_numbers(
    cells: pl.DataFrame, names: list[str], dialect: Dialect, reading: ReadOptions
) -> pl.DataFrame:
    """Those columns, read on every core, if they raise no doubt; otherwise none."""
    if dialect.separator == ";" or reading.decimal == ",":
        return pl.DataFrame()
    numbers = cells.select(pl.col(name).cast(pl.Float64, strict=False) for name in names)
    return pl.DataFrame() if any(column.has_nulls() for column in numbers) else numbers


def _distinct(headings: list[str]) -> list[str]:
    """Names for Polars, which wants each once and reads ^...$ and * as patterns."""
    names: dict[str, None] = {}
    for heading in headings:
        name = heading
        while name in names or name == "*" or (name.startswith("^") and name.endswith("$")):
            name += "_"
        names[name] = None
    return list(names)


def _by_polars(
    path: Path,
    dialect: Dialect,
    schema: dict[str, type[pl.String]],
    encoding: str,
    box: tuple[str, ...],
) -> pl.DataFrame | None:
    try:
        cells = pl.read_csv(
            path,
            glob=False,
            has_header=False,
            schema=schema,
            separator=dialect.separator,
            eol_char=dialect.newline[-1],
            skip_lines=dialect.lines_above_rows,
            encoding="utf8" if is_utf8(encoding) else encoding,
        )
    except pl.exceptions.PolarsError:
        return None
    # To Polars, a quote that follows a space is part of the text.
    is_padded = cells.select(pl.exclude(box[1:]).str.starts_with(' "').any()).row(0)
    return None if any(is_padded) else cells


def _row_by_row(
    path: Path, dialect: Dialect, schema: dict[str, type[pl.String]], encoding: str
) -> pl.DataFrame:
    """Slower, but it takes quotes as people type them, and knows which row it cannot take."""
    rows: list[list[str | None]] = []
    width = len(schema)
    with path.open(encoding=encoding, newline="") as file:
        lines = itertools.islice(file, dialect.lines_above_rows, None)
        try:
            for row in csv.reader(
                lines, delimiter=dialect.separator, skipinitialspace=True, strict=True
            ):
                if any(cell.strip() for cell in row[width:]):
                    raise csv.Error(
                        f"it has {len(row)} cells under {width} headings; quote any cell that "
                        f"holds {dialect.separator!r}"
                    )
                rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
        except csv.Error as error:
            complaint = str(error).replace("unexpected end of data", "a quote is never closed")
            number = dialect.lines_above_rows + len(rows) + 1
            raise ValueError(f"row {number} is not CSV: {complaint}") from None
    return pl.DataFrame(rows, schema, orient="row")


def _filled_rows(cells: pl.DataFrame, witness: str) -> pl.Series | None:
    """The rows that are not blank, or None if `witness` shows that none is."""

    def is_blank(column: pl.Expr) -> pl.Expr:
        return column.str.strip_chars().fill_null("") == ""

    if not cells.select(is_blank(pl.col(witness)).any()).item():
        return None
    return cells.select(~pl.all_horizontal(is_blank(pl.all()))).to_series().arg_true()


def write(sheet: Table, path: Path, reading: ReadOptions) -> None:
    with path.open("wb") as file:
        write_to(sheet, file, path.suffix.lower())


def write_to(sheet: Table, file: IO[bytes], suffix: str | None) -> None:
    """Without a suffix, in the sheet's own dialect if it has one."""
    cells, dialect, decimal = sheet.cells, sheet.style, sheet.decimal
    if not (isinstance(dialect, Dialect) and suffix in (dialect.suffix, None)):
        dialect = Dialect("", "\t" if suffix == ".tsv" else ",")
        cells, decimal = sheet.typed_cells() if decimal else cells, None
    headings = [*dialect.headings, *cells.columns[len(dialect.headings) :]]
    numeric = (*sheet.roles.box, sheet.roles.score) if len(sheet.roles.box) > 1 else ()
    body = as_frame(c if c.name in numeric and c.dtype == pl.String else _text(c) for c in cells)
    header = pl.DataFrame([formulas.guarded(pl.Series(headings)).replace("", None)]).transpose()
    for part, bom in (header, dialect.bom), (body, False):
        part.write_csv(
            file,
            include_header=False,
            include_bom=bom,
            separator=dialect.separator,
            line_terminator=dialect.newline,
            decimal_comma=decimal == ",",
        )


def _text(column: pl.Series) -> pl.Series:
    """Numbers and dates are left for Polars to write."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        column = as_json_text(column)
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return formulas.guarded(column.cast(pl.String))
    return column
