"""How a CSV or TSV file is written, as its first lines and its numbers show."""

import codecs
import csv
import itertools
from pathlib import Path
from typing import NamedTuple

import polars as pl

from boxcull._io import limits
from boxcull._io.cells import Place
from boxcull._io.column_mapping import names_a_box
from boxcull._io.options import ReadOptions, as_names

_SEPARATORS = ",", ";", "\t", "|"
_LINES_SEARCHED = 50


class Dialect(NamedTuple):
    suffix: str
    separator: str
    headings: tuple[str, ...] = ()
    lines_above_rows: int = 0
    newline: str = "\n"
    bom: bool = False


def find_dialect(path: Path, reading: ReadOptions) -> Dialect:
    with path.open(encoding=reading.encoding, newline="") as file:
        every = iter(lambda: file.readline(limits.LONGEST_LINE), "")
        head = itertools.islice(every, reading.skip_rows, reading.skip_rows + _LINES_SEARCHED)
        lines = {
            number: line.removeprefix("\N{BYTE ORDER MARK}")
            for number, line in enumerate(head, reading.skip_rows + 1)
            if line.strip(' \r\n"' + "".join(_SEPARATORS))
        }
    if max(map(len, lines.values()), default=0) >= limits.LONGEST_LINE:
        raise ValueError(f"it has a line longer than {limits.LONGEST_LINE:,} characters, the limit")
    if not lines:
        raise ValueError("it is empty; even with no boxes it needs a header row")

    number, line = next(iter(lines.items()))
    if reading.header is None:
        separator, headings = _header(lines, reading)
    else:
        headings, number = as_names(reading.header), number - 1
        # A comma comes last, since it may be the decimal mark.
        fitting = (s for s in (*_SEPARATORS[::-1], " ") if len(_split(line, s)) == len(headings))
        separator = next(fitting, "")
        if not separator:
            raise ValueError(f"row {number + 1} does not have the {len(headings)} columns named")
    limits.check_width(len(headings))
    with path.open("rb") as raw:
        # Excel needs the mark to see that what we write is UTF-8.
        bom = raw.read(3) == codecs.BOM_UTF8 or not is_utf8(reading.encoding)
    newline = line[len(line.rstrip("\r\n")) :] or "\n"
    return Dialect(path.suffix.lower(), separator, tuple(headings), number, newline, bom)


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith("utf-8")


def _header(lines: dict[int, str], reading: ReadOptions) -> tuple[str, list[str]]:
    first, first_line = next(iter(lines.items()))
    for (number, line), separator in itertools.product(lines.items(), (*_SEPARATORS, " ")):
        headings = _split(line, separator)[: limits.MOST_COLUMNS + 1]
        if names_a_box(headings, reading) and (separator != " " or len(headings) > 3):
            if number > first:
                raise ValueError(
                    f"row {first} is not the header, but row {number} looks like it; "
                    f"pass skip_rows={number - 1} to leave out what stands above"
                )
            if any(heading.endswith(("\n", "\r")) for heading in headings):
                raise ValueError(f"a heading in row {number} holds a line break; remove that")
            return separator, headings
    separator = max(_SEPARATORS[::-1], key=first_line.count)
    cells = _split(first_line, separator)
    if (
        sum(cell.strip()[-1:].isdigit() and cell.strip()[0] in "+-.0123456789" for cell in cells)
        > 3
    ):
        raise ValueError(
            "it has no header row; name its columns, as in header='x1,y1,x2,y2,score,label'"
        )
    return separator, cells  # Finding the roles will say what is wrong with them.


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise ValueError(f"its first rows are not CSV: {error}") from None


def decimal_mark(
    cells: pl.DataFrame, numeric: list[str], separator: str, place: Place
) -> str | None:
    """The mark that the `numeric` columns prove; None where plain numbers need no thought."""
    numbers = cells[numeric]
    doubtful = _first(numbers, "[,.]" if separator == ";" else ",")
    if doubtful is None:
        return "," if separator == ";" and _first(cells.head(1000), r"^-?\d+,\d+$") else None
    proofs = {
        mark: _first(numbers, rf"(^\s*[+-]?(0?|\d{{4,}})\{mark}|\{mark}(\d{{1,2}}|\d{{4,}})(\D|$))")
        for mark in ",."
    }
    for mark, other in (",", "."), (".", ","):
        if proofs[mark] and not proofs[other]:
            return mark
    if proofs[","] and proofs["."]:
        (row, cell), (other_row, other_cell) = proofs[","], proofs["."]
        raise ValueError(
            f"{place(row)} has {cell!r:.40}, but {place(other_row)} has {other_cell!r:.40}; "
            "write every number with one decimal mark"
        )
    raise ValueError(
        f"{place(doubtful[0])} has {doubtful[1]!r:.40}, which may mark decimals or thousands; "
        "pass decimal=',' or decimal='.'"
    )


def _first(cells: pl.DataFrame, pattern: str) -> tuple[int, str] | None:
    for column in cells.iter_columns():
        if len(rows := column.str.contains(pattern).arg_true()):
            return rows[0], column[rows[0]]
    return None
