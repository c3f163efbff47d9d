"""CSV and TSV. Cells are held as text, so that those we do not change go back as they came."""

import re
from pathlib import Path
from typing import IO, Any

import polars as pl

from boxcull._errors import InputError
from boxcull._io import limits
from boxcull._io.cells import as_frame, as_series, as_text, typed
from boxcull._io.formats.dialects import Dialect, decimal_mark, find_dialect, is_utf8, requoted
from boxcull._io.messages import notes
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table, columns_of

# A spreadsheet runs text that starts like a formula, unless an apostrophe stands before it.
_FORMULA = r"^'*(\s*[=+\-@]|[\t\r])(?s:.)"
_NUMBER = r"(?i)^\s*[+-]([\d.,]+(e[+-]?\d+)?%?|inf)\s*$"
_PLAIN_ID = r"^[\w.-]+$"  # As YouTube's are. It can call nothing.


def read(path: Path, options: ReadOptions) -> Table:
    limits.check_files(path)
    dialect = find_dialect(path, options)
    headings = _unguarded(pl.Series(dialect.headings, dtype=pl.String)).to_list()
    cells = _cells(path, dialect, _distinct(headings), options.encoding)
    kept = _filled_rows(cells)
    cells = cells if kept is None else cells[kept]

    def place(row: int) -> str:
        return f"row {dialect.lines_above_rows + 1 + (row if kept is None else kept[row])}"

    columns = columns_of(cells, options)
    numeric = [name for name in (*columns.box * (len(columns.box) > 1), columns.score) if name]
    cells = cells.with_columns(_unguarded(c) for c in cells if c.name not in numeric)
    numbers = _plain_numbers(cells, numeric, dialect, options)
    doubtful = [] if numbers.width else numeric
    decimal = options.decimal or decimal_mark(cells, doubtful, dialect.separator, place)
    style = dialect._replace(headings=tuple(headings))
    fields: dict[str, Any] = {"decimal": decimal, "from_text": True, "style": style}
    table = Table.parse_rows(cells.with_columns(numbers), columns, place, **fields)
    if table.empty_rows is None:
        return table.replace(cells=cells)
    return Table.parse_rows(cells, columns, place, **fields)


def _plain_numbers(
    cells: pl.DataFrame, names: list[str], dialect: Dialect, options: ReadOptions
) -> pl.DataFrame:
    """Those columns, read on every core, if they raise no doubt; otherwise none."""
    if dialect.separator == ";" or options.decimal == ",":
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


def _cells(path: Path, dialect: Dialect, names: list[str], encoding: str) -> pl.DataFrame:
    try:
        cells = pl.read_csv(
            path,
            glob=False,
            has_header=False,
            schema=dict.fromkeys(names, pl.String),
            separator=dialect.separator,
            eol_char=dialect.newline[-1],
            skip_lines=dialect.lines_above_rows,
            encoding="utf8" if is_utf8(encoding) else encoding,
        )
    except pl.exceptions.PolarsError:
        return _mended_cells(path, dialect, names, encoding)
    # To Polars, a quote that follows a space is part of the text.
    is_padded = _has_quotes(path) and any(cells.select(pl.all().str.starts_with(' "').any()).row(0))
    return _mended_cells(path, dialect, names, encoding) if is_padded else cells


def _has_quotes(path: Path) -> bool:
    with path.open("rb") as file:
        return any(b'"' in block for block in iter(lambda: file.read(1 << 18), b""))


def _mended_cells(path: Path, dialect: Dialect, names: list[str], encoding: str) -> pl.DataFrame:
    """Slower, but it takes loose quotes and spare separators, and names a row that is bad."""
    separator, newline = dialect.separator, dialect.newline[-1]
    with path.open(encoding=encoding, newline="") as file:
        text = "".join(file.readlines()[dialect.lines_above_rows :])
    # Quoted cells may hold anything, so rows and cells are counted without them.
    ends = re.escape(separator) + r"\r\n"
    bare = re.sub(rf'(?<![^{ends}]) *"(?:[^"]|"")*" *(?![^{ends}])', "_", text).split(newline)
    for number, row in enumerate(bare, dialect.lines_above_rows + 1):
        cells = row.split(separator)
        if '"' in row and any(cell.lstrip().startswith('"') for cell in cells):
            raise InputError(f"row {number} is not CSV: a quote is never closed")
        if any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"row {number} is not CSV: it has {len(cells)} cells under {len(names)} headings; "
                f"quote any cell that holds {separator!r}"
            )
    return pl.read_csv(
        (separator * (len(names) - 1) + newline + requoted(text, separator)).encode(),
        has_header=False,
        schema=dict.fromkeys(names, pl.String),
        separator=separator,
        eol_char=newline,
        truncate_ragged_lines=True,
    )[1:]


