"""Between a column of cells and an array. An Object column holds values as JSON has them."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from boxcull._errors import InputError
from boxcull._inputs.arrays import Array
from boxcull._records.headings.keys import HEAD, ColumnValues, key_of
from boxcull._records.lookup import Stem, distinct

Place = Callable[[int], str]  # What a file calls the row at an index.

_SPACES = " \N{NO-BREAK SPACE}"
_SPACE_IN_THOUSANDS = r"(\d)[ \xa0\u202f](\d{3})\b"
_WHOLE = r"^(0|-?[1-9]\d{0,14})([.,]0+)?$|^-?\d\.\d+e\+\d\d$"  # The second is NumPy's savetxt.
_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.(0|[0-9]*[1-9]))?(e[+-][0-9]{1,2})?$"
_LONG = r"[1-9](\.?[0-9]){15}"  # A float keeps any fifteen digits, but only some longer numbers.
_NOT_SIGNIFICANT = r"^[-0.]+|e.*|\."
_DTYPES = {int: pl.Int64, float: pl.Float64, str: pl.String, bool: pl.Boolean}


class _Absent:
    """A field that a row lacks, as opposed to one that is null. It converts as None does."""

    def __bool__(self) -> bool:
        return False

    def __float__(self) -> float:
        return np.nan

    def __repr__(self) -> str:
        return "<absent>"

    def __reduce__(self) -> str:
        return "ABSENT"  # A copy, or another process, gets this very object.


ABSENT = _Absent()


class Ids(NamedTuple):
    """Labels or image ids. Unless they are integers, `codes` are ranks among the `distinct`."""

    codes: Array
    distinct: Array | None = None

    def values(self) -> Array:
        return self.codes if self.distinct is None else self.distinct[self.codes]

    def take(self, rows: Array) -> "Ids":
        return Ids(self.codes[rows], self.distinct)


def counted_from_one(noun: str) -> Place:
    return lambda row: f"{noun} {row + 1}"


def as_numbers(column: pl.Series, place: Place, decimal: str | None = None) -> pl.Series:
    numbers = numbers_or_nulls(column, decimal)
    refuse_first(numbers.is_null(), column, place, "a number")
    return numbers


def numbers_or_nulls(column: pl.Series, decimal: str | None) -> pl.Series:
    """float32 or float64. With a `decimal` mark, the other mark may group thousands."""
    if column.dtype in (pl.Float16, pl.Float32):
        numbers = column.cast(pl.Float32)
    elif column.dtype.is_numeric():
        numbers = column.cast(pl.Float64)
    else:
        text = column if column.dtype == pl.String else as_series("", map(str, column.to_list()))
        text = text.cast(pl.String).alias(column.name)
        numbers = text.clear(len(text)) if decimal == "," else text.cast(pl.Float64, strict=False)
        if numbers.has_nulls() or decimal == ",":
            numbers = _plain_numbers(text, decimal).cast(pl.Float64, strict=False)
    return numbers


def _plain_numbers(text: pl.Series, decimal: str | None) -> pl.Series:
    text = text.str.strip_chars().str.replace_all(_SPACE_IN_THOUSANDS, "$1$2")
    if decimal is None:
        return text
    other = "." if decimal == "," else ","
    if (has_other := text.str.contains(other, literal=True)).any():
        is_grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{decimal}\d*)?$")
        text = text.set(has_other & ~is_grouped, None).str.replace_all(other, "", literal=True)
    return text.str.replace(decimal, ".", literal=True)


def as_ids(
    column: pl.Series,
    place: Place,
    *,
    from_text: bool = False,
    decimal: str | None = None,
    may_mix: bool = False,
) -> Ids:
    """Text becomes integers only if all of it is written as integers are: "007" is not."""
    wanted = "an integer or a name"
    if column.dtype == pl.Object or column.dtype.is_nested() or column.dtype == pl.Binary:
        values = [int(v) if _is_whole(v) else v for v in column.to_list()]
        first = type(values[0]) if values and type(values[0]) in (str, bytes) else int
        kinds = {int, str} if may_mix and first is not bytes else {first}
        is_odd = pl.Series([type(value) not in kinds for value in values], dtype=pl.Boolean)
        refuse_first(is_odd, column, place, f"{wanted} like the others")
        ids, codes = distinct(repr(column.name), values, len(values))
        return Ids(codes, np.array(ids, object))
    refuse_first(column.is_null(), column, place, wanted)
    if column.dtype.is_float():
        refuse_first(~(column.abs() < 2**53) | (column != column.floor()), column, place, wanted)
    if column.dtype.is_float() or column.dtype == pl.Boolean:
        column = column.cast(pl.Int64)
    if column.dtype.is_integer():
        return Ids(column.to_numpy())

    column = as_text(column) if column.dtype == pl.Duration else column.cast(pl.String)
    written = column.unique()
    meant = written.str.strip_chars(_SPACES) if from_text else written
    places = column.cast(pl.Enum(written)).to_physical().to_numpy()
    if from_text:
        refuse_first((meant == "")[places] if (meant == "").any() else None, column, place, wanted)
        if (integers := _integers(meant, decimal)) is not None:
            return Ids(integers.to_numpy()[places])
    # An accent may be a character of its own. Both spellings are one id.
    forms = pl.DataFrame({"plain": meant.str.normalize("NFC"), "given": meant})
    ranks = forms["plain"].rank("dense").to_numpy().astype(np.int64) - 1
    spellings = forms.group_by("plain").agg(pl.max("given")).sort("plain")["given"]
    return Ids(ranks[places], spellings.to_numpy())


def _is_whole(value: object) -> bool:
    return type(value) is float and value.is_integer()


def _integers(text: pl.Series, decimal: str | None) -> pl.Series | None:
    integers = text.cast(pl.Int64, strict=False)
    if integers.cast(pl.String).equals(text):
        return integers
    may_be_thousands = decimal and text.str.ends_with(".000" if decimal == "," else ",000").any()
    if text.str.contains(_WHOLE).all() and not may_be_thousands:
        numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if (numbers.cast(pl.Int64, strict=False) == numbers).all(ignore_nulls=False):
            return numbers.cast(pl.Int64)
    return None


def refuse_first(is_bad: pl.Series | None, column: pl.Series, place: Place, *wanted: Any) -> None:
    if is_bad is not None and is_bad.any():
        row = is_bad.arg_true()[0]
        cell = column[row]
        if cell is None or cell is ABSENT or (isinstance(cell, str) and not cell.strip()):
            raise InputError(f"{place(row)} has no {column.name.strip()}")
        raise InputError(f"{place(row)} has {cell!r:.60} for {column.name.strip()}, not ", *wanted)


def typed(text: pl.Series, decimal: str | None) -> pl.Series:
    """A column of text as numbers, unless that would lose a digit, as of "007" or "1.10".

    A file's name is text however it is spelt.
    """
    if text.dtype != pl.String or not text.count() or key_of(text.name) == "filename":
        return text
    integers = text.cast(pl.Int64, strict=False)
    if integers.cast(pl.String).equals(text):
        return integers
    plain = text.str.replace_many({".": " ", ",": "."}) if decimal == "," else text
    if not plain.str.contains(_PLAIN_NUMBER).all():
        return text
    long = plain.filter(plain.str.contains(_LONG))
    given, kept = (
        some.str.replace_all(_NOT_SIGNIFICANT, "").str.strip_chars_end("0")
        for some in (long, long.cast(pl.Float64).cast(pl.String))
    )
    return plain.cast(pl.Float64) if given.equals(kept) else text


def as_series(name: str, values: Any) -> pl.Series:
    """A column that gives back exactly these values."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufMm" and values.dtype.isnative:
        return pl.Series(name, values)
    items: Sequence[Any] = values.tolist() if isinstance(values, np.ndarray) else list(values)
    kinds = set(map(type, items)) - {type(None)}
    if Stem in kinds:
        return as_series(name, [str(item) if type(item) is Stem else item for item in items])
    dtype = _DTYPES.get(kinds.pop(), pl.Object) if len(kinds) == 1 else pl.Object
    try:
        return pl.Series(name, items, dtype if any(v is not None for v in items) else pl.String)
    except (TypeError, OverflowError):  # An integer past 64 bits.
        return pl.Series(name, items, pl.Object)


