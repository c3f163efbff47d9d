"""Between JSON's lists of objects and a frame's rows, with nothing changed on the way."""

import io
import itertools
import json
import re
from typing import Any

import numpy as np
import polars as pl

from boxcull._errors import InputError
from boxcull._io import limits
from boxcull._io.cells import ABSENT, as_frame, as_series, has_nanoseconds, to_json

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_PUNCTUATION = _NOT_STRUCTURE.translate(None, b",:")


def parse(text: bytes) -> Any:
    limits.check_depth(_depth(text))
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{where} is not JSON: {error.msg}") from None


def _depth(text: bytes) -> int:
    marks = np.frombuffer(re.sub(rb"\\.", b"", text).translate(None, _NOT_STRUCTURE), np.uint8)
    marks = marks[~np.logical_xor.accumulate(marks == ord('"'))]
    steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def uniform_rows(text: bytes) -> pl.DataFrame | None:
    """The fast path, for a list of flat objects that are all laid out like the first.

    Polars parses on every core, but it would fill gaps and convert between types silently. Equal
    punctuation shows that it need not: each object has as many fields, with text in the same ones.
    """
    text = text.strip()
    marks = text.translate(None, _NOT_PUNCTUATION)
    pattern = marks[1 : marks.find(b"}") + 1] + b","
    count = len(marks) // len(pattern)
    is_uniform = text[:1] + text[-1:] == b"[]" and marks[1:-1] + b"," == pattern * count
    if not is_uniform or pattern.rfind(b"{") != 0 or b"true" in text or b"false" in text:
        return None
    try:
        first = json.loads(text[1 : text.index(b"}") + 1])
        schema = {key: _dtype(value) for key, value in first.items()}
        limits.check_width(len(schema))
        lines = text[1:-1].translate(None, b"\r\n").replace(b"},", b"}\n")
        cells = pl.read_ndjson(lines, schema=schema)
    except (ValueError, KeyError, RecursionError, pl.exceptions.PolarsError):
        return None

    columns = []
    for column, example in zip(cells, first.values(), strict=True):
        is_list = isinstance(example, list)
        values = column.explode() if is_list else column
        if len(cells) != count or values.has_nulls():
            return None
        if values.dtype == pl.Float64 and not (values.abs() < 2**53).all():
            return None
        starts_whole = set(map(type, example if is_list else [example])) == {int}
        if starts_whole and (values == values.floor()).all():
            column = column.cast(pl.List(pl.Int64) if is_list else pl.Int64)
        columns.append(column)
    return as_frame(columns)


def _dtype(value: Any) -> Any:
    if isinstance(value, list) and value and set(map(type, value)) <= {int, float}:
        return pl.List(pl.Float64)
    return {int: pl.Float64, float: pl.Float64, str: pl.String}[type(value)]


def rows(entries: list[dict[str, Any]]) -> pl.DataFrame:
    keys = list(dict.fromkeys(itertools.chain.from_iterable(entries)))
    limits.check_width(len(keys))
    limits.check_size(len(keys) * len(entries) * 8)
    return as_frame(as_series(key, [entry.get(key, ABSENT) for entry in entries]) for key in keys)


def write(cells: pl.DataFrame, file: io.BufferedIOBase) -> None:
    if all(map(_is_plain, cells)):
        cells.write_json(file)
        return
    fields = {c.name: (c.cast(pl.String) if has_nanoseconds(c) else c).to_list() for c in cells}
    entries = [
        {key: value for key, value in zip(fields, row, strict=True) if value is not ABSENT}
        for row in zip(*fields.values(), strict=True)
    ]
    file.write(to_json(entries).encode())


def _is_plain(column: pl.Series) -> bool:
    """Whether Polars writes it as Python would. That is in ASCII, which every tool reads."""
    values = column.explode() if column.dtype == pl.List else column
    if values.dtype == pl.String:
        return column.name.isascii() and (values.str.len_bytes() == values.str.len_chars()).all()
    is_finite = values.dtype == pl.Float64 and values.is_finite().all()
    is_whole = values.dtype.is_integer() or values.dtype == pl.Boolean
    return column.name.isascii() and (is_finite or is_whole)