def _filled_rows(cells: pl.DataFrame) -> pl.Series | None:
    """The rows that are not blank, or None if the last column shows that none is."""

    def is_blank(column: pl.Expr) -> pl.Expr:
        return column.str.strip_chars().fill_null("") == ""

    # A cell that holds only spaces sorts before "!".
    if not cells.select((pl.last().fill_null("") < "!").any()).item():
        return None
    is_filled = cells.select(~pl.all_horizontal(is_blank(pl.all()))).to_series()
    return None if is_filled.all() else is_filled.arg_true()


def came_as_txt(table: Table) -> bool:
    return isinstance(table.style, Dialect) and table.style.suffix == ".txt"


def write(table: Table, path: Path, options: ReadOptions) -> list[str]:
    with path.open("wb") as file:
        return write_to(table, file, path.suffix.lower())


def write_to(table: Table, file: IO[bytes], suffix: str | None) -> list[str]:
    """Without a suffix, in the table's own dialect if it has one."""
    cells, dialect, decimal = table.cells, table.style, table.decimal
    if not (isinstance(dialect, Dialect) and suffix in (dialect.suffix, None)):
        dialect = Dialect("", "\t" if suffix == ".tsv" else ",")
        cells, decimal = table.typed_cells() if decimal else cells, None
    stems = cells[table.columns.image[0]] if table.ids_are_stems else None
    if stems is not None and "file_name" not in cells and typed(stems, None).dtype.is_integer():
        # They will read back as numbers, which could be taken for COCO's ids.
        cells = cells.with_columns(stems.alias("file_name"))
    headings = pl.Series([*dialect.headings, *cells.columns[len(dialect.headings) :]])
    numeric = (*table.columns.box, table.columns.score) if len(table.columns.box) > 1 else ()
    header = pl.DataFrame([headings.replace("", None)]).transpose()

    guarded = 0
    for part in header, cells, _empty_rows(table, cells.columns):
        columns = [_plain(column) for column in part]
        for place, column in enumerate(columns):
            if column.dtype == pl.String and column.name not in numeric:
                columns[place], count = _guarded(column)
                guarded += count
        as_frame(columns).write_csv(
            file,
            include_header=False,
            include_bom=dialect.bom and part is header,
            separator=dialect.separator,
            line_terminator=dialect.newline,
            decimal_comma=decimal == ",",
        )
    if guarded:
        notes.info("An apostrophe keeps spreadsheets from running %s of the cells", f"{guarded:,}")
    return table.listings.sections()


def _empty_rows(table: Table, names: list[str]) -> pl.DataFrame:
    """Those that were read, or for the ground truth a blank row for each image without objects."""
    rows = table.empty_rows
    if rows is None:
        images = table.empty_images() if table.scores is None else []
        rows = as_frame(as_series(name, images) for name in table.columns.image[:1])
    blank = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
    return as_frame(rows.get_column(name, default=blank.alias(name)) for name in names)


def _plain(column: pl.Series) -> pl.Series:
    """Numbers and dates are left for Polars to write."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return as_text(column)
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def _guarded(text: pl.Series) -> tuple[pl.Series, int]:
    """And how many cells were. Text that looks guarded is guarded again, to read back unchanged."""
    is_formula = _is_formula(text)
    if not is_formula.any():
        return text, 0
    is_formula &= ~text.alias("").str.contains(_PLAIN_ID).fill_null(False)
    return ("'" + text).zip_with(is_formula, text).alias(text.name), int(is_formula.sum())


def _unguarded(text: pl.Series) -> pl.Series:
    has_apostrophe = text.str.starts_with("'").fill_null(False)
    if not has_apostrophe.any():
        return text
    rest = text.str.slice(1)
    return rest.zip_with(has_apostrophe & _is_formula(rest), text)


def _is_formula(text: pl.Series) -> pl.Series:
    text = text.alias("")  # Polars would take a name like ^a$ for a pattern.
    return (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