def as_frame(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """From a list, Polars would rename a column whose name is empty."""
    return pl.DataFrame({column.name: column for column in columns})


def as_text(column: pl.Series) -> pl.Series:
    """For a format that cannot hold the column's values as they are. Lists become JSON."""
    texts = (
        None if v is None or v is ABSENT else to_json(v) if isinstance(v, list | dict) else str(v)
        for v in column.to_list()
    )
    return pl.Series(column.name, texts, pl.String)


def to_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else str(other)

    return json.dumps(value, separators=(",", ":"), default=plain)


def sample_of(cells: pl.DataFrame) -> ColumnValues:
    def count_distinct(names: Sequence[str]) -> int:
        columns = (as_text(c) if c.dtype == pl.Object else c for c in map(cells.get_column, names))
        return pl.DataFrame(c.alias(str(i)) for i, c in enumerate(columns)).n_unique()

    return ColumnValues(lambda name: cells[name].head(HEAD).to_list(), count_distinct)


def as_array(column: pl.Series) -> Array:
    """As objects, where NumPy would lose a gap, a time zone or a list's shape."""
    is_odd = column.dtype in (pl.Object, pl.Struct, pl.List, pl.Int128, pl.UInt128)
    is_plain = not (is_odd or column.has_nulls() or getattr(column.dtype, "time_zone", None))
    if is_plain or has_nanoseconds(column):
        return column.to_numpy(writable=True)
    return np.fromiter(column.to_list(), object, len(column))


def has_nanoseconds(column: pl.Series) -> bool:
    """Python's own times would lose them."""
    return column.dtype == pl.Datetime and bool((column.dt.nanosecond() % 1000 != 0).any())
