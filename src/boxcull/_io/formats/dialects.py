"""How a CSV or TSV file is written, as its first lines and its numbers show."""

import codecs
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import polars as pl

from boxcull._errors import InputError, Option
from boxcull._io import limits
from boxcull._io.cells import Place
from boxcull._io.options import ReadOptions
from boxcull._records.headings.mapping import names_a_box
from boxcull._records.headings.options import as_names, either

_SEPARATORS = ",", ";", "\t", "|"
_LINES_SEARCHED = 50


class Dialect(NamedTuple):
    suffix: str
    separator: str
    headings: tuple[str, ...] = ()
    lines_above_rows: int = 0
    newline: str = "\n"
    bom: bool = False


def find_dialect(path: Path, options: ReadOptions) -> Dialect:
    with path.open(encoding=options.encoding, newline="") as file:
        every = iter(lambda: file.readline(limits.LONGEST_LINE), "")
        head = itertools.islice(every, options.skip_rows, options.skip_rows + _LINES_SEARCHED)
        lines = {
            number: line.removeprefix("\N{BYTE ORDER MARK}")
            for number, line in enumerate(head, options.skip_rows + 1)
            if line.strip(' \r\n"' + "".join(_SEPARATORS))
        }
    if max(map(len, lines.values()), default=0) >= limits.LONGEST_LINE:
        raise InputError(f"it has a line longer than {limits.LONGEST_LINE:,} characters, the limit")
    if not lines:
        raise InputError("it is empty; even with no boxes it needs a header row")

    number, line = next(iter(lines.items()))
    if options.header is None:
        separator, headings = _header(lines, options)
    else:
        headings, number = as_names(options.header), number - 1
        # A comma comes last, since it may be the decimal mark.
        fitting = (s for s in (*_SEPARATORS[::-1], " ") if len(_split(line, s)) == len(headings))
        separator = next(fitting, "")
        if not separator:
            raise InputError(f"row {number + 1} does not have the {len(headings)} columns named")
    limits.check_width(len(headings))
    with path.open("rb") as raw:
        # Excel needs the mark to see that what we write is UTF-8.
        bom = raw.read(3) == codecs.BOM_UTF8 or not is_utf8(options.encoding)
    newline = line[len(line.rstrip("\r\n")) :] or "\n"
    return Dialect(path.suffix.lower(), separator, tuple(headings), number, newline, bom)


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith("utf-8")


def _header(lines: dict[int, str], options: ReadOptions) -> tuple[str, list[str]]:
    first, first_line = next(iter(lines.items()))
    for (number, line), separator in itertools.product(lines.items(), (*_SEPARATORS, " ")):
        headings = _split(line, separator)[: limits.MOST_COLUMNS + 1]
        if names_a_box(headings, options) and (separator != " " or len(headings) > 3):
            if number > first:
                raise InputError(
                    f"row {first} is not the header, but row {number} looks like it; pass ",
                    Option("skip_rows", number - 1),
                    " to leave out what stands above",
                )
            if any(heading.startswith('"') for heading in headings) and line.count('"') % 2:
                raise InputError(f"a heading in row {number} holds a line break; remove that")
            return separator, headings
    separator = max(_SEPARATORS[::-1], key=first_line.count)
    cells = _split(first_line, separator)
    if sum(bool(re.fullmatch(r"(?:[-+.\d].*)?\d", cell.strip())) for cell in cells) > 3:
        raise InputError(
            "it has no header row; name its columns, as in ",
            Option("header", "x1,y1,x2,y2,score,label"),
        )
    return separator, cells  # Mapping the columns will say what is wrong with them.


def _split(line: str, separator: str) -> list[str]:
    line = line.rstrip("\r\n")
    if '"' not in line:
        cells = line.split() if separator == " " else line.split(separator)
        return [cell.lstrip(" ") for cell in cells]
    row = pl.read_csv(
        requoted(line, separator).encode(),
        has_header=False,
        separator=separator,
        infer_schema=False,
    ).row(0)
    return [cell or "" for cell in row]


def requoted(text: str, separator: str) -> str:
    """Strict CSV, from quotes as people type them: after a space, or as a mark for inches."""
    ends = re.escape(separator) + r"\r\n"
    field = rf'(?<![^{ends}])(?: *("(?:[^"]|"")*") *(?![^{ends}])|([^{ends}"]*"[^{ends}]*))'
    return re.sub(field, lambda match: match[1] or '"' + match[2].replace('"', '""') + '"', text)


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
        raise InputError(
            f"{place(row)} has {cell!r:.40}, but {place(other_row)} has {other_cell!r:.40}; "
            "write every number with one decimal mark"
        )
    raise InputError(
        f"{place(doubtful[0])} has {doubtful[1]!r:.40}, which may mark decimals or thousands; ",
        "pass ",
        *either(Option("decimal", ","), Option("decimal", ".")),
    )


def _first(cells: pl.DataFrame, pattern: str) -> tuple[int, str] | None:
    for column in cells.iter_columns():
        if len(rows := column.str.contains(pattern).arg_true()):
            return rows[0], column[rows[0]]
    return None
