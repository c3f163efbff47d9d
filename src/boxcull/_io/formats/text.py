"""Text without a header row, in one file or a folder of them: a line of words for each object."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import Array
from boxcull._inputs.names import NameDict
from boxcull._io import limits
from boxcull._io.cells import as_frame, sample_of
from boxcull._io.formats.folders import files_in, walk, with_images, write_files
from boxcull._io.options import ReadOptions
from boxcull._io.table import Table, columns_of
from boxcull._records.headings.mapping import ColumnMap, names_a_box
from boxcull._records.headings.options import as_names
from boxcull._records.lookup import Listing

_COMMENT = "#"
_FILE = "file"  # The column for the name of each row's file, where that is not its image.
_FIRST_MARK = re.compile(r"[^\s,;]+\s*([,;])")


class Style(NamedTuple):
    """How to write a table's rows as the lines that they came from."""

    headings: Sequence[str]
    separator: str
    file_column: str | None = "image_id"  # It says which file a row goes to.
    prefix: str = ""  # Of each file's name.
    # By name, the text of the folder's files that hold no rows, such as its classes.txt.
    other_files: Mapping[str, str] | None = None


class Lines(NamedTuple):
    words: pl.Series  # A list for each line.
    owners: Array  # Each line's place among the files.
    numbers: Array
    files: Mapping[str, Path]  # By stem.
    separator: str
    is_folder: bool

    @property
    def lengths(self) -> Array:
        return self.words.list.len().to_numpy().astype(np.int64)

    def place(self, row: int) -> str:
        file = f"{list(self.files)[self.owners[row]]}.txt, " * self.is_folder
        return f"{file}line {self.numbers[row]}"

    def stems(self, name: str) -> pl.Series:
        """For each line, its file's."""
        return pl.Series(name, list(self.files), pl.String)[self.owners]

    def cells(self, headings: Sequence[str]) -> pl.DataFrame:
        if len(odd := np.flatnonzero(self.lengths != len(headings))):
            raise InputError(
                f"{self.place(odd[0])} has {self.lengths[odd[0]]} columns, not the "
                f"{len(headings)} of {' '.join(headings)}; mend it, or name them all with ",
                Option("header"),
            )
        return as_frame(self.words.list.get(i).alias(name) for i, name in enumerate(headings))

    def parse(
        self, cells: pl.DataFrame, columns: ColumnMap, options: ReadOptions, style: Style | None
    ) -> Table:
        """Where `columns` has no image, each file is one."""
        table = Table.parse(
            cells, columns, self.place, decimal=options.decimal, from_text=True, style=style
        )
        if columns.image:
            return table
        return with_images(table, {stem: {} for stem in self.files}, self.owners)


def read_lines(
    path: Path, options: ReadOptions, files: Mapping[str, Path] | None = None, title: str = "^$"
) -> Lines:
    """Less blank ones, comments, and those that match `title`."""
    files = files_in(path, ".txt") if files is None else files
    texts = pl.Series(
        [file.read_text(options.encoding) for file in files.values()], dtype=pl.String
    )
    by_file = texts.str.split("\n")
    counts = by_file.list.len().to_numpy().astype(np.int64)
    owners = np.arange(len(files)).repeat(counts)
    numbers = np.arange(1, len(owners) + 1) - (counts.cumsum() - counts).repeat(counts)
    lines = by_file.explode().drop_nulls().str.strip_chars(" \t\xa0\ufeff")
    is_other = lines.str.contains(f"^[,; ]*$|^{_COMMENT}|{title}")
    rows = np.flatnonzero(~is_other.to_numpy() & (numbers > options.skip_rows))
    lines = lines[rows]

    mark = _FIRST_MARK.match(lines[0]) if len(lines) else None
    separator = mark[1] if mark and mark[1] != options.decimal else " "
    spacing = r"\s{2,}|[^\S ]" if separator == " " else rf"\s+{separator}\s*|{separator}\s+"
    lines = lines.str.replace_all(spacing, separator).str.replace_all('"', "", literal=True)
    words = lines.str.strip_suffix(separator).str.split(separator)
    is_folder = path.suffix.lower() != ".txt" or path.is_dir()
    return Lines(words, owners[rows], numbers[rows], files, separator, is_folder)


def first_line(path: Path) -> str:
    """Of the first file that has one, by which a format is recognized."""
    for file in walk(path, ".txt"):
        limits.check_files(file)
        with file.open(encoding="utf-8-sig", errors="ignore") as opened:
            for line in iter(lambda: opened.readline(limits.LONGEST_LINE), ""):
                line = re.sub('[\0"]', "", line).strip()  # UTF-16 has a zero beside each letter.
                if line.strip(",; ") and not line.startswith(_COMMENT):
                    return line
    return ""


def has_header(path: Path) -> bool:
    """Whether it is a table like a CSV, under another extension."""
    line = first_line(path)
    headings = re.split(r"[,;\t|]", line) if re.search(r"[,;\t|]", line) else line.split()
    return path.is_file() and names_a_box(headings, ReadOptions())


def read(path: Path, options: ReadOptions) -> Table:
    if options.header is None:
        raise InputError("name its columns, as in ", Option("header", "label,x1,y1,x2,y2,score"))
    headings = as_names(options.header)
    if len(set(headings)) < len(headings):
        raise InputError("must name each column once", argument="header")
    lines = read_lines(path, options)
    cells = lines.cells(headings)
    style = Style(headings, lines.separator)
    names_file = _FILE in (options.label_column, *as_names(options.image_column or ()))
    columns = None if names_file and _FILE not in headings else columns_of(cells, options)
    if columns is not None and not columns.image and "image_id" not in headings:
        return lines.parse(cells, columns, options, style)

    # The rows name their images. A file may then be a video, or a class: its rows stay apart.
    if lines.is_folder:
        if _FILE in headings:
            raise InputError(f"must leave {_FILE!r} for the files' names", argument="header")
        cells = cells.with_columns(lines.stems(_FILE))
    columns = columns or columns_of(cells, options)
    is_free = lines.is_folder and _FILE not in (columns.label, *columns.image)
    if is_free and sample_of(cells).splits(_FILE, columns.image):
        columns = columns._replace(image=(_FILE, *columns.image))
    style = style._replace(file_column=_FILE if lines.is_folder else None)
    return Table.parse_rows(
        cells, columns, lines.place, decimal=options.decimal, from_text=True, style=style
    )


def write_lines(
    lines: Sequence[str],
    owners: Sequence[object],
    path: Path,
    listing: Listing,
    known: Listing,
    are_stems: bool,
) -> None:
    """Each to its owner's file. An image of the `listing` that has none gets an empty file.

    The `known` images give the file names of ids.
    """
    files = NameDict((image, []) for image in (*listing, *dict.fromkeys(owners)))
    file_of = {owner: files[owner] for owner in dict.fromkeys(owners)}
    for owner, line in zip(owners, lines, strict=True):
        file_of[owner].append(f"{line}\n")
    texts = {image: "".join(some) for image, some in files.items()}
    if not path.suffix:
        if None in texts:
            raise InputError("a folder's files are named after images, and there are no image ids")
        write_files(path, texts, known, are_stems)
    elif len(texts) > 1:
        raise InputError("one such text file holds one image; name a folder, with no extension")
    else:
        path.write_text("".join(texts.values()), "utf-8")
